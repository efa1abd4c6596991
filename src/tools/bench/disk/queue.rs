//! A job's operations in flight: one ring, and a buffer for each slot.
//!
//! A buffer is neither changed nor freed while the kernel has it. Each operation is submitted by
//! itself, so the block layer does not merge a batch of small ones into a large one.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::fd::AsRawFd;
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use io_uring::types::{Fd, FsyncFlags, SubmitArgs, Timespec};
use io_uring::{IoUring, opcode, squeue};

use super::job::{Durability, Job};
use crate::runtime::io::{BLOCK, Buffer, use_huge_pages};
use crate::tools::bench::random_bytes;

/// Random bytes, longer than the window of any compressor in a drive or a file system.
static NOISE: LazyLock<Vec<u8>> = LazyLock::new(|| random_bytes(1 << 20));

/// Marks the completion of a sync, beside its slot's number.
const SYNC: u64 = 1 << 32;

pub struct Queue<'a> {
    ring: IoUring,
    file: &'a File,
    job: Job,
    buffers: Vec<Buffer>,
    /// When each slot's operation began, or should have.
    began: Vec<Instant>,
    free: Vec<usize>,
    /// Entries that the kernel has been given and has not completed.
    pending: usize,
    serial: u64,
}

impl<'a> Queue<'a> {
    pub fn new(file: &'a File, job: Job) -> io::Result<Queue<'a>> {
        let entries = job.depth as u32;
        // From Linux 6.1, completions wait for this thread to ask, and do not interrupt it.
        let ring = IoUring::builder().setup_single_issuer().setup_defer_taskrun().build(entries);
        let ring = ring.or_else(|_| IoUring::new(entries))?;
        // Use huge pages, as the engine does. A virtual disk can be twice as fast with contiguous
        // memory.
        use_huge_pages(job.depth * job.block_size as usize);
        let buffers = (0..job.depth).map(|_| {
            let size = job.block_size as usize;
            let mut buffer = Buffer::new(size);
            while buffer.len() < size {
                buffer.extend(&NOISE[..NOISE.len().min(size - buffer.len())]);
            }
            buffer
        });
        Ok(Queue {
            ring,
            file,
            job,
            buffers: buffers.collect(),
            began: vec![Instant::now(); job.depth],
            free: (0..job.depth).collect(),
            pending: 0,
            serial: fastrand::u64(..),
        })
    }

    pub fn has_free_slot(&self) -> bool {
        !self.free.is_empty()
    }

    pub fn is_idle(&self) -> bool {
        self.pending == 0
    }

    /// Starts to read or write the block at `position`. A slot must be free.
    pub fn start(&mut self, position: u64, began: Instant) -> io::Result<()> {
        let slot = self.free.pop().expect("a slot is free");
        self.began[slot] = began;
        let (file, bytes) = (Fd(self.file.as_raw_fd()), self.buffers[slot].unshared());
        let len = bytes.len() as u32;
        let entry = if self.job.pattern.is_write() {
            // No two blocks are equal, so a drive that deduplicates gains nothing either.
            for block in bytes.as_chunks_mut::<BLOCK>().0 {
                self.serial = self.serial.wrapping_add(1);
                *block.first_chunk_mut().expect("a block is longer") = self.serial.to_le_bytes();
            }
            opcode::Write::new(file, bytes.as_ptr(), len).offset(position).build()
        } else {
            opcode::Read::new(file, bytes.as_mut_ptr(), len).offset(position).build()
        };
        self.submit(entry.user_data(slot as u64))
    }

    /// When an operation that has now ended began. A write ends with its sync, if it has one.
    pub fn finished(&mut self) -> io::Result<Option<Instant>> {
        loop {
            let Some(completion) = self.ring.completion().next() else { return Ok(None) };
            self.pending -= 1;
            let (tag, result) = (completion.user_data(), completion.result());
            if result < 0 {
                return Err(io::Error::from_raw_os_error(-result));
            }
            if tag & SYNC == 0 && result as u64 != self.job.block_size {
                return Err(io::Error::other(format!("only {result} bytes of a block were moved")));
            }
            let flags = match self.job.durability {
                Durability::Fdatasync if tag & SYNC == 0 => FsyncFlags::DATASYNC,
                Durability::Fsync if tag & SYNC == 0 => FsyncFlags::empty(),
                _ => {
                    let slot = (tag & !SYNC) as usize;
                    self.free.push(slot);
                    return Ok(Some(self.began[slot]));
                }
            };
            let sync = opcode::Fsync::new(Fd(self.file.as_raw_fd())).flags(flags);
            self.submit(sync.build().user_data(tag | SYNC))?;
        }
    }

    /// Sleeps until a completion, a signal or the timeout.
    pub fn wait(&mut self, timeout: Option<Duration>) -> io::Result<()> {
        tolerate(match timeout.map(Timespec::from) {
            Some(it) => self.ring.submitter().submit_with_args(1, &SubmitArgs::new().timespec(&it)),
            None => self.ring.submit_and_wait(1),
        })
    }

    fn submit(&mut self, entry: squeue::Entry) -> io::Result<()> {
        // SAFETY: the file outlives the queue. The entry's buffer is not touched until its slot is
        // free again, and `drop` does not free it before the completion.
        unsafe { self.ring.submission().push(&entry) }.expect("each slot has an entry");
        self.pending += 1;
        tolerate(self.ring.submit())
    }
}

/// After these errors the ring is intact, and the next call submits whatever is left.
fn tolerate(entered: io::Result<usize>) -> io::Result<()> {
    let Err(error) = entered else { return Ok(()) };
    let is_transient = matches!(error.kind(), ErrorKind::Interrupted | ErrorKind::WouldBlock);
    if is_transient || error.raw_os_error() == Some(libc::ETIME) { Ok(()) } else { Err(error) }
}

impl Drop for Queue<'_> {
    fn drop(&mut self) {
        while self.pending > 0 {
            if self.wait(None).is_err() {
                return std::mem::forget(std::mem::take(&mut self.buffers));
            }
            self.pending -= self.ring.completion().count();
        }
    }
}
