//! Finding better settings than the defaults, by short runs of the engine's workloads.
//!
//! Each trial compares one change with the best settings so far, in alternating runs. The default
//! stays unless the change wins beyond noise.

mod trials;
mod verdict;

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::Result;

use super::log::{Tuning, measure};
use super::{Interrupt, Progress, Report, Row};
use crate::runtime::machine::{Drive, Machine};
use trials::{Change, Tried};
use verdict::{PAIRS, Verdict, median};

const SHORTEST_RUN: Duration = Duration::from_millis(50);
const LONGEST_RUN: Duration = Duration::from_secs(10);

/// Tunes for the drive of `dir` within about `budget`. Returns a report, and a file of settings.
pub fn run(dir: &Path, budget: Duration, interrupt: &Interrupt) -> Result<(Report, String)> {
    let (machine, drive, start) = (Machine::detect(), Drive::detect(dir), Instant::now());
    let defaults = Tuning::of_broker(&machine, machine.default_cores());
    let trials = trials::plan(&machine, &drive, &defaults);
    let (progress, count) = (Progress::new(trials.len()), trials.len());
    let (mut best, mut tried, mut last_pair) = (defaults.clone(), Vec::new(), Duration::ZERO);
    for trial in trials {
        let (key, changed) = (trial.change.key(), trial.change.apply(&best));
        progress.step(format!("{key} = {}", trial.change.value_in(&changed)));
        // Starting, warming up and cleaning up take about as long again as a run.
        let runs = ((count - tried.len()) * PAIRS * 2) as u32;
        let length = budget.saturating_sub(start.elapsed()) / (2 * runs);
        let length = length.clamp(SHORTEST_RUN, LONGEST_RUN);
        let score = |tuning: &Tuning| -> Result<f64> {
            Ok(trial.score(&measure(&trial.job(&machine, tuning, length), dir, interrupt)?))
        };
        let mut gains = Vec::new();
        while Verdict::of(&gains) == Verdict::Undecided && start.elapsed() + last_pair < budget {
            let began = Instant::now();
            gains.push(if gains.len() % 2 == 0 {
                score(&changed)? / score(&best)?
            } else {
                score(&best)?.recip() * score(&changed)?
            });
            last_pair = began.elapsed();
        }
        let against = trial.change.value_in(&best);
        if Verdict::of(&gains) == Verdict::Adopted {
            best = changed;
        }
        tried.push(Tried { trial, against, gains });
    }
    Ok((report(dir, &tried, &best), config_file(&machine, &drive, &best, &tried)))
}

fn report(dir: &Path, tried: &[Tried], best: &Tuning) -> Report {
    let row = |tried: &Tried| {
        Row::default()
            .with("setting", "setting", tried.trial.change.key())
            .with("value", "tried", tried.trial.change.value())
            .with("against", "against", tried.against.clone())
            .with("measure", "by", tried.trial.describe())
            .with("pairs", "pairs", tried.gains.len())
            .with("median_gain", "gain", median(&tried.gains))
            .shown("verdict", Verdict::of(&tried.gains).describe())
            .detail("verdict", serde_json::json!(Verdict::of(&tried.gains)))
            .detail("gains", serde_json::Value::from(tried.gains.clone()))
    };
    let mut report = Report::new("corelog tune", &[dir.into()]);
    let chosen = Change::all_of(best).into_iter();
    report.parameters =
        chosen.fold(Row::default(), |row, it| row.with(it.key(), it.key(), it.value()));
    report.results = tried.iter().map(row).collect();
    if tried.iter().any(|tried| Verdict::of(&tried.gains) == Verdict::Undecided) {
        report.summary.push("Time ran out before every trial ended; raise --duration.".into());
    }
    report
}

/// The chosen settings as a TOML file, with the evidence in comments.
fn config_file(machine: &Machine, drive: &Drive, best: &Tuning, tried: &[Tried]) -> String {
    let mut lines = vec!["# Written by `corelog tune`, for `corelog serve --config`.".to_owned()];
    lines.extend(machine.describe().iter().map(|(label, text)| format!("# {label}: {text}")));
    lines.push(format!("# drive: {}", drive.describe()));
    for setting in Change::all_of(best) {
        lines.push(String::new());
        let trials = tried.iter().filter(|tried| tried.trial.change.key() == setting.key());
        lines.extend(trials.map(evidence));
        let (key, value) = (setting.key(), setting.value());
        lines.push(match setting {
            Change::QueueDepth(_) | Change::Spin(_) => format!("{key} = {value}"),
            Change::Bypass(None) => format!("# {key} is not set, so it follows the drive's speed"),
            Change::Cores(_) | Change::Bypass(_) => format!("{key} = {value:?}"),
        });
    }
    lines.join("\n") + "\n"
}

fn evidence(Tried { trial, against, gains }: &Tried) -> String {
    let verdict = Verdict::of(gains).describe();
    let outcome = format!("# {} against {against}: {verdict}", trial.change.value());
    if !median(gains).is_finite() {
        return outcome;
    }
    format!("{outcome} ({:.2} times as good, by the {})", median(gains), trial.describe())
}
