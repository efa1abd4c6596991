//! Whether the broker can run here, and what would make it faster.
//!
//! [`Probes`] try what cannot be read. The checks are functions of those and of `/sys` and `/proc`,
//! so tests give them made-up machines. Nothing is changed. A finding is a failure only if the
//! broker would not start.

mod interrupts;
mod probes;
mod processors;
mod storage;
mod system;
#[cfg(test)]
mod tests;

use serde::Serialize;

pub use probes::Probes;

use crate::runtime::machine::{Drive, Machine, Tree};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    Ok,
    /// Worth knowing, and often right as it is.
    Note,
    /// The broker runs, but slower or with less room than it could.
    Warning,
    Failure,
}

#[derive(Debug, Serialize)]
pub struct Finding {
    #[serde(serialize_with = "snake_case")]
    pub check: &'static str,
    pub status: Status,
    pub detail: String,
    /// There is one unless the status is `Ok`.
    pub fix: Option<String>,
}

fn snake_case<S: serde::Serializer>(name: &str, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(&name.to_lowercase().replace('/', "").replace(' ', "_"))
}

impl Finding {
    fn ok(check: &'static str, detail: impl Into<String>) -> Finding {
        Finding { check, status: Status::Ok, detail: detail.into(), fix: None }
    }

    fn but(self, status: Status, fix: impl Into<String>) -> Finding {
        Finding { status, fix: Some(fix.into()), ..self }
    }

    fn but_if(self, is_so: bool, status: Status, fix: impl Into<String>) -> Finding {
        if is_so { self.but(status, fix) } else { self }
    }
}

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
