//! One partition's leader: whom it waits for, and what it proposes. There is no I/O here.

use std::time::{Duration, Instant};

use super::follower::Follower;
use super::message::{Answer, Session};
use crate::base::types::{NodeId, Offset, PartitionId};
use crate::cluster::controller::{Assignment, Proposal, Report};
use crate::storage::log::{FollowerProgress, LeaderMarks};

/// A report that has had no effect is made again after this long.
const REPEAT: Duration = Duration::from_millis(500);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Status {
    Leading,
    /// A follower knows of a later epoch.
    Deposed,
    /// This follower has committed records that this log lacks, so this log came from a backup.
    Behind(NodeId),
}

pub struct Leader {
    me: NodeId,
    pub assignment: Assignment,
    pub status: Status,
    pub followers: Vec<Follower>,
    /// The end of the log when the epoch began. All that earlier leaders committed is before it.
    first: Offset,
    /// A proposal stays in force until the assignment has a new version.
    proposal: Option<Proposal>,
    reported: Option<Instant>,
    /// Whether another shard may have proposed any of the followers, in this version.
    inherited: bool,
}

impl Leader {
    pub fn new(me: NodeId, assignment: &Assignment, first: Offset) -> Leader {
        assert_eq!(assignment.leader, Some(me), "a node leads only where it was elected");
        let others = assignment.replicas.iter().filter(|node| **node != me);
        let followers = others.copied().map(Follower::new).collect();
        let (assignment, status) = (assignment.clone(), Status::Leading);
        let (proposal, reported, inherited) = Default::default();
        Leader { me, assignment, status, followers, first, proposal, reported, inherited }
    }

    /// Takes over from another shard, whose proposal may still be accepted. The leader waits for
    /// all followers until there is a new version, and proposes the same in-sync set to get one.
    pub fn inherit(&mut self) {
        let Assignment { version, in_sync, replicas, .. } = &self.assignment;
        self.inherited = in_sync.len() < replicas.len();
        let unchanged =
            Proposal { version: *version, in_sync: in_sync.clone(), joining: Vec::new() };
        self.proposal = self.inherited.then_some(unchanged);
    }

    /// A later version of the assignment, in the same epoch.
    pub fn on_assignment(&mut self, assignment: &Assignment, now: Instant) {
        assert_eq!(assignment.epoch, self.assignment.epoch, "a leader has one epoch");
        assert_eq!(assignment.leader, Some(self.me), "an epoch has one leader");
        self.followers.retain(|follower| assignment.replicas.contains(&follower.node));
        let me = self.me;
        for &node in assignment.replicas.iter().filter(|node| **node != me) {
            let was_awaited = self.awaits(node);
            match self.follower(node) {
                // It may have said that it is unfit, so it must show otherwise before it returns.
                Some(follower) if was_awaited && !assignment.in_sync.contains(&node) => {
                    follower.close(now + REPEAT / 4)
                }
                Some(_) => {}
                None => self.followers.push(Follower::new(node)),
            }
        }
        (self.assignment, self.proposal, self.reported) = (assignment.clone(), None, None);
        self.inherited = false;
    }

    pub fn follower(&mut self, node: NodeId) -> Option<&mut Follower> {
        self.followers.iter_mut().find(|follower| follower.node == node)
    }

    pub fn on_answer(&mut self, node: NodeId, session: Session, answer: Answer, now: Instant) {
        let Some(follower) = self.follower(node).filter(|follower| follower.is_in(session)) else {
            return;
        };
        follower.on_answer(session, answer, now);
        self.status = match answer {
            Answer::Deposed => Status::Deposed,
            Answer::Ahead => Status::Behind(node),
            _ => self.status,
        };
    }

    /// Whether the node is in the in-sync set, or may be by now.
    fn awaits(&self, node: NodeId) -> bool {
        let proposed =
            self.proposal.as_ref().is_some_and(|proposal| proposal.in_sync.contains(&node));
        proposed || self.inherited || self.assignment.in_sync.contains(&node)
    }

    /// Whether a reassignment is still filling the node's replica.
    pub fn is_throttled(&self, node: NodeId) -> bool {
        let nearly = self.followers.iter().any(|it| it.node == node && it.nearly_caught_up);
        !self.assignment.origin().contains(&node) && !self.awaits(node) && !nearly
    }

    pub fn copies(&self) -> FollowerProgress {
        let awaited =
            self.followers.iter().filter(|it| self.awaits(it.node) || it.nearly_caught_up);
        let in_sync = self.followers.iter().filter(|it| self.awaits(it.node));
        let least = |ends: &mut dyn Iterator<Item = Offset>| ends.min().unwrap_or(Offset(i64::MAX));
        let end = |follower: &Follower| follower.end.unwrap_or_default();
        FollowerProgress {
            in_sync: self.assignment.in_sync.len(),
            replicas: self.assignment.origin().len(),
            start: least(&mut awaited.clone().map(|follower| follower.start)),
            end: least(&mut awaited.map(end)),
            end_of_all: least(&mut self.followers.iter().map(end)),
            leadership_check: in_sync.map(|it| it.confirmed).min().unwrap_or(u64::MAX),
        }
    }

    /// Lets time pass, and returns what the controller is to be told. The caller must take the
    /// [copies](Leader::copies) afresh before anything else is committed.
    pub fn on_tick(
        &mut self,
        id: PartitionId,
        marks: LeaderMarks,
        end: Offset,
        max_lag: Duration,
        now: Instant,
    ) -> Option<Report> {
        assert!(marks.committed <= end, "a leader has all that it has committed");
        self.followers.iter_mut().for_each(|follower| follower.on_tick(marks, end, now));
        if self.proposal.is_none() {
            self.proposal = self.propose(marks, max_lag, now);
        }
        let report = match self.status {
            Status::Leading => Report::InSync(id, self.proposal.clone()?),
            Status::Behind(ahead) if self.assignment.in_sync.contains(&ahead) => {
                Report::Unfit(id, self.assignment.version)
            }
            Status::Behind(ahead) => Report::Behind(id, self.assignment.version, ahead),
            Status::Deposed => return None,
        };
        let due = self.reported.is_none_or(|reported| now - reported >= REPEAT);
        due.then(|| self.reported = Some(now)).map(|()| report)
    }

    fn propose(&self, marks: LeaderMarks, max_lag: Duration, now: Instant) -> Option<Proposal> {
        let is_in = |follower: &Follower| self.assignment.in_sync.contains(&follower.node);
        let has_all = |it: &Follower| {
            it.start >= marks.start && it.end >= Some(marks.committed.max(self.first))
        };
        let belongs = |follower: &&Follower| {
            let has_lost = follower.end.is_some_and(|end| end < marks.committed);
            let is_fit = if is_in(follower) { !has_lost } else { has_all(follower) };
            is_fit && !follower.is_lagging(max_lag, now)
        };
        let members = self.followers.iter().filter(belongs);
        let is_new = |it: &&Follower| {
            !is_in(it) || (self.assignment.unproven.contains(&it.node) && has_all(it))
        };
        let joining: Vec<_> =
            members.clone().filter(is_new).map(|it| (it.node, it.incarnation)).collect();
        if joining.is_empty() && self.followers.iter().all(|it| belongs(&it) == is_in(it)) {
            return None;
        }
        let in_sync = members.map(|follower| follower.node).chain([self.me]).collect();
        Some(Proposal { version: self.assignment.version, in_sync, joining })
    }

    /// The start of a follower's log, if it is later than this log's. Records were then deleted,
    /// and this log missed the deletion or was restored from a backup.
    pub fn missed_trim(&self, marks: LeaderMarks) -> Option<Offset> {
        let starts = self.followers.iter().filter(|it| it.end.is_some()).map(|it| it.start);
        starts.max().map(|start| start.min(marks.committed)).filter(|start| *start > marks.start)
    }

    pub fn is_idle(&self, marks: LeaderMarks, end: Offset) -> bool {
        let is_idle = |follower: &Follower| {
            follower.is_idle(marks, end, self.assignment.in_sync.contains(&follower.node))
        };
        let busy = self.proposal.is_some() || (marks.committed < end && !self.followers.is_empty());
        match self.status {
            Status::Leading => !busy && self.followers.iter().all(is_idle),
            Status::Deposed => true,
            Status::Behind(_) => false,
        }
    }
}

#[test]
fn after_a_move_every_replica_is_waited_for_until_the_version_ends() {
    let (me, now) = (NodeId(1), Instant::now());
    let (replicas, in_sync, leader) = (vec![me, NodeId(2)], vec![me], Some(me));
    let mut assignment = Assignment { replicas, in_sync, leader, ..Assignment::default() };
    let mut leader = Leader::new(me, &assignment, Offset(5));

    leader.inherit();
    assert_eq!(leader.copies().end, Offset(0));
    assert_eq!(leader.proposal.as_ref().map(|it| &it.in_sync), Some(&vec![me]));

    assignment.version += 1;
    leader.on_assignment(&assignment, now);
    assert_eq!(leader.copies().end, Offset(i64::MAX));
}
