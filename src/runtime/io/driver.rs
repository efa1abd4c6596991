//! What a runtime asks of the machine: the boundary between real and simulated I/O.

use std::io;
use std::os::fd::{AsRawFd, OwnedFd, RawFd};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::{Buffer, Slice};
use crate::base::types::Timestamp;

/// The errors of an [`Outcome::Interrupted`]. The last means that no worker could be started.
pub const INTERRUPTIONS: [i32; 3] = [libc::EAGAIN, libc::EINTR, libc::ECANCELED];

pub const FILE_MODE: u32 = 0o600;
pub const DIRECTORY_MODE: u32 = 0o700;

/// How a file is opened.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    /// Past the page cache, in whole blocks.
    Direct,
    /// What stands in for `Direct` on a file system without it. Opening drops the file's cached
    /// pages, so that recovery and the scrub read the drive.
    Uncached,
    /// Through the page cache.
    Buffered,
    /// A directory, to sync or lock it.
    Directory,
}

impl Access {
    /// The flags of open(2).
    pub(super) fn flags(self) -> i32 {
        match self {
            Access::Direct => libc::O_RDWR | libc::O_DIRECT,
            Access::Uncached | Access::Buffered => libc::O_RDWR,
            Access::Directory => libc::O_RDONLY | libc::O_DIRECTORY,
        }
    }
}

pub enum Handle {
    Descriptor(OwnedFd),
    #[cfg(any(test, fuzzing))]
    Simulated(SimulatedFile),
}

impl Handle {
    pub(super) fn descriptor(&self) -> RawFd {
        match self {
            Handle::Descriptor(descriptor) => descriptor.as_raw_fd(),
            #[cfg(any(test, fuzzing))]
            Handle::Simulated(_) => unreachable!("a file stays with the driver that opened it"),
        }
    }
}

#[cfg(any(test, fuzzing))]
pub struct SimulatedFile {
    pub inode: usize,
    pub drive: String,
    pub access: Access,
}

pub enum Request {
    File(Arc<Handle>, FileOp),
    Path(PathBuf, PathOp),
}

impl Request {
    /// For a request whose system call has returned `count`.
    pub(super) fn into_outcome(self, count: u64) -> Outcome {
        let Request::File(_, FileOp::Read { mut into, .. }) = self else {
            return Outcome::Count(count);
        };
        into.advance(count as usize);
        Outcome::Read(into)
    }
}

/// The result of a request whose system call has failed.
pub(super) fn failure(request: Request, error: io::Error) -> io::Result<Outcome> {
    // A lock that is taken gives EAGAIN too.
    let is_lock = matches!(request, Request::File(_, FileOp::Lock));
    match error.raw_os_error().is_some_and(|code| INTERRUPTIONS.contains(&code)) && !is_lock {
        true => Ok(Outcome::Interrupted(request.into(), error)),
        false => Err(error),
    }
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
    /// Drops the request's handle off the event loop.
    Close,
    Size,
    /// Counts the names that the file has.
    Links,
    /// Takes an exclusive lock, which lasts until all I/O of this driver has ended.
    Lock,
    /// As [`check_lasting`](super::filesystem::check_lasting).
    CheckLasting,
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

    /// Starts reporting the readiness of `socket`.
    #[cfg(feature = "broker")]
    fn watch(&mut self, _watch: u64, _socket: RawFd) {
        panic!("the simulated machine has no sockets");
    }

    /// Stops reporting the readiness of `socket`, which is still open.
    #[cfg(feature = "broker")]
    fn unwatch(&mut self, _watch: u64, _socket: RawFd) {}

    fn clock(&self) -> (Instant, Timestamp) {
        (Instant::now(), Timestamp::now())
    }

    fn instant(&self) -> Instant {
        Instant::now()
    }

    fn random(&mut self) -> u64 {
        let (high, low) = uuid::Uuid::new_v4().as_u64_pair();
        high ^ low
    }
}
