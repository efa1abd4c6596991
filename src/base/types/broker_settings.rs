//! The broker's own settings that can change while it runs.
//!
//! They are stored with the topic defaults, but no topic has them. Whoever honours one reads it
//! from the routing table.

use std::net::IpAddr;
use std::path::Path;

#[cfg(feature = "broker")]
use super::topic::SettingKind;
use super::topic::{
    INT32, LONG, NEVER, TopicConfig, TopicSetting, TopicSettings, switch, table, unused,
};

pub const REASSIGNMENT_RATE: &str = "leader.replication.throttled.rate";
pub const DRIVE_MOVE_RATE: &str = "replica.alter.log.dirs.io.max.bytes.per.second";
pub const CLEANER_BACKOFF: &str = "log.cleaner.backoff.ms";
pub const PRODUCER_EXPIRATION: &str = "producer.id.expiration.ms";
pub const MAX_CONNECTIONS: &str = "max.connections";
pub const MAX_PER_ADDRESS: &str = "max.connections.per.ip";
pub const ADDRESS_OVERRIDES: &str = "max.connections.per.ip.overrides";
pub const CORDONED_DIRS: &str = "cordoned.log.dirs";
pub const CREATES_DEAD_LETTER_TOPICS: &str = "errors.deadletterqueue.auto.create.topics.enable";
pub const DEAD_LETTER_PREFIX: &str = "errors.deadletterqueue.topic.name.prefix";

const YEAR_MS: i64 = 365 * 24 * 60 * 60 * 1000;
/// A setting that can also be given at start-up has its default and its description there.
#[cfg(feature = "broker")]
const AS_AT_START: &str = "";
#[cfg(feature = "broker")]
const THREADS: &str = "No effect: each core has one thread, which does all its work.";
#[cfg(feature = "broker")]
const MEMORY: &str = "No effect: all buffers are shares of corelog.memory.";
#[cfg(feature = "broker")]
const OWN_TIER: &str = "No effect: the object tier has only the settings corelog.tier.*.";
#[cfg(feature = "broker")]
pub const AT_ONCE: &str = "No effect: a new assignment is computed as soon as it is needed.";

/// The throttles. As in Kafka, one is listed only while it is set, which Kafka's tools rely on.
pub static BROKER_RATES: &[TopicSetting] = table! {
    REASSIGNMENT_RATE, REASSIGNMENT_RATE: Long = NEVER,
        "The bytes a second that a node sends to new replicas. If set, it replaces \
         corelog.reassignment.bytes.per.second.",
        |_, v| unused(v, 1..=LONG);
    "follower.replication.throttled.rate", "follower.replication.throttled.rate": Long = NEVER,
        "No effect: only the leader throttles.", |_, v| unused(v, 1..=LONG);
    DRIVE_MOVE_RATE, DRIVE_MOVE_RATE: Long = NEVER,
        "The bytes a second that a node copies when it moves partitions between its drives.",
        |_, v| unused(v, 1..=LONG);
};

pub static BROKER_SETTINGS: &[TopicSetting] = table! {
    CLEANER_BACKOFF, CLEANER_BACKOFF: Long = "", AS_AT_START, |_, v| unused(v, 0..=YEAR_MS);
    PRODUCER_EXPIRATION, PRODUCER_EXPIRATION: Long = "", AS_AT_START, |_, v| unused(v, 1..=YEAR_MS);
    MAX_CONNECTIONS, MAX_CONNECTIONS: Int = "", AS_AT_START, |_, v| unused(v, 1..=INT32);
    MAX_PER_ADDRESS, MAX_PER_ADDRESS: Int = "", AS_AT_START, |_, v| unused(v, 1..=INT32);
    ADDRESS_OVERRIDES, ADDRESS_OVERRIDES: String = "", AS_AT_START, counts;
    CORDONED_DIRS, CORDONED_DIRS: List = "",
        "The data directories that get no new partitions.", |_, _| Ok(());
    "background.threads", "background.threads": Int = "10",
        THREADS, |_, v| unused(v, 1..=INT32);
    "num.io.threads", "num.io.threads": Int = "8",
        THREADS, |_, v| unused(v, 1..=INT32);
    "num.network.threads", "num.network.threads": Int = "3",
        THREADS, |_, v| unused(v, 1..=INT32);
    "num.recovery.threads.per.data.dir", "num.recovery.threads.per.data.dir": Int = "2",
        THREADS, |_, v| unused(v, 1..=INT32);
    "num.replica.fetchers", "num.replica.fetchers": Int = "1",
        THREADS, |_, v| unused(v, 1..=INT32);
    "log.cleaner.threads", "log.cleaner.threads": Int = "1",
        THREADS, |_, v| unused(v, 0..=INT32);
    "log.cleaner.dedupe.buffer.size", "log.cleaner.dedupe.buffer.size": Long = "134217728",
        MEMORY, |_, v| unused(v, 0..=LONG);
    "log.cleaner.io.buffer.load.factor", "log.cleaner.io.buffer.load.factor": Double = "0.9",
        MEMORY, positive;
    "log.cleaner.io.buffer.size", "log.cleaner.io.buffer.size": Int = "524288",
        MEMORY, |_, v| unused(v, 0..=INT32);
    "group.coordinator.cached.buffer.max.bytes",
    "group.coordinator.cached.buffer.max.bytes": Int = "1048588",
        MEMORY, |_, v| unused(v, 0..=INT32);
    "share.coordinator.cached.buffer.max.bytes",
    "share.coordinator.cached.buffer.max.bytes": Int = "1048588",
        MEMORY, |_, v| unused(v, 0..=INT32);
    "log.cleaner.io.max.bytes.per.second",
    "log.cleaner.io.max.bytes.per.second": Double = "1.7976931348623157E308",
        "No effect: compaction slows down by itself while its core takes appends.", positive;
    "group.consumer.assignment.interval.ms", "group.consumer.assignment.interval.ms": Int = "1000",
        AT_ONCE, |_, v| unused(v, 0..=INT32);
    "group.share.assignment.interval.ms", "group.share.assignment.interval.ms": Int = "1000",
        AT_ONCE, |_, v| unused(v, 0..=INT32);
    "group.streams.assignment.interval.ms", "group.streams.assignment.interval.ms": Int = "1000",
        AT_ONCE, |_, v| unused(v, 0..=INT32);
    CREATES_DEAD_LETTER_TOPICS, CREATES_DEAD_LETTER_TOPICS: Boolean = "", AS_AT_START,
        |_, v| switch(v).map(drop);
    DEAD_LETTER_PREFIX, DEAD_LETTER_PREFIX: String = "", AS_AT_START, |_, _| Ok(());
    "metric.reporters", "metric.reporters": List = "",
        "No effect: metrics are served to Prometheus.", |_, _| Ok(());
    "transaction.partition.verification.enable",
    "transaction.partition.verification.enable": Boolean = "true",
        "No effect: a transaction's partitions are always verified.", |_, v| switch(v).map(drop);
    "follower.fetch.last.tiered.offset.enable",
    "follower.fetch.last.tiered.offset.enable": Boolean = "false",
        OWN_TIER, |_, v| switch(v).map(drop);
    "remote.fetch.max.wait.ms", "remote.fetch.max.wait.ms": Int = "500",
        OWN_TIER, |_, v| unused(v, 1..=INT32);
    "remote.list.offsets.request.timeout.ms",
    "remote.list.offsets.request.timeout.ms": Long = "30000",
        OWN_TIER, |_, v| unused(v, 1..=LONG);
    "remote.log.index.file.cache.total.size.bytes",
    "remote.log.index.file.cache.total.size.bytes": Long = "1073741824",
        OWN_TIER, |_, v| unused(v, 1..=LONG);
    "remote.log.manager.copier.thread.pool.size",
    "remote.log.manager.copier.thread.pool.size": Int = "10",
        OWN_TIER, |_, v| unused(v, 1..=INT32);
    "remote.log.manager.expiration.thread.pool.size",
    "remote.log.manager.expiration.thread.pool.size": Int = "10",
        OWN_TIER, |_, v| unused(v, 1..=INT32);
    "remote.log.manager.follower.thread.pool.size",
    "remote.log.manager.follower.thread.pool.size": Int = "2",
        OWN_TIER, |_, v| unused(v, 1..=INT32);
    "remote.log.reader.threads", "remote.log.reader.threads": Int = "10",
        OWN_TIER, |_, v| unused(v, 1..=INT32);
    "remote.log.manager.copy.max.bytes.per.second",
    "remote.log.manager.copy.max.bytes.per.second": Long = "9223372036854775807",
        OWN_TIER, |_, v| unused(v, 1..=LONG);
    "remote.log.manager.fetch.max.bytes.per.second",
    "remote.log.manager.fetch.max.bytes.per.second": Long = "9223372036854775807",
        OWN_TIER, |_, v| unused(v, 1..=LONG);
};

/// Whether a broker with these `settings` is to put no new partitions in a data directory.
pub fn is_cordoned(settings: &TopicSettings, drive: &Path) -> bool {
    let listed = settings.get(CORDONED_DIRS);
    listed.is_some_and(|dirs| dirs.split(',').any(|dir| Path::new(dir.trim()) == drive))
}

/// An item such as `10.0.0.1:50`.
pub fn parse_address_count(item: &str) -> Option<(IpAddr, usize)> {
    let (address, count) = item.rsplit_once(':')?;
    let address: IpAddr = address.trim().trim_matches(['[', ']']).parse().ok()?;
    Some((address.to_canonical(), count.trim().parse().ok()?))
}

fn counts(_: &mut TopicConfig, text: &str) -> Result<(), String> {
    let is_valid = text.is_empty() || text.split(',').all(|it| parse_address_count(it).is_some());
    if is_valid { Ok(()) } else { Err("a list of IP:COUNT".into()) }
}

fn positive(_: &mut TopicConfig, text: &str) -> Result<(), String> {
    let number = text.parse::<f64>().ok().filter(|number| *number > 0.0);
    number.map(drop).ok_or_else(|| "a positive number".into())
}
