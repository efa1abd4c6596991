//! `corelog bench log`: the flags, and the jobs that they ask for.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, ensure};
use clap::value_parser;

use super::Output;
use crate::base::types::units::{KIB, MIB, parse_cpu_list, parse_duration, parse_size};
use crate::runtime::machine::Machine;
use crate::tools::bench::log::{self, Job, Tuning, Workload};

const DEFAULT_BATCH: u64 = 64 * KIB;

/// Measure the storage engine alone, with durable appends
#[derive(clap::Args)]
#[command(after_help = "\
Every combination of the lists is run. With none of --workload, --partitions and --batch-size, a
default suite of all workloads is.

Examples:
  corelog bench log --dir /mnt/nvme0 --report log.html
  corelog bench log --workload append --partitions 10,1000 --batch-size 1KiB,512KiB --json
  corelog bench log --workload append --batch-size 1KiB --in-flight 1
  corelog bench log --workload tail --batch-size 1KiB --rate 20000 --cores 0 --cores 0-1")]
pub struct Log {
    /// What to run [default: append]
    #[arg(long, value_delimiter = ',')]
    workload: Vec<Workload>,
    /// How many partitions share the load [default: one for each core]
    #[arg(long, value_name = "N", value_delimiter = ',')]
    #[arg(value_parser = value_parser!(u32).range(1..=100_000))]
    partitions: Vec<u32>,
    /// The payload of each batch, which is one record [default: 64KiB]
    #[arg(long, value_name = "SIZE", value_delimiter = ',', value_parser = parse_size)]
    batch_size: Vec<u64>,
    /// The engine's CPUs, such as 0,1,4-7; repeat it to compare sets [default: one core]
    #[arg(long, value_name = "CPUS")]
    cores: Vec<String>,
    /// Operations in flight for each core; 1 measures latency alone [default: enough to saturate]
    #[arg(long, value_name = "N", value_delimiter = ',')]
    #[arg(value_parser = value_parser!(u32).range(1..=1_000_000))]
    in_flight: Vec<u32>,
    /// Appends a second, or reads if there are no appends [default: as many as possible]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..))]
    rate: Option<u32>,
    /// A directory on the drive to measure
    #[arg(long, default_value = ".")]
    dir: PathBuf,
    /// How long each job is measured
    #[arg(long, default_value = "2s", value_parser = parse_duration)]
    duration: Duration,
    /// How long each job runs before that [default: half of --duration, at most 5s]
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    warm_up: Option<Duration>,
    /// Also warm up for one journal's worth of appends, and measure for at least N
    #[arg(long, value_name = "N", default_value_t = 0)]
    journal_rounds: u64,
    /// What is written first for catch-up, seek and mixed [default: twice the memory, up to 8GiB]
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    backlog: Option<u64>,
    /// A job ends early at this much disk use [default: 20GB, or half of the free space]
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    space: Option<u64>,
    /// Make the load on the engine's own cores, and not on spare ones
    #[arg(long)]
    share_cores: bool,
    /// Drop every write instead of making it, to measure the engine without the drive
    #[arg(long)]
    discard: bool,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    engine: EngineFlags,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Engine settings, by default those of `corelog serve`")]
struct EngineFlags {
    /// The budget for buffers and caches
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    memory: Option<u64>,
    /// The most that the journals grow to
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    journal_max_bytes: Option<u64>,
    /// The size from which consecutive appends skip the journal
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    journal_bypass_bytes: Option<u64>,
    /// The most segment reads, and the most segment writes, that a core has in flight
    #[arg(long, value_name = "N", value_parser = value_parser!(u16).range(1..=1024))]
    queue_depth: Option<u16>,
    /// How long an idle core polls before it sleeps, such as 50us
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    spin: Option<Duration>,
}

impl Log {
    pub fn run(self) -> Result<()> {
        let jobs = self.jobs(&Machine::detect())?;
        self.output.run(|interrupt| log::run(&jobs, &self.dir, interrupt))
    }

    fn jobs(&self, machine: &Machine) -> Result<Vec<Job>> {
        ensure!(!self.duration.is_zero(), "--duration is zero; give a time such as 2s");
        ensure!(
            self.batch_size.iter().all(|size| (1..=64 * MIB).contains(size)),
            "--batch-size is out of range; give sizes from 1B to 64MiB"
        );
        let loads = self.loads(1);
        ensure!(
            !self.discard || loads.iter().all(|(workload, ..)| *workload == Workload::Append),
            "--discard leaves nothing to read; give --workload append"
        );
        let sets = self.cores.iter().map(|list| parse_cpu_list(list));
        let first_core = machine.default_cores().into_iter().take(1).collect();
        let in_flight: Vec<_> = self.in_flight.iter().map(|&count| Some(count as usize)).collect();
        let mut jobs = Vec::new();
        for cores in or(&sets.collect::<Result<Vec<_>, _>>()?, first_core) {
            crate::runtime::shard::check_cpus(&cores)?;
            for (workload, partitions, batch_bytes) in self.loads(cores.len() as u32) {
                jobs.extend(or(&in_flight, None).into_iter().map(|in_flight| Job {
                    workload,
                    partitions,
                    batch_bytes: batch_bytes as usize,
                    in_flight,
                    rate: self.rate.map(f64::from),
                    warm_up: self.warm_up.unwrap_or(self.duration.min(Duration::from_secs(10)) / 2),
                    duration: self.duration,
                    journal_rounds: self.journal_rounds,
                    backlog: self.backlog,
                    space: self.space,
                    load_shares_cores: self.share_cores,
                    discards: self.discard,
                    tuning: self.engine.over(Tuning::of_broker(machine, cores.clone())),
                }));
            }
        }
        Ok(jobs)
    }

    /// Each job's workload, partitions and batch size.
    fn loads(&self, cores: u32) -> Vec<(Workload, u32, u64)> {
        use Workload::*;
        if self.workload.is_empty() && self.partitions.is_empty() && self.batch_size.is_empty() {
            let appends = [(cores, 512 * KIB), (cores, DEFAULT_BATCH), (10, KIB), (1000, KIB)];
            let appends = appends.map(|(partitions, batch)| (Append, partitions, batch));
            let others = [Tail, CatchUp, Seek, Mixed].map(|it| (it, 4 * cores, DEFAULT_BATCH));
            return [appends, others].concat();
        }
        let mut loads = Vec::new();
        for workload in or(&self.workload, Append) {
            for partitions in or(&self.partitions, cores) {
                let sizes = or(&self.batch_size, DEFAULT_BATCH);
                loads.extend(sizes.into_iter().map(|batch| (workload, partitions, batch)));
            }
        }
        loads
    }
}

impl EngineFlags {
    fn over(&self, defaults: Tuning) -> Tuning {
        let bypass_bytes = self.journal_bypass_bytes.map(|bytes| bytes as usize);
        Tuning {
            memory: self.memory.unwrap_or(defaults.memory),
            journal_bytes: self.journal_max_bytes.unwrap_or(defaults.journal_bytes),
            bypass_bytes: bypass_bytes.or(defaults.bypass_bytes),
            queue_depth: self.queue_depth.map_or(defaults.queue_depth, usize::from),
            spin: self.spin.unwrap_or(defaults.spin),
            cores: defaults.cores,
        }
    }
}

fn or<T: Clone>(given: &[T], default: T) -> Vec<T> {
    if given.is_empty() { vec![default] } else { given.to_vec() }
}
