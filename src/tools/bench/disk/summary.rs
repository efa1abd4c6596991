//! What the disk benchmark's results mean. Only jobs that differ in one respect are compared, and
//! a rate that a cache may have produced is never given without saying so.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use super::Settings;
use super::job::{Durability, FileState, Io, Job, Pattern};
use super::worker::Measurement;
use crate::base::types::units::format_size;
use crate::tools::bench::{Unit, Value, name};

/// Unsynced writes that are this many times as fast as durable ones ended in a cache.
const CACHED_RATIO: f64 = 1.25;

const UNSYNCED: &str =
    "Unsynced writes may measure a cache; for the durable rate, add --durability dsync.";
const JUST_WRITTEN: &str = "The file was written just before, so reads may measure a cache.";
const SHORT_RUN: &str =
    "A short run may fit in a cache even with syncs; check with --sustained --durability dsync.";

pub fn sentences(settings: &Settings, all: &[Measurement]) -> Vec<String> {
    let mut sentences = Vec::new();
    if settings.sustained {
        sentences.extend(all.iter().filter_map(steadiness));
        if all.len() > 1 {
            let total = throughput(all.iter().map(rate).sum());
            sentences.push(format!("Together the directories moved {total}."));
        }
        if all.iter().any(|it| it.job.is_unsynced_write()) {
            sentences.push(UNSYNCED.into());
        }
        if all.iter().any(|it| matches!(it.job.pattern, Pattern::SeqRead | Pattern::RandRead)) {
            sentences.push(JUST_WRITTEN.into());
        }
    } else if settings.rate().is_some() {
        // Every throughput is the limit's, and says nothing of the drive.
        sentences.extend(durable_latency(all).into_iter().flatten());
    } else {
        let loads: BTreeSet<_> =
            all.iter().map(|it| (Reverse(it.job.block_size), it.job.depth)).collect();
        sentences
            .extend(loads.iter().filter_map(|&(size, depth)| durable_rates(all, size.0, depth)));
        sentences.extend(durable_latency(all).into_iter().flatten());
        sentences.extend(unsynced_rate(all).into_iter().flatten());
        sentences.extend(order(all, Pattern::SeqWrite, "writes"));
        sentences.extend(read_rate(all).into_iter().flatten());
        sentences.extend(order(all, Pattern::SeqRead, "reads"));
        sentences.extend(all.iter().filter_map(|it| buffering(all, it)).take(2));
        if all.iter().any(|it| it.job.is_durable()) {
            sentences.push(SHORT_RUN.into());
        }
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

/// The direct job to compare a buffered one with. Unsynced writes have none, because only the
/// buffered job's time includes a flush.
pub fn direct_equivalent<'a>(
    all: &'a [Measurement],
    buffered: &Measurement,
) -> Option<&'a Measurement> {
    let job = buffered.job;
    find(all, Job { io: Io::Direct, ..job })
        .filter(|_| job.io == Io::Buffered && !job.is_unsynced_write())
}

/// The best durable rate at one block size and depth, in both orders if a job ran in both.
fn durable_rates(all: &[Measurement], size: u64, depth: usize) -> Option<String> {
    let jobs = all.iter().filter(|it| it.job.is_durable());
    let jobs = jobs.filter(|it| (it.job.block_size, it.job.depth) == (size, depth));
    let best =
        fastest(jobs.clone().filter(|it| times_random(all, it).is_some())).or(fastest(jobs))?;
    let orders = [(Pattern::SeqWrite, "sequential"), (Pattern::RandWrite, "random")];
    let rates = orders.into_iter().filter_map(|(pattern, order)| {
        Some(format!("{} {order}", throughput(rate(find(all, Job { pattern, ..best.job })?))))
    });
    let (rates, label) = (rates.collect::<Vec<_>>().join(" and "), best.job.to_string());
    let (_pattern, load) = label.split_once(", ")?;
    Some(format!("Durable writes reach {rates} ({load})."))
}

/// The best and the worst way to make the lightest load durable.
fn durable_latency(all: &[Measurement]) -> Option<Vec<String>> {
    let median = |it: &&Measurement| it.outcome.latency.percentile(50.0);
    let durable = all.iter().filter(|it| it.job.is_durable());
    let best = durable.clone().min_by_key(|it| (it.job.depth, it.job.block_size, median(it)))?;
    let load = |job| Job { durability: Durability::None, file: FileState::Prewritten, ..job };
    let worst = durable.filter(|it| load(it.job) == load(best.job)).max_by_key(median)?;
    let cost = |it: &Measurement| format!("{} ({})", Value::Time(median(&it)), it.job);
    let mut sentences = vec![format!("The median durable write takes {}.", cost(best))];
    if worst.job != best.job {
        sentences.push(format!("The slowest method takes {}.", cost(worst)));
    }
    Some(sentences)
}

/// The unsynced job that a sync slows most, or the fastest if none also ran with a sync.
fn unsynced_rate(all: &[Measurement]) -> Option<[String; 2]> {
    let synced = |unsynced: &Measurement| {
        let is_same = |job| Job { durability: Durability::None, ..job } == unsynced.job;
        fastest(all.iter().filter(|it| it.job.is_durable() && is_same(it.job)))
    };
    // A buffered job's time includes a final flush.
    let jobs = all.iter().filter(|it| it.job.is_unsynced_write() && it.job.io == Io::Direct);
    let ratios = jobs.clone().filter_map(|it| Some((rate(it) / rate(synced(it)?), it)));
    let best = ratios.max_by(|a, b| a.0.total_cmp(&b.0)).map(|it| it.1).or(fastest(jobs))?;
    let verdict = synced(best).map_or(UNSYNCED.into(), |durable| {
        let (ratio, method) = (rate(best) / rate(durable), name(durable.job.durability));
        let meaning = match ratio >= CACHED_RATIO {
            true => "so it measures a cache, not durable storage",
            false => "so a sync costs little, or a cache ignores it",
        };
        format!("That is {ratio:.2} times the rate with {method}, {meaning}.")
    });
    Some([format!("Unsynced writes run at {} ({}).", throughput(rate(best)), best.job), verdict])
}

fn read_rate(all: &[Measurement]) -> Option<[String; 2]> {
    let best = fastest(all.iter().filter(|it| !it.job.pattern.is_write()))?;
    Some([format!("Reads reach {} ({}).", throughput(rate(best)), best.job), JUST_WRITTEN.into()])
}

/// The range of `times_random`. A cache hides the cost of order, so durable jobs take precedence.
fn order(all: &[Measurement], pattern: Pattern, noun: &str) -> Option<String> {
    let jobs = all.iter().filter(|it| it.job.pattern == pattern);
    let mut ratios: Vec<_> = jobs.filter_map(|it| Some((times_random(all, it)?, it.job))).collect();
    let is_durable = ratios.iter().any(|it| it.1.is_durable());
    ratios.retain(|it| it.1.is_durable() == is_durable);
    ratios.sort_by(|a, b| a.0.total_cmp(&b.0));
    let (most, job) = ratios.pop()?;
    let least = ratios.first().map_or_else(String::new, |it| format!("{:.2} to ", it.0));
    let kind = match (is_durable, pattern.is_write()) {
        (true, _) => "Durable sequential",
        (false, true) => "Unsynced sequential",
        (false, false) => "Sequential",
    };
    let (size, depth) = (format_size(job.block_size), job.depth);
    Some(format!(
        "{kind} {noun} are {least}{most:.2} times as fast as random \
         (best at {size}, depth {depth})."
    ))
}

fn buffering(all: &[Measurement], buffered: &Measurement) -> Option<String> {
    let direct = direct_equivalent(all, buffered)?;
    let cost = |it: &Measurement| it.outcome.cpu_time.as_secs_f64() / it.outcome.bytes as f64;
    Some(format!(
        "Buffered has {:.2}x direct's rate, for {:.1}x the CPU per byte ({}).",
        rate(buffered) / rate(direct),
        cost(buffered) / cost(direct),
        direct.job
    ))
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

fn fastest<'a>(jobs: impl Iterator<Item = &'a Measurement>) -> Option<&'a Measurement> {
    jobs.max_by(|a, b| rate(a).total_cmp(&rate(b)))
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

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::super::worker::Outcome;
    use super::*;
    use Durability::{Dsync, Fdatasync};
    use Io::{Buffered, Direct};
    use Pattern::{RandWrite, SeqRead, SeqWrite};

    const NO_SYNC: Durability = Durability::None;

    /// The summary of 1 MiB jobs with these rates in MB/s. Each took a second of CPU time.
    fn summary(sustained: bool, jobs: &[(Pattern, Io, Durability, u64)]) -> Vec<String> {
        let measure = |&(pattern, io, durability, rate): &(_, _, _, u64)| {
            let job = Job { io, durability, ..Job::plain(pattern, 1 << 20, 8) };
            let (bytes, second) = (rate * 1_000_000, Duration::from_secs(1));
            let mut outcome =
                Outcome { bytes, elapsed: second, cpu_time: second, ..Outcome::default() };
            outcome.latency.record(second / rate as u32);
            Measurement { job, dir: ".".into(), file_size: 1 << 30, outcome }
        };
        let all: Vec<_> = jobs.iter().map(measure).collect();
        sentences(&Settings { sustained, ..Settings::default() }, &all)
    }

    #[test]
    fn durable_rates_come_first_and_a_much_faster_unsynced_rate_is_called_a_cache() {
        let jobs = [
            (SeqWrite, Direct, NO_SYNC, 6080),
            (RandWrite, Direct, NO_SYNC, 2000),
            (SeqWrite, Direct, Dsync, 700),
            (RandWrite, Direct, Dsync, 350),
        ];

        assert_eq!(
            summary(false, &jobs),
            [
                "Durable writes reach 700 MB/s sequential and 350 MB/s random \
                 (1MiB, depth 8, dsync).",
                "The median durable write takes 1.43 ms (seq-write, 1MiB, depth 8, dsync).",
                "Unsynced writes run at 6.08 GB/s (seq-write, 1MiB, depth 8).",
                "That is 8.69 times the rate with dsync, so it measures a cache, not durable \
                 storage.",
                "Durable sequential writes are 2.00 times as fast as random \
                 (best at 1MiB, depth 8).",
                SHORT_RUN,
            ]
        );
    }

    #[test]
    fn an_unsynced_rate_near_the_durable_one_is_not_called_a_cache() {
        let summary =
            summary(false, &[(SeqWrite, Direct, NO_SYNC, 770), (SeqWrite, Direct, Dsync, 700)]);

        assert_eq!(summary[0], "Durable writes reach 700 MB/s sequential (1MiB, depth 8, dsync).");
        assert_eq!(
            summary[3],
            "That is 1.10 times the rate with dsync, so a sync costs little, or a cache ignores it."
        );
    }

    #[test]
    fn a_cache_is_reported_even_if_the_fastest_job_does_not_show_it() {
        let jobs = [
            (SeqWrite, Direct, NO_SYNC, 770),
            (SeqWrite, Direct, Dsync, 700),
            (RandWrite, Direct, NO_SYNC, 600),
            (RandWrite, Direct, Dsync, 100),
        ];

        assert!(
            summary(false, &jobs)[3].starts_with("That is 6.00 times the rate with dsync, so it")
        );
    }

    #[test]
    fn a_rate_that_nothing_checks_comes_with_a_warning() {
        let write = [(SeqWrite, Direct, NO_SYNC, 6080)];

        assert_eq!(summary(false, &write)[1..], [UNSYNCED]);
        assert_eq!(summary(true, &write), [UNSYNCED]);
        assert_eq!(summary(true, &[(SeqWrite, Direct, Dsync, 700)]), [""; 0]);
        assert_eq!(summary(false, &[(SeqRead, Direct, NO_SYNC, 8000)])[1..], [JUST_WRITTEN]);
        assert_eq!(summary(true, &[(SeqRead, Direct, NO_SYNC, 8000)]), [JUST_WRITTEN]);
        assert_eq!(summary(false, &[(SeqWrite, Buffered, NO_SYNC, 900)]), [""; 0]);
    }

    #[test]
    fn buffered_and_direct_writes_are_compared_only_when_both_sync() {
        let mut summary = summary(
            false,
            &[
                (SeqWrite, Direct, NO_SYNC, 6080),
                (SeqWrite, Buffered, NO_SYNC, 900),
                (SeqWrite, Direct, Fdatasync, 700),
                (SeqWrite, Buffered, Fdatasync, 350),
            ],
        );

        summary.retain(|it| it.starts_with("Buffered"));
        assert_eq!(
            summary,
            ["Buffered has 0.50x direct's rate, for 2.0x the CPU per byte \
                 (seq-write, 1MiB, depth 8, fdatasync)."]
        );
    }
}
