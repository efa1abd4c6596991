//! The settings that stay as they are while the broker runs, with values as Kafka writes them.

use super::{Settings, table};
use crate::base::types::SettingKind;

pub struct FixedSetting {
    pub key: &'static str,
    pub kind: SettingKind,
    pub help: &'static str,
    /// The configured value, if there is one.
    pub given: Option<String>,
    /// `None` if the broker computes it.
    pub default: Option<String>,
}

impl Settings {
    /// Every setting but the defaults for topics, which can change.
    pub fn fixed(&self) -> impl Iterator<Item = FixedSetting> {
        table::all().filter(|setting| setting.topic_key().is_none()).map(|setting| FixedSetting {
            key: setting.key,
            kind: setting.kind.kafka_type(),
            help: setting.help,
            given: self.given.get(setting.key).cloned(),
            default: setting.default_text().map(|text| setting.plain(&text)),
        })
    }
}
