//! The table of groups, driven as the runtime drives it, with a log that a restart compacts.

mod offsets;
mod random;
mod scenarios;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use kafka_protocol::ResponseError::{self, *};
use uuid::Uuid;

use super::*;
use crate::base::types::{PartitionId, Timestamp, TopicId};
use crate::broker::coordinator::codec::{Decoder, Stored};
use crate::broker::coordinator::{StateMachine, TopicInfo, Topics};
use crate::broker::group::{self, Context, Groups, Record};

const GROUP: &str = "readers";
const SESSION: Duration = Duration::from_secs(45);
const REBALANCE: Duration = Duration::from_secs(60);
const RETENTION: Duration = Duration::from_secs(3600);
const MAX_SIZE: usize = 8;
const MAX_WRITE_BYTES: usize = 4096;

#[derive(Default)]
struct Catalog {
    topics: BTreeMap<String, (TopicId, u32)>,
    version: u64,
}

impl Catalog {
    /// Creates or grows a topic. No partitions deletes it.
    fn set(&mut self, name: &str, partitions: u32) {
        self.version += 1;
        let id = TopicId(Uuid::from_u128(self.version.into()));
        self.topics.entry(name.into()).or_insert((id, 0)).1 = partitions;
        self.topics.retain(|_, topic| topic.1 > 0);
    }
}

impl Topics for Catalog {
    fn named(&self, name: &str) -> Option<TopicInfo<'_>> {
        let (name, &(id, partitions)) = self.topics.get_key_value(name)?;
        Some(TopicInfo { id, name, partitions })
    }

    fn all(&self) -> Vec<TopicInfo<'_>> {
        self.topics.keys().filter_map(|name| self.named(name)).collect()
    }

    fn has(&self, id: PartitionId) -> bool {
        self.topics.values().any(|&(topic, partitions)| topic == id.topic && id.index < partitions)
    }

    fn is_table(&self, _: TopicId) -> bool {
        false
    }

    fn version(&self) -> u64 {
        self.version
    }
}

struct World {
    groups: Groups,
    catalog: Catalog,
    log: Vec<(Vec<u8>, Option<Vec<u8>>)>,
    start: Instant,
    elapsed: Duration,
}

fn empty_table() -> Groups {
    Groups::new(
        Arc::new(group::Config {
            offsets_retention: RETENTION,
            retention_check_interval: Duration::from_secs(10),
            consumer_session_timeout: SESSION,
            consumer_max_size: MAX_SIZE,
            ..group::Config::default()
        }),
        group::Budget::new(usize::MAX),
    )
}

impl World {
    /// With the topic "t".
    fn new(partitions: u32) -> World {
        let (catalog, log, elapsed) = Default::default();
        let mut world =
            World { groups: empty_table(), catalog, log, start: Instant::now(), elapsed };
        world.catalog.set("t", partitions);
        world.restart();
        world
    }

    fn step<T>(&mut self, step: impl FnOnce(&mut Groups, &mut Context) -> T) -> T {
        let time = (self.start + self.elapsed, Timestamp(self.elapsed.as_millis() as i64));
        let mut context = Context::new(time, &self.catalog, MAX_WRITE_BYTES, 0);
        let result = step(&mut self.groups, &mut context);
        self.log.extend(context.into_effects().0.iter().map(Record::encode));
        result
    }

    fn restart(&mut self) {
        let mut seen = std::collections::HashSet::new();
        self.log.reverse();
        self.log.retain(|(key, value)| seen.insert(key.clone()) && value.is_some());
        self.log.reverse();
        self.groups = empty_table();
        for (key, value) in &self.log {
            self.groups
                .replay(Record::decode(Decoder(key), value.as_deref().map(Decoder)).unwrap());
        }
        self.step(|groups, context| groups.on_loaded(context));
    }

    fn pass(&mut self, time: Duration) {
        self.elapsed += time;
        if self.groups.next_deadline().is_some_and(|due| due <= self.start + self.elapsed) {
            self.step(|groups, context| groups.on_deadline(context));
        }
    }

    fn send(&mut self, beat: Heartbeat) -> Result<Outcome, ResponseError> {
        self.step(|groups, context| groups.consumer_heartbeat(GROUP, &beat, context))
            .map_err(|refusal| refusal.code())
    }

    /// The new epoch, and the indexes of the partitions if the answer has them.
    fn told(&mut self, beat: Heartbeat) -> (i32, Option<Vec<u32>>) {
        let Outcome { epoch, assignment } = self.send(beat).unwrap();
        (epoch.0, assignment.map(|it| it.iter().map(|id| id.index).collect()))
    }

    /// A heartbeat that reports these partitions of "t".
    fn owning(&self, id: &str, epoch: i32, indexes: &[u32]) -> Heartbeat {
        let topic = self.catalog.topics["t"].0;
        let owned = indexes.iter().map(|&index| PartitionId { topic, index }).collect();
        Heartbeat { owned: Some(owned), ..beat(id, epoch) }
    }

    fn describe(&self) -> Description {
        self.groups.describe_consumers(GROUP).unwrap()
    }

    fn member_ids(&self) -> Vec<String> {
        self.describe().members.into_keys().collect()
    }
}

fn beat(id: &str, epoch: i32) -> Heartbeat {
    Heartbeat { member_id: id.into(), epoch: Epoch(epoch), ..Heartbeat::default() }
}

fn join(id: &str) -> Heartbeat {
    Heartbeat {
        rebalance_timeout_ms: Some(REBALANCE.as_millis() as u32),
        names: Some(["t".to_owned()].into()),
        owned: Some(Partitions::new()),
        ..beat(id, 0)
    }
}

fn join_matching(id: &str, pattern: &str) -> Heartbeat {
    Heartbeat { names: None, pattern: Some(pattern.into()), ..join(id) }
}
