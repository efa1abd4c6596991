//! A value for a setting, still as text, with where it came from so that an error can point there.

use std::fmt;
use std::path::PathBuf;

use super::Draft;
use super::table::Setting;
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

pub struct Assignment {
    pub setting: &'static Setting,
    pub text: Text,
    pub origin: Origin,
}

pub enum Origin {
    Default,
    File { path: PathBuf, line: usize },
    Variable(String),
    Set,
    Flag(&'static str),
}

pub enum Text {
    /// One value, or a list with commas.
    One(String),
    /// A TOML array.
    Many(Vec<String>),
    /// Paths from flags, which may hold commas and need not be UTF-8.
    Paths(Vec<PathBuf>),
}

impl Assignment {
    pub(super) fn apply(&self, draft: &mut Draft) -> Result<(), SettingsError> {
        if !matches!(self.origin, Origin::Default) {
            draft.settings.given.insert(self.setting.key, self.setting.plain(&self.text));
        }
        self.setting.assign(&self.text, draft).map_err(|problem| match self.origin {
            Origin::Variable(_) | Origin::Flag(_) => SettingsError::new(&self.origin, problem),
            _ => SettingsError::new(format!("{}: {}", self.origin, self.setting.key), problem),
        })
    }
}

/// Refuses two spellings of one setting in a source where neither clearly comes last.
pub fn refuse_repeats(assignments: &[Assignment]) -> Result<(), SettingsError> {
    for (index, Assignment { setting, origin, .. }) in assignments.iter().enumerate() {
        if let Some(first) = assignments[..index].iter().find(|a| a.setting.key == setting.key) {
            let problem = format!("{} is already set by {}; remove one", setting.key, first.origin);
            return Err(SettingsError::new(origin, problem));
        }
    }
    Ok(())
}

impl Text {
    pub fn single(&self) -> Result<&str, String> {
        match self {
            Text::One(text) => Ok(text.trim()),
            _ => Err("this takes one value, not a list".to_owned()),
        }
    }

    pub fn items(&self) -> Vec<&str> {
        match self {
            Text::One(text) => text.split(',').map(str::trim).filter(|s| !s.is_empty()).collect(),
            Text::Many(items) => items.iter().map(|item| item.trim()).collect(),
            Text::Paths(paths) => paths.iter().filter_map(|path| path.to_str()).collect(),
        }
    }

    pub fn paths(&self) -> Vec<PathBuf> {
        match self {
            Text::Paths(paths) => paths.clone(),
            _ => self.items().into_iter().map(PathBuf::from).collect(),
        }
    }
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
