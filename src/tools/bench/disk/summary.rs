//! What the disk benchmark's results mean. Only jobs that differ in one respect are compared.

use super::Settings;
use super::job::{Durability, FileState, Io, Job, Pattern};
use super::worker::Measurement;
use crate::base::types::units::format_size;
use crate::tools::bench::{Unit, Value, name};

pub fn sentences(settings: &Settings, all: &[Measurement]) -> Vec<String> {
    let mut sentences = Vec::new();
    if settings.sustained {
        sentences.extend(all.iter().filter_map(steadiness));
        if all.len() > 1 {
            let total = throughput(all.iter().map(rate).sum());
            sentences.push(format!("Together the directories moved {total}."));
        }
    } else {
        sentences.extend(order(all, Pattern::SeqWrite, "writes"));
        sentences.extend(order(all, Pattern::SeqRead, "reads"));
        sentences.extend(fastest(all, true, "Writes"));
        sentences.extend(fastest(all, false, "Reads"));
        sentences.extend(durability(all));
        sentences.extend(all.iter().filter_map(|it| buffering(all, it)).take(2));
    }
    if let Some(asked) = settings.rate() {
        let behind = all.iter().filter(|it| it.outcome.operations_per_second() < 0.95 * asked);
        sentences.extend(behind.map(|it| {
            format!("Behind the rate, so its latency grows with the duration: {}.", it.job)
        }));
    }
    sentences
}

/// A sequential job's throughput over that of the same job in random order.
pub fn times_random(all: &[Measurement], sequential: &Measurement) -> Option<f64> {
    let pattern = match sequential.job.pattern {
        Pattern::SeqWrite => Pattern::RandWrite,
        Pattern::SeqRead => Pattern::RandRead,
        Pattern::RandWrite | Pattern::RandRead => return None,
    };
    Some(rate(sequential) / rate(find(all, Job { pattern, ..sequential.job })?))
}

fn order(all: &[Measurement], pattern: Pattern, noun: &str) -> Option<String> {
    let jobs = all.iter().filter(|it| it.job.pattern == pattern);
    let mut ratios: Vec<_> = jobs.filter_map(|it| Some((times_random(all, it)?, it.job))).collect();
    ratios.sort_by(|a, b| a.0.total_cmp(&b.0));
    let at = |job: Job| format!("{} and depth {}", format_size(job.block_size), job.depth);
    let (most, job) = ratios.pop()?;
    let relation = if most > 1.0 { "faster than" } else { "as fast as" };
    let least = ratios.first().map_or_else(String::new, |&(least, job)| {
        format!(", down to {least:.2} times at {}", at(job))
    });
    let best = at(job);
    Some(format!("Sequential {noun} are {most:.2} times {relation} random ones at {best}{least}."))
}

fn fastest(all: &[Measurement], is_write: bool, noun: &str) -> Option<String> {
    let jobs = all.iter().filter(|it| it.job.pattern.is_write() == is_write);
    let best = jobs.max_by(|a, b| rate(a).total_cmp(&rate(b)))?;
    Some(format!("{noun} reach {} ({}).", throughput(rate(best)), best.job))
}

fn durability(all: &[Measurement]) -> Option<String> {
    let median = |it: &&Measurement| it.outcome.latency.percentile(50.0);
    let durable = all.iter().filter(|it| it.job.durability != Durability::None);
    let best = durable.clone().min_by_key(median)?;
    let load = |job| Job { durability: Durability::None, file: FileState::Prewritten, ..job };
    let worst = durable.filter(|it| load(it.job) == load(best.job)).max_by_key(median)?;
    let cost = |it: &Measurement| {
        let (method, file) = (name(it.job.durability), name(it.job.file));
        format!("{} with {method} on a {file} file", Value::Time(median(&it)))
    };
    let (size, depth) = (format_size(best.job.block_size), best.job.depth);
    let range = match worst.job == best.job {
        true => cost(best),
        false => format!("from {} to {}", cost(best), cost(worst)),
    };
    Some(format!("The median durable {size} write at depth {depth} takes {range}."))
}

fn buffering(all: &[Measurement], buffered: &Measurement) -> Option<String> {
    let direct = find(all, Job { io: Io::Direct, ..buffered.job })?;
    let cost = |it: &Measurement| it.outcome.cpu_time.as_secs_f64() / it.outcome.bytes as f64;
    (buffered.job.io == Io::Buffered).then(|| {
        format!(
            "Buffered I/O has {:.2} times the throughput of direct, for {:.1} times the CPU per \
             byte ({}).",
            rate(buffered) / rate(direct),
            cost(buffered) / cost(direct),
            direct.job
        )
    })
}

/// A drive that runs out of cache, or gets hot, ends slower than it began.
fn steadiness(measurement: &Measurement) -> Option<String> {
    let rates: Vec<_> = measurement.outcome.rates().into_iter().map(|point| point.1).collect();
    let slowest = rates.iter().copied().min_by(f64::total_cmp)?;
    let fifth = rates.len().div_ceil(5);
    let mean = |rates: &[f64]| throughput(rates.iter().sum::<f64>() / fifth as f64);
    Some(format!(
        "{} moved {} in the first fifth of the run and {} in the last; its slowest {} had {}.",
        measurement.dir.display(),
        mean(&rates[..fifth]),
        mean(&rates[rates.len() - fifth..]),
        Value::Time(measurement.outcome.interval),
        throughput(slowest),
    ))
}

fn find(all: &[Measurement], job: Job) -> Option<&Measurement> {
    all.iter().find(|it| it.job == job)
}

fn rate(measurement: &Measurement) -> f64 {
    measurement.outcome.bytes_per_second()
}

fn throughput(bytes_per_second: f64) -> String {
    Unit::BytesPerSecond.show(bytes_per_second)
}
