//! `corelog cluster status`. It prints what the node knows, and then fails if that is an outage.

use anyhow::{Result, ensure};

use super::reassignment::{self, MAX_ROWS, print_omitted};
use super::session::Session;
use crate::base::types::printable;
use crate::base::types::units::format_size;
use crate::tools::cli::output::{cell, counted, print, print_json, print_table, word};
use crate::tools::queries::nodes::{state, unrecovered};
use crate::wire::protocol::cluster_admin::{NodeStatus, PartitionStatus, Status};

pub fn show(session: &mut Session) -> Result<()> {
    let mut status = session.status()?;
    if status.controller.is_some() {
        reassignment::measure(&mut session.cluster, &mut status.moves);
    }
    let printed = if session.json { print_json(&status) } else { print_text(&status) };
    // A closed pipe is a quiet success, which must not hide an outage.
    check_controller(&status)?;
    ensure!(
        status.offline.is_empty(),
        "there is no leader for {}; start a node that was last in sync, or if none is left, see \
         `corelog cluster force-leader --help`",
        counted(status.offline.len() as u64, "partition")
    );
    printed
}

pub fn check_controller(status: &Status) -> Result<()> {
    ensure!(
        status.controller.is_some(),
        "node {} reaches no controller; start the voters that are down, check the network \
         between the nodes, and read the logs of those that run",
        status.answered_by
    );
    Ok(())
}

fn print_text(status: &Status) -> Result<()> {
    let Status { answered_by: node, offline, under_replicated, moves, .. } = status;
    let id = printable(status.cluster_id.as_deref().unwrap_or("(not formed yet)"));
    print(match status.controller {
        Some(controller) => format!("Cluster {id}, controlled by node {controller}."),
        None => format!(
            "Cluster {id} has NO CONTROLLER that node {node} can reach. It takes a majority of the \
             voters.\nThis is what node {node} last knew."
        ),
    })?;
    if let Some(problem) = &status.problem {
        print(format!("Node {node} is not ready: {}.", printable(problem)))?;
    }
    print("")?;
    let header = ["NODE", "STATE", "ADDRESS", "RACK", "VOTER", "LEADERS", "REPLICAS"];
    print_table(header, status.nodes.iter().map(node_row))?;
    let partitions = counted(status.partitions as u64, "partition");
    let others = format!("{} under-replicated, {} moving", under_replicated.len(), moves.len());
    print(match status.controller {
        Some(_) => format!("\n{partitions}: {} offline, {others}.", offline.len()),
        None => format!(
            "\n{partitions}, of which any may be offline. Last known: {} without a leader, \
             {others}.",
            offline.len()
        ),
    })?;
    status.nodes.iter().filter_map(unrecovered).try_for_each(print)?;
    if let Some(rate) = status.throttle_bytes_per_second {
        print(format!("Moves are throttled to {}/s for each node.", format_size(rate)))?;
    }
    let unhealthy = offline.len() + under_replicated.len();
    if unhealthy > 0 {
        print("")?;
        let rows = offline.iter().chain(under_replicated).take(MAX_ROWS).map(partition_row);
        print_table(["TOPIC", "PARTITION", "LEADER", "REPLICAS", "IN-SYNC"], rows)?;
        print_omitted(unhealthy)?;
    }
    if !moves.is_empty() {
        print("")?;
        reassignment::print_moves(moves)?;
    }
    Ok(())
}

fn node_row(node: &NodeStatus) -> [String; 7] {
    let voter = match (node.voter, node.voting) {
        (true, true) => "yes",
        (true, false) => "joining",
        (false, true) => "leaving",
        (false, false) => "no",
    };
    [
        node.node.to_string(),
        state(node),
        cell(node.address.as_deref().map(word)),
        cell(node.rack.as_deref().map(word)),
        voter.to_owned(),
        node.leaders.to_string(),
        node.replicas.to_string(),
    ]
}

fn partition_row(it: &PartitionStatus) -> [String; 5] {
    let PartitionStatus { topic, partition, leader, replicas, in_sync } = it;
    [word(topic), partition.to_string(), cell(leader), cell(replicas), cell(in_sync)]
}
