//! The one definition of every broker setting. `docs/reference/configuration.md` is checked against it.
//!
//! The rows for security, groups and transactions are beside the structs that they fill.

use std::time::Duration;

use super::kind::Kind;
use super::{groups, security, transactions};
use crate::base::types::TopicSetting;
use crate::base::types::units::{GIB, KIB, MIB, TIB};
use crate::storage::metadata::MAX_TOPIC_PARTITIONS;

pub struct Setting {
    /// Kafka's name where Kafka has one, and otherwise a name that starts with `corelog.`.
    pub key: &'static str,
    /// The flag of `corelog serve` that is dedicated to it, without the dashes.
    pub flag: Option<&'static str>,
    pub kind: Kind,
    pub default: Fallback,
    /// Empty for a topic's default, which has that of the topic's setting.
    pub help: &'static str,
}

/// What holds when no source has a value.
pub enum Fallback {
    Value(&'static str),
    /// The built-in `value` of the topic setting `key`, for which this is the broker-wide default.
    Topic {
        key: &'static str,
        value: &'static str,
    },
    /// Something that the broker works out, in words.
    Derived(&'static str),
}

pub const INT32: u64 = i32::MAX as u64;
pub const DAY_MS: u64 = 24 * 60 * 60 * 1000;

/// In the order of the reference.
pub fn all() -> impl Iterator<Item = &'static Setting> {
    [FIRST, security::ROWS, NODE, groups::ROWS, transactions::ROWS, LOGS].into_iter().flatten()
}

static FIRST: &[Setting] = &[
    Setting {
        key: "log.dirs",
        flag: Some("data-dir"),
        kind: Kind::Directories,
        default: Fallback::Value("./data"),
        help: "Where data is stored: one directory for each drive.",
    },
    Setting {
        key: "listeners",
        flag: Some("listen"),
        kind: Kind::BoundAddresses,
        default: Fallback::Value("127.0.0.1:9092"),
        help: "The addresses that accept Kafka clients.",
    },
    Setting {
        key: "advertised.listeners",
        flag: Some("advertise"),
        kind: Kind::AdvertisedAddresses,
        default: Fallback::Derived("each listener's own address"),
        help: "The addresses that clients are told to connect to, matched to listeners by name.",
    },
];

static NODE: &[Setting] = &[
    Setting {
        key: "corelog.metrics.listen",
        flag: Some("metrics-listen"),
        kind: Kind::Address(|s, address| s.metrics_listen = Some(address)),
        default: Fallback::Derived("none"),
        help: "The address that serves Prometheus metrics and health checks over HTTP.",
    },
    Setting {
        key: "corelog.redis.listen",
        flag: Some("redis-listen"),
        kind: Kind::Address(|s, address| s.redis_listen = Some(address)),
        default: Fallback::Derived("none"),
        help: "The address that accepts Redis clients.",
    },
    Setting {
        key: "corelog.redis.topic",
        flag: Some("redis-topic"),
        kind: Kind::Name(|s, topic| s.redis_topic = topic),
        default: Fallback::Value("redis"),
        help: "The table that Redis clients use. It is created if it is missing.",
    },
    Setting {
        key: "node.id",
        flag: Some("node-id"),
        kind: Kind::Integer(0..=INT32, |s, id| s.node_id = id as i32),
        default: Fallback::Value("1"),
        help: "This broker's id, as clients see it.",
    },
    Setting {
        key: "corelog.cluster.listen",
        flag: Some("cluster-listen"),
        kind: Kind::Address(|s, address| s.cluster.listen = Some(address)),
        default: Fallback::Derived("none"),
        help: "The address that accepts the other nodes of a cluster.",
    },
    Setting {
        key: "corelog.cluster.peers",
        flag: Some("peers"),
        kind: Kind::Peers,
        default: Fallback::Derived("none"),
        help: "The nodes that found the cluster, or through which a later node joins it.",
    },
    Setting {
        key: "broker.rack",
        flag: None,
        kind: Kind::Name(|s, rack| s.cluster.rack = (!rack.is_empty()).then_some(rack)),
        default: Fallback::Derived("none"),
        help: "The node's rack. A partition's replicas are spread over racks.",
    },
    Setting {
        key: "broker.session.timeout.ms",
        flag: None,
        kind: Kind::Millis(500..=DAY_MS, |s| &mut s.cluster.session_timeout),
        default: Fallback::Value("2s"),
        help: "How long a node may be silent before others lead in its place. The time-outs for \
               electing a controller follow it.",
    },
    Setting {
        key: "replica.lag.time.max.ms",
        flag: None,
        kind: Kind::Millis(500..=DAY_MS, |s| &mut s.cluster.max_lag),
        default: Fallback::Value("10s"),
        help: "How long a follower may be behind before it leaves the in-sync set.",
    },
    Setting {
        key: "auto.leader.rebalance.enable",
        flag: None,
        kind: Kind::Switch(|s, enabled| s.cluster.return_leadership = enabled),
        default: Fallback::Value("true"),
        help: "Whether leadership returns to each partition's first replica by itself.",
    },
    Setting {
        key: "leader.imbalance.check.interval.seconds",
        flag: None,
        kind: Kind::Integer(1..=INT32, |s, seconds| {
            s.cluster.return_leadership_after = Duration::from_secs(seconds)
        }),
        default: Fallback::Value("5"),
        help: "How long a node is live before leadership returns to it.",
    },
    Setting {
        key: "default.replication.factor",
        flag: None,
        kind: Kind::Integer(1..=1000, |s, count| s.cluster.replicas = Some(count as u16)),
        default: Fallback::Derived("3, or the number of nodes if that is less"),
        help: "The replicas of a topic that is created without a number.",
    },
    Setting {
        key: "corelog.reassignment.bytes.per.second",
        flag: None,
        kind: Kind::Size(KIB..=TIB, |s, bytes| s.cluster.reassignment_rate = bytes),
        default: Fallback::Value("100MiB"),
        help: "The bytes a second that a node sends to replicas that are being added.",
    },
    Setting {
        key: "corelog.stall.deadline.ms",
        flag: None,
        kind: Kind::Millis(500..=DAY_MS, |s| &mut s.stall_deadline),
        default: Fallback::Value("10s"),
        help: "How long a write or a core may hang before the node is not ready and gives up its \
               replicas there.",
    },
    Setting {
        key: "corelog.cores",
        flag: Some("cores"),
        kind: Kind::Cpus,
        default: Fallback::Derived("one thread of each usable physical core"),
        help: "The CPUs to run on, with one pinned thread on each.",
    },
    Setting {
        key: "corelog.memory",
        flag: Some("memory"),
        kind: Kind::Size(MIB..=64 * TIB, |s, bytes| s.memory = Some(bytes)),
        default: Fallback::Derived("256MiB a core, at most a quarter of what is available"),
        help: "The budget for buffers and caches, shared out among the cores.",
    },
    Setting {
        key: "corelog.data.max.bytes",
        flag: None,
        kind: Kind::Size(16 * MIB..=1024 * TIB, |s, bytes| s.data_max_bytes = Some(bytes)),
        default: Fallback::Derived("none"),
        help: "A cap on each data directory, journals included. At the cap, producers get a \
               retriable error.",
    },
    Setting {
        key: "corelog.data.reserve.bytes",
        flag: None,
        kind: Kind::Size(0..=1024 * TIB, |s, bytes| s.data_reserve_bytes = Some(bytes)),
        default: Fallback::Derived("256MiB, at most a twentieth of the drive"),
        help: "The free space on each drive that producers leave alone.",
    },
    Setting {
        key: "corelog.missing.drives.enable",
        flag: None,
        kind: Kind::Switch(|s, allowed| s.allow_missing_drives = allowed),
        default: Fallback::Value("false"),
        help: "Whether the broker starts without a drive that it has used, whose partitions are \
               then offline.",
    },
    Setting {
        key: "corelog.data.dirs.record",
        flag: None,
        kind: Kind::File(|s| &mut s.data_dirs_record),
        default: Fallback::Derived("none"),
        help: "A file on another drive, in which the broker lists its data directories. If they \
               are then all empty, as on an unmounted drive, it does not start.",
    },
    Setting {
        key: "corelog.journal.max.bytes",
        flag: None,
        kind: Kind::Size(16 * MIB..=TIB, |s, bytes| s.journal_max_bytes = bytes),
        default: Fallback::Value("1GiB"),
        help: "The most that the journals of one data directory grow to.",
    },
    Setting {
        key: "corelog.journal.bypass.bytes",
        flag: None,
        kind: Kind::Size(8 * KIB..=GIB, |s, bytes| s.journal_bypass_bytes = bytes as usize),
        default: Fallback::Value("128KiB"),
        help: "A run of appends this long skips the journal and goes straight to its segment.",
    },
    Setting {
        key: "corelog.shards",
        flag: None,
        kind: Kind::Integer(1..=1024, |s, count| s.shards = Some(count as usize)),
        default: Fallback::Derived("one for each core"),
        help: "The number of threads, which take the cores in turn. More than the cores is only \
               slower.",
    },
    Setting {
        key: "corelog.queue.depth",
        flag: None,
        kind: Kind::Integer(1..=1024, |s, depth| s.queue_depth = depth as usize),
        default: Fallback::Value("64"),
        help: "The segment reads, and again the segment writes, that a core has in flight.",
    },
    Setting {
        key: "corelog.spin.micros",
        flag: None,
        kind: Kind::Integer(0..=1_000_000, |s, us| s.spin = Duration::from_micros(us)),
        default: Fallback::Value("0"),
        help: "How long an idle core polls before it sleeps. It lowers latency and costs CPU. \
               Even at 0, a core polls while requests follow their answers within 100 µs.",
    },
    Setting {
        key: "corelog.connections.move.enable",
        flag: None,
        kind: Kind::Switch(|s, enabled| s.move_connections = enabled),
        default: Fallback::Value("true"),
        help: "Whether a connection moves to the core that has most of its traffic's partitions.",
    },
    Setting {
        key: "num.partitions",
        flag: None,
        kind: Kind::Integer(1..=MAX_TOPIC_PARTITIONS as u64, |s, count| {
            s.num_partitions = count as u32
        }),
        default: Fallback::Value("1"),
        help: "The partitions of a topic that is created without a count.",
    },
    Setting {
        key: "auto.create.topics.enable",
        flag: None,
        kind: Kind::Switch(|s, enabled| s.auto_create_topics = enabled),
        default: Fallback::Value("true"),
        help: "Whether a client can create a topic just by asking for it.",
    },
    Setting {
        key: "delete.topic.enable",
        flag: None,
        kind: Kind::Switch(|s, enabled| s.delete_topics = enabled),
        default: Fallback::Value("true"),
        help: "Whether a client can delete a topic.",
    },
    Setting {
        key: "socket.request.max.bytes",
        flag: None,
        kind: Kind::Size(KIB..=INT32, |s, bytes| s.socket_request_max_bytes = bytes as usize),
        default: Fallback::Value("100MiB"),
        help: "The largest request. A larger one closes its connection.",
    },
    Setting {
        key: "fetch.max.bytes",
        flag: None,
        kind: Kind::Size(KIB..=INT32, |s, bytes| s.fetch_max_bytes = bytes as usize),
        default: Fallback::Value("55MiB"),
        help: "The most that one fetch returns. Its first batch comes whole, even if it is larger.",
    },
    Setting {
        key: "max.incremental.fetch.session.cache.slots",
        flag: None,
        kind: Kind::Integer(0..=INT32, |s, slots| s.fetch_session_slots = slots as usize),
        default: Fallback::Value("1000"),
        help: "The most fetch sessions that are kept.",
    },
    Setting {
        key: "connections.max.idle.ms",
        flag: None,
        kind: Kind::Millis(1..=365 * DAY_MS, |s| &mut s.connections_max_idle),
        default: Fallback::Value("10m"),
        help: "A connection that is idle for this long is closed.",
    },
    Setting {
        key: "max.connections",
        flag: None,
        kind: Kind::Integer(1..=INT32, |s, count| s.max_connections = count as usize),
        default: Fallback::Value("100000"),
        help: "The most client connections at one time.",
    },
    Setting {
        key: "max.connections.per.ip",
        flag: None,
        kind: Kind::Integer(0..=INT32, |s, count| s.max_connections_per_ip = count as usize),
        default: Fallback::Value("2147483647"),
        help: "The most connections from one address.",
    },
    Setting {
        key: "max.connections.per.ip.overrides",
        flag: None,
        kind: Kind::CountsByAddress,
        default: Fallback::Derived("none"),
        help: "Addresses that have their own number in place of `max.connections.per.ip`.",
    },
];

static LOGS: &[Setting] = &[
    Setting {
        key: "producer.id.expiration.ms",
        flag: None,
        kind: Kind::Millis(1..=365 * DAY_MS, |s| &mut s.producer_id_expiration),
        default: Fallback::Value("1d"),
        help: "How long a partition remembers an idempotent producer that has stopped writing.",
    },
    Setting {
        key: "log.retention.check.interval.ms",
        flag: None,
        kind: Kind::Millis(1..=365 * DAY_MS, |s| &mut s.retention_check_interval),
        default: Fallback::Value("5m"),
        help: "How often retention, and rolling by time, are checked.",
    },
    Setting {
        key: "log.cleaner.backoff.ms",
        flag: None,
        kind: Kind::Millis(1..=365 * DAY_MS, |s| &mut s.cleaner_backoff),
        default: Fallback::Value("15s"),
        help: "How long compaction waits when it finds nothing to do.",
    },
    Setting {
        key: "corelog.scrub.bytes.per.second",
        flag: None,
        kind: Kind::Size(0..=TIB, |s, bytes| s.scrub_rate = bytes),
        default: Fallback::Value("16MiB"),
        help: "How fast the scrub reads segments to find damage, over all cores. 0 turns it off.",
    },
    Setting {
        key: "corelog.scrub.interval.ms",
        flag: None,
        kind: Kind::Millis(1..=365 * DAY_MS, |s| &mut s.scrub_interval),
        default: Fallback::Value("7d"),
        help: "The time from the start of one pass of the scrub to the start of the next.",
    },
    topic_default("min.insync.replicas", "min.insync.replicas", "1"),
    topic_default("unclean.leader.election.enable", "unclean.leader.election.enable", "false"),
    topic_default("log.cleanup.policy", "cleanup.policy", "delete"),
    topic_default("log.retention.ms", "retention.ms", "7d"),
    topic_default("log.retention.bytes", "retention.bytes", "-1"),
    topic_default("log.roll.ms", "segment.ms", "7d"),
    topic_default("log.segment.delete.delay.ms", "file.delete.delay.ms", "1m"),
    topic_default("log.cleaner.delete.retention.ms", "delete.retention.ms", "1d"),
    topic_default("log.cleaner.min.cleanable.ratio", "min.cleanable.dirty.ratio", "0.5"),
    topic_default("log.cleaner.min.compaction.lag.ms", "min.compaction.lag.ms", "0"),
    topic_default("log.cleaner.max.compaction.lag.ms", "max.compaction.lag.ms", "unbounded"),
    Setting {
        key: "log.retention.minutes",
        flag: None,
        kind: Kind::TopicTime("retention.ms", 60_000),
        default: Fallback::Derived("not set"),
        help: "`log.retention.ms` in minutes.",
    },
    Setting {
        key: "log.retention.hours",
        flag: None,
        kind: Kind::TopicTime("retention.ms", 3_600_000),
        default: Fallback::Derived("not set"),
        help: "`log.retention.ms` in hours. Of the three, the finest that is set holds.",
    },
    Setting {
        key: "log.roll.hours",
        flag: None,
        kind: Kind::TopicTime("segment.ms", 3_600_000),
        default: Fallback::Derived("not set"),
        help: "`log.roll.ms` in hours, if that is not set.",
    },
    topic_default("message.max.bytes", "max.message.bytes", "1048588"),
    topic_default("log.segment.bytes", "segment.bytes", "1GiB"),
    Setting {
        kind: Kind::TopicChoice(&["CreateTime", "LogAppendTime"]),
        ..topic_default("log.message.timestamp.type", "message.timestamp.type", "CreateTime")
    },
    topic_default("log.message.timestamp.after.max.ms", "message.timestamp.after.max.ms", "1h"),
    topic_default(
        "log.message.timestamp.before.max.ms",
        "message.timestamp.before.max.ms",
        "unbounded",
    ),
];

/// The broker-wide default of the topic setting `topic_key`.
const fn topic_default(key: &'static str, topic_key: &'static str, value: &'static str) -> Setting {
    let default = Fallback::Topic { key: topic_key, value };
    Setting { key, flag: None, kind: Kind::Topic, default, help: "" }
}

impl Setting {
    /// The topic setting for which this is the broker-wide default.
    pub fn topic_key(&self) -> Option<&'static str> {
        match self.default {
            Fallback::Topic { key, .. } => Some(key),
            Fallback::Value(_) | Fallback::Derived(_) => None,
        }
    }
}

/// Each setting's key, allowed values, default and meaning, for people to read.
pub fn reference() -> impl Iterator<Item = [String; 4]> {
    all().map(|setting| {
        let (Fallback::Value(default)
        | Fallback::Topic { value: default, .. }
        | Fallback::Derived(default)) = setting.default;
        let flag = setting.flag.map(|flag| format!(" Flag: `--{flag}`."));
        let meaning = match setting.topic_key().and_then(|key| TopicSetting::find(key).ok()) {
            Some(topic) => format!("{} On a topic: `{}`.", topic.help, topic.key),
            None => format!("{}{}", setting.help, flag.unwrap_or_default()),
        };
        [setting.key.to_owned(), setting.kind.to_string(), default.to_owned(), meaning]
    })
}
