//! Running jobs on pinned threads, and counting what they do.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Barrier, LazyLock};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};

use super::job::{Io, Job};
use super::offsets::Pass;
use super::queue::Queue;
use crate::runtime::io::{system, try_ring};
use crate::tools::bench::{Interrupt, Latency, Pacer};

/// The intervals into which a job's duration is divided, for throughput over time.
const INTERVALS: u32 = 60;
/// The longest that a paced job sleeps before it looks for an interrupt.
const MAX_SLEEP: Duration = Duration::from_millis(100);

pub static HAS_IO_URING: LazyLock<bool> = LazyLock::new(|| try_ring().is_ok());

/// The part of a file that one core works on.
pub struct Target {
    pub path: PathBuf,
    pub file: File,
    pub start: u64,
    pub blocks: u64,
}

impl Target {
    /// Drops the target from the page cache, so that the next pass reaches the drive.
    pub fn evict(&self, block_size: u64) {
        let (start, len) = (self.start as libc::off_t, (self.blocks * block_size) as libc::off_t);
        // SAFETY: the call takes no pointer. It is advice, so a refusal is no error.
        unsafe {
            libc::posix_fadvise(self.file.as_raw_fd(), start, len, libc::POSIX_FADV_DONTNEED)
        };
    }
}

/// One core's share of a job.
pub struct Task {
    pub job: Job,
    pub target: Target,
    pub cpu: usize,
    pub duration: Duration,
    pub rate: Option<f64>,
    /// Whether to start again after the target's last block, or to end early.
    pub wraps: bool,
}

/// One job's result in one directory.
pub struct Measurement {
    pub job: Job,
    pub dir: PathBuf,
    pub file_size: u64,
    pub outcome: Outcome,
}

#[derive(Clone, Default)]
pub struct Outcome {
    pub bytes: u64,
    /// Until the last operation ended, and the page cache was written back.
    pub elapsed: Duration,
    /// The CPU time of the whole process during that time.
    pub cpu_time: Duration,
    pub latency: Latency,
    pub interval: Duration,
    /// The bytes that completed in each whole interval.
    pub timeline: Vec<u64>,
}

impl Outcome {
    /// The total of tasks that ran at the same time.
    pub fn sum(parts: &[Outcome]) -> Outcome {
        let mut sum = parts[0].clone();
        for part in &parts[1..] {
            sum.bytes += part.bytes;
            sum.elapsed = sum.elapsed.max(part.elapsed);
            sum.cpu_time = sum.cpu_time.max(part.cpu_time);
            sum.latency.merge(&part.latency);
            sum.timeline.truncate(part.timeline.len());
            sum.timeline.iter_mut().zip(&part.timeline).for_each(|(sum, bytes)| *sum += bytes);
        }
        sum
    }

    pub fn bytes_per_second(&self) -> f64 {
        self.bytes as f64 / self.elapsed.as_secs_f64()
    }

    pub fn operations_per_second(&self) -> f64 {
        self.latency.count() as f64 / self.elapsed.as_secs_f64()
    }

    /// Each interval's end in seconds, and its bytes per second.
    pub fn rates(&self) -> Vec<(f64, f64)> {
        let seconds = self.interval.as_secs_f64();
        let ends = (1..).map(|count| f64::from(count) * seconds);
        ends.zip(self.timeline.iter().map(|&bytes| bytes as f64 / seconds)).collect()
    }
}

/// Starts all tasks at the same moment. If one fails, the others stop.
pub fn run_together(tasks: Vec<Task>, interrupt: &Interrupt) -> Result<Vec<Outcome>> {
    let (ready, failed) = (Barrier::new(tasks.len()), AtomicBool::new(false));
    let must_stop = || interrupt.is_set() || failed.load(Ordering::Relaxed);
    let run = |task: &Task| {
        let queue = task.prepare();
        ready.wait();
        let outcome = queue.and_then(|mut queue| {
            task.run(&mut queue, must_stop).with_context(|| {
                let path = task.target.path.display();
                format!("{} failed on {path}; check the free space and the kernel's log", task.job)
            })
        });
        failed.fetch_or(outcome.is_err(), Ordering::Relaxed);
        outcome
    };
    thread::scope(|scope| {
        let threads: Vec<_> = tasks.iter().map(|task| scope.spawn(|| run(task))).collect();
        threads.into_iter().map(|thread| thread.join().expect("a task does not panic")).collect()
    })
}

impl Task {
    /// Pins first, so that the buffers are on the core's NUMA node.
    fn prepare(&self) -> Result<Queue<'_>> {
        system::pin(self.cpu)
            .with_context(|| format!("cannot run on CPU {}; choose other --cores", self.cpu))?;
        Queue::new(&self.target.file, self.job, *HAS_IO_URING).context(
            "cannot set up the queue; lower --queue-depth, or raise the limits of `ulimit -a`",
        )
    }

    fn run(&self, queue: &mut Queue, must_stop: impl Fn() -> bool) -> io::Result<Outcome> {
        let Task { job, target, .. } = self;
        let new_pass = || Pass::new(target.blocks, job.pattern.is_random());
        let mut pass = new_pass().peekable();
        let mut outcome = Outcome {
            interval: self.duration / INTERVALS,
            timeline: vec![0; INTERVALS as usize],
            ..Outcome::default()
        };
        let interval_at = |time: Duration| (time.as_nanos() / outcome.interval.as_nanos()) as usize;
        let (cpu_before, start) = (system::process_cpu_time(), Instant::now());
        let end = start + self.duration;
        let mut pacer = self.rate.map(|rate| Pacer::new(start, rate));
        loop {
            let finished = queue.finished()?;
            let now = Instant::now();
            if let Some(began) = finished {
                outcome.latency.record(now - began);
                outcome.bytes += job.block_size;
                if let Some(bytes) = outcome.timeline.get_mut(interval_at(now - start)) {
                    *bytes += job.block_size;
                }
                continue;
            }
            // However short the duration, one operation is measured.
            let has_begun = outcome.bytes > 0 || !queue.is_idle();
            if has_begun && (now >= end || must_stop() || !self.wraps && pass.peek().is_none()) {
                if queue.is_idle() {
                    break;
                }
                queue.wait(None)?;
            } else if !queue.has_free_slot() {
                queue.wait(None)?;
            } else if let Some(due) = pacer.as_ref().map(Pacer::due).filter(|&due| due > now) {
                queue.wait(Some((due.min(end).saturating_duration_since(now)).min(MAX_SLEEP)))?;
            } else if let Some(block) = pass.next() {
                let began = pacer.as_mut().map_or(now, |pacer| pacer.advance(1));
                queue.start(target.start + block * job.block_size, began)?;
            } else {
                pass = new_pass().peekable();
                if job.io == Io::Buffered {
                    target.evict(job.block_size);
                }
            }
        }
        outcome.timeline.truncate(interval_at(start.elapsed()));
        if job.io == Io::Buffered && job.pattern.is_write() {
            target.file.sync_data()?;
        }
        outcome.elapsed = start.elapsed();
        outcome.cpu_time = system::process_cpu_time() - cpu_before;
        Ok(outcome)
    }
}
