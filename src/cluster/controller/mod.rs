//! What a cluster agrees on, and every decision about it. There is no I/O here.
//!
//! The node that leads the quorum is the controller, and a broker without a cluster is its own. It
//! turns requests and the passing of time into records, which every node applies to its [`Image`].
//! What must stay true:
//!
//! 1. A leader is in its partition's in-sync set.
//! 2. Only a partition's leader adds to that set, and only a replica in the run in
//!    which it caught up or showed that it has more than the leader.
//! 3. The set is never emptied, except of a replica that has lost its data.
//! 4. An epoch has one leader, in one run of its process.
//! 5. A replica that has restarted is elected only after a leader has seen its log, or by comparing
//!    its log with those of the other members.

mod balance;
mod comparison;
mod draining;
mod election;
mod image;
mod members;
mod placement;
mod reassignment;
mod rebuild;
mod request;
mod sessions;
#[cfg(test)]
mod tests;
mod topic_set;
mod topics;

use std::time::Instant;

pub use image::{
    Assignment, GUARDED, Image, Incarnation, LATEST, Member, RaftId, Record, Registration, Run,
    Surplus, Topic, WITH_HASHES, WITH_QUEUES, WITH_STREAMS, WITH_TIER, is_default,
};
pub use request::{
    Application, Genesis, LogEnd, Position, Proposal, Reply, Report, Request, Target, TopicRequest,
};
pub use sessions::{Sessions, Timing};

use crate::base::access::Edit;
use crate::base::types::{NodeId, PartitionId, Refusal, Refused};

/// A partition, and the replicas that it is to have.
pub type Move = (PartitionId, Vec<NodeId>);

/// An image with the records that have been planned on it so far.
#[derive(Clone)]
pub struct PendingChange {
    image: Image,
    records: Vec<Record>,
    /// The warnings to log once the records are committed.
    pub warnings: Vec<String>,
    /// Names that no new topic may have, as a deleted one still has files under them.
    pub names_in_use: Vec<String>,
}

impl PendingChange {
    pub fn new(image: &Image) -> PendingChange {
        let (records, warnings, names_in_use) = Default::default();
        PendingChange { image: image.clone(), records, warnings, names_in_use }
    }

    pub fn into_records(self) -> Vec<Record> {
        self.records
    }

    fn record(&mut self, record: Record) {
        self.image.apply(record.clone());
        self.records.push(record);
    }

    /// Plans a request. Its reply holds once the records are committed.
    pub fn handle(
        &mut self,
        request: Request,
        sessions: &mut Sessions,
        now: Instant,
    ) -> Result<Reply, Refused> {
        let done = |()| Reply::Done;
        match request {
            Request::Register(application) => self.register(*application, sessions, now),
            _ if self.image.members.is_empty() => {
                Err(Refusal::NoQuorum.because("the cluster is being formed"))
            }
            Request::Heartbeat { node, incarnation, applied, .. } => {
                sessions.hear(&self.image, node, incarnation, applied, now).map(done)
            }
            Request::Leave { node, incarnation } => {
                self.leave(node, incarnation, sessions, now).map(done)
            }
            Request::Report { node, incarnation, reports } => {
                self.take_reports((node, incarnation), reports, sessions, now).map(done)
            }
            Request::CreateTopics { .. } if sessions.awaits_nodes(&self.image, now) => {
                Err(Refusal::NoQuorum.because("the nodes are still starting"))
            }
            Request::CreateTopics { topics, dry_run } => {
                Ok(Reply::Each(self.plan(dry_run, |pending| pending.create_topics(topics))))
            }
            Request::DeleteTopics(ids) => {
                self.delete_topics(ids);
                Ok(Reply::Done)
            }
            Request::AddPartitions { topic, total, assignments, dry_run } => self
                .plan(dry_run, |pending| pending.add_partitions(topic, total, assignments))
                .map(done),
            Request::Configure { target, before, after } => self.configure(target, before, after),
            Request::EditAccess { after, .. } if after != self.image.access_revision => {
                Ok(Reply::Conflict)
            }
            Request::EditAccess { edits, .. } => {
                self.image.access.edited(&edits)?;
                for edit in &edits {
                    let Edit::Group(_, settings) = edit else { continue };
                    self.image.check_version(WITH_STREAMS, "the settings of groups")?;
                    let mut own = settings.keys().filter(|key| key.starts_with("corelog.share."));
                    own.try_for_each(|key| self.image.check_version(WITH_QUEUES, key))?;
                }
                self.record(Record::Access(edits));
                Ok(Reply::Done)
            }
            Request::ReserveProducerIds => Ok(Reply::ProducerIds(self.reserve_producer_ids())),
            Request::Revision => Ok(Reply::Done),
            Request::Reassign(moves) => each(moves, |(id, target)| self.reassign(id, target)),
            Request::Drain { node, draining } => self.drain(node, draining).map(done),
            Request::Remove(node) => self.remove(node).map(done),
            Request::SetVoters(voters) => self.set_voters(voters).map(done),
            Request::ElectPreferred(ids) => each(ids, |id| self.elect_preferred(id)),
            Request::ForceLeaders(leaders) => {
                each(leaders, |(id, node)| self.force_leader(id, node))
            }
        }
    }

    /// Plans the changes that are due because time has passed.
    pub fn tick(&mut self, sessions: &mut Sessions, now: Instant) {
        self.fence_and_unfence(sessions, now);
        self.record_surpluses(sessions);
        if sessions.is_round_due(now) {
            self.raise_version();
            self.forget_comparisons(sessions);
            self.forget_deletions(sessions);
            self.add_wanted_replicas();
            self.return_to_preferred(sessions, now);
            self.force_where_allowed(sessions.timing.unclean_by_default);
        }
    }

    /// With `dry_run`, what `change` records is thrown away.
    fn plan<T>(&mut self, dry_run: bool, change: impl FnOnce(&mut PendingChange) -> T) -> T {
        if dry_run { change(&mut self.clone()) } else { change(self) }
    }
}

/// Plans each item of a request, which succeeds or fails by itself.
fn each<T>(items: Vec<T>, plan: impl FnMut(T) -> Result<(), Refused>) -> Result<Reply, Refused> {
    Ok(Reply::Each(items.into_iter().map(plan).collect()))
}
