//! A load of nothing but offset commits.
//!
//! Each commit moves every partition on by one, from where an earlier run left the group, so a
//! commit that the broker has lost cannot be mistaken for the last one.

use std::cell::RefCell;
use std::rc::Rc;
use std::time::{Duration, Instant, SystemTime};

use anyhow::Result;
use futures_util::future::try_join_all;

use super::committer::Committer;
use super::group::Group;
use super::phase::{Window, block_on};
use super::target::Target;
use crate::base::types::Offset;
use crate::runtime::io::system::process_cpu_time;
use crate::tools::bench::{Interrupt, Latency};
use crate::tools::client::Cluster;

#[derive(Clone)]
pub struct CommitLoad {
    target: Rc<Target>,
    groups: Rc<[Group]>,
    /// For each group, the last offset that was acknowledged.
    offsets: Vec<Offset>,
}

impl CommitLoad {
    pub fn new(target: Rc<Target>, groups: Vec<Group>) -> CommitLoad {
        let offsets = groups.iter().map(|it| it.highest_before).collect();
        CommitLoad { target, groups: groups.into(), offsets }
    }

    /// Every group commits at least once, and again after each answer until `duration` has passed.
    pub fn run(&mut self, duration: Duration, interrupt: &Interrupt) -> Result<(Window, Latency)> {
        let CommitLoad { target, groups, mut offsets } = self.clone();
        let (window, latency, offsets) = block_on(interrupt, async move {
            let latency = RefCell::default();
            let committers = groups.iter().map(|it| Committer::connect(&target, it, &latency));
            let committers: Vec<_> = committers.collect::<Result<_>>()?;
            let (began, started) = (SystemTime::now(), Instant::now());
            let cpu_before = process_cpu_time();
            let groups = committers.into_iter().zip(&mut offsets);
            try_join_all(groups.map(async |(mut committer, offset)| {
                loop {
                    *offset = *offset + 1;
                    committer.commit((0..target.partitions as i32).map(|it| (it, *offset))).await?;
                    if started.elapsed() >= duration {
                        return anyhow::Ok(());
                    }
                }
            }))
            .await?;
            let (elapsed, cpu) = (started.elapsed(), process_cpu_time() - cpu_before);
            Ok((Window { began, elapsed, cpu, batches: 0 }, latency.take(), offsets))
        })?;
        self.offsets = offsets;
        Ok((window, latency))
    }

    pub fn verify(&self, cluster: &mut Cluster) -> Result<()> {
        self.groups.iter().zip(&self.offsets).try_for_each(|(group, &offset)| {
            group.verify(cluster, &self.target, std::iter::repeat_n(offset, self.target.partitions))
        })
    }
}
