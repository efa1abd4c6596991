//! What is wrong with the cluster, and what to do about each thing.

use super::inventory::Lists;
use super::pulse::{Node, Readings};
use crate::base::types::units::format_size;
use crate::tools::client::ClientError;
use crate::tools::queries::nodes::unrecovered;
use crate::tools::text::{age, counted};
use crate::wire::protocol::cluster_admin::Status;

/// As in the supplied alerts.
const LEAST_FREE_SHARE: f64 = 0.1;
const TIER_GRACE_SECONDS: f64 = 60.0;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Severity {
    Outage,
    Warning,
}

pub struct Problem {
    pub severity: Severity,
    pub what: String,
    pub remedy: String,
}

#[derive(Default)]
struct Problems(Vec<Problem>);

/// The worst come first.
pub fn problems(readings: &Readings, lists: &Lists) -> Vec<Problem> {
    let (mut all, topics) = (Problems::default(), || lists.topics.iter().flatten().flatten());
    match &readings.status {
        Some(status) => all.of_cluster(status),
        None => all.of_partitions(
            topics().map(|it| it.offline).sum(),
            topics().map(|it| it.under_replicated).sum(),
        ),
    }
    if let (None, None, Some(Err(cause))) = (&readings.failure, &readings.status, &lists.topics) {
        all.add(Severity::Warning, "The state of the partitions is unknown.", cause);
    }
    match &readings.failure {
        Some(cause) => all.add(Severity::Outage, "The console cannot reach the cluster.", cause),
        None => readings.nodes.iter().for_each(|(id, node)| all.of_node(*id, node)),
    }
    all.0.sort_by_key(|it| it.severity);
    all.0
}

impl Problems {
    fn add(&mut self, severity: Severity, what: impl Into<String>, remedy: impl Into<String>) {
        self.0.push(Problem { severity, what: what.into(), remedy: remedy.into() });
    }

    fn of_cluster(&mut self, status: &Status) {
        if status.controller.is_none() {
            let remedy = "Start the voters that are down, and check the network between the nodes.";
            self.add(Severity::Outage, "The cluster has no controller.", remedy);
        }
        for node in &status.nodes {
            if let Some(remedy) = unrecovered(node) {
                self.add(Severity::Outage, format!("Node {} needs recovery.", node.node), remedy);
            } else if !node.live {
                let remedy =
                    "Start it. If it is gone for good, run `corelog cluster drain` for it.";
                self.add(Severity::Warning, format!("Node {} is down.", node.node), remedy);
            }
        }
        self.of_partitions(status.offline.len(), status.under_replicated.len());
    }

    fn of_partitions(&mut self, offline: usize, under_replicated: usize) {
        if offline > 0 {
            let what = format!("There is no leader for {}.", counted(offline as u64, "partition"));
            let remedy = "Start a node that was last in sync. The list of topics marks them.";
            self.add(Severity::Outage, what, remedy);
        }
        if under_replicated > 0 {
            let what = format!(
                "A replica is out of sync in {}.",
                counted(under_replicated as u64, "partition")
            );
            let remedy = "Replicas catch up by themselves once their nodes run. If this lasts, \
                          read those nodes' logs.";
            self.add(Severity::Warning, what, remedy);
        }
    }

    fn of_node(&mut self, id: i32, node: &Node) {
        if let Some(cause) = &node.failure {
            let what = match cause {
                ClientError::Declined(_) => format!("The state of node {id} is unknown."),
                _ => format!("Node {id} does not answer."),
            };
            self.add(Severity::Warning, what, cause.to_string());
        }
        let Some((vitals, _)) = &node.vitals else { return };
        if !vitals.problems.is_empty() {
            self.add(
                Severity::Outage,
                format!("Node {id} is not ready."),
                vitals.problems.join("; "),
            );
        }
        if let under @ 1.. = vitals.under_min_in_sync {
            let what = format!("Node {id} refuses writes to {}.", counted(under, "partition"));
            let remedy =
                "Fewer than min.insync.replicas are in sync. Start the other replicas' nodes.";
            self.add(Severity::Outage, what, remedy);
        }
        for drive in &vitals.drives {
            let (dir, free) = (&drive.dir, drive.free_bytes);
            if let Some(cause) = &drive.problem {
                self.add(
                    Severity::Outage,
                    format!("Drive {dir} of node {id} takes no writes."),
                    cause,
                );
            } else if (free as f64) < LEAST_FREE_SHARE * (free + drive.used_bytes) as f64 {
                let what = format!("Drive {dir} of node {id} has only {} free.", format_size(free));
                self.add(
                    Severity::Warning,
                    what,
                    "Shorten some topics' retention, or add a drive.",
                );
            }
        }
        if let damaged @ 1.. = vitals.cores.iter().map(|it| it.metrics.damaged_segments).sum() {
            let what = format!("Node {id} has {}.", counted(damaged, "damaged segment"));
            self.add(
                Severity::Warning,
                what,
                "Its log names the files. See `corelog repair --help`.",
            );
        }
        if let Some(tier) = &vitals.tier
            && tier.lag_seconds > 2.0 * tier.upload_interval_seconds + TIER_GRACE_SECONDS
        {
            let what = format!(
                "The object store of node {id} is {} behind.",
                age((tier.lag_seconds * 1e3) as i64)
            );
            self.add(Severity::Warning, what, "The drives may fill. The node's log says why.");
        }
    }
}
