//! `corelog cluster`: see a cluster's health, and change its nodes while clients use it.
//! A command that can lose records says what is at risk, and asks first unless it has `--yes`.

mod adopt;
mod force;
mod reassignment;
mod rebalance;
mod rebuild;
mod recover;
mod session;
mod status;

use anyhow::Result;
use clap::{Args, Subcommand};
use serde_json::json;

use self::session::Session;
use super::connect::Reporting;
use super::output::cell;
use crate::base::types::NodeId;
use crate::base::types::units::format_size;
use crate::tools::client::AdminClient;
use crate::wire::protocol::cluster_admin::ClusterCommand as Command;

/// Show a cluster's health, and move replicas and votes between its nodes
#[derive(Args)]
#[command(after_help = "\
Any node takes these commands.

Examples:
  corelog cluster status
  corelog cluster rebalance --dry-run
  corelog cluster drain 3")]
pub struct ClusterCommand {
    #[command(subcommand)]
    verb: Verb,

    #[command(flatten)]
    flags: Reporting,
}

#[derive(Subcommand)]
enum Verb {
    /// Show the nodes, the partitions that need attention, and the moves under way
    #[command(after_help = "\
The exit status is 1 if the node reaches no controller, or a partition has no leader.

Example:
  corelog cluster status --json")]
    Status,

    Rebalance(rebalance::Rebalance),

    /// Move all replicas off a node, running or dead, and give it no more
    #[command(
        after_help = "Examples:\n  corelog cluster drain 3\n  corelog cluster drain 3 --undo"
    )]
    Drain {
        /// The node's id
        node: i32,
        /// Let the node take replicas again
        #[arg(long, conflicts_with_all = ["dry_run", "no_wait", "throttle"])]
        undo: bool,
        #[command(flatten)]
        move_flags: reassignment::MoveFlags,
    },

    /// Set the rate of all moves, those under way too
    #[command(after_help = "Examples:
  corelog cluster throttle 20MiB
  corelog cluster throttle --clear")]
    Throttle {
        /// The bytes a second that each node sends to new replicas
        #[arg(value_name = "SIZE", value_parser = reassignment::parse_rate)]
        #[arg(required_unless_present = "clear")]
        rate: Option<u64>,
        /// Go back to each node's corelog.reassignment.bytes.per.second
        #[arg(long, conflicts_with = "rate")]
        clear: bool,
    },

    /// Take a drained node out of the cluster, which stops it
    #[command(after_help = "\
The node stays out until its data directories are emptied. It can then join as a new one.

Example:
  corelog cluster remove 3")]
    Remove {
        /// The node's id
        node: i32,
    },

    /// Show or choose the nodes that vote
    #[command(after_help = "Example:\n  corelog cluster voters 1,2,4")]
    Voters {
        /// All the voters' ids; three or five is usual
        #[arg(value_name = "NODE", value_delimiter = ',')]
        nodes: Vec<i32>,
    },

    AdoptDrive(adopt::AdoptDrive),
    ForceLeader(force::ForceLeader),
    RebuildQuorum(rebuild::RebuildQuorum),
    Recover(recover::Recover),
}

impl ClusterCommand {
    pub fn run(self) -> Result<()> {
        let Reporting { json, connect } = self.flags;
        let open = || Session::open(&connect, json);
        match self.verb {
            Verb::Status => status::show(&mut open()?),
            Verb::Rebalance(rebalance) => rebalance.run(&mut open()?),
            Verb::Drain { node, undo: false, move_flags } => {
                let command = |dry_run| Command::Drain { node: NodeId(node), dry_run };
                move_flags.run(&mut open()?, command(true), |_| Ok(command(false)))
            }
            Verb::Drain { node, .. } => {
                let mut session = open()?;
                session.execute(Command::Undrain(NodeId(node)))?;
                let text = format!(
                    "Node {node} takes replicas again. `corelog cluster rebalance` gives it its \
                     share."
                );
                session.report(json!({"node": node, "draining": false}), text)
            }
            Verb::Throttle { rate, .. } => throttle(open()?, rate),
            Verb::Remove { node } => remove(open()?, NodeId(node)),
            Verb::Voters { nodes } => voters(open()?, nodes),
            Verb::AdoptDrive(adopt) => adopt.run(json),
            Verb::ForceLeader(force) => force.run(&mut open()?),
            Verb::RebuildQuorum(rebuild) => rebuild.run(json),
            Verb::Recover(recover) => recover.run(&connect, json),
        }
    }
}

fn throttle(mut session: Session, rate: Option<u64>) -> Result<()> {
    session.execute(Command::Throttle(rate))?;
    let limit =
        rate.map_or("corelog.reassignment.bytes.per.second".into(), |it| format_size(it) + "/s");
    let text = format!("Moves are throttled to {limit} for each node.");
    session.report(json!({"throttle_bytes_per_second": rate}), text)
}

fn remove(mut session: Session, node: NodeId) -> Result<()> {
    let status = session.status()?;
    // The removed node stops, so the command must go to another node.
    let other = status.nodes.iter().find(|it| it.live && it.node != node);
    if let Some(other) = other.filter(|_| status.answered_by == node) {
        session.cluster.topics()?;
        session.admin = AdminClient::for_broker(&mut session.cluster, other.node.0)?;
    }
    session.execute(Command::Remove(node))?;
    let text = format!(
        "Node {node} is removed. It stops, and stays out until its data directories are emptied."
    );
    session.report(json!({"node": node, "removed": true}), text)
}

fn voters(mut session: Session, nodes: Vec<i32>) -> Result<()> {
    if !nodes.is_empty() {
        session.execute(Command::Voters(nodes.into_iter().map(NodeId).collect()))?;
    }
    let status = session.status()?;
    if status.nodes.is_empty() {
        status::check_controller(&status)?;
    }
    let voters: Vec<_> = status.nodes.iter().filter(|it| it.voting).map(|it| it.node).collect();
    session.report(json!({"voters": voters}), format!("The voters are {}.", cell(&voters)))
}
