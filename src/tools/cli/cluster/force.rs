//! `corelog cluster force-leader`: says what may be lost, asks, and lets a stale replica lead.

use std::io::{self, Write};

use anyhow::{Context, Result, bail};
use serde::Serialize;
use serde_json::json;

use super::session::Session;
use super::status::check_controller;
use crate::base::types::NodeId;
use crate::tools::cli::output::{cell, counted, word};
use crate::tools::cli::terminal::ask;
use crate::tools::client::ClientError;
use crate::wire::protocol::cluster_admin::{
    ClusterCommand as Command, PartitionStatus, ReplicaEnd,
};

/// Let a replica that is not in sync lead a partition, and lose what it lacks
#[derive(clap::Args)]
#[command(after_help = "\
This is for a partition whose replicas in sync are all lost for good. If one of them can be started,
do that instead, and nothing is lost.

Examples:
  corelog cluster force-leader orders 3 --node 2
  corelog cluster force-leader --all")]
pub struct ForceLeader {
    /// The topic's name
    #[arg(required_unless_present = "all")]
    topic: Option<String>,

    /// The partition's number
    #[arg(required_unless_present = "all", value_parser = clap::value_parser!(i32).range(0..))]
    partition: Option<i32>,

    /// Force every partition that has no leader
    #[arg(long, conflicts_with_all = ["topic", "partition"])]
    all: bool,

    /// The replica that is to lead [default: the running one with the latest records]
    #[arg(long, value_name = "N")]
    node: Option<i32>,

    /// Do not ask first
    #[arg(long, short)]
    yes: bool,
}

/// A replica that is to lead. `--json` prints it as it is.
#[derive(Serialize)]
struct Choice {
    topic: String,
    partition: u32,
    leader: NodeId,
    end_offset: i64,
}

impl Choice {
    fn command(&self) -> Command {
        let (topic, partition) = (self.topic.clone(), self.partition);
        Command::ForceLeader { topic, partition, node: self.leader }
    }
}

impl ForceLeader {
    pub(super) fn run(self, session: &mut Session) -> Result<()> {
        match self.topic.as_ref().zip(self.partition) {
            Some((topic, partition)) => self.force_one(session, topic, partition),
            None => self.force_all(session),
        }
    }

    fn force_one(&self, session: &mut Session, topic: &str, index: i32) -> Result<()> {
        let topic = session.cluster.topic(topic)?;
        let (found, name) = (topic.partition(index)?, name(&topic.name, index as u32));
        if let Some(leader) = found.leader {
            bail!("node {leader} leads {name}; only a partition without a leader can be forced");
        }
        let ids = |nodes: &[i32]| nodes.iter().copied().map(NodeId).collect();
        let it = PartitionStatus {
            topic: topic.name.clone(),
            partition: index as u32,
            leader: None,
            replicas: ids(&found.replicas),
            in_sync: ids(&found.in_sync),
        };
        let choice = self.choose(session, &it)?.with_context(|| match self.node {
            Some(node) => {
                format!("node {node} is not a running replica of {name}; choose one that is")
            }
            None => {
                format!("no replica of {name} answers; start one of nodes {}", cell(&it.replicas))
            }
        })?;
        let Choice { leader: node, end_offset, .. } = choice;
        writeln!(
            io::stderr(),
            "If node {node} leads, the records from offset {end_offset} on are lost for good, even \
             acknowledged ones, and so are earlier ones in which the replicas differ. Their \
             offsets are used again."
        )?;
        ask(self.yes, &format!("Let node {node} lead?"), "force it")?;
        session.execute(choice.command())?;
        session
            .report(json!(choice), format!("Node {node} leads {name}, from offset {end_offset}."))
    }

    fn force_all(&self, session: &mut Session) -> Result<()> {
        let status = session.status()?;
        check_controller(&status)?;
        // This finds the nodes' addresses.
        session.cluster.topics()?;
        let (mut choices, mut left) = (Vec::new(), Vec::new());
        for it in &status.offline {
            match self.choose(session, it)? {
                Some(choice) => {
                    let Choice { leader, end_offset, .. } = choice;
                    writeln!(io::stderr(), "  node {leader} would lead, from offset {end_offset}")?;
                    choices.push(choice);
                }
                None => {
                    writeln!(io::stderr(), "  it would stay without a leader")?;
                    left.push(json!({"topic": it.topic, "partition": it.partition}));
                }
            }
        }
        if !choices.is_empty() {
            writeln!(
                io::stderr(),
                "In each partition, the records from its new leader's end on are lost for good, \
                 even acknowledged ones, and so are earlier ones in which the replicas differ. \
                 Their offsets are used again."
            )?;
            let count = counted(choices.len() as u64, "partition");
            ask(self.yes, &format!("Force a leader on {count}?"), "force them")?;
        }
        let forced = force_each(session, choices)?;
        let text = match status.offline.len() {
            0 => "Every partition has a leader.".to_owned(),
            _ => format!("Forced a leader on {}.", counted(forced.len() as u64, "partition")),
        };
        let printed = session.report(json!({"forced": forced, "offline": left}), text);
        let count = counted(left.len() as u64, "partition");
        match self.node {
            _ if left.is_empty() => printed,
            Some(node) => bail!(
                "there is still no leader for {count}, of which node {node} is no running replica; \
                 choose another node, or leave out --node"
            ),
            None => bail!(
                "there is still no leader for {count}, of which no replica answers; start the \
                 nodes that are down"
            ),
        }
    }

    /// Shows where each replica ends, and picks the latest of those that `--node` allows.
    fn choose(&self, session: &mut Session, it: &PartitionStatus) -> Result<Option<Choice>> {
        let (mut stderr, mut ends) = (io::stderr(), Vec::new());
        let name = name(&it.topic, it.partition);
        writeln!(stderr, "{name} has no leader. Last in sync: {}.", cell(&it.in_sync))?;
        for &node in &it.replicas {
            match session.replica_end(node, it) {
                Some(end @ ReplicaEnd { last_epoch: epoch, end_offset: offset }) => {
                    writeln!(stderr, "  node {node} ends at offset {offset}, in epoch {epoch}")?;
                    ends.push((end, node));
                }
                None => writeln!(stderr, "  node {node} does not answer")?,
            }
        }
        let allowed = ends.into_iter().filter(|(_, node)| self.node.is_none_or(|it| it == node.0));
        Ok(allowed.max().map(|(ReplicaEnd { end_offset, .. }, leader)| Choice {
            topic: it.topic.clone(),
            partition: it.partition,
            leader,
            end_offset,
        }))
    }
}

/// Returns the choices that it carried out. It skips partitions that have found a leader meanwhile.
fn force_each(session: &mut Session, choices: Vec<Choice>) -> Result<Vec<Choice>> {
    let mut forced = Vec::new();
    for choice in choices {
        let Choice { topic, partition, .. } = &choice;
        let is_it = |it: &PartitionStatus| it.topic == *topic && it.partition == *partition;
        match session.admin.cluster(choice.command()) {
            Ok(()) => forced.push(choice),
            Err(ClientError::Declined(_)) if !session.status()?.offline.iter().any(is_it) => {}
            Err(error) => {
                let done = counted(forced.len() as u64, "partition");
                bail!("cannot force {}, after forcing {done}: {error}", name(topic, *partition));
            }
        }
    }
    Ok(forced)
}

fn name(topic: &str, partition: u32) -> String {
    format!("{}-{partition}", word(topic))
}
