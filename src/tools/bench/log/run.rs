//! One job from start to end: an engine, its backlog, the load threads and the readings.

use std::path::Path;
use std::sync::atomic::Ordering::Relaxed;
use std::thread::{self, ScopedJoinHandle};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use super::appends::Appends;
use super::job::{Job, Role};
use super::load::{Finished, Load, Phase};
use super::readers::Readers;
use super::window::{Sample, Step, Window};
use crate::base::metrics::Stats;
use crate::base::types::units::{MIB, format_size};
use crate::runtime::io::{self, system};
use crate::runtime::machine::Machine;
use crate::storage::engine::{Engine, Log, Wait};
use crate::tools::bench::{Interrupt, Latency, Pacer, Scratch};

const TOPIC: &str = "bench";
const MIN_APPEND_BYTES: u64 = 64 * MIB;

/// What the threads of one role did within the window.
pub struct Tally {
    pub role: Role,
    pub operations: u64,
    pub payload_bytes: u64,
    pub latency: Latency,
}

pub struct Outcome {
    pub job: Job,
    /// In the order of the workload's roles.
    pub tallies: Vec<Tally>,
    /// The window, with the final flush if there was one.
    pub elapsed: Duration,
    pub flush: Option<Duration>,
    /// The CPU time of the whole process, including its io_uring workers.
    pub cpu: Duration,
    /// The part of it that the load threads used.
    pub load_cpu: Duration,
    pub before: Stats,
    pub after: Stats,
    pub out_of_space: bool,
}

impl Outcome {
    pub fn per_second(&self, amount: u64) -> f64 {
        amount as f64 / self.elapsed.as_secs_f64()
    }
}

/// The counters at one edge of the window.
struct Reading {
    at: Instant,
    cpu: Duration,
    stats: Stats,
    /// Each role's operations and payload.
    finished: Vec<(u64, u64)>,
}

/// Runs `job` in a directory of its own in `dir`.
pub fn measure(job: &Job, dir: &Path, interrupt: &Interrupt) -> Result<Outcome> {
    let (scratch, max_bytes) = reserve(job, dir)?;
    system::raise_open_file_limit();
    let engine = prepare(job, &scratch.path, interrupt)?;
    let roles = job.workload.roles();
    let counters = |_| (0..job.busy_cores()).map(|_| Finished::default()).collect();
    let run = Run {
        job,
        logs: logs_by_core(job, &engine)?,
        finished: roles.iter().map(counters).collect(),
        phase: Phase::default(),
        start: Instant::now(),
    };
    let cores = &job.tuning.cores;
    let cpus = if job.load_shares_cores { cores.clone() } else { spare_cpus(cores) };
    let (edges, timings) = thread::scope(|scope| {
        let (run, mut cpus) = (&run, cpus.iter().copied().cycle());
        let threads =
            (0..roles.len()).flat_map(|role| (0..run.logs.len()).map(move |it| (role, it)));
        let threads = threads.map(|(role, core)| {
            let cpu = cpus.next();
            scope.spawn(move || run.load(role, core, cpu))
        });
        let threads: Vec<_> = threads.collect();
        let edges = run.watch(&engine, Window::new(job, max_bytes), interrupt);
        run.phase.stopped.store(true, Relaxed);
        threads.iter().for_each(|thread| thread.thread().unpark());
        (edges, join(threads))
    });
    let (timings, (first, last, close)) = (timings?, edges?);
    engine.close().wait()?;

    let flush = matches!(close, Step::Close { needs_flush: true, .. }).then(|| last.at.elapsed());
    let tally = |(index, &role): (usize, &Role)| {
        let mut latency = Latency::default();
        let threads = timings.chunks(run.logs.len()).nth(index).unwrap_or_default();
        threads.iter().for_each(|(part, _)| latency.merge(part));
        let (first, last) = (first.finished[index], last.finished[index]);
        Tally { role, operations: last.0 - first.0, payload_bytes: last.1 - first.1, latency }
    };
    Ok(Outcome {
        job: job.clone(),
        cpu: flush.map_or(last.cpu, |_| system::process_cpu_time()) - first.cpu,
        tallies: roles.iter().enumerate().map(tally).collect(),
        elapsed: last.at - first.at + flush.unwrap_or_default(),
        flush,
        load_cpu: timings.iter().map(|(_, cpu)| *cpu).sum(),
        before: first.stats,
        after: last.stats,
        out_of_space: matches!(close, Step::Close { out_of_space: true, .. }),
    })
}

/// A directory, and the bytes that may be appended in it.
fn reserve(job: &Job, dir: &Path) -> Result<(Scratch, u64)> {
    let fixed = job.tuning.journal_bytes.saturating_add(job.backlog_bytes());
    let needed = fixed.saturating_add(MIN_APPEND_BYTES);
    ensure!(
        job.space.is_none_or(|space| space >= needed),
        "the journal and the backlog leave too little of --space; give it at least {}, or lower \
         --journal-max-bytes or --backlog",
        format_size(needed)
    );
    let scratch = Scratch::create(dir, job.space.unwrap_or(needed))?;
    // A segment is allocated up to half as far again as it is written.
    let max_bytes = (job.space.unwrap_or(scratch.budget) - fixed) / 8 * 5;
    Ok((scratch, max_bytes))
}

/// An engine with the topic and its backlog, none of which is in memory.
fn prepare(job: &Job, dir: &Path, interrupt: &Interrupt) -> Result<Engine> {
    let engine = job.tuning.options(dir).open().wait()?;
    let largest = (job.batch_bytes + 1024).to_string();
    engine.create_topic_with(TOPIC, job.partitions, &[("max.message.bytes", &largest)]).wait()?;
    for shard in engine.node.shards().filter(|_| job.discards) {
        engine.node.mailbox(shard).send(|_| io::discard_writes()).wait()?;
    }
    if job.backlog_batches() == 0 {
        return Ok(engine);
    }
    let depth = Job { in_flight: None, ..job.clone() }.depth(Role::Append);
    let fill = |logs: Vec<Log>| {
        let batches = job.backlog_batches() * logs.len() as u64;
        Appends::new(&logs, job.batch_bytes, None).fill(batches, depth, interrupt)
    };
    let cores = logs_by_core(job, &engine)?.into_iter();
    thread::scope(|scope| join(cores.map(|logs| scope.spawn(|| fill(logs))).collect()))?;
    engine.close().wait()?;
    Ok(job.tuning.options(dir).open().wait()?)
}

/// A new engine assigns a topic's partitions to its shards in turn.
fn logs_by_core(job: &Job, engine: &Engine) -> Result<Vec<Vec<Log>>> {
    let cores = job.busy_cores();
    let logs = |core| (core..job.partitions).step_by(cores).map(|it| Ok(engine.log(TOPIC, it)?));
    (0..cores as u32).map(|core| logs(core).collect()).collect()
}

/// The CPUs without a shard, those that do not even share a physical core with one first.
fn spare_cpus(cores: &[usize]) -> Vec<usize> {
    let machine = Machine::detect();
    let taken: Vec<_> = cores.iter().map(|&cpu| machine.physical_core(cpu)).collect();
    let mut spare = machine.allowed_cpus.clone();
    spare.retain(|cpu| !cores.contains(cpu));
    spare.sort_by_key(|&cpu| taken.contains(&machine.physical_core(cpu)));
    spare
}

fn join<T>(threads: Vec<ScopedJoinHandle<'_, Result<T>>>) -> Result<Vec<T>> {
    let ended = threads.into_iter().map(ScopedJoinHandle::join);
    ended.map(|it| it.unwrap_or_else(|panic| std::panic::resume_unwind(panic))).collect()
}

/// What the threads of a run share.
struct Run<'a> {
    job: &'a Job,
    logs: Vec<Vec<Log>>,
    /// By role, then by core.
    finished: Vec<Vec<Finished>>,
    phase: Phase,
    start: Instant,
}

impl Run<'_> {
    fn load(&self, role: usize, core: usize, cpu: Option<usize>) -> Result<(Latency, Duration)> {
        let _stop_the_others = StopOnDrop(&self.phase);
        cpu.map(system::pin).transpose()?;
        system::sharpen_timers();
        let (job, logs, finished) = (self.job, &self.logs[core], &self.finished[role][core]);
        let (role, backlog) = (job.workload.roles()[role], job.backlog_batches() as i64);
        let share = logs.len() as f64 / f64::from(job.partitions);
        let rate = job.rate.filter(|_| role == job.workload.driver());
        let pacer = rate.map(|rate| Pacer::new(Instant::now(), rate * share));
        let load = Load { depth: job.depth(role), pacer, phase: &self.phase, finished };
        let readers = match role {
            Role::Append => {
                let epoch = job.workload.roles().contains(&Role::Tail).then_some(self.start);
                return load.drive(Appends::new(logs, job.batch_bytes, epoch));
            }
            Role::Tail => Readers::tail(logs, backlog, self.start),
            Role::CatchUp => Readers::catch_up(logs, backlog, load.depth),
            Role::Seek => Readers::seek(logs, backlog, load.depth),
        };
        Load { depth: readers.count(), ..load }.drive(readers)
    }

    /// Takes the readings at both edges of the window, and tells how it closed.
    fn watch(
        &self,
        engine: &Engine,
        mut window: Window,
        interrupt: &Interrupt,
    ) -> Result<(Reading, Reading, Step)> {
        let mut first = self.read(engine.stats());
        loop {
            interrupt.check()?;
            ensure!(!self.phase.stopped.load(Relaxed), "a load thread ended early");
            let stats @ Stats { appended_bytes, unflushed_bytes, .. } = engine.stats();
            let sample = Sample { elapsed: self.start.elapsed(), appended_bytes, unflushed_bytes };
            match window.on_sample(sample) {
                Step::Wait => thread::sleep(Duration::from_millis(10)),
                Step::Settle => thread::sleep(Duration::from_millis(1)),
                Step::Open => {
                    self.phase.measuring.store(true, Relaxed);
                    first = self.read(stats);
                }
                close @ Step::Close { .. } => return Ok((first, self.read(stats), close)),
            }
        }
    }

    fn read(&self, stats: Stats) -> Reading {
        let sum = |threads: &Vec<Finished>| {
            let operations = threads.iter().map(|it| it.operations.get()).sum();
            (operations, threads.iter().map(|it| it.payload_bytes.get()).sum())
        };
        let finished = self.finished.iter().map(sum).collect();
        Reading { at: Instant::now(), cpu: system::process_cpu_time(), stats, finished }
    }
}

/// Ends the run when a load thread fails or panics.
struct StopOnDrop<'a>(&'a Phase);

impl Drop for StopOnDrop<'_> {
    fn drop(&mut self) {
        self.0.stopped.store(true, Relaxed);
    }
}
