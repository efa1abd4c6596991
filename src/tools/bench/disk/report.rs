//! The disk benchmark's table and plots.

use std::time::Duration;

use serde_json::json;

use super::job::Dimension;
use super::worker::Measurement;
use super::{Settings, summary};
use crate::tools::bench::latency::PERCENTILES;
use crate::tools::bench::{Plot, Report, Row, Series, Unit, Value, name};

/// The most lines in a plot, which is the number of colours.
const MOST_LINES: usize = 8;
/// The table leaves out latency percentiles until it is no wider than this.
const TABLE_WIDTH: usize = 100;
const PERCENTILES_BY_PRIORITY: [&str; 6] = ["p50", "p99", "max", "p99.9", "p90", "p99.99"];

/// A column that tells jobs apart: its JSON key, its heading and its value.
type Column = (&'static str, &'static str, fn(&Measurement) -> Value);

const JOB_COLUMNS: [Column; 8] = [
    ("dir", "dir", |it| it.dir.display().to_string().into()),
    ("pattern", "pattern", |it| name(it.job.pattern).into()),
    ("block_bytes", "block", |it| Value::Bytes(it.job.block_size)),
    ("queue_depth", "depth", |it| it.job.depth.into()),
    ("core_count", "cores", |it| it.job.cores.into()),
    ("io", "I/O", |it| name(it.job.io).into()),
    ("durability", "sync", |it| name(it.job.durability).into()),
    ("file_state", "file", |it| name(it.job.file).into()),
];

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
    // Of the width, bytes/s and ops/s take 16. A percentile takes 9, with the gap before it.
    let (mut headings, mut free_width) = (Vec::new(), TABLE_WIDTH - 16);
    for (_, heading, value) in JOB_COLUMNS {
        let texts: Vec<_> = all.iter().map(|it| value(it).to_string()).collect();
        let varies = texts.iter().any(|text| *text != texts[0]);
        if varies || ["pattern", "block", "depth"].contains(&heading) {
            let width =
                texts.iter().map(|text| text.chars().count()).fold(heading.len(), usize::max);
            free_width = free_width.saturating_sub(width + 2);
            headings.push(heading);
        } else if let Some(shared) = all.first().filter(|_| heading != "dir") {
            report.parameters = report.parameters.shown(heading, value(shared));
        }
    }
    headings.extend(PERCENTILES_BY_PRIORITY.iter().take((free_width / 9).max(1)));
    report.results = all.iter().map(|it| row(settings, all, it, &headings)).collect();
    report.summary = summary::sentences(settings, all);
    report.plots = plots(settings, all);
    report
}

/// JSON gets every field. Of the job's columns and the percentiles, people get those in `headings`.
fn row(
    settings: &Settings,
    all: &[Measurement],
    measurement: &Measurement,
    headings: &[&str],
) -> Row {
    let outcome = &measurement.outcome;
    let mut row = Row::default();
    for (key, heading, value) in JOB_COLUMNS {
        row = match headings.contains(&heading) {
            true => row.with(key, heading, value(measurement)),
            false => row.detail(key, value(measurement)),
        };
    }
    row = row
        .with("bytes_per_second", "bytes/s", Value::BytesPerSecond(outcome.bytes_per_second()))
        .with("operations_per_second", "ops/s", outcome.operations_per_second());
    for (heading, percent) in PERCENTILES.iter().filter(|it| headings.contains(&it.0)) {
        row = row.shown(heading, outcome.latency.percentile(*percent));
    }
    row = row
        .detail("latency", &outcome.latency)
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

    let pairs = all.iter().filter_map(|it| Some([summary::direct_equivalent(all, it)?, it]));
    let bars = pairs.flatten().map(bar).collect();
    plots.push(Plot::bars("Direct against buffered", Unit::BytesPerSecond, bars));

    let durable = all.iter().filter(|it| it.job.is_durable());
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
