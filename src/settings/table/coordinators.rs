//! The settings of consumer groups, their offsets, and transactions.

use std::time::Duration;

use crate::base::types::units::{KIB, MIB, TIB};
use crate::settings::kind::{DAY_MS, INT32, Kind};
use crate::settings::setting::{Fallback, Setting};

pub static ROWS: &[Setting] = &[
    Setting {
        key: "corelog.groups.max.bytes",
        kind: Kind::Size(MIB..=TIB, |s, bytes| s.groups.max_bytes = Some(bytes)),
        default: Fallback::Derived("a tenth of the memory"),
        help: "The memory budget for groups, their members and their offsets.",
    },
    Setting {
        key: "group.min.session.timeout.ms",
        kind: Kind::Millis(1..=INT32, |s| &mut s.groups.min_session_timeout),
        default: Fallback::Value("6s"),
        help: "The shortest session time-out that a member of a classic group may ask for.",
    },
    Setting {
        key: "group.max.session.timeout.ms",
        kind: Kind::Millis(1..=INT32, |s| &mut s.groups.max_session_timeout),
        default: Fallback::Value("30m"),
        help: "The longest session time-out that a member of a classic group may ask for.",
    },
    Setting {
        key: "group.initial.rebalance.delay.ms",
        kind: Kind::Millis(0..=INT32, |s| &mut s.groups.initial_rebalance_delay),
        default: Fallback::Value("3s"),
        help: "How long an empty classic group waits for more members after each one that joins.",
    },
    Setting {
        key: "group.max.size",
        kind: Kind::Integer(1..=INT32, |s, count| s.groups.max_size = count as usize),
        default: Fallback::Value("2147483647"),
        help: "The most members of a classic group.",
    },
    Setting {
        key: "group.consumer.session.timeout.ms",
        kind: Kind::Millis(1..=INT32, |s| &mut s.groups.consumer_session_timeout),
        default: Fallback::Value("45s"),
        help: "How long a member with `group.protocol=consumer` may send no heartbeat before it is \
               removed.",
    },
    Setting {
        key: "group.consumer.heartbeat.interval.ms",
        kind: Kind::Millis(1..=INT32, |s| &mut s.groups.consumer_heartbeat_interval),
        default: Fallback::Value("5s"),
        help: "The time between the heartbeats of a member with `group.protocol=consumer`. It is \
               limited to half of the session time-out.",
    },
    Setting {
        key: "group.consumer.max.size",
        kind: Kind::Integer(1..=INT32, |s, count| s.groups.consumer_max_size = count as usize),
        default: Fallback::Value("10000"),
        help: "The most members of a group with `group.protocol=consumer`.",
    },
    Setting {
        key: "offset.metadata.max.bytes",
        kind: Kind::Size(0..=i16::MAX as u64, |s, bytes| {
            s.groups.max_metadata_bytes = bytes as usize
        }),
        default: Fallback::Value("4KiB"),
        help: "The largest metadata string that can be committed with an offset.",
    },
    Setting {
        key: "offsets.retention.minutes",
        kind: Kind::Integer(1..=INT32, |s, minutes| {
            s.groups.offsets_retention = Duration::from_secs(minutes * 60)
        }),
        default: Fallback::Value("10080"),
        help: "How long committed offsets are kept once no member uses them.",
    },
    Setting {
        key: "offsets.retention.check.interval.ms",
        kind: Kind::Millis(1..=365 * DAY_MS, |s| &mut s.groups.retention_check_interval),
        default: Fallback::Value("10m"),
        help: "How often expired offsets, and empty groups that have none, are removed.",
    },
    Setting {
        key: "offsets.topic.num.partitions",
        kind: Kind::Integer(1..=10_000, |s, count| s.groups.topic_partitions = count as u32),
        default: Fallback::Value("50"),
        help: "The partitions that `__consumer_offsets` is created with.",
    },
    Setting {
        key: "offsets.topic.segment.bytes",
        kind: Kind::Size(MIB..=INT32, |s, bytes| s.groups.topic_segment_bytes = bytes),
        default: Fallback::Value("16MiB"),
        help: "The segment size that `__consumer_offsets` is created with. Smaller segments are \
               compacted sooner, so groups load faster.",
    },
    Setting {
        key: "transaction.max.timeout.ms",
        kind: Kind::Millis(1..=INT32, |s| &mut s.transactions.max_timeout),
        default: Fallback::Value("15m"),
        help: "The longest time-out that a producer may ask for its transactions.",
    },
    Setting {
        key: "transactional.id.expiration.ms",
        kind: Kind::Millis(1..=INT32, |s| &mut s.transactions.id_expiration),
        default: Fallback::Value("7d"),
        help: "How long a transactional id is kept after its last transaction.",
    },
    Setting {
        key: "corelog.transactions.max.bytes",
        kind: Kind::Size(64 * KIB..=TIB, |s, bytes| s.transactions.max_bytes = Some(bytes)),
        default: Fallback::Derived("a tenth of the memory"),
        help: "The memory budget for all transactional ids. When it is used up, new ids are \
               refused.",
    },
    Setting {
        key: "transaction.state.log.num.partitions",
        kind: Kind::Integer(1..=10_000, |s, count| s.transactions.topic_partitions = count as u32),
        default: Fallback::Value("50"),
        help: "The partitions that `__transaction_state` is created with.",
    },
    Setting {
        key: "transaction.state.log.segment.bytes",
        kind: Kind::Size(MIB..=INT32, |s, bytes| s.transactions.topic_segment_bytes = bytes),
        default: Fallback::Value("16MiB"),
        help: "The segment size that `__transaction_state` is created with.",
    },
];
