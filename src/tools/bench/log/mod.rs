//! The engine alone: durable appends and reads through its public API, with no network.
//!
//! Every job gets a new engine in a new directory. A batch is one record, so that the figures show
//! the engine's work and not that of encoding records.

mod appends;
mod job;
mod load;
mod readers;
mod results;
mod run;
mod window;

use std::path::Path;

use anyhow::Result;

pub use job::{Job, Tuning, Workload};
pub use run::{Outcome, measure};

use super::{Interrupt, Progress, Report};

/// Runs the jobs in turn.
pub fn run(jobs: &[Job], dir: &Path, interrupt: &Interrupt) -> Result<Report> {
    let progress = Progress::new(jobs.len());
    let outcomes = jobs.iter().map(|job| {
        progress.step(job);
        measure(job, dir, interrupt)
    });
    Ok(results::report(&outcomes.collect::<Result<Vec<_>>>()?, dir))
}
