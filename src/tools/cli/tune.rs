//! `corelog tune`: measures, and writes a file of settings.

use std::fs::OpenOptions;
use std::io::Write;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use super::output::{check_writable, print_json_or};
use crate::base::types::units::parse_duration;
use crate::tools::bench::{Interrupt, tune};

/// Find the settings that suit this machine, and write them to a file
#[derive(clap::Args)]
#[command(after_help = "\
Run it on an idle machine. It works in a directory of its own, and removes that at the end.

Examples:
  corelog tune --dir /mnt/nvme0
  corelog tune --dir /mnt/nvme0 --duration 10m --output /etc/corelog.toml --force")]
pub struct Tune {
    /// A directory on the drive that will hold the data
    #[arg(long, visible_alias = "data-dir", default_value = ".")]
    dir: PathBuf,
    /// About the longest that it may take; more time gives longer and steadier runs
    #[arg(long, default_value = "2m", value_parser = parse_duration)]
    duration: Duration,
    /// The file to write, for `corelog serve --config`
    #[arg(long, short, value_name = "FILE", default_value = "corelog.toml")]
    output: PathBuf,
    /// Replace the file if it exists
    #[arg(long)]
    force: bool,
    /// Print the trials as JSON
    #[arg(long)]
    json: bool,
}

impl Tune {
    pub fn run(self) -> Result<()> {
        ensure!(!self.duration.is_zero(), "--duration is zero; give a time such as 2m");
        let (interrupt, path) = (Interrupt::install()?, self.output.display());
        let unwritable = || format!("cannot write {path}; choose another --output");
        let exists = self.output.symlink_metadata().is_ok();
        ensure!(!exists || self.force, "{path} exists; choose another --output, or add --force");
        // Find out now, and not after minutes of measuring.
        check_writable(&self.output).with_context(unwritable)?;

        let (mut report, config) = tune::run(&self.dir, self.duration, &interrupt)?;

        let mut options = OpenOptions::new();
        options.write(true).create(true).truncate(true).create_new(!self.force);
        let written = options.open(&self.output).and_then(|mut it| it.write_all(config.as_bytes()));
        written.with_context(unwritable)?;
        report.summary.push(format!("Use the settings with: corelog serve --config {path}"));
        print_json_or(self.json, &report, report.to_text())
    }
}
