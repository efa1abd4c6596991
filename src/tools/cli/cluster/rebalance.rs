//! `corelog cluster rebalance`, which asks before any topic loses a copy.

use std::collections::BTreeMap;
use std::io::{self, Write};

use anyhow::Result;

use super::reassignment::MoveFlags;
use super::session::Session;
use crate::tools::cli::output::{counted, word};
use crate::tools::cli::terminal::ask;
use crate::wire::protocol::cluster_admin::{self, ClusterCommand as Command, Move};

/// Spread replicas and leaders evenly over nodes and racks
#[derive(clap::Args)]
#[command(after_help = "\
It asks before it lowers any topic's number of copies.

Examples:
  corelog cluster rebalance --replicas 3 --throttle 50MiB
  corelog cluster rebalance --replicas 2 --topic logs --yes")]
pub struct Rebalance {
    /// Also give every topic but the internal ones this many replicas
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..))]
    replicas: Option<u16>,

    /// Change only this topic
    #[arg(long)]
    topic: Option<String>,

    /// Do not ask before lowering the number of copies
    #[arg(long, short)]
    yes: bool,

    #[command(flatten)]
    move_flags: MoveFlags,
}

impl Rebalance {
    pub(super) fn run(self, session: &mut Session) -> Result<()> {
        let Rebalance { replicas, topic, yes, move_flags } = self;
        let command = |dry_run, may_lower| {
            let command = cluster_admin::Rebalance { replicas, dry_run, may_lower };
            match &topic {
                Some(topic) => Command::RebalanceTopic(topic.clone(), command),
                None => Command::Rebalance(command),
            }
        };
        move_flags.run(session, command(true, false), |moves| {
            let lowered_to = replicas.filter(|_| moves.iter().any(Move::lowers_copies));
            if let Some(count) = lowered_to {
                warn(moves, count)?;
                ask(yes, "Delete the other copies?", "lower the number of copies")?;
            }
            Ok(command(false, yes || lowered_to.is_some()))
        })
    }
}

fn warn(moves: &[Move], count: u16) -> io::Result<()> {
    let mut topics = BTreeMap::<_, u64>::new();
    for it in moves.iter().filter(|it| it.lowers_copies()) {
        *topics.entry((&it.topic, it.from.len())).or_default() += 1;
    }
    let mut stderr = io::stderr();
    writeln!(stderr, "This lowers the number of copies:")?;
    for ((topic, before), partitions) in topics {
        let partitions = counted(partitions, "partition");
        writeln!(stderr, "  {}: {partitions}, from {before} to {count}", word(topic))?;
    }
    writeln!(stderr, "Losing {} can then lose their records.", counted(count.into(), "node"))
}
