//! The changes worth trying, each with the load that it matters to.

use std::time::Duration;

use crate::base::types::units::{MIB, format_cpu_list, format_size};
use crate::runtime::machine::{Drive, Machine};
use crate::tools::bench::log::{Job, Outcome, Tuning, Workload};

/// A short run has to reach its checkpoints, so it gets less memory and journal than a broker.
const MEMORY_PER_CORE: u64 = 128 * MIB;
const JOURNAL_BYTES: u64 = 256 * MIB;

/// One setting with a value.
#[derive(Clone, Debug, PartialEq)]
pub enum Change {
    Cores(Vec<usize>),
    QueueDepth(usize),
    Bypass(Option<usize>),
    Spin(Duration),
}

impl Change {
    pub fn all_of(tuning: &Tuning) -> [Change; 4] {
        [
            Change::Cores(tuning.cores.clone()),
            Change::QueueDepth(tuning.queue_depth),
            Change::Bypass(tuning.bypass_bytes),
            Change::Spin(tuning.spin),
        ]
    }

    pub fn key(&self) -> &'static str {
        match self {
            Change::Cores(_) => "corelog.cores",
            Change::QueueDepth(_) => "corelog.queue.depth",
            Change::Bypass(_) => "corelog.journal.bypass.bytes",
            Change::Spin(_) => "corelog.spin.micros",
        }
    }

    /// As the setting is written.
    pub fn value(&self) -> String {
        match self {
            Change::Cores(cores) => format_cpu_list(cores),
            Change::QueueDepth(depth) => depth.to_string(),
            Change::Bypass(bytes) => bytes.map_or("automatic".into(), |it| format_size(it as u64)),
            Change::Spin(spin) => spin.as_micros().to_string(),
        }
    }

    /// The value that the same setting has in `tuning`.
    pub fn value_in(&self, tuning: &Tuning) -> String {
        let same = Change::all_of(tuning).into_iter().find(|other| other.key() == self.key());
        same.expect("every setting is listed").value()
    }

    pub fn apply(&self, tuning: &Tuning) -> Tuning {
        let tuning = tuning.clone();
        match self.clone() {
            Change::Cores(cores) => Tuning { cores, ..tuning },
            Change::QueueDepth(queue_depth) => Tuning { queue_depth, ..tuning },
            Change::Bypass(bypass_bytes) => Tuning { bypass_bytes, ..tuning },
            Change::Spin(spin) => Tuning { spin, ..tuning },
        }
    }
}

/// A change, and the appends that judge it.
pub struct Trial {
    pub change: Change,
    partitions: u32,
    batch_bytes: usize,
    in_flight: Option<usize>,
}

/// A trial that has been run.
pub struct Tried {
    pub trial: Trial,
    /// The value that it was compared with.
    pub against: String,
    /// For each pair of runs, how many times better the change was.
    pub gains: Vec<f64>,
}

pub fn plan(machine: &Machine, drive: &Drive, defaults: &Tuning) -> Vec<Trial> {
    let partitions = 4 * machine.allowed_cpus.len() as u32;
    let cores = core_sets(machine, drive, &defaults.cores).into_iter().map(Change::Cores);
    let cores = cores.map(|it| Trial::new(it, partitions, 4 << 10, None));
    // Checkpoints of many partitions are what fills the queue.
    let depths = [defaults.queue_depth.div_ceil(4), (defaults.queue_depth * 4).min(1024)];
    let depths = depths.map(|depth| Trial::new(Change::QueueDepth(depth), 512, 4 << 10, None));
    // With one append in flight for each partition, each batch is written by itself. Its size lies
    // between the two thresholds, so it goes through the journal with only one of them.
    let (least, most) = crate::storage::log::AUTOMATIC_BYPASS.into_inner();
    let thresholds = [(least / 4, least / 2), (most * 4, most * 2)];
    let thresholds = thresholds
        .map(|(bytes, batch)| Trial::new(Change::Bypass(Some(bytes)), 16, batch, Some(16)));
    let spins = [50, 500].map(|micros| Change::Spin(Duration::from_micros(micros)));
    let spins = spins.map(|spin| Trial::new(spin, 1, 1 << 10, Some(1)));
    cores.chain(depths).chain(thresholds).chain(spins).collect()
}

/// The drive's own node, half of the cores, and the cores with their SMT siblings.
fn core_sets(machine: &Machine, drive: &Drive, default: &[usize]) -> Vec<Vec<usize>> {
    let node_of = |cpu: usize| machine.cpu(cpu).and_then(|cpu| cpu.numa_node);
    let is_near = |cpu: &usize| drive.devices.iter().any(|it| it.numa_node == node_of(*cpu));
    let physical: Vec<_> = default.iter().map(|&cpu| machine.physical_core(cpu)).collect();
    let mut with_siblings = machine.allowed_cpus.clone();
    with_siblings.retain(|&cpu| physical.contains(&machine.physical_core(cpu)));
    let near = default.iter().copied().filter(is_near).collect();
    let mut sets: Vec<Vec<usize>> = Vec::new();
    for set in [near, default[..default.len() / 2].to_vec(), with_siblings] {
        let fits = machine.limits.cpu_quota.is_none_or(|quota| set.len() as f64 <= quota);
        if fits && !set.is_empty() && set != default && !sets.contains(&set) {
            sets.push(set);
        }
    }
    sets
}

impl Trial {
    fn new(change: Change, partitions: u32, batch_bytes: usize, in_flight: Option<usize>) -> Trial {
        Trial { change, partitions, batch_bytes, in_flight }
    }

    /// A setting of each core is tried on one core.
    pub fn job(&self, machine: &Machine, tuning: &Tuning, duration: Duration) -> Job {
        let tries_cores = matches!(self.change, Change::Cores(_));
        let cores = tuning.cores[..if tries_cores { tuning.cores.len() } else { 1 }].to_vec();
        let memory = machine.default_memory(cores.len()).min(cores.len() as u64 * MEMORY_PER_CORE);
        Job {
            workload: Workload::Append,
            partitions: self.partitions,
            batch_bytes: self.batch_bytes,
            in_flight: self.in_flight,
            rate: None,
            warm_up: duration / 3,
            duration,
            journal_rounds: 0,
            backlog: None,
            space: None,
            // A smaller set must not win by leaving CPUs to the load, which a broker cannot do.
            load_shares_cores: tries_cores,
            discards: false,
            tuning: Tuning { cores, memory, journal_bytes: JOURNAL_BYTES, ..tuning.clone() },
        }
    }

    /// More is better.
    pub fn score(&self, outcome: &Outcome) -> f64 {
        let appends = &outcome.tallies[0];
        match self.change {
            Change::Spin(_) => appends.latency.percentile(50.0).as_secs_f64().recip(),
            _ => outcome.per_second(appends.payload_bytes),
        }
    }

    pub fn describe(&self) -> String {
        let size = format_size(self.batch_bytes as u64);
        match self.change {
            Change::Spin(_) => format!("median latency of one {size} append"),
            _ => format!("rate of {size} appends to {} partitions", self.partitions),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use super::*;
    use crate::runtime::machine::fixture::Fixture;

    #[test]
    fn a_two_socket_server_tries_the_drives_node_half_the_cores_and_smt() {
        let host = Fixture::server(2, 8, 2);
        host.nvme(0, 1);
        host.mount("259:0 / / rw - xfs /dev/nvme0n1 rw");
        let (machine, drive) = (host.machine(), Drive::read(&host.tree(), Path::new("/")));

        let sets = core_sets(&machine, &drive, &machine.default_cores());

        let sets: Vec<_> = sets.iter().map(|set| format_cpu_list(set)).collect();
        assert_eq!(sets, ["8-15", "1-7", "1-15,17-31"]);
    }
}
