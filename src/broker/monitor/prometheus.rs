//! The metrics in Prometheus's text format. Paths and groups are users' text, and are escaped.

use std::collections::BTreeMap;
use std::fmt::{self, Display, Formatter};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use kafka_protocol::ResponseError;
use tokio::sync::Mutex;

use super::definitions::*;
use super::offsets::Offsets;
use super::queues::RunningQueues;
use super::topics::{TopicTotals, Totals};
use crate::base::metrics::{
    COMPOSITE, DamagedRange, Definition, Histogram, Kind, PLAIN, STAGE_NAMES, WAIT_NAMES,
};
use crate::broker::group::TopicPartition;
use crate::broker::readiness::under_min_in_sync;
use crate::broker::state::Broker;
use crate::wire::protocol::Api;

pub const CONTENT_TYPE: &str = "text/plain; version=0.0.4; charset=utf-8";

pub struct Page<'a> {
    broker: &'a Broker,
    topics: BTreeMap<Arc<str>, Totals>,
    queues: RunningQueues,
    offsets: Offsets,
}

impl Page<'_> {
    pub async fn gather<'a>(broker: &'a Broker, totals: &Mutex<TopicTotals>) -> Page<'a> {
        let (topics, is_current) = {
            let mut totals = totals.lock().await;
            let updated = totals.update(&broker.node).await;
            (totals.by_name.clone(), updated.is_some())
        };
        let (queues, mut offsets) =
            (RunningQueues::gather(broker).await, Offsets::gather(broker).await);
        offsets.is_partial |= queues.is_partial || !is_current;
        Page { broker, topics, queues, offsets }
    }
}

impl Display for Page<'_> {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        let Page { broker, topics, queues, offsets } = self;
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

        write_errors(out, broker)?;

        let name = write_header(out, &COMPOSITE.produce_seconds)?;
        shards().try_for_each(|(labels, it)| {
            write_histogram(out, &name, labels, &it.produce_seconds)
        })?;
        let name = write_header(out, &COMPOSITE.fetch_seconds)?;
        shards()
            .try_for_each(|(labels, it)| write_histogram(out, &name, labels, &it.fetch_seconds))?;
        let name = write_header(out, &COMPOSITE.commit_seconds)?;
        shards()
            .try_for_each(|(labels, it)| write_histogram(out, &name, labels, &it.commit_seconds))?;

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
        for (definition, read) in TOPICS {
            let name = write_header(out, definition)?;
            for (topic, totals) in topics {
                writeln!(out, r#"{name}{{topic="{}"}} {}"#, escape(topic), read(totals))?;
            }
        }
        write_queues(out, queues)?;
        write_offsets(out, offsets)
    }
}

/// The metrics of the whole cluster, as this node sees it. They are 0 on a node without one.
fn write_cluster(out: &mut Formatter<'_>, broker: &Broker) -> fmt::Result {
    let image = broker.catalog.image();
    let led = || image.assignments().filter(|(_, it)| it.leader == Some(broker.catalog.id));
    let observed = broker.catalog.cluster().map(|cluster| &cluster.observed);
    for (definition, value) in [
        (UNDER_REPLICATED, led().filter(|(_, it)| it.is_under_replicated()).count() as u64),
        (UNDER_MIN_IN_SYNC, under_min_in_sync(broker)),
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

fn write_errors(out: &mut Formatter<'_>, broker: &Broker) -> fmt::Result {
    let mut errors = BTreeMap::<_, u64>::new();
    for (cause, count) in broker.node.ports.iter().flat_map(|it| it.metrics.request_errors.all()) {
        *errors.entry(cause).or_default() += count;
    }
    let name = write_header(out, &COMPOSITE.request_errors)?;
    for ((key, code), count) in errors {
        if let Some((api, error)) = Api::from_key(key).zip(ResponseError::try_from_code(code)) {
            writeln!(out, r#"{name}{{api="{api:?}",code="{code}",error="{error:?}"}} {count}"#)?;
        }
    }
    Ok(())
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
    for (definition, is_end) in [(STARTS, false), (ENDS, true)] {
        let name = write_header(out, &definition)?;
        for (partition, bounds) in &offsets.bounds {
            let offset = if is_end { bounds.end } else { bounds.start };
            writeln!(out, "{name}{{{}}} {offset}", place(partition))?;
        }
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
