//! `corelog bench disk`: its flags and their bounds.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, ensure};
use clap::Args;
use clap::builder::RangedU64ValueParser;

use super::Output;
use crate::base::types::units::{GIB, parse_cpu_list, parse_size};
use crate::runtime::io::BLOCK;
use crate::tools::bench::disk::{self, Choices, Durability, FileState, Io, Pattern, Settings};
use crate::tools::cli::durations::parse_positive_duration;

/// An alias, so that clap takes the list as one value.
type CpuList = Vec<usize>;

/// Measure what a drive can do, without the engine
///
/// With no job flag, this runs a default suite of jobs in under a minute. Job flags take lists,
/// such as 4KiB,1MiB, and every combination runs.
#[derive(Args)]
#[command(after_help = "\
Examples:
  corelog bench disk --dir /mnt/nvme --report disk.html
  corelog bench disk --pattern seq-write --block-size 1MiB --queue-depth 8 --json
  corelog bench disk --pattern seq-write --block-size 4KiB --queue-depth 1 --durability dsync,fsync
  corelog bench disk --sustained --dir /mnt/a --dir /mnt/b --duration 10m")]
pub struct Disk {
    /// Where to put the benchmark's own files; with --sustained, repeat it for several drives
    #[arg(long = "dir", value_name = "DIR", default_value = ".")]
    dirs: Vec<PathBuf>,
    /// How long each job runs [default: 2s; under 1s in the default suite; 60s if sustained]
    #[arg(long, value_parser = parse_positive_duration)]
    duration: Option<Duration>,
    /// The size of the file [default: up to 1GiB; up to 20GB if sustained]
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    file_size: Option<u64>,
    /// The ids of the CPUs to use, such as 0,1,4-7
    #[arg(long, value_name = "CPUS", value_parser = parse_cpu_list)]
    cores: Option<CpuList>,
    /// Precondition each directory, run one job on all at once, and follow it over time
    #[arg(long)]
    sustained: bool,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    jobs: Jobs,
}

#[derive(Args)]
#[command(next_help_heading = "Job flags")]
struct Jobs {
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

impl Disk {
    pub fn run(self) -> Result<()> {
        let Disk { dirs, duration, file_size, cores, sustained, output, jobs } = self;
        let choices = Choices {
            patterns: jobs.pattern,
            block_sizes: jobs.block_size,
            depths: jobs.queue_depth,
            core_counts: jobs.core_counts,
            ios: jobs.io,
            durabilities: jobs.durability,
            files: jobs.file_state,
        };
        let rate = jobs.rate.map(|rate| rate as f64);
        let settings = Settings { dirs, choices, cores, duration, file_size, rate, sustained };
        output.run(|interrupt| disk::run(&settings, interrupt))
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
