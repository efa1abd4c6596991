//! Made-up `/sys` and `/proc` trees, for tests.

use std::fs;
use std::path::PathBuf;

use tempfile::TempDir;

use super::{Machine, Tree};
use crate::base::types::units::format_cpu_list;

pub struct Fixture(TempDir);

impl Fixture {
    pub fn empty() -> Fixture {
        Fixture(tempfile::tempdir().unwrap())
    }

    /// A server with 512 GiB and a NUMA node for each socket. As on x86, the first threads of all
    /// cores are numbered before the second ones.
    pub fn server(sockets: usize, cores_per_socket: usize, threads: usize) -> Fixture {
        let (host, cores) = (Fixture::empty(), sockets * cores_per_socket);
        let cpus = || 0..cores * threads;
        let list = |belongs: &dyn Fn(usize) -> bool| {
            format_cpu_list(&cpus().filter(|cpu| belongs(cpu % cores)).collect::<Vec<_>>())
        };
        host.write("/sys/devices/system/cpu/online", &list(&|_| true));
        for cpu in cpus() {
            let dir = format!("/sys/devices/system/cpu/cpu{cpu}");
            let siblings = list(&|core| core == cpu % cores);
            host.write(&format!("{dir}/topology/thread_siblings_list"), &siblings);
            host.write(&format!("{dir}/cpufreq/scaling_governor"), "performance");
        }
        for node in 0..sockets {
            let cpus = list(&|core| core / cores_per_socket == node);
            host.write(&format!("/sys/devices/system/node/node{node}/cpulist"), &cpus);
        }
        host.write("/proc/cpuinfo", "processor\t: 0\nmodel\t\t: 17\nmodel name\t: Example 9000");
        host.write("/proc/meminfo", "MemTotal:       536870912 kB\nMemFree:  1024 kB");
        host.write("/proc/sys/kernel/osrelease", "6.8.0-41-generic");
        host.write("/proc/self/cgroup", "0::/");
        host.mount("0:26 / /sys/fs/cgroup rw - cgroup2 cgroup2 rw");
        host
    }

    /// Adds the disk `nvme<number>n1`, device `259:<number>`, and returns its place in `/sys`.
    pub fn nvme(&self, number: usize, node: usize) -> String {
        let slot = format!("/sys/devices/pci0000:00/0000:0{number}:00.0");
        let disk = format!("{slot}/nvme/nvme{number}/nvme{number}n1");
        self.write(&format!("{slot}/numa_node"), &node.to_string());
        self.write(&format!("{disk}/device/model"), "Example SSD   ");
        self.write(&format!("{disk}/queue/write_cache"), "write back");
        self.write(&format!("{disk}/queue/fua"), "1");
        self.link(&format!("/sys/dev/block/259:{number}"), &disk);
        disk
    }

    /// Adds a line to the mount table, given from its device number on.
    pub fn mount(&self, line: &str) {
        let earlier = self.tree().text("/proc/self/mountinfo").unwrap_or_default();
        self.write("/proc/self/mountinfo", &format!("{earlier}\n2 1 {line}"));
    }

    pub fn write(&self, path: &str, text: &str) {
        fs::write(self.place(path), format!("{text}\n")).unwrap();
    }

    pub fn link(&self, path: &str, target: &str) {
        std::os::unix::fs::symlink(self.place(target), self.place(path)).unwrap();
    }

    fn place(&self, path: &str) -> PathBuf {
        let path = self.0.path().join(&path[1..]);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        path
    }

    pub fn tree(&self) -> Tree {
        Tree::new(&self.0)
    }

    pub fn machine(&self) -> Machine {
        Machine::read(&self.tree(), None)
    }
}
