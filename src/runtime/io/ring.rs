//! The driver for real machines: one io_uring ring.
//!
//! Whatever a submitted entry points to stays in `in_flight`, on the heap, until its completion
//! arrives, and the ring is not dropped before then.

use std::collections::HashMap;
use std::ffi::CString;
use std::io::{self, ErrorKind};
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd, RawFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::{Duration, Instant};

use io_uring::types::{Fd, FsyncFlags, SubmitArgs, Timespec};
use io_uring::{EnterFlags, IoUring, Probe, cqueue, opcode, squeue};
use slab::Slab;

use super::driver::{
    Access, Driver, Event, FileOp, Handle, INTERRUPTIONS, Outcome, PathOp, Request,
};
use super::{filesystem, system};
use crate::base::types::Timestamp;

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

static MAX_WORKERS: AtomicU32 = AtomicU32::new(SUBMISSIONS);

/// Bounds the kernel's threads for each ring that is made from now on.
#[cfg(feature = "broker")]
pub fn limit_workers(count: usize) {
    MAX_WORKERS.store(count.clamp(1, SUBMISSIONS as usize) as u32, Relaxed);
}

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
    fn path(&mut self, path: &Path) -> io::Result<*const libc::c_char> {
        self.paths.push(CString::new(path.as_os_str().as_bytes())?);
        Ok(self.paths[self.paths.len() - 1].as_ptr())
    }
}

enum Start {
    Entry(squeue::Entry),
    /// The ring has no such operation, so it was done by a system call.
    Done(Outcome),
}

pub(super) struct Ring {
    ring: IoUring,
    in_flight: Slab<InFlight>,
    watched: HashMap<u64, RawFd, foldhash::fast::FixedState>,
    /// Events that came up between turns.
    early: Vec<Event>,
    eventfd: OwnedFd,
    locks: u32,
    can_truncate: bool,
    discards: bool,
}

impl Ring {
    /// The ring, and an eventfd that interrupts its wait.
    pub fn new() -> io::Result<(Ring, std::fs::File)> {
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
        // The default of four workers for each CPU would queue commits behind checkpoints, whose
        // writes wait there for the drive. The engine bounds its own requests.
        let _ = ring.submitter().register_iowq_max_workers(&mut [MAX_WORKERS.load(Relaxed), 1]);
        let eventfd = system::eventfd()?;
        let notifier = eventfd.try_clone()?.into();
        let mut ring = Ring {
            ring,
            in_flight: Slab::new(),
            watched: HashMap::default(),
            early: Vec::new(),
            eventfd,
            locks: 0,
            can_truncate: probe.is_supported(opcode::Ftruncate::CODE),
            discards: false,
        };
        ring.poll(NOTIFIER);
        Ok((ring, notifier))
    }

    fn prepare(&mut self, file: Fd, op: &mut FileOp, pointees: &mut Pointees) -> io::Result<Start> {
        let done = |count| Ok(Start::Done(Outcome::Count(count)));
        Ok(Start::Entry(match op {
            FileOp::Read { position, len, into } => {
                let target = &mut into.spare()[..*len];
                let len = target.len().min(1 << 30) as u32;
                opcode::Read::new(file, target.as_mut_ptr(), len).offset(*position).build()
            }
            FileOp::Write { slices, .. } if self.discards => {
                return done(slices.iter().map(|slice| slice.len() as u64).sum());
            }
            FileOp::Sync | FileOp::Allocate(_) if self.discards => return done(0),
            FileOp::Write { position, slices, durable } => {
                pointees.vectors.extend(slices.iter().map(|slice| libc::iovec {
                    iov_base: slice.as_ptr().cast_mut().cast(),
                    iov_len: slice.len(),
                }));
                opcode::Writev::new(file, pointees.vectors.as_ptr(), slices.len() as u32)
                    .offset(*position)
                    .rw_flags(if *durable { libc::RWF_DSYNC } else { 0 })
                    .build()
            }
            FileOp::Sync => opcode::Fsync::new(file).flags(FsyncFlags::DATASYNC).build(),
            FileOp::Allocate(len) => match filesystem::size(file.0)? {
                size if size >= *len => return done(0),
                size => opcode::Fallocate::new(file, *len - size).offset(size).build(),
            },
            FileOp::Truncate(len) if self.can_truncate => {
                opcode::Ftruncate::new(file, *len).build()
            }
            FileOp::Truncate(len) => return filesystem::truncate(file.0, *len).and(done(0)),
            FileOp::Size => return done(filesystem::size(file.0)?),
            FileOp::Links => return done(filesystem::links(file.0)?),
            FileOp::Lock => return self.lock(file.0).and(done(0)),
            FileOp::CheckDirect => return filesystem::check_direct(file.0).and(done(0)),
        }))
    }

    /// The ring holds the locked file, and the kernel frees a killed process's ring only after its
    /// writes have ended. The next owner of the lock therefore races with none of them.
    fn lock(&mut self, file: RawFd) -> io::Result<()> {
        filesystem::lock(file)?;
        if self.locks == 0 {
            self.ring.submitter().register_files(&[-1; LOCKS as usize])?;
        }
        self.ring.submitter().register_files_update(self.locks, &[file])?;
        self.locks += 1;
        Ok(())
    }

    fn poll(&mut self, user_data: u64) {
        let (fd, flags) = match self.watched.get(&user_data) {
            Some(&socket) => (socket, libc::POLLIN | libc::POLLOUT | libc::POLLRDHUP),
            None if user_data == NOTIFIER => (self.eventfd.as_raw_fd(), libc::POLLIN),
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
        let start = match &mut request {
            Request::File(file, op) => self.prepare(fd(file), op, &mut pointees),
            Request::Path(path, op) => prepare_path(path, op, &mut pointees),
        };
        let outcome = match start {
            Ok(Start::Entry(entry)) => {
                let key = self.in_flight.insert(InFlight { token, request, _pointees: pointees });
                return self.push(entry.user_data(key as u64));
            }
            Ok(Start::Done(outcome)) => Ok(outcome),
            Err(error) => Err(error),
        };
        self.early.push(Event::Completed { token, outcome });
    }

    fn flush(&mut self) {
        if !self.ring.submission().is_empty() {
            self.enter(Some(Duration::ZERO));
        }
    }

    fn turn(&mut self, wait: Option<Duration>, events: &mut Vec<Event>) {
        let has_events = !self.early.is_empty() || !self.ring.completion().is_empty();
        self.enter(if has_events { Some(Duration::ZERO) } else { wait });
        self.reap();
        events.append(&mut self.early);
    }

    #[cfg(feature = "broker")]
    fn discard_writes(&mut self) {
        self.discards = true;
    }

    #[cfg(feature = "broker")]
    fn watch(&mut self, watch: u64, socket: Option<RawFd>) {
        let user_data = WATCH + watch;
        if let Some(socket) = socket {
            self.watched.insert(user_data, socket);
            self.poll(user_data);
        } else {
            self.watched.remove(&user_data);
            self.push(opcode::AsyncCancel::new(user_data).build().user_data(UNWATCH));
        }
    }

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

impl Drop for Ring {
    fn drop(&mut self) {
        self.flush();
        while !self.in_flight.is_empty() {
            self.enter(None);
            self.reap();
        }
        if self.locks > 0 {
            // Frees the locks now; closing the ring would free them some time later.
            let _ = self.ring.submitter().unregister_files();
        }
    }
}

fn prepare_path(path: &Path, op: &PathOp, pointees: &mut Pointees) -> io::Result<Start> {
    let name = pointees.path(path)?;
    Ok(Start::Entry(match op {
        PathOp::Open { access, create } => {
            let access = match access {
                Access::Direct => libc::O_RDWR | libc::O_DIRECT,
                Access::Buffered => libc::O_RDWR,
                Access::Directory => libc::O_RDONLY | libc::O_DIRECTORY,
            };
            let flags = access | libc::O_CLOEXEC | if *create { libc::O_CREAT } else { 0 };
            opcode::OpenAt::new(HERE, name).flags(flags).mode(0o600).build()
        }
        PathOp::RenameTo(to) => opcode::RenameAt::new(HERE, name, HERE, pointees.path(to)?).build(),
        PathOp::Remove => opcode::UnlinkAt::new(HERE, name).build(),
        PathOp::RemoveDirectory => {
            opcode::UnlinkAt::new(HERE, name).flags(libc::AT_REMOVEDIR).build()
        }
        PathOp::CreateDirectory => opcode::MkDirAt::new(HERE, name).mode(0o700).build(),
        PathOp::List => {
            let names = std::fs::read_dir(path)?
                .map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned()));
            let mut names = names.collect::<io::Result<Vec<_>>>()?;
            names.sort();
            return Ok(Start::Done(Outcome::Names(names)));
        }
        PathOp::Space => return Ok(Start::Done(Outcome::Space(filesystem::space(path)?))),
    }))
}

fn fd(handle: &Handle) -> Fd {
    match handle {
        Handle::Descriptor(descriptor) => Fd(descriptor.as_raw_fd()),
        #[cfg(any(test, fuzzing))]
        Handle::Simulated(_) => unreachable!("a file stays with the driver that opened it"),
    }
}

fn outcome(request: Request, result: i32) -> io::Result<Outcome> {
    if result < 0 {
        let error = io::Error::from_raw_os_error(-result);
        return match INTERRUPTIONS.contains(&-result) {
            true => Ok(Outcome::Interrupted(request.into(), error)),
            false => Err(error),
        };
    }
    Ok(match request {
        Request::Path(_, PathOp::Open { .. }) => {
            // SAFETY: the kernel has just made this descriptor, and nothing else owns it.
            Outcome::Opened(Handle::Descriptor(unsafe { OwnedFd::from_raw_fd(result) }))
        }
        Request::File(_, FileOp::Read { mut into, .. }) => {
            into.advance(result as usize);
            Outcome::Read(into)
        }
        _ => Outcome::Count(result as u64),
    })
}
