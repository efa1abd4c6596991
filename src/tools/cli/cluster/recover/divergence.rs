//! Finding where a node's log and the cluster's part.
//!
//! Two logs that have the same record at one offset, from the same producer and leader epoch, have
//! the same history up to there. Equal epochs prove nothing, since both sides of a divergence may
//! have used the same ones. Nor does a gap, which compaction leaves on either side.

use anyhow::Result;

use super::served::ServedLog;
use crate::base::record::{Batch, BatchHeader};
use crate::base::types::Offset;
use crate::tools::offline::{HeldLog, NO_END, Piece};

#[derive(Clone, Copy)]
pub struct Divergence {
    /// The cluster may lack the node's records from here on.
    pub held: Offset,
    /// From here on the cluster's records are not the node's, unless they were recovered.
    pub served: Offset,
    /// Whether the two are known to agree before that.
    pub is_certain: bool,
    /// The cluster's records before this may be old ones, which the node has since removed.
    pub parted: Offset,
}

impl Divergence {
    pub fn unknown(held: &HeldLog) -> Divergence {
        Divergence { held: held.start, served: Offset(0), is_certain: false, parted: Offset(0) }
    }

    fn at(offset: Offset) -> Divergence {
        Divergence { held: offset, served: offset, is_certain: true, parted: offset }
    }

    /// For records that a follower cut off, which may be its whole log. The cluster's log may have
    /// ended before their first, or have been cut again since; it then has no record there, or one
    /// of a later epoch.
    pub fn of_cut(held: &HeldLog, served: &mut ServedLog) -> Result<Divergence> {
        let found = Divergence::find(held, served)?;
        if found.is_certain {
            return Ok(found);
        }
        let mut first = None;
        held.read(held.start..held.start + 1, |piece| {
            if let Piece::Batch(batch) = piece {
                first = Some(batch.header.leader_epoch());
            }
            anyhow::Ok(())
        })?;
        let before = served.batch_at(held.start + -1)?.map(|it| it.header.leader_epoch());
        let is_earlier =
            served.bounds.end < held.start || before.zip(first).is_some_and(|(it, own)| it > own);
        let cut = if is_earlier { Divergence::unknown(held) } else { Divergence::at(held.start) };
        Ok(Divergence { parted: found.parted, ..cut })
    }

    /// Compares the last segment first, and goes back until the logs agree.
    pub fn find(held: &HeldLog, served: &mut ServedLog) -> Result<Divergence> {
        let shared = held.start.max(served.bounds.start)..served.bounds.end;
        let (mut parted, mut end) = (NO_END, shared.start);
        for span in held.spans().into_iter().rev() {
            let span = span.start.max(shared.start)..span.end.min(shared.end);
            if span.is_empty() {
                continue;
            }
            let (mut agreed, mut has_parted) = (None, false);
            held.read(span.clone(), |piece| {
                let (Piece::Batch(own), false) = (piece, has_parted) else { return Ok(()) };
                let offsets = own.header.base_offset().max(span.start)..own.header.next_offset();
                end = end.max(offsets.end);
                served.read(offsets.clone(), |theirs| {
                    match compare(&own, &theirs)? {
                        Likeness::SameUntil(next) if !has_parted => agreed = Some(next),
                        Likeness::Different => {
                            parted = parted.min(offsets.start.max(theirs.header.base_offset()));
                            has_parted = true
                        }
                        _ => {}
                    }
                    Ok(())
                })
            })?;
            if let Some(offset) = agreed {
                return Ok(Divergence {
                    parted: parted.min(end).max(offset),
                    ..Divergence::at(offset)
                });
            }
        }
        Ok(Divergence { parted: parted.min(end), ..Divergence::unknown(held) })
    }
}

enum Likeness {
    SameUntil(Offset),
    Different,
    Unknown,
}

/// Of two batches that overlap. Compaction may have taken other records from each.
fn compare(own: &Batch, theirs: &Batch) -> Result<Likeness> {
    let origin = |it: &BatchHeader| it.producer().map(|it| it.producer());
    if own.header.leader_epoch() != theirs.header.leader_epoch() {
        return Ok(Likeness::Different);
    }
    if own.header.record_count() == 0 || theirs.header.record_count() == 0 {
        return Ok(Likeness::Unknown);
    }
    if own.header == theirs.header && own.body == theirs.body {
        return Ok(Likeness::SameUntil(own.header.next_offset()));
    }
    if origin(&own.header) != origin(&theirs.header) {
        return Ok(Likeness::Different);
    }
    let (mut likeness, their_records) = (Likeness::Unknown, theirs.records()?);
    for record in own.records()? {
        match their_records.binary_search_by_key(&record.offset, |it| it.offset) {
            Ok(place) if their_records[place] == record => {
                likeness = Likeness::SameUntil(own.header.next_offset());
            }
            Ok(_) => return Ok(Likeness::Different),
            Err(_) => {}
        }
    }
    Ok(likeness)
}
