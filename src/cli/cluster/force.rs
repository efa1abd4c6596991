//! `corelog cluster force-leader`: says what may be lost, asks, and lets a stale replica lead.

use std::io::{self, Write};

use anyhow::{Context, Result, bail};
use serde_json::json;

use super::{Order, Session};
use crate::cli::output::{cell, word};
use crate::cli::terminal::ask;
use crate::protocol::cluster_admin::ReplicaEnd;
use crate::types::NodeId;

/// Let a replica that is not in sync lead a partition, and lose what it lacks
#[derive(clap::Args)]
#[command(after_help = "\
This is for a partition whose replicas in sync are all lost for good. If one of them can be started,
do that instead, and nothing is lost.

Example:
  corelog cluster force-leader orders 3 --node 2")]
pub struct ForceLeader {
    /// The topic's name
    topic: String,

    /// The partition's number
    #[arg(value_parser = clap::value_parser!(i32).range(0..))]
    partition: i32,

    /// The replica that is to lead [default: the running one with the latest records]
    #[arg(long, value_name = "N")]
    node: Option<i32>,

    /// Do not ask first
    #[arg(long, short)]
    yes: bool,
}

impl ForceLeader {
    pub(super) fn run(self, session: &mut Session) -> Result<()> {
        let (topic, partition) = (session.cluster.topic(&self.topic)?, self.partition as u32);
        let (it, name) =
            (topic.partition(self.partition)?, format!("{}-{partition}", word(&topic.name)));
        if let Some(leader) = it.leader {
            bail!("node {leader} leads {name}; only a partition without a leader can be forced");
        }
        let (mut stderr, mut ends) = (io::stderr(), Vec::new());
        writeln!(stderr, "{name} has no leader. Last in sync: {}.", cell(&it.in_sync))?;
        for &node in &it.replicas {
            let question = Order::ReplicaEnd { topic: topic.name.clone(), partition };
            let operator = session.cluster.operator(node);
            match operator.and_then(|mut operator| operator.cluster::<ReplicaEnd>(question)) {
                Ok(end @ ReplicaEnd { last_epoch, end_offset }) => {
                    writeln!(
                        stderr,
                        "  node {node} ends at offset {end_offset}, in epoch {last_epoch}"
                    )?;
                    ends.push((end, node));
                }
                Err(_) => writeln!(stderr, "  node {node} does not answer")?,
            }
        }
        let allowed = ends.into_iter().filter(|(_, node)| self.node.is_none_or(|it| it == *node));
        let (ReplicaEnd { end_offset, .. }, node) =
            allowed.max().with_context(|| match self.node {
                Some(node) => {
                    format!("node {node} is not a running replica of {name}; choose one that is")
                }
                None => format!(
                    "no replica of {name} answers; start one of nodes {}",
                    cell(&it.replicas)
                ),
            })?;
        writeln!(
            stderr,
            "If node {node} leads, the records from offset {end_offset} on are lost for good, even \
             acknowledged ones, and so are earlier ones in which the replicas differ. Their \
             offsets are used again."
        )?;
        ask(self.yes, &format!("Let node {node} lead?"), "force it")?;
        session.tell(Order::ForceLeader {
            topic: topic.name.clone(),
            partition,
            node: NodeId(node),
        })?;
        session.report(
            json!({
                "topic": topic.name, "partition": partition, "leader": node,
                "end_offset": end_offset,
            }),
            format!("Node {node} leads {name}, from offset {end_offset}."),
        )
    }
}
