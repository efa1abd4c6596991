//! The end of the active segment, in memory and aligned as it is on disk.
//!
//! A batch is copied here once. The same bytes are then written to the segment, copied to the
//! journal and sent to readers. Chunks that are wholly in the segment are clean: only a cache.

use std::collections::VecDeque;
use std::ops::Range;
use std::rc::Weak;

use crate::base::types::FilePosition;
use crate::runtime::io::{BLOCK, Buffer, Slice};
use crate::storage::log::files::block_start;
use crate::storage::log::state::SegmentKey;

pub const SMALLEST_CHUNK: usize = 2 * BLOCK;
/// The largest chunk that one append may leave partly filled.
const LARGEST_OPEN: usize = 64 << 10;
const LARGEST: usize = 1 << 20;

struct Chunk {
    start: FilePosition,
    buffer: Buffer,
}

impl Chunk {
    fn end(&self) -> FilePosition {
        self.start + self.buffer.len()
    }

    /// The part of the buffer that lies in `range`.
    fn part(&self, range: &Range<FilePosition>) -> Range<usize> {
        range.start - self.start..range.end.min(self.end()) - self.start
    }
}

#[derive(Default)]
pub struct Tail {
    chunks: VecDeque<Chunk>,
    clean: usize,
    end: FilePosition,
    dirty_bytes: usize,
    /// The bytes before this were read back from the disk, and may have been damaged there.
    pub read_back: FilePosition,
}

impl Tail {
    /// An empty tail at the start of a block.
    pub fn at(start: FilePosition) -> Tail {
        assert_eq!(start, block_start(start));
        Tail { end: start, ..Tail::default() }
    }

    pub fn start(&self) -> FilePosition {
        self.chunks.front().map_or(self.end, |chunk| chunk.start)
    }

    pub fn end(&self) -> FilePosition {
        self.end
    }

    /// The memory that cannot be freed until more is written to the segment.
    pub fn dirty_bytes(&self) -> usize {
        self.dirty_bytes
    }

    pub fn push(&mut self, mut bytes: &[u8]) {
        while !bytes.is_empty() {
            let Some(last) =
                self.chunks.back_mut().filter(|c| c.buffer.len() < c.buffer.capacity())
            else {
                self.add_chunk(bytes.len());
                continue;
            };
            let (now, later) = bytes.split_at(bytes.len().min(last.buffer.spare().len()));
            last.buffer.extend(now);
            self.end = self.end + now.len();
            bytes = later;
        }
    }

    /// Chunks grow with what is pending, so a quiet partition holds little and a busy one has few.
    fn add_chunk(&mut self, needed: usize) {
        let capacity = match needed >= LARGEST_OPEN {
            true => LARGEST.min(1 << needed.ilog2()),
            false => needed.max(self.dirty_bytes / 2).clamp(SMALLEST_CHUNK, LARGEST_OPEN),
        };
        let buffer = Buffer::new(capacity);
        self.dirty_bytes += buffer.capacity();
        self.chunks.push_back(Chunk { start: self.end, buffer });
    }

    fn overlapping(&self, range: &Range<FilePosition>) -> impl Iterator<Item = &Chunk> {
        assert!(range.is_empty() || (self.start() <= range.start && range.end <= self.end));
        let first = match self.chunks.back() {
            Some(last) if last.start <= range.start => self.chunks.len() - 1,
            _ => self.chunks.partition_point(|chunk| chunk.end() <= range.start),
        };
        self.chunks.range(first..).take_while(|chunk| chunk.start.max(range.start) < range.end)
    }

    pub fn each_part(&self, range: Range<FilePosition>, mut visit: impl FnMut(&[u8])) {
        self.overlapping(&range).for_each(|chunk| visit(&chunk.buffer[chunk.part(&range)]));
    }

    pub fn each_slice(
        &self,
        range: Range<FilePosition>,
        mut visit: impl FnMut(FilePosition, Slice),
    ) {
        for chunk in self.overlapping(&range) {
            visit(chunk.start.max(range.start), chunk.buffer.slice(chunk.part(&range)));
        }
    }

    pub fn slices(&self, range: Range<FilePosition>) -> Vec<Slice> {
        self.overlapping(&range).map(|chunk| chunk.buffer.slice(chunk.part(&range))).collect()
    }

    /// Everything after `start`, the start of a block, with zeros to fill the last block.
    pub fn padded(&self, start: FilePosition) -> Vec<Slice> {
        let mut slices = self.slices(start..block_start(self.end));
        let mut last = Buffer::new(BLOCK);
        self.each_part(block_start(self.end)..self.end, |part| last.extend(part));
        last.pad();
        slices.push(last.freeze());
        slices
    }

    /// Marks the next chunk clean if it is full and ends by `flushed`, and returns its size.
    pub fn clean_next(&mut self, flushed: FilePosition) -> Option<usize> {
        let chunk = self.chunks.get(self.clean)?;
        let capacity = chunk.buffer.capacity();
        (chunk.start + capacity <= flushed).then(|| {
            self.clean += 1;
            self.dirty_bytes -= capacity;
            capacity
        })
    }

    /// Frees the clean chunks that end by `position`.
    pub fn evict(&mut self, position: FilePosition) {
        while self.clean > 0 && self.chunks[0].end() <= position {
            self.chunks.pop_front();
            self.clean -= 1;
        }
    }

    /// Frees the chunks that end by `written`, for a writer that keeps no cache.
    pub fn discard(&mut self, written: FilePosition) {
        while self.clean_next(written).is_some() {}
        self.evict(written);
    }

    /// Where the clean chunks end.
    pub fn clean_end(&self) -> FilePosition {
        self.chunks.get(self.clean).map_or(self.end, |chunk| chunk.start)
    }
}

/// The owner of a tail.
pub trait Evict {
    /// Frees the clean chunks that end by `end`, if the tail is still that of `segment`.
    fn evict(&self, segment: SegmentKey, end: FilePosition);
}

/// The clean parts of a shard's tails, oldest first, each with its end and its size.
#[derive(Default)]
pub struct TailCache {
    parts: VecDeque<(Weak<dyn Evict>, SegmentKey, FilePosition, usize)>,
    bytes: usize,
}

impl TailCache {
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// Keeps the `bytes` before `end`, which have just become clean, and evicts down to `limit`.
    pub fn add(
        &mut self,
        owner: Weak<dyn Evict>,
        (segment, end): (SegmentKey, FilePosition),
        bytes: usize,
        limit: usize,
    ) {
        self.parts.push_back((owner, segment, end, bytes));
        self.bytes += bytes;
        while self.bytes > limit
            && let Some((owner, segment, end, bytes)) = self.parts.pop_front()
        {
            self.bytes -= bytes;
            owner.upgrade().inspect(|owner| owner.evict(segment, end));
        }
    }
}
