//! `corelog group describe`: the members, and how far behind each partition is.

use anyhow::Result;

use super::summary::print_summary;
use crate::tools::cli::output::{cell, counted, print_json, print_table, word};
use crate::tools::client::Cluster;
use crate::tools::queries::groups::{Description, describe};
use crate::tools::text::age;

pub fn run(cluster: &mut Cluster, id: &str, json: bool) -> Result<()> {
    let group = cluster.group(id)?;
    if group.is_shared() {
        return super::queues::describe(cluster, group, json);
    }
    let description = describe(cluster, group, &mut Default::default())?;
    if json { print_json(&description) } else { print(&description) }
}

fn print(group: &Description) -> Result<()> {
    let lag = format!("{}, {}", counted(group.lag as u64, "record"), age(group.lag_ms));
    print_summary(&group.group, &lag)?;
    let rows = group.partitions.iter().map(|it| {
        [
            word(&it.topic),
            it.partition.to_string(),
            cell(it.committed_offset),
            cell(it.end_offset),
            cell(it.lag),
            cell(it.lag_ms.map(age)),
            cell(it.member_id.as_deref().map(word)),
        ]
    });
    print_table(["TOPIC", "PARTITION", "COMMITTED", "END", "LAG", "TIME-LAG", "MEMBER"], rows)
}
