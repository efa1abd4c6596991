//! Why settings were refused, and where the refused value came from.

use std::collections::BTreeMap;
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

#[derive(Clone, Debug)]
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

impl Origin {
    /// How a message names the setting `key` that came from here.
    pub fn place(&self, key: &str) -> String {
        match self {
            Origin::Variable(_) | Origin::Flag(_) => self.to_string(),
            _ => format!("{self}: {key}"),
        }
    }
}

/// The source that set each key last. Keys that have their defaults are not here.
#[derive(Clone, Debug, Default)]
pub struct Origins(BTreeMap<&'static str, Origin>);

/// Settings with the same values are the same, wherever they were written.
impl PartialEq for Origins {
    fn eq(&self, _: &Origins) -> bool {
        true
    }
}

impl Origins {
    pub(super) fn record(&mut self, key: &'static str, origin: &Origin) {
        self.0.insert(key, origin.clone());
    }

    /// Where `key` was set, if it was: a file's line, a variable or a flag.
    pub fn find(&self, key: &str) -> Option<String> {
        self.0.get(key).map(|origin| printable(&origin.place(key)))
    }

    /// As [`Origins::find`], if the source is a file.
    pub fn in_file(&self, key: &str) -> Option<String> {
        self.find(key).filter(|_| matches!(self.0[key], Origin::File { .. }))
    }

    /// Where the first of `keys` that was set is, or else the first key.
    pub fn place(&self, keys: &[&str]) -> String {
        keys.iter().find_map(|key| self.find(key)).unwrap_or_else(|| keys[0].into())
    }

    pub fn refuse(&self, keys: &[&str], problem: impl Into<String>) -> SettingsError {
        SettingsError::new(self.place(keys), problem)
    }
}
