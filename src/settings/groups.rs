//! The settings of consumer groups and of their offsets.

use std::time::Duration;

use super::kind::Kind;
use super::table::{DAY_MS, Fallback, INT32, Setting};
use crate::base::types::units::{MIB, TIB};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct GroupSettings {
    pub min_session_timeout: Duration,
    pub max_session_timeout: Duration,
    pub initial_rebalance_delay: Duration,
    pub max_size: usize,
    /// These three are for the groups whose partitions the broker assigns.
    pub consumer_session_timeout: Duration,
    pub consumer_heartbeat_interval: Duration,
    pub consumer_max_size: usize,
    /// The memory of all groups and offsets, or `None` to derive it from the broker's.
    pub max_bytes: Option<u64>,
    pub max_metadata_bytes: usize,
    pub offsets_retention: Duration,
    pub retention_check_interval: Duration,
    /// These two hold when the offsets' topic is created.
    pub topic_partitions: u32,
    pub topic_segment_bytes: u64,
}

pub(super) static ROWS: &[Setting] = &[
    Setting {
        key: "corelog.groups.max.bytes",
        flag: None,
        kind: Kind::Size(MIB..=TIB, |s, bytes| s.groups.max_bytes = Some(bytes)),
        default: Fallback::Derived("a tenth of the memory"),
        help: "The most memory that groups, their members and their offsets take.",
    },
    Setting {
        key: "group.min.session.timeout.ms",
        flag: None,
        kind: Kind::Millis(1..=INT32, |s| &mut s.groups.min_session_timeout),
        default: Fallback::Value("6s"),
        help: "The shortest session time-out that a member of a classic group may ask for.",
    },
    Setting {
        key: "group.max.session.timeout.ms",
        flag: None,
        kind: Kind::Millis(1..=INT32, |s| &mut s.groups.max_session_timeout),
        default: Fallback::Value("30m"),
        help: "The longest session time-out that a member of a classic group may ask for.",
    },
    Setting {
        key: "group.initial.rebalance.delay.ms",
        flag: None,
        kind: Kind::Millis(0..=INT32, |s| &mut s.groups.initial_rebalance_delay),
        default: Fallback::Value("3s"),
        help: "How long an empty classic group waits for more members after each one that joins.",
    },
    Setting {
        key: "group.max.size",
        flag: None,
        kind: Kind::Integer(1..=INT32, |s, count| s.groups.max_size = count as usize),
        default: Fallback::Value("2147483647"),
        help: "The most members of a classic group.",
    },
    Setting {
        key: "group.consumer.session.timeout.ms",
        flag: None,
        kind: Kind::Millis(1..=INT32, |s| &mut s.groups.consumer_session_timeout),
        default: Fallback::Value("45s"),
        help: "How long a member with `group.protocol=consumer` may be silent before it is \
               removed.",
    },
    Setting {
        key: "group.consumer.heartbeat.interval.ms",
        flag: None,
        kind: Kind::Millis(1..=INT32, |s| &mut s.groups.consumer_heartbeat_interval),
        default: Fallback::Value("5s"),
        help: "The time between such a member's heartbeats. At most half its session is used.",
    },
    Setting {
        key: "group.consumer.max.size",
        flag: None,
        kind: Kind::Integer(1..=INT32, |s, count| s.groups.consumer_max_size = count as usize),
        default: Fallback::Value("10000"),
        help: "The most members of a group with `group.protocol=consumer`.",
    },
    Setting {
        key: "offset.metadata.max.bytes",
        flag: None,
        kind: Kind::Size(0..=i16::MAX as u64, |s, bytes| {
            s.groups.max_metadata_bytes = bytes as usize
        }),
        default: Fallback::Value("4KiB"),
        help: "The longest text that is committed with an offset.",
    },
    Setting {
        key: "offsets.retention.minutes",
        flag: None,
        kind: Kind::Integer(1..=INT32, |s, minutes| {
            s.groups.offsets_retention = Duration::from_secs(minutes * 60)
        }),
        default: Fallback::Value("10080"),
        help: "How long committed offsets are kept once no member uses them.",
    },
    Setting {
        key: "offsets.retention.check.interval.ms",
        flag: None,
        kind: Kind::Millis(1..=365 * DAY_MS, |s| &mut s.groups.retention_check_interval),
        default: Fallback::Value("10m"),
        help: "How often expired offsets, and empty groups that have none, are removed.",
    },
    Setting {
        key: "offsets.topic.num.partitions",
        flag: None,
        kind: Kind::Integer(1..=10_000, |s, count| s.groups.topic_partitions = count as u32),
        default: Fallback::Value("50"),
        help: "The partitions that `__consumer_offsets` is created with.",
    },
    Setting {
        key: "offsets.topic.segment.bytes",
        flag: None,
        kind: Kind::Size(MIB..=INT32, |s, bytes| s.groups.topic_segment_bytes = bytes),
        default: Fallback::Value("16MiB"),
        help: "The segment size that `__consumer_offsets` is created with. Small ones load sooner.",
    },
];
