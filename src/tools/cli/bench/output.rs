//! Where a benchmark's report goes.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use crate::tools::bench::{Interrupt, Report};
use crate::tools::cli::output::{check_writable, print_json_or};

/// The flags that every benchmark has.
#[derive(clap::Args)]
pub struct Output {
    /// Print the results as JSON
    #[arg(long)]
    json: bool,
    /// Also write one self-contained web page, with plots
    #[arg(long, value_name = "FILE.html")]
    report: Option<PathBuf>,
}

impl Output {
    /// Runs `benchmark` with signals caught, and delivers its report. A page that could not be
    /// written is refused first, so that no long run is wasted.
    pub fn run(&self, benchmark: impl FnOnce(&Interrupt) -> Result<Report>) -> Result<()> {
        let interrupt = Interrupt::install()?;
        if let Some(path) = &self.report {
            check_writable(path).with_context(|| unwritable(path))?;
        }
        let report = benchmark(&interrupt)?;
        // Each form is delivered even if the other fails.
        let printed = print_json_or(self.json, &report, report.to_text());
        if let Some(path) = &self.report {
            fs::write(path, report.to_html()?).with_context(|| unwritable(path))?;
        }
        printed?;
        interrupt.check()
    }
}

fn unwritable(path: &Path) -> String {
    format!("cannot write {}; give --report a file in a writable directory", path.display())
}
