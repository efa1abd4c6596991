//! The result of a read: whole batches as they are stored, in pieces that may end anywhere.

use std::collections::VecDeque;
use std::ops::Range;

use bytes::Bytes;

use crate::base::record::{Batch, BatchHeader, HEADER_LEN};
use crate::base::types::Offset;
#[cfg(feature = "broker")]
use crate::storage::log::state::Isolation;
use crate::storage::log::state::Span;

#[derive(Debug, Default)]
pub struct Fetched {
    pub pieces: Vec<Bytes>,
    pub len: usize,
    /// Where the next read would start.
    pub next: Offset,
    pub bounds: Range<Offset>,
    /// The last stable offset.
    #[cfg(feature = "broker")]
    pub stable: Offset,
    /// For a reader of committed records, the transactions among these that it must skip.
    pub aborted: Vec<Span>,
    /// Whether any of the batches is empty.
    pub has_gaps: bool,
}

impl Fetched {
    /// Only a batch that lies across pieces is copied.
    pub fn batches(&self) -> impl Iterator<Item = Batch> + use<> {
        let mut pieces = VecDeque::from(self.pieces.clone());
        std::iter::from_fn(move || {
            let header = BatchHeader::parse(&take(&mut pieces, HEADER_LEN)).ok()?;
            Some(Batch { header, body: take(&mut pieces, header.size() - HEADER_LEN) })
        })
    }

    /// Where a reader has to stop for now.
    #[cfg(feature = "broker")]
    pub fn end(&self, isolation: Isolation) -> Offset {
        match isolation {
            Isolation::Uncommitted => self.bounds.end,
            Isolation::Committed => self.stable,
        }
    }

    /// The batches that hold records for the reader.
    pub fn visible_batches(&self) -> impl Iterator<Item = Batch> {
        self.batches().filter(|Batch { header, .. }| {
            let later = self.aborted.partition_point(|span| span.marker < header.base_offset());
            !header.is_control() && !self.aborted[later..].iter().any(|span| span.holds(header))
        })
    }

    /// Keeps the batches that fit in `limit` bytes.
    #[cfg(feature = "broker")]
    pub fn shorten(&mut self, limit: usize) {
        self.len = 0;
        for Batch { header, .. } in self.batches() {
            if self.len + header.size() > limit {
                self.next = header.base_offset();
                break;
            }
            self.len += header.size();
        }
        let mut left = self.len;
        self.pieces.retain_mut(|piece| {
            piece.truncate(left);
            left -= piece.len();
            !piece.is_empty()
        });
    }
}

/// Removes `len` bytes from the front of `pieces`, or as many as they have.
fn take(pieces: &mut VecDeque<Bytes>, len: usize) -> Bytes {
    let mut joined = Vec::new();
    while let Some(first) = pieces.front_mut().filter(|_| joined.len() < len) {
        let part = first.split_to(first.len().min(len - joined.len()));
        if first.is_empty() {
            pieces.pop_front();
        }
        if part.len() == len {
            return part;
        }
        joined.reserve_exact(len - joined.len());
        joined.extend_from_slice(&part);
    }
    joined.into()
}
