//! `corelog bench`: the benchmarks' flags.

#![allow(dead_code, unused_imports, reason = "the benchmarks are being added")]

mod broker;
mod log;
mod output;

use anyhow::Result;
use clap::{Args, Subcommand};

use output::Output;

/// Measure the disk, the engine or a broker
#[derive(Args)]
#[command(after_help = "\
Examples:
  corelog bench broker --bootstrap 127.0.0.1:9092
  corelog bench log --workload append --batch-size 512KiB")]
pub struct BenchCommand {
    #[command(subcommand)]
    benchmark: Benchmark,
}

#[derive(Subcommand)]
enum Benchmark {
    Broker(broker::BrokerCommand),
    Log(log::Log),
}

impl BenchCommand {
    pub fn run(self) -> Result<()> {
        match self.benchmark {
            Benchmark::Broker(command) => command.run(),
            Benchmark::Log(log) => log.run(),
        }
    }
}
