//! The metrics that no shard counts: their names, their meanings and where their values are.

use std::sync::atomic::AtomicU64;

use super::topics::Totals;
use crate::base::metrics::{Definition, Kind};
use crate::broker::tier::TierMetrics;
use crate::storage::volume::Volume;
use crate::wire::protocol::queues::QueueCounts;

const fn gauge(name: &'static str, help: &'static str) -> Definition {
    Definition { name, kind: Kind::Gauge, help }
}

type DriveReader = fn(&Volume) -> u64;

/// The metrics of each data directory.
pub const DRIVES: &[(Definition, DriveReader)] = &[
    (gauge("drive_used_bytes", "Space that the directory's partitions take."), Volume::used_bytes),
    (gauge("drive_free_bytes", "Free space on the directory's file system."), Volume::free_bytes),
    (gauge("drive_full", "1 while appends are refused for lack of free space."), |volume| {
        volume.check_space(false).is_err().into()
    }),
    (gauge("drive_failed", "1 after a failed write, or if the directory is offline."), |volume| {
        volume.check_healthy().is_err().into()
    }),
    (
        gauge("drive_checkpoint_lag_bytes", "Filled journal files that a recovery would replay."),
        |volume| volume.journals().iter().map(|it| it.checkpoint_lag_bytes.get()).sum(),
    ),
];

pub const CHECKPOINT_LAG: Definition = gauge(
    "drive_checkpoint_lag_ratio",
    "How far the slowest shard's checkpoints are behind. At 1, appends wait for them.",
);

pub const DRIVE_WRITES: Definition = Definition {
    name: "drive_write_seconds",
    kind: Kind::Histogram,
    help: "Time that a durable write to one of the drive's journals takes.",
};

pub const IO_BACKEND: Definition =
    gauge("io_backend", "1, with the I/O back end that is in use as a label.");

pub const COMMITTED: Definition = gauge(
    "group_committed_offset",
    "The next offset to read, of a group that this node coordinates.",
);
pub const STARTS: Definition =
    gauge("partition_start_offset", "The first offset of a partition that this node leads.");
pub const ENDS: Definition =
    gauge("partition_end_offset", "The high watermark of a partition that this node leads.");
pub const PARTIAL: Definition =
    gauge("offsets_partial", "1 if this scrape lacks some offsets, queues or topics.");

pub const UNDER_REPLICATED: Definition = gauge(
    "under_replicated_partitions",
    "Partitions that this node leads, with a replica that is not in sync.",
);
pub const UNDER_MIN_IN_SYNC: Definition = gauge(
    "under_min_insync_partitions",
    "Partitions that this node leads, with too few replicas in sync for acks=all.",
);
pub const OFFLINE: Definition =
    gauge("offline_partitions", "Partitions of the whole cluster that have no leader.");
pub const CONTROLLER: Definition =
    gauge("controller", "1 while this node is its cluster's controller.");
pub const CONTROLLER_MISSING: Definition =
    gauge("controller_missing", "1 while this node is in touch with no controller.");
pub const DIVERGED: Definition =
    gauge("diverged", "1 while this node holds metadata that the running cluster lacks.");
pub const LEADER_CHANGES: Definition = counter(
    "leader_changes",
    "Times that this node has seen a partition of the cluster get another leader.",
);
pub const SET_ASIDE: Definition = gauge(
    "set_aside_records",
    "Records that this node has set aside, by whether they are known to have been committed.",
);

pub const AUDIT_LOST: Definition = counter(
    "audit_lost_lines",
    "Lines that are missing from the audit log, because its drive was slow or failed.",
);
pub const KEY_SET_FAILURES: Definition =
    counter("key_set_fetch_failures", "Times that the key set for tokens could not be fetched.");

const fn counter(name: &'static str, help: &'static str) -> Definition {
    Definition { name, kind: Kind::Counter, help }
}

type QueueReader = fn(&QueueCounts) -> i64;

/// The metrics of each share group in each partition that this node leads.
pub const QUEUES: &[(Definition, QueueReader)] = &[
    (gauge("queue_ready_records", "Records that a share group can get now."), |it| it.ready),
    (gauge("queue_in_flight_records", "Records that its members hold."), |it| it.in_flight),
    (gauge("queue_waiting_records", "Records that wait for their time, or for their key."), |it| {
        it.waiting
    }),
    (gauge("queue_dying_records", "Records that have yet to reach the dead-letter topic."), |it| {
        it.dying
    }),
    (counter("queue_dead_letters", "Records written to the dead-letter topic."), |it| {
        it.dead_lettered
    }),
    (counter("queue_dropped_records", "Records given up with no dead-letter topic."), |it| {
        it.dropped
    }),
    (counter("queue_removed_records", "Records that left the log unfinished."), |it| it.removed),
];

type TierReader = fn(&TierMetrics) -> &AtomicU64;

pub const TIER: &[(Definition, TierReader)] = &[
    (gauge("tier_stored_bytes", "The cluster's records in the object store."), |it| {
        &it.stored_bytes
    }),
    (counter("tier_requests", "Requests to the object store."), |it| &it.requests),
    (counter("tier_failed_requests", "Requests to the object store that failed."), |it| {
        &it.failed_requests
    }),
    (counter("tier_uploaded_bytes", "Bytes sent to the object store."), |it| &it.uploaded_bytes),
    (counter("tier_downloaded_bytes", "Bytes read from the object store."), |it| {
        &it.downloaded_bytes
    }),
];
pub const TIER_LAG: Definition =
    gauge("tier_lag_seconds", "Time since the object store last had every record.");
pub const UPLOAD_INTERVAL: Definition =
    gauge("tier_upload_interval_seconds", "The value of corelog.tier.upload.interval.ms.");

type TopicReader = fn(&Totals) -> u64;

pub const TOPICS: &[(Definition, TopicReader)] = &[
    (counter("topic_in_bytes", "Bytes of record batches taken as a leader."), |it| it.counts[0]),
    (counter("topic_in_records", "Records taken as a leader."), |it| it.counts[1]),
    (counter("topic_out_bytes", "Bytes of record batches read for consumers."), |it| it.counts[2]),
    (counter("topic_out_records", "Records read for consumers."), |it| it.counts[3]),
    (gauge("topic_stored_bytes", "The size of the topic's replicas on this node."), |it| {
        it.stored_bytes
    }),
];
