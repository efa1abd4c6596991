//! `corelog placement`: see and change which core and which drive have each partition.
//! The broker does the moves; only the plan of a rebalance is made here.

mod drives;
mod load;
mod rebalance;

use std::time::Duration;

use anyhow::{Context, Result, bail};
use clap::{ArgGroup, Args, Subcommand};

use super::connect::Reporting;
use super::durations::parse_period;
use super::output::{print, print_json};
use crate::tools::client::AdminClient;
use crate::tools::queries::load::{LoadSample, describe};
use crate::wire::protocol::admin::{Action, DriveCommand, Instruction, Target};

const SHOW_WINDOW: &str = "1s";

/// Show and change which core and which drive have each partition
#[derive(Args)]
#[command(after_help = "\
Partitions move while clients use them, and stay where they are put after a restart.

Examples:
  corelog placement
  corelog placement pin orders 0 --core 3
  corelog placement rebalance --dry-run
  corelog placement drain /mnt/nvme2")]
pub struct PlacementCommand {
    #[command(subcommand)]
    verb: Option<Verb>,

    #[command(flatten)]
    flags: Reporting,
}

#[derive(Subcommand)]
enum Verb {
    /// Show each core's partitions and their load (the default)
    #[command(after_help = "Example:\n  corelog placement show --window 10s")]
    Show {
        /// How long to measure the load
        #[arg(long, value_name = "DURATION", default_value = SHOW_WINDOW)]
        #[arg(value_parser = parse_period)]
        window: Duration,
    },

    /// Move a partition to another core, or to another drive
    #[command(after_help = "\
Examples:
  corelog placement move orders 0 --core 3
  corelog placement move orders 0 --drive /mnt/nvme2")]
    #[command(group = ArgGroup::new("target").args(["core", "shard", "drive"]).required(true))]
    Move {
        #[command(flatten)]
        to: Destination,

        /// One of the broker's data directories, by its full path
        #[arg(long, value_name = "DIR")]
        drive: Option<String>,
    },

    /// Keep a partition on a core, by default the one that has it
    #[command(after_help = "Example:\n  corelog placement pin orders 0 --core 3")]
    Pin(Destination),

    /// Let a pinned partition be moved again
    #[command(after_help = "Example:\n  corelog placement unpin orders 0")]
    Unpin(Partition),

    /// Measure the load, and even it out with few moves
    #[command(after_help = "Example:\n  corelog placement rebalance --window 30s --dry-run")]
    Rebalance(rebalance::Rebalance),

    /// Show the data directories, and the moves between them
    #[command(after_help = "Example:\n  corelog placement drives")]
    Drives,

    /// Move every partition off a drive, so that it can be removed
    #[command(after_help = "Example:\n  corelog placement drain /mnt/nvme2")]
    Drain(Directory),

    /// Stop draining a drive, and let it take partitions again
    #[command(after_help = "Example:\n  corelog placement undrain /mnt/nvme2")]
    Undrain(Directory),
}

#[derive(Args)]
struct Directory {
    /// One of the broker's data directories, by its full path
    dir: String,
}

#[derive(Args)]
struct Partition {
    /// The topic's name
    topic: String,

    /// The partition's number
    partition: u32,
}

#[derive(Args)]
struct Destination {
    #[command(flatten)]
    partition: Partition,

    /// The id of one of the broker's CPUs
    #[arg(long, value_name = "CPU")]
    core: Option<usize>,

    /// A shard's number, for when several share a CPU
    #[arg(long, value_name = "N", conflicts_with = "core")]
    shard: Option<usize>,
}

impl Destination {
    fn target(&self) -> Option<Target> {
        self.core.map(Target::Core).or(self.shard.map(Target::Shard))
    }
}

impl PlacementCommand {
    pub fn run(self) -> Result<()> {
        let Reporting { json, connect } = self.flags;
        let admin = &mut AdminClient::new(connect.cluster()?)?;
        let verb = self.verb.unwrap_or(Verb::Show { window: parse_period(SHOW_WINDOW)? });
        let names_a_drive =
            matches!(verb, Verb::Drain(_) | Verb::Undrain(_) | Verb::Move { drive: Some(_), .. });
        if names_a_drive && connect.has_several_brokers() {
            bail!("several nodes may have that directory; give only its node with --bootstrap");
        }
        let (action, Partition { topic, partition }) = match verb {
            Verb::Show { window } => {
                let sample = LoadSample::take(admin, window)?;
                return if json { print_json(&sample) } else { load::print_load(&sample) };
            }
            Verb::Rebalance(rebalance) => return rebalance.run(admin, json),
            Verb::Drives => return drives::show(&admin.drives(DriveCommand::Show)?, json),
            Verb::Drain(Directory { dir }) => return drives::drain(admin, dir, json),
            Verb::Undrain(Directory { dir }) => {
                return drives::show(&admin.drives(DriveCommand::Undrain(dir))?, json);
            }
            Verb::Move { to, drive: Some(dir) } => {
                return drives::move_one(admin, to.partition, dir, json);
            }
            Verb::Move { to, .. } => {
                (Action::Move(to.target().expect("clap requires one")), to.partition)
            }
            Verb::Pin(to) => (Action::Pin(to.target()), to.partition),
            Verb::Unpin(partition) => (Action::Unpin, partition),
        };
        let placed = admin.place(vec![Instruction { topic, partition, action }])?.pop();
        let placed = placed.context("the broker did not confirm it; see `corelog placement`")?;
        if json { print_json(&placed) } else { print(describe(&placed)) }
    }
}
