//! The cores that the broker would use: their quota, their governor and their siblings.

use std::collections::BTreeSet;

use super::Finding;
use super::Status::Warning;
use crate::base::types::units::format_cpu_list;
use crate::runtime::machine::Machine;

pub fn check(machine: &Machine, cores: &[usize]) -> [Finding; 3] {
    [quota(machine, cores), governor(machine, cores), smt(machine, cores)]
}

fn quota(machine: &Machine, cores: &[usize]) -> Finding {
    let [used, allowed] = [cores, &machine.allowed_cpus].map(format_cpu_list);
    let detail = format!("{used}, of the allowed {allowed}");
    let Some(quota) = machine.limits.cpu_quota else { return Finding::ok("cores", detail) };
    Finding::ok("cores", format!("{detail}, with a quota of {quota} CPUs")).but_if(
        cores.len() as f64 > quota,
        Warning,
        "raise the cgroup's CPU quota or give fewer --cores: a throttled core stalls its \
         partitions",
    )
}

fn governor(machine: &Machine, cores: &[usize]) -> Finding {
    let governor = |&cpu: &usize| machine.cpu(cpu)?.governor.as_deref();
    let names = Vec::from_iter(cores.iter().filter_map(governor).collect::<BTreeSet<_>>());
    if names.is_empty() {
        return Finding::ok("governor", "this kernel does not control the CPUs' frequency");
    }
    let mut slow = cores.to_vec();
    slow.retain(|cpu| governor(cpu).is_some_and(|name| name != "performance"));
    let fix = format!("run `cpupower -c {} frequency-set -g performance`", format_cpu_list(&slow));
    Finding::ok("governor", names.join(", ")).but_if(!slow.is_empty(), Warning, fix)
}

fn smt(machine: &Machine, cores: &[usize]) -> Finding {
    if machine.cpus.iter().all(|cpu| cpu.siblings.len() == 1) {
        return Finding::ok("SMT", "off");
    }
    let mut seen = BTreeSet::new();
    let (first, second): (Vec<_>, Vec<_>) =
        cores.iter().partition(|&&cpu| seen.insert(machine.physical_core(cpu)));
    if second.is_empty() {
        return Finding::ok("SMT", "on, and no two of the cores are siblings");
    }
    let detail = format!("CPUs {} are siblings of other cores", format_cpu_list(&second));
    let fix =
        format!("use --cores {}, unless `corelog tune` prefers both", format_cpu_list(&first));
    Finding::ok("SMT", detail).but(Warning, fix)
}
