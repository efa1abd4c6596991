//! What a drive can do, measured with none of the engine in between.
//!
//! Jobs touch only files that this run created, and read only blocks that it wrote.

#![allow(unsafe_code)]

mod files;
mod job;
mod offsets;
mod plan;
mod queue;
mod report;
mod ring;
mod summary;
mod threads;
mod transport;
mod worker;

use anyhow::{Result, ensure};

pub use plan::{Choices, Settings};

use super::{Interrupt, Progress, Report};
use crate::base::types::units::{format_cpu_list, format_size};
use crate::runtime::machine::Machine;
use files::Files;
use job::{FileState, Job};
use worker::{Measurement, Outcome, Task};

/// Runs the jobs in turn. After an interrupt, the report has what was measured until then.
pub fn run(settings: &Settings, interrupt: &Interrupt) -> Result<Report> {
    let machine = Machine::detect();
    let cpus = choose_cpus(settings, &machine)?;
    let (jobs, duration) = plan::plan(settings, cpus.len())?;
    let buffers = jobs.iter().map(Job::buffer_bytes).max().unwrap_or(0);
    let buffers = buffers.saturating_mul(settings.dirs.len() as u64);
    ensure!(
        buffers <= machine.available_memory() / 2,
        "{} would be in flight, which is more than half of the memory; \
         lower --block-size or --queue-depth",
        format_size(buffers)
    );
    let mut drives = Files::reserve(settings, &jobs)?;

    let needs_prewriting = jobs.iter().any(|job| job.file == FileState::Prewritten);
    let progress = Progress::new(jobs.len() + usize::from(needs_prewriting));
    if needs_prewriting {
        files::prewrite(&mut drives, settings, &jobs, &cpus, &progress, interrupt)?;
    }
    let mut measurements = Vec::new();
    for job in jobs.into_iter().take_while(|_| !interrupt.is_set()) {
        progress.step(job);
        let mut tasks = Vec::new();
        let mut cpus = cpus.iter().cycle();
        for files in &drives {
            for (target, &cpu) in files.open(&job)?.into_iter().zip(&mut cpus) {
                let rate = settings.rate().map(|rate| rate / job.cores as f64);
                let wraps = job.file == FileState::Prewritten;
                tasks.push(Task { job, target, cpu, duration, rate, wraps });
            }
        }
        let outcomes = worker::run_together(tasks, interrupt)?;
        for (files, outcomes) in drives.iter().zip(outcomes.chunks(job.cores)) {
            let (dir, file_size) = (files.dir.clone(), files.size);
            measurements.push(Measurement { job, dir, file_size, outcome: Outcome::sum(outcomes) });
        }
    }
    if measurements.is_empty() {
        interrupt.check()?;
    }
    let mut report = report::build(settings, &cpus, duration, &measurements);
    if !*worker::HAS_IO_URING {
        let note = "io_uring is blocked, so each operation in flight had its own thread.";
        report.summary.push(note.into());
    }
    Ok(report)
}

fn choose_cpus(settings: &Settings, machine: &Machine) -> Result<Vec<usize>> {
    let allowed = &machine.allowed_cpus;
    let Some(cpus) = &settings.cores else { return Ok(machine.default_cores()) };
    ensure!(
        cpus.iter().all(|cpu| allowed.contains(cpu)),
        "--cores names {}, but this process may use only CPUs {}; choose among those",
        format_cpu_list(cpus),
        format_cpu_list(allowed)
    );
    Ok(cpus.clone())
}
