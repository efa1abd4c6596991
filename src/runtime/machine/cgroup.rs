//! The limits of this process's control groups, in version 1, version 2 or a mix of both.
//!
//! A group is bound by each of its ancestors too, so the tightest limit on the way up counts.

use std::path::{Path, PathBuf};

use serde::Serialize;

use super::Tree;
use super::mounts::{self, Mount};

/// Version 1 spells "no limit" as a number near 2⁶³.
const UNLIMITED: u64 = 1 << 60;

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Limits {
    pub cpuset: Option<Vec<usize>>,
    /// CPU seconds per second.
    pub cpu_quota: Option<f64>,
    /// Where the kernel starts to throttle or kill.
    pub memory_bytes: Option<u64>,
    /// How many more threads may start.
    #[serde(skip)]
    pub spare_tasks: Option<u64>,
}

pub fn read(tree: &Tree) -> Limits {
    let (mounts, groups) = (mounts::read(tree), tree.text("/proc/self/cgroup").unwrap_or_default());
    let dirs = |controller| ancestors(&mounts, &groups, controller).unwrap_or_default();
    let cpuset = |dir: &PathBuf| {
        let files = ["cpuset.cpus.effective", "cpuset.effective_cpus", "cpuset.cpus"];
        files.iter().find_map(|file| tree.cpu_list(dir.join(file)))
    };
    let memory = |dir: &PathBuf| {
        let files = ["memory.max", "memory.high", "memory.limit_in_bytes"];
        files.iter().filter_map(|file| tree.number::<u64>(dir.join(file))).min()
    };
    let tasks = |dir: &PathBuf| {
        let number = |file| tree.number::<u64>(dir.join(file));
        Some(number("pids.max")?.saturating_sub(number("pids.current").unwrap_or(0)))
    };
    Limits {
        spare_tasks: dirs("pids").iter().filter_map(tasks).min(),
        cpuset: dirs("cpuset").iter().find_map(cpuset),
        cpu_quota: dirs("cpu").iter().filter_map(|dir| quota(tree, dir)).reduce(f64::min),
        memory_bytes: dirs("memory").iter().filter_map(memory).min().filter(|&it| it < UNLIMITED),
    }
}

/// The directory of the group that has `controller`, then those of its visible ancestors.
fn ancestors(mounts: &[Mount], groups: &str, controller: &str) -> Option<Vec<PathBuf>> {
    let group_of = |name: &str| {
        let mut lines = groups.lines().filter_map(|line| line.split_once(':')?.1.split_once(':'));
        lines.find(|(names, _)| names.split(',').any(|it| it == name)).map(|(_, path)| path)
    };
    let mut mounts = mounts.iter().rev();
    let (group, mount) = match group_of(controller) {
        Some(group) => {
            let has_it = |mount: &Mount| mount.options.iter().any(|option| option == controller);
            (group, mounts.find(|mount| mount.file_system == "cgroup" && has_it(mount))?)
        }
        None => (group_of("")?, mounts.find(|mount| mount.file_system == "cgroup2")?),
    };
    // A container has its own group mounted as the top.
    let below = Path::new(group).strip_prefix(&mount.root).unwrap_or(Path::new(""));
    Some(below.ancestors().map(|path| mount.point.join(path)).collect())
}

fn quota(tree: &Tree, dir: &Path) -> Option<f64> {
    let number = |file| tree.number::<u64>(dir.join(file));
    let (quota, period): (u64, u64) = match tree.text(dir.join("cpu.max")) {
        Some(text) => {
            let (quota, period) = text.split_once(' ')?;
            (quota.parse().ok()?, period.parse().ok()?)
        }
        None => (number("cpu.cfs_quota_us")?, number("cpu.cfs_period_us")?),
    };
    (period > 0).then(|| quota as f64 / period as f64)
}

#[cfg(test)]
mod tests {
    use super::super::fixture::Fixture;
    use super::*;

    #[test]
    fn the_tightest_limit_of_nested_version_2_groups_counts() {
        let host = Fixture::server(1, 8, 1);
        host.write("/proc/self/cgroup", "0::/pods/pod/app");
        host.write("/sys/fs/cgroup/pods/cpuset.cpus.effective", "2-7");
        host.write("/sys/fs/cgroup/pods/memory.max", "8000");
        host.write("/sys/fs/cgroup/pods/pod/cpu.max", "250000 100000");
        host.write("/sys/fs/cgroup/pods/pod/memory.high", "6000");
        host.write("/sys/fs/cgroup/pods/pod/app/cpu.max", "max 100000");
        host.write("/sys/fs/cgroup/pods/pod/app/memory.max", "max");

        host.write("/sys/fs/cgroup/pods/pod/pids.max", "100");
        host.write("/sys/fs/cgroup/pods/pod/pids.current", "30");
        host.write("/sys/fs/cgroup/pods/pod/app/pids.max", "max");

        let limits = read(&host.tree());
        assert_eq!((limits.cpuset, limits.cpu_quota), (Some((2..8).collect()), Some(2.5)));
        assert_eq!((limits.memory_bytes, limits.spare_tasks), (Some(6000), Some(70)));
    }

    #[test]
    fn a_version_1_container_sees_its_group_at_the_top_of_each_mount() {
        let host = Fixture::empty();
        let groups = "3:cpuset:/docker/a\n2:cpu,cpuacct:/docker/a\n1:memory:/docker/a/job\n0::/";
        host.write("/proc/self/cgroup", groups);
        for name in ["cpuset", "cpu,cpuacct", "memory"] {
            host.mount(&format!("0:9 /docker/a /cg/{name} ro - cgroup cgroup rw,{name}"));
        }
        host.write("/cg/cpuset/cpuset.effective_cpus", "4,6");
        host.write("/cg/cpu,cpuacct/cpu.cfs_quota_us", "-1");
        host.write("/cg/cpu,cpuacct/cpu.cfs_period_us", "100000");
        host.write("/cg/memory/job/memory.limit_in_bytes", "9223372036854771712");
        assert_eq!(read(&host.tree()), Limits { cpuset: Some(vec![4, 6]), ..Limits::default() });

        host.write("/cg/cpu,cpuacct/cpu.cfs_quota_us", "50000");
        host.write("/cg/memory/memory.limit_in_bytes", "4096");
        let limits = read(&host.tree());
        assert_eq!((limits.cpu_quota, limits.memory_bytes), (Some(0.5), Some(4096)));
    }
}
