//! The checks, on made-up servers.

use std::io;

use super::probes::{Directory, Storage};
use super::*;
use crate::base::types::units::{GIB, KIB, MIB};
use crate::runtime::io::IoBackend;
use crate::runtime::machine::fixture::Fixture;

/// Two sockets of 4 cores with SMT. The drive and the card are on the first, as are the cores.
fn healthy() -> (Fixture, Probes) {
    let host = Fixture::server(2, 4, 2);
    host.nvme(0, 0);
    host.mount("259:0 / / rw - xfs /dev/nvme0n1 rw");
    host.write("/sys/devices/pci0000:00/0000:09:00.0/numa_node", "0");
    host.write("/sys/class/net/eth0/operstate", "up");
    host.write("/sys/class/net/lo/operstate", "unknown");
    host.link("/sys/class/net/eth0/device", "/sys/devices/pci0000:00/0000:09:00.0");
    route(&host, 0, [0, 1, 2, 3]);
    route(&host, 9, [0, 1, 2, 3]);
    let directory = Directory {
        path: "/data".into(),
        storage: Ok(Storage::Direct),
        free_bytes: None,
        journal_bytes: GIB,
    };
    let probes = Probes {
        cores: vec![1, 2, 3],
        shards: 3,
        memory: GIB,
        refusal: None,
        backend: None,
        rings: Ok(()),
        locked_memory_limit: 8 * MIB,
        open_file_limit: 1 << 20,
        directories: vec![directory],
    };
    (host, probes)
}

/// Sends the four interrupts of the card in `slot` to these CPUs.
fn route(host: &Fixture, slot: usize, cpus: [usize; 4]) {
    for (irq, cpu) in (100 + 10 * slot..).zip(cpus) {
        host.write(&format!("/sys/devices/pci0000:00/0000:0{slot}:00.0/msi_irqs/{irq}"), "msix");
        host.write(&format!("/proc/irq/{irq}/effective_affinity_list"), &cpu.to_string());
    }
}

/// The findings that are not `Ok` must be these, each with these words in its fix.
#[track_caller]
fn assert_finds(host: &Fixture, probes: &Probes, expected: &[(&str, Status, &str)]) {
    let mut findings = examine(&host.tree(), &host.machine(), probes);
    findings.retain(|finding| finding.status != Status::Ok);
    assert_eq!(findings.len(), expected.len(), "{findings:#?}");
    for (finding, &(check, status, fix)) in findings.iter().zip(expected) {
        assert_eq!((finding.check, finding.status), (check, status));
        assert!(finding.fix.as_ref().unwrap().contains(fix), "{finding:?}");
    }
}

#[test]
fn a_well_set_up_server_has_nothing_to_fix() {
    let (host, probes) = healthy();

    assert_finds(&host, &probes, &[]);
}

#[test]
fn a_refused_ring_is_traced_to_its_cause() {
    let (host, mut probes) = healthy();
    probes.rings = Err(io::Error::from_raw_os_error(libc::EPERM));
    for (sysctl, fix) in [("0", "seccomp"), ("1", "io_uring_group"), ("2", "io_uring_disabled=0")] {
        host.write("/proc/sys/kernel/io_uring_disabled", sysctl);
        assert_finds(&host, &probes, &[("io_uring", Status::Warning, fix)]);
    }

    probes.backend = Some(IoBackend::IoUring);
    probes.rings = Err(io::Error::from_raw_os_error(libc::ENOMEM));
    probes.locked_memory_limit = 64 * KIB;
    let memlock = ("memlock", Status::Failure, "ulimit -l 8192");
    assert_finds(&host, &probes, &[("io_uring", Status::Failure, "memlock"), memlock]);
}

#[test]
fn an_old_kernel_is_only_a_warning() {
    let (host, probes) = healthy();
    host.write("/proc/sys/kernel/osrelease", "5.14.0-427.el9.x86_64");

    assert_finds(&host, &probes, &[("kernel", Status::Warning, "5.15")]);
}

#[test]
fn tight_limits_are_warnings() {
    let (host, mut probes) = healthy();
    host.write("/sys/fs/cgroup/memory.max", &(GIB / 2).to_string());
    host.write("/sys/fs/cgroup/cpu.max", "200000 100000");
    probes.open_file_limit = 1024;

    let expected = [("open files", "LimitNOFILE"), ("memory", "--memory"), ("cores", "quota")];
    assert_finds(&host, &probes, &expected.map(|(check, fix)| (check, Status::Warning, fix)));
}

#[test]
fn slow_shared_and_remote_cores_are_named() {
    let (host, mut probes) = healthy();
    host.write("/sys/devices/system/cpu/cpu5/cpufreq/scaling_governor", "powersave");
    probes.cores = vec![4, 5, 12];

    let expected = [("governor", "cpupower -c 5 "), ("SMT", "--cores 4-5,"), ("NUMA", "from 0-3")];
    assert_finds(&host, &probes, &expected.map(|(check, fix)| (check, Status::Warning, fix)));
}

#[test]
fn interrupts_on_one_cpu_or_on_the_far_node_are_warnings() {
    let (host, probes) = healthy();
    route(&host, 0, [0; 4]);
    route(&host, 9, [4, 5, 6, 7]);

    let expected = [("drive IRQs", "managed_irq"), ("network IRQs", "CPUs 0-3,8-11,")];
    assert_finds(&host, &probes, &expected.map(|(check, fix)| (check, Status::Warning, fix)));
}

#[test]
fn a_directory_in_memory_is_a_failure() {
    let (host, mut probes) = healthy();
    host.mount("0:30 / / rw - tmpfs tmpfs rw");
    probes.directories[0].storage = Ok(Storage::InMemory);

    let direct = ("direct I/O", Status::Failure, "ext4 or XFS");
    assert_finds(&host, &probes, &[direct, ("file system", Status::Warning, "ext4 or XFS")]);
}

#[test]
fn a_file_system_without_direct_io_is_only_a_warning() {
    let (host, mut probes) = healthy();
    probes.directories[0].storage = Ok(Storage::Cached);

    assert_finds(&host, &probes, &[("direct I/O", Status::Warning, "for more speed")]);
}
