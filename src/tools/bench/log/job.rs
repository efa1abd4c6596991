//! One measurement's load and engine settings.

use std::fmt;
use std::path::Path;
use std::time::Duration;

use crate::base::types::units::{MIB, format_cpu_list, format_size};
use crate::runtime::machine::Machine;
use crate::settings::Settings;
use crate::storage::engine::Options;
use crate::tools::bench::name;

/// Enough to keep a drive busy while the previous group commit is answered.
const SATURATING_BYTES: u64 = 16 * MIB;

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Workload {
    /// Durable appends
    Append,
    /// Appends, and a follower on each partition; latency runs from the append to the read
    Tail,
    /// Sequential reads of a backlog, from the disk
    CatchUp,
    /// Reads of one batch at a random offset, from the disk
    Seek,
    /// Appends, followers and catch-up reads together
    Mixed,
}

/// What one load thread does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Append,
    Tail,
    CatchUp,
    Seek,
}

impl Workload {
    /// The first is the one whose figures head the result.
    pub fn roles(self) -> &'static [Role] {
        match self {
            Workload::Append => &[Role::Append],
            Workload::Tail => &[Role::Tail, Role::Append],
            Workload::CatchUp => &[Role::CatchUp],
            Workload::Seek => &[Role::Seek],
            Workload::Mixed => &[Role::Append, Role::Tail, Role::CatchUp],
        }
    }

    /// The role that a job's rate and number in flight apply to.
    pub fn driver(self) -> Role {
        if self.appends() { Role::Append } else { self.roles()[0] }
    }

    pub fn appends(self) -> bool {
        self.roles().contains(&Role::Append)
    }
}

/// The engine's settings.
#[derive(Clone, Debug, PartialEq)]
pub struct Tuning {
    pub cores: Vec<usize>,
    pub memory: u64,
    pub journal_bytes: u64,
    pub bypass_bytes: Option<usize>,
    pub queue_depth: usize,
    pub spin: Duration,
}

impl Tuning {
    /// What the broker would use on these cores.
    pub fn of_broker(machine: &Machine, cores: Vec<usize>) -> Tuning {
        let settings = Settings::standard();
        Tuning {
            memory: machine.default_memory(cores.len()),
            journal_bytes: settings.journal_bytes(cores.len()),
            cores,
            bypass_bytes: settings.journal_bypass_bytes,
            queue_depth: settings.queue_depth,
            spin: settings.spin,
        }
    }

    pub fn options(&self, dir: &Path) -> Options {
        let mut options = Options::new(dir)
            .cores(self.cores.iter().copied())
            .memory(self.memory)
            .journal_max_bytes(self.journal_bytes)
            .bypass_bytes(self.bypass_bytes)
            .queue_depth(self.queue_depth)
            .spin(self.spin);
        options.descriptors = Options::broker_descriptors();
        options
    }
}

#[derive(Clone, Debug)]
pub struct Job {
    pub workload: Workload,
    pub partitions: u32,
    pub batch_bytes: usize,
    /// For each core. `None` is enough to saturate it.
    pub in_flight: Option<usize>,
    /// Operations per second, over all cores. `None` is as many as possible.
    pub rate: Option<f64>,
    pub warm_up: Duration,
    pub duration: Duration,
    /// The window also lasts until it has appended this many times the journal's size.
    pub journal_rounds: u64,
    /// What is written beforehand, for the workloads that read a backlog.
    pub backlog: Option<u64>,
    /// The bound on disk use, in place of the scratch directory's own.
    pub space: Option<u64>,
    /// Whether the load runs on the engine's own CPUs, even if others are free.
    pub load_shares_cores: bool,
    /// Whether the drive is replaced by one that takes every write at once, and keeps nothing.
    pub discards: bool,
    pub tuning: Tuning,
}

impl Job {
    /// The cores that have a partition.
    pub fn busy_cores(&self) -> usize {
        self.tuning.cores.len().min(self.partitions as usize)
    }

    /// How many operations one thread of `role` keeps going. Followers are one for each partition.
    pub fn depth(&self, role: Role) -> usize {
        let chosen = self.in_flight.filter(|_| role == self.workload.driver());
        chosen.unwrap_or_else(|| match role {
            Role::Append => {
                // Past the engine's budget for unacknowledged appends, more would only wait.
                let budget = self.tuning.memory / self.tuning.cores.len() as u64 / 10;
                let bytes = SATURATING_BYTES.min(budget) as usize;
                (bytes / self.batch_bytes).clamp(2, 4096)
            }
            Role::Tail => (self.partitions as usize).div_ceil(self.busy_cores()),
            Role::CatchUp => 4,
            Role::Seek => 32,
        })
    }

    /// The batches that each partition holds at the start. By default they are twice the memory,
    /// so that no cache serves them.
    pub fn backlog_batches(&self) -> u64 {
        if matches!(self.workload, Workload::Append | Workload::Tail) {
            return 0;
        }
        let bytes = self.backlog.unwrap_or((2 * self.tuning.memory).min(8 << 30));
        bytes.div_ceil(u64::from(self.partitions) * self.stored_batch_bytes()).max(1)
    }

    pub fn backlog_bytes(&self) -> u64 {
        (self.backlog_batches() * u64::from(self.partitions))
            .saturating_mul(self.stored_batch_bytes())
    }

    /// With the headers of the batch and of its record, roughly.
    fn stored_batch_bytes(&self) -> u64 {
        self.batch_bytes as u64 + 72
    }
}

impl fmt::Display for Job {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (size, cores) = (format_size(self.batch_bytes as u64), &self.tuning.cores);
        write!(f, "{} {size} × {}", name(self.workload), self.partitions)?;
        write!(f, ", cores {}", format_cpu_list(cores))?;
        self.in_flight.map_or(Ok(()), |count| write!(f, ", {count} in flight"))
    }
}
