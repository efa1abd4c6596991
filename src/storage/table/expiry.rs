//! Deleting the keys that have expired, so that consumers hear of it and compaction frees them.
//!
//! Readers do not wait for this: they judge each key by the clock.

use std::collections::BTreeMap;
use std::time::Duration;

use super::PartitionTable;
use super::cursor::Cursor;
use super::known::Need;
use super::snapshot::Snapshot;
use super::sweep::Versions;
use super::version::Version;
use crate::base::record::Record;
use crate::base::types::{Result, Timestamp};
use crate::runtime::io;

const INTERVAL: Duration = Duration::from_secs(1);
/// A sweep goes through the whole index, and is followed by a rest this many times as long.
const REST: u32 = 20;

impl PartitionTable {
    pub(super) async fn expire_forever(&self) {
        let mut rest = INTERVAL;
        while self.goes_on() {
            self.chores
                .until(|| !self.is_open.get() || self.index.borrow().soonest.is_some())
                .await;
            self.pause(rest).await;
            let (began, soonest) = (io::now(), self.index.borrow().soonest);
            if self.goes_on()
                && soonest <= Some(io::wall_time())
                && self.partition.leader_epoch().is_some()
            {
                self.index.borrow_mut().sweeping = Some(None);
                let swept = self.sweep().await;
                let index = &mut *self.index.borrow_mut();
                let added = index.sweeping.take().flatten();
                index.soonest =
                    swept.map_or(index.soonest, |left| left.into_iter().chain(added).min());
            }
            rest = INTERVAL.max((io::now() - began) * REST);
        }
    }

    /// Returns the time at which the next of the keys that it has seen expires.
    async fn sweep(&self) -> Result<Option<Timestamp>> {
        self.until_ready(|| self.absorb()).await?;
        let (snapshot, now) = (self.snapshot(self.partition.staged_end()), io::wall_time());
        let cursor = Cursor::new(&snapshot.layers, true).await;
        // What an open transaction has written is not seen, so it is looked for again.
        let mut soonest = (!self.partition.undecided().is_empty()).then_some(now);
        let has_expired = |it: &Version| {
            if it.is_live(now) {
                soonest = soonest.into_iter().chain(it.expires).min();
            }
            it.expires.is_some() && !it.is_live(now)
        };
        let delete = async |expired| self.delete_expired(&snapshot, expired).await;
        self.sweep_keys(&snapshot, cursor, has_expired, delete).await?;
        Ok(soonest)
    }

    async fn delete_expired(&self, snapshot: &Snapshot<'_>, keys: Versions) -> Result<()> {
        // A tombstone with the present time would hide a later value in another partition.
        let mut times = BTreeMap::new();
        if !self.partition.config().fixed_partitions {
            let found = self.elsewhere(&keys).await?;
            for (key, version) in &keys {
                let Some(rows) = found.get(key) else { continue };
                let own = snapshot.live_record(*version).await?.timestamp;
                if rows.iter().any(|row| (row.timestamp, row.partition) > (own, self.id.index)) {
                    times.insert(key, own);
                }
            }
        }
        let wanted = keys.iter().map(|(key, _)| (key, Need::Version));
        self.edit(wanted, usize::MAX, |edit| {
            edit.keeps_times = !times.is_empty();
            for (key, _) in &keys {
                if edit.has_expired(key) && !edit.is_contended(key) {
                    let timestamp = times.get(key).copied();
                    edit.write(Record { timestamp, ..Record::default().with_key(key.clone()) });
                }
            }
        })
        .await
    }
}
