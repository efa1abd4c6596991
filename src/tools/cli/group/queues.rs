//! `corelog group describe` for a share group: what has become of each partition's records.

use anyhow::Result;

use super::summary::print_summary;
use crate::tools::cli::output::{cell, counted, print_json, print_table, word};
use crate::tools::client::{Cluster, Group};
use crate::tools::queries::queues::{self, Description};

pub fn describe(cluster: &mut Cluster, group: Group, json: bool) -> Result<()> {
    let description = queues::describe(cluster, group, true)?;
    if json {
        return print_json(&description);
    }
    let Description { group, lag, partitions } = description;
    print_summary(&group, &counted(lag as u64, "record"))?;
    let rows = partitions.iter().map(|it| {
        let counts = [it.lag, it.ready, it.in_flight, it.waiting, it.dead, it.removed];
        let [lag, ready, in_flight, waiting, dead, removed] = counts.map(cell);
        let (topic, partition, start) =
            (word(&it.topic), it.partition.to_string(), cell(it.start_offset));
        [topic, partition, start, lag, ready, in_flight, waiting, dead, removed]
    });
    let header =
        ["TOPIC", "PARTITION", "START", "LAG", "READY", "IN-FLIGHT", "WAITING", "DEAD", "REMOVED"];
    print_table(header, rows)
}
