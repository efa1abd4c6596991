//! When the controller last heard from each node. It is kept in memory, and a new controller
//! gives every node a session time-out before it fences it.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use super::comparison::Comparison;
use super::{Image, Incarnation, Member, Surplus};
use crate::base::types::{NodeId, PartitionId, Refused};

/// How often the controller looks through all partitions.
const ROUND: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Timing {
    /// A node that is silent for this long is fenced.
    pub session: Duration,
    /// How long a node is live before it gets back what it is preferred for, if it ever does.
    pub preferred_after: Option<Duration>,
    pub unclean_by_default: bool,
}

struct Session {
    incarnation: Incarnation,
    since: Instant,
    heard: Instant,
    /// The revision that the node has acted on.
    applied: u64,
}

pub struct Sessions {
    pub(super) timing: Timing,
    began: Instant,
    last_tick: Instant,
    /// The previous controller. It was replaced for being silent, so it is fenced sooner.
    predecessor: Option<NodeId>,
    sessions: BTreeMap<NodeId, Session>,
    next_round: Instant,
    /// When each node last asked to register, which shows that it can reach this controller.
    pub(super) registering: BTreeMap<NodeId, Instant>,
    /// What nodes have said since the last tick.
    pub(super) surpluses: BTreeMap<NodeId, Surplus>,
    /// The answers so far for each partition without a leader. Nodes repeat them until it has one.
    pub(super) comparisons: BTreeMap<PartitionId, Comparison>,
    /// Whether an in-sync set keeps a fenced node until another member is heard from.
    pub(super) is_shrink_due: bool,
    /// For each node at whose address nothing listens, a time by which its process had ended.
    refusals: BTreeMap<NodeId, Instant>,
}

impl Sessions {
    pub fn new(timing: Timing, predecessor: Option<NodeId>, now: Instant) -> Sessions {
        Sessions {
            timing,
            began: now,
            last_tick: now,
            predecessor,
            sessions: BTreeMap::new(),
            next_round: now + ROUND,
            registering: BTreeMap::new(),
            surpluses: BTreeMap::new(),
            comparisons: BTreeMap::new(),
            // The last controller may have left one.
            is_shrink_due: true,
            refusals: BTreeMap::new(),
        }
    }

    pub fn hear(
        &mut self,
        image: &Image,
        node: NodeId,
        incarnation: Incarnation,
        applied: u64,
        now: Instant,
    ) -> Result<(), Refused> {
        image.check_run(node, incarnation)?;
        let same = |session: &&Session| {
            session.incarnation == incarnation && now - session.heard < self.timing.session
        };
        let since = self.sessions.get(&node).filter(same).map_or(now, |session| session.since);
        self.refusals.remove(&node);
        self.sessions.insert(node, Session { incarnation, since, heard: now, applied });
        Ok(())
    }

    pub fn note(&mut self, node: NodeId, surplus: Surplus) {
        self.surpluses.insert(node, surplus);
    }

    /// Whether the node was running a moment ago, and is not merely waiting to be fenced. It must
    /// have outlived each node that is known to have ended, as the two may have ended together.
    pub(super) fn is_running(&self, node: NodeId, now: Instant) -> bool {
        self.sessions.get(&node).is_some_and(|it| {
            now - it.heard < self.timing.session / 4
                && self.refusals.values().all(|ended| it.heard >= *ended)
        })
    }

    /// To be called often. If the controller itself has paused, every session starts again.
    pub fn detect_pause(&mut self, now: Instant) {
        if now - std::mem::replace(&mut self.last_tick, now) > self.timing.session / 4 {
            (self.began, self.predecessor) = (now, None);
        }
    }

    /// Whether nodes that start together are still arriving, so that new topics would miss some.
    pub(super) fn awaits_nodes(&self, image: &Image, now: Instant) -> bool {
        let expected = |(node, member): (&NodeId, &Member)| {
            let heard = self.heard_for(*node, member.incarnation, now).is_some();
            !member.live && !member.left && (heard || member.registration.is_none())
        };
        now - self.began < 2 * self.timing.session && image.members.iter().any(expected)
    }

    /// Whether a node has missed a heartbeat, so that it is worth calling.
    pub fn is_late(&self, node: NodeId, now: Instant) -> bool {
        match self.sessions.get(&node) {
            Some(session) => now - session.heard >= self.timing.session / 6,
            None => self.predecessor == Some(node) || now - self.began >= self.timing.session / 6,
        }
    }

    /// Takes in that a call, begun at `called`, found nothing listening at the node's address. Its
    /// process has then ended, and nobody need wait for its session to time out.
    pub fn on_refused(&mut self, node: NodeId, called: Instant) {
        let ended = match self.sessions.get(&node) {
            Some(session) if session.heard >= called => return,
            None if self.predecessor == Some(node) => called.min(self.began),
            _ => called,
        };
        self.refusals.insert(node, ended);
    }

    pub(super) fn is_silent(&self, node: NodeId, now: Instant) -> bool {
        match self.sessions.get(&node) {
            _ if self.refusals.get(&node).is_some_and(|ended| *ended >= self.began) => true,
            Some(session) => now - session.heard.max(self.began) >= self.timing.session,
            None if self.predecessor == Some(node) => now - self.began >= self.timing.session / 3,
            None => now - self.began >= self.timing.session,
        }
    }

    /// Whether most of the voters, of which `me` is one, have been heard lately. `None` while it is
    /// too early to tell. Voters that fall silent together count as unheard before any is fenced.
    pub fn hears_most_of(&self, voters: &[NodeId], me: NodeId, now: Instant) -> Option<bool> {
        let lately = self.timing.session * 3 / 4;
        let is_heard = |node: &&NodeId| {
            let heard = self.sessions.get(node).map(|it| &it.heard).max(self.registering.get(node));
            **node == me || heard.is_some_and(|heard| now - *heard < lately)
        };
        let most = 2 * voters.iter().filter(is_heard).count() > voters.len();
        (most || now - self.began >= lately).then_some(most)
    }

    /// For how long this run of the node has been heard without a break.
    pub(super) fn heard_for(
        &self,
        node: NodeId,
        incarnation: Incarnation,
        now: Instant,
    ) -> Option<Duration> {
        let session =
            self.sessions.get(&node).filter(|session| session.incarnation == incarnation)?;
        let is_heard = now - session.heard < self.timing.session / 2;
        (is_heard && !self.refusals.contains_key(&node)).then(|| now - session.since)
    }

    pub(super) fn applied(&self, node: NodeId) -> u64 {
        self.sessions.get(&node).map_or(0, |session| session.applied)
    }

    pub(super) fn is_round_due(&mut self, now: Instant) -> bool {
        let due = now >= self.next_round;
        self.next_round = if due { now + ROUND } else { self.next_round };
        due
    }
}
