//! Each data directory, and the devices under it.

use super::Finding;
use super::Status::{Failure, Note, Warning};
use super::probes::{Directory, Storage};
use crate::base::types::units::{format_cpu_list, format_size};
use crate::runtime::machine::{Device, Drive, Machine};

pub fn check_directory(directory: &Directory, drive: &Drive) -> Vec<Finding> {
    let dir = directory.path.display();
    let mut findings = vec![direct_io(directory, drive), file_system(drive)];
    findings.extend(directory.free_bytes.map(|free| {
        let [shown, journal] = [free, directory.journal_bytes].map(format_size);
        Finding::ok("space", format!("{dir}: {shown} free; journals grow to {journal}")).but_if(
            free < 2 * directory.journal_bytes,
            Warning,
            "free some space, or lower corelog.journal.max.bytes",
        )
    }));
    findings
}

fn direct_io(directory: &Directory, drive: &Drive) -> Finding {
    let about = |text: &str| Finding::ok("direct I/O", format!("{}: {text}", drive.dir.display()));
    let sector = drive.devices.iter().filter_map(|device| device.logical_block_bytes).max();
    match &directory.storage {
        Ok(Storage::Direct) => {
            let sector = sector.map(|bytes| format!(" on sectors of {}", format_size(bytes)));
            about(&format!("works, in blocks of 4KiB{}", sector.unwrap_or_default()))
        }
        Ok(Storage::Coarse) => about("the sectors are larger than 4KiB")
            .but(Failure, "format the drive with sectors of 4KiB or 512B"),
        Ok(Storage::Cached) => about("not reported, so a sync follows each write")
            .but(Warning, "for more speed, choose a --data-dir on ext4 or XFS"),
        Ok(Storage::InMemory) => about("in memory, where nothing is durable")
            .but(Failure, "choose a --data-dir on ext4 or XFS, or use --ephemeral for a test"),
        Err(error) if error.raw_os_error() == Some(libc::EOPNOTSUPP) => {
            about("cannot be tried without creating a file")
                .but(Warning, "choose a --data-dir on ext4 or XFS, or let `corelog serve` try")
        }
        Err(error) => about(&format!("cannot create a file: {error}"))
            .but(Failure, "choose a --data-dir that is a directory in which this user can write"),
    }
}

fn file_system(drive: &Drive) -> Finding {
    let finding =
        Finding::ok("file system", format!("{}: {}", drive.dir.display(), drive.describe()));
    if let Some(option) = drive.option_that_skips_syncs() {
        let fix = format!("mount it without {option}, or a power cut can lose acknowledged data");
        return finding.but(Warning, fix);
    }
    let is_known = matches!(drive.file_system.as_deref(), Some("ext4" | "xfs"));
    finding.but_if(!is_known, Warning, "use ext4 or XFS; in a container, mount a volume")
}

pub fn check_device(device: &Device, machine: &Machine, cores: &[usize]) -> [Finding; 2] {
    [write_cache(device), numa(device, machine, cores)]
}

fn write_cache(device: &Device) -> Finding {
    let about = |text: &str| Finding::ok("write cache", format!("{}: {text}", device.name));
    match (device.write_cache, device.fua) {
        (None, _) => about("not reported"),
        (Some(false), _) => about("none that is volatile, so a durable write needs no flush"),
        (Some(true), Some(true)) => about("volatile, and durable writes pass it with FUA"),
        (Some(true), _) => about("volatile and without FUA, so each durable write flushes it")
            .but(Note, "for lower latency, use a drive with power-loss protection"),
    }
}

fn numa(device: &Device, machine: &Machine, cores: &[usize]) -> Finding {
    let about = |text: String| Finding::ok("NUMA", format!("{}: {text}", device.name));
    let Some(node) = device.numa_node else { return about("not tied to a node".into()) };
    let is_remote =
        |cpu: &usize| machine.cpu(*cpu).and_then(|it| it.numa_node).is_some_and(|it| it != node);
    let remote: Vec<_> = cores.iter().copied().filter(is_remote).collect();
    if remote.is_empty() {
        return about(format!("on node {node}, with all the cores"));
    }
    let mut local = machine.physical_cores();
    local.retain(|cpu| !is_remote(cpu));
    let fix = match &local[..] {
        [] => format!("let the process use CPUs of node {node}"),
        _ => format!("if this is the only drive, choose --cores from {}", format_cpu_list(&local)),
    };
    let status = if remote.len() == cores.len() { Warning } else { Note };
    about(format!("on node {node}, but cores {} are not", format_cpu_list(&remote)))
        .but(status, fix)
}
