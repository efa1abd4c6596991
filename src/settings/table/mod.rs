//! The one definition of every broker setting. A test compares the manual's reference with it.

mod coordinators;
mod logs;
mod node;
mod security;
mod tls;

use super::Settings;
use super::setting::{Fallback, Setting};
use crate::base::types::SettingKind;

/// In the order of the reference.
pub fn all() -> impl Iterator<Item = &'static Setting> {
    let parts =
        [node::ESSENTIALS, tls::ROWS, security::ROWS, node::ROWS, coordinators::ROWS, logs::ROWS];
    parts.into_iter().flatten()
}

/// Each setting's key, allowed values, default and meaning, for people to read.
pub fn reference() -> impl Iterator<Item = [String; 4]> {
    all().map(|setting| {
        let (default, note) = match setting.default {
            Fallback::Topic(it) => (it.readable_default(), format!(" On a topic: `{}`.", it.key)),
            Fallback::Value(default) | Fallback::Derived(default) => {
                let flag = setting.flag.map(|flag| format!(" Flag: `--{flag}`."));
                (default.to_owned(), flag.unwrap_or_default())
            }
        };
        [setting.key.into(), setting.kind.to_string(), default, format!("{}{note}", setting.help)]
    })
}

/// A setting that cannot change while the broker runs, with values as Kafka writes them.
pub struct FixedSetting {
    pub key: &'static str,
    pub kind: SettingKind,
    pub help: &'static str,
    /// A password or a key, whose `given` is always `None`.
    pub is_secret: bool,
    /// The configured value, if there is one.
    pub given: Option<String>,
    /// `None` if the broker computes it.
    pub default: Option<String>,
}

impl Settings {
    /// Every setting but the defaults for topics, which can change.
    pub fn fixed(&self) -> impl Iterator<Item = FixedSetting> {
        all().filter(|setting| setting.topic_key().is_none()).map(|setting| FixedSetting {
            key: setting.key,
            kind: setting.kind.kafka_type(),
            help: setting.help,
            is_secret: setting.is_secret(),
            given: self.given.get(setting.key).cloned(),
            default: setting.default_text().map(|text| setting.plain(&text)),
        })
    }
}
