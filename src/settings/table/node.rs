//! The settings of the node itself: addresses, the cluster, resources and connections.

use std::time::Duration;

use crate::base::types::units::{GIB, KIB, MIB, TIB};
use crate::settings::kind::{DAY_MS, INT32, Kind};
use crate::settings::setting::{Fallback, Setting};
use crate::storage::metadata::MAX_TOPIC_PARTITIONS;

pub static ESSENTIALS: &[Setting] = &[
    Setting {
        key: "log.dirs",
        kind: Kind::Directories,
        default: Fallback::Value("./data"),
        help: "Where data is stored: one directory for each drive.",
    },
    Setting {
        key: "listeners",
        kind: Kind::BoundAddresses,
        default: Fallback::Value("127.0.0.1:9092"),
        help: "The addresses that accept Kafka clients.",
    },
    Setting {
        key: "advertised.listeners",
        kind: Kind::AdvertisedAddresses,
        default: Fallback::Derived("each listener's own address"),
        help: "The addresses that clients are told to connect to, matched to listeners by name.",
    },
];

pub static ROWS: &[Setting] = &[
    Setting {
        key: "corelog.metrics.listen",
        kind: Kind::Address(|s, address| s.metrics_listen = Some(address)),
        default: Fallback::Derived("none"),
        help: "The address that serves Prometheus metrics and health checks over HTTP.",
    },
    Setting {
        key: "corelog.redis.listen",
        kind: Kind::Address(|s, address| s.redis_listen = Some(address)),
        default: Fallback::Derived("none"),
        help: "The address that accepts Redis clients.",
    },
    Setting {
        key: "corelog.redis.topic",
        kind: Kind::Name(|s, topic| s.redis_topic = topic),
        default: Fallback::Value("redis"),
        help: "The table that Redis clients use. It is created if it is missing.",
    },
    Setting {
        key: "node.id",
        kind: Kind::Integer(0..=INT32, |s, id| s.node_id = id as i32),
        default: Fallback::Value("1"),
        help: "This broker's id, as clients see it.",
    },
    Setting {
        key: "corelog.cluster.listen",
        kind: Kind::Address(|s, address| s.cluster.listen = Some(address)),
        default: Fallback::Derived("none"),
        help: "The address that accepts the other nodes of a cluster.",
    },
    Setting {
        key: "corelog.cluster.peers",
        kind: Kind::Peers,
        default: Fallback::Derived("none"),
        help: "The nodes that found the cluster, or through which a later node joins it.",
    },
    Setting {
        key: "broker.rack",
        kind: Kind::Name(|s, rack| s.cluster.rack = (!rack.is_empty()).then_some(rack)),
        default: Fallback::Derived("none"),
        help: "The node's rack. A partition's replicas are spread over racks.",
    },
    Setting {
        key: "broker.session.timeout.ms",
        kind: Kind::Millis(500..=DAY_MS, |s| &mut s.cluster.session_timeout),
        default: Fallback::Value("2s"),
        help: "How long a node may be silent before others lead in its place. The time-outs for \
               electing a controller follow it.",
    },
    Setting {
        key: "replica.lag.time.max.ms",
        kind: Kind::Millis(500..=DAY_MS, |s| &mut s.cluster.max_lag),
        default: Fallback::Value("10s"),
        help: "How long a follower may be behind before it leaves the in-sync set.",
    },
    Setting {
        key: "auto.leader.rebalance.enable",
        kind: Kind::Switch(|s, enabled| s.cluster.return_leadership = enabled),
        default: Fallback::Value("true"),
        help: "Whether leadership returns to each partition's first replica by itself.",
    },
    Setting {
        key: "leader.imbalance.check.interval.seconds",
        kind: Kind::Integer(1..=INT32, |s, seconds| {
            s.cluster.return_leadership_after = Duration::from_secs(seconds)
        }),
        default: Fallback::Value("5"),
        help: "How long a node is live before leadership returns to it.",
    },
    Setting {
        key: "default.replication.factor",
        kind: Kind::Integer(1..=1000, |s, count| s.cluster.replicas = Some(count as u16)),
        default: Fallback::Derived("3, or the number of nodes if that is less"),
        help: "The replicas of a topic that is created without a number.",
    },
    Setting {
        key: "corelog.reassignment.bytes.per.second",
        kind: Kind::Size(KIB..=TIB, |s, bytes| s.cluster.reassignment_rate = bytes),
        default: Fallback::Value("100MiB"),
        help: "The bytes a second that a node sends to replicas that are being added.",
    },
    Setting {
        key: "corelog.stall.deadline.ms",
        kind: Kind::Millis(500..=DAY_MS, |s| &mut s.stall_deadline),
        default: Fallback::Value("10s"),
        help: "How long a write or a core may hang before the node is not ready and gives up its \
               replicas there.",
    },
    Setting {
        key: "corelog.cores",
        kind: Kind::Cpus,
        default: Fallback::Derived("one thread of each usable physical core"),
        help: "The CPUs to run on, with one pinned thread on each.",
    },
    Setting {
        key: "corelog.memory",
        kind: Kind::Size(MIB..=64 * TIB, |s, bytes| s.memory = Some(bytes)),
        default: Fallback::Derived("256MiB a core, at most a quarter of what is available"),
        help: "The budget for buffers and caches, shared out among the cores.",
    },
    Setting {
        key: "corelog.data.max.bytes",
        kind: Kind::Size(16 * MIB..=1024 * TIB, |s, bytes| s.data_max_bytes = Some(bytes)),
        default: Fallback::Derived("none"),
        help: "A cap on each data directory, journals included. At the cap, producers get a \
               retriable error.",
    },
    Setting {
        key: "corelog.data.reserve.bytes",
        kind: Kind::Size(0..=1024 * TIB, |s, bytes| s.data_reserve_bytes = Some(bytes)),
        default: Fallback::Derived("256MiB, at most a twentieth of the drive"),
        help: "The free space on each drive that producers leave alone.",
    },
    Setting {
        key: "corelog.missing.drives.enable",
        kind: Kind::Switch(|s, allowed| s.allow_missing_drives = allowed),
        default: Fallback::Value("false"),
        help: "Whether the broker starts without a drive that it has used, whose partitions are \
               then offline.",
    },
    Setting {
        key: "corelog.data.dirs.record",
        kind: Kind::File(|s| &mut s.data_dirs_record),
        default: Fallback::Derived("none"),
        help: "A file on another drive, in which the broker lists its data directories. If they \
               are then all empty, as on an unmounted drive, it does not start.",
    },
    Setting {
        key: "corelog.journal.max.bytes",
        kind: Kind::Size(16 * MIB..=TIB, |s, bytes| s.journal_max_bytes = bytes),
        default: Fallback::Value("1GiB"),
        help: "The most that the journals of one data directory grow to.",
    },
    Setting {
        key: "corelog.journal.bypass.bytes",
        kind: Kind::Size(8 * KIB..=GIB, |s, bytes| s.journal_bypass_bytes = bytes as usize),
        default: Fallback::Value("128KiB"),
        help: "A run of appends this long skips the journal and goes straight to its segment.",
    },
    Setting {
        key: "corelog.shards",
        kind: Kind::Integer(1..=1024, |s, count| s.shards = Some(count as usize)),
        default: Fallback::Derived("one for each core"),
        help: "The number of threads, which take the cores in turn. More than the cores is only \
               slower.",
    },
    Setting {
        key: "corelog.queue.depth",
        kind: Kind::Integer(1..=1024, |s, depth| s.queue_depth = depth as usize),
        default: Fallback::Value("64"),
        help: "The segment reads, and again the segment writes, that a core has in flight.",
    },
    Setting {
        key: "corelog.spin.micros",
        kind: Kind::Integer(0..=1_000_000, |s, us| s.spin = Duration::from_micros(us)),
        default: Fallback::Value("0"),
        help: "How long an idle core polls before it sleeps. It lowers latency and costs CPU. \
               Even at 0, a core polls while requests follow their answers within 100 µs.",
    },
    Setting {
        key: "corelog.connections.move.enable",
        kind: Kind::Switch(|s, enabled| s.move_connections = enabled),
        default: Fallback::Value("true"),
        help: "Whether a connection moves to the core that has most of its traffic's partitions.",
    },
    Setting {
        key: "num.partitions",
        kind: Kind::Integer(1..=MAX_TOPIC_PARTITIONS as u64, |s, count| {
            s.num_partitions = count as u32
        }),
        default: Fallback::Value("1"),
        help: "The partitions of a topic that is created without a count.",
    },
    Setting {
        key: "auto.create.topics.enable",
        kind: Kind::Switch(|s, enabled| s.auto_create_topics = enabled),
        default: Fallback::Value("true"),
        help: "Whether a client can create a topic just by asking for it.",
    },
    Setting {
        key: "delete.topic.enable",
        kind: Kind::Switch(|s, enabled| s.delete_topics = enabled),
        default: Fallback::Value("true"),
        help: "Whether a client can delete a topic.",
    },
    Setting {
        key: "socket.request.max.bytes",
        kind: Kind::Size(KIB..=INT32, |s, bytes| s.socket_request_max_bytes = bytes as usize),
        default: Fallback::Value("100MiB"),
        help: "The largest request. A larger one closes its connection.",
    },
    Setting {
        key: "fetch.max.bytes",
        kind: Kind::Size(KIB..=INT32, |s, bytes| s.fetch_max_bytes = bytes as usize),
        default: Fallback::Value("55MiB"),
        help: "The most that one fetch returns. Its first batch comes whole, even if it is larger.",
    },
    Setting {
        key: "max.incremental.fetch.session.cache.slots",
        kind: Kind::Integer(0..=INT32, |s, slots| s.fetch_session_slots = slots as usize),
        default: Fallback::Value("1000"),
        help: "The most fetch sessions that are kept.",
    },
    Setting {
        key: "connections.max.idle.ms",
        kind: Kind::Millis(1..=365 * DAY_MS, |s| &mut s.connections_max_idle),
        default: Fallback::Value("10m"),
        help: "A connection that is idle for this long is closed.",
    },
    Setting {
        key: "max.connections",
        kind: Kind::Integer(1..=INT32, |s, count| s.max_connections = count as usize),
        default: Fallback::Value("100000"),
        help: "The most client connections at one time.",
    },
    Setting {
        key: "max.connections.per.ip",
        kind: Kind::Integer(0..=INT32, |s, count| s.max_connections_per_ip = count as usize),
        default: Fallback::Value("2147483647"),
        help: "The most connections from one address.",
    },
    Setting {
        key: "max.connections.per.ip.overrides",
        kind: Kind::CountsByAddress,
        default: Fallback::Derived("none"),
        help: "Addresses that have their own number in place of `max.connections.per.ip`.",
    },
];
