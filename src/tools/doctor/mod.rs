//! Whether the broker can run here, and what would make it faster.
//!
//! [`Probes`] test what cannot be read from a file. The checks depend only on those and on `/sys`
//! and `/proc`, so tests give them made-up machines. Nothing is changed. A finding is a failure
//! only if the broker would not start.

mod finding;
mod interrupts;
mod probes;
mod processors;
mod storage;
mod system;
#[cfg(test)]
mod tests;

pub use finding::{Finding, Status};
pub use probes::Probes;

use crate::runtime::machine::{Drive, Machine, Tree};

pub fn examine(tree: &Tree, machine: &Machine, probes: &Probes) -> Vec<Finding> {
    let mut findings = system::check(tree, machine, probes);
    findings.extend(processors::check(machine, &probes.cores));
    let mut devices = Vec::new();
    for directory in &probes.directories {
        let drive = Drive::read(tree, &directory.path);
        findings.extend(storage::check_directory(directory, &drive));
        for device in drive.devices {
            if !devices.contains(&device) {
                devices.push(device);
            }
        }
    }
    for device in &devices {
        findings.extend(storage::check_device(device, machine, &probes.cores));
        findings.extend(interrupts::check_drive(tree, device, &probes.cores));
    }
    findings.extend(interrupts::check_network(tree, machine));
    findings
}
