//! Rebuilding a log whose state is lost or out of date.
//!
//! The segment files are authoritative, since any roll, trim or compaction may be missing from the
//! state. The journal adds what they lack, by offset. Where the end of the log cannot be known,
//! offsets are skipped, so that a consumer never meets other records at offsets that it has read.

use super::plan::{Changes, Plan};
use super::segment::{Part, SegmentPlan};
use crate::base::types::{Error, Offset, Result};
use crate::storage::log::{self, LogState, Segment};
use crate::tools::offline::disk;
use crate::tools::offline::image::{Patch, SegmentImage};
use crate::tools::offline::inventory::Partition;
use crate::tools::offline::journals::{Log, Orphans};

/// The fewest offsets that are skipped. There is also one for each byte that was lost.
const SKIPPED: i64 = 1_000_000;

pub fn rebuild(
    partition: &Partition,
    orphans: Option<&Orphans>,
    plan: &mut Plan,
    changes: &mut Changes,
) -> Result<LogState> {
    let (directory, unknown) = (&partition.directory, Log::default());
    let old = partition.log.unwrap_or(&unknown);
    let mut segments = read_segments(partition, old, orphans, changes)?;
    // Its rename comes before any segment that it replaces is deleted, so it is never needed.
    changes.removed.insert(log::temp_segment_path(directory));

    let last = segments.last().expect("there is an active segment");
    let kept_end = last.parts.iter().rev().find_map(|part| match part {
        Part::Kept(run) => Some(run.end),
        Part::Added(_) => None,
    });
    let unread_bytes = last.image.end() - kept_end.unwrap_or_default();
    let known_end = orphans.map_or(old.state.next, |orphans| orphans.next.max(old.state.next));
    let is_end_known = match partition.uncertainty {
        Some(uncertainty) => uncertainty.end_is_known,
        None => unread_bytes == 0 || (old.is_journaled() && known_end >= last.next),
    };
    if last.next < known_end || !is_end_known {
        // A whole file stays as it is, and is not copied for the sake of what comes after it.
        if last.is_unchanged() && unread_bytes == 0 && !last.segment.is_empty() {
            let image =
                SegmentImage::new(log::segment_path(directory, last.next), last.next, None)?;
            let planned = SegmentPlan::new(image, &last.known);
            segments.push(planned);
        }
        let last = segments.last_mut().expect("there is an active segment");
        last.reach(known_end, orphans);
        if !is_end_known {
            let lost_bytes = partition.uncertainty.map_or(0, |uncertainty| uncertainty.lost_bytes)
                + unread_bytes;
            let (from, to) = (last.next, last.next + SKIPPED.max(lost_bytes as i64));
            last.skip(to);
            let detail = format!(
                "it may have lost its last records, from offset {from} on; new ones start at {to}"
            );
            plan.note(directory, detail);
        }
    }

    let mut state = LogState::default();
    // A later start would delete the store's records too. The broker moves it if those are gone.
    let first = if changes.is_tiered { Offset(0) } else { segments[0].segment.base };
    (state.version, state.start) = (old.state.version + 1, old.state.start.max(first));
    if partition.log.is_some() && old.state.start < state.start {
        let detail = format!(
            "it starts at offset {}, as the earlier segments are gone; retention may have deleted \
             them",
            state.start
        );
        plan.note(directory, detail);
    }
    for planned in segments {
        state.next = planned.next;
        state.sealed.push(planned.segment);
        planned.epochs.0.iter().for_each(|&(epoch, start)| state.epochs.record(epoch, start));
        planned.transactional.iter().for_each(|header| state.transactions.record(header));
        let blank = || planned.image.reader(&old.state)?.is_blank_from(planned.segment.end);
        if !planned.is_unchanged() || !blank()? {
            changes.replace_segment(directory, planned, state.start, plan);
        }
    }
    state.active = state.sealed.pop().expect("there is an active segment");
    // The old state may not know of all records, so retention has to look.
    state.has_delays = true;
    state.on_repair();
    if state.active.is_empty() {
        state.active = Segment::empty(state.next);
    }
    if state.next == Offset(0) && partition.log.is_none() && directory.exists() {
        plan.note(directory, "it has no segment left, so its offsets start again at 0");
    }
    Ok(state)
}

/// A plan for each segment. Each but the last reaches the next one.
fn read_segments(
    partition: &Partition,
    old: &Log,
    orphans: Option<&Orphans>,
    changes: &mut Changes,
) -> Result<Vec<SegmentPlan>> {
    let directory = &partition.directory;
    let mut bases = disk::segments(directory)?;
    if bases.last() < Some(&old.state.active.base) {
        bases.push(old.state.active.base);
    }
    let mut segments: Vec<SegmentPlan> = Vec::new();
    for (place, &base) in bases.iter().enumerate() {
        let (path, after) = (log::segment_path(directory, base), bases.get(place + 1));
        let is_trimmed = after.is_some_and(|after| *after <= old.state.start);
        // Compaction has merged it into the one before, and was stopped before it could delete it.
        let is_merged = segments.last().is_some_and(|before| base < before.next);
        if is_trimmed || is_merged {
            changes.removed.extend([path, log::index_path(directory, base)]);
            continue;
        }
        segments.last_mut().into_iter().for_each(|before| before.reach(base, orphans));
        let explore = |patch| -> Result<SegmentPlan> {
            let image = SegmentImage::new(path.clone(), base, patch)?;
            let known = segments.last().map_or(&old.state.epochs, |before| &before.known);
            let mut planned = SegmentPlan::new(image.clone(), known);
            image.explore(&old.state, |finding| {
                planned.take(finding, orphans);
                Ok::<_, Error>(())
            })?;
            Ok(planned)
        };
        let planned = explore(None)?;
        // A segment is written in full before the next one begins.
        let planned = match patch_for(base, old, orphans).filter(|_| after.is_none()) {
            Some((end, patch)) if planned.next < end || !planned.lost.is_empty() => {
                explore(Some(patch))?
            }
            _ => planned,
        };
        segments.push(planned);
    }
    Ok(segments)
}

/// The journal's latest bytes with a known place in the segment at `base`, and an offset that they
/// reach.
fn patch_for(base: Offset, old: &Log, orphans: Option<&Orphans>) -> Option<(Offset, Patch)> {
    let is_later = |offset: Offset| offset >= base.max(old.state.next);
    match orphans.and_then(|orphans| orphans.patch.as_ref()) {
        // Batches that only the patch has may follow this one, so it always counts.
        Some((header, patch)) if is_later(header.base_offset()) => {
            Some((Offset(i64::MAX), patch.clone()))
        }
        _ => Some((old.state.next, old.tail.clone().filter(|_| old.state.active.base == base)?)),
    }
}
