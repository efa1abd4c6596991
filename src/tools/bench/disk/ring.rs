//! A job's operations on io_uring.
//!
//! A buffer is neither changed nor freed while the kernel has it. Each operation is submitted by
//! itself, so the block layer does not merge a batch of small ones into a large one.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::fd::AsRawFd;
use std::time::Duration;

use io_uring::types::{Fd, FsyncFlags, SubmitArgs, Timespec};
use io_uring::{IoUring, opcode, squeue};
use slab::Slab;

use super::job::{Durability, Job};
use super::transport::{Operation, Transport};

/// Marks the completion of a sync, beside its slot's number.
const SYNC: u64 = 1 << 32;

pub struct Ring<'a> {
    ring: IoUring,
    file: &'a File,
    job: Job,
    slots: Slab<Operation>,
    /// Entries that the kernel has been given and has not completed.
    pending: usize,
}

impl<'a> Ring<'a> {
    pub fn new(file: &'a File, job: Job) -> io::Result<Ring<'a>> {
        let entries = job.depth as u32;
        // From Linux 6.1, completions wait for this thread to ask, and do not interrupt it.
        let ring = IoUring::builder().setup_single_issuer().setup_defer_taskrun().build(entries);
        let ring = ring.or_else(|_| IoUring::new(entries))?;
        Ok(Ring { ring, file, job, slots: Slab::new(), pending: 0 })
    }

    fn submit(&mut self, entry: squeue::Entry) -> io::Result<()> {
        // SAFETY: the file outlives the queue. The entry's buffer is not touched until its slot is
        // free again, and `drop` does not free it before the completion.
        unsafe { self.ring.submission().push(&entry) }.expect("each slot has an entry");
        self.pending += 1;
        tolerate(self.ring.submit())
    }
}

impl Transport for Ring<'_> {
    fn start(&mut self, mut operation: Operation) -> io::Result<()> {
        let (file, bytes) = (Fd(self.file.as_raw_fd()), operation.buffer.unshared());
        let (len, position) = (bytes.len() as u32, operation.position);
        let entry = match self.job.pattern.is_write() {
            true => opcode::Write::new(file, bytes.as_ptr(), len).offset(position).build(),
            false => opcode::Read::new(file, bytes.as_mut_ptr(), len).offset(position).build(),
        };
        let slot = self.slots.insert(operation);
        self.submit(entry.user_data(slot as u64))
    }

    fn finished(&mut self) -> io::Result<Option<Operation>> {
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
                _ => return Ok(Some(self.slots.remove((tag & !SYNC) as usize))),
            };
            let sync = opcode::Fsync::new(Fd(self.file.as_raw_fd())).flags(flags);
            self.submit(sync.build().user_data(tag | SYNC))?;
        }
    }

    fn wait(&mut self, timeout: Option<Duration>) -> io::Result<()> {
        tolerate(match timeout.map(Timespec::from) {
            Some(it) => self.ring.submitter().submit_with_args(1, &SubmitArgs::new().timespec(&it)),
            None => self.ring.submit_and_wait(1),
        })
    }
}

/// After these errors the ring is intact, and the next call submits whatever is left.
fn tolerate(entered: io::Result<usize>) -> io::Result<()> {
    let Err(error) = entered else { return Ok(()) };
    let is_transient = matches!(error.kind(), ErrorKind::Interrupted | ErrorKind::WouldBlock);
    if is_transient || error.raw_os_error() == Some(libc::ETIME) { Ok(()) } else { Err(error) }
}

impl Drop for Ring<'_> {
    fn drop(&mut self) {
        while self.pending > 0 {
            if self.wait(None).is_err() {
                return std::mem::forget(std::mem::take(&mut self.slots));
            }
            self.pending -= self.ring.completion().count();
        }
    }
}
