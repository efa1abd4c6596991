//! The broker's settings: what they are, and where their values come from.
//!
//! `table` defines each setting once. Every source becomes a list of assignments, which are checked
//! and applied from the lowest precedence to the highest: defaults, the file, `KAFKA_*`
//! variables in the container image, `CORELOG_*` variables, `--set`, and the dedicated flags. A
//! value is checked even if a later one replaces it. `builder` then checks the rules that span
//! several settings.
//!
//! It may import from `base`, `runtime` and `storage`.

mod address;
mod assignment;
mod builder;
mod cluster;
mod environment;
mod ephemeral;
mod error;
mod file;
mod flags;
mod group;
pub mod java_regex;
mod kind;
mod listener;
mod names;
mod node_id;
mod principal_rules;
mod properties;
mod secret;
mod security;
mod security_rules;
mod setting;
mod share;
mod table;
#[cfg(test)]
mod tests;
mod text;
mod tier;
mod tls;
mod values;

use std::ffi::OsString;
use std::path::Path;

pub use address::HostPort;
use assignment::Assignment;
use builder::Builder;
pub use cluster::ClusterSettings;
use environment::Environment;
use error::Origin;
pub use error::SettingsError;
pub use flags::Flags;
pub use group::{GROUP_SETTINGS, GroupSetting};
pub use listener::Listener;
pub use principal_rules::PrincipalRules;
pub use properties::read as read_properties;
pub use secret::Secret;
pub use security::{
    AuditLevel, ClientAuth, KeySet, Mechanism, OauthSettings, Protocol, SecuritySettings,
    check_file_name,
};
pub use share::{ShareSettings, StartPoint};
pub use table::{FixedSetting, reference};
pub use tier::{TierSettings, TierUrl};
pub use tls::{
    Content, Input, Passwords, StoreSettings, TlsFiles, TlsInputs, check_store_type,
    checks_host_names,
};
pub use values::{GroupSettings, Settings, TransactionSettings};

impl Settings {
    /// The settings of a broker for which nothing is configured.
    pub fn standard() -> Settings {
        Settings::with(Vec::new()).expect("the table's defaults are valid").0
    }

    /// Gathers the settings from `flags`, the process's `variables` and the file that they name.
    ///
    /// Also returns a warning for the variables and the settings that have no effect here.
    pub fn load(
        flags: &Flags,
        variables: impl IntoIterator<Item = (OsString, OsString)>,
    ) -> Result<(Settings, Vec<String>), SettingsError> {
        Settings::load_with(flags, variables, text::read)
    }

    /// As [`Settings::load`], with `read` to give the file's contents.
    pub fn load_with(
        flags: &Flags,
        variables: impl IntoIterator<Item = (OsString, OsString)>,
        read: impl FnOnce(&Path) -> Result<Vec<u8>, SettingsError>,
    ) -> Result<(Settings, Vec<String>), SettingsError> {
        let environment = Environment::read(variables)?;
        let config = flags.config.as_ref().or(environment.config.as_ref());
        let flagged = flags.assignments()?;
        let is_peers = |it: &Assignment| it.setting.key == properties::PEERS;
        let has_peers = environment.assignments.iter().chain(&flagged).any(is_peers);
        let (mut assignments, mut warnings) = match config {
            Some(path) if properties::is_properties_file(path) => {
                properties::parse(path, &read(path)?, has_peers)?
            }
            Some(path) => (file::parse(path, &read(path)?)?, Vec::new()),
            None => Default::default(),
        };
        let has_peers = has_peers || assignments.iter().any(is_peers);
        let (kafkas, skipped) = properties::variables::parse(&environment.kafka, has_peers)?;
        warnings.extend(skipped.into_iter().chain(environment.warnings));
        assignments.extend([kafkas, environment.assignments, flagged].into_iter().flatten());
        assignments.iter_mut().try_for_each(node_id::resolve)?;
        let (settings, without_effect) = Settings::with(assignments)?;
        warnings.extend(without_effect);
        Ok((settings, warnings))
    }

    fn with(assignments: Vec<Assignment>) -> Result<(Settings, Vec<String>), SettingsError> {
        let defaults = table::all().filter_map(|setting| {
            Some(Assignment { setting, text: setting.default_text()?, origin: Origin::Default })
        });
        let mut builder = Builder::default();
        defaults.chain(assignments).try_for_each(|assignment| assignment.apply(&mut builder))?;
        builder.finish()
    }
}
