//! An archive's `expected.json`, as `scripts/fixtures/expected.py` describes it.

use std::collections::BTreeMap;

use bytes::Bytes;
use serde::Deserialize;

use crate::support;

pub type Settings = BTreeMap<String, String>;
pub type Quota = (BTreeMap<String, Option<String>>, BTreeMap<String, f64>);

#[derive(Deserialize)]
pub struct Expected {
    pub nodes: Vec<Vec<String>>,
    pub cpu: usize,
    pub peers: Vec<String>,
    pub began: i64,
    pub topics: BTreeMap<String, Topic>,
    pub groups: BTreeMap<String, Group>,
    pub open_transaction: Option<String>,
    pub defaults: BTreeMap<String, Settings>,
    pub passwords: BTreeMap<String, String>,
    pub acls: Vec<String>,
    pub quotas: Vec<Quota>,
    pub pins: Vec<(String, u32, u32)>,
}

#[derive(Deserialize)]
pub struct Topic {
    pub settings: Settings,
    pub partitions: Vec<Partition>,
    pub replicas: usize,
}

#[derive(Deserialize)]
pub struct Partition {
    pub start: i64,
    end: i64,
    pub records: Vec<Record>,
    has_open_transaction: bool,
}

#[derive(Deserialize)]
pub struct Record {
    pub offset: i64,
    pub timestamp: i64,
    pub key: Option<String>,
    pub value: Option<String>,
    headers: Vec<(String, Option<String>)>,
    pub codec: i16,
    pub aborted: bool,
}

#[derive(Deserialize)]
pub struct Group {
    pub offsets: Vec<(String, i32, i64, String)>,
    pub protocol: Option<String>,
}

impl Expected {
    /// A backup has no producers, users or members.
    pub fn is_backup(&self) -> bool {
        self.nodes == [["backup"]]
    }

    /// Each with its topic's name and its index.
    pub fn partitions(&self) -> impl Iterator<Item = (&str, i32, &Partition)> {
        self.topics.iter().flat_map(|(name, topic)| {
            (0..).zip(&topic.partitions).map(|(index, it)| (name.as_str(), index, it))
        })
    }
}

impl Partition {
    /// Once the open transaction has its marker.
    pub fn end(&self) -> i64 {
        self.end + i64::from(self.has_open_transaction)
    }

    pub fn committed(&self) -> impl Iterator<Item = &Record> {
        self.records.iter().filter(|it| !it.aborted)
    }
}

impl Record {
    pub fn as_sent(&self) -> support::Record {
        let bytes = |text: &Option<String>| {
            text.as_ref().map(|it| Bytes::from_iter(it.chars().map(|c| u8::try_from(c).unwrap())))
        };
        support::Record {
            timestamp: self.timestamp,
            key: bytes(&self.key),
            value: bytes(&self.value),
            headers: self.headers.iter().map(|(name, it)| (name.clone(), bytes(it))).collect(),
        }
    }
}
