//! One round: the nodes upload, and the publisher writes what they have as the next manifest.
//!
//! A full round takes a snapshot point, as a backup does. Its manifest is a restore point if every
//! partition was uploaded up to there.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;

use super::bucket::{Contents, Manifest, RestorePoint, Topic};
use super::calls::{Answer, Call, Calls};
use super::session::Session;
use super::store::{Cause, Fault};
use super::upload::Outcome;
use crate::base::types::units::format_duration;
use crate::base::types::{NodeId, PartitionId, TopicConfig, TopicSettings};
use crate::cluster::controller::{Assignment, Image};
use crate::runtime::io;

const CALL_TIMEOUT: Duration = Duration::from_secs(3);
/// A node's uploads are given up when this many calls in a row have failed.
const CALL_ATTEMPTS: usize = 4;
/// A restore must not delete what the cluster's own start-up settings would keep.
const KEPT_DEFAULTS: [&str; 3] = ["cleanup.policy", "retention.bytes", "retention.ms"];

pub struct Round<'a> {
    pub session: &'a Session,
    pub calls: &'a Rc<Calls>,
    pub nodes: &'a [NodeId],
    pub base: Arc<Manifest>,
    /// For a full round: the longest that commits wait for a node that is slow to pause.
    pub pause_timeout: Option<Duration>,
    /// Whether a complete round writes a manifest even if nothing has changed.
    pub must_publish: bool,
}

#[derive(Default)]
pub struct Report {
    /// Whether the bucket had everything at the snapshot point.
    pub is_complete: bool,
    pub has_missed_cut: bool,
    /// Whether something in the bucket is no longer needed.
    pub has_garbage: bool,
    pub problem: Option<Fault>,
}

type Outcomes = BTreeMap<PartitionId, Outcome>;

impl Round<'_> {
    pub async fn run(&self) -> Result<Report, Fault> {
        let (session, base, attempt, began) = (self.session, &self.base, io::random(), io::now());
        self.check_current().await?;
        let missed_cut = match self.pause_timeout {
            Some(timeout) => self.cut(attempt, timeout).await.err(),
            None => None,
        };
        // Only an image from after the base and the cut can tell that a topic has been deleted.
        let (is_current, is_full) = (self.check_current().await, self.pause_timeout.is_some());
        let (image, time) = (session.catalog.image(), io::wall_time());
        let call = Call::Upload { attempt, base: (base.number, base.id), is_full };
        let (outcomes, problem) = self.upload(&image, call).await;
        is_current?;
        let has_reached = |(id, _)| outcomes.get(&id).is_some_and(|it| it.is_complete);
        let is_complete = is_full && missed_cut.is_none() && image.assignments().all(has_reached);
        let contents = contents(
            &image,
            &session.catalog.node.options.topic_defaults,
            &base.contents,
            &outcomes,
        )?;
        let (number, id, run) = (base.number + 1, io::random(), session.run);
        let mut next =
            Manifest { number, id, run, time, contents: contents.into(), ..Manifest::clone(base) };
        let gone = Vec::from_iter(
            base.contents.topics.iter().filter(|it| !next.contents.topics.contains_key(it.0)),
        );
        if !gone.is_empty() || outcomes.values().any(|it| it.has_dropped) {
            next.on_removal(io::wall_time());
        }
        next.points.extend(is_complete.then_some(RestorePoint { number, time, outdated: None }));
        let (delay, mut has_garbage) = (session.config.deletion_delay, false);
        let has_expired = next.expire_points(io::wall_time(), delay.as_millis() as i64);
        let is_wanted = has_expired || self.must_publish || !base.is_restore_point();
        if next.contents != base.contents || (is_complete && is_wanted) {
            has_garbage = next.points.len() <= base.points.len()
                || !base.is_restore_point() && base.number > 1;
            session.publish(next).await?;
            for (_, Topic { name, .. }) in gone {
                let delay = format_duration(delay);
                tracing::info!(
                    "topic {name:?} has gone, and leaves the store after {delay}; until then \
                     `corelog restore --as-of` finds it"
                );
            }
        }
        if is_complete {
            session.on_complete(began);
        }
        let has_missed_cut = missed_cut.is_some();
        Ok(Report {
            is_complete,
            has_missed_cut,
            has_garbage,
            problem: problem.or(missed_cut).or(leaderless(&image)),
        })
    }

    async fn check_current(&self) -> Result<(), Fault> {
        let catalog = &self.session.catalog;
        let is_current = catalog.is_current().await && catalog.catch_up().await;
        is_current
            .then_some(())
            .ok_or(Cause::Unavailable.because("the controller cannot be reached"))
    }

    /// Has all nodes pause, and note their ends.
    async fn cut(&self, attempt: u64, pause_timeout: Duration) -> Result<(), Fault> {
        let paused = self.calls.ask_all(self.nodes, Call::Pause { attempt }, pause_timeout).await;
        let cut = self.calls.ask_all(self.nodes, Call::Cut { attempt }, CALL_TIMEOUT).await;
        paused.into_iter().chain(cut).try_for_each(|it| it.map(drop))
    }

    async fn upload(&self, image: &Image, call: Call) -> (Outcomes, Option<Fault>) {
        let (mut all, mut problem) = (Outcomes::new(), None);
        for answer in join_all(self.nodes.iter().map(|node| self.upload_on(*node, &call))).await {
            let outcomes = answer.map_err(|fault| problem = Some(fault)).unwrap_or_default();
            for (id, outcome) in outcomes.iter() {
                problem =
                    problem.or(outcome.problem.as_ref().map(|it| Cause::Unavailable.because(it)));
                // A leader that has been replaced may not know it yet.
                let least = all
                    .get(id)
                    .map(|it| it.epoch)
                    .or(image.assignment(*id).ok().map(|it| it.epoch));
                if least.is_some_and(|least| least <= outcome.epoch) {
                    all.insert(*id, outcome.clone());
                }
            }
        }
        (all, problem)
    }

    async fn upload_on(
        &self,
        node: NodeId,
        call: &Call,
    ) -> Result<Arc<Vec<(PartitionId, Outcome)>>, Fault> {
        let mut failures = 0;
        loop {
            let live = self.session.nodes_if_publisher();
            let live =
                live.ok_or(Cause::Unavailable.because("another node has taken the uploads over"))?;
            match self.calls.ask(node, call.clone(), CALL_TIMEOUT).await {
                Ok(Answer::Uploaded(outcomes)) => return Ok(outcomes),
                Ok(_) => failures = 0,
                Err(fault) if failures + 1 == CALL_ATTEMPTS || !live.contains(&node) => {
                    return Err(fault);
                }
                Err(_) => failures += 1,
            }
        }
    }
}

fn leaderless(image: &Image) -> Option<Fault> {
    let (id, _) = image.assignments().find(|(_, it)| it.leader.is_none())?;
    Some(
        Cause::Unavailable
            .because(format!("{}-{} has no leader", image.topics[&id.topic].name, id.index)),
    )
}

/// `own` are the defaults of topics that this node was started with.
fn contents(
    image: &Image,
    own: &TopicSettings,
    before: &Contents,
    outcomes: &Outcomes,
) -> Result<Contents, Fault> {
    let (mut topics, empty) = (BTreeMap::new(), Arc::default());
    let log = |(id, _): (PartitionId, &Assignment)| {
        let uploaded = outcomes.get(&id).and_then(|it| it.log.as_ref());
        uploaded.or(before.log(id)).unwrap_or(&empty).clone()
    };
    for topic in image.topics.values() {
        let config =
            TopicConfig::with([own, &image.defaults, &topic.settings].into_iter().flatten())?;
        let described = Topic {
            name: topic.name.clone(),
            settings: topic.settings.clone(),
            // A partition that is being reassigned has its old replicas and its new ones.
            replicas: topic.partitions.iter().map(|it| it.replicas.len()).min().unwrap_or(1) as u16,
            is_copied: config.tier.is_enabled && config.tier.is_copying,
            stays_local: config.compact || config.table,
            logs: topic.assignments().map(log).collect(),
        };
        topics.insert(topic.id, described);
    }
    let mut defaults = own.clone();
    defaults.retain(|key, _| KEPT_DEFAULTS.contains(&key.as_str()));
    defaults.extend(image.defaults.clone());
    Ok(Contents { topics, defaults, access: image.access.clone() })
}
