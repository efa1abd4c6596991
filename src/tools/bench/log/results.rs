//! Outcomes as a report.

use std::path::Path;

use super::job::{Role, Tuning, Workload};
use super::run::{Outcome, Tally};
use crate::base::metrics::Stats;
use crate::tools::bench::{Plot, Report, Row, Unit, Value, name};

pub fn report(outcomes: &[Outcome], dir: &Path) -> Report {
    let mut report = Report::new("corelog bench log", &[dir.into()]);
    if let Some(Outcome { job, .. }) = outcomes.first() {
        let Tuning { journal_bytes, bypass_bytes, queue_depth, spin, .. } = job.tuning;
        let least_bypass = bypass_bytes.unwrap_or(*crate::storage::log::AUTOMATIC_BYPASS.start());
        let parameters = Row::default()
            .with("durable", "durable appends", !job.discards)
            .with("duration_seconds", "duration", job.duration)
            .with("warm_up_seconds", "warm-up", job.warm_up)
            .with("journal_max_bytes", "journal", Value::Bytes(journal_bytes))
            .with("journal_bypass_bytes", "bypass from", Value::Bytes(least_bypass as u64))
            .with("journal_bypass_automatic", "bypass follows the drive", bypass_bytes.is_none())
            .with("queue_depth", "queue depth", queue_depth)
            .with("spin_seconds", "spin", spin);
        report.parameters = match job.rate {
            Some(rate) => parameters.with("operations_per_second", "operations a second", rate),
            None => parameters,
        };
    }
    report.results = outcomes.iter().map(row).collect();
    report.summary = outcomes.iter().flat_map(remarks).collect();
    let bars = |value: fn(&Outcome) -> f64| {
        outcomes.iter().map(|outcome| (outcome.job.to_string(), value(outcome))).collect()
    };
    let rate = |outcome: &Outcome| outcome.per_second(outcome.tallies[0].payload_bytes);
    let latencies = outcomes.iter().map(|it| (it.job.to_string(), &it.tallies[0].latency));
    report.plots = vec![
        Plot::bars("Payload per second", Unit::BytesPerSecond, bars(rate)),
        Plot::bars("CPU seconds per GB", Unit::Number, bars(|it| cpu_per_byte(it) * 1e9)),
        Plot::percentiles("Latency", latencies),
    ];
    report
}

fn row(outcome: &Outcome) -> Row {
    let (job, main) = (&outcome.job, &outcome.tallies[0]);
    let grown = |counter: fn(&Stats) -> u64| counter(&outcome.after) - counter(&outcome.before);
    let rate = |tally: &Tally| Value::BytesPerSecond(outcome.per_second(tally.payload_bytes));
    let mut row = Row::default()
        .with("workload", "workload", name(job.workload))
        .with("partitions", "partitions", u64::from(job.partitions))
        .with("batch_bytes", "batch", Value::Bytes(job.batch_bytes as u64))
        .with("cpus", "cores", Value::Cpus(job.tuning.cores.clone()))
        .with("in_flight", "in flight", job.depth(job.workload.driver()))
        .with("bytes_per_second", "rate", rate(main))
        .with("operations_per_second", "ops/s", outcome.per_second(main.operations))
        .with("latency", "", &main.latency)
        .with("cpu_nanoseconds_per_byte", "CPU ns/B", cpu_per_byte(outcome) * 1e9)
        .detail("bytes", main.payload_bytes)
        .detail("operations", main.operations)
        .detail("seconds", outcome.elapsed)
        .detail("cpu_seconds", outcome.cpu)
        .detail("load_cpu_seconds", outcome.load_cpu)
        .detail("memory_bytes", job.tuning.memory)
        .detail("segment_read_bytes", grown(|stats| stats.segment_read_bytes))
        .detail("out_of_space", outcome.out_of_space);
    for tally in &outcome.tallies[1..] {
        let (rate_key, latency_key) = match tally.role {
            Role::Append => ("append_bytes_per_second", "append_latency"),
            Role::Tail => ("tail_bytes_per_second", "tail_latency"),
            Role::CatchUp | Role::Seek => ("read_bytes_per_second", "read_latency"),
        };
        row = row.detail(rate_key, rate(tally)).detail(latency_key, &tally.latency);
    }
    let Some(appends) = outcome.tallies.iter().find(|tally| tally.role == Role::Append) else {
        return row;
    };
    let flushed = outcome.flush.map_or(0, |_| outcome.after.unflushed_bytes);
    let journal = grown(|stats| stats.journal_written_bytes);
    let segments = grown(|stats| stats.segment_written_bytes) + flushed;
    let amplification = (journal + segments) as f64 / appends.payload_bytes as f64;
    row.with("write_amplification", "write amp", amplification)
        .with("journal_recycles", "recycled", grown(|stats| stats.journal_recycles))
        .detail("journal_written_bytes", journal)
        .detail("journal_writes", grown(|stats| stats.journal_writes))
        .detail("segment_written_bytes", segments)
        .detail("segment_writes", grown(|stats| stats.segment_writes))
        .detail("unflushed_bytes_before", outcome.before.unflushed_bytes)
        .detail("unflushed_bytes_after", outcome.after.unflushed_bytes - flushed)
        .detail("flush_seconds", outcome.flush.unwrap_or_default())
}

/// CPU seconds for each byte of the headline rate.
fn cpu_per_byte(outcome: &Outcome) -> f64 {
    outcome.cpu.as_secs_f64() / outcome.tallies[0].payload_bytes as f64
}

fn remarks(outcome: &Outcome) -> Vec<String> {
    let (job, mut remarks) = (&outcome.job, Vec::new());
    let rate = |tally: &Tally| Unit::BytesPerSecond.show(outcome.per_second(tally.payload_bytes));
    if let (Workload::Mixed, [_, tail, catch_up]) = (job.workload, &outcome.tallies[..]) {
        let delay = Value::Time(tail.latency.percentile(99.0));
        let (tail, catch_up) = (rate(tail), rate(catch_up));
        remarks
            .push(format!("followers read {tail} (p99 {delay}) and catch-up readers {catch_up}."));
    }
    if outcome.out_of_space {
        let elapsed = Value::Time(outcome.elapsed);
        remarks.push(format!("reached the bound on disk use after {elapsed}; --space raises it."));
    }
    let threads = (job.busy_cores() * outcome.tallies.len()) as f64;
    if outcome.load_cpu.as_secs_f64() > 0.9 * threads * outcome.elapsed.as_secs_f64() {
        remarks.push("the load was never idle, so it may be the limit and not the engine.".into());
    }
    remarks.into_iter().map(|remark| format!("{job}: {remark}")).collect()
}
