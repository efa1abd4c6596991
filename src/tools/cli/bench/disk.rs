//! `corelog bench disk`: its flags.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use clap::Args;

use super::Output;
use crate::base::types::units::{parse_cpu_list, parse_size};
use crate::tools::bench::disk::{self, Choices, Settings};
use crate::tools::cli::durations::parse_positive_duration;

/// An alias, so that clap takes the list as one value.
type CpuList = Vec<usize>;

/// Measure what a drive can do, without the engine
///
/// With no job flag, this runs a default suite of jobs in under a minute. Job flags take lists,
/// such as 4KiB,1MiB, and every combination runs. A write with no sync may measure only a cache.
#[derive(Args)]
#[command(after_help = "\
Examples:
  corelog bench disk --dir /mnt/nvme --report disk.html
  corelog bench disk --pattern seq-write --block-size 1MiB --queue-depth 8 --json
  corelog bench disk --pattern seq-write --block-size 4KiB --queue-depth 1 --durability dsync,fsync
  corelog bench disk --sustained --durability dsync --dir /mnt/a --dir /mnt/b --duration 10m")]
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
    choices: Choices,
}

impl Disk {
    pub fn run(self) -> Result<()> {
        let Disk { dirs, duration, file_size, cores, sustained, output, choices } = self;
        let settings = Settings { dirs, choices, cores, duration, file_size, sustained };
        output.run(|interrupt| disk::run(&settings, interrupt))
    }
}
