//! Choosing between the two drivers for real machines.

use std::fmt;
use std::io::{self, ErrorKind};
use std::sync::Arc;

use super::driver::Driver;
use super::epoll::Epoll;
use super::notifier::Notifier;
use super::ring::Ring;
use super::system;
use crate::base::types::Error;

/// What users are told of the fallback. The performance page has the measurement.
pub const EPOLL_COST: &str = "takes more CPU (about 10% in tests)";

/// How an engine does its I/O. Both ways are equally durable, and write the same files.
///
/// ```
/// use corelog::{IoBackend, Options, Wait};
/// # let dir = tempfile::tempdir_in(".")?;
///
/// let engine = Options::new(&dir).io_backend(IoBackend::Epoll).open().wait()?;
/// assert_eq!(engine.io_backend().to_string(), "epoll");
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum IoBackend {
    /// One io_uring ring for each shard. It uses the least CPU.
    IoUring,
    /// epoll, and a pool of threads for file calls. It works where io_uring is blocked.
    Epoll,
}

impl fmt::Display for IoBackend {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            IoBackend::IoUring => "io_uring",
            IoBackend::Epoll => "epoll",
        })
    }
}

/// The back end that a runtime has got.
#[derive(Clone)]
pub struct Choice {
    pub backend: IoBackend,
    /// Why it has no ring, and the remedy, if it has tried for one.
    pub no_ring: Option<String>,
}

/// Opens the `wanted` back end. With `None` that is io_uring, or epoll if there can be no ring.
pub(super) fn open(
    wanted: Option<IoBackend>,
    notifier: &Arc<Notifier>,
) -> Result<(Box<dyn Driver>, Choice), Error> {
    let ring = (wanted != Some(IoBackend::Epoll)).then(|| Ring::new(notifier.clone()));
    let no_ring = match ring {
        Some(Ok(ring)) => {
            return Ok((Box::new(ring), Choice { backend: IoBackend::IoUring, no_ring: None }));
        }
        Some(Err(error)) if wanted.is_some() => return Err(Error::unsupported(explain(&error))),
        Some(Err(error)) => Some(explain(&error)),
        None => None,
    };
    let epoll = Epoll::new(notifier.clone()).map_err(no_event_loop)?;
    Ok((Box::new(epoll), Choice { backend: IoBackend::Epoll, no_ring }))
}

/// Sets up a ring, which lasts until the result is dropped.
#[cfg(feature = "broker")]
pub fn try_ring() -> io::Result<impl Sized> {
    Ring::new(Arc::new(Notifier::new()?))
}

pub(super) fn no_event_loop(error: io::Error) -> Error {
    Error::unsupported(format!(
        "cannot start an event loop: {error}; check the limits that `ulimit -a` shows"
    ))
}

fn explain(error: &io::Error) -> String {
    match error.kind() {
        ErrorKind::OutOfMemory => format!(
            "io_uring cannot lock memory for its ring, because the memlock limit of {} KiB is \
             used up; raise it to 8 MiB with `ulimit -l 8192` or LimitMEMLOCK=8M",
            system::locked_memory_limit() / 1024
        ),
        ErrorKind::PermissionDenied | ErrorKind::Unsupported | ErrorKind::InvalidInput => format!(
            "io_uring is blocked or missing: {error}; it needs Linux 5.15 or later, the sysctl \
             kernel.io_uring_disabled=0, and in a container a seccomp profile that allows it"
        ),
        _ => format!("cannot set up io_uring: {error}; check the limits that `ulimit -a` shows"),
    }
}
