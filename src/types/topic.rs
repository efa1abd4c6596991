//! A topic's name and settings. One table defines the settings, under Kafka's names.

use std::ops::RangeInclusive;

use super::{Error, Result};

/// Names become directory names, so this check is what keeps them inside the data directory.
pub fn check_topic_name(name: &str) -> Result<()> {
    let legal = |byte: u8| byte.is_ascii_alphanumeric() || b"._-".contains(&byte);
    if (1..=249).contains(&name.len()) && name.bytes().all(legal) && name != "." && name != ".." {
        return Ok(());
    }
    Err(Error::InvalidTopicName(name.chars().take(300).collect()))
}

/// A topic's settings, with every default filled in.
#[derive(Clone, Debug, PartialEq)]
pub struct TopicConfig {
    pub max_message_bytes: usize,
    pub segment_bytes: u64,
    pub log_append_time: bool,
    pub timestamp_after_max_ms: i64,
    pub timestamp_before_max_ms: i64,
}

pub struct TopicSetting {
    pub key: &'static str,
    pub default: &'static str,
    /// Stores a value, or says which values would do.
    set: fn(&mut TopicConfig, &str) -> Result<(), String>,
}

const INT32: i64 = i32::MAX as i64;
/// Tests roll small segments, to reach many of them quickly.
const MIN_SEGMENT: i64 = if cfg!(test) { 1 } else { 1 << 20 };

pub static TOPIC_SETTINGS: &[TopicSetting] = &[
    TopicSetting {
        key: "max.message.bytes",
        default: "1048588",
        set: |c, v| number(v, 0..=INT32).map(|n| c.max_message_bytes = n as usize),
    },
    TopicSetting {
        key: "message.timestamp.after.max.ms",
        default: "3600000",
        set: |c, v| number(v, 0..=i64::MAX).map(|n| c.timestamp_after_max_ms = n),
    },
    TopicSetting {
        key: "message.timestamp.before.max.ms",
        default: "9223372036854775807",
        set: |c, v| number(v, 0..=i64::MAX).map(|n| c.timestamp_before_max_ms = n),
    },
    TopicSetting {
        key: "message.timestamp.type",
        default: "CreateTime",
        set: |c, v| choice(v, &["CreateTime", "LogAppendTime"]).map(|n| c.log_append_time = n == 1),
    },
    TopicSetting {
        key: "segment.bytes",
        default: "1073741824",
        set: |c, v| number(v, MIN_SEGMENT..=INT32).map(|n| c.segment_bytes = n as u64),
    },
];

fn number(text: &str, range: RangeInclusive<i64>) -> Result<i64, String> {
    let parsed = text.parse().ok().filter(|number| range.contains(number));
    parsed.ok_or_else(|| format!("a whole number from {} to {}", range.start(), range.end()))
}

fn choice(text: &str, choices: &[&str]) -> Result<usize, String> {
    choices.iter().position(|choice| *choice == text).ok_or_else(|| choices.join(" or "))
}

impl TopicConfig {
    /// The defaults, changed by each of `settings` in turn.
    pub fn with<'a>(settings: impl IntoIterator<Item = (&'a String, &'a String)>) -> Result<Self> {
        let mut config = TopicConfig::default();
        for (key, value) in settings {
            let Some(setting) = TOPIC_SETTINGS.iter().find(|setting| setting.key == key) else {
                let similarity = |s: &&TopicSetting| (strsim::jaro(s.key, key) * 1e6) as u32;
                let nearest = TOPIC_SETTINGS
                    .iter()
                    .filter(|s| similarity(s) > 800_000)
                    .max_by_key(similarity);
                let all = || TOPIC_SETTINGS.iter().map(|s| s.key).collect::<Vec<_>>().join(", ");
                let hint = nearest.map_or_else(
                    || format!("use {}", all()),
                    |s| format!("the nearest is {}", s.key),
                );
                return Err(Error::InvalidSetting(format!(
                    "{key:?} is not a topic setting that corelog has; {hint}"
                )));
            };
            (setting.set)(&mut config, value.trim()).map_err(|allowed| {
                Error::InvalidSetting(format!("{key} cannot be {value:?}; use {allowed}"))
            })?;
        }
        Ok(config)
    }
}

impl Default for TopicConfig {
    fn default() -> TopicConfig {
        let mut config = TopicConfig {
            max_message_bytes: 0,
            segment_bytes: 0,
            log_append_time: false,
            timestamp_after_max_ms: 0,
            timestamp_before_max_ms: 0,
        };
        for setting in TOPIC_SETTINGS {
            (setting.set)(&mut config, setting.default).expect("the table's defaults are valid");
        }
        config
    }
}
