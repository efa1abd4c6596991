//! The settings of the node itself: addresses, the cluster, resources and connections.

use std::time::Duration;

use crate::base::types::units::{GIB, KIB, MIB, TIB};
use crate::runtime::io::IoBackend;
use crate::settings::Settings;
use crate::settings::kind::{DAY_MS, INT32, Kind};
use crate::settings::setting::{Key, Setting};
use crate::storage::metadata::MAX_TOPIC_PARTITIONS;

pub static ESSENTIALS: &[Setting] = &[
    Key("log.dirs")
        .takes(Kind::Directories)
        .flag("data-dir")
        .default("./data")
        .help("Where data is stored: one directory for each drive."),
    Key("listeners")
        .takes(Kind::BoundAddresses)
        .flag("listen")
        .default("127.0.0.1:9092")
        .help("The addresses that accept Kafka clients."),
    Key("advertised.listeners")
        .takes(Kind::AdvertisedAddresses)
        .flag("advertise")
        .if_unset("each listener's own address")
        .help("The addresses that clients are told to connect to, matched to listeners by name."),
];

pub static ROWS: &[Setting] = &[
    Key("corelog.metrics.listen")
        .takes(Kind::Address(|s, address| s.metrics_listen = Some(address)))
        .flag("metrics-listen")
        .help("The address that serves Prometheus metrics and health checks over HTTP."),
    Key("corelog.redis.listen")
        .takes(Kind::Address(|s, address| s.redis_listen = Some(address)))
        .flag("redis-listen")
        .help("The address that accepts Redis clients."),
    Key("corelog.redis.topic")
        .takes(Kind::Name(|s, topic| s.redis_topic = topic))
        .flag("redis-topic")
        .default("redis")
        .help("The table that Redis clients use. It is created if it is missing."),
    Key("node.id")
        .takes(Kind::Integer(0..=INT32, |s, id| s.node_id = id as i32))
        .flag("node-id")
        .default("1")
        .help(
            "This broker's id, as clients see it. The value `hostname` takes the number at the end \
             of the host's name, such as 2 for `corelog-2.example.com`.",
        ),
    Key("corelog.cluster.listen")
        .takes(Kind::Address(|s, address| s.cluster.listen = Some(address)))
        .flag("cluster-listen")
        .help("The address that accepts the other nodes of a cluster."),
    Key("corelog.cluster.peers")
        .takes(Kind::Peers)
        .flag("peers")
        .help("The nodes that form a new cluster, or through which this node joins one."),
    Key("broker.rack")
        .takes(Kind::Name(|s, rack| s.cluster.rack = (!rack.is_empty()).then_some(rack)))
        .help("The node's rack. A partition's replicas are spread over racks."),
    Key("broker.session.timeout.ms")
        .takes(Kind::Millis(500..=DAY_MS, |s| &mut s.cluster.session_timeout))
        .default("2s")
        .help(
            "How long a node may send no heartbeat before other replicas take over its \
             partitions. The controller's election time-outs are derived from it.",
        ),
    Key("replica.lag.time.max.ms")
        .takes(Kind::Millis(500..=DAY_MS, |s| &mut s.cluster.max_lag))
        .default("10s")
        .help("How long a follower may be behind before it leaves the in-sync set."),
    Key("auto.leader.rebalance.enable")
        .takes(Kind::Switch(|s, enabled| s.cluster.return_leadership = enabled))
        .default("true")
        .help("Whether leadership returns automatically to each partition's preferred replica."),
    Key("leader.imbalance.check.interval.seconds")
        .takes(Kind::Integer(1..=INT32, |s, seconds| {
            s.cluster.return_leadership_after = Duration::from_secs(seconds)
        }))
        .default("5")
        .help("How long a node is live before leadership returns to it."),
    Key("default.replication.factor")
        .takes(Kind::Integer(1..=1000, |s, count| s.cluster.replicas = Some(count as u16)))
        .if_unset("3, or the number of nodes if that is less")
        .help("The replication factor of a topic that is created without one."),
    Key("corelog.reassignment.bytes.per.second")
        .takes(Kind::Size(KIB..=TIB, |s, bytes| s.cluster.reassignment_rate = bytes))
        .default("100MiB")
        .help("The bytes a second that a node sends to replicas that are being added."),
    Key("corelog.stall.deadline.ms")
        .takes(Kind::Millis(500..=DAY_MS, |s| &mut s.stall_deadline))
        .default("10s")
        .help(
            "How long a write or a core may hang. After that the node reports that it is not \
             ready, and gives up the affected replicas.",
        ),
    Key("corelog.cores")
        .takes(Kind::Cpus)
        .flag("cores")
        .if_unset("one thread of each usable physical core")
        .help("The CPUs to run on, with one pinned thread on each."),
    Key("corelog.memory")
        .takes(Kind::Size(MIB..=64 * TIB, |s, bytes| s.memory = Some(bytes)))
        .flag("memory")
        .if_unset("256MiB a core, at most a quarter of what is available")
        .help("The memory budget for buffers and caches, which is divided among the cores."),
    Key("corelog.data.max.bytes")
        .takes(Kind::Size(16 * MIB..=1024 * TIB, |s, bytes| s.data_max_bytes = Some(bytes)))
        .help(
            "A cap on each data directory, journals included. At the cap, producers get a \
             retriable error.",
        ),
    Key("corelog.data.reserve.bytes")
        .takes(Kind::Size(0..=1024 * TIB, |s, bytes| s.data_reserve_bytes = Some(bytes)))
        .if_unset("256MiB, at most a twentieth of the drive")
        .help("The free space on each drive that producers cannot use."),
    Key("corelog.missing.drives.enable")
        .takes(Kind::Switch(|s, allowed| s.allow_missing_drives = allowed))
        .default("false")
        .help(
            "Whether the broker starts when one of its drives is missing. That drive's partitions \
             are then offline.",
        ),
    Key("corelog.data.dirs.record").takes(Kind::File(|s| &mut s.data_dirs_record)).help(
        "A file on another drive, in which the broker lists its data directories. The broker \
         does not start if those are all empty, as when a drive is not mounted.",
    ),
    Key("corelog.journal.max.bytes")
        .takes(Kind::Size(16 * MIB..=TIB, |s, bytes| s.journal_max_bytes = Some(bytes)))
        .if_unset("1GiB, or 256MiB for each shard if that is more")
        .help("The maximum size of the journals (write-ahead logs) in one data directory."),
    Key("corelog.journal.bypass.bytes")
        .takes(Kind::Size(8 * KIB..=GIB, |s, bytes| s.journal_bypass_bytes = Some(bytes as usize)))
        .if_unset("from 128KiB to 512KiB, by the drive's speed")
        .help(
            "Consecutive appends of at least this size skip the journal, and are written directly \
             to their segment.",
        ),
    Key("corelog.shards")
        .takes(Kind::Integer(1..=1024, |s, count| s.shards = Some(count as usize)))
        .if_unset("one for each core")
        .help(
            "The number of shards. Each is a thread, and they are assigned to the cores in turn. \
             Using more shards than cores is slower.",
        ),
    Key("corelog.io").takes(Kind::Text("auto, io_uring or epoll", set_io)).default("auto").help(
        "How the broker does its I/O. `auto` is io_uring, or epoll where io_uring is blocked. Both \
         are equally durable.",
    ),
    Key("corelog.queue.depth")
        .takes(Kind::Integer(1..=1024, |s, depth| s.queue_depth = depth as usize))
        .default("64")
        .help("The most segment reads, and the most segment writes, that a core has in flight."),
    Key("corelog.spin.micros")
        .takes(Kind::Integer(0..=1_000_000, |s, us| s.spin = Duration::from_micros(us)))
        .default("0")
        .help(
            "How long an idle core polls before it sleeps. Polling lowers latency and uses CPU. \
             Even at 0, a core polls while each request arrives within 100 µs of the last \
             response.",
        ),
    Key("corelog.connections.move.enable")
        .takes(Kind::Switch(|s, enabled| s.move_connections = enabled))
        .default("true")
        .help("Whether a connection moves to the core that owns the partitions that it uses most."),
    Key("num.partitions")
        .takes(Kind::Integer(1..=MAX_TOPIC_PARTITIONS as u64, |s, count| {
            s.num_partitions = count as u32
        }))
        .default("1")
        .help("The partitions of a topic that is created without a count."),
    Key("auto.create.topics.enable")
        .takes(Kind::Switch(|s, enabled| s.auto_create_topics = enabled))
        .default("true")
        .help("Whether a client can create a topic just by asking for it."),
    Key("delete.topic.enable")
        .takes(Kind::Switch(|s, enabled| s.delete_topics = enabled))
        .default("true")
        .help("Whether a client can delete a topic."),
    Key("socket.request.max.bytes")
        .takes(Kind::Size(KIB..=INT32, |s, bytes| s.socket_request_max_bytes = bytes as usize))
        .default("100MiB")
        .help("The largest request. A larger one closes its connection."),
    Key("fetch.max.bytes")
        .takes(Kind::Size(KIB..=INT32, |s, bytes| s.fetch_max_bytes = bytes as usize))
        .default("55MiB")
        .help("The most bytes that one fetch returns. The first batch is always returned whole."),
    Key("max.incremental.fetch.session.cache.slots")
        .takes(Kind::Integer(0..=INT32, |s, slots| s.fetch_session_slots = slots as usize))
        .default("1000")
        .help("The most fetch sessions that are kept."),
    Key("connections.max.idle.ms")
        .takes(Kind::Millis(1..=365 * DAY_MS, |s| &mut s.connections_max_idle))
        .default("10m")
        .help("A connection that is idle for this long is closed."),
    Key("max.connections")
        .takes(Kind::Integer(1..=INT32, |s, count| s.max_connections = count as usize))
        .default("100000")
        .help("The most client connections at one time."),
    Key("max.connections.per.ip")
        .takes(Kind::Integer(0..=INT32, |s, count| s.max_connections_per_ip = count as usize))
        .default("2147483647")
        .help("The most connections from one address."),
    Key("max.connections.per.ip.overrides")
        .takes(Kind::CountsByAddress)
        .help("Connection limits for single addresses, which override `max.connections.per.ip`."),
];

fn set_io(settings: &mut Settings, words: &[&str]) -> Result<(), String> {
    settings.io_backend = match words.join(",").to_ascii_lowercase().as_str() {
        "auto" => None,
        "io_uring" => Some(IoBackend::IoUring),
        "epoll" => Some(IoBackend::Epoll),
        other => return Err(format!("{other:?} is not allowed; write auto, io_uring or epoll")),
    };
    Ok(())
}
