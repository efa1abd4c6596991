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
        help: "The nodes that form a new cluster, or through which this node joins one.",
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
        help: "How long a node may send no heartbeat before other replicas take over its \
               partitions. The controller's election time-outs are derived from it.",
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
        help: "Whether leadership returns automatically to each partition's preferred replica.",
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
        help: "The replication factor of a topic that is created without one.",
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
        help: "How long a write or a core may hang. After that the node reports that it is not \
               ready, and gives up the affected replicas.",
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
        help: "The memory budget for buffers and caches, which is divided among the cores.",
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
        help: "The free space on each drive that producers cannot use.",
    },
    Setting {
        key: "corelog.missing.drives.enable",
        kind: Kind::Switch(|s, allowed| s.allow_missing_drives = allowed),
        default: Fallback::Value("false"),
        help: "Whether the broker starts when one of its drives is missing. That drive's \
               partitions are then offline.",
    },
    Setting {
        key: "corelog.data.dirs.record",
        kind: Kind::File(|s| &mut s.data_dirs_record),
        default: Fallback::Derived("none"),
        help: "A file on another drive, in which the broker lists its data directories. The broker \
               does not start if those are all empty, as when a drive is not mounted.",
    },
    Setting {
        key: "corelog.journal.max.bytes",
        kind: Kind::Size(16 * MIB..=TIB, |s, bytes| s.journal_max_bytes = bytes),
        default: Fallback::Value("1GiB"),
        help: "The maximum size of the journals (write-ahead logs) in one data directory.",
    },
    Setting {
        key: "corelog.journal.bypass.bytes",
        kind: Kind::Size(8 * KIB..=GIB, |s, bytes| s.journal_bypass_bytes = bytes as usize),
        default: Fallback::Value("128KiB"),
        help: "Consecutive appends of at least this size skip the journal, and are written \
               directly to their segment.",
    },
    Setting {
        key: "corelog.shards",
        kind: Kind::Integer(1..=1024, |s, count| s.shards = Some(count as usize)),
        default: Fallback::Derived("one for each core"),
        help: "The number of shards. Each is a thread, and they are assigned to the cores in turn. \
               Using more shards than cores is slower.",
    },
    Setting {
        key: "corelog.queue.depth",
        kind: Kind::Integer(1..=1024, |s, depth| s.queue_depth = depth as usize),
        default: Fallback::Value("64"),
        help: "The most segment reads, and the most segment writes, that a core has in flight.",
    },
    Setting {
        key: "corelog.spin.micros",
        kind: Kind::Integer(0..=1_000_000, |s, us| s.spin = Duration::from_micros(us)),
        default: Fallback::Value("0"),
        help: "How long an idle core polls before it sleeps. Polling lowers latency and uses CPU. \
               Even at 0, a core polls while each request arrives within 100 µs of the last \
               response.",
    },
    Setting {
        key: "corelog.connections.move.enable",
        kind: Kind::Switch(|s, enabled| s.move_connections = enabled),
        default: Fallback::Value("true"),
        help: "Whether a connection moves to the core that owns the partitions that it uses most.",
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
        help: "The most bytes that one fetch returns. The first batch is always returned whole.",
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
        help: "Connection limits for single addresses, which override `max.connections.per.ip`.",
    },
];
