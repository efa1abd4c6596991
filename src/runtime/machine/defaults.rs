//! The cores and the memory that the broker takes when it is not told.

use std::collections::BTreeMap;

use super::Machine;
use crate::base::types::units::MIB;

const MEMORY_PER_CORE: u64 = 256 * MIB;
/// A default shard has at least this much, so a tight memory limit means fewer cores.
const LEAST_PER_CORE: u64 = 16 * MIB;
/// From this many physical cores on, one is left to the kernel, interrupts and other programs.
const LARGE_MACHINE: usize = 8;

impl Machine {
    /// The machine's memory, or the control group's limit if that is less.
    pub fn available_memory(&self) -> u64 {
        self.limits.memory_bytes.unwrap_or(u64::MAX).min(self.memory_bytes)
    }

    /// The first allowed thread of each physical core.
    pub fn physical_cores(&self) -> Vec<usize> {
        let mut cores = BTreeMap::new();
        for &cpu in &self.allowed_cpus {
            cores.entry(self.physical_core(cpu)).or_insert(cpu);
        }
        let mut cpus: Vec<_> = cores.into_values().collect();
        cpus.sort_unstable();
        cpus
    }

    /// One CPU for each shard, within the affinity, the cpuset, the quota and the memory.
    pub fn default_cores(&self) -> Vec<usize> {
        let mut cores = self.physical_cores();
        if cores.len() >= LARGE_MACHINE {
            cores.remove(0);
        }
        // A shard that the quota throttles stalls all of its partitions, so round down.
        let by_quota = self.limits.cpu_quota.map_or(usize::MAX, |quota| quota as usize);
        let by_memory = match self.available_memory() {
            0 => usize::MAX,
            bytes => (bytes / 4 / LEAST_PER_CORE) as usize,
        };
        // If only some are used, they fill one NUMA node before the next.
        cores.sort_by_key(|&id| self.cpu(id).and_then(|cpu| cpu.numa_node));
        cores.truncate(by_quota.min(by_memory).max(1));
        cores.sort_unstable();
        cores
    }

    /// The budget for `cores` cores: at most a quarter of what is available.
    pub fn default_memory(&self, cores: usize) -> u64 {
        (cores as u64 * MEMORY_PER_CORE).min(self.available_memory() / 4)
    }
}

#[cfg(test)]
mod tests {
    use super::super::fixture::Fixture;
    use super::*;
    use crate::base::types::units::{GIB, format_cpu_list};

    fn defaults(machine: &Machine) -> (String, u64) {
        let cores = machine.default_cores();
        (format_cpu_list(&cores), machine.default_memory(cores.len()))
    }

    #[test]
    fn a_thread_of_every_core_is_used_except_for_the_first_core_of_a_large_server() {
        assert_eq!(defaults(&Fixture::server(2, 96, 2).machine()), ("1-191".into(), 191 * GIB / 4));
        assert_eq!(defaults(&Fixture::server(1, 8, 1).machine()), ("1-7".into(), 7 * GIB / 4));
        assert_eq!(defaults(&Fixture::server(1, 4, 2).machine()), ("0-3".into(), GIB));
    }

    #[test]
    fn only_cpus_in_both_the_affinity_and_the_cpuset_are_used() {
        let host = Fixture::server(2, 32, 2);
        host.write("/sys/fs/cgroup/cpuset.cpus.effective", "4-7,68-73");

        let machine = Machine::read(&host.tree(), Some(&[0, 4, 5, 68, 69, 72, 100]));

        assert_eq!(machine.default_cores(), [4, 5, 72]);
    }

    #[test]
    fn a_quota_is_rounded_down_and_stays_on_one_node() {
        let host = Fixture::server(2, 8, 1);
        host.write("/sys/devices/system/node/node0/cpulist", "0,2,4,6,8,10,12,14");
        host.write("/sys/devices/system/node/node1/cpulist", "1,3,5,7,9,11,13,15");
        host.write("/sys/fs/cgroup/cpu.max", "350000 100000");
        assert_eq!(host.machine().default_cores(), [2, 4, 6]);

        host.write("/sys/fs/cgroup/cpu.max", "20000 100000");
        assert_eq!(host.machine().default_cores(), [2]);
    }

    #[test]
    fn a_memory_limit_bounds_the_budget_and_then_the_cores() {
        let host = Fixture::server(2, 32, 2);
        host.write("/sys/fs/cgroup/memory.max", &(8 * GIB).to_string());
        assert_eq!(defaults(&host.machine()), ("1-63".into(), 2 * GIB));

        host.write("/sys/fs/cgroup/memory.max", &(256 * MIB).to_string());
        assert_eq!(defaults(&host.machine()), ("1-4".into(), 64 * MIB));
    }
}
