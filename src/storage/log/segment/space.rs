//! The disk space that a partition takes. It reserves the space before it stages an append.

use std::cell::Cell;
use std::rc::Rc;

use super::SegmentSet;
use crate::base::record::reserved::{Kind, Space};
use crate::base::record::{Batch, Keyed};
use crate::base::types::{FilePosition, Result};
use crate::runtime::io::BLOCK;
use crate::storage::log::context::Context;
use crate::storage::log::files::block_end;

/// A long segment reserves a thirty-second of its size ahead, up to this, so that cores seldom meet
/// at the drive's counter.
const MOST_AHEAD: u64 = 1 << 20;

/// The bytes of a segment of this length, with its index.
fn cost(end: FilePosition) -> u64 {
    block_end(end).0 + end.0 / 1024
}

pub struct SpaceAccount {
    context: Rc<Context>,
    segments: Rc<SegmentSet>,
    /// Whether the topic is the broker's own, whose appends go on when producers are refused.
    is_internal: bool,
    /// Space is reserved for the active segment up to here.
    pub(super) reserved: Cell<FilePosition>,
    /// What the drive counts for this partition.
    charged: Cell<u64>,
}

impl SpaceAccount {
    pub fn new(context: Rc<Context>, segments: Rc<SegmentSet>, is_internal: bool) -> SpaceAccount {
        let (reserved, charged) = Default::default();
        let account = SpaceAccount { context, segments, is_internal, reserved, charged };
        account.recount();
        account
    }

    /// Whether the batch is stored even when producers are refused. Readers wait for a marker, and
    /// deleting a table's keys is the way to free space.
    fn is_essential(&self, batch: &Batch) -> bool {
        let only_deletes = || {
            let is_marker = |key: &[u8]| Space::holding(key).kind == Kind::Marker;
            let mut has_value = false;
            let check = |it: Keyed| {
                has_value |= it
                    .value
                    .is_some_and(|value| !value.is_empty() || !it.key.is_some_and(is_marker))
            };
            batch.each_key(check).is_ok() && !has_value
        };
        self.is_internal
            || batch.header.is_control()
            || (self.context.config().table && only_deletes())
    }

    /// Refuses a batch at once while the drive is full.
    pub fn check(&self, batch: &Batch) -> Result<()> {
        let volume = self.context.volume();
        volume.check_space(false).or_else(|_| volume.check_space(self.is_essential(batch)))
    }

    pub fn reserve_for(&self, batch: &Batch) -> Result<()> {
        let end = self.segments.active().end + batch.header.size();
        if end <= self.reserved.get() {
            return Ok(());
        }
        let end = FilePosition(end.0 + (end.0 / 32).min(MOST_AHEAD));
        match self.reserve(end, false) {
            Err(_) if self.is_essential(batch) => self.reserve(end, true),
            reserved => reserved,
        }
    }

    /// Reserves space for the active segment up to `end`.
    pub(super) fn reserve_until(&self, end: FilePosition) -> Result<()> {
        self.reserve(end, self.is_internal)
    }

    fn reserve(&self, end: FilePosition, is_essential: bool) -> Result<()> {
        let state = self.segments.state();
        let (from, end) = (self.reserved.get().max(state.active.end), block_end(end));
        let new_files = if from.0 == 0 { 1 + u64::from(state.sealed.is_empty()) } else { 0 };
        let bytes = cost(end).saturating_sub(cost(from)) + new_files * BLOCK as u64;
        self.context.volume().reserve_space(bytes, is_essential)?;
        self.charged.set(self.charged.get() + bytes);
        self.reserved.set(end.max(from));
        Ok(())
    }

    /// Corrects the drive's count after the segments have changed.
    pub fn recount(&self) {
        let state = self.segments.state();
        let active = self.reserved.get().max(state.active.end);
        let ends = state.sealed.iter().map(|segment| segment.end).chain([active]);
        // An index takes a block at least, and so does the directory.
        let files: u64 = ends.filter(|end| end.0 > 0).map(|end| cost(end) + BLOCK as u64).sum();
        let bytes = if files == 0 || self.context.is_retired() { 0 } else { files + BLOCK as u64 };
        self.context.volume().count_used(bytes as i64 - self.charged.replace(bytes) as i64);
    }
}
