//! Putting back what other producers wrote to a compacted topic during a recovery.
//!
//! Their values are later than the recovered ones, and may still have been stored first.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::Result;
use bytes::Bytes;

use super::cluster_log::ClusterLog;
use crate::base::record::{Outcome, Record, StoredRecord};
use crate::base::types::{Offset, ProducerId};
use crate::tools::client::Producer;

const PAUSE: Duration = Duration::from_millis(200);

/// Goes on until no key's latest record is a recovered one that hides another producer's.
pub fn put_back(remote: &mut ClusterLog, producer: &mut Producer, index: i32) -> Result<()> {
    let mut keys = Keys::default();
    loop {
        let committed = remote.catch_up()?;
        remote.read(committed, |batch| {
            match (batch.header.marker(), batch.header.producer().map(|it| it.id)) {
                (Some(marker), _) => keys.end(marker.producer.id, marker.outcome),
                (None, id) if id == Some(producer.id()) => keys.own(batch.records()?),
                (None, id) => {
                    keys.foreign(id.filter(|_| batch.header.is_transactional()), batch.records()?)
                }
            }
            Ok(())
        })?;
        let hidden = keys.take_hidden();
        if hidden.is_empty() && !keys.is_undecided() {
            return Ok(());
        }
        for record in hidden {
            resend(producer, index, record)?;
        }
        producer.flush()?;
        std::thread::sleep(PAUSE);
    }
}

pub fn resend(producer: &mut Producer, index: i32, record: StoredRecord) -> Result<()> {
    let StoredRecord { offset, timestamp, key, value, headers } = record;
    let record = Record { key, value, headers, timestamp: Some(timestamp) };
    Ok(producer.send(record, Some(index), offset.0 as u64)?)
}

/// The keys that others have written since the comparison.
#[derive(Default)]
struct Keys {
    all: BTreeMap<Option<Bytes>, Key>,
    open: BTreeMap<ProducerId, Vec<StoredRecord>>,
}

#[derive(Default)]
struct Key {
    /// The latest that another producer has committed.
    latest: Option<StoredRecord>,
    is_put_back: bool,
    /// Where this command last wrote it.
    own: Option<Offset>,
}

impl Keys {
    fn own(&mut self, records: Vec<StoredRecord>) {
        for record in records {
            self.all.entry(record.key).and_modify(|key| key.own = Some(record.offset));
        }
    }

    fn foreign(&mut self, transaction: Option<ProducerId>, records: Vec<StoredRecord>) {
        for record in records.into_iter().filter(|it| it.key.is_some()) {
            let key = self.all.entry(record.key.clone()).or_default();
            if let Some(producer) = transaction {
                self.open.entry(producer).or_default().push(record);
            } else if key.latest.as_ref().is_none_or(|it| it.offset < record.offset) {
                (key.latest, key.is_put_back) = (Some(record), false);
            }
        }
    }

    fn end(&mut self, producer: ProducerId, outcome: Outcome) {
        if let Some(records) = self.open.remove(&producer).filter(|_| outcome == Outcome::Commit) {
            self.foreign(None, records);
        }
    }

    fn take_hidden(&mut self) -> Vec<StoredRecord> {
        let take = |key: &mut Key| {
            let latest = key.latest.as_ref().filter(|it| Some(it.offset) < key.own)?;
            (!std::mem::replace(&mut key.is_put_back, true)).then(|| latest.clone())
        };
        self.all.values_mut().filter_map(take).collect()
    }

    /// Whether an open transaction has a record that would be hidden.
    fn is_undecided(&self) -> bool {
        self.open.values().flatten().any(|it| Some(it.offset) < self.all[&it.key].own)
    }
}

#[test]
fn only_a_committed_value_before_a_recovered_one_is_put_back_and_only_once() {
    let at = |offset, key: &'static str| {
        let (timestamp, key) = (crate::base::types::Timestamp(0), Some(key.into()));
        vec![StoredRecord { offset: Offset(offset), timestamp, key, value: None, headers: vec![] }]
    };
    let (mut keys, [committer, aborter]) = (Keys::default(), [1, 2].map(ProducerId));
    keys.foreign(None, at(0, "plain"));
    keys.foreign(Some(committer), at(1, "committed"));
    keys.foreign(Some(aborter), at(2, "aborted"));
    for (offset, key) in (3..).zip(["plain", "committed", "aborted", "later", "untouched"]) {
        keys.own(at(offset, key));
    }
    keys.foreign(None, at(8, "later"));
    assert_eq!((keys.take_hidden(), keys.is_undecided()), (at(0, "plain"), true));

    keys.own(at(9, "plain"));
    keys.end(committer, Outcome::Commit);
    keys.end(aborter, Outcome::Abort);
    assert_eq!((keys.take_hidden(), keys.is_undecided()), (at(1, "committed"), false));

    keys.foreign(None, at(12, "committed"));
    keys.own(at(13, "committed"));
    assert_eq!(keys.take_hidden(), at(12, "committed"));
}
