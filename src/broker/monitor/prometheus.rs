//! The metrics in Prometheus's text format. Paths and groups are users' text, and are escaped.

use std::fmt::{self, Display, Formatter};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use super::offsets::Offsets;
use super::queues::RunningQueues;
use crate::base::metrics::{
    COMPOSITE, DamagedRange, Definition, Histogram, Kind, PLAIN, STAGE_NAMES, WAIT_NAMES,
};
use crate::base::types::PartitionId;
use crate::broker::group::TopicPartition;
use crate::broker::state::Broker;
use crate::broker::tier::TierMetrics;
use crate::cluster::controller::Assignment;
use crate::storage::volume::Volume;
use crate::wire::protocol::Api;
use crate::wire::protocol::queues::QueueCounts;

pub const CONTENT_TYPE: &str = "text/plain; version=0.0.4; charset=utf-8";

const fn gauge(name: &'static str, help: &'static str) -> Definition {
    Definition { name, kind: Kind::Gauge, help }
}

type DriveReader = fn(&Volume) -> u64;

/// The metrics of each data directory.
const DRIVES: &[(Definition, DriveReader)] = &[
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

const CHECKPOINT_LAG: Definition = gauge(
    "drive_checkpoint_lag_ratio",
    "How far the slowest shard's checkpoints are behind. At 1, appends wait for them.",
);

const DRIVE_WRITES: Definition = Definition {
    name: "drive_write_seconds",
    kind: Kind::Histogram,
    help: "Time that a durable write to one of the drive's journals takes.",
};

const IO_BACKEND: Definition =
    gauge("io_backend", "1, with the I/O back end that is in use as a label.");

const COMMITTED: Definition = gauge(
    "group_committed_offset",
    "The next offset to read, of a group that this node coordinates.",
);
const ENDS: Definition =
    gauge("partition_end_offset", "The high watermark of a partition that this node leads.");
const PARTIAL: Definition =
    gauge("offsets_partial", "1 if this scrape lacks some offsets or queues.");

const UNDER_REPLICATED: Definition = gauge(
    "under_replicated_partitions",
    "Partitions that this node leads, with a replica that is not in sync.",
);
const UNDER_MIN_IN_SYNC: Definition = gauge(
    "under_min_insync_partitions",
    "Partitions that this node leads, with too few replicas in sync for acks=all.",
);
const OFFLINE: Definition =
    gauge("offline_partitions", "Partitions of the whole cluster that have no leader.");
const CONTROLLER: Definition =
    gauge("controller", "1 while this node is its cluster's controller.");
const CONTROLLER_MISSING: Definition =
    gauge("controller_missing", "1 while this node is in touch with no controller.");
const DIVERGED: Definition =
    gauge("diverged", "1 while this node holds metadata that the running cluster lacks.");
const LEADER_CHANGES: Definition = counter(
    "leader_changes",
    "Times that this node has seen a partition of the cluster get another leader.",
);
const SET_ASIDE: Definition = gauge(
    "set_aside_records",
    "Records that this node has set aside, by whether they are known to have been committed.",
);

const AUDIT_LOST: Definition = counter(
    "audit_lost_lines",
    "Lines that are missing from the audit log, because its drive was slow or failed.",
);
const KEY_SET_FAILURES: Definition =
    counter("key_set_fetch_failures", "Times that the key set for tokens could not be fetched.");

const fn counter(name: &'static str, help: &'static str) -> Definition {
    Definition { name, kind: Kind::Counter, help }
}

type QueueReader = fn(&QueueCounts) -> i64;

/// The metrics of each share group in each partition that this node leads.
const QUEUES: &[(Definition, QueueReader)] = &[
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

const TIER: &[(Definition, TierReader)] = &[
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
const TIER_LAG: Definition =
    gauge("tier_lag_seconds", "Time since the object store last had every record.");
const UPLOAD_INTERVAL: Definition =
    gauge("tier_upload_interval_seconds", "The value of corelog.tier.upload.interval.ms.");

pub struct Page<'a>(pub &'a Broker);

impl Display for Page<'_> {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        let Page(broker) = self;
        let labels: Vec<_> = (broker.node.shards())
            .map(|shard| format!(r#"shard="{}",core="{}""#, shard.0, broker.cpu(shard)))
            .collect();
        let shards = || labels.iter().zip(broker.node.ports.iter().map(|port| &port.metrics));

        let samples = broker.samples();
        for (definition, read) in PLAIN {
            let name = write_header(out, definition)?;
            for (labels, sample) in labels.iter().zip(&samples) {
                writeln!(out, "{name}{{{labels}}} {}", read(sample))?;
            }
        }

        for (definition, read) in DRIVES {
            let name = write_header(out, definition)?;
            for (drive, volume) in broker.node.volumes().iter().enumerate() {
                writeln!(out, r#"{name}{{drive="{drive}"}} {}"#, read(volume))?;
            }
        }

        let name = write_header(out, &CHECKPOINT_LAG)?;
        for (drive, volume) in broker.node.volumes().iter().enumerate() {
            let lag = volume.journals().iter().map(|it| it.checkpoint_lag_percent.get()).max();
            writeln!(out, r#"{name}{{drive="{drive}"}} {}"#, lag.unwrap_or(0) as f64 / 100.0)?;
        }

        let name = write_header(out, &DRIVE_WRITES)?;
        for (drive, volume) in broker.node.volumes().iter().enumerate() {
            let writes = Histogram::merged(volume.journals().iter().map(|it| &it.journal_write));
            write_histogram(out, &name, &format!(r#"drive="{drive}""#), &writes)?;
        }

        let name = write_header(out, &COMPOSITE.append_wait_seconds)?;
        for (labels, metrics) in shards() {
            for (cause, waits) in WAIT_NAMES.iter().zip(&metrics.append_wait_seconds.0) {
                write_histogram(out, &name, &format!(r#"{labels},cause="{cause}""#), waits)?;
            }
        }

        let name = write_header(out, &IO_BACKEND)?;
        writeln!(out, r#"{name}{{backend="{}"}} 1"#, broker.io_backend)?;

        write_cluster(out, broker)?;
        write_security(out, broker)?;
        write_tier(out, broker)?;
        let name = write_header(out, &COMPOSITE.requests)?;
        for (labels, metrics) in shards() {
            for api in Api::all() {
                let count = metrics.requests.of(api as usize).get();
                writeln!(out, r#"{name}{{{labels},api="{api:?}"}} {count}"#)?;
            }
        }

        let name = write_header(out, &COMPOSITE.produce_seconds)?;
        for (labels, metrics) in shards() {
            write_histogram(out, &name, labels, &metrics.produce_seconds)?;
        }

        let name = write_header(out, &COMPOSITE.request_stage_seconds)?;
        for (index, stage) in STAGE_NAMES.iter().enumerate() {
            let parts = shards().map(|(_, metrics)| &metrics.request_stage_seconds.times[index]);
            write_histogram(out, &name, &format!(r#"stage="{stage}""#), &Histogram::merged(parts))?;
        }

        let name = write_header(out, &COMPOSITE.damaged_offsets)?;
        for (labels, metrics) in shards() {
            for DamagedRange { file, offsets } in metrics.damaged_offsets.get().iter() {
                let (file, first, last) = (escape(file), offsets.start, offsets.end - 1);
                let place = format!(r#"file="{file}",first="{first}",last="{last}""#);
                writeln!(out, "{name}{{{labels},{place}}} {}", offsets.end - first)?;
            }
        }
        let (queues, mut offsets) = (RunningQueues::gather(broker), Offsets::gather(broker));
        offsets.is_partial |= queues.is_partial;
        write_queues(out, &queues)?;
        write_offsets(out, &offsets)
    }
}

/// The metrics of the whole cluster, as this node sees it. They are 0 on a node without one.
fn write_cluster(out: &mut Formatter<'_>, broker: &Broker) -> fmt::Result {
    let (image, routes) = (broker.catalog.image(), broker.node.routes.load());
    let led = || image.assignments().filter(|(_, it)| it.leader == Some(broker.catalog.id));
    let is_under_min = |(id, it): &(PartitionId, &Assignment)| {
        let least = routes.by_id(id.topic).map_or(1, |route| route.config.min_in_sync);
        it.in_sync.len() < least.min(it.origin().len())
    };
    let observed = broker.catalog.cluster().map(|cluster| &cluster.observed);
    for (definition, value) in [
        (UNDER_REPLICATED, led().filter(|(_, it)| it.is_under_replicated()).count() as u64),
        (UNDER_MIN_IN_SYNC, led().filter(is_under_min).count() as u64),
        (OFFLINE, image.assignments().filter(|(_, it)| it.leader.is_none()).count() as u64),
        (CONTROLLER, observed.is_some_and(|it| it.in_control.load(Relaxed)).into()),
        (CONTROLLER_MISSING, observed.is_some_and(|it| !it.has_controller.load(Relaxed)).into()),
        (DIVERGED, observed.is_some_and(|it| it.diverged.load(Relaxed)).into()),
        (LEADER_CHANGES, observed.map_or(0, |it| it.leader_changes.load(Relaxed))),
    ] {
        let name = write_header(out, &definition)?;
        writeln!(out, "{name} {value}")?;
    }

    let name = write_header(out, &SET_ASIDE)?;
    let committed = observed.map_or(0, |it| it.set_aside_committed.load(Relaxed));
    let uncertain = observed.map_or(0, |it| it.set_aside_uncertain.load(Relaxed));
    writeln!(out, r#"{name}{{committed="true"}} {committed}"#)?;
    writeln!(out, r#"{name}{{committed="false"}} {uncertain}"#)
}

fn write_security(out: &mut Formatter<'_>, broker: &Broker) -> fmt::Result {
    let keys = broker.handshake_thread.tokens.as_ref().and_then(|tokens| tokens.fetched());
    for (definition, value) in [
        (AUDIT_LOST, broker.audit.as_ref().map_or(0, |audit| audit.lost())),
        (KEY_SET_FAILURES, keys.map_or(0, |keys| keys.failures())),
    ] {
        let name = write_header(out, &definition)?;
        writeln!(out, "{name} {value}")?;
    }
    Ok(())
}

/// They are 0 on a node without an object tier.
fn write_tier(out: &mut Formatter<'_>, broker: &Broker) -> fmt::Result {
    let metrics = broker.tier.as_ref().map(|it| &it.metrics);
    for (definition, read) in TIER {
        let name = write_header(out, definition)?;
        writeln!(out, "{name} {}", metrics.map_or(0, |it| read(it).load(Relaxed)))?;
    }
    let name = write_header(out, &TIER_LAG)?;
    writeln!(out, "{name} {}", metrics.map_or(0.0, |it| it.lag_seconds()))?;
    let name = write_header(out, &UPLOAD_INTERVAL)?;
    writeln!(out, "{name} {}", broker.settings.tier.upload_interval.as_secs_f64())
}

fn place(it: &TopicPartition) -> String {
    format!(r#"topic="{}",partition="{}""#, escape(&it.topic), it.index)
}

fn write_queues(out: &mut Formatter<'_>, queues: &RunningQueues) -> fmt::Result {
    for (definition, read) in QUEUES {
        let name = write_header(out, definition)?;
        for ((group, partition), counts) in &queues.counts {
            let (group, place) = (escape(group), place(partition));
            writeln!(out, r#"{name}{{group="{group}",{place}}} {}"#, read(counts))?;
        }
    }
    Ok(())
}

fn write_offsets(out: &mut Formatter<'_>, offsets: &Offsets) -> fmt::Result {
    let name = write_header(out, &COMMITTED)?;
    for ((group, partition), offset) in &offsets.committed {
        writeln!(out, r#"{name}{{group="{}",{}}} {offset}"#, escape(group), place(partition))?;
    }
    let name = write_header(out, &ENDS)?;
    for (partition, end) in &offsets.ends {
        writeln!(out, "{name}{{{}}} {end}", place(partition))?;
    }
    let name = write_header(out, &PARTIAL)?;
    writeln!(out, "{name} {}", u8::from(offsets.is_partial))
}

fn write_histogram(
    out: &mut Formatter<'_>,
    name: &str,
    labels: &str,
    histogram: &Histogram,
) -> fmt::Result {
    let mut total = 0;
    for (bound, count) in histogram.cumulative() {
        let bound = bound.map_or("+Inf".into(), |b| (b.as_micros() as f64 / 1e6).to_string());
        writeln!(out, r#"{name}_bucket{{{labels},le="{bound}"}} {count}"#)?;
        total = count;
    }
    writeln!(out, "{name}_sum{{{labels}}} {}", histogram.sum().as_secs_f64())?;
    writeln!(out, "{name}_count{{{labels}}} {total}")
}

fn escape(label: &str) -> String {
    label.replace('\\', r"\\").replace('"', r#"\""#).replace('\n', r"\n")
}

/// Writes a metric's HELP and TYPE, and returns its full name.
fn write_header(out: &mut Formatter<'_>, definition: &Definition) -> Result<String, fmt::Error> {
    let (kind, suffix) = match definition.kind {
        Kind::Counter => ("counter", "_total"),
        Kind::Gauge => ("gauge", ""),
        Kind::Histogram => ("histogram", ""),
    };
    let name = format!("corelog_{}{suffix}", definition.name);
    writeln!(out, "# HELP {name} {}\n# TYPE {name} {kind}", definition.help)?;
    Ok(name)
}
