//! The driver for machines that block io_uring: epoll for sockets, and workers for files.
//!
//! The workers make the same calls as the ring does, so a write is just as durable.

use std::io::{self, ErrorKind};
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd, RawFd};
use std::sync::Arc;
use std::time::Duration;

use super::driver::{Driver, Event, FileOp, Handle, Request};
use super::notifier::Notifier;
use super::system::check;
use super::workers::{self, Workers};

const NOTIFIER: u64 = u64::MAX;
/// The kernel keeps the rest for the next turn.
const EVENTS_PER_TURN: usize = 1024;

pub(super) struct Epoll {
    epoll: OwnedFd,
    ready: Vec<libc::epoll_event>,
    /// Events that came up between turns.
    early: Vec<Event>,
    workers: Workers,
    /// Dropped after `workers`, so that the locks outlast every write. A killed process likewise
    /// keeps its descriptors until its last thread has left its call.
    locks: Vec<Arc<Handle>>,
}

impl Epoll {
    pub fn new(notifier: Arc<Notifier>) -> io::Result<Epoll> {
        // SAFETY: the call takes no pointer, and its descriptor is new.
        let epoll =
            unsafe { OwnedFd::from_raw_fd(check(libc::epoll_create1(libc::EPOLL_CLOEXEC))?) };
        let epoll = Epoll {
            epoll,
            ready: vec![libc::epoll_event { events: 0, u64: 0 }; EVENTS_PER_TURN],
            early: Vec::new(),
            workers: Workers::new(workers::limit(), notifier.clone()),
            locks: Vec::new(),
        };
        epoll.control(libc::EPOLL_CTL_ADD, notifier.eventfd(), NOTIFIER, libc::EPOLLIN)?;
        Ok(epoll)
    }

    /// Only changes are reported, as by the ring's multishot polls.
    fn control(&self, action: i32, file: RawFd, watch: u64, flags: i32) -> io::Result<()> {
        let mut event = libc::epoll_event { events: (flags | libc::EPOLLET) as u32, u64: watch };
        // SAFETY: the pointer is to one `epoll_event`.
        check(unsafe { libc::epoll_ctl(self.epoll.as_raw_fd(), action, file, &mut event) })
            .map(drop)
    }

    /// Returns how many of `ready` it has filled. It may return before `wait` is over.
    fn wait(&mut self, wait: Option<Duration>) -> usize {
        let epoll = self.epoll.as_raw_fd();
        let millis = wait.map_or(-1, |wait| wait.as_millis().min(i32::MAX as u128) as i32);
        // epoll counts whole milliseconds, and sandboxes may refuse `epoll_pwait2`.
        if let Some(short) = wait.filter(|wait| millis == 0 && !wait.is_zero()) {
            let mut file = libc::pollfd { fd: epoll, events: libc::POLLIN, revents: 0 };
            let short = libc::timespec { tv_sec: 0, tv_nsec: short.subsec_nanos().into() };
            // SAFETY: the pointers are to one `pollfd` and one `timespec`.
            if unsafe { libc::ppoll(&mut file, 1, &short, std::ptr::null()) } == 0 {
                return 0;
            }
        }
        let (ready, most) = (self.ready.as_mut_ptr(), self.ready.len() as i32);
        // SAFETY: the pointer and the count describe `self.ready`.
        match check(unsafe { libc::epoll_wait(epoll, ready, most, millis) }) {
            Err(error) if error.kind() == ErrorKind::Interrupted => 0,
            count => count.expect("epoll has a valid descriptor and buffer") as usize,
        }
    }
}

impl Driver for Epoll {
    fn submit(&mut self, token: usize, request: Request) {
        if let Request::File(file, FileOp::Lock) = &request
            && !self.locks.iter().any(|held| Arc::ptr_eq(held, file))
        {
            self.locks.push(file.clone());
        }
        self.workers.submit(token, request);
    }

    fn turn(&mut self, wait: Option<Duration>, events: &mut Vec<Event>) {
        let has_events = !self.early.is_empty() || self.workers.has_events();
        let count = self.wait(if has_events { Some(Duration::ZERO) } else { wait });
        let sockets = self.ready[..count].iter().filter(|event| event.u64 != NOTIFIER);
        // epoll's flags have the values of poll's.
        events.extend(sockets.map(|it| Event::Ready { watch: it.u64, flags: it.events as i16 }));
        events.append(&mut self.early);
        self.workers.collect(events);
    }

    #[cfg(feature = "broker")]
    fn watch(&mut self, watch: u64, socket: RawFd) {
        let flags = libc::EPOLLIN | libc::EPOLLOUT | libc::EPOLLRDHUP;
        if let Err(error) = self.control(libc::EPOLL_CTL_ADD, socket, watch, flags) {
            tracing::warn!("a connection is closed: {error}; raise fs.epoll.max_user_watches");
            // SAFETY: the call takes no pointer.
            unsafe { libc::shutdown(socket, libc::SHUT_RDWR) };
            self.early.push(Event::Ready { watch, flags: (flags | libc::EPOLLHUP) as i16 });
        }
    }

    #[cfg(feature = "broker")]
    fn unwatch(&mut self, watch: u64, socket: RawFd) {
        // The only failure is a socket that could not be added.
        let _ = self.control(libc::EPOLL_CTL_DEL, socket, watch, 0);
    }
}
