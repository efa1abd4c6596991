//! The broker's settings: what they are, and where their values come from.
//!
//! `table` defines each setting once. Every source becomes a list of assignments, which are checked
//! and applied from the weakest to the strongest: defaults, the file, `CORELOG_*` variables,
//! `--set`, and the dedicated flags. A value is checked even if a stronger source replaces it.
//!
//! It may import from `base`, `runtime` and `storage`.

mod address;
mod assignment;
mod cluster;
mod environment;
mod file;
mod fixed;
mod flags;
mod groups;
mod kind;
mod listener;
mod names;
mod properties;
mod security;
mod table;
#[cfg(test)]
mod tests;
mod text;
mod transactions;

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::time::Duration;

pub use address::HostPort;
pub use assignment::SettingsError;
use assignment::{Assignment, Origin, Text};
pub use cluster::ClusterSettings;
use environment::Environment;
pub use fixed::FixedSetting;
pub use flags::Flags;
pub use groups::GroupSettings;
use listener::Endpoint;
pub use listener::Listener;
pub use properties::read as read_properties;
pub use security::{
    ClientAuth, Mechanism, OauthSettings, Protocol, SecuritySettings, TlsFiles, check_file_name,
};
use table::Fallback;
pub use table::reference;
pub use transactions::TransactionSettings;

use crate::base::types::{check_topic_name, is_internal};

/// The checked settings of one broker. `docs/reference/configuration.md` describes each.
///
/// `default` gives zeros, to be assigned over. A broker's defaults are [`Settings::standard`].
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Settings {
    /// At least one.
    pub data_dirs: Vec<PathBuf>,
    /// At least one, with distinct names.
    pub listeners: Vec<Listener>,
    /// Where metrics and health checks are served, if anywhere.
    pub metrics_listen: Option<HostPort>,
    pub redis_listen: Option<HostPort>,
    pub redis_topic: String,
    pub node_id: i32,
    pub cluster: ClusterSettings,
    pub security: SecuritySettings,
    pub stall_deadline: Duration,
    /// CPU ids, or `None` for all that the process may use.
    pub cores: Option<Vec<usize>>,
    /// The memory budget in bytes, or `None` to derive it from the machine.
    pub memory: Option<u64>,
    /// The cap on each data directory.
    pub data_max_bytes: Option<u64>,
    pub data_reserve_bytes: Option<u64>,
    pub allow_missing_drives: bool,
    pub data_dirs_record: Option<PathBuf>,
    /// The bound on the journals of one data directory.
    pub journal_max_bytes: u64,
    /// A run of at least this many bytes goes straight to its segment.
    pub journal_bypass_bytes: usize,
    /// `None` for one on each core.
    pub shards: Option<usize>,
    pub queue_depth: usize,
    pub spin: Duration,
    pub move_connections: bool,
    pub num_partitions: u32,
    pub auto_create_topics: bool,
    pub delete_topics: bool,
    pub socket_request_max_bytes: usize,
    pub fetch_max_bytes: usize,
    pub fetch_session_slots: usize,
    pub connections_max_idle: Duration,
    pub max_connections: usize,
    pub max_connections_per_ip: usize,
    pub max_connections_overrides: Vec<(std::net::IpAddr, usize)>,
    pub producer_id_expiration: Duration,
    pub groups: GroupSettings,
    pub transactions: TransactionSettings,
    pub retention_check_interval: Duration,
    pub cleaner_backoff: Duration,
    pub scrub_rate: u64,
    pub scrub_interval: Duration,
    /// The broker-wide defaults that were set, under their topic names, with values as Kafka
    /// writes them: plain bytes and milliseconds.
    pub topic_defaults: BTreeMap<String, String>,
    /// Each key that a source set, with its plain value.
    pub given: BTreeMap<&'static str, String>,
}

impl Settings {
    /// Those of a broker that is given none.
    pub fn standard() -> Settings {
        Settings::with(Vec::new()).expect("the table's defaults are valid")
    }

    /// Gathers the settings from `flags`, the process's `variables` and the file that they name.
    ///
    /// Also returns a warning for the variables and the Kafka properties that mean nothing here.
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
        let has_peers = (environment.assignments.iter().chain(&flagged))
            .any(|it| it.setting.key == properties::PEERS);
        let (mut assignments, mut warnings) = match config {
            Some(path) if properties::is_named_so(path) => {
                properties::parse(path, &read(path)?, has_peers)?
            }
            Some(path) => (file::parse(path, &read(path)?)?, Vec::new()),
            None => Default::default(),
        };
        warnings.extend(environment.warnings);
        assignments.extend(environment.assignments);
        assignments.extend(flagged);
        Ok((Settings::with(assignments)?, warnings))
    }

    fn with(assignments: Vec<Assignment>) -> Result<Settings, SettingsError> {
        let defaults = table::all().filter_map(|setting| match setting.default {
            Fallback::Value(value) => {
                Some(Assignment { setting, text: Text::One(value.into()), origin: Origin::Default })
            }
            Fallback::Topic { .. } | Fallback::Derived(_) => None,
        });
        let mut draft = Draft::default();
        for assignment in defaults.chain(assignments) {
            assignment.apply(&mut draft)?;
        }
        for ((_, key), millis) in draft.coarse {
            draft.settings.topic_defaults.entry(key.into()).or_insert(millis);
        }
        draft.settings.complete_cluster()?;
        let topic = &draft.settings.redis_topic;
        check_topic_name(topic)
            .map_err(|error| SettingsError::new("--redis-topic", error.to_string()))?;
        if is_internal(topic) {
            return Err(SettingsError::new(
                "--redis-topic",
                "that topic is the broker's own; choose another",
            ));
        }
        let unnamed = draft.bound.iter().filter(|it| !it.is_named);
        let unnamed: Vec<_> = unnamed.map(|it| it.name.clone()).collect();
        draft.settings.listeners = listener::pair(draft.bound, draft.advertised)?;
        draft.settings.complete_security(&unnamed)?;
        Ok(draft.settings)
    }
}

/// Settings while they are being assigned. Listeners are paired only when both halves are final.
#[derive(Default)]
struct Draft {
    settings: Settings,
    bound: Vec<Endpoint>,
    advertised: Vec<Endpoint>,
    /// Topic defaults that were given in hours or minutes, by unit and key.
    coarse: BTreeMap<(i64, &'static str), String>,
}
