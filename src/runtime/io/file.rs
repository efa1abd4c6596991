//! Files and directories.
//!
//! Nothing is durable until it is said to be: a write needs [`File::write_durably`] or a later
//! [`File::sync`], and a created, renamed or removed name needs [`sync_directory`].

use std::io::ErrorKind;
use std::ops::Range;
use std::os::fd::{AsRawFd, OwnedFd};
use std::path::Path;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use super::driver::{Access, FileOp, Handle, Outcome, PathOp, Request, Space};
use super::executor::submit;
use super::filesystem::{self, DirectIo};
use super::sync_gate::SyncGate;
use super::{BLOCK, Buffer, Slice, system};
use crate::base::types::DiskError;

type Result<T> = std::result::Result<T, DiskError>;

/// The kernel's limit on the slices of one write.
pub const MAX_SLICES: usize = 1024;

/// Before this version of Linux, ext4 could record a file's new size only after the sync that a
/// durable, direct write includes.
const SYNCS_SIZES: (u32, u32) = (6, 7);

/// How long an open waits when other code in the process has used up the descriptors.
const DESCRIPTOR_TIMEOUT: Duration = Duration::from_secs(10);

/// How often an interrupted request is retried. Each retry waits 1 ms longer, 31 s in all.
const MAX_RESUBMISSIONS: u64 = 250;

/// An open file. Clones share it, and the last one closes it.
#[derive(Clone)]
pub struct File {
    handle: Arc<Handle>,
    path: Arc<Path>,
    /// For a file that asked for direct I/O and may not have got it.
    gate: Option<Rc<SyncGate>>,
    sector: usize,
}

impl File {
    pub async fn open(path: &Path, access: Access) -> Result<File> {
        File::open_with(path, access, false).await
    }

    /// Opens the file, which is created if it is missing and keeps its contents if not.
    pub async fn create(path: &Path, access: Access) -> Result<File> {
        File::open_with(path, access, true).await
    }

    async fn open_with(path: &Path, access: Access, create: bool) -> Result<File> {
        let file = |handle, is_cached: bool| File {
            sector: match &handle {
                Handle::Descriptor(it) if access == Access::Direct => {
                    filesystem::sector(it.as_raw_fd())
                }
                _ => BLOCK,
            },
            handle: Arc::new(handle),
            path: path.into(),
            gate: is_cached.then(Rc::default),
        };
        match open_handle(path, access, create).await {
            Ok(Handle::Descriptor(opened)) if access == Access::Direct => {
                match filesystem::direct_io(opened.as_raw_fd()) {
                    DirectIo::Absent | DirectIo::Coarse => {}
                    io => return Ok(file(Handle::Descriptor(opened), io == DirectIo::Unknown)),
                }
            }
            Err(error) if access == Access::Direct && error.kind() == ErrorKind::InvalidInput => {}
            opened => return Ok(file(opened?, false)),
        }
        Ok(file(open_handle(path, Access::Uncached, create).await?, true))
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Whether the file asked for direct I/O, and its file system does not confirm that it has it.
    pub fn lacks_direct_io(&self) -> bool {
        self.gate.is_some()
    }

    /// For a file that has no name left. Its last close frees it, which may wait for the drive.
    pub async fn close(self) {
        drop(submit(Request::File(self.handle, FileOp::Close)).await);
    }

    /// The range that a direct read of `bytes` asks for. A short one is whole sectors, not blocks.
    pub fn aligned(&self, bytes: &Range<u64>) -> Range<u64> {
        let is_short = bytes.end.saturating_sub(bytes.start) < 4 * BLOCK as u64;
        let unit = if is_short { self.sector } else { BLOCK } as u64;
        bytes.start - bytes.start % unit..bytes.end.max(bytes.start).next_multiple_of(unit)
    }

    /// Reads `len` bytes, or fewer at the end of the file.
    pub async fn read(&self, position: u64, len: usize) -> Result<Slice> {
        self.read_in_steps(position, len, async || len).await
    }

    /// As [`File::read`], in requests of the size that `next_step` gives, when it is ready.
    pub async fn read_in_steps(
        &self,
        position: u64,
        len: usize,
        next_step: impl AsyncFn() -> usize,
    ) -> Result<Slice> {
        let mut into = Buffer::new(len);
        loop {
            let done = into.len();
            let step = next_step().await.min(len - done);
            let read = FileOp::Read { position: position + done as u64, len: step, into };
            let request = Request::File(self.handle.clone(), read);
            into = match perform("read", &self.path, request).await? {
                Outcome::Read(buffer) => buffer,
                _ => unreachable!("a read returns its buffer"),
            };
            if into.len() == len || into.len() == done || !into.len().is_multiple_of(BLOCK) {
                return Ok(into.freeze());
            }
        }
    }

    pub async fn write(&self, position: u64, slices: Vec<Slice>) -> Result<()> {
        self.write_all(position, slices, false).await
    }

    /// Writes, and returns when the bytes and the file's size would survive a power cut.
    pub async fn write_durably(&self, position: u64, slices: Vec<Slice>) -> Result<()> {
        let is_real = matches!(*self.handle, Handle::Descriptor(_));
        if self.lacks_direct_io() || (is_real && system::kernel_version() < SYNCS_SIZES) {
            return Box::pin(self.write_and_sync(position, slices)).await;
        }
        self.write_all(position, slices, true).await
    }

    /// Follows a write with a sync of its own, unless it is direct and does not grow the file.
    async fn write_and_sync(&self, position: u64, slices: Vec<Slice>) -> Result<()> {
        let end = position + slices.iter().map(|slice| slice.len() as u64).sum::<u64>();
        let needs_sync = self.lacks_direct_io() || end > self.size().await?;
        self.write_all(position, slices, !needs_sync).await?;
        if needs_sync { self.sync().await } else { Ok(()) }
    }

    async fn write_all(
        &self,
        mut position: u64,
        mut rest: Vec<Slice>,
        durable: bool,
    ) -> Result<()> {
        rest.retain(|slice| !slice.is_empty());
        while !rest.is_empty() {
            let slices = rest[..rest.len().min(MAX_SLICES)].to_vec();
            let write = FileOp::Write { position, slices, durable };
            let mut written = self.count("write", write).await? as usize;
            if written == 0 {
                return Err(DiskError::new("write", &self.path, ErrorKind::WriteZero.into()));
            }
            position += written as u64;
            rest.retain_mut(|slice| {
                let taken = written.min(slice.len());
                written -= taken;
                let has_more = taken < slice.len();
                if has_more {
                    *slice = slice.slice(taken..slice.len());
                }
                has_more
            });
        }
        Ok(())
    }

    pub async fn sync(&self) -> Result<()> {
        let sync = async || self.count("sync", FileOp::Sync).await.map(drop);
        match &self.gate {
            Some(gate) => Box::pin(gate.pass(sync())).await,
            None => sync().await,
        }
    }

    /// Extends the file to `len` with reserved space, so that writes to it can run side by side.
    pub async fn allocate(&self, len: u64) -> Result<()> {
        self.count("extend", FileOp::Allocate(len)).await.map(drop)
    }

    pub async fn truncate(&self, len: u64) -> Result<()> {
        self.count("truncate", FileOp::Truncate(len)).await.map(drop)
    }

    pub async fn size(&self) -> Result<u64> {
        self.count("examine", FileOp::Size).await
    }

    /// Whether any directory still has a name for the file.
    pub async fn is_linked(&self) -> Result<bool> {
        Ok(self.count("examine", FileOp::Links).await? > 0)
    }

    /// Takes an exclusive lock, or fails with `WouldBlock`. The lock lasts as long as the runtime,
    /// and after a kill until the runtime's last write has ended.
    pub async fn lock(&self) -> Result<()> {
        self.count("lock", FileOp::Lock).await.map(drop)
    }

    /// A copy of this locked file, with which another thread's runtime holds the lock too.
    pub fn share_lock(&self) -> Result<SharedLock> {
        let descriptor = match &*self.handle {
            Handle::Descriptor(descriptor) => Some(descriptor.try_clone()),
            #[cfg(any(test, fuzzing))]
            Handle::Simulated(_) => None,
        };
        let descriptor =
            descriptor.transpose().map_err(|it| DiskError::new("lock", &self.path, it))?;
        Ok(SharedLock { descriptor, path: self.path.clone() })
    }

    /// As [`filesystem::check_lasting`].
    pub async fn check_lasting(&self) -> Result<()> {
        self.count("examine", FileOp::CheckLasting).await.map(drop)
    }

    async fn count(&self, action: &'static str, op: FileOp) -> Result<u64> {
        match perform(action, &self.path, Request::File(self.handle.clone(), op)).await? {
            Outcome::Count(count) => Ok(count),
            _ => unreachable!("the request returns a count"),
        }
    }
}

/// A lock on its way to another thread. Simulated shards share one runtime, and need none.
pub struct SharedLock {
    descriptor: Option<OwnedFd>,
    path: Arc<Path>,
}

impl SharedLock {
    /// Keeps the lock held for as long as the calling thread's runtime can write.
    pub async fn hold(self) -> Result<()> {
        let Some(descriptor) = self.descriptor else { return Ok(()) };
        let handle = Arc::new(Handle::Descriptor(descriptor));
        File { handle, path: self.path, gate: None, sector: BLOCK }.lock().await
    }
}

async fn open_handle(path: &Path, access: Access, create: bool) -> Result<Handle> {
    let deadline = super::now() + DESCRIPTOR_TIMEOUT;
    loop {
        match on_path("open", path, PathOp::Open { access, create }).await {
            Ok(Outcome::Opened(handle)) => return Ok(handle),
            Ok(_) => unreachable!("an open returns a handle"),
            Err(error) if error.is_out_of_descriptors() && super::now() < deadline => {
                super::sleep(Duration::from_millis(20)).await;
            }
            Err(error) => return Err(error),
        }
    }
}

async fn perform(action: &'static str, path: &Path, mut request: Request) -> Result<Outcome> {
    let mut attempts = 0;
    loop {
        let outcome = match submit(request).await {
            Ok(Outcome::Interrupted(again, _)) if attempts < MAX_RESUBMISSIONS => {
                super::sleep(Duration::from_millis(attempts)).await;
                (request, attempts) = (*again, attempts + 1);
                continue;
            }
            Ok(Outcome::Interrupted(_, cause)) => Err(cause),
            outcome => outcome,
        };
        return outcome.map_err(|cause| DiskError::new(action, path, cause));
    }
}

fn on_path(action: &'static str, path: &Path, op: PathOp) -> impl Future<Output = Result<Outcome>> {
    perform(action, path, Request::Path(path.into(), op))
}

fn ignore<T>(kind: ErrorKind, result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(error) if error.kind() == kind => Ok(None),
        other => other.map(Some),
    }
}

/// Creates a directory unless it exists.
pub async fn create_directory(path: &Path) -> Result<()> {
    ignore(ErrorKind::AlreadyExists, on_path("create", path, PathOp::CreateDirectory).await)
        .map(drop)
}

pub async fn sync_directory(path: &Path) -> Result<()> {
    File::open(path, Access::Directory).await?.sync().await
}

/// The names in a directory, sorted, or `None` if it is missing.
pub async fn list(path: &Path) -> Result<Option<Vec<String>>> {
    let listed = on_path("list", path, PathOp::List).await;
    Ok(ignore(ErrorKind::NotFound, listed)?.map(|outcome| match outcome {
        Outcome::Names(names) => names,
        _ => unreachable!("a listing returns names"),
    }))
}

/// The size and the free space of the file system that holds `path`.
pub async fn space(path: &Path) -> Result<Space> {
    match on_path("examine", path, PathOp::Space).await? {
        Outcome::Space(space) => Ok(space),
        _ => unreachable!("the request returns the space"),
    }
}

/// Removes a file if it exists.
pub async fn remove(path: &Path) -> Result<()> {
    ignore(ErrorKind::NotFound, on_path("remove", path, PathOp::Remove).await).map(drop)
}

/// Removes an empty directory.
pub async fn remove_directory(path: &Path) -> Result<()> {
    on_path("remove", path, PathOp::RemoveDirectory).await.map(drop)
}

pub async fn rename(from: &Path, to: &Path) -> Result<()> {
    on_path("rename", from, PathOp::RenameTo(to.into())).await.map(drop)
}

/// A file's contents, or `None` if it is missing.
pub async fn read_all(path: &Path) -> Result<Option<Slice>> {
    let Some(file) = ignore(ErrorKind::NotFound, File::open(path, Access::Buffered).await)? else {
        return Ok(None);
    };
    file.read(0, file.size().await? as usize).await.map(Some)
}

const TEMPORARY_SUFFIX: &str = ".new";

/// Whether a file of this name is one that [`replace`] has not renamed yet.
#[cfg(feature = "broker")]
pub fn is_temporary(name: &str) -> bool {
    name.ends_with(TEMPORARY_SUFFIX)
}

/// Replaces a file durably. After a power cut it has either the old contents or the new.
pub async fn replace(path: &Path, contents: &[u8]) -> Result<()> {
    let mut temporary = path.to_owned();
    temporary.as_mut_os_string().push(TEMPORARY_SUFFIX);
    let file = File::create(&temporary, Access::Buffered).await?;
    file.truncate(0).await?;
    file.write(0, vec![Buffer::copy_of(contents).freeze()]).await?;
    file.sync().await?;
    rename(&temporary, path).await?;
    sync_directory(path.parent().expect("a file is in a directory")).await
}

#[test]
fn a_write_for_an_older_kernel_survives_a_power_cut() {
    for seed in 0..20 {
        let (machine, path) = (super::simulated::Machine::new(seed), Path::new("/file"));
        machine.run(async move {
            let file = File::create(path, Access::Direct).await.unwrap();
            sync_directory(Path::new("/")).await.unwrap();
            for (block, byte) in [(0, 1), (0, 2), (1, 3)] {
                let bytes = vec![Buffer::copy_of(&[byte; BLOCK]).freeze()];
                file.write_and_sync(block * BLOCK as u64, bytes).await.unwrap();
            }
        });
        machine.cut_power();
        let stored = machine.run(async move { read_all(path).await.unwrap().unwrap().to_vec() });
        assert!(stored.unwrap() == [[2; BLOCK], [3; BLOCK]].concat(), "seed {seed}");
    }
}

#[test]
fn an_interrupted_request_is_made_again_up_to_a_bound() {
    let (machine, path) = (super::simulated::Machine::new(1), Path::new("/file"));
    machine.interrupt_next(MAX_RESUBMISSIONS / 2);
    let stored = machine.run(async move {
        replace(path, b"kept").await.unwrap();
        read_all(path).await.unwrap().unwrap().to_vec()
    });
    assert_eq!(stored.unwrap(), b"kept");

    machine.interrupt_next(MAX_RESUBMISSIONS + 1);
    assert!(machine.run(read_all(path)).unwrap().is_err());
}

#[test]
fn without_direct_io_no_sync_succeeds_after_one_has_failed() {
    let machine = super::simulated::Machine::new(1);
    machine.refuse_direct_io();
    let faults = machine.clone();
    let outcomes = machine.run(async move {
        let file = File::create(Path::new("/file"), Access::Direct).await.unwrap();
        let write = || file.write_durably(0, vec![Buffer::copy_of(&[1; BLOCK]).freeze()]);
        let first = write().await;
        faults.fail_request_after(0, false);
        [first, file.sync().await, write().await].map(|it| it.is_ok())
    });
    assert_eq!(outcomes, Some([true, false, false]));
}
