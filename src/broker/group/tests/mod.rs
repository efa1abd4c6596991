//! Scenarios for one table of groups, with a clock and a log of their own.

mod offsets;
mod rounds;
mod static_members;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use kafka_protocol::ResponseError::*;
use tokio::sync::oneshot::{self, Receiver};
use uuid::Uuid;

use super::classic::{Identity, Join, Joined, Profile, Protocol, Sync, Synced};
use super::*;
use crate::base::types::{ShardId, Timestamp, TopicId};
use crate::broker::coordinator::StateMachine;
use crate::broker::coordinator::codec::{Decoder, Stored};
use crate::runtime::shard::{Placement, Route, Routes};
use crate::settings::Settings;

const GROUP: &str = "readers";
const SESSION: Duration = Duration::from_secs(10);
const REBALANCE: Duration = Duration::from_secs(60);
const SECOND: Duration = Duration::from_secs(1);
const MAX_WRITE: usize = 1 << 16;
const BUDGET: usize = 1 << 30;

struct World {
    groups: Groups,
    routes: Routes,
    start: Instant,
    elapsed: Duration,
    /// Compacted: the latest value of each key, in the order of the writes.
    log: Vec<(Vec<u8>, Vec<u8>)>,
}

impl World {
    fn new() -> World {
        World::with(|_| {})
    }

    fn with(change: impl FnOnce(&mut Config)) -> World {
        let mut config = Settings::standard().groups;
        config.initial_rebalance_delay = Duration::ZERO;
        change(&mut config);
        let budget = Budget::new(config.max_bytes.unwrap_or(BUDGET as u64) as usize);
        let (groups, start) = (Groups::new(Arc::new(config), budget), Instant::now());
        let (routes, elapsed, log) = Default::default();
        let mut world = World { groups, routes, start, elapsed, log };
        world.create_topic("orders");
        world.create_topic("refunds");
        world.restart();
        world
    }

    /// Makes a topic of two partitions, in place of any other of its name.
    fn create_topic(&mut self, name: &str) {
        self.routes.insert(Arc::new(Route {
            id: TopicId(Uuid::new_v4()),
            name: name.into(),
            settings: Default::default(),
            config: Default::default(),
            partitions: vec![
                Placement { shard: ShardId(0), drive: 0, pinned: false, placed: true };
                2
            ],
        }));
    }

    fn step<T>(&mut self, step: impl FnOnce(&mut Groups, &mut Context) -> T) -> T {
        let time = (self.start + self.elapsed, Timestamp(self.elapsed.as_millis() as i64));
        let mut context = Context::new(time, &self.routes, MAX_WRITE, fastrand::u64(..));
        let outcome = step(&mut self.groups, &mut context);
        let (records, replies) = context.into_effects();
        for (key, value) in records.iter().map(Record::encode) {
            self.log.retain(|(earlier, _)| *earlier != key);
            self.log.extend(value.map(|value| (key, value)));
        }
        replies.into_iter().for_each(|release| release());
        outcome
    }

    fn restart(&mut self) {
        self.groups = Groups::new(self.groups.config.clone(), self.groups.budget.part());
        for (key, value) in &self.log {
            self.groups.replay(Record::decode(Decoder(key), Some(Decoder(value))).unwrap());
        }
        self.step(Groups::on_loaded);
    }

    fn pass(&mut self, time: Duration) {
        let end = self.elapsed + time;
        while let Some(due) = self.groups.next_deadline().filter(|due| *due <= self.start + end) {
            self.elapsed = due - self.start;
            self.step(Groups::on_deadline);
            assert_ne!(self.groups.next_deadline(), Some(due), "the deadline moves on");
        }
        self.elapsed = end;
    }

    /// Lets time pass while `member` sends heartbeats.
    fn pass_beating(&mut self, time: Duration, member: &Joined) {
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
        self.groups.describe_classic(GROUP).map_or(("Dead", 0), |it| (it.state, it.members.len()))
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
    let metadata = Bytes::from_static(b"\0\0\0\0\0\x01\0\x06orders");
    let protocol = |name: &&str| Protocol { name: name.to_string(), metadata: metadata.clone() };
    let profile = Profile {
        instance_id: None,
        client_id: "client".into(),
        client_host: "/127.0.0.1".into(),
        session_timeout: SESSION,
        rebalance_timeout: REBALANCE,
        protocols: protocols.iter().map(protocol).collect(),
    };
    Join { member_id: String::new(), protocol_type: "consumer".into(), profile, version: 3 }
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
