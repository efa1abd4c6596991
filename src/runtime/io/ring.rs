//! The driver for real machines: one io_uring ring.
//!
//! Whatever a submitted entry points to stays in `in_flight`, on the heap, until its completion
//! arrives, and the ring is not dropped before then. Workers make the calls that it lacks.

use std::collections::HashMap;
use std::ffi::CString;
use std::io::{self, ErrorKind};
use std::os::fd::{FromRawFd, OwnedFd, RawFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use io_uring::types::{Fd, FsyncFlags, SubmitArgs, Timespec};
use io_uring::{EnterFlags, IoUring, Probe, cqueue, opcode, squeue};
use slab::Slab;

use super::driver::{
    Access, DIRECTORY_MODE, Driver, Event, FILE_MODE, FileOp, Handle, Outcome, PathOp, Request,
    failure,
};
use super::notifier::Notifier;
use super::workers::{self, Workers};
use super::{calls, filesystem};

/// The ring takes 32 KiB of the locked-memory limit. The kernel keeps completions that overflow.
const SUBMISSIONS: u32 = 128;
const COMPLETIONS: u32 = 1024;
/// Bounds the locks that one ring holds, and so the data directories.
const LOCKS: u32 = 128;

/// Marks the user data of a socket's poll. Below it are the keys of `in_flight`.
const WATCH: u64 = 1 << 62;
const NOTIFIER: u64 = u64::MAX;
#[cfg(feature = "broker")]
const UNWATCH: u64 = u64::MAX - 1;

const HERE: Fd = Fd(libc::AT_FDCWD);

struct InFlight {
    token: usize,
    request: Request,
    _pointees: Pointees,
}

#[derive(Default)]
struct Pointees {
    vectors: Vec<libc::iovec>,
    paths: Vec<CString>,
}

impl Pointees {
    fn path(&mut self, path: &Path) -> Option<*const libc::c_char> {
        self.paths.push(CString::new(path.as_os_str().as_bytes()).ok()?);
        self.paths.last().map(|path| path.as_ptr())
    }
}

pub(super) struct Ring {
    ring: IoUring,
    in_flight: Slab<InFlight>,
    watched: HashMap<u64, RawFd, foldhash::fast::FixedState>,
    /// Events that came up between turns.
    early: Vec<Event>,
    notifier: Arc<Notifier>,
    /// `None` only while the ring is dropped.
    workers: Option<Workers>,
    locks: u32,
    can_truncate: bool,
}

impl Ring {
    pub fn new(notifier: Arc<Notifier>) -> io::Result<Ring> {
        let mut plain = IoUring::builder();
        plain.dontfork().setup_cqsize(COMPLETIONS);
        // From Linux 6.1, completions wait for this thread to ask, and do not interrupt it.
        let mut deferring = plain.clone();
        deferring.setup_single_issuer().setup_defer_taskrun().setup_taskrun_flag();
        let ring = match deferring.build(SUBMISSIONS) {
            Err(error) if error.kind() == ErrorKind::InvalidInput => plain.build(SUBMISSIONS)?,
            built => built?,
        };
        let mut probe = Probe::new();
        ring.submitter().register_probe(&mut probe)?;
        if !probe.is_supported(opcode::MkDirAt::CODE) {
            return Err(ErrorKind::Unsupported.into());
        }
        // The kernel's default is four workers for each CPU, which is too few.
        let own_workers = (workers::limit() / 8).clamp(1, 4);
        let kernel_workers = (workers::limit() - own_workers).max(1) as u32;
        let _ = ring.submitter().register_iowq_max_workers(&mut [kernel_workers, 1]);
        let mut ring = Ring {
            ring,
            in_flight: Slab::new(),
            watched: HashMap::default(),
            early: Vec::new(),
            workers: Some(Workers::new(own_workers, notifier.clone())),
            notifier,
            locks: 0,
            can_truncate: probe.is_supported(opcode::Ftruncate::CODE),
        };
        ring.poll(NOTIFIER);
        Ok(ring)
    }

    fn workers(&mut self) -> &mut Workers {
        self.workers.as_mut().expect("the ring is in use")
    }

    /// The entry for `op`, if the ring can carry it out.
    fn prepare(&self, file: Fd, op: &mut FileOp, pointees: &mut Pointees) -> Option<squeue::Entry> {
        Some(match op {
            FileOp::Read { position, len, into } => {
                let target = &mut into.spare()[..*len];
                let len = target.len().min(1 << 30) as u32;
                opcode::Read::new(file, target.as_mut_ptr(), len).offset(*position).build()
            }
            FileOp::Write { position, slices, durable } => {
                pointees.vectors.extend(slices.iter().map(calls::vector));
                opcode::Writev::new(file, pointees.vectors.as_ptr(), slices.len() as u32)
                    .offset(*position)
                    .rw_flags(if *durable { libc::RWF_DSYNC } else { 0 })
                    .build()
            }
            FileOp::Sync => opcode::Fsync::new(file).flags(FsyncFlags::DATASYNC).build(),
            FileOp::Allocate(len) => match filesystem::size(file.0).ok()? {
                size if size >= *len => opcode::Nop::new().build(),
                size => opcode::Fallocate::new(file, *len - size).offset(size).build(),
            },
            FileOp::Truncate(len) if self.can_truncate => {
                opcode::Ftruncate::new(file, *len).build()
            }
            _ => return None,
        })
    }

    /// The ring holds a locked file, and the kernel frees a killed process's ring only after its
    /// writes have ended. The next owner of the lock therefore races with none of them.
    fn lock(&mut self, file: Arc<Handle>) -> io::Result<Outcome> {
        let locked = calls::perform(Request::File(file.clone(), FileOp::Lock))?;
        if self.locks == 0 {
            self.ring.submitter().register_files(&[-1; LOCKS as usize])?;
        }
        self.ring.submitter().register_files_update(self.locks, &[file.descriptor()])?;
        self.locks += 1;
        Ok(locked)
    }

    fn poll(&mut self, user_data: u64) {
        let (fd, flags) = match self.watched.get(&user_data) {
            Some(&socket) => (socket, libc::POLLIN | libc::POLLOUT | libc::POLLRDHUP),
            None if user_data == NOTIFIER => (self.notifier.eventfd(), libc::POLLIN),
            None => return,
        };
        let entry = opcode::PollAdd::new(Fd(fd), flags as u32).multi(true).build();
        self.push(entry.user_data(user_data));
    }

    fn push(&mut self, entry: squeue::Entry) {
        // SAFETY: `submit` keeps what an entry points to, and polls point to nothing.
        while unsafe { self.ring.submission().push(&entry) }.is_err() {
            self.enter(Some(Duration::ZERO));
            if self.ring.submission().is_full() {
                self.reap();
            }
        }
    }

    fn enter(&mut self, wait: Option<Duration>) {
        let result = match wait {
            Some(Duration::ZERO) => {
                let queued = self.ring.submission().len() as u32;
                let flags = EnterFlags::GETEVENTS.bits();
                // SAFETY: no argument is passed. The flag runs deferred completions.
                unsafe { self.ring.submitter().enter::<libc::sigset_t>(queued, 0, flags, None) }
            }
            wait => {
                // The multishot polls would have an idle core counted as waiting for a drive.
                let is_idle =
                    self.in_flight.is_empty() && self.ring.params().is_feature_no_iowait();
                let flags = if is_idle { EnterFlags::NO_IOWAIT } else { EnterFlags::empty() };
                let wait = wait.map(Timespec::from);
                let arguments = wait.iter().fold(SubmitArgs::new(), SubmitArgs::timespec);
                self.ring.submitter().submit_with_args_and_flags(1, &arguments, flags)
            }
        };
        if let Err(error) = result {
            let passing = [libc::ETIME, libc::EINTR, libc::EBUSY, libc::EAGAIN, libc::ENOMEM];
            assert!(passing.contains(&error.raw_os_error().unwrap_or(0)), "io_uring: {error}");
        }
    }

    fn reap(&mut self) {
        loop {
            let Some(completion) = self.ring.completion().next() else { return };
            let (user_data, result) = (completion.user_data(), completion.result());
            if user_data < WATCH {
                let InFlight { token, request, .. } = self.in_flight.remove(user_data as usize);
                self.early.push(Event::Completed { token, outcome: outcome(request, result) });
                continue;
            }
            if self.watched.contains_key(&user_data) {
                let flags = if result < 0 { libc::POLLIN | libc::POLLOUT } else { result as i16 };
                self.early.push(Event::Ready { watch: user_data - WATCH, flags });
            }
            if !cqueue::more(completion.flags()) {
                self.poll(user_data);
            }
        }
    }
}

impl Driver for Ring {
    fn submit(&mut self, token: usize, mut request: Request) {
        let mut pointees = Pointees::default();
        let entry = match &mut request {
            Request::File(file, FileOp::Lock) => {
                let outcome = self.lock(file.clone());
                return self.early.push(Event::Completed { token, outcome });
            }
            Request::File(file, op) => self.prepare(Fd(file.descriptor()), op, &mut pointees),
            Request::Path(path, op) => prepare_path(path, op, &mut pointees),
        };
        let Some(entry) = entry else { return self.workers().submit(token, request) };
        let key = self.in_flight.insert(InFlight { token, request, _pointees: pointees });
        self.push(entry.user_data(key as u64));
    }

    fn flush(&mut self) {
        if !self.ring.submission().is_empty() {
            self.enter(Some(Duration::ZERO));
        }
    }

    fn turn(&mut self, wait: Option<Duration>, events: &mut Vec<Event>) {
        let has_events = !self.early.is_empty()
            || !self.ring.completion().is_empty()
            || self.workers().has_events();
        self.enter(if has_events { Some(Duration::ZERO) } else { wait });
        self.reap();
        events.append(&mut self.early);
        self.workers().collect(events);
    }

    #[cfg(feature = "broker")]
    fn watch(&mut self, watch: u64, socket: RawFd) {
        self.watched.insert(WATCH + watch, socket);
        self.poll(WATCH + watch);
    }

    #[cfg(feature = "broker")]
    fn unwatch(&mut self, watch: u64, _socket: RawFd) {
        self.watched.remove(&(WATCH + watch));
        self.push(opcode::AsyncCancel::new(WATCH + watch).build().user_data(UNWATCH));
    }
}

impl Drop for Ring {
    fn drop(&mut self) {
        self.flush();
        while !self.in_flight.is_empty() {
            self.enter(None);
            self.reap();
        }
        self.workers = None;
        if self.locks > 0 {
            // Frees the locks now; closing the ring would free them some time later.
            let _ = self.ring.submitter().unregister_files();
        }
    }
}

/// The entry for `op`, if the ring can carry it out.
fn prepare_path(path: &Path, op: &PathOp, pointees: &mut Pointees) -> Option<squeue::Entry> {
    let name = pointees.path(path)?;
    Some(match op {
        PathOp::Open { access: Access::Uncached, .. } | PathOp::List | PathOp::Space => {
            return None;
        }
        PathOp::Open { access, create } => {
            let flags = access.flags() | libc::O_CLOEXEC | if *create { libc::O_CREAT } else { 0 };
            opcode::OpenAt::new(HERE, name).flags(flags).mode(FILE_MODE).build()
        }
        PathOp::RenameTo(to) => opcode::RenameAt::new(HERE, name, HERE, pointees.path(to)?).build(),
        PathOp::Remove => opcode::UnlinkAt::new(HERE, name).build(),
        PathOp::RemoveDirectory => {
            opcode::UnlinkAt::new(HERE, name).flags(libc::AT_REMOVEDIR).build()
        }
        PathOp::CreateDirectory => opcode::MkDirAt::new(HERE, name).mode(DIRECTORY_MODE).build(),
    })
}

fn outcome(request: Request, result: i32) -> io::Result<Outcome> {
    match request {
        _ if result < 0 => failure(request, io::Error::from_raw_os_error(-result)),
        Request::Path(_, PathOp::Open { .. }) => {
            // SAFETY: the kernel has just made this descriptor, and nothing else owns it.
            Ok(Outcome::Opened(Handle::Descriptor(unsafe { OwnedFd::from_raw_fd(result) })))
        }
        _ => Ok(request.into_outcome(result as u64)),
    }
}
