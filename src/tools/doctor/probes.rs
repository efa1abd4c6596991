//! The checks that need a trial, such as setting up a ring. No probe leaves anything behind.

use std::fs::OpenOptions;
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::Barrier;
use std::thread;

use crate::runtime::io::{Runtime, filesystem, system};
use crate::storage::engine::Options;

pub struct Probes {
    /// The distinct CPUs that the broker would use.
    pub cores: Vec<usize>,
    pub shards: usize,
    pub memory: u64,
    /// Why the engine would refuse these settings.
    pub refusal: Option<String>,
    /// Setting up a ring for every shard at once.
    pub rings: io::Result<()>,
    pub locked_memory_limit: u64,
    pub open_file_limit: u64,
    pub directories: Vec<Directory>,
}

pub struct Directory {
    pub path: PathBuf,
    /// Making a file for direct I/O there.
    pub direct: io::Result<()>,
    pub free_bytes: Option<u64>,
    pub journal_bytes: u64,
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
            let (direct, free_bytes) =
                (try_direct(existing), filesystem::space(existing).ok().map(|it| it.free));
            Directory { path, direct, free_bytes, journal_bytes: options.journal_bytes }
        };
        Probes {
            cores,
            shards: options.cpus.len(),
            memory: options.memory,
            refusal: options.check().err().map(|error| error.to_string()),
            rings: try_rings(options.cpus.len()),
            locked_memory_limit: system::locked_memory_limit(),
            open_file_limit: system::open_file_limit(),
            directories: options.data_dirs.iter().map(directory).collect(),
        }
    }
}

fn try_rings(count: usize) -> io::Result<()> {
    let all_exist = Barrier::new(count);
    let hold_one = || {
        let runtime = Runtime::new(0);
        all_exist.wait();
        runtime.map(drop)
    };
    thread::scope(|scope| {
        let threads: Vec<_> = (0..count).map(|_| scope.spawn(hold_one)).collect();
        threads.into_iter().try_for_each(|thread| thread.join().expect("a probe does not panic"))
    })
}

/// The file has no name, so the directory does not change.
fn try_direct(dir: &Path) -> io::Result<()> {
    let flags = libc::O_TMPFILE | libc::O_DIRECT;
    let file = OpenOptions::new().write(true).custom_flags(flags).open(dir)?;
    filesystem::check_direct(file.as_raw_fd())
}
