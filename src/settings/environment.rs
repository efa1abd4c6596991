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
use super::properties::variables;
use crate::base::types::printable;

const CONFIG: &str = "CORELOG_CONFIG";
/// The container image sets it.
const READS_KAFKA: &str = "CORELOG_KAFKA_VARIABLES";
const MAY_BE_EMPTY: &str = "_SSL_ENDPOINT_IDENTIFICATION_ALGORITHM";
/// Variables that the `corelog` command reads, but that are not settings.
const NOT_SETTINGS: &[&str] = &[
    CONFIG,
    READS_KAFKA,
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
    /// The `KAFKA_*` variables by name, if they apply.
    pub kafka: Vec<(String, OsString)>,
    reads_kafka: bool,
}

impl Environment {
    /// Picks out corelog's variables. An empty one counts as not set, except [`MAY_BE_EMPTY`].
    pub fn read(
        variables: impl IntoIterator<Item = (OsString, OsString)>,
    ) -> Result<Environment, SettingsError> {
        let mut environment = Environment::default();
        for (name, value) in variables {
            let name = name.to_string_lossy();
            if value.is_empty() && !name.ends_with(MAY_BE_EMPTY) {
                continue;
            }
            if name.starts_with(VARIABLE_PREFIX) {
                environment.take(&name, value)?;
            } else if name.starts_with(variables::PREFIX) {
                environment.kafka.push((name.into(), value));
            }
        }
        environment.kafka.retain(|_| environment.reads_kafka);
        environment.kafka.sort();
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
        } else if name == READS_KAFKA {
            let switch = value.to_string_lossy().to_ascii_lowercase().parse();
            self.reads_kafka =
                switch.map_err(|_| SettingsError::new(name, "write true or false"))?;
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
