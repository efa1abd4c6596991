//! A manifest: all that a bucket holds at one point. Its types are stored by position.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::remote_log::RemoteLog;
use crate::base::access::Access;
use crate::base::types::{PartitionId, Timestamp, TopicId, TopicSettings};

/// Past this many, restore points are thinned out, the old ones most.
const MAX_POINTS: usize = if cfg!(test) { 8 } else { 300 };

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Manifest {
    pub number: u64,
    /// Random. It tells this one from another that was written for its number, too late.
    pub id: u64,
    /// Random, and the same in all manifests that follow from one first one.
    pub chain: u64,
    /// The cluster that owns the chain, and a random number for the process that wrote this.
    pub cluster: Uuid,
    pub run: u64,
    pub time: Timestamp,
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
    /// The first of a chain, which is empty.
    pub fn first(cluster: Uuid, (id, run): (u64, u64), time: Timestamp) -> Manifest {
        let (points, contents) = Default::default();
        Manifest { number: 1, id, chain: id, cluster, run, time, inherited: 0, points, contents }
    }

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
        self.points.drain(..expired);
        if self.points.len() > MAX_POINTS {
            let gap_by_age = |place: &usize| {
                let [before, after] = [place - 1, place + 1].map(|it| self.points[it].time);
                after.since(before).saturating_mul(1 << 20) / now.since(before).max(1)
            };
            let closest = (1..self.points.len() - 1).min_by_key(gap_by_age);
            self.points.remove(closest.expect("there are several"));
        }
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

#[test]
fn a_manifest_keeps_its_form() {
    use serde_json::json;

    use crate::base::types::pinned::{self, ID};
    let (name, offsets) = (json!({"depth": 1, "round": 2, "id": 3}), json!({"start": 4, "end": 9}));
    let object = json!({
        "name": name, "offsets": offsets, "newest": 5,
        "blocks": [{"end": 9, "max_timestamp": 6, "batches_len": 7, "len": 8, "crc": 9}],
        "late_aborts": [{"producer": 1, "first": 4, "marker": 10}],
    });
    let page = json!({
        "name": name, "end": 4, "objects": 2, "bytes": 3, "max_timestamp": 5,
        "head": {"end": 1, "newest": 2, "bytes": 3},
    });
    let log = json!({
        "offsets": offsets, "pages": [page], "recent": [object],
        "open": [[{"id": 2, "epoch": 3}, 8]],
        "last": {"epoch": 1, "hash": 7}, "compaction": {"horizon": 1, "until": 2, "swept": 3},
    });
    let topic = json!({
        "name": "t", "settings": {"k": "v"}, "replicas": 3, "is_copied": true, "stays_local": false,
        "logs": [log],
    });
    let manifest = json!({
        "number": 1, "id": 2, "chain": 6, "cluster": ID, "run": 3, "time": 5, "inherited": 4,
        "points": [{"number": 1, "time": 2, "outdated": 3}],
        "contents": {"topics": {ID: topic}, "defaults": {"k": "v"}, "access": "[]"},
    });
    let bytes = [
        "0102061000000000000000000000000000000001030a04010104010601100000000000000000000000",
        "0000000001017401016b0176030100010812010102030802030a0204030101020308120a01120c07",
        "0809010208140104061001020702040601016b0176025b5d",
    ];
    pinned::positional::<Manifest>(json!([[manifest, bytes.concat()]]));
}

#[test]
fn points_that_hold_removed_records_expire_and_the_last_stays() {
    let point = |number| RestorePoint { number, time: Timestamp(0), outdated: None };
    let mut manifest = Manifest {
        points: vec![point(1), point(2)],
        ..Manifest::first(Uuid::nil(), (0, 0), Timestamp(0))
    };
    manifest.on_removal(Timestamp(100));

    let expired = [109, 110, 999].map(|now| manifest.expire_points(Timestamp(now), 10));

    assert_eq!((expired, manifest.points[0].number), ([false, true, false], 2));
}

#[test]
fn old_points_are_thinned_out_and_the_oldest_stays() {
    let mut manifest = Manifest::first(Uuid::nil(), (0, 0), Timestamp(0));
    for number in 0..1000 {
        let time = Timestamp(number as i64);
        manifest.points.push(RestorePoint { number, time, outdated: None });
        manifest.expire_points(time, 10);
    }
    let kept = Vec::from_iter(manifest.points.iter().map(|it| it.number));
    assert_eq!((kept.len(), kept[0], kept[7]), (MAX_POINTS, 0, 999));
    assert!(kept[6] > 900, "{kept:?}");
}
