//! Finding where a node's log diverges from the cluster's.
//!
//! Two logs that have the same record at one offset, from the same producer and leader epoch, have
//! the same history up to there. Equal epochs prove nothing, since both sides of a divergence may
//! have used the same ones. Nor does a gap, which compaction leaves on either side.

use anyhow::Result;

use super::cluster_log::ClusterLog;
use crate::base::record::{Batch, BatchHeader};
use crate::base::types::Offset;
use crate::tools::offline::{LocalLog, NO_END, Piece};

#[derive(Clone, Copy)]
pub struct Divergence {
    /// The cluster may lack the node's records from here on.
    pub local: Offset,
    /// From here on the cluster's records are not the node's, unless they were recovered.
    pub remote: Offset,
    /// Whether the two are known to agree before that.
    pub is_certain: bool,
    /// The cluster's records before this may be old ones, which the node has since removed.
    pub diverged: Offset,
}

/// A node's log of one partition and the cluster's, which a recovery compares.
pub struct Logs<'a> {
    pub local: &'a LocalLog,
    pub remote: ClusterLog<'a>,
    pub divergence: Divergence,
    /// Whether to recover the records and deletions that the cluster is not certain to lack.
    pub force: bool,
}

impl Divergence {
    pub fn unknown(local: &LocalLog) -> Divergence {
        Divergence { local: local.start, remote: Offset(0), is_certain: false, diverged: Offset(0) }
    }

    fn at(offset: Offset) -> Divergence {
        Divergence { local: offset, remote: offset, is_certain: true, diverged: offset }
    }

    /// For records that a follower truncated, which may be its whole log. The cluster's log may
    /// have ended before the first of them, or have been truncated again since. It then has no
    /// record there, or one of a later epoch.
    pub fn of_truncated(local: &LocalLog, remote: &mut ClusterLog) -> Result<Divergence> {
        let found = Divergence::find(local, remote)?;
        if found.is_certain {
            return Ok(found);
        }
        let mut first = None;
        local.read(local.start..local.start + 1, |piece| {
            if let Piece::Batch(batch) = piece {
                first = Some(batch.header.leader_epoch());
            }
            anyhow::Ok(())
        })?;
        let before = remote.batch_at(local.start + -1)?.map(|it| it.header.leader_epoch());
        let is_earlier =
            remote.bounds.end < local.start || before.zip(first).is_some_and(|(it, own)| it > own);
        let truncated =
            if is_earlier { Divergence::unknown(local) } else { Divergence::at(local.start) };
        Ok(Divergence { diverged: found.diverged, ..truncated })
    }

    /// Compares the last segment first, and goes back until the logs agree.
    pub fn find(local: &LocalLog, remote: &mut ClusterLog) -> Result<Divergence> {
        let shared = local.start.max(remote.bounds.start)..remote.bounds.end;
        let (mut diverged, mut end) = (NO_END, shared.start);
        for span in local.spans().into_iter().rev() {
            let span = span.start.max(shared.start)..span.end.min(shared.end);
            if span.is_empty() {
                continue;
            }
            let (mut agreed, mut has_diverged) = (None, false);
            local.read(span.clone(), |piece| {
                let (Piece::Batch(own), false) = (piece, has_diverged) else { return Ok(()) };
                let offsets = own.header.base_offset().max(span.start)..own.header.next_offset();
                end = end.max(offsets.end);
                remote.read(offsets.clone(), |theirs| {
                    match compare(&own, &theirs)? {
                        Comparison::SameUntil(next) if !has_diverged => agreed = Some(next),
                        Comparison::Different => {
                            diverged = diverged.min(offsets.start.max(theirs.header.base_offset()));
                            has_diverged = true
                        }
                        _ => {}
                    }
                    Ok(())
                })
            })?;
            if let Some(offset) = agreed {
                let diverged = diverged.min(end).max(offset);
                return Ok(Divergence { diverged, ..Divergence::at(offset) });
            }
        }
        Ok(Divergence { diverged: diverged.min(end), ..Divergence::unknown(local) })
    }
}

enum Comparison {
    SameUntil(Offset),
    Different,
    Unknown,
}

/// Compares two batches that overlap. Compaction may have taken other records from each.
fn compare(own: &Batch, theirs: &Batch) -> Result<Comparison> {
    let origin = |it: &BatchHeader| it.producer().map(|it| it.producer());
    if own.header.leader_epoch() != theirs.header.leader_epoch() {
        return Ok(Comparison::Different);
    }
    if own.header.record_count() == 0 || theirs.header.record_count() == 0 {
        return Ok(Comparison::Unknown);
    }
    if own.header == theirs.header && own.body == theirs.body {
        return Ok(Comparison::SameUntil(own.header.next_offset()));
    }
    if origin(&own.header) != origin(&theirs.header) {
        return Ok(Comparison::Different);
    }
    let (mut comparison, their_records) = (Comparison::Unknown, theirs.records()?);
    for record in own.records()? {
        match their_records.binary_search_by_key(&record.offset, |it| it.offset) {
            Ok(place) if their_records[place] == record => {
                comparison = Comparison::SameUntil(own.header.next_offset());
            }
            Ok(_) => return Ok(Comparison::Different),
            Err(_) => {}
        }
    }
    Ok(comparison)
}
