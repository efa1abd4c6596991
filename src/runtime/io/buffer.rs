//! Block-aligned buffers from a per-thread arena of huge pages.
//!
//! A [`Buffer`] only grows, and a [`Slice`] only covers bytes already written. A slice can thus be
//! in flight to the disk, or on another core, while its buffer takes more bytes. Huge pages make a
//! buffer physically contiguous, so the kernel pins and maps it in one step.

use std::cell::RefCell;
use std::ops::{Deref, Range};
use std::ptr::NonNull;
use std::sync::Arc;

use buddy_system_allocator::FrameAllocator;
use bytes::Bytes;
use crossbeam_queue::SegQueue;

/// The unit of direct I/O: positions, lengths and addresses are multiples of it.
pub const BLOCK: usize = 4096;

/// The allocator loses memory that merges into its top order, so that order is out of reach.
const ORDERS: usize = 40;
/// The arena's largest piece, in blocks. A larger buffer gets a mapping of its own.
const LARGEST: usize = 2048;
/// A touched huge page is resident as a whole, which is too much of the budget of an arena that has
/// fewer than this.
const LEAST_HUGE_PAGES: usize = 16;

/// What one page of 8-byte entries maps: 2 MiB with pages of 4 KiB, and 512 MiB with 64 KiB.
fn huge_page() -> usize {
    super::system::page_size().pow(2) / 8
}

thread_local! {
    static POOL: RefCell<Option<Pool>> = const { RefCell::new(None) };
}

/// Anonymous memory, which uses no physical pages until it is touched.
struct Mapping {
    start: NonNull<u8>,
    len: usize,
}

// SAFETY: a mapping is plain memory, tied to no thread. `Buffer` and `Slice` divide access to it.
unsafe impl Send for Mapping {}
// SAFETY: as above.
unsafe impl Sync for Mapping {}

impl Mapping {
    fn new(len: usize, huge_pages: bool) -> Option<Mapping> {
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;
        let access = libc::PROT_READ | libc::PROT_WRITE;
        // SAFETY: a new anonymous mapping at an address that the kernel picks aliases nothing.
        let start = unsafe { libc::mmap(std::ptr::null_mut(), len, access, flags, -1, 0) };
        if start == libc::MAP_FAILED {
            return None;
        }
        let pages = if huge_pages { libc::MADV_HUGEPAGE } else { libc::MADV_NOHUGEPAGE };
        for advice in [pages, libc::MADV_DONTFORK] {
            // SAFETY: the range is this mapping. A fork must not turn pages under direct I/O
            // into copies, and a refusal of huge pages only costs speed.
            unsafe { libc::madvise(start, len, advice) };
        }
        Some(Mapping { start: NonNull::new(start.cast())?, len })
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: every piece of the mapping holds its owner, so none is left.
        unsafe { libc::munmap(self.start.as_ptr().cast(), self.len) };
    }
}

struct Arena {
    memory: Mapping,
    /// Where the first frame is, at the start of a huge page.
    offset: usize,
    /// Pieces dropped on any thread, as first frame and count. The arena's size bounds it.
    returned: SegQueue<(usize, usize)>,
}

struct Pool {
    arena: Arc<Arena>,
    /// Frames count from `LARGEST`, because the allocator splits a range from 0 into small pieces.
    frames: FrameAllocator<ORDERS>,
    /// For each size, by its logarithm, the piece that came back last. Taking it again is much
    /// cheaper than merging and splitting it, and the CPU may still have it cached.
    spare: [Option<usize>; LARGEST.ilog2() as usize + 1],
}

impl Pool {
    /// `blocks` is a power of two.
    fn take(&mut self, blocks: usize) -> Option<Piece> {
        while let Some((frame, count)) = self.arena.returned.pop() {
            let older = self.spare[count.ilog2() as usize].replace(frame);
            older.inspect(|frame| self.frames.dealloc(*frame, count));
        }
        let spare = self.spare.get_mut(blocks.ilog2() as usize)?.take();
        let frame = spare.or_else(|| self.frames.alloc(blocks)).or_else(|| {
            for (order, spare) in self.spare.iter_mut().enumerate() {
                spare.take().inspect(|frame| self.frames.dealloc(*frame, 1 << order));
            }
            self.frames.alloc(blocks)
        })?;
        let skip = self.arena.offset + (frame - LARGEST) * BLOCK;
        // SAFETY: `install` maps a huge page more than the frames that it gives the allocator.
        let start = unsafe { self.arena.memory.start.add(skip) };
        let owner = Owner::Arena { arena: self.arena.clone(), frame };
        Some(Piece { start, capacity: blocks * BLOCK, owner })
    }
}

/// Gives a thread without a runtime an arena of huge pages, large enough for `bytes` of buffers.
#[cfg(feature = "broker")]
pub fn use_huge_pages(bytes: usize) {
    // Buffers round up to powers of two, and untouched addresses cost nothing.
    install(bytes.saturating_mul(2).max(LEAST_HUGE_PAGES * huge_page()));
}

/// Gives this thread an arena of `bytes`. Without one, or past it, buffers are mapped one by one.
pub(super) fn install(bytes: usize) {
    let blocks = (bytes / BLOCK).next_multiple_of(LARGEST);
    // A thread that runs one runtime after another keeps the pages that it has touched.
    let len = blocks * BLOCK + huge_page();
    if POOL.with_borrow(|pool| pool.as_ref().is_some_and(|pool| pool.arena.memory.len == len)) {
        return;
    }
    POOL.set(Mapping::new(len, bytes >= LEAST_HUGE_PAGES * huge_page()).map(|memory| {
        let mut frames = FrameAllocator::new();
        frames.add_frame(LARGEST, LARGEST + blocks);
        let offset = memory.start.align_offset(huge_page());
        let arena = Arc::new(Arena { memory, offset, returned: SegQueue::new() });
        Pool { arena, frames, spare: Default::default() }
    }));
}

enum Owner {
    Arena { arena: Arc<Arena>, frame: usize },
    Own { _memory: Mapping },
}

struct Piece {
    start: NonNull<u8>,
    capacity: usize,
    owner: Owner,
}

// SAFETY: only the piece's one `Buffer` writes, and never to bytes that a `Slice` can read.
unsafe impl Send for Piece {}
// SAFETY: as above.
unsafe impl Sync for Piece {}

impl Piece {
    /// # Safety
    /// `range` must lie within the bytes that the piece's buffer has written.
    unsafe fn written(&self, range: Range<usize>) -> &[u8] {
        // SAFETY: the caller keeps the range in bounds, and written bytes never change.
        unsafe { std::slice::from_raw_parts(self.start.as_ptr().add(range.start), range.len()) }
    }
}

impl Drop for Piece {
    fn drop(&mut self) {
        if let Owner::Arena { arena, frame } = &self.owner {
            arena.returned.push((*frame, self.capacity / BLOCK));
        }
    }
}

/// Aligned memory that is filled from the front, once.
pub struct Buffer {
    piece: Arc<Piece>,
    len: usize,
}

impl Buffer {
    /// An empty buffer. `capacity` is rounded up to a block, and in the arena to a power of two.
    pub fn new(capacity: usize) -> Buffer {
        let blocks = capacity.div_ceil(BLOCK).max(1);
        let pooled = POOL.with_borrow_mut(|pool| pool.as_mut()?.take(blocks.next_power_of_two()));
        let piece = pooled.unwrap_or_else(|| {
            let memory = Mapping::new(blocks * BLOCK, true).expect("the process is out of memory");
            let (start, capacity) = (memory.start, memory.len);
            Piece { start, capacity, owner: Owner::Own { _memory: memory } }
        });
        Buffer { piece: Arc::new(piece), len: 0 }
    }

    pub fn copy_of(bytes: &[u8]) -> Buffer {
        let mut buffer = Buffer::new(bytes.len());
        buffer.extend(bytes);
        buffer
    }

    pub fn capacity(&self) -> usize {
        self.piece.capacity
    }

    /// The bytes not written yet. They hold whatever an earlier buffer left there.
    pub fn spare(&mut self) -> &mut [u8] {
        let spare = self.capacity() - self.len;
        // SAFETY: the range is inside the piece, mapped memory is initialized, and no slice
        // reaches past `len`.
        unsafe { std::slice::from_raw_parts_mut(self.piece.start.as_ptr().add(self.len), spare) }
    }

    /// Counts the first `bytes` of [`Buffer::spare`] as written.
    pub fn advance(&mut self, bytes: usize) {
        assert!(bytes <= self.capacity() - self.len);
        self.len += bytes;
    }

    /// Appends `bytes`, which must fit.
    pub fn extend(&mut self, bytes: &[u8]) {
        self.spare()[..bytes.len()].copy_from_slice(bytes);
        self.len += bytes.len();
    }

    /// Appends zeros up to the next block boundary. A longer `fill` would be one `rep stosb`, which
    /// callgrind counts as an instruction for each byte.
    pub fn pad(&mut self) {
        let zeros = self.len.next_multiple_of(BLOCK) - self.len;
        self.spare()[..zeros].chunks_mut(BLOCK / 4).for_each(|part| part.fill(0));
        self.len += zeros;
    }

    /// The written bytes, to change them. Panics if a slice of the buffer exists.
    pub fn unshared(&mut self) -> &mut [u8] {
        let piece = Arc::get_mut(&mut self.piece).expect("the buffer is not shared");
        // SAFETY: the range is inside the piece, and nothing else refers to the piece.
        unsafe { std::slice::from_raw_parts_mut(piece.start.as_ptr(), self.len) }
    }

    pub fn slice(&self, range: Range<usize>) -> Slice {
        assert!(range.start <= range.end && range.end <= self.len);
        Slice { piece: self.piece.clone(), range }
    }

    pub fn freeze(self) -> Slice {
        Slice { piece: self.piece, range: 0..self.len }
    }
}

impl Deref for Buffer {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        // SAFETY: the first `len` bytes are written.
        unsafe { self.piece.written(0..self.len) }
    }
}

/// A shared, unchanging part of a [`Buffer`].
#[derive(Clone)]
pub struct Slice {
    piece: Arc<Piece>,
    range: Range<usize>,
}

impl Slice {
    pub fn slice(&self, part: Range<usize>) -> Slice {
        assert!(part.start <= part.end && part.end <= self.len());
        let range = self.range.start + part.start..self.range.start + part.end;
        Slice { piece: self.piece.clone(), range }
    }
}

impl Deref for Slice {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        // SAFETY: each constructor checks that the range is written.
        unsafe { self.piece.written(self.range.clone()) }
    }
}

impl AsRef<[u8]> for Slice {
    fn as_ref(&self) -> &[u8] {
        self
    }
}

impl From<Slice> for Bytes {
    fn from(slice: Slice) -> Bytes {
        Bytes::from_owner(slice)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_slice_keeps_its_bytes_while_the_buffer_grows_and_after_it_is_gone() {
        install(BLOCK);
        let mut buffer = Buffer::copy_of(b"abc");
        let slice = buffer.slice(1..3);
        buffer.extend(b"def");
        drop(buffer);
        let _other = Buffer::copy_of(b"xyz");
        assert_eq!(&*slice, b"bc");
    }

    #[test]
    fn memory_dropped_on_another_thread_is_used_again() {
        install(BLOCK);
        let slice = Buffer::copy_of(b"a").freeze();
        let address = slice.as_ptr();
        std::thread::spawn(move || drop(slice)).join().unwrap();
        assert_eq!(Buffer::new(1).as_ptr(), address);
    }

    #[test]
    fn the_whole_arena_is_there_again_after_it_was_full() {
        install(64 << 20);
        let fill = || {
            let buffers: Vec<_> = (0..64).map(|_| Buffer::new(1 << 20)).collect();
            buffers.iter().filter(|it| matches!(it.piece.owner, Owner::Arena { .. })).count()
        };
        assert_eq!([fill(), fill()], [64, 64]);
    }

    #[test]
    fn buffers_past_the_arena_are_still_aligned() {
        install(BLOCK);
        let buffers: Vec<_> = (0..3).map(|_| Buffer::new(5 << 20)).collect();
        assert!(buffers.iter().all(|b| b.as_ptr().addr() % BLOCK == 0 && b.capacity() >= 5 << 20));
    }
}
