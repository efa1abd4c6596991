//! The number of keys in each Redis database, kept up to date from the keys that have changed.
//!
//! A write does not know whether its key is new. Finding that out afterwards keeps writes quick.

use std::collections::BTreeSet;
use std::ops::Range;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::cursor::{Cursor, Layers};
use super::editor::overtaken;
use super::snapshot::Snapshot;
use super::version::{Place, Version};
use crate::base::record::reserved::{DATABASES, Kind, Space};
use crate::base::types::{Offset, Result, Timestamp};
use crate::runtime::io::pace;

/// Looking up a changed key costs about as much as passing over this many entries.
const LOOKUP_COST: u64 = if cfg!(test) { 0 } else { 16 };
const USUAL_ENTRY_BYTES: u64 = 12;
/// Of more keys that expire, the later ones count until they have their tombstones.
const MOST_EXPIRIES: usize = 1024;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Tally {
    /// The part of the log that has been counted.
    pub offsets: Range<Offset>,
    keys: [i64; DATABASES as usize],
    /// The offset of each database's last flush. Earlier records do not count.
    flushed: [Offset; DATABASES as usize],
    /// The time, the offset and the database of the counted keys that expire first.
    #[serde(skip)]
    expiries: BTreeSet<(Timestamp, Offset, usize)>,
}

/// The database that the key counts in.
pub(super) fn counted_in(key: &[u8]) -> Option<usize> {
    let Space { database, kind } = Space::holding(key);
    matches!(kind, Kind::String | Kind::Head).then_some(database.into())
}

/// About how many entries the layers have that reach past `offset`.
fn entries_from(layers: &Layers, offset: Offset) -> u64 {
    let runs = layers.runs.iter().filter(|run| run.info.offsets.end > offset);
    let in_memory: usize = layers.in_memory().map(|it| it.count_from(offset)).sum();
    runs.map(|run| run.bytes() / USUAL_ENTRY_BYTES).sum::<u64>() + in_memory as u64
}

impl Tally {
    pub fn keys_at(&self, database: usize, now: Timestamp) -> i64 {
        let expired = self.expiries.iter().take_while(|it| it.0 <= now);
        self.keys[database] - expired.filter(|it| it.2 == database).count() as i64
    }

    /// Whether [`Tally::keys_at`] includes a key of which this is the latest version.
    pub fn includes(&self, database: usize, version: &Version, now: Timestamp) -> bool {
        let is_known = |time| self.expiries.contains(&(time, version.offset, database));
        self.counts(database, version)
            && !version.expires.is_some_and(|it| it <= now && is_known(it))
    }

    fn counts(&self, database: usize, version: &Version) -> bool {
        !version.is_tombstone && version.offset >= self.flushed[database]
    }

    fn replace(&mut self, database: usize, old: Option<Version>, new: Option<Version>) {
        let [old, new] = [old, new].map(|it| it.filter(|it| self.counts(database, it)));
        let expiry = |it: Option<Version>| Some((it?.expires?, it?.offset, database));
        self.keys[database] += i64::from(new.is_some()) - i64::from(old.is_some());
        expiry(old).inspect(|it| _ = self.expiries.remove(it));
        self.expiries.extend(expiry(new));
        if self.expiries.len() > MOST_EXPIRIES {
            self.expiries.pop_last();
        }
    }

    /// Brings the index's tally up to the snapshot's first open transaction, and returns it.
    pub async fn update(snapshot: &Snapshot<'_>) -> Result<Tally> {
        let (log, layers) = (snapshot.log, snapshot.layers());
        let (_turn, segments) = (log.counting.lock().await, &log.partition.segments);
        let (start, end) = (segments.stored().start, snapshot.stable_end());
        let history =
            segments.state().horizon().offset.max(segments.state().history.rewrites.swept);
        let known = log.index.borrow().tally().filter(|it| it.offsets.start == start).cloned();
        let is_cheap = |from: Offset| {
            let lookups = (end - from) as u64 * LOOKUP_COST;
            from == end || entries_from(layers, from) + lookups <= entries_from(layers, Offset(0))
        };
        let tally = match known {
            Some(it) if it.offsets.end > snapshot.end => return Err(overtaken()),
            Some(it) if it.offsets.end >= end => it,
            // Compaction lets the index forget what a key held before.
            Some(it) if history <= it.offsets.end && is_cheap(it.offsets.end) => {
                it.advance(snapshot, end).await?
            }
            _ => Tally::count(&snapshot.until(end)).await?,
        };
        if !snapshot.is_valid() || segments.stored().start != start {
            return Err(overtaken());
        }
        log.index.borrow_mut().set_tally(tally.clone());
        Ok(tally)
    }

    async fn count(snapshot: &Snapshot<'_>) -> Result<Tally> {
        let offsets = snapshot.log.partition.segments.stored().start..snapshot.end;
        let mut tally = Tally { offsets, ..Tally::default() };
        tally.note_flushes(snapshot, snapshot.end).await?;
        let (mut cursor, mut place) = (Cursor::new(snapshot.layers(), true).await, Place::FIRST);
        for step in 0.. {
            let Some((key, version)) = snapshot.next_key(&mut cursor, &place).await? else { break };
            place = match counted_in(&key) {
                Some(database) => {
                    tally.replace(database, None, version);
                    Place::after(key)
                }
                None => Place::start_of(Space::holding(&key).end()),
            };
            pace(step).await;
            snapshot.log.lifecycle.check_table()?;
        }
        Ok(tally)
    }

    async fn note_flushes(&mut self, snapshot: &Snapshot<'_>, end: Offset) -> Result<()> {
        let spaces = snapshot.log.index.borrow().spaces();
        for space in
            (0..DATABASES).map(|it| Kind::Marker.of(it)).filter(|it| spaces & it.bit() != 0)
        {
            let (marker, _) = snapshot.latest(&space.key(&[]), end).await?;
            let database = usize::from(space.database);
            if let Some(it) =
                marker.filter(|it| !it.is_tombstone && it.offset > self.flushed[database])
            {
                (self.keys[database], self.flushed[database]) = (0, it.offset);
                self.expiries.retain(|it| it.2 != database);
            }
        }
        Ok(())
    }

    /// Takes in the changes before `end`, a layer at a time, so that no set of keys is needed.
    pub async fn advance(mut self, snapshot: &Snapshot<'_>, end: Offset) -> Result<Tally> {
        let (layers, from) = (snapshot.layers(), self.offsets.end);
        if from >= end {
            return Ok(self);
        }
        self.note_flushes(snapshot, end).await?;
        let within = |offsets: &Range<Offset>| offsets.start.max(from)..offsets.end.min(end);
        for run in layers.runs.iter().filter(|run| !within(&run.info.offsets).is_empty()) {
            let (offsets, alone) = (within(&run.info.offsets), Layers::of([run.clone()].into()));
            let (mut cursor, mut place) = (Cursor::new(&alone, true).await, Place::FIRST);
            for step in 0.. {
                let next = cursor.first_from(&place).await;
                let Some((key, latest)) = next.map_err(|it| snapshot.log.on_read_error(it))? else {
                    break;
                };
                if latest.offset >= offsets.start {
                    self.compare(snapshot, &key, &offsets).await?;
                }
                place = Place::after(key);
                pace(step).await;
            }
        }
        for recent in layers.in_memory() {
            let offsets = within(&recent.offsets());
            for (step, key) in recent.keys_in(offsets.clone()).enumerate() {
                self.compare(snapshot, &key, &offsets).await?;
                pace(step).await;
            }
        }
        self.offsets.end = end;
        Ok(self)
    }

    async fn compare(
        &mut self,
        snapshot: &Snapshot<'_>,
        key: &Bytes,
        at: &Range<Offset>,
    ) -> Result<()> {
        let Some(database) = counted_in(key) else { return Ok(()) };
        let (old, _) = snapshot.latest(key, at.start).await?;
        self.replace(database, old, snapshot.latest(key, at.end).await?.0);
        snapshot.log.lifecycle.check_table()
    }
}
