//! What a partition takes of its drive, which it pays for before it stages an append.

use super::block_end;
use super::partition::{Inner, Partition};
use crate::base::record::Batch;
use crate::base::types::{FilePosition, Result};
use crate::runtime::io::BLOCK;

/// A long segment pays a thirty-second of its size ahead, so that cores seldom meet at the counter.
const MOST_AHEAD: u64 = 1 << 20;

/// The bytes of a segment of this length, with its index.
fn cost(end: FilePosition) -> u64 {
    block_end(end).0 + end.0 / 1024
}

impl Partition {
    /// Whether it is stored when producers have been stopped. Readers wait for a marker, and
    /// deleting a table's keys is the way to make room.
    fn is_essential(&self, inner: &Inner, batch: &Batch) -> bool {
        let only_deletes = || {
            let mut has_value = false;
            batch.each_key(|record| has_value |= record.value.is_some()).is_ok() && !has_value
        };
        self.essential || batch.header.is_control() || (inner.config.table && only_deletes())
    }

    /// Refuses a batch at once while the drive has no room.
    pub(super) fn check_room(&self, inner: &Inner, batch: &Batch) -> Result<()> {
        let volume = &self.lane.volume;
        volume.check_room(false).or_else(|_| volume.check_room(self.is_essential(inner, batch)))
    }

    pub(super) fn pay_to_fit(&self, inner: &mut Inner, batch: &Batch) -> Result<()> {
        let end = inner.end() + batch.header.size();
        if end <= inner.flusher.paid {
            return Ok(());
        }
        let end = FilePosition(end.0 + (end.0 / 32).min(MOST_AHEAD));
        match self.pay_as(inner, end, false) {
            Err(_) if self.is_essential(inner, batch) => self.pay_as(inner, end, true),
            paid => paid,
        }
    }

    /// Pays for the active segment up to `end`.
    pub(super) fn pay_until(&self, inner: &mut Inner, end: FilePosition) -> Result<()> {
        self.pay_as(inner, end, self.essential)
    }

    fn pay_as(&self, inner: &mut Inner, end: FilePosition, essential: bool) -> Result<()> {
        let (paid, end) = (inner.flusher.paid.max(inner.end()), block_end(end));
        let new_files = if paid.0 == 0 { 1 + u64::from(inner.state.sealed.is_empty()) } else { 0 };
        let bytes = cost(end).saturating_sub(cost(paid)) + new_files * BLOCK as u64;
        self.lane.volume.pay(bytes, essential)?;
        inner.charged += bytes;
        inner.flusher.paid = end.max(paid);
        Ok(())
    }

    /// Settles the account after the segments have changed.
    pub(super) fn recount(&self, inner: &mut Inner) {
        let active = inner.flusher.paid.max(inner.end());
        let ends = inner.state.sealed.iter().map(|segment| segment.end).chain([active]);
        // An index takes a block at least, and so does the directory.
        let files: u64 = ends.filter(|end| end.0 > 0).map(|end| cost(end) + BLOCK as u64).sum();
        let bytes = if files == 0 || inner.retired.is_some() { 0 } else { files + BLOCK as u64 };
        self.lane.volume.count_used(bytes as i64 - inner.charged as i64);
        inner.charged = bytes;
    }
}
