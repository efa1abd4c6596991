//! A load generator for any Kafka-protocol broker, light enough for one core to saturate another.
//!
//! A run is a warm-up and a measured window. Whatever either had acknowledged is read back and
//! compared, and a difference fails the run.

mod backlog;
mod checksum;
mod commit_load;
mod committer;
mod consumer;
mod digest;
mod group;
mod idempotence;
mod link;
mod payload;
mod phase;
mod producer;
mod results;
mod tail;
mod target;
mod template;
mod wire;

use std::rc::Rc;

use anyhow::{Result, ensure};

use self::backlog::Backlog;
pub use self::backlog::PARTITIONS as BACKLOG_PARTITIONS;
use self::commit_load::CommitLoad;
use self::digest::Digest;
use self::group::Group;
pub use self::payload::Payload;
pub use self::phase::Load;
use self::phase::{Commits, Phase, Replay};
pub use self::producer::{Limit, Sending};
use self::target::Target;
use self::template::Template;
pub use self::template::{Fill, Shape};
use super::{Interrupt, Progress, Report};
use crate::tools::client::Cluster;

/// Brokers refuse requests of about this size by default.
const MAX_REQUEST_BYTES: usize = 100 << 20;

/// `at_edge` is called just before and just after the window, with nothing in flight.
pub fn run(
    load: &Load,
    cluster: &mut Cluster,
    interrupt: &Interrupt,
    at_edge: impl Fn(&str) -> Result<()>,
) -> Result<Report> {
    let template = Template::new(load.shape)?;
    ensure!(
        template.size().saturating_mul(load.sending.partitions_per_request) <= MAX_REQUEST_BYTES,
        "a request would exceed 100MiB; lower --batch-size or --partitions-per-request"
    );
    let warms_up = !load.warm_up.is_zero();
    let progress = Progress::new(3 + usize::from(warms_up) + usize::from(load.replayers > 0));
    progress.step(format_args!("preparing topic {:?}", load.topic.name));
    let target = Rc::new(Target::prepare(cluster, &load.topic, template)?);
    let mut commits = None;
    if let Some(interval) = load.commit_interval {
        let groups = Group::prepare(cluster, &target, load.consumers)?;
        commits = Some(Rc::new(Commits { groups, interval }));
    }
    let mut replay = None;
    if load.replayers > 0 {
        progress.step("writing the backlog");
        let Backlog { target: backlog, digests } = Backlog::write(load, cluster, interrupt)?;
        let (consumers, bytes_per_second) = (load.replayers, load.replay_rate);
        replay = Some(Rc::new(Replay { backlog, digests, consumers, bytes_per_second }));
    }
    let phase = |digests, limit| Phase {
        target: target.clone(),
        digests,
        sending: load.sending,
        limit,
        consumers: load.consumers,
        commits: commits.clone(),
        replay: replay.clone(),
    };
    let acked = load.sending.acks != 0;

    let (mut warm_up_digests, mut limit) = (Vec::new(), load.limit);
    if warms_up {
        progress.step("warming up");
        let brief = Limit { duration: load.warm_up, bytes: limit.bytes / 4 };
        let outcome = phase(target.empty_digests(cluster)?, brief).run(interrupt)?;
        target.check_ends(cluster, &outcome.digests, acked)?;
        limit.bytes =
            limit.bytes.saturating_sub(outcome.window.batches * target.template.payload).max(1);
        warm_up_digests = outcome.digests;
    }

    progress.step("measuring");
    let window = phase(target.empty_digests(cluster)?, limit);
    at_edge("before the window")?;
    let outcome = window.run(interrupt)?;
    at_edge("after the window")?;

    progress.step("verifying");
    target.check_ends(cluster, &outcome.digests, acked)?;
    for group in commits.iter().flat_map(|it| &it.groups) {
        group.verify(cluster, &target, outcome.digests.iter().map(Digest::end))?;
    }
    let mut verified = target.partitions;
    if load.consumers == 0 {
        verified = verified.min(load.verify_partitions.unwrap_or(usize::MAX));
        let mut digests = outcome.digests.clone();
        digests.iter_mut().zip(warm_up_digests).for_each(|(it, earlier)| it.prepend(earlier));
        phase::read_back(target.clone(), digests, verified, acked, interrupt)?;
    }
    Ok(results::report(load, &target, &outcome, limit, verified))
}

/// As [`run`], but `groups` only commit offsets, and no record is written or read.
pub fn commit(
    load: &Load,
    groups: usize,
    cluster: &mut Cluster,
    interrupt: &Interrupt,
    at_edge: impl Fn(&str) -> Result<()>,
) -> Result<Report> {
    let warms_up = !load.warm_up.is_zero();
    let progress = Progress::new(3 + usize::from(warms_up));
    progress.step(format_args!("preparing topic {:?} and its groups", load.topic.name));
    let target = Rc::new(Target::prepare(cluster, &load.topic, Template::new(load.shape)?)?);
    let mut commits = CommitLoad::new(target.clone(), Group::prepare(cluster, &target, groups)?);
    if warms_up {
        progress.step("warming up");
        commits.run(load.warm_up, interrupt)?;
    }

    progress.step("measuring");
    at_edge("before the window")?;
    let (window, latency) = commits.run(load.limit.duration, interrupt)?;
    at_edge("after the window")?;

    progress.step("verifying");
    commits.verify(cluster)?;
    Ok(results::commit_report(load, &target, groups, window, &latency))
}

/// As [`run`], but the window is one reading of the backlog by `consumers`, with no producers.
pub fn drain(
    load: &Load,
    consumers: usize,
    cluster: &mut Cluster,
    interrupt: &Interrupt,
    at_edge: impl Fn(&str) -> Result<()>,
) -> Result<Report> {
    let progress = Progress::new(2);
    progress.step("writing the backlog");
    let backlog = Backlog::write(load, cluster, interrupt)?;

    progress.step("measuring");
    at_edge("before the window")?;
    let drained = backlog.drain(consumers, interrupt)?;
    at_edge("after the window")?;
    Ok(results::drain_report(&backlog.target, consumers, drained))
}
