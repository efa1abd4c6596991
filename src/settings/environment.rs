//! Settings from `CORELOG_*` variables.
//!
//! Other programs set such variables too. An unknown name is therefore refused only if it looks
//! like a typo of a known one, and otherwise causes a warning.

use std::ffi::OsString;
use std::path::PathBuf;

use super::assignment::{Assignment, refuse_repeats};
use super::error::{Origin, SettingsError};
use super::kind::Text;
use super::names::{self, VARIABLE_PREFIX};
use crate::base::types::printable;

const CONFIG: &str = "CORELOG_CONFIG";
/// Variables that the `corelog` command reads, but that are not settings.
const NOT_SETTINGS: &[&str] = &[
    CONFIG,
    "CORELOG_BOOTSTRAP",
    "CORELOG_COMMAND_CONFIG",
    "CORELOG_LOG",
    "CORELOG_LOG_FORMAT",
    "CORELOG_PASSWORD",
];

#[derive(Default)]
pub struct Environment {
    pub config: Option<PathBuf>,
    pub assignments: Vec<Assignment>,
    pub warnings: Vec<String>,
}

impl Environment {
    /// Picks out corelog's variables. An empty one counts as not set.
    pub fn read(
        variables: impl IntoIterator<Item = (OsString, OsString)>,
    ) -> Result<Environment, SettingsError> {
        let mut environment = Environment::default();
        for (name, value) in variables {
            let name = name.to_string_lossy();
            if name.starts_with(VARIABLE_PREFIX) && !value.is_empty() {
                environment.take(&name, value)?;
            }
        }
        refuse_repeats(&environment.assignments)?;
        Ok(environment)
    }

    fn take(&mut self, name: &str, value: OsString) -> Result<(), SettingsError> {
        if let Some(setting) = names::exact(name) {
            let text = value
                .into_string()
                .map_err(|_| SettingsError::new(name, "the value is not UTF-8; set it again"))?;
            let origin = Origin::Variable(name.to_owned());
            self.assignments.push(Assignment { setting, text: Text::One(text), origin });
        } else if name == CONFIG {
            self.config = Some(value.into());
        } else if !NOT_SETTINGS.contains(&name) && !is_service_link(name) {
            if let Some(meant) = likely_meant(name) {
                let problem = format!("this is not a setting; the nearest is {meant}");
                return Err(SettingsError::new(name, problem));
            }
            self.warnings.push(format!("{} is not a setting, and is ignored", printable(name)));
        }
        Ok(())
    }
}

/// Kubernetes sets `CORELOG_PORT_9092_TCP`, `CORELOG_SERVICE_HOST` and the like for a service named
/// `corelog`, and `CORELOG_0_PORT` for one named `corelog-0`.
fn is_service_link(name: &str) -> bool {
    name.split('_').any(|word| word == "PORT" || word == "SERVICE")
}

fn likely_meant(name: &str) -> Option<String> {
    let edits_allowed = (1 + (name.len() - VARIABLE_PREFIX.len()) / 6).min(3);
    let topic_names = names::spellings().filter_map(|(_, s)| Some((s.topic_key()?, s.key)));
    let right_names = names::spellings().map(|(name, _)| name).chain(NOT_SETTINGS.iter().copied());
    right_names
        .map(|name| (name, name))
        .chain(topic_names)
        .map(|(like, meant)| (strsim::damerau_levenshtein(&names::variable(like), name), meant))
        .min()
        .filter(|&(edits, _)| edits <= edits_allowed)
        .map(|(_, meant)| names::variable(meant))
}
