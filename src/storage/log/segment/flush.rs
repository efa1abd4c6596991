//! Which writes to the active segment are in flight, and how far it is durable. There is no I/O
//! here.
//!
//! Writes may complete in any order. A byte counts as flushed only when all before it are.

use std::collections::VecDeque;
use std::ops::Range;

use crate::base::types::FilePosition;
use crate::storage::log::files::block_start;

const MAX_WRITES: usize = 4;
const MAX_WRITE: usize = 2 << 20;

pub struct Flush {
    /// The segment is durable up to here.
    flushed: FilePosition,
    /// Writes have been started up to here.
    issued: FilePosition,
    /// Whole blocks up to here are to be written, however few they are.
    pub goal: FilePosition,
    /// The file has been preallocated up to here.
    pub allocated: FilePosition,
    /// The end of each write in flight, in order, and whether it has completed.
    writes: VecDeque<(FilePosition, bool)>,
    /// Whether a task is getting ready to start a write.
    is_starting: bool,
}

impl Flush {
    pub fn at(end: FilePosition) -> Flush {
        let writes = VecDeque::new();
        Flush { flushed: end, issued: end, goal: end, allocated: end, writes, is_starting: false }
    }

    pub fn flushed(&self) -> FilePosition {
        self.flushed
    }

    pub fn issued(&self) -> FilePosition {
        self.issued
    }

    pub fn is_idle(&self) -> bool {
        self.writes.is_empty() && !self.is_starting
    }

    /// Returns whether another write may start. If so, the caller must [issue](Flush::issue) it.
    pub fn try_start(&mut self) -> bool {
        self.writes.len() < MAX_WRITES && !std::mem::replace(&mut self.is_starting, true)
    }

    /// The whole blocks that the starting write takes, of a segment that ends at `end`.
    pub fn issue(&mut self, end: FilePosition) -> Range<FilePosition> {
        let range = self.issued..block_start(end).min(self.issued + MAX_WRITE);
        (self.issued, self.is_starting) = (range.end, false);
        self.writes.push_back((range.end, false));
        range
    }

    /// Takes in that the write up to `end` is durable, and returns how many more bytes are flushed.
    pub fn complete(&mut self, end: FilePosition) -> usize {
        let before = self.flushed;
        self.writes.iter_mut().filter(|write| write.0 == end).for_each(|write| write.1 = true);
        while let Some(&(end, true)) = self.writes.front() {
            self.flushed = end;
            self.writes.pop_front();
        }
        self.flushed - before
    }
}
