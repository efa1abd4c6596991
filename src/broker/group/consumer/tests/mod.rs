//! The table of groups, driven as the runtime drives it, with a log that a restart compacts.

mod offsets;
mod random;
mod scenarios;

use std::time::Duration;

use kafka_protocol::ResponseError::{self, *};

use super::*;
use crate::base::types::PartitionId;
use crate::broker::coordinator::Topics;
use crate::broker::group;
use crate::broker::group::tests::{GROUP, World};

const SESSION: Duration = Duration::from_secs(45);
const REBALANCE: Duration = Duration::from_secs(60);
const RETENTION: Duration = Duration::from_secs(3600);
const MAX_SIZE: usize = 8;
const MAX_WRITE_BYTES: usize = 4096;

impl World {
    /// With the topic "t".
    fn consumers(partitions: u32) -> World {
        let config = group::Config {
            offsets_retention: RETENTION,
            retention_check_interval: Duration::from_secs(10),
            consumer_session_timeout: SESSION,
            consumer_max_size: MAX_SIZE,
            ..group::Config::default()
        };
        World::start(config, usize::MAX, MAX_WRITE_BYTES, &[("t", partitions)])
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
        self.machine.describe_consumers(GROUP).unwrap()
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
