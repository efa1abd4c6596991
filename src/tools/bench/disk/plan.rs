//! Which jobs run, and for how long: the default suite, or every combination of the user's choices.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, ensure};
use clap::ValueEnum;
use clap::builder::RangedU64ValueParser;

use super::job::{Durability, FileState, Io, Job, Pattern};
use crate::base::types::units::{GIB, KIB, MIB, parse_size};
use crate::runtime::io::BLOCK;

/// The time that the default suite's jobs share. The rest of its minute is for files and
/// write-back.
const SUITE_MILLIS: u64 = 30_000;

/// What the user asked for. Whatever is empty has a default that depends on the rest.
#[derive(Default)]
pub struct Settings {
    pub dirs: Vec<PathBuf>,
    pub choices: Choices,
    /// CPU ids. A job on fewer cores takes the first ones.
    pub cores: Option<Vec<usize>>,
    pub duration: Option<Duration>,
    pub file_size: Option<u64>,
    pub sustained: bool,
}

// The values to try for each part of a job. Clap would show a doc comment as help.
#[derive(clap::Args, Default, PartialEq)]
#[command(next_help_heading = "Job flags")]
pub struct Choices {
    /// What to do, and in what order [default: all; seq-write if sustained]
    #[arg(long, value_delimiter = ',')]
    pattern: Vec<Pattern>,
    /// Bytes in one operation [default: 4KiB,1MiB; 1MiB if sustained]
    #[arg(long, value_name = "SIZE", value_delimiter = ',', value_parser = block_size)]
    block_size: Vec<u64>,
    /// Operations in flight on each core [default: 8]
    #[arg(long, value_name = "N", value_delimiter = ',', value_parser = up_to(4096))]
    queue_depth: Vec<usize>,
    /// How many cores load the drive [default: 1, or all of --cores]
    #[arg(long, value_name = "N", value_delimiter = ',', value_parser = up_to(8192))]
    core_counts: Vec<usize>,
    /// Whether to use the page cache [default: direct]
    #[arg(long, value_delimiter = ',')]
    io: Vec<Io>,
    /// How each write is made durable [default: none]
    #[arg(long, value_name = "METHOD", value_delimiter = ',')]
    durability: Vec<Durability>,
    /// What the writes land on [default: prewritten]
    #[arg(long, value_name = "STATE", value_delimiter = ',')]
    file_state: Vec<FileState>,
    /// Operations a second; latency then counts from the intended start [default: no limit]
    #[arg(long, value_name = "N", value_parser = up_to(1_000_000_000))]
    rate: Option<usize>,
}

impl Settings {
    /// Operations a second in each directory, over all cores.
    pub fn rate(&self) -> Option<f64> {
        self.choices.rate.map(|rate| rate as f64)
    }
}

fn up_to(most: u64) -> RangedU64ValueParser<usize> {
    RangedU64ValueParser::new().range(1..=most)
}

fn block_size(text: &str) -> Result<u64> {
    let size = parse_size(text)?;
    ensure!(
        (1..=GIB).contains(&size) && size.is_multiple_of(BLOCK as u64),
        "direct I/O needs whole blocks; write a multiple of 4KiB, up to 1GiB"
    );
    Ok(size)
}

/// The jobs for a run on `cpus` CPUs, and the duration of each.
pub fn plan(settings: &Settings, cpus: usize) -> Result<(Vec<Job>, Duration)> {
    let Settings { choices, sustained, .. } = settings;
    ensure!(
        *sustained || settings.dirs.len() == 1,
        "only a sustained run loads several directories; add --sustained, or give one --dir"
    );
    ensure!(
        choices.core_counts.iter().all(|&count| count <= cpus),
        "--core-counts goes beyond the {cpus} in use; lower it, or name more CPUs with --cores"
    );
    if *choices == Choices::default() && !sustained {
        let jobs = default_suite(cpus);
        let share = Duration::from_millis(SUITE_MILLIS / jobs.len() as u64 / 100 * 100);
        return Ok((jobs, settings.duration.unwrap_or(share)));
    }
    let cores = if settings.cores.is_some() { (cpus / settings.dirs.len()).max(1) } else { 1 };
    let jobs = combine(choices, cores, *sustained);
    ensure!(
        !jobs.is_empty(),
        "--durability and --file-state are about writes; leave them out, or add a write to \
         --pattern"
    );
    ensure!(
        !sustained || jobs.len() == 1 && jobs[0].file == FileState::Prewritten,
        "--sustained runs one job on a pre-written file; \
         give each flag one value, and leave out --file-state"
    );
    let duration = Duration::from_secs(if *sustained { 60 } else { 2 });
    Ok((jobs, settings.duration.unwrap_or(duration)))
}

/// Varies one thing at a time, because all combinations would take an hour.
fn default_suite(cpus: usize) -> Vec<Job> {
    let mut jobs = Vec::new();
    for (size, depth) in [(4 * KIB, 1), (4 * KIB, 8), (4 * KIB, 32), (64 * KIB, 8), (MIB, 8)] {
        jobs.extend(Pattern::value_variants().iter().map(|&it| Job::plain(it, size, depth)));
    }
    let [write, read] = [Pattern::SeqWrite, Pattern::SeqRead].map(|it| Job::plain(it, MIB, 8));
    for cores in (2..=cpus).filter(|&count| count.is_power_of_two() || count == cpus) {
        let jobs_on_one = [write, Job::plain(Pattern::RandRead, 4 * KIB, 32)];
        jobs.extend(jobs_on_one.map(|job| Job { cores, ..job }));
    }
    for &file in FileState::value_variants() {
        let methods = [Durability::Dsync, Durability::Fdatasync, Durability::Fsync];
        let small = Job::plain(Pattern::SeqWrite, 4 * KIB, 1);
        jobs.extend(methods.map(|durability| Job { durability, file, ..small }));
    }
    jobs.extend([write, read].map(|job| Job { io: Io::Buffered, ..job }));
    // Writes in flight share a flush, so only depth 1 shows what each sync costs.
    jobs.push(Job { depth: 1, ..write });
    for (size, depth) in [(4 * KIB, 32), (MIB, 1), (MIB, 8)] {
        let unsynced =
            [Pattern::SeqWrite, Pattern::RandWrite].map(|it| Job::plain(it, size, depth));
        jobs.extend(unsynced.map(|job| Job { durability: Durability::Dsync, ..job }));
    }
    // Not O_DSYNC: io_uring runs a file's buffered writes in turn, so they could share no flush.
    let synced = Job { durability: Durability::Fdatasync, ..write };
    jobs.extend([synced, Job { io: Io::Buffered, ..synced }]);
    jobs
}

fn combine(choices: &Choices, cores: usize, sustained: bool) -> Vec<Job> {
    /// Repeats each job with each of `values`.
    fn vary<T: Copy>(jobs: &mut Vec<Job>, values: &[T], set: fn(&mut Job, T)) {
        if values.is_empty() {
            return;
        }
        for mut job in std::mem::take(jobs) {
            for &value in values {
                set(&mut job, value);
                if !jobs.contains(&job) {
                    jobs.push(job);
                }
            }
        }
    }
    let mut jobs = vec![Job { cores, ..Job::plain(Pattern::SeqWrite, MIB, 8) }];
    if choices.block_size.is_empty() && !sustained {
        vary(&mut jobs, &[4 * KIB, MIB], |job, it| job.block_size = it);
    }
    vary(&mut jobs, &choices.block_size, |job, it| job.block_size = it);
    vary(&mut jobs, &choices.queue_depth, |job, it| job.depth = it);
    vary(&mut jobs, &choices.core_counts, |job, it| job.cores = it);
    vary(&mut jobs, &choices.io, |job, it| job.io = it);
    vary(&mut jobs, &choices.file_state, |job, it| job.file = it);
    vary(&mut jobs, &choices.durability, |job, it| job.durability = it);
    if choices.pattern.is_empty() && !sustained {
        vary(&mut jobs, Pattern::value_variants(), |job, it| job.pattern = it);
    }
    vary(&mut jobs, &choices.pattern, |job, it| job.pattern = it);
    jobs.retain(|job| {
        job.pattern.is_write()
            || job.durability == Durability::None && job.file == FileState::Prewritten
    });
    jobs
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_default_suite_on_a_large_server_takes_no_longer_and_reaches_every_core() {
        let settings = Settings { dirs: vec![".".into()], ..Settings::default() };

        let (jobs, each) = plan(&settings, 96).unwrap();

        assert_eq!(each * jobs.len() as u32, Duration::from_secs(27));
        assert_eq!(jobs.iter().map(|job| job.cores).max(), Some(96));
    }
}
