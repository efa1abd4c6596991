//! The settings of consumer groups, their offsets, and transactions.

use std::time::Duration;

use crate::base::types::units::{KIB, MIB, TIB};
use crate::settings::group::MAX_STANDBYS;
use crate::settings::kind::{DAY_MS, INT32, Kind};
use crate::settings::setting::{Key, Setting};
use crate::settings::share::{MAX_DELIVERIES, MAX_WINDOW, MIN_LOCK_MS};

pub static ROWS: &[Setting] = &[
    Key("corelog.groups.max.bytes")
        .takes(Kind::Size(MIB..=TIB, |s, bytes| s.groups.max_bytes = Some(bytes)))
        .if_unset("a tenth of the memory")
        .help("The memory budget for groups, their members and their offsets."),
    Key("group.min.session.timeout.ms")
        .takes(Kind::Millis(1..=INT32, |s| &mut s.groups.min_session_timeout))
        .default("6s")
        .help("The shortest session time-out that a member of a classic group may ask for."),
    Key("group.max.session.timeout.ms")
        .takes(Kind::Millis(1..=INT32, |s| &mut s.groups.max_session_timeout))
        .default("30m")
        .help("The longest session time-out that a member of a classic group may ask for."),
    Key("group.initial.rebalance.delay.ms")
        .takes(Kind::Millis(0..=INT32, |s| &mut s.groups.initial_rebalance_delay))
        .default("3s")
        .help("How long an empty classic group waits for more members after each one that joins."),
    Key("group.max.size")
        .takes(Kind::Integer(1..=INT32, |s, count| s.groups.max_size = count as usize))
        .default("2147483647")
        .help("The most members of a classic group."),
    Key("group.consumer.session.timeout.ms")
        .takes(Kind::Millis(1..=INT32, |s| &mut s.groups.consumer_session_timeout))
        .default("45s")
        .help(
            "How long a member with `group.protocol=consumer` may send no heartbeat before it is \
             removed.",
        ),
    Key("group.consumer.heartbeat.interval.ms")
        .takes(Kind::Millis(1..=INT32, |s| &mut s.groups.consumer_heartbeat_interval))
        .default("5s")
        .help(
            "The time between the heartbeats of a member with `group.protocol=consumer`. It is \
             limited to half of the session time-out.",
        ),
    Key("group.consumer.max.size")
        .takes(Kind::Integer(1..=INT32, |s, count| s.groups.consumer_max_size = count as usize))
        .default("10000")
        .help("The most members of a group with `group.protocol=consumer`."),
    Key("group.streams.session.timeout.ms")
        .takes(Kind::Millis(1..=INT32, |s| &mut s.groups.streams_session_timeout))
        .default("45s")
        .help("How long a member of a Streams group may send no heartbeat before it is removed."),
    Key("group.streams.heartbeat.interval.ms")
        .takes(Kind::Millis(1..=INT32, |s| &mut s.groups.streams_heartbeat_interval))
        .default("5s")
        .help(
            "The time between the heartbeats of a member of a Streams group. It is limited to half \
             of the session time-out.",
        ),
    Key("group.streams.initial.rebalance.delay.ms")
        .takes(Kind::Millis(0..=INT32, |s| &mut s.groups.streams_initial_rebalance_delay))
        .default("3s")
        .help("How long an empty Streams group waits for more members after the first has joined."),
    Key("group.streams.num.standby.replicas")
        .takes(Kind::Integer(0..=MAX_STANDBYS, |s, count| {
            s.groups.streams_standbys = count as usize
        }))
        .default("0")
        .help("How many other instances keep a copy of each task's state in a Streams group."),
    Key("group.streams.max.size")
        .takes(Kind::Integer(1..=INT32, |s, count| s.groups.streams_max_size = count as usize))
        .default("10000")
        .help("The most members of a Streams group."),
    Key("group.share.session.timeout.ms")
        .takes(Kind::Millis(1..=INT32, |s| &mut s.groups.share.session_timeout))
        .default("45s")
        .help("How long a share consumer may send no heartbeat before it is removed."),
    Key("group.share.heartbeat.interval.ms")
        .takes(Kind::Millis(1..=INT32, |s| &mut s.groups.share.heartbeat_interval))
        .default("5s")
        .help("The time between a share consumer's heartbeats, at most half of its session."),
    Key("group.share.max.size")
        .takes(Kind::Integer(1..=INT32, |s, count| s.groups.share.max_size = count as usize))
        .default("200")
        .help("The most members of a share group."),
    Key("group.share.max.share.sessions")
        .takes(Kind::Integer(1..=INT32, |s, count| s.groups.share.max_sessions = count as usize))
        .default("2000")
        .help("The most share consumers, of all groups, that fetch from one broker."),
    Key("group.share.record.lock.duration.ms")
        .takes(Kind::Millis(MIN_LOCK_MS..=INT32, |s| &mut s.groups.share.lock))
        .default("30s")
        .help("How long a share consumer has to acknowledge a record, or to renew its lock."),
    Key("group.share.delivery.count.limit")
        .takes(Kind::Integer(2..=MAX_DELIVERIES, |s, count| {
            s.groups.share.max_deliveries = count as usize
        }))
        .default("5")
        .help("How many times a share group gets a record before it is given up."),
    Key("group.share.partition.max.record.locks")
        .takes(Kind::Integer(1..=MAX_WINDOW, |s, count| s.groups.share.window = count as usize))
        .default("2000")
        .help("The most records of one partition that a share group has in flight."),
    Key("corelog.share.retry.backoff.ms")
        .takes(Kind::Millis(0..=INT32, |s| &mut s.groups.share.backoff))
        .default("0s")
        .help("How long a record waits after its first failed attempt. It doubles with each."),
    Key("corelog.share.retry.backoff.max.ms")
        .takes(Kind::Millis(0..=INT32, |s| &mut s.groups.share.max_backoff))
        .default("15m")
        .help("The longest that a record waits between two attempts."),
    Key("errors.deadletterqueue.auto.create.topics.enable")
        .takes(Kind::Switch(|s, enabled| s.groups.share.creates_dead_letter_topics = enabled))
        .default("false")
        .help("Whether a share group's dead-letter topic is created if it is missing."),
    Key("errors.deadletterqueue.topic.name.prefix")
        .takes(Kind::Name(|s, prefix| s.groups.share.dead_letter_prefix = prefix))
        .default("dlq.")
        .help("What the name of a dead-letter topic must start with."),
    Key("offset.metadata.max.bytes")
        .takes(Kind::Size(0..=i16::MAX as u64, |s, bytes| {
            s.groups.max_metadata_bytes = bytes as usize
        }))
        .default("4KiB")
        .help("The largest metadata string that can be committed with an offset."),
    Key("offsets.retention.minutes")
        .takes(Kind::Integer(1..=INT32, |s, minutes| {
            s.groups.offsets_retention = Duration::from_secs(minutes * 60)
        }))
        .default("10080")
        .help("How long committed offsets are kept once no member uses them."),
    Key("offsets.retention.check.interval.ms")
        .takes(Kind::Millis(1..=365 * DAY_MS, |s| &mut s.groups.retention_check_interval))
        .default("10m")
        .help("How often expired offsets, and empty groups that have none, are removed."),
    Key("offsets.topic.num.partitions")
        .takes(Kind::Integer(1..=10_000, |s, count| s.groups.topic_partitions = count as u32))
        .default("50")
        .help("The partitions that `__consumer_offsets` is created with."),
    Key("offsets.topic.segment.bytes")
        .takes(Kind::Size(MIB..=INT32, |s, bytes| s.groups.topic_segment_bytes = bytes))
        .default("16MiB")
        .help(
            "The segment size that `__consumer_offsets` is created with. Smaller segments are \
             compacted sooner, so groups load faster.",
        ),
    Key("transaction.max.timeout.ms")
        .takes(Kind::Millis(1..=INT32, |s| &mut s.transactions.max_timeout))
        .default("15m")
        .help("The longest time-out that a producer may ask for its transactions."),
    Key("transactional.id.expiration.ms")
        .takes(Kind::Millis(1..=INT32, |s| &mut s.transactions.id_expiration))
        .default("7d")
        .help("How long a transactional id is kept after its last transaction."),
    Key("corelog.transactions.max.bytes")
        .takes(Kind::Size(64 * KIB..=TIB, |s, bytes| s.transactions.max_bytes = Some(bytes)))
        .if_unset("a tenth of the memory")
        .help(
            "The memory budget for all transactional ids. When it is used up, new ids are refused.",
        ),
    Key("transaction.state.log.num.partitions")
        .takes(Kind::Integer(1..=10_000, |s, count| s.transactions.topic_partitions = count as u32))
        .default("50")
        .help("The partitions that `__transaction_state` is created with."),
    Key("transaction.state.log.segment.bytes")
        .takes(Kind::Size(MIB..=INT32, |s, bytes| s.transactions.topic_segment_bytes = bytes))
        .default("16MiB")
        .help("The segment size that `__transaction_state` is created with."),
];
