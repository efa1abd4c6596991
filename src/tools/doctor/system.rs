//! The kernel, io_uring, and the process's limits.

use std::io::ErrorKind;

use super::Status::{Failure, Note, Warning};
use super::{Finding, Probes, Status};
use crate::base::types::units::{KIB, MIB, format_size};
use crate::runtime::io::{EPOLL_COST, IoBackend, system};
use crate::runtime::machine::{Machine, Tree};

const OLDEST_KERNEL: (u32, u32) = (5, 15);
/// From here on, completions do not interrupt a shard.
const DEFERRING_KERNEL: (u32, u32) = (6, 1);
const AMPLE_FILES: u64 = 16_384;

pub fn check(tree: &Tree, machine: &Machine, probes: &Probes) -> Vec<Finding> {
    let mut findings = vec![
        kernel(machine),
        io_uring(tree, probes),
        locked_memory(probes),
        open_files(probes),
        memory(machine, probes),
    ];
    findings.extend(huge_pages(tree));
    findings.extend(probes.refusal.iter().map(|refusal| {
        Finding::ok("settings", refusal).but(Failure, "change --cores, --memory or that setting")
    }));
    findings
}

fn kernel(machine: &Machine) -> Finding {
    let release = machine.kernel.as_deref().unwrap_or("of unknown release");
    let finding = Finding::ok("kernel", format!("Linux {release}"));
    match system::version_of(release) {
        Some(version) if version < OLDEST_KERNEL => finding.but(Warning, "use Linux 5.15 or later"),
        Some(version) if version < DEFERRING_KERNEL => {
            finding.but(Note, "use Linux 6.1 or later, where io_uring interrupts a core less")
        }
        _ => finding,
    }
}

fn io_uring(tree: &Tree, probes: &Probes) -> Finding {
    let error = match &probes.rings {
        Ok(()) if probes.backend == Some(IoBackend::Epoll) => {
            return Finding::ok("io_uring", "not used, because corelog.io is epoll");
        }
        Ok(()) => return Finding::ok("io_uring", "in use; a ring can be set up for every shard"),
        Err(error) => error,
    };
    let fix = match (error.kind(), tree.number("/proc/sys/kernel/io_uring_disabled")) {
        (ErrorKind::OutOfMemory, _) => "raise the memlock limit, as below",
        (_, Some(2)) => "run `sysctl kernel.io_uring_disabled=0`, and keep that in /etc/sysctl.d",
        (ErrorKind::PermissionDenied, Some(1)) => {
            "join the group that the sysctl kernel.io_uring_group names, or run \
             `sysctl kernel.io_uring_disabled=0`"
        }
        (ErrorKind::PermissionDenied | ErrorKind::Unsupported | ErrorKind::InvalidInput, _) => {
            "use a seccomp profile that allows io_uring_setup, io_uring_enter and \
             io_uring_register, on Linux 5.15 or later with CONFIG_IO_URING"
        }
        _ => "check the limits that `ulimit -a` shows",
    };
    let fallback = format!("; the broker uses epoll, which {EPOLL_COST}");
    let fallback = if probes.backend.is_none() { fallback.as_str() } else { "" };
    Finding::ok("io_uring", format!("a ring cannot be set up: {error}{fallback}"))
        .but(without_ring(probes), fix)
}

fn without_ring(probes: &Probes) -> Status {
    if probes.backend.is_none() { Warning } else { Failure }
}

fn locked_memory(probes: &Probes) -> Finding {
    let ring = (32 * KIB).max(2 * system::page_size() as u64);
    // Twice what the rings take, because all of a user's processes share the limit.
    let (limit, wanted) = (probes.locked_memory_limit, 2 * probes.shards as u64 * ring);
    let shown = if limit == u64::MAX { "unlimited".into() } else { format_size(limit) };
    let finding = Finding::ok(
        "memlock",
        format!("{shown}; a shard's ring takes about {}", format_size(ring)),
    );
    let mebibytes = wanted.div_ceil(MIB).max(8).max(limit / MIB * 2);
    let fix = format!("raise it with `ulimit -l {}` or LimitMEMLOCK={mebibytes}M", mebibytes << 10);
    match &probes.rings {
        Err(error) if error.kind() == ErrorKind::OutOfMemory => {
            finding.but(without_ring(probes), fix)
        }
        _ => {
            finding.but_if(limit < wanted && probes.backend != Some(IoBackend::Epoll), Warning, fix)
        }
    }
}

fn open_files(probes: &Probes) -> Finding {
    let limit = probes.open_file_limit;
    Finding::ok("open files", format!("{limit}, a quarter of them for segments")).but_if(
        limit < AMPLE_FILES,
        Warning,
        "raise the hard limit, with LimitNOFILE=262144 or `--ulimit nofile=262144`",
    )
}

fn memory(machine: &Machine, probes: &Probes) -> Finding {
    let [budget, available] = [probes.memory, machine.available_memory()].map(format_size);
    let is_limited = machine.available_memory() < machine.memory_bytes;
    let owner = if is_limited { "cgroup's" } else { "machine's" };
    Finding::ok("memory", format!("a budget of {budget}, of the {owner} {available}")).but_if(
        probes.memory > machine.available_memory(),
        Warning,
        "lower --memory or raise the limit, or the kernel may kill the broker under load",
    )
}

fn huge_pages(tree: &Tree) -> Option<Finding> {
    const PATH: &str = "/sys/kernel/mm/transparent_hugepage/enabled";
    let modes = tree.text(PATH)?;
    let mode = modes.split(['[', ']']).nth(1)?;
    let fix = format!("write madvise to {PATH}; direct I/O then takes less CPU");
    Some(Finding::ok("huge pages", mode).but_if(mode == "never", Note, fix))
}
