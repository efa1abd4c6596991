//! Why settings were refused, and where the refused value came from.

use std::fmt;
use std::path::PathBuf;

use crate::base::types::printable;

/// Why the settings were refused: the place, the cause and the remedy.
#[derive(Debug, thiserror::Error)]
#[error("{place}: {problem}")]
pub struct SettingsError {
    place: String,
    problem: String,
}

impl SettingsError {
    pub(super) fn new(place: impl ToString, problem: impl Into<String>) -> SettingsError {
        SettingsError { place: printable(&place.to_string()), problem: printable(&problem.into()) }
    }

    /// Both errors, each on its own line.
    pub(super) fn and(mut self, next: SettingsError) -> SettingsError {
        self.problem += &format!("\n{next}");
        self
    }
}

#[derive(Clone)]
pub enum Origin {
    Default,
    File { path: PathBuf, line: usize },
    Variable(String),
    Set,
    Flag(&'static str),
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Origin::Default => f.write_str("the default"),
            Origin::File { path, line } => write!(f, "{}, line {line}", path.display()),
            Origin::Variable(name) => f.write_str(name),
            Origin::Set => f.write_str("--set"),
            Origin::Flag(flag) => write!(f, "--{flag}"),
        }
    }
}
