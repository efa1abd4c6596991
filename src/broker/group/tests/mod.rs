//! Scenarios for one table of groups, with a clock and a log of their own.

mod migration;
pub mod offsets;
mod rounds;
mod static_members;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use kafka_protocol::ResponseError::*;
use tokio::sync::oneshot::{self, Receiver};

use super::classic::{Identity, Join, Joined, Profile, Protocol, Sync, Synced};
use super::*;
use crate::broker::coordinator::StateMachine;
use crate::broker::coordinator::codec::{Decoder, Stored};
use crate::broker::coordinator::testing::Harness;
use crate::settings::Settings;

pub const GROUP: &str = "readers";
const SESSION: Duration = Duration::from_secs(10);
const REBALANCE: Duration = Duration::from_secs(60);
const SECOND: Duration = Duration::from_secs(1);
const MAX_WRITE: usize = 1 << 16;
const BUDGET: usize = 1 << 30;

pub(super) type World = Harness<Groups>;

impl World {
    fn classic() -> World {
        World::with(|_| {})
    }

    fn with(change: impl FnOnce(&mut Config)) -> World {
        let mut config = Settings::standard().groups;
        config.initial_rebalance_delay = Duration::ZERO;
        change(&mut config);
        World::start(config, BUDGET, MAX_WRITE, &[("orders", 2), ("refunds", 2)])
    }

    pub fn start(config: Config, budget: usize, max_write: usize, topics: &[(&str, u32)]) -> World {
        let mut world = Harness::new(Groups::new(Arc::new(config), Budget::new(budget)), max_write);
        topics.iter().for_each(|(name, partitions)| world.catalog.set(name, *partitions));
        world.restart();
        world
    }

    pub(super) fn restart(&mut self) {
        self.compact();
        self.reload(Groups::new(self.machine.config.clone(), self.machine.budget.part()));
    }

    fn pass(&mut self, time: Duration) {
        let end = self.elapsed + time;
        while let Some(due) = self.machine.next_deadline().filter(|due| *due <= self.start + end) {
            self.elapsed = due - self.start;
            self.step(Groups::on_deadline);
            assert_ne!(self.machine.next_deadline(), Some(due), "the deadline moves on");
        }
        self.elapsed = end;
    }

    /// Lets time pass while `member` sends heartbeats.
    fn pass_with_heartbeats(&mut self, time: Duration, member: &Joined) {
        for _ in 0..time.as_secs() {
            let _ = self.heartbeat(member);
            self.pass(SECOND);
        }
    }

    fn join(&mut self, join: Join) -> Receiver<Joined> {
        let (reply, answer) = oneshot::channel();
        self.step(|groups, context| groups.join(GROUP, join, reply, context));
        answer
    }

    fn sync(&mut self, member: &Joined, parts: &[(&Joined, &[u8])]) -> Receiver<Answer<Synced>> {
        let part = |(to, part): &(&Joined, &[u8])| (to.member_id.clone(), part.to_vec().into());
        let assignments: HashMap<_, _> = parts.iter().map(part).collect();
        let (from, generation) = (identity(member), member.generation);
        let sync = Sync { from, generation, assignments, ..Sync::default() };
        let (reply, answer) = oneshot::channel();
        self.step(|groups, context| groups.sync(GROUP, sync, reply, context));
        answer
    }

    fn assignment(&mut self, member: &Joined) -> Answer<Bytes> {
        now(self.sync(member, &[])).map(|synced| synced.assignment)
    }

    fn heartbeat(&mut self, member: &Joined) -> Answer<()> {
        self.step(|groups, cx| groups.heartbeat(GROUP, &identity(member), member.generation, cx))
    }

    fn leave(&mut self, leaver: Identity) -> Answer<()> {
        self.step(|groups, context| groups.leave(GROUP, &[leaver], context))?.remove(0)
    }

    /// The group's state, and how many members it has.
    fn state(&self) -> (&'static str, usize) {
        self.machine.describe_classic(GROUP).map_or(("Dead", 0), |it| (it.state, it.members.len()))
    }

    /// A stable group in generation 2, whose leader has "a" and whose other member has "b".
    fn pair(&mut self, first: Join, second: Join) -> (Joined, Joined) {
        let member_id = now(self.join(first.clone())).member_id;
        let other = self.join(second);
        let (leader, other) = (now(self.join(Join { member_id, ..first })), now(other));
        now(self.sync(&leader, &[(&leader, b"a"), (&other, b"b")])).unwrap();
        assert_eq!(self.assignment(&other).unwrap(), "b");
        (leader, other)
    }
}

/// The first request of a consumer of "orders", in a version that needs no member id.
fn newcomer() -> Join {
    offering(&["range"])
}

fn offering(protocols: &[&str]) -> Join {
    let metadata = Bytes::from_static(b"\0\0\0\0\0\x01\0\x06orders\xff\xff\xff\xff");
    let protocol = |name: &&str| Protocol { name: name.to_string(), metadata: metadata.clone() };
    let profile = Profile {
        instance_id: None,
        client_id: "client".into(),
        client_host: "/127.0.0.1".into(),
        session_timeout: SESSION,
        rebalance_timeout: REBALANCE,
        protocols: protocols.iter().map(protocol).collect(),
    };
    Join {
        member_id: String::new(),
        protocol_type: "consumer".into(),
        profile,
        version: 3,
        must_not_mix: false,
    }
}

fn again(member: &Joined) -> Join {
    Join { member_id: member.member_id.clone(), ..newcomer() }
}

fn identity(member: &Joined) -> Identity {
    Identity { member_id: member.member_id.clone(), instance_id: None }
}

#[track_caller]
fn now<T>(mut answer: Receiver<T>) -> T {
    answer.try_recv().expect("it has been answered")
}
