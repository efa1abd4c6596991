//! Progress on stderr: a bar on a terminal, and otherwise one line for each step.

use std::fmt::Display;
use std::io::{self, Write};
use std::time::Duration;

use indicatif::{ProgressBar, ProgressStyle};

/// Counts a benchmark's steps. The bar clears itself when it is dropped.
pub struct Progress(ProgressBar);

impl Progress {
    pub fn new(steps: usize) -> Progress {
        let style = ProgressStyle::with_template("{elapsed:>4} [{bar:20}] {pos}/{len} {wide_msg}");
        let bar = ProgressBar::new(steps as u64)
            .with_style(style.expect("the template is valid").progress_chars("=> "));
        if !bar.is_hidden() {
            bar.enable_steady_tick(Duration::from_millis(250));
        }
        Progress(bar)
    }

    /// Starts the next step.
    pub fn step(&self, what: impl Display) {
        self.0.inc(1);
        self.note(what);
    }

    /// Says what the current step is doing now.
    pub fn note(&self, what: impl Display) {
        if self.0.is_hidden() {
            let (step, steps) = (self.0.position(), self.0.length().unwrap_or(0));
            // A closed stderr is no reason to lose the results.
            let _ = writeln!(io::stderr(), "[{step}/{steps}] {what}");
        } else {
            self.0.set_message(what.to_string());
        }
    }
}
