//! A manifest: all that a bucket holds at one point. Its types are stored by position.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::remote_log::RemoteLog;
use crate::base::access::Access;
use crate::base::types::{PartitionId, Timestamp, TopicId, TopicSettings};

/// Past this many, the oldest restore points go.
const MAX_POINTS: usize = if cfg!(test) { 8 } else { 300 };

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Manifest {
    pub number: u64,
    /// Random. It tells this one from another that was written for its number, too late.
    pub id: u64,
    /// The cluster that owns the chain, and a random number for the process that wrote this.
    pub cluster: Uuid,
    pub run: u64,
    /// The objects of this round and earlier ones are from the cluster that this was restored from.
    pub inherited: u64,
    /// The manifests that are kept, besides the latest. The oldest is first.
    pub points: Vec<RestorePoint>,
    pub contents: Arc<Contents>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Contents {
    pub topics: BTreeMap<TopicId, Topic>,
    pub defaults: TopicSettings,
    #[serde(with = "as_json")]
    pub access: Arc<Access>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Topic {
    pub name: String,
    pub settings: TopicSettings,
    pub replicas: u16,
    /// Whether its new records are uploaded.
    pub is_copied: bool,
    /// Whether a restore must download it, as with a compacted topic.
    pub stays_local: bool,
    pub logs: Vec<Arc<RemoteLog>>,
}

/// A manifest that shows all partitions at one moment.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct RestorePoint {
    pub number: u64,
    pub time: Timestamp,
    /// When a later manifest first lacked some of its objects.
    pub outdated: Option<Timestamp>,
}

impl Contents {
    pub fn log(&self, id: PartitionId) -> Option<&Arc<RemoteLog>> {
        self.topics.get(&id.topic)?.logs.get(id.index as usize)
    }

    pub fn logs(&self) -> impl Iterator<Item = &Arc<RemoteLog>> {
        self.topics.values().flat_map(|topic| &topic.logs)
    }
}

impl Manifest {
    pub fn is_restore_point(&self) -> bool {
        self.points.last().is_some_and(|it| it.number == self.number)
    }

    /// Notes that this manifest lacks records that the one before it has.
    pub fn on_removal(&mut self, now: Timestamp) {
        self.points.iter_mut().for_each(|it| _ = it.outdated.get_or_insert(now));
    }

    /// Gives up the points that hold records which were removed `delay_ms` ago, but never the
    /// last. Returns whether there were any.
    pub fn expire_points(&mut self, now: Timestamp, delay_ms: i64) -> bool {
        let older = &self.points[..self.points.len().saturating_sub(1)];
        let is_expired =
            |it: &RestorePoint| it.outdated.is_some_and(|at| now.since(at) >= delay_ms);
        let expired = older.iter().rposition(is_expired).map_or(0, |place| place + 1);
        self.points.drain(..expired.max(self.points.len().saturating_sub(MAX_POINTS)));
        expired > 0
    }
}

/// Users and ACLs have one stored form, which is JSON.
mod as_json {
    use serde::de::{DeserializeOwned, Error as _};
    use serde::ser::Error as _;
    use serde::{Deserialize, Deserializer, Serialize, Serializer};

    pub fn serialize<S: Serializer>(value: &impl Serialize, out: S) -> Result<S::Ok, S::Error> {
        out.serialize_str(&serde_json::to_string(value).map_err(S::Error::custom)?)
    }

    pub fn deserialize<'a, D: Deserializer<'a>, T: DeserializeOwned>(
        from: D,
    ) -> Result<T, D::Error> {
        serde_json::from_str(&String::deserialize(from)?).map_err(D::Error::custom)
    }
}
