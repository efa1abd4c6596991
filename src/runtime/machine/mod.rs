//! What the machine is made of, and how much of it this process may use.
//!
//! Everything is read from `/sys` and `/proc` under a root, which tests replace with a fixture.
//! Nothing is written. A fact that the kernel does not give is `None`, never an error: containers
//! and virtual machines hide many.

mod cgroup;
mod cpus;
mod defaults;
mod drive;
#[cfg(test)]
pub mod fixture;
mod mounts;
mod tree;

use serde::Serialize;

pub use cgroup::Limits;
pub use cpus::Cpu;
pub use drive::{Device, Drive};
pub use tree::Tree;

use crate::base::types::units::{KIB, format_size};
use crate::runtime::io::system;

/// The processors, the memory and the kernel. `doctor --json` prints it under these names.
#[derive(Clone, Debug, Serialize)]
pub struct Machine {
    pub cpu_model: Option<String>,
    /// Every online CPU, by id.
    pub cpus: Vec<Cpu>,
    /// The CPUs within both this process's affinity and its cpuset.
    pub allowed_cpus: Vec<usize>,
    pub memory_bytes: u64,
    /// The release, as `uname -r` prints it.
    pub kernel: Option<String>,
    pub limits: Limits,
}

impl Machine {
    /// This machine, as the calling thread may use it.
    pub fn detect() -> Machine {
        let mut machine = Machine::read(&Tree::host(), system::allowed_cpus().ok().as_deref());
        if machine.memory_bytes == 0 {
            machine.memory_bytes = system::physical_memory();
        }
        machine
    }

    /// The machine that `tree` describes, for a process with this affinity.
    pub fn read(tree: &Tree, affinity: Option<&[usize]>) -> Machine {
        let (cpus, limits) = (cpus::read(tree, affinity.unwrap_or(&[0])), cgroup::read(tree));
        // A container may show other ids in /sys than the scheduler uses, so the affinity leads.
        let mut allowed_cpus =
            affinity.map_or_else(|| cpus.iter().map(|cpu| cpu.id).collect(), <[usize]>::to_vec);
        if let Some(cpuset) = &limits.cpuset
            && allowed_cpus.iter().any(|cpu| cpuset.contains(cpu))
        {
            allowed_cpus.retain(|cpu| cpuset.contains(cpu));
        }
        let memory = tree.field("/proc/meminfo", "MemTotal");
        let kibibytes = memory.and_then(|text| text.trim_end_matches(" kB").parse().ok());
        Machine {
            cpu_model: cpus::model(tree),
            cpus,
            allowed_cpus,
            memory_bytes: kibibytes.unwrap_or(0) * KIB,
            kernel: tree.text("/proc/sys/kernel/osrelease"),
            limits,
        }
    }

    pub fn cpu(&self, id: usize) -> Option<&Cpu> {
        self.cpus.iter().find(|cpu| cpu.id == id)
    }

    /// The lowest id among a CPU's SMT siblings, which stands for their physical core.
    pub fn physical_core(&self, id: usize) -> usize {
        self.cpu(id).and_then(|cpu| cpu.siblings.iter().copied().min()).unwrap_or(id)
    }

    /// Labelled lines for the head of a report.
    pub fn describe(&self) -> Vec<(&'static str, String)> {
        let cores = self.cpus.iter().filter(|cpu| self.physical_core(cpu.id) == cpu.id).count();
        let nodes =
            self.cpus.iter().filter_map(|cpu| cpu.numa_node).max().map_or(1, |last| last + 1);
        let model = self.cpu_model.as_deref().unwrap_or("unknown model");
        let mut cpu =
            format!("{model}; CPUs: {}, cores: {cores}, NUMA nodes: {nodes}", self.cpus.len());
        if let Some(governor) = self.cpus.first().and_then(|cpu| cpu.governor.as_ref()) {
            cpu += &format!(", governor: {governor}");
        }
        let mut memory = format_size(self.memory_bytes);
        if self.available_memory() < self.memory_bytes {
            memory += &format!(", limited to {}", format_size(self.available_memory()));
        }
        let kernel = format!("Linux {}", self.kernel.as_deref().unwrap_or("of unknown release"));
        vec![("CPU", cpu), ("memory", memory), ("kernel", kernel)]
    }
}

#[cfg(test)]
mod tests {
    use super::fixture::Fixture;
    use super::*;

    #[test]
    fn a_two_socket_server_is_described() {
        let machine = Fixture::server(2, 32, 2).machine();

        assert_eq!(machine.cpu(97).unwrap().siblings, [33, 97]);
        assert_eq!(machine.cpu(97).unwrap().numa_node, Some(1));
        let lines: Vec<_> = machine.describe().into_iter().map(|(_, text)| text).collect();
        let cpu = "Example 9000; CPUs: 128, cores: 64, NUMA nodes: 2, governor: performance";
        assert_eq!(lines, [cpu, "512GiB", "Linux 6.8.0-41-generic"]);
    }

    #[test]
    fn without_sys_and_proc_the_affinity_is_all_that_is_known() {
        let machine = Machine::read(&Fixture::empty().tree(), Some(&[2, 3]));

        assert_eq!(machine.allowed_cpus, [2, 3]);
        assert_eq!(machine.default_cores(), [2, 3]);
        assert_eq!((machine.kernel, machine.limits), (None, Limits::default()));
    }
}
