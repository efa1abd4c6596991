//! `corelog doctor`: checks the machine, and says what to fix.

use anyhow::{Result, ensure};
use serde_json::json;

use super::output::{counted, print, print_json};
use crate::runtime::io::{IoBackend, system};
use crate::runtime::machine::{Machine, Tree};
use crate::settings::{Flags, Settings};
use crate::tools::doctor::{self, Finding, Probes, Status};

/// Check that this machine suits the broker
#[derive(clap::Args)]
#[command(after_help = "\
Give it the flags that `corelog serve` will get, as the same user. It changes nothing, and fails
only if the broker could not run.

Examples:
  corelog doctor
  corelog doctor --data-dir /mnt/nvme0 --data-dir /mnt/nvme1 --cores 2-7 --json")]
pub struct Doctor {
    #[command(flatten)]
    flags: Flags,

    /// Print the findings as JSON
    #[arg(long)]
    json: bool,
}

impl Doctor {
    pub fn run(self) -> Result<()> {
        let (settings, warnings) = Settings::load(&self.flags, std::env::vars_os())?;
        warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
        system::raise_open_file_limit();
        let machine = Machine::detect();
        let probes = Probes::run(&crate::broker::server::engine_options(&settings, &machine)?);
        let findings = doctor::examine(&Tree::host(), &machine, &probes);
        let failures = findings.iter().filter(|it| it.status == Status::Failure).count() as u64;
        let can_serve = failures == 0;
        let available = if probes.rings.is_ok() { IoBackend::IoUring } else { IoBackend::Epoll };
        let backend = probes.backend.unwrap_or(available);
        let printed = match self.json {
            true => print_json(&json!({
                "can_serve": can_serve,
                "io_backend": backend.to_string(),
                "findings": findings,
                "machine": machine,
            })),
            false => print(findings.iter().map(show).collect::<Vec<_>>().join("\n")),
        };
        ensure!(
            can_serve,
            "the broker could not run here: {} failed; apply the fix given with each",
            counted(failures, "check")
        );
        printed
    }
}

fn show(Finding { check, status, detail, fix }: &Finding) -> String {
    let status = match status {
        Status::Ok => "ok",
        Status::Note => "note",
        Status::Warning => "warning",
        Status::Failure => "FAILURE",
    };
    let fix = fix.as_ref().map(|fix| format!("\n{:23}fix: {fix}", "")).unwrap_or_default();
    format!("{status:9}{check:14}{detail}{fix}")
}
