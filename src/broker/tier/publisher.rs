//! The rounds that lead from one manifest to the next. The live node with the lowest id runs them.
//!
//! A full round comes once in each upload interval. It takes a snapshot point, as a backup does,
//! and its manifest is a restore point if every partition was uploaded up to there. Between those,
//! rounds upload only full objects, when there are enough to be worth a manifest.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;

use super::bucket::{Contents, Manifest, RestorePoint, Topic};
use super::calls::{Answer, Call, Calls, UPLOAD_WAIT};
use super::session::Session;
use super::store::{Cause, Fault};
use super::sweep::{Schedule, sweep};
use super::upload::Outcome;
use crate::base::types::{NodeId, PartitionId, TopicSettings};
use crate::cluster::controller::{Image, WITH_TIER};
use crate::runtime::io;

const TICK: Duration = Duration::from_millis(500);
/// The longest time until a full round that has failed is tried again.
const RETRY: Duration = Duration::from_secs(10);
/// The longest that commits wait for a node that is slow to pause.
const PAUSE_TIMEOUT: Duration = Duration::from_millis(250);
const CALL_TIMEOUT: Duration = Duration::from_secs(3);
/// A round that is not full waits for this many full objects, and for one for each
/// `PARTITIONS_PER_OBJECT`, as the manifest grows with the partitions.
const OBJECTS_PER_ROUND: usize = if cfg!(test) { 2 } else { 32 };
const PARTITIONS_PER_OBJECT: usize = 64;
/// A restore must not delete what the cluster's own start-up settings would keep.
const KEPT_DEFAULTS: [&str; 3] = ["cleanup.policy", "retention.bytes", "retention.ms"];

pub struct Publisher {
    session: Rc<Session>,
    calls: Rc<Calls>,
    schedule: RefCell<Schedule>,
    is_sweeping: Cell<bool>,
}

/// What the nodes have uploaded in one round.
#[derive(Default)]
struct Uploads {
    outcomes: BTreeMap<PartitionId, Outcome>,
    problem: Option<Fault>,
}

impl Publisher {
    pub fn new(session: Rc<Session>, calls: Rc<Calls>) -> Rc<Publisher> {
        let schedule =
            Schedule::new(session.config.deletion_delay, session.number(), io::now()).into();
        Rc::new(Publisher { session, calls, schedule, is_sweeping: Cell::new(false) })
    }

    /// The nodes that take part, if this node is the publisher.
    fn nodes(&self) -> Option<Vec<NodeId>> {
        let (catalog, image) = (&self.session.catalog, self.session.catalog.image());
        if catalog.cluster().is_none() {
            return Some(vec![catalog.id]);
        }
        let live = Vec::from_iter(image.members.keys().copied().filter(|it| image.is_live(*it)));
        (live.first() == Some(&catalog.id) && image.version >= WITH_TIER).then_some(live)
    }

    /// `is_new` tells that no earlier publisher can have left anything behind.
    pub async fn run(self: Rc<Self>, mut is_new: bool) {
        let interval = self.session.config.upload_interval;
        loop {
            if self.nodes().is_some() {
                self.publish_while_elected(std::mem::take(&mut is_new)).await;
            }
            io::sleep(TICK.min(interval)).await;
        }
    }

    async fn publish_while_elected(self: &Rc<Self>, is_new: bool) {
        let (session, interval) = (&self.session, self.session.config.upload_interval);

        let (mut next_full, mut is_doubtful, mut appended) = (io::now(), !is_new, BTreeMap::new());
        let mut pending = 0;
        while let (Some(nodes), Ok(latest)) = (self.nodes(), session.manifest()) {
            pending += self.poll(&nodes, &latest, &mut appended).await;
            let objects =
                OBJECTS_PER_ROUND.max(latest.contents.logs().count() / PARTITIONS_PER_OBJECT);
            let (began, is_worth_it) =
                (io::now(), pending >= (objects * self.calls.object_bytes) as u64);
            let is_full = began >= next_full;
            if is_full || (is_worth_it && !is_doubtful) {
                let outcome = self.round(&nodes, is_full, is_doubtful).await;
                (pending, is_doubtful) = (0, outcome.is_err());
                next_full = match outcome {
                    Ok(true) => began + interval,
                    // Uploads have run out of time, or leaders have changed.
                    Ok(false) if is_full => io::now() + TICK.min(interval),
                    Ok(false) => next_full,
                    Err(fault) => {
                        session
                            .report("records wait to be uploaded, and stay on the drives", &fault);
                        io::now() + RETRY.min(interval)
                    }
                };
            }
            if let Ok(latest) = session.manifest() {
                self.sweep_if_due(latest);
            }
            io::sleep_until(next_full.min(io::now() + TICK)).await;
        }
    }

    /// Tells every node of the latest manifest, and returns how much they have appended since the
    /// last time. That counts each replica.
    async fn poll(
        &self,
        nodes: &[NodeId],
        latest: &Manifest,
        before: &mut BTreeMap<NodeId, u64>,
    ) -> u64 {
        let call = Call::Poll { latest: (latest.number, latest.id), lag: self.session.lag() };
        let answers = self.ask_all(nodes, call, UPLOAD_WAIT).await;
        let grown = nodes.iter().zip(answers).map(|(node, answer)| match answer {
            Ok(Answer::Appended(bytes)) => {
                bytes.saturating_sub(before.insert(*node, bytes).unwrap_or(0))
            }
            _ => 0,
        });
        grown.sum::<u64>() / nodes.len().min(3) as u64
    }

    async fn ask_all(
        &self,
        nodes: &[NodeId],
        call: Call,
        timeout: Duration,
    ) -> Vec<Result<Answer, Fault>> {
        join_all(nodes.iter().map(|node| self.calls.ask(*node, call.clone(), timeout))).await
    }

    /// Returns whether the bucket then had everything. If it `is_doubtful`, another node or a
    /// failed write may have added a manifest.
    async fn round(
        self: &Rc<Self>,
        nodes: &[NodeId],
        is_full: bool,
        is_doubtful: bool,
    ) -> Result<bool, Fault> {
        let session = &self.session;
        let base = if is_doubtful { session.refresh().await? } else { session.manifest()? };
        if is_doubtful {
            self.schedule.borrow_mut().on_doubt(base.number, io::now());
        }
        let (attempt, began, time) = (io::random(), io::now(), io::wall_time());
        let is_cut = is_full && self.cut(nodes, attempt).await;
        // Only an image from after the base and the cut can tell that a topic has been deleted.
        let is_current = session.catalog.is_current().await && session.catalog.catch_up().await;
        let image = session.catalog.image();
        let call = Call::Upload { attempt, base: (base.number, base.id), is_full };
        let Uploads { outcomes, problem } = self.upload(nodes, call).await;
        if !is_current {
            return Err(Cause::Unavailable.because("the controller cannot be reached"));
        }
        let is_complete = |(id, it): (PartitionId, &crate::cluster::controller::Assignment)| {
            outcomes
                .get(&id)
                .is_some_and(|outcome| outcome.is_complete && outcome.epoch >= it.epoch)
        };
        let is_complete = is_cut && image.assignments().all(is_complete);
        let contents = self.contents(&image, &base.contents, &outcomes)?;
        let (now, delay) = (io::wall_time(), session.config.deletion_delay);
        let mut next = Manifest {
            number: base.number + 1,
            id: io::random(),
            run: session.run,
            ..Manifest::clone(&base)
        };
        let has_deleted = base.contents.topics.keys().any(|id| !contents.topics.contains_key(id));
        if has_deleted || outcomes.values().any(|it| it.has_dropped) {
            next.on_removal(now);
        }
        if is_complete {
            next.points.push(RestorePoint { number: next.number, time, outdated: None });
        }
        let has_expired = next.expire_points(now, delay.as_millis() as i64);
        let is_needed =
            has_expired || self.schedule.borrow().needs_manifest(base.number, io::now());
        if contents != *base.contents || (is_complete && (is_needed || !base.is_restore_point())) {
            session.publish(Manifest { contents: contents.into(), ..next }).await?;
            if has_expired {
                self.schedule.borrow_mut().on_garbage();
            }
        }
        if is_complete {
            session.on_complete(began);
        }
        let leaderless = image.assignments().find(|(_, it)| it.leader.is_none()).map(|(id, _)| {
            Cause::Unavailable
                .because(format!("{}-{} has no leader", image.topics[&id.topic].name, id.index))
        });
        problem.or(leaderless).map_or(Ok(is_complete), Err)
    }

    /// Returns whether all nodes have paused and noted their ends.
    async fn cut(&self, nodes: &[NodeId], attempt: u64) -> bool {
        let paused = self.ask_all(nodes, Call::Pause { attempt }, PAUSE_TIMEOUT).await;
        let cut = self.ask_all(nodes, Call::Cut { attempt }, CALL_TIMEOUT).await;
        paused.iter().chain(&cut).all(Result::is_ok)
    }

    async fn upload(&self, nodes: &[NodeId], call: Call) -> Uploads {
        let finish = async |node: &NodeId| loop {
            match self.calls.ask(*node, call.clone(), CALL_TIMEOUT).await? {
                Answer::Uploaded(outcomes) => return Ok::<_, Fault>(outcomes),
                _ => continue,
            }
        };
        let mut all = Uploads::default();
        for answer in join_all(nodes.iter().map(&finish)).await {
            let outcomes = answer.map_err(|fault| all.problem = Some(fault)).unwrap_or_default();
            for (id, outcome) in outcomes.iter() {
                all.problem = all
                    .problem
                    .or(outcome.problem.as_ref().map(|it| Cause::Unavailable.because(it)));
                // A leader that has been replaced may not know it yet.
                if all.outcomes.get(id).is_none_or(|other| other.epoch < outcome.epoch) {
                    all.outcomes.insert(*id, outcome.clone());
                }
            }
        }
        all
    }

    fn contents(
        &self,
        image: &Image,
        before: &Contents,
        outcomes: &BTreeMap<PartitionId, Outcome>,
    ) -> Result<Contents, Fault> {
        let (own, empty) = (&self.session.catalog.node.options.topic_defaults, Arc::default());
        let mut topics = BTreeMap::new();
        for topic in image.topics.values() {
            let layers = [own, &image.defaults, &topic.settings];
            let config = crate::base::types::TopicConfig::with(layers.into_iter().flatten())?;
            let log = |(id, _)| {
                outcomes
                    .get(&id)
                    .and_then(|it| it.log.as_ref())
                    .or(before.log(id))
                    .unwrap_or(&empty)
                    .clone()
            };
            // A partition that is being reassigned has its old replicas and its new ones.
            let replicas =
                topic.partitions.iter().map(|it| it.replicas.len()).min().unwrap_or(1) as u16;
            let described = Topic {
                name: topic.name.clone(),
                settings: topic.settings.clone(),
                replicas,
                is_copied: config.tier.is_enabled && config.tier.is_copying,
                stays_local: config.compact || config.table,
                logs: topic.assignments().map(log).collect(),
            };
            topics.insert(topic.id, described);
        }
        let mut defaults = TopicSettings::from_iter(
            own.clone().into_iter().filter(|it| KEPT_DEFAULTS.contains(&&*it.0)),
        );
        defaults.extend(image.defaults.clone());
        Ok(Contents { topics, defaults, access: image.access.clone() })
    }

    fn sweep_if_due(self: &Rc<Self>, latest: Arc<Manifest>) {
        if self.is_sweeping.get() || !self.schedule.borrow_mut().start(latest.number, io::now()) {
            return;
        }
        self.is_sweeping.set(true);
        let this = self.clone();
        io::spawn(async move {
            if let Err(fault) = sweep(this.session.bucket(), &latest).await {
                this.session.report("unused objects stay in the store for now", &fault);
                this.schedule.borrow_mut().on_garbage();
            }
            this.is_sweeping.set(false);
        });
    }
}
