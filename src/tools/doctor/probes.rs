//! The checks that need a trial, such as setting up a ring. No probe leaves anything behind.

use std::fs::OpenOptions;
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::Barrier;
use std::thread;

use crate::runtime::io::filesystem::DirectIo;
use crate::runtime::io::{IoBackend, filesystem, system, try_ring};
use crate::storage::engine::Options;

pub struct Probes {
    /// The distinct CPUs that the broker would use.
    pub cores: Vec<usize>,
    pub shards: usize,
    pub memory: u64,
    /// Why the engine would refuse these settings.
    pub refusal: Option<String>,
    /// What `corelog.io` asks for.
    pub backend: Option<IoBackend>,
    /// Setting up a ring for every shard at once, unless the broker is to use none.
    pub rings: io::Result<()>,
    pub locked_memory_limit: u64,
    pub open_file_limit: u64,
    pub directories: Vec<Directory>,
}

pub struct Directory {
    pub path: PathBuf,
    /// Making a file there, and what it shows.
    pub storage: io::Result<Storage>,
    pub free_bytes: Option<u64>,
    pub journal_bytes: u64,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Storage {
    Direct,
    /// The file system reports no direct I/O.
    Cached,
    InMemory,
    /// The drive writes units that are larger than a block.
    Coarse,
}

impl Probes {
    /// Tries what an engine with these options needs.
    pub fn run(options: &Options) -> Probes {
        let mut cores: Vec<_> = options.cpus.iter().flatten().copied().collect();
        cores.sort_unstable();
        cores.dedup();
        let directory = |dir: &PathBuf| {
            let path = std::path::absolute(dir).unwrap_or_else(|_| dir.clone());
            let existing = path.ancestors().find(|it| it.exists()).unwrap_or(&path);
            let (storage, free_bytes) =
                (try_file(existing), filesystem::space(existing).ok().map(|it| it.free));
            Directory { path, storage, free_bytes, journal_bytes: options.journal_bytes }
        };
        Probes {
            cores,
            shards: options.cpus.len(),
            memory: options.memory,
            refusal: options.check().err().map(|error| error.to_string()),
            backend: options.io_backend,
            rings: match options.io_backend {
                Some(IoBackend::Epoll) => Ok(()),
                _ => try_rings(options.cpus.len()),
            },
            locked_memory_limit: system::locked_memory_limit(),
            open_file_limit: system::open_file_limit(),
            directories: options.data_dirs.iter().map(directory).collect(),
        }
    }
}

fn try_rings(count: usize) -> io::Result<()> {
    let all_exist = Barrier::new(count);
    let hold_one = || {
        let ring = try_ring();
        all_exist.wait();
        ring.map(drop)
    };
    thread::scope(|scope| {
        let threads: Vec<_> = (0..count).map(|_| scope.spawn(hold_one)).collect();
        threads.into_iter().try_for_each(|thread| thread.join().expect("a probe does not panic"))
    })
}

/// The file has no name, so the directory does not change.
fn try_file(dir: &Path) -> io::Result<Storage> {
    let open =
        |flags| OpenOptions::new().write(true).custom_flags(libc::O_TMPFILE | flags).open(dir);
    let file = open(0)?;
    match filesystem::check_lasting(file.as_raw_fd()).map_err(|error| error.kind()) {
        Err(io::ErrorKind::Unsupported) => return Ok(Storage::InMemory),
        Err(io::ErrorKind::InvalidInput) => return Ok(Storage::Coarse),
        checked => checked?,
    }
    let direct = open(libc::O_DIRECT).map(|file| filesystem::direct_io(file.as_raw_fd()));
    Ok(if direct.is_ok_and(|it| it == DirectIo::Works) { Storage::Direct } else { Storage::Cached })
}
