//! Runs of batches that readers have asked for more than once, as when several groups start or lag
//! together. A run here has been checked, so serving it again takes no search and no checksum.
//!
//! A run is kept only from its second read, so one pass over a backlog evicts nothing.

use std::time::{Duration, Instant};

use hashlink::LinkedHashMap;

use crate::base::types::Offset;
use crate::runtime::io::{self, Buffer, Slice};
use crate::storage::log::integrity::check::Boundary;
use crate::storage::log::limits::Hasher;
use crate::storage::log::state::SegmentKey;

/// The runs that are kept, and again the first reads that are remembered.
const MAX_ENTRIES: usize = 2048;
/// After this long, a run is read from the drive and checked again.
const LIFETIME: Duration = Duration::from_secs(3);

/// A read: its segment, its offset, and its limit in bytes.
pub type Read = (SegmentKey, Offset, usize);

#[derive(Clone)]
pub struct Run {
    pub bytes: Slice,
    pub end: Boundary,
    /// Whether it ends because no more fits in the limit.
    pub is_full: bool,
    pub has_gaps: bool,
}

#[derive(Default)]
pub struct Rereads {
    seen: LinkedHashMap<Read, (), Hasher>,
    /// The oldest first, each with its memory and its time.
    runs: LinkedHashMap<Read, (Run, usize, Instant), Hasher>,
    bytes: usize,
}

impl Rereads {
    pub fn get(&self, read: Read) -> Option<&Run> {
        self.runs.get(&read).map(|(run, ..)| run)
    }

    /// Notes a read from the drive, and tells whether it has been made before.
    pub fn is_repeated(&mut self, read: Read) -> bool {
        let is_repeated = self.seen.insert(read, ()).is_some();
        if self.seen.len() > MAX_ENTRIES {
            self.seen.pop_front();
        }
        is_repeated
    }

    /// Keeps the run that `describe` makes of a copy of `pieces`, if that fits in `limit` bytes
    /// with the others. Evicting those would serve nobody when more is reread than fits.
    pub fn insert(
        &mut self,
        read: Read,
        pieces: &[bytes::Bytes],
        limit: usize,
        describe: impl FnOnce(Slice) -> Run,
    ) {
        self.bytes -= self.runs.remove(&read).map_or(0, |(_, bytes, _)| bytes);
        let len: usize = pieces.iter().map(|piece| piece.len()).sum();
        let memory = len.max(io::BLOCK).next_power_of_two();
        if self.bytes + memory <= limit && self.runs.len() < MAX_ENTRIES {
            let mut copy = Buffer::new(len);
            pieces.iter().for_each(|piece| copy.extend(piece));
            self.runs.insert(read, (describe(copy.freeze()), memory, io::now()));
            self.bytes += memory;
        }
    }

    /// Drops the runs that are old, and more until the rest fit in `limit` bytes.
    pub fn shrink(&mut self, limit: usize) {
        while let Some((_, (_, memory, since))) = self.runs.front()
            && (self.bytes > limit || io::now() - *since >= LIFETIME)
        {
            self.bytes -= memory;
            self.runs.pop_front();
        }
    }
}
