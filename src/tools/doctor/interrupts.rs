//! Which CPUs take the interrupts of drives and network cards.

use std::collections::BTreeSet;
use std::path::Path;

use super::Finding;
use super::Status::{Note, Warning};
use crate::base::types::units::format_cpu_list;
use crate::runtime::machine::{Device, Machine, Tree};

/// A device with more interrupts than this has several queues: one is for its administration.
const SINGLE_QUEUE: usize = 2;

struct Interrupts {
    numbers: Vec<usize>,
    cpus: Vec<usize>,
}

impl Interrupts {
    /// The interrupts of the nearest controller above a place in `/sys/devices`.
    fn read(tree: &Tree, device: &Path) -> Option<Interrupts> {
        let mut lists = device.ancestors().map(|dir| tree.list(dir.join("msi_irqs")));
        let files = lists.find(|files| !files.is_empty())?;
        let numbers = files.iter().filter_map(|file| file.file_name()?.to_str()?.parse().ok());
        let numbers: BTreeSet<usize> = numbers.collect();
        let targets = |number: &usize| {
            let files = ["effective_affinity_list", "smp_affinity_list"];
            files.iter().find_map(|file| tree.cpu_list(format!("/proc/irq/{number}/{file}")))
        };
        let cpus: BTreeSet<_> = numbers.iter().filter_map(targets).flatten().collect();
        let (numbers, cpus) = (Vec::from_iter(numbers), Vec::from_iter(cpus));
        (!cpus.is_empty()).then_some(Interrupts { numbers, cpus })
    }

    fn finding(&self, check: &'static str, name: &str) -> Finding {
        let [numbers, cpus] = [&self.numbers[..], &self.cpus].map(format_cpu_list);
        Finding::ok(check, format!("{name}: interrupts {numbers} go to CPUs {cpus}"))
    }

    fn are_on_one_cpu(&self) -> bool {
        self.numbers.len() > SINGLE_QUEUE && self.cpus.len() == 1
    }
}

pub fn check_drive(tree: &Tree, device: &Device, cores: &[usize]) -> Option<Finding> {
    let interrupts = Interrupts::read(tree, &device.path)?;
    let finding = interrupts.finding("drive IRQs", &device.name);
    if interrupts.are_on_one_cpu() && cores.len() > 1 {
        let fix = "spread them: check isolcpus=managed_irq and irqaffinity= on the kernel's \
                   command line, or set /proc/irq/N/smp_affinity_list";
        return Some(finding.but(Warning, fix));
    }
    let fix = "the drive has fewer queues than there are CPUs, so some cores get completions \
               from another; for the lowest latency, choose --cores among those CPUs";
    Some(finding.but_if(interrupts.cpus.len() < cores.len(), Note, fix))
}

/// The cards that are up. Virtual interfaces have no interrupts.
pub fn check_network(tree: &Tree, machine: &Machine) -> Vec<Finding> {
    let check = |interface: &Path| {
        tree.text(interface.join("operstate")).filter(|state| state != "down")?;
        let device = tree.resolve(interface.join("device"))?;
        let interrupts = Interrupts::read(tree, &device)?;
        let finding = interrupts.finding("network IRQs", interface.file_name()?.to_str()?);
        let node = device.ancestors().find_map(|dir| tree.number::<usize>(dir.join("numa_node")));
        let local = machine.cpus.iter().filter(|cpu| node.is_none() || cpu.numa_node == node);
        let local: Vec<_> = local.map(|cpu| cpu.id).collect();
        let are_remote = !interrupts.cpus.iter().any(|cpu| local.contains(cpu));
        let fix = format!(
            "spread them over CPUs {}, in /proc/irq/N/smp_affinity_list or with irqbalance",
            format_cpu_list(&local)
        );
        let is_poor = local.len() > 1 && (are_remote || interrupts.are_on_one_cpu());
        Some(finding.but_if(is_poor, Warning, fix))
    };
    tree.list("/sys/class/net").iter().filter_map(|interface| check(interface)).collect()
}
