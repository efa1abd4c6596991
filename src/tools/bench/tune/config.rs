//! The chosen settings as a TOML file, with the evidence in comments.

use super::trials::{Change, Tried};
use super::verdict::{Verdict, median};
use crate::runtime::machine::{Drive, Machine};
use crate::tools::bench::log::Tuning;

pub fn render(machine: &Machine, drive: &Drive, best: &Tuning, tried: &[Tried]) -> String {
    let mut lines = vec!["# Written by `corelog tune`, for `corelog serve --config`.".to_owned()];
    lines.extend(machine.describe().iter().map(|(label, text)| format!("# {label}: {text}")));
    lines.push(format!("# drive: {}", drive.describe()));
    for setting in Change::all_of(best) {
        lines.push(String::new());
        let trials = tried.iter().filter(|tried| tried.trial.change.key() == setting.key());
        lines.extend(trials.map(evidence));
        lines.push(match setting {
            Change::QueueDepth(_) | Change::Spin(_) => {
                format!("{} = {}", setting.key(), setting.value())
            }
            _ => format!("{} = {:?}", setting.key(), setting.value()),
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
