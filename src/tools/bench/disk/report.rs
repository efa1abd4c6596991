//! The disk benchmark's table and plots.

use std::time::Duration;

use serde_json::json;

use super::job::{Dimension, Durability, Io, Job};
use super::worker::Measurement;
use super::{Settings, summary};
use crate::tools::bench::{Plot, Report, Row, Series, Unit, Value, name};

/// The most lines in a plot, which is the number of colours.
const MOST_LINES: usize = 8;

pub fn build(
    settings: &Settings,
    cpus: &[usize],
    duration: Duration,
    all: &[Measurement],
) -> Report {
    let title = if settings.sustained { "Sustained disk benchmark" } else { "Disk benchmark" };
    let mut report = Report::new(title, &settings.dirs);
    let cores = all.iter().map(|it| it.job.cores).max().unwrap_or(1) * settings.dirs.len();
    let file_size = all.iter().map(|it| it.file_size).max().unwrap_or(0);
    report.parameters = Row::default()
        .with("duration_seconds", "each job", duration)
        .with("file_bytes", "file size", Value::Bytes(file_size))
        .with("cpus", "on CPUs", Value::Cpus(cpus[..cores.min(cpus.len())].to_vec()));
    if let Some(rate) = settings.rate() {
        report.parameters = report.parameters.with("operations_per_second", "ops/s asked", rate);
    }
    report.results = all.iter().map(|it| row(settings, all, it)).collect();
    report.summary = summary::sentences(settings, all);
    report.plots = plots(settings, all);
    report
}

fn row(settings: &Settings, all: &[Measurement], measurement: &Measurement) -> Row {
    let Measurement { job, outcome, .. } = measurement;
    let dir = measurement.dir.display().to_string();
    let row = Row::default();
    let row =
        if settings.dirs.len() > 1 { row.with("dir", "dir", dir) } else { row.detail("dir", dir) };
    let mut row = row
        .with("pattern", "pattern", name(job.pattern))
        .with("block_bytes", "block", Value::Bytes(job.block_size))
        .with("queue_depth", "depth", job.depth)
        .with("core_count", "cores", job.cores)
        .with("io", "I/O", name(job.io))
        .with("durability", "durability", name(job.durability))
        .with("file_state", "file", name(job.file))
        .with("bytes_per_second", "throughput", Value::BytesPerSecond(outcome.bytes_per_second()))
        .with("operations_per_second", "ops/s", outcome.operations_per_second())
        .with("latency", "", &outcome.latency)
        .detail("bytes", outcome.bytes)
        .detail("operations", outcome.latency.count())
        .detail("seconds", outcome.elapsed)
        .detail("cpu_seconds", outcome.cpu_time)
        .detail("file_bytes", measurement.file_size);
    if let Some(ratio) = summary::times_random(all, measurement) {
        row = row.detail("times_random", ratio);
    }
    if settings.sustained {
        let rates = outcome.rates().into_iter();
        let points = rates.map(|(end, rate)| json!({ "seconds": end, "bytes_per_second": rate }));
        row = row.detail("timeline", points.collect::<serde_json::Value>());
    }
    row
}

fn plots(settings: &Settings, all: &[Measurement]) -> Vec<Plot> {
    let label = |it: &Measurement| match settings.sustained {
        true => it.dir.display().to_string(),
        false => it.job.to_string(),
    };
    let bar = |it: &Measurement| (label(it), it.outcome.bytes_per_second());
    let sweep = |title: &str, dimension, x| {
        Plot::over_scale(title, x, Unit::BytesPerSecond, lines_along(dimension, all))
    };
    let mut plots = vec![
        sweep("Throughput by block size", Dimension::BlockSize, ("block size", Unit::Bytes)),
        sweep("Throughput by queue depth", Dimension::Depth, ("queue depth", Unit::Number)),
        sweep("Throughput by cores", Dimension::Cores, ("cores", Unit::Number)),
    ];

    let has_both = |it: &&Measurement| {
        all.iter()
            .any(|other| other.job.io != it.job.io && Job { io: it.job.io, ..other.job } == it.job)
    };
    let mut pairs: Vec<_> = all.iter().filter(has_both).collect();
    pairs.sort_by_key(|it| Job { io: Io::Direct, ..it.job }.to_string());
    let bars = pairs.into_iter().map(bar).collect();
    plots.push(Plot::bars("Direct against buffered", Unit::BytesPerSecond, bars));

    let durable = all.iter().filter(|it| it.job.durability != Durability::None);
    let medians = durable.map(|it| (label(it), it.outcome.latency.percentile(50.0).as_secs_f64()));
    plots.push(Plot::bars("A durable write, median", Unit::Seconds, medians.collect()));

    // Of many jobs, the shallowest show the drive's own latency, without queueing.
    let least_depth = all.iter().map(|it| it.job.depth).min();
    let is_few = all.len() <= MOST_LINES;
    let shown = all.iter().filter(|it| is_few || Some(it.job.depth) == least_depth);
    let latencies = shown.take(MOST_LINES).map(|it| (label(it), &it.outcome.latency));
    plots.push(Plot::percentiles("Latency", latencies));
    if is_few || settings.sustained {
        let lines = all.iter().map(|it| Series { name: label(it), points: it.outcome.rates() });
        let plot = Plot::over_time("Throughput over time", Unit::BytesPerSecond, lines.collect());
        plots.insert(0, plot);
    }
    plots
}

/// A line for each set of jobs that differ only along `dimension`.
fn lines_along(dimension: Dimension, all: &[Measurement]) -> Vec<Series> {
    let mut lines: Vec<Series> = Vec::new();
    for Measurement { job, outcome, .. } in all {
        let name = job.label(Some(dimension));
        let point = (job.along(dimension), outcome.bytes_per_second());
        match lines.iter_mut().find(|line| line.name == name) {
            Some(line) => line.points.push(point),
            None => lines.push(Series { name, points: vec![point] }),
        }
    }
    lines.retain(|line| line.points.iter().any(|point| point.0 != line.points[0].0));
    lines
}
