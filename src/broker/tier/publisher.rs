//! When rounds and sweeps run. The live node with the lowest id runs them.
//!
//! A full round comes once in each upload interval. Between those, rounds upload only full objects,
//! when there are enough to be worth a manifest.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use super::calls::{Answer, Call, Calls};
use super::round::{Report, Round};
use super::session::Session;
use super::store::Fault;
use super::sweep::{Schedule, sweep};
use crate::base::types::NodeId;
use crate::runtime::io;

const TICK: Duration = Duration::from_millis(500);
const POLL_TIMEOUT: Duration = Duration::from_secs(1);
/// After rounds that fail, the time until the next doubles up to this, or up to the interval.
const LONGEST_RETRY: Duration = Duration::from_secs(60);
/// How long commits wait for a node that is slow to pause. After two rounds in which that was not
/// enough, they wait for longer.
const PAUSE_TIMEOUTS: [Duration; 2] = [Duration::from_millis(250), Duration::from_secs(1)];
/// A round that is not full waits for this many full objects, and for one for each
/// `PARTITIONS_PER_OBJECT`, as the manifest grows with the partitions.
const OBJECTS_PER_ROUND: usize = if cfg!(test) { 2 } else { 32 };
const PARTITIONS_PER_OBJECT: usize = 64;

pub struct Publisher {
    session: Rc<Session>,
    calls: Rc<Calls>,
    schedule: RefCell<Schedule>,
    is_sweeping: Cell<bool>,
    missed_cuts: Cell<u32>,
}

impl Publisher {
    pub fn new(session: Rc<Session>, calls: Rc<Calls>) -> Rc<Publisher> {
        let schedule = Schedule::new(session.config.deletion_delay, session.number(), io::now());
        let (is_sweeping, missed_cuts) = Default::default();
        Rc::new(Publisher { session, calls, schedule: schedule.into(), is_sweeping, missed_cuts })
    }

    /// `is_new` tells that no earlier publisher can have left anything behind.
    pub async fn run(self: Rc<Self>, mut is_new: bool) {
        loop {
            if self.session.nodes_if_publisher().is_some() {
                self.publish_while_elected(!std::mem::take(&mut is_new)).await;
            }
            io::sleep(TICK.min(self.session.config.upload_interval)).await;
        }
    }

    /// While it `is_doubtful`, another node or a failed write may have added a manifest.
    async fn publish_while_elected(self: &Rc<Self>, mut is_doubtful: bool) {
        let (session, interval) = (&self.session, self.session.config.upload_interval);
        let (mut next_full, mut retry) = (io::now(), TICK.min(interval));
        let (mut appended, mut pending) = (BTreeMap::new(), 0);
        while let Some(nodes) = session.nodes_if_publisher() {
            pending += self.poll(&nodes, &mut appended).await;
            let (began, is_full) = (io::now(), io::now() >= next_full);
            if is_full || (pending >= self.worthwhile_bytes() && !is_doubtful) {
                let outcome = self.round(&nodes, is_full, is_doubtful).await;
                let outcome = outcome.and_then(|it| it.problem.map_or(Ok(it.is_complete), Err));
                (pending, is_doubtful) = (0, outcome.is_err());
                match outcome {
                    Ok(true) => (next_full, retry) = (began + interval, TICK.min(interval)),
                    Ok(false) if !is_full => {}
                    // Uploads have run out of time, or a leader has changed.
                    Ok(false) => next_full = began + retry,
                    Err(fault) => {
                        session
                            .report("records wait to be uploaded, and stay on the drives", &fault);
                        next_full = io::now() + retry;
                        retry = (2 * retry).min(LONGEST_RETRY).min(interval);
                    }
                }
            }
            self.sweep_if_due();
            io::sleep_until(next_full.min(io::now() + TICK)).await;
        }
    }

    fn worthwhile_bytes(&self) -> u64 {
        let partitions = self.session.catalog.node.routes.load().partition_count();
        (OBJECTS_PER_ROUND.max(partitions / PARTITIONS_PER_OBJECT) * self.calls.object_bytes) as u64
    }

    /// Tells every node of the latest manifest, and returns about how much the cluster has taken
    /// since the last time.
    async fn poll(&self, nodes: &[NodeId], before: &mut BTreeMap<NodeId, u64>) -> u64 {
        let Ok(latest) = self.session.manifest() else { return 0 };
        let call = Call::Poll { latest: (latest.number, latest.id), lag: self.session.lag() };
        let answers = self.calls.ask_all(nodes, call, POLL_TIMEOUT).await;
        let grown = nodes.iter().zip(answers).map(|(node, answer)| match answer {
            Ok(Answer::Appended(bytes)) => {
                bytes.saturating_sub(before.insert(*node, bytes).unwrap_or(0))
            }
            _ => 0,
        });
        grown.sum::<u64>() / self.session.catalog.image().usual_replicas() as u64
    }

    async fn round(
        &self,
        nodes: &[NodeId],
        is_full: bool,
        is_doubtful: bool,
    ) -> Result<Report, Fault> {
        let (session, calls) = (&*self.session, &self.calls);
        let base = if is_doubtful { session.refresh().await? } else { session.manifest()? };
        if is_doubtful {
            self.schedule.borrow_mut().on_doubt(base.number, io::now());
        }
        let must_publish = self.schedule.borrow().needs_manifest(base.number, io::now());
        let pause_timeout =
            is_full.then(|| PAUSE_TIMEOUTS[usize::from(self.missed_cuts.get() >= 2)]);
        let report =
            Round { session, calls, nodes, base, pause_timeout, must_publish }.run().await?;
        if is_full {
            self.missed_cuts.set(if report.has_missed_cut {
                self.missed_cuts.get() + 1
            } else {
                0
            });
        }
        if report.has_garbage {
            self.schedule.borrow_mut().on_garbage();
        }
        Ok(report)
    }

    fn sweep_if_due(self: &Rc<Self>) {
        let (this, Ok(latest)) = (self.clone(), self.session.manifest()) else { return };
        if self.is_sweeping.get() || !self.schedule.borrow_mut().start(latest.number, io::now()) {
            return;
        }
        self.is_sweeping.set(true);
        io::spawn(async move {
            if let Err(fault) = sweep(this.session.bucket(), &latest).await {
                this.session.report("unused objects stay in the store for now", &fault);
                this.schedule.borrow_mut().on_garbage();
            }
            this.is_sweeping.set(false);
        });
    }
}
