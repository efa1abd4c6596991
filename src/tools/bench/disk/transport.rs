//! What gets a job's operations to the kernel.

use std::io;
use std::time::{Duration, Instant};

use crate::runtime::io::Buffer;

/// The read or the write of one block.
pub struct Operation {
    pub buffer: Buffer,
    pub position: u64,
    /// When it began, or should have.
    pub began: Instant,
}

pub trait Transport {
    /// Fewer operations than the job's depth must be in flight.
    fn start(&mut self, operation: Operation) -> io::Result<()>;

    /// An operation that has ended. A write ends with its sync, if it has one.
    fn finished(&mut self) -> io::Result<Option<Operation>>;

    /// Sleeps until an operation ends, or at most until the timeout.
    fn wait(&mut self, timeout: Option<Duration>) -> io::Result<()>;
}
