//! The settings that stay as they are while the broker runs, with values as Kafka writes them.

use super::Settings;
use super::assignment::Text;
use super::kind::Kind;
use super::table::{self, Fallback, Setting};
use crate::base::types::{SettingKind, TOPIC_SETTINGS};

pub struct FixedSetting {
    pub key: &'static str,
    pub kind: SettingKind,
    pub help: &'static str,
    /// What the strongest source said, if any did.
    pub given: Option<String>,
    /// `None` if the broker works it out.
    pub default: Option<String>,
}

impl Settings {
    /// Every setting but the defaults for topics, which can change.
    pub fn fixed(&self) -> impl Iterator<Item = FixedSetting> {
        let is_default = |key| TOPIC_SETTINGS.iter().any(|topic| topic.broker_key == key);
        table::all().filter(move |setting| !is_default(setting.key)).map(|setting| FixedSetting {
            key: setting.key,
            kind: setting.plain_kind(),
            help: setting.help,
            given: self.given.get(setting.key).cloned(),
            default: match setting.default {
                Fallback::Value(value) => Some(setting.plain(&Text::One(value.into()))),
                Fallback::Topic { .. } | Fallback::Derived(_) => None,
            },
        })
    }
}

impl Setting {
    /// A valid value without units, and with commas between the items of a list.
    pub(super) fn plain(&self, text: &Text) -> String {
        let text = text.items().join(",");
        match (&self.kind, self.kind.parse_number(&text)) {
            (Kind::Switch(_), _) => text.to_ascii_lowercase(),
            (Kind::Integer(..) | Kind::Size(..) | Kind::Millis(..), Ok(Some(n))) => n.to_string(),
            _ => text,
        }
    }

    fn plain_kind(&self) -> SettingKind {
        match &self.kind {
            Kind::Switch(_) => SettingKind::Boolean,
            Kind::Integer(range, _) | Kind::Size(range, _) if *range.end() <= i32::MAX as u64 => {
                SettingKind::Int
            }
            Kind::Integer(..) | Kind::Size(..) | Kind::Millis(..) => SettingKind::Long,
            Kind::Cpus | Kind::Directories | Kind::BoundAddresses | Kind::AdvertisedAddresses => {
                SettingKind::List
            }
            _ => SettingKind::String,
        }
    }
}
