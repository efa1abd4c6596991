//! A job's operations in flight, with a buffer for each.

use std::fs::File;
use std::io;
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use super::job::Job;
use super::ring::Ring;
use super::threads::Threads;
use super::transport::{Operation, Transport};
use crate::runtime::io::{BLOCK, Buffer, use_huge_pages};
use crate::tools::bench::random_bytes;

/// Random bytes, longer than the window of any compressor in a drive or a file system.
static NOISE: LazyLock<Vec<u8>> = LazyLock::new(|| random_bytes(1 << 20));

pub struct Queue<'a> {
    transport: Box<dyn Transport + 'a>,
    job: Job,
    free: Vec<Buffer>,
    serial: u64,
}

impl<'a> Queue<'a> {
    pub fn new(file: &'a File, job: Job, has_io_uring: bool) -> io::Result<Queue<'a>> {
        let transport: Box<dyn Transport> = match has_io_uring {
            true => Box::new(Ring::new(file, job)?),
            false => Box::new(Threads::start(file, job)?),
        };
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
        Ok(Queue { transport, job, free: buffers.collect(), serial: fastrand::u64(..) })
    }

    pub fn has_free_slot(&self) -> bool {
        !self.free.is_empty()
    }

    pub fn is_idle(&self) -> bool {
        self.free.len() == self.job.depth
    }

    /// Starts to read or write the block at `position`. A slot must be free.
    pub fn start(&mut self, position: u64, began: Instant) -> io::Result<()> {
        let mut buffer = self.free.pop().expect("a slot is free");
        if self.job.pattern.is_write() {
            // No two blocks are equal, so a drive that deduplicates gains nothing either.
            for block in buffer.unshared().as_chunks_mut::<BLOCK>().0 {
                self.serial = self.serial.wrapping_add(1);
                *block.first_chunk_mut().expect("a block is longer") = self.serial.to_le_bytes();
            }
        }
        self.transport.start(Operation { buffer, position, began })
    }

    /// When an operation that has now ended began.
    pub fn finished(&mut self) -> io::Result<Option<Instant>> {
        let Some(operation) = self.transport.finished()? else { return Ok(None) };
        self.free.push(operation.buffer);
        Ok(Some(operation.began))
    }

    pub fn wait(&mut self, timeout: Option<Duration>) -> io::Result<()> {
        self.transport.wait(timeout)
    }
}
