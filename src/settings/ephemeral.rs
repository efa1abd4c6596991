//! The settings of a broker that keeps nothing.

use std::path::Path;
use std::time::Duration;

use super::properties::PEERS;
use super::{Settings, SettingsError};

const DATA_DIRS: &str = "log.dirs";
const REBALANCE_DELAY: &str = "group.initial.rebalance.delay.ms";
const JOURNAL: &str = "corelog.journal.max.bytes";
/// A temporary directory is often small, and may be in memory.
const JOURNAL_BYTES: u64 = 16 << 20;

impl Settings {
    /// Stores the data in `dir`, which is new. Refuses the settings that expect data to last.
    pub fn into_ephemeral(mut self, dir: &Path) -> Result<Settings, SettingsError> {
        let lasting = [DATA_DIRS, PEERS, "corelog.data.dirs.record"];
        if let Some(key) = lasting.iter().find(|key| self.given.contains_key(*key)) {
            let problem =
                format!("{key} is set, but --ephemeral keeps nothing; remove one of them");
            return Err(self.origins.refuse(&[key], problem));
        }
        (self.ephemeral, self.data_dirs) = (true, vec![dir.into()]);
        self.given.insert(DATA_DIRS, dir.display().to_string());
        if !self.given.contains_key(REBALANCE_DELAY) {
            self.groups.initial_rebalance_delay = Duration::ZERO;
            self.given.insert(REBALANCE_DELAY, "0".into());
        }
        let journal = *self.journal_max_bytes.get_or_insert(JOURNAL_BYTES);
        self.given.insert(JOURNAL, journal.to_string());
        Ok(self)
    }
}
