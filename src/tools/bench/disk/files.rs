//! The files that jobs run on: one pre-written file that they share, and fresh ones for each job
//! that measures a first write.

use std::fs::{self, File, OpenOptions};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use super::Settings;
use super::job::{Durability, FileState, Io, Job, Pattern};
use super::worker::{self, Target, Task};
use crate::base::types::units::{GIB, MIB, format_size};
use crate::runtime::io::filesystem;
use crate::runtime::machine::Drive;
use crate::tools::bench::{Interrupt, Progress, Scratch};

const DEFAULT_SIZE: u64 = GIB;
/// A slow drive gets a smaller file by default, so that the default suite still ends within a
/// minute.
const PREWRITE_TIMEOUT: Duration = Duration::from_secs(8);
const UNLIMITED: Duration = Duration::from_secs(365 * 86_400);
const PREWRITTEN: &str = "prewritten";

/// The files in one directory.
pub struct Files {
    pub dir: PathBuf,
    /// The size of the pre-written file, and of one job's fresh files together, rounded to MiB.
    pub size: u64,
    scratch: Scratch,
}

impl Files {
    /// Reserves space in each directory. Those on one file system share its budget.
    pub fn reserve(settings: &Settings, jobs: &[Job]) -> Result<Vec<Files>> {
        let least = least_size(jobs);
        ensure!(
            settings.file_size.is_none_or(|size| size / MIB * MIB >= least),
            "--file-size is too small for a block on each core; make it at least {}",
            format_size(least)
        );
        let is_prewritten = |job: &Job| job.file == FileState::Prewritten;
        let kinds = 1 + u64::from(jobs.iter().any(is_prewritten) != jobs.iter().all(is_prewritten));
        let mounts: Vec<_> = settings.dirs.iter().map(|it| Drive::detect(it).mount_point).collect();
        let reserve = |(dir, mount): (&PathBuf, _)| {
            let shares = kinds * mounts.iter().filter(|&other| other == mount).count() as u64;
            let needed = settings.file_size.unwrap_or(least).saturating_mul(shares);
            let scratch = Scratch::create(dir, needed)?;
            let space = scratch.budget / shares;
            let default =
                if settings.sustained { space } else { space.min(DEFAULT_SIZE).max(least) };
            let size = settings.file_size.unwrap_or(default) / MIB * MIB;
            Ok(Files { dir: dir.clone(), size, scratch })
        };
        settings.dirs.iter().zip(&mounts).map(reserve).collect()
    }

    /// A target for each of the job's cores, with nothing in the page cache or left to sync.
    pub fn open(&self, job: &Job) -> Result<Vec<Target>> {
        let blocks = self.size / job.block_size / job.cores as u64;
        let fresh = self.scratch.path.join("fresh");
        let failed =
            || format!("cannot prepare a file in {}; choose another --dir", self.dir.display());
        if job.file != FileState::Prewritten {
            if fresh.exists() {
                fs::remove_dir_all(&fresh).with_context(failed)?;
            }
            fs::create_dir(&fresh).with_context(failed)?;
        }
        let open = |core: u64| {
            let (path, start) = match job.file {
                FileState::Prewritten => {
                    (self.scratch.path.join(PREWRITTEN), core * blocks * job.block_size)
                }
                _ => (fresh.join(core.to_string()), 0),
            };
            let target = Target { file: self.open_file(&path, job)?, path, start, blocks };
            if job.file == FileState::Fallocated {
                allocate(&target.file, blocks * job.block_size).with_context(failed)?;
            }
            target.file.sync_all().with_context(failed)?;
            target.evict(job.block_size);
            Ok(target)
        };
        (0..job.cores as u64).map(open).collect()
    }

    fn open_file(&self, path: &Path, job: &Job) -> Result<File> {
        let dir = self.dir.display();
        let direct = if job.io == Io::Direct { libc::O_DIRECT } else { 0 };
        let sync = if job.durability == Durability::Dsync { libc::O_DSYNC } else { 0 };
        let mut options = OpenOptions::new();
        let opened =
            options.read(true).write(true).create(true).custom_flags(direct | sync).open(path);
        let lacks_direct = match &opened {
            Ok(file) => filesystem::check_direct(file.as_raw_fd()).is_err(),
            Err(error) => error.kind() == io::ErrorKind::InvalidInput,
        };
        ensure!(
            !(lacks_direct && job.io == Io::Direct),
            "the file system of {dir} has no direct I/O; choose another --dir, or use --io buffered"
        );
        opened.with_context(|| format!("cannot create a file in {dir}; choose another --dir"))
    }
}

/// Writes every block of each directory's shared file. A sustained run does so twice, so that the
/// drive's write cache is full and it has begun to reclaim space.
pub fn prewrite(
    drives: &mut [Files],
    settings: &Settings,
    jobs: &[Job],
    cpus: &[usize],
    progress: &Progress,
    interrupt: &Interrupt,
) -> Result<()> {
    let io = if jobs.iter().any(|job| job.io == Io::Direct) { Io::Direct } else { Io::Buffered };
    let job = Job { io, ..Job::plain(Pattern::SeqWrite, MIB, 8) };
    let may_shrink = settings.file_size.is_none() && !settings.sustained;
    let duration = if may_shrink { PREWRITE_TIMEOUT } else { UNLIMITED };
    let size = format_size(drives.iter().map(|files| files.size).sum());
    progress.step(format!("pre-writing {size}"));
    for pass in 0..1 + u32::from(settings.sustained) {
        if pass > 0 {
            progress.note(format!("preconditioning: writing the {size} again"));
        }
        let mut tasks = Vec::new();
        for (files, &cpu) in drives.iter().zip(cpus.iter().cycle()) {
            let target = files.open(&job)?.remove(0);
            // This only makes the file contiguous and quick to fill. A lack of space shows below.
            let _ = allocate(&target.file, files.size);
            tasks.push(Task { job, target, cpu, duration, rate: None, wraps: false });
        }
        let outcomes = worker::run_together(tasks, interrupt)?;
        interrupt.check()?;
        for (files, outcome) in drives.iter_mut().zip(outcomes) {
            files.size = outcome.bytes;
            ensure!(
                files.size >= least_size(jobs),
                "{} is too slow to fill a file of the default size; choose one with --file-size",
                files.dir.display()
            );
        }
    }
    Ok(())
}

fn least_size(jobs: &[Job]) -> u64 {
    let sizes = jobs.iter().map(|job| job.block_size * job.cores as u64);
    sizes.max().unwrap_or(MIB).next_multiple_of(MIB)
}

fn allocate(file: &File, len: u64) -> io::Result<()> {
    // SAFETY: the call takes no pointer.
    let result = unsafe { libc::fallocate(file.as_raw_fd(), 0, 0, len as libc::off_t) };
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(()) }
}
