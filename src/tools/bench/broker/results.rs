//! The report of a measured window.

use std::time::{SystemTime, UNIX_EPOCH};

use super::phase::{Outcome, Window};
use super::target::Target;
use super::{Limit, Load};
use crate::tools::bench::{Latency, Plot, Report, Row, Series, Unit, Value};

/// Above this share of a core, the generator may be what limits the rate.
const BUSY: f64 = 0.9;
/// Below this share of the offered rate, the broker has fallen behind.
const KEPT_UP: f64 = 0.95;
const WAS_BUSY: &str = "The generator was busy all the time, so it may be the limit.";
const NOT_IDEMPOTENT: &str =
    "The producers were not idempotent, as that needs --acks all and --in-flight 5 or less.";
const OFFSETS_MATCH: &str = "Every group's stored offsets are those that it last committed.";

pub fn report(
    load: &Load,
    target: &Target,
    outcome: &Outcome,
    limit: Limit,
    verified_partitions: usize,
) -> Report {
    let Window { elapsed, cpu, batches, .. } = outcome.window;
    let (seconds, cpu_share) = (elapsed.as_secs_f64(), cpu.div_duration_f64(elapsed));
    let (bytes, records) = (batches * target.template.payload, batches * target.template.records);
    let mut result = window_row(target, outcome.window)
        .detail("reached_max_bytes", bytes >= limit.bytes)
        .detail("verified_partitions", verified_partitions);
    if load.replayers > 0 {
        let rate = Value::BytesPerSecond(outcome.replayed_bytes as f64 / seconds);
        result = result.with("replayed_bytes_per_second", "replayed", rate);
    }
    if load.commit_interval.is_some() {
        let commits = outcome.commit_latency.count();
        result =
            result.with("commits", "commits", commits).detail("verified_groups", load.consumers);
    }
    let mut latencies = Vec::new();
    for (key, name, latency) in [
        ("produce_latency", "produce", &outcome.produce_latency),
        ("end_to_end_latency", "end to end", &outcome.end_to_end_latency),
        ("commit_latency", "commit", &outcome.commit_latency),
    ] {
        if latency.count() > 0 {
            result = result.with(key, name, latency);
            latencies.push((name.to_owned(), latency));
        }
    }

    let mut report = Report::new("corelog bench broker", &[]);
    report.parameters = parameters(load, target);
    report.results.push(result);
    report.plots = vec![Plot::percentiles("Latency", latencies), throughput_plot(outcome)];
    report.summary.push(format!(
        "Every partition ends where it should, and {verified_partitions} of {} were read back and \
         match what was sent.",
        target.partitions
    ));
    let is_behind = load.sending.rate.is_some_and(|it| records as f64 / seconds < it * KEPT_UP);
    let remarks = [
        (load.commit_interval.is_some(), OFFSETS_MATCH),
        (load.sending.wants_idempotence && !load.sending.is_idempotent(), NOT_IDEMPOTENT),
        (cpu_share > BUSY, WAS_BUSY),
        (is_behind, "The rate fell short of --rate, so the latencies grow with --duration."),
        (bytes >= limit.bytes, "The window ended early, at --max-bytes."),
        (load.sending.acks == 0, "With --acks 0, the rate counts bytes sent, not acknowledged."),
    ];
    report.summary.extend(remarks.into_iter().filter(|it| it.0).map(|it| it.1.to_owned()));
    report
}

pub fn drain_report(backlog: &Target, consumers: usize, window: Window) -> Report {
    let mut report = Report::new("corelog bench broker", &[]);
    report.parameters = Row::default()
        .with("topic", "topic", backlog.topic.as_str())
        .with("partitions", "partitions", backlog.partitions)
        .with("batch_bytes", "batch size as sent", Value::Bytes(backlog.template.size() as u64))
        .with("records_per_batch", "records per batch", backlog.template.records)
        .with("drainers", "draining consumers", consumers);
    let result = window_row(backlog, window);
    report.results.push(result.detail("verified_partitions", backlog.partitions));
    report.summary.push("Every record was read once, and matches what was sent.".to_owned());
    if window.cpu.div_duration_f64(window.elapsed) > BUSY {
        report.summary.push(WAS_BUSY.to_owned());
    }
    report
}

pub fn commit_report(
    load: &Load,
    target: &Target,
    groups: usize,
    window: Window,
    latency: &Latency,
) -> Report {
    let mut report = Report::new("corelog bench broker", &[]);
    report.parameters = Row::default()
        .with("topic", "topic", target.topic.as_str())
        .with("partitions", "partitions", target.partitions)
        .with("committers", "committing groups", groups)
        .with("warm_up_seconds", "warm-up", load.warm_up);
    let rate = latency.count() as f64 / window.elapsed.as_secs_f64();
    let result = Row::default()
        .with("commits_per_second", "commits/s", rate)
        .detail("commits", latency.count())
        .detail("verified_groups", groups);
    report.results.push(with_times(result, window).with("commit_latency", "commit", latency));
    report.plots = vec![Plot::percentiles("Latency", vec![("commit".to_owned(), latency)])];
    report.summary.push(OFFSETS_MATCH.to_owned());
    if window.cpu.div_duration_f64(window.elapsed) > BUSY {
        report.summary.push(WAS_BUSY.to_owned());
    }
    report
}

fn window_row(target: &Target, window: Window) -> Row {
    let (seconds, batches) = (window.elapsed.as_secs_f64(), window.batches);
    let (bytes, records) = (batches * target.template.payload, batches * target.template.records);
    let wire_bytes = target.template.wire_bytes(batches);
    let rate = |bytes: u64| Value::BytesPerSecond(bytes as f64 / seconds);
    let row = Row::default()
        .with("bytes_per_second", "throughput", rate(bytes))
        .with("wire_bytes_per_second", "on the wire", rate(wire_bytes))
        .with("records_per_second", "records/s", records as f64 / seconds)
        .detail("bytes", bytes)
        .detail("wire_bytes", wire_bytes)
        .detail("records", records)
        .detail("batches", batches);
    with_times(row, window)
}

fn with_times(row: Row, Window { began, elapsed, cpu, .. }: Window) -> Row {
    let unix = |time: SystemTime| time.duration_since(UNIX_EPOCH).unwrap_or_default();
    row.with("client_cpu_share", "client CPU", cpu.div_duration_f64(elapsed))
        .detail("client_cpu_seconds", cpu)
        .detail("seconds", elapsed)
        .detail("window_start_unix_seconds", unix(began))
        .detail("window_end_unix_seconds", unix(began + elapsed))
}

fn parameters(load: &Load, target: &Target) -> Row {
    let sending = load.sending;
    let acks = if sending.acks < 0 { "all".to_owned() } else { sending.acks.to_string() };
    let per_request = sending.partitions_per_request.min(target.partitions);
    let mut row = Row::default()
        .with("topic", "topic", target.topic.as_str())
        .with("partitions", "partitions", target.partitions)
        .with("record_bytes", "record size", Value::Bytes(load.shape.record_size as u64))
        .with("batch_bytes", "batch size as sent", Value::Bytes(target.template.size() as u64))
        .with("records_per_batch", "records per batch", target.template.records)
        .with("keyed", "keyed", load.shape.keyed)
        .with("payload", "payload", load.shape.payload.name())
        .with("compression", "compression", load.shape.compression.to_string())
        .with("idempotent", "idempotent", sending.is_idempotent())
        .with("producers", "producers", sending.producers)
        .with("partitions_per_request", "partitions per request", per_request)
        .with("in_flight", "requests in flight", sending.in_flight)
        .with("acks", "acks", acks)
        .with("consumers", "tailing consumers", load.consumers)
        .with("replayers", "replaying consumers", load.replayers)
        .with("warm_up_seconds", "warm-up", load.warm_up);
    if let Some(interval) = load.commit_interval {
        row = row.with("commit_interval_seconds", "commit interval", interval);
    }
    match sending.rate {
        Some(rate) => row.with("records_per_second", "records/s offered", rate),
        None => row,
    }
}

fn throughput_plot(outcome: &Outcome) -> Plot {
    let points = outcome.timeline.windows(2).map(|pair| {
        let ((from, before), (to, after)) = (pair[0], pair[1]);
        (to.as_secs_f64(), (after - before) as f64 / (to - from).as_secs_f64())
    });
    let sent = Series { name: "sent".to_owned(), points: points.collect() };
    Plot::over_time("Throughput", Unit::BytesPerSecond, vec![sent])
}
