//! Questions and progress bars. Both need a terminal, and go to stderr.

use std::io::{self, IsTerminal, Write};

use anyhow::{Result, anyhow, bail, ensure};
use indicatif::{ProgressBar, ProgressStyle};

use super::output::print;

/// Fails unless the operator agrees to `act`, or has done so with `--yes`.
pub fn ask(yes: bool, question: &str, act: &str) -> Result<()> {
    if yes {
        return Ok(());
    }
    if !io::stdin().is_terminal() {
        bail!("nothing was changed, as there is no terminal to ask on; add --yes to {act}");
    }
    write!(io::stderr(), "{question} [y/N] ")?;
    let mut answer = String::new();
    io::stdin().read_line(&mut answer)?;
    let agreed = ["y", "yes"].contains(&answer.trim().to_lowercase().as_str());
    ensure!(agreed, "nothing was changed; answer y to {act}");
    Ok(())
}

/// Shows what a command is about to do. With `json`, it goes to stderr, and only if `will_ask`.
///
/// A closed pipe is an error here, because a quiet exit would look as if the change had been made.
pub fn show_plan(lines: Vec<String>, json: bool, will_ask: bool, done: &str) -> Result<()> {
    let mut lines = lines.into_iter();
    match json {
        false => lines.try_for_each(print).map_err(|e| anyhow!("{e}; nothing was {done}")),
        true if will_ask => Ok(lines.try_for_each(|it| writeln!(io::stderr(), "{it}"))?),
        true => Ok(()),
    }
}

/// For a question that the operator may decline while the rest of the command goes on.
pub fn agrees(yes: bool, question: &str) -> bool {
    ask(yes, question, "").is_ok()
}

/// Shows a bar on a terminal while `work` runs, which reports its bytes so far and in all.
pub fn with_progress<T>(what: &'static str, work: impl FnOnce(&dyn Fn(u64, u64)) -> T) -> T {
    let template = "{msg} [{bar:30}] {bytes}/{total_bytes}, {eta} left";
    let style = ProgressStyle::with_template(template).expect("the template is valid");
    let bar = ProgressBar::new(0).with_style(style.progress_chars("=> ")).with_message(what);
    bar.tick();
    let outcome = work(&|done, total| {
        bar.set_length(total);
        bar.set_position(done);
    });
    bar.finish_and_clear();
    outcome
}
