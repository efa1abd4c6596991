//! A topic's name and settings.
//!
//! [`TOPIC_SETTINGS`] is the only place that has a topic setting's default, its allowed values and
//! the name of its broker-wide default. The broker's table of settings refers to these rows.

use std::ops::RangeInclusive;
use std::time::Duration;

#[cfg(feature = "broker")]
use super::units::{self, UnitError};
use super::{BROKER_RATES, BROKER_SETTINGS, Error, Result};

/// The topic that holds groups and their offsets.
pub const OFFSETS_TOPIC: &str = "__consumer_offsets";
/// The topic that holds the state of each transactional id.
pub const TRANSACTIONS_TOPIC: &str = "__transaction_state";

pub const FIXED_PARTITIONS: &str = "corelog.partitions.fixed";
pub const TAKES_DEAD_LETTERS: &str = "errors.deadletterqueue.group.enable";
pub const TIERED: &str = "remote.storage.enable";
pub const COPY_DISABLED: &str = "remote.log.copy.disable";
pub const RESTORED_REPLICAS: &str = "corelog.restored.replicas";

/// Whether a coordinator owns the topic. Clients may only read such a topic.
pub fn is_internal(topic: &str) -> bool {
    topic == OFFSETS_TOPIC || topic == TRANSACTIONS_TOPIC
}

/// Names become directory names, so this check is what keeps them inside the data directory.
pub fn check_topic_name(name: &str) -> Result<()> {
    let legal = |byte: u8| byte.is_ascii_alphanumeric() || b"._-".contains(&byte);
    if (1..=249).contains(&name.len()) && name.bytes().all(legal) && name != "." && name != ".." {
        return Ok(());
    }
    Err(Error::InvalidTopicName { topic: name.chars().take(300).collect() })
}

/// A topic's settings. A negative retention means no limit.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct TopicConfig {
    pub max_message_bytes: usize,
    pub max_record_bytes: usize,
    /// Kafka's id of the codec that batches are stored with, unless that is up to their producer.
    pub compression: Option<usize>,
    /// By the codec's id.
    pub compression_levels: [Option<i32>; 5],
    pub segment_bytes: u64,
    pub segment_ms: i64,
    pub log_append_time: bool,
    pub timestamp_after_max_ms: i64,
    pub timestamp_before_max_ms: i64,
    pub delete: bool,
    pub retention_ms: i64,
    pub retention_bytes: i64,
    pub compact: bool,
    pub delete_delay: Duration,
    pub delete_retention_ms: i64,
    pub min_compaction_lag_ms: i64,
    pub max_compaction_lag_ms: i64,
    pub min_dirty_ratio: f64,
    pub min_in_sync: usize,
    pub table: bool,
    pub fixed_partitions: bool,
    pub takes_dead_letters: bool,
    pub tier: TierConfig,
}

/// What a topic does with the object tier.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct TierConfig {
    pub is_enabled: bool,
    pub is_copying: bool,
    pub deletes_on_disable: bool,
    pub local_ms: i64,
    pub local_bytes: i64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg(feature = "broker")]
pub enum SettingKind {
    Boolean,
    Short,
    Int,
    Long,
    Double,
    String,
    List,
}

/// Stores a value. The error lists the allowed values.
pub(super) type Setter = fn(&mut TopicConfig, &str) -> Result<(), String>;

pub struct TopicSetting {
    pub key: &'static str,
    /// Kafka's name for its broker-wide default, or empty if it has none.
    #[cfg(feature = "broker")]
    pub broker_key: &'static str,
    #[cfg(feature = "broker")]
    pub kind: SettingKind,
    pub default: &'static str,
    #[cfg(feature = "broker")]
    pub help: &'static str,
    pub(super) set: Setter,
}

pub const TIMESTAMP_TYPES: &[&str] = &["CreateTime", "LogAppendTime"];

/// After the first, in the order of their ids.
const CODECS: &[&str] = &["producer", "uncompressed", "gzip", "snappy", "lz4", "zstd"];
pub(super) const INT32: i64 = i32::MAX as i64;
pub(super) const LONG: i64 = i64::MAX;
pub(super) const NEVER: &str = "9223372036854775807";
/// Tests may use tiny segments, so that a log gets many of them quickly.
const MIN_SEGMENT: i64 = if cfg!(any(test, fuzzing)) { 1 } else { 1 << 20 };

macro_rules! table {
    ($(
        $key:expr, $broker_key:tt: $kind:ident = $default:expr, $help:expr, $set:expr;
    )*) => {
        &[$(TopicSetting {
            key: $key,
            #[cfg(feature = "broker")]
            broker_key: $broker_key,
            #[cfg(feature = "broker")]
            kind: SettingKind::$kind,
            default: $default,
            #[cfg(feature = "broker")]
            help: $help,
            set: $set,
        },)*]
    };
}
pub(super) use table;

#[cfg(feature = "broker")]
const ALWAYS_DURABLE: &str = "No effect: every append is durable before it is acknowledged.";
#[cfg(feature = "broker")]
const ALL_NEW: &str = "No effect: every replica that a reassignment adds is throttled.";
#[cfg(feature = "broker")]
const OWN_FILES: &str = "No effect: corelog lays out its own files and indexes.";
#[cfg(feature = "broker")]
const BY_INTERVAL: &str = "No effect: records are uploaded within corelog.tier.upload.interval.ms.";

pub static TOPIC_SETTINGS: &[TopicSetting] = table! {
    "cleanup.policy", "log.cleanup.policy": List = "delete",
        "What becomes of old records: delete, compact, both or neither.", set_policy;
    "compression.gzip.level", "compression.gzip.level": Int = "-1",
        "The level at which the broker compresses with gzip; -1 means 6.",
        |c, v| number(v, -1..=9).map(|n| c.compression_levels[1] = Some(n as i32));
    "compression.lz4.level", "compression.lz4.level": Int = "9",
        "The level at which the broker compresses with lz4. As in Kafka, 9 is by far the fastest.",
        |c, v| number(v, 1..=17).map(|n| c.compression_levels[3] = Some(n as i32));
    "compression.type", "compression.type": String = "producer",
        "The codec that batches are stored with. `producer` keeps them as they are sent.",
        |c, v| choice(v, CODECS).map(|n| c.compression = n.checked_sub(1));
    "compression.zstd.level", "compression.zstd.level": Int = "3",
        "The level at which the broker compresses with zstd.",
        |c, v| number(v, -131_072..=22).map(|n| c.compression_levels[4] = Some(n as i32));
    FIXED_PARTITIONS, "": Boolean = "false",
        "Whether adding partitions is refused. The Redis port sets it, so that keys never move.",
        |c, v| switch(v).map(|on| c.fixed_partitions = on);
    RESTORED_REPLICAS, "": Int = "1",
        "The replication factor that a topic had when it was backed up. A cluster adds that many \
         replicas, and then removes this setting.",
        |_, v| unused(v, 1..=i16::MAX.into());
    "corelog.table", "": Boolean = "false",
        "Whether keys are indexed, so that they can be looked up.",
        |c, v| switch(v).map(|on| c.table = on);
    "delete.retention.ms", "log.cleaner.delete.retention.ms": Long = "86400000",
        "How long a tombstone is kept after the first compaction that reads it.",
        |c, v| number(v, 0..=LONG).map(|n| c.delete_retention_ms = n);
    TAKES_DEAD_LETTERS, "": Boolean = "false",
        "Whether share groups may write their dead letters to the topic.",
        |c, v| switch(v).map(|on| c.takes_dead_letters = on);
    "file.delete.delay.ms", "log.segment.delete.delay.ms": Long = "60000",
        "The time within which deleted records are also removed from the journal and from a \
         table's index.",
        |c, v| number(v, 0..=LONG).map(|n| c.delete_delay = Duration::from_millis(n as u64));
    "flush.messages", "log.flush.interval.messages": Long = NEVER, ALWAYS_DURABLE,
        |_, v| unused(v, 1..=LONG);
    "flush.ms", "log.flush.interval.ms": Long = NEVER, ALWAYS_DURABLE, |_, v| unused(v, 0..=LONG);
    "follower.replication.throttled.replicas", "": List = "", ALL_NEW, |_, _| Ok(());
    "index.interval.bytes", "log.index.interval.bytes": Int = "4096", OWN_FILES,
        |_, v| unused(v, 0..=INT32);
    "leader.replication.throttled.replicas", "": List = "", ALL_NEW, |_, _| Ok(());
    "local.retention.bytes", "log.local.retention.bytes": Long = "-2",
        "Uploaded segments leave the drive when a partition has more than this there; -1 or -2 \
         for no limit besides retention.bytes.",
        |c, v| number(v, -2..=LONG).map(|n| c.tier.local_bytes = n);
    "local.retention.ms", "log.local.retention.ms": Long = "-2",
        "Uploaded segments leave the drive at this age; -1 or -2 for no limit besides \
         retention.ms. With --tier the default is one day.",
        |c, v| number(v, -2..=LONG).map(|n| c.tier.local_ms = n);
    "max.compaction.lag.ms", "log.cleaner.max.compaction.lag.ms": Long = NEVER,
        "How long a record may wait for compaction, whatever the dirty ratio.",
        |c, v| number(v, 1..=LONG).map(|n| c.max_compaction_lag_ms = n);
    "max.decompressed.message.bytes", "max.decompressed.message.bytes": Int = "2147483639",
        "The largest record in a compressed batch.",
        |c, v| number(v, 1..=INT32).map(|n| c.max_record_bytes = n as usize);
    "max.message.bytes", "message.max.bytes": Int = "1048588",
        "The largest record batch, after compression.",
        |c, v| number(v, 0..=INT32).map(|n| c.max_message_bytes = n as usize);
    "message.timestamp.after.max.ms", "log.message.timestamp.after.max.ms": Long = "3600000",
        "How far ahead of the broker's clock a record's timestamp may be.",
        |c, v| number(v, 0..=LONG).map(|n| c.timestamp_after_max_ms = n);
    "message.timestamp.before.max.ms", "log.message.timestamp.before.max.ms": Long = NEVER,
        "How far behind the broker's clock a record's timestamp may be.",
        |c, v| number(v, 0..=LONG).map(|n| c.timestamp_before_max_ms = n);
    "message.timestamp.type", "log.message.timestamp.type": String = "CreateTime",
        "Whether a record carries its producer's time or the broker's.",
        |c, v| choice(v, TIMESTAMP_TYPES).map(|n| c.log_append_time = n == 1);
    "min.cleanable.dirty.ratio", "log.cleaner.min.cleanable.ratio": Double = "0.5",
        "The share of a log that must be uncompacted for compaction to start.", set_ratio;
    "min.compaction.lag.ms", "log.cleaner.min.compaction.lag.ms": Long = "0",
        "How old a record must be to be compacted.",
        |c, v| number(v, 0..=LONG).map(|n| c.min_compaction_lag_ms = n);
    "min.insync.replicas", "min.insync.replicas": Int = "1",
        "The replicas that must be in sync for acks=all, limited to the replication factor. In a \
         cluster the default is 2.",
        |c, v| number(v, 1..=INT32).map(|n| c.min_in_sync = n as usize);
    "preallocate", "log.preallocate": Boolean = "false", OWN_FILES, |_, v| switch(v).map(drop);
    "remote.copy.lag.bytes", "log.remote.copy.lag.bytes": Long = "-1", BY_INTERVAL,
        |_, v| unused(v, -1..=LONG);
    "remote.copy.lag.ms", "log.remote.copy.lag.ms": Long = "0", BY_INTERVAL,
        |_, v| unused(v, -1..=LONG);
    COPY_DISABLED, "": Boolean = "false",
        "Whether uploads stop. What is in the object store stays readable.",
        |c, v| switch(v).map(|on| c.tier.is_copying = !on);
    "remote.log.delete.on.disable", "": Boolean = "false",
        "Whether turning remote.storage.enable off may delete what is in the object store.",
        |c, v| switch(v).map(|on| c.tier.deletes_on_disable = on);
    TIERED, "": Boolean = "false",
        "Whether the topic is copied to the object store. It needs --tier, which makes true the \
         default.",
        |c, v| switch(v).map(|on| c.tier.is_enabled = on);
    "retention.bytes", "log.retention.bytes": Long = "-1",
        "A partition's oldest segments are deleted when it exceeds this size; -1 for no limit.",
        |c, v| number(v, i64::MIN..=LONG).map(|n| c.retention_bytes = n);
    "retention.ms", "log.retention.ms": Long = "604800000",
        "A segment is deleted when its newest record is this old; -1 for no limit.",
        |c, v| number(v, -1..=LONG).map(|n| c.retention_ms = n);
    "segment.bytes", "log.segment.bytes": Int = "1073741824",
        "The size at which a partition starts a new segment file.",
        |c, v| number(v, MIN_SEGMENT..=INT32).map(|n| c.segment_bytes = n as u64);
    "segment.index.bytes", "log.index.size.max.bytes": Int = "10485760", OWN_FILES,
        |_, v| unused(v, 4..=INT32);
    "segment.jitter.ms", "log.roll.jitter.ms": Long = "0",
        "No effect: segments roll at segment.ms.", |_, v| unused(v, 0..=LONG);
    "segment.ms", "log.roll.ms": Long = "604800000",
        "A segment is closed this long after its first append.",
        |c, v| number(v, 1..=LONG).map(|n| c.segment_ms = n);
    "unclean.leader.election.enable", "unclean.leader.election.enable": Boolean = "false",
        "Whether a replica that is not in sync may become the leader when no other can. The \
         records that it lacks are lost.",
        |_, v| switch(v).map(drop);
};

pub(super) fn number(text: &str, range: RangeInclusive<i64>) -> Result<i64, String> {
    let parsed = text.parse().ok().filter(|number| range.contains(number));
    parsed.ok_or_else(|| format!("a whole number from {} to {}", range.start(), range.end()))
}

pub(super) fn unused(text: &str, range: RangeInclusive<i64>) -> Result<(), String> {
    number(text, range).map(drop)
}

fn choice(text: &str, choices: &[&str]) -> Result<usize, String> {
    choices.iter().position(|choice| *choice == text).ok_or_else(|| choices.join(" or "))
}

pub(super) fn switch(text: &str) -> Result<bool, String> {
    choice(&text.to_ascii_lowercase(), &["true", "false"]).map(|index| index == 0)
}

fn set_policy(config: &mut TopicConfig, text: &str) -> Result<(), String> {
    let mut chosen = [false; 2];
    for word in text.split(',').filter(|_| !text.is_empty()) {
        let policy = choice(word.trim(), &["delete", "compact"]);
        chosen[policy.map_err(|one| one + ", or both")?] = true;
    }
    [config.delete, config.compact] = chosen;
    Ok(())
}

fn set_ratio(config: &mut TopicConfig, text: &str) -> Result<(), String> {
    let ratio = text.parse().ok().filter(|ratio| (0.0..=1.0).contains(ratio));
    ratio.map(|ratio| config.min_dirty_ratio = ratio).ok_or_else(|| "a number from 0 to 1".into())
}

impl TopicSetting {
    pub fn find(key: &str) -> Result<&'static TopicSetting> {
        TOPIC_SETTINGS.iter().find(|setting| setting.key == key).ok_or_else(|| {
            let key: String = key.chars().take(200).collect();
            let similarity = |s: &&TopicSetting| (strsim::jaro(s.key, &key) * 1e6) as u32;
            let nearest = TOPIC_SETTINGS.iter().max_by_key(similarity).map_or("", |s| s.key);
            let problem = format!("{key:?} is not a topic setting; the nearest is {nearest}");
            Error::invalid_setting(problem)
        })
    }

    /// Converts a size or a duration for `key` to plain bytes or milliseconds, as brokers take it.
    #[cfg(feature = "broker")]
    pub fn plain(key: &str, text: &str) -> Result<String, UnitError> {
        // Plain numbers, such as -1, are for `check` to judge.
        if let Ok(number) = text.parse::<i128>() {
            return Ok(number.to_string());
        }
        Ok(match key.rsplit('.').next() {
            Some("bytes") => units::parse_size(text)?.to_string(),
            Some("ms") if text.eq_ignore_ascii_case("unbounded") => NEVER.to_owned(),
            Some("ms") => units::parse_duration(text)?.as_millis().to_string(),
            _ => text.to_owned(),
        })
    }

    /// The default as a person would write it, with a unit. [`TopicSetting::plain`] reverses this.
    #[cfg(feature = "broker")]
    pub fn readable_default(&self) -> String {
        match (self.key.rsplit('.').next(), self.default.parse()) {
            (Some("ms"), _) if self.default == NEVER => "unbounded".to_owned(),
            (Some("ms"), Ok(millis @ 1..)) => units::format_duration(Duration::from_millis(millis)),
            (Some("bytes"), Ok(bytes)) if bytes % units::KIB == 0 => units::format_size(bytes),
            _ => self.default.to_owned(),
        }
    }

    /// Checks a value. The error lists the allowed values.
    #[cfg(feature = "broker")]
    pub fn check(&self, value: &str) -> Result<(), String> {
        (self.set)(&mut TopicConfig::default(), value.trim())
    }
}

impl TopicConfig {
    /// The table's defaults, changed by each of `settings` in turn.
    pub fn with<'a>(settings: impl IntoIterator<Item = (&'a String, &'a String)>) -> Result<Self> {
        let mut config = TopicConfig::default();
        for setting in TOPIC_SETTINGS {
            (setting.set)(&mut config, setting.default).expect("the table's defaults are valid");
        }
        for (key, value) in settings {
            let mut all = TOPIC_SETTINGS.iter().chain(BROKER_RATES).chain(BROKER_SETTINGS);
            let setting =
                all.find(|it| it.key == key).map_or_else(|| TopicSetting::find(key), Ok)?;
            (setting.set)(&mut config, value.trim()).map_err(|allowed| {
                Error::invalid_setting(format!("{key} cannot be {value:?}; use {allowed}"))
            })?;
        }
        Ok(config)
    }

    /// Checks each setting that a user gave for a topic, and that they agree with each other.
    pub fn check(settings: &TopicSettings) -> Result<()> {
        settings.keys().try_for_each(|key| TopicSetting::find(key).map(drop))?;
        TopicConfig::check_defaults(settings)
    }

    /// Refuses a topic that asks for the object tier, where there is none.
    pub fn check_untiered(settings: &TopicSettings) -> Result<()> {
        let problem = "remote.storage.enable needs a broker that runs with --tier; start it so";
        match settings.get(TIERED).map(|value| switch(value.trim())) {
            Some(Ok(true)) => Err(Error::invalid_setting(problem)),
            _ => Ok(()),
        }
    }

    /// As [`TopicConfig::check`], for a broker's defaults, which may include its own settings.
    pub fn check_defaults(settings: &TopicSettings) -> Result<()> {
        let config = TopicConfig::with(settings)?;
        if config.min_compaction_lag_ms > config.max_compaction_lag_ms {
            let problem = "min.compaction.lag.ms is above max.compaction.lag.ms; lower it";
            return Err(Error::invalid_setting(problem));
        }
        Ok(())
    }
}

/// Settings by their topic names.
pub type TopicSettings = std::collections::BTreeMap<String, String>;

/// The scope of a default that was set at run time. A broker's default overrides the cluster's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Scope {
    Cluster,
    Broker,
}
