//! Finding a batch in a segment: an index look-up, then a walk over batches.
//!
//! A walk checks each batch that it steps over, since a damaged header could send it past the one
//! sought. At any trouble it hands over to a verification scan.

use super::scan::Scan;
use super::verification::Verification;
use crate::base::record::{Batch, BatchHeader};
use crate::base::types::{Error, Offset, Result};
use crate::storage::log::cache::{INDEX_INTERVAL, IndexEntry};

/// Small batches are walked in one read.
const STRIDE: usize = INDEX_INTERVAL + INDEX_INTERVAL / 4;

/// The last index entry that is not after `offset`.
pub async fn entry_before(scan: &Scan<'_>, offset: Offset) -> IndexEntry {
    scan.sources.index.look_up(scan.key, |entry| entry.offset <= offset).await
}

/// Walks from the batch at `start` to the first that is `sought`, which the caller must check.
pub async fn walk(
    scan: &mut Scan<'_>,
    start: IndexEntry,
    sought: impl Fn(&BatchHeader) -> bool,
) -> Result<Option<IndexEntry>> {
    let (mut at, mut missing, mut found) = (start, Vec::new(), None);
    while at.boundary() != scan.end {
        if sought(&scan.cover_header(at.boundary(), STRIDE).await?) {
            found = Some(at);
            break;
        }
        let header = scan.cover_batch(at.boundary(), STRIDE).await?;
        if at != start {
            missing.extend(IndexEntry::for_batch(&header, at.position, at.earlier_max));
        }
        at = IndexEntry {
            offset: header.next_offset(),
            position: at.position + header.size(),
            earlier_max: at.earlier_max.max(header.max_timestamp()),
        };
    }
    if missing.len() > 1 {
        scan.sources.index.fill_gap(scan.key, &missing).await;
    }
    Ok(found)
}

/// The first batch from `start` on that is `sought` and reaches past `floor`. Damage that could
/// hide an earlier one is an error.
pub async fn find_batch(
    scan: &mut Scan<'_>,
    start: IndexEntry,
    floor: Offset,
    sought: impl Fn(&BatchHeader) -> bool,
) -> Result<Option<(IndexEntry, Batch)>> {
    let sought = |header: &BatchHeader| header.next_offset() > floor && sought(header);
    let quickly = async {
        let Some(at) = walk(scan, start, sought).await? else { return Ok(None) };
        Ok(Some((at, scan.batch(at.boundary(), 0).await?)))
    };
    match quickly.await {
        Err(Error::Damaged { .. } | Error::Disk(_)) => scan.bypass_caches(),
        result => return result,
    }
    let mut verification = Verification::near(scan, start).await?;
    let Some((at, _)) = verification.find(floor, sought).await? else { return Ok(None) };
    Ok(Some((at, scan.batch(at.boundary(), 0).await?)))
}
