//! Bringing a [`Tally`] up to date from the keys that have changed.
//!
//! A write does not know whether its key is new. Finding that out afterwards keeps writes quick.

use std::ops::Range;

use bytes::Bytes;

use super::cursor::{Cursor, Layers};
use super::snapshot::{Snapshot, overtaken};
use super::tally::{Tally, counted_in};
use super::version::Place;
use crate::base::record::reserved::{DATABASES, Kind, Space};
use crate::base::types::{Offset, Result};
use crate::runtime::io::pace;

/// Looking up a changed key costs about as much as passing over this many entries.
const LOOKUP_COST: u64 = if cfg!(test) { 0 } else { 16 };
const USUAL_ENTRY_BYTES: u64 = 12;

/// About how many entries the layers have that reach past `offset`.
fn entries_from(layers: &Layers, offset: Offset) -> u64 {
    let runs = layers.runs.iter().filter(|run| run.info.offsets.end > offset);
    let in_memory: usize = layers.in_memory().map(|it| it.count_from(offset)).sum();
    runs.map(|run| run.bytes() / USUAL_ENTRY_BYTES).sum::<u64>() + in_memory as u64
}

/// Brings the index's tally up to the snapshot's first open transaction, and returns it.
pub(super) async fn update(snapshot: &Snapshot<'_>) -> Result<Tally> {
    let (log, layers) = (snapshot.log, snapshot.layers());
    let (_turn, segments) = (log.counting.lock().await, &log.partition.segments);
    let (start, end) = (segments.stored().start, snapshot.stable_end());
    let history = segments.state().horizon().offset.max(segments.state().history.rewrites.swept);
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
            advance(it, snapshot, end).await?
        }
        _ => count(&snapshot.until(end)).await?,
    };
    if !snapshot.is_valid() || segments.stored().start != start {
        return Err(overtaken());
    }
    log.index.borrow_mut().set_tally(tally.clone());
    Ok(tally)
}

async fn count(snapshot: &Snapshot<'_>) -> Result<Tally> {
    let offsets = snapshot.log.partition.segments.stored().start..snapshot.end;
    let mut tally = Tally::new(offsets);
    note_flushes(&mut tally, snapshot, snapshot.end).await?;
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

async fn note_flushes(tally: &mut Tally, snapshot: &Snapshot<'_>, end: Offset) -> Result<()> {
    let spaces = snapshot.log.index.borrow().spaces();
    for space in (0..DATABASES).map(|it| Kind::Marker.of(it)).filter(|it| spaces & it.bit() != 0) {
        let (marker, _) = snapshot.latest(&space.key(&[]), end).await?;
        if let Some(it) = marker.filter(|it| !it.is_tombstone) {
            tally.on_flush(space.database.into(), it.offset);
        }
    }
    Ok(())
}

/// Takes in the changes before `end`, a layer at a time, so that no set of keys is needed.
pub(super) async fn advance(
    mut tally: Tally,
    snapshot: &Snapshot<'_>,
    end: Offset,
) -> Result<Tally> {
    let (layers, from) = (snapshot.layers(), tally.offsets.end);
    if from >= end {
        return Ok(tally);
    }
    note_flushes(&mut tally, snapshot, end).await?;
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
                compare(&mut tally, snapshot, &key, &offsets).await?;
            }
            place = Place::after(key);
            pace(step).await;
        }
    }
    for recent in layers.in_memory() {
        let offsets = within(&recent.offsets());
        for (step, key) in recent.keys_in(offsets.clone()).enumerate() {
            compare(&mut tally, snapshot, &key, &offsets).await?;
            pace(step).await;
        }
    }
    tally.offsets.end = end;
    Ok(tally)
}

async fn compare(
    tally: &mut Tally,
    snapshot: &Snapshot<'_>,
    key: &Bytes,
    at: &Range<Offset>,
) -> Result<()> {
    let Some(database) = counted_in(key) else { return Ok(()) };
    let (old, _) = snapshot.latest(key, at.start).await?;
    tally.replace(database, old, snapshot.latest(key, at.end).await?.0);
    snapshot.log.lifecycle.check_table()
}
