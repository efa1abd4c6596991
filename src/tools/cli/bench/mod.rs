//! `corelog bench`: the benchmarks' flags. `tools::bench` does the measuring.

mod broker;
mod disk;
mod log;
mod output;

use anyhow::Result;
use clap::{Args, Subcommand};

use output::Output;

/// Measure the disk, the engine or a broker
#[derive(Args)]
#[command(after_help = "\
Examples:
  corelog bench disk
  corelog bench broker --bootstrap 127.0.0.1:9092
  corelog bench log --workload append --batch-size 512KiB")]
pub struct BenchCommand {
    #[command(subcommand)]
    benchmark: Benchmark,
}

#[derive(Subcommand)]
enum Benchmark {
    Disk(disk::Disk),
    Broker(Box<broker::BrokerCommand>),
    Log(log::Log),
}

impl BenchCommand {
    pub fn run(self) -> Result<()> {
        match self.benchmark {
            Benchmark::Disk(disk) => disk.run(),
            Benchmark::Broker(command) => command.run(),
            Benchmark::Log(log) => log.run(),
        }
    }
}
