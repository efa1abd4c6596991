//! A key that is in several partitions of its table.
//!
//! Its latest record counts, so a tombstone here hides older values elsewhere. Before the log may
//! remove a tombstone, the leader therefore deletes those values in their own partitions.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::LocalBoxFuture;
use serde::{Deserialize, Serialize};

use super::cursor::Cursor;
use super::known::Need;
use super::snapshot::Snapshot;
use super::sweep::Versions;
use super::version::Version;
use super::{AsOf, Page, PartitionTable, Query, Row};
use crate::base::record::Record;
use crate::base::types::{Offset, PartitionId, Refusal, Result, Timestamp, TopicId};
use crate::runtime::io;

const INTERVAL: Duration = Duration::from_millis(500);
const AFTER_A_FAILURE: Duration = Duration::from_secs(5);
/// A search goes through the index, and is followed by a rest this many times as long.
const REST: u32 = 4;

/// Deletes a key if its value is still at `offset`, and fails if an open transaction has the key.
/// Nodes send the fields by position.
#[derive(Clone, Serialize, Deserialize)]
pub struct Deletion {
    key: Bytes,
    offset: Offset,
    /// That of the tombstone that it copies, so that it hides no more than that one does.
    timestamp: Timestamp,
}

pub enum Errand {
    Query(Query),
    Delete(Vec<Deletion>),
}

/// The way to the leaders of a table's other partitions.
pub trait Siblings {
    fn count(&self, topic: TopicId) -> u32;

    fn ask(&self, id: PartitionId, errand: Errand) -> LocalBoxFuture<'_, Result<Page>>;
}

impl PartitionTable {
    pub async fn run_errand(&self, errand: &Errand) -> Result<Page> {
        let deletions = match errand {
            Errand::Query(query) => return self.query(query, AsOf::Now).await,
            Errand::Delete(deletions) => deletions,
        };
        let delete = |edit: &mut super::Edit| {
            edit.keeps_times = true;
            if deletions.iter().any(|it| edit.is_contended(&it.key)) {
                return Err(Refusal::Overtaken.because(
                    "an open transaction has written a key that another partition deletes",
                ));
            }
            for Deletion { key, offset, timestamp } in deletions {
                if edit.get(key).is_some_and(|held| held.offset == *offset) {
                    edit.write(Record::default().with_key(key.clone()).with_timestamp(*timestamp));
                }
            }
            Ok(())
        };
        self.edit(deletions.iter().map(|it| (&it.key, Need::Version)), usize::MAX, delete)
            .await??;
        Ok(Page::default())
    }

    fn others(&self) -> impl Iterator<Item = u32> {
        (0..self.siblings.count(self.id.topic)).filter(|it| *it != self.id.index)
    }

    /// The rows that the other partitions have for these keys, without their values.
    pub(super) async fn elsewhere(&self, keys: &Versions) -> Result<BTreeMap<Bytes, Vec<Row>>> {
        let (keys, mut found) =
            (Vec::from_iter(keys.iter().map(|it| it.0.clone())), BTreeMap::new());
        for index in self.others() {
            let mut rest = (!keys.is_empty()).then(|| Query::Get(keys.clone()));
            while let Some(query) = rest {
                let page = self
                    .siblings
                    .ask(PartitionId { index, ..self.id }, Errand::Query(query))
                    .await?;
                for row in page.rows {
                    let (key, value) =
                        (Bytes::copy_from_slice(&row.key), row.value.map(|_| Bytes::new()));
                    let row = Row { key: key.clone(), value, headers: Vec::new(), ..row };
                    found.entry(key).or_insert_with(Vec::new).push(row);
                }
                rest = page.rest;
            }
        }
        Ok(found)
    }

    pub(super) async fn release_tombstones_forever(&self) {
        let (partition, mut checked) = (&self.partition, None);
        while self.goes_on() {
            let (began, epoch) = (io::now(), partition.leader_epoch());
            let known = checked.filter(|(then, _)| Some(*then) == epoch).map(|(_, until)| until);
            let mut rest = INTERVAL;
            if let Some(epoch) = epoch {
                match self.release_tombstones(known).await {
                    Ok(until) => {
                        checked = Some((epoch, until));
                        partition.release_tombstones(epoch, until);
                    }
                    Err(error)
                        if self.goes_on()
                            && partition.wanted_removal() > known.unwrap_or_default() =>
                    {
                        tracing::warn!("a table keeps its old records for now: {error}");
                        rest = AFTER_A_FAILURE;
                    }
                    Err(_) => {}
                }
            }
            self.pause(rest.max((io::now() - began) * REST).min(60 * AFTER_A_FAILURE)).await;
        }
    }

    /// Returns the offset before which no tombstone hides anything. `known` is the last such.
    async fn release_tombstones(&self, known: Option<Offset>) -> Result<Offset> {
        let partition = &self.partition;
        if self.siblings.count(self.id.topic) == 1 {
            return Ok(partition.stable_end());
        }
        self.until_ready(|| self.absorb()).await?;
        let (end, wanted) = (partition.stable_end(), partition.wanted_removal());
        let from = known.unwrap_or(partition.rewrites().swept).max(partition.stored().start);
        if self.index.borrow().tombstones_end <= from {
            return Ok(end);
        }
        // Followers compact by themselves, so they must learn how far they may go.
        if wanted <= from && (known.is_some() || !partition.is_replicated()) {
            return Ok(from);
        }
        self.delete_hidden(&self.snapshot(end), from..wanted).await
    }

    /// For the tombstones in `offsets`. Returns where the next one is, or else the snapshot's end.
    async fn delete_hidden(
        &self,
        snapshot: &Snapshot<'_>,
        offsets: Range<Offset>,
    ) -> Result<Offset> {
        let mut layers = snapshot.layers.clone();
        let later = layers.runs.iter().filter(|run| run.label.offsets.end > offsets.start);
        layers.runs = later.cloned().collect();
        let (cursor, mut next) = (Cursor::new(&layers, true).await, snapshot.end);
        let is_due = |it: &Version| {
            if it.is_tombstone && it.offset >= offsets.start.max(offsets.end) {
                next = next.min(it.offset);
            }
            it.is_tombstone && offsets.contains(&it.offset)
        };
        let delete = async |tombstones| self.delete_elsewhere(snapshot, tombstones).await;
        self.sweep_keys(snapshot, cursor, is_due, delete).await?;
        snapshot.is_valid().then_some(next).ok_or_else(super::edit::overtaken)
    }

    async fn delete_elsewhere(&self, snapshot: &Snapshot<'_>, tombstones: Versions) -> Result<()> {
        let latest = self.delete_committed(snapshot, tombstones).await?;
        // No read shows an open transaction's value, so a deletion that matches nothing asks.
        let probe = |(key, _): &(Bytes, _)| Deletion {
            key: key.clone(),
            offset: Offset(-1),
            timestamp: Timestamp::NONE,
        };
        for index in self.others().filter(|_| !latest.is_empty()) {
            let probes = Errand::Delete(latest.iter().map(probe).collect());
            self.siblings.ask(PartitionId { index, ..self.id }, probes).await?;
        }
        self.delete_committed(snapshot, latest).await.map(drop)
    }

    /// Returns the tombstones that are their keys' latest records in the whole table.
    async fn delete_committed(
        &self,
        snapshot: &Snapshot<'_>,
        tombstones: Versions,
    ) -> Result<Versions> {
        let (found, mut deletions, mut latest) =
            (self.elsewhere(&tombstones).await?, BTreeMap::new(), Vec::new());
        for (key, version) in tombstones {
            if let Some(rows) = found.get(&key) {
                let Some(own) = snapshot.record(version.offset).await? else { continue };
                let timestamp = own.timestamp;
                // A later record hides the same values, and its own tombstone will delete them.
                if rows
                    .iter()
                    .any(|row| (row.timestamp, row.partition) > (timestamp, self.id.index))
                {
                    continue;
                }
                for Row { partition, offset, .. } in rows.iter().filter(|row| row.value.is_some()) {
                    let deletion = Deletion { key: key.clone(), offset: *offset, timestamp };
                    deletions.entry(*partition).or_insert_with(Vec::new).push(deletion);
                }
            }
            latest.push((key, version));
        }
        for (index, deletions) in deletions {
            self.siblings.ask(PartitionId { index, ..self.id }, Errand::Delete(deletions)).await?;
        }
        Ok(latest)
    }
}
