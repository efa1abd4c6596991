//! What a runtime asks of the machine: the boundary between real and simulated I/O.

use std::io;
use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::rc::Rc;
use std::time::{Duration, Instant};

use super::{Buffer, Slice};
use crate::base::types::Timestamp;

/// The errors of an [`Outcome::Interrupted`]. The last means that no worker could be started.
pub const INTERRUPTIONS: [i32; 3] = [libc::EAGAIN, libc::EINTR, libc::ECANCELED];

/// How a file is opened.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    /// Past the page cache, in whole blocks.
    Direct,
    /// Through the page cache.
    Buffered,
    /// A directory, to sync or lock it.
    Directory,
}

pub enum Handle {
    Descriptor(OwnedFd),
    #[cfg(any(test, fuzzing))]
    Simulated(SimulatedFile),
}

#[cfg(any(test, fuzzing))]
pub struct SimulatedFile {
    pub inode: usize,
    pub drive: String,
    pub access: Access,
}

pub enum Request {
    File(Rc<Handle>, FileOp),
    Path(PathBuf, PathOp),
}

/// An operation on an open file.
pub enum FileOp {
    Read {
        position: u64,
        len: usize,
        into: Buffer,
    },
    Write {
        position: u64,
        slices: Vec<Slice>,
        durable: bool,
    },
    Sync,
    Allocate(u64),
    Truncate(u64),
    Size,
    /// Counts the names that the file has.
    Links,
    /// Takes an exclusive lock, which lasts until all I/O of this driver has ended.
    Lock,
    /// Fails with `Unsupported` unless the file system does direct I/O to a lasting medium.
    CheckDirect,
}

/// An operation on a name in the file system.
pub enum PathOp {
    Open { access: Access, create: bool },
    RenameTo(PathBuf),
    Remove,
    RemoveDirectory,
    CreateDirectory,
    List,
    Space,
}

/// The bytes of a file system.
#[derive(Clone, Copy, Debug)]
pub struct Space {
    /// What an ordinary user can still write.
    pub free: u64,
    pub total: u64,
}

pub enum Outcome {
    Count(u64),
    Opened(Handle),
    Read(Buffer),
    Names(Vec<String>),
    Space(Space),
    /// The kernel did not get to the request, which may be made again.
    Interrupted(Box<Request>, io::Error),
}

pub enum Event {
    Completed {
        token: usize,
        outcome: io::Result<Outcome>,
    },
    /// A watched socket changed; `flags` are those of poll(2).
    Ready {
        watch: u64,
        flags: i16,
    },
}

pub trait Driver {
    /// Queues a request. Its token comes back in one [`Event::Completed`].
    fn submit(&mut self, token: usize, request: Request);

    /// Starts the queued requests without collecting any event.
    fn flush(&mut self) {}

    /// Starts the queued requests and collects events, waiting up to `wait` for the first.
    fn turn(&mut self, wait: Option<Duration>, events: &mut Vec<Event>);

    /// As [`discard_writes`](super::discard_writes).
    #[cfg(feature = "broker")]
    fn discard_writes(&mut self) {}

    /// Starts reporting the readiness of `socket`, or with `None` stops.
    #[cfg(feature = "broker")]
    fn watch(&mut self, _watch: u64, _socket: Option<std::os::fd::RawFd>) {
        panic!("the simulated machine has no sockets");
    }

    fn clock(&self) -> (Instant, Timestamp);

    fn instant(&self) -> Instant {
        self.clock().0
    }

    fn random(&mut self) -> u64;
}
