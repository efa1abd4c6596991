//! The processors' topology.

use std::path::PathBuf;

use serde::Serialize;

use super::tree::{Tree, name_of};

/// One hardware thread.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Cpu {
    pub id: usize,
    /// The threads of its physical core, itself included.
    pub siblings: Vec<usize>,
    pub numa_node: Option<usize>,
    pub governor: Option<String>,
}

/// The online CPUs, or `assumed` if the kernel does not list them.
pub fn read(tree: &Tree, assumed: &[usize]) -> Vec<Cpu> {
    let node = |dir: &PathBuf| {
        let cpus = tree.cpu_list(dir.join("cpulist"))?;
        Some((name_of(dir).strip_prefix("node")?.parse().ok()?, cpus))
    };
    let dirs = tree.list("/sys/devices/system/node");
    let nodes: Vec<(usize, Vec<usize>)> = dirs.iter().filter_map(node).collect();
    let online = tree.cpu_list("/sys/devices/system/cpu/online");
    let cpu = |&id: &usize| {
        let dir = format!("/sys/devices/system/cpu/cpu{id}");
        let siblings = tree.cpu_list(format!("{dir}/topology/thread_siblings_list"));
        Cpu {
            id,
            siblings: siblings.unwrap_or_else(|| vec![id]),
            numa_node: nodes.iter().find(|(_, cpus)| cpus.contains(&id)).map(|(node, _)| *node),
            governor: tree.text(format!("{dir}/cpufreq/scaling_governor")),
        }
    };
    online.as_deref().unwrap_or(assumed).iter().map(cpu).collect()
}

/// Each architecture has its own name for the field.
pub fn model(tree: &Tree) -> Option<String> {
    ["model name", "Model", "cpu", "uarch"].iter().find_map(|key| tree.field("/proc/cpuinfo", key))
}
