//! What `rebalance` and `drain` share: show the plan, start it, and watch it to its end.
//!
//! The cluster carries the moves out, so they go on if the command is interrupted.

use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use serde_json::json;

use super::session::Session;
use crate::base::types::units::{KIB, TIB, format_size, parse_size};
use crate::tools::cli::output::{cell, counted, print, print_table, word};
use crate::tools::cli::terminal::with_progress;
use crate::tools::client::Cluster;
use crate::wire::protocol::cluster_admin::{ClusterCommand as Command, Move, Status};

/// The longest list that is shown as text.
pub const MAX_ROWS: usize = 50;
const POLL: Duration = Duration::from_millis(250);

#[derive(clap::Args)]
pub struct MoveFlags {
    /// Show the moves, and make none
    #[arg(long)]
    dry_run: bool,

    /// Return once the moves have begun
    #[arg(long)]
    no_wait: bool,

    /// The bytes a second that each node sends to new replicas. It stays set unless this
    /// command sees the moves end [default: the cluster's rate]
    #[arg(long, value_name = "SIZE", value_parser = parse_rate)]
    throttle: Option<u64>,
}

pub fn parse_rate(text: &str) -> Result<u64> {
    let rate = parse_size(text)?;
    ensure!((KIB..=TIB).contains(&rate), "it is out of range; write from 1KiB to 1TiB");
    Ok(rate)
}

impl MoveFlags {
    /// `plan` only lists the moves. Without --dry-run, `approve` turns them into the real command.
    pub(super) fn run(
        self,
        session: &mut Session,
        plan: Command,
        approve: impl FnOnce(&[Move]) -> Result<Command>,
    ) -> Result<()> {
        // The dry run comes first, so that a refused command does not leave a throttle set.
        let mut moves: Vec<Move> = session.admin.cluster(plan)?;
        let mut earlier_rate = None;
        if !self.dry_run {
            let command = approve(&moves)?;
            if self.throttle.is_some() {
                earlier_rate = session.status()?.throttle_bytes_per_second;
                session.execute(Command::Throttle(self.throttle))?;
            }
            moves = session.admin.cluster(command)?;
        }
        measure(&mut session.cluster, &mut moves);
        if !session.json && !moves.is_empty() {
            print_moves(&moves)?;
        }
        let finished = !self.dry_run && !self.no_wait;
        if finished {
            with_progress("moving", |progress| wait(session, progress))?;
            session.execute(Command::ElectPreferred)?;
            if self.throttle.is_some() {
                session.execute(Command::Throttle(earlier_rate))?;
            }
        }
        let bytes = format_size(moves.iter().map(|it| it.total_bytes).sum());
        let count = counted(moves.len() as u64, "partition");
        let text = match (moves.len(), self.dry_run, finished) {
            (0, _, true) => "Every partition is in its place.".to_owned(),
            (0, ..) => "There is nothing more to move.".to_owned(),
            (_, true, _) => format!("It would move {count}, and copy {bytes}. This is a dry run."),
            (_, _, true) => format!("Moved {count}, and copied {bytes}."),
            _ => format!("Moving {count}, with {bytes} to copy; see `corelog cluster status`."),
        };
        session.report(json!({"moves": moves, "dry_run": self.dry_run, "finished": finished}), text)
    }
}

fn wait(session: &mut Session, progress: &dyn Fn(u64, u64)) -> Result<()> {
    let (mut most, mut unblocked_at) = (0, Instant::now());
    loop {
        let mut status = session.status()?;
        if status.moves.is_empty() {
            return Ok(());
        }
        match obstacle(&status) {
            Some(obstacle) if unblocked_at.elapsed() > session.cluster.timeout() => {
                bail!("the moves are held up, and will go on by themselves: {obstacle}")
            }
            Some(_) => {}
            None => unblocked_at = Instant::now(),
        }
        let moves = &mut status.moves;
        measure(&mut session.cluster, moves);
        let left: u64 = moves.iter().map(|it| it.total_bytes - it.copied_bytes).sum();
        most = most.max(left);
        progress(most - left, most);
        thread::sleep(POLL);
    }
}

/// Why none of the moves can go on, if that is so.
fn obstacle(status: &Status) -> Option<String> {
    if status.controller.is_none() {
        return Some("there is no controller; start the voters that are down".into());
    }
    let is_down = |id: &_| status.nodes.iter().any(|it| it.node == *id && !it.live);
    let of_move = |it: &Move| {
        let name = format!("{}-{}", word(&it.topic), it.partition);
        if it.leader.is_none() {
            return Some(format!("{name} has no leader; start one of nodes {}", cell(&it.from)));
        }
        let node = it.newcomers().find(is_down)?;
        Some(format!("{name} waits for node {node}; start it, or drain it"))
    };
    status.moves.iter().map(of_move).collect::<Option<Vec<_>>>()?.pop()
}

/// Fills in the bytes, as far as the nodes tell them.
pub fn measure(cluster: &mut Cluster, moves: &mut [Move]) {
    let nodes = moves.iter().flat_map(|it| it.newcomers().chain(it.leader));
    let sizes = cluster.replica_sizes(nodes.map(|node| node.0).collect(), None);
    for it in moves {
        let size = |node: i32| sizes.get(&(node, it.topic.clone(), it.partition as i32)).copied();
        let whole = it.leader.and_then(|leader| size(leader.0)).unwrap_or(0);
        let copied = it.newcomers().map(|node| size(node.0).unwrap_or(0).min(whole)).sum();
        (it.copied_bytes, it.total_bytes) = (copied, whole * it.newcomers().count() as u64);
    }
}

pub fn print_moves(moves: &[Move]) -> Result<()> {
    let rows = moves.iter().take(MAX_ROWS).map(|it| {
        let (copied, total) = (format_size(it.copied_bytes), format_size(it.total_bytes));
        [word(&it.topic), it.partition.to_string(), cell(&it.from), cell(&it.to), copied, total]
    });
    print_table(["TOPIC", "PARTITION", "FROM", "TO", "COPIED", "TOTAL"], rows)?;
    print_omitted(moves.len())
}

pub fn print_omitted(rows: usize) -> Result<()> {
    match rows.saturating_sub(MAX_ROWS) {
        0 => Ok(()),
        rest => print(format!("... and {rest} more, which --json lists.")),
    }
}
