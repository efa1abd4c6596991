//! `corelog group describe` for a share group: what has become of each partition's records.

use anyhow::Result;
use serde::Serialize;

use super::summary::print_summary;
use crate::base::types::printable;
use crate::tools::cli::output::{cell, counted, print_json, print_table, word};
use crate::tools::client::{ClientError, Cluster, Group};
use crate::wire::protocol::queues::QueueReport;

#[derive(Serialize)]
struct Description {
    #[serde(flatten)]
    group: Group,
    /// The sum over all partitions.
    lag: i64,
    partitions: Vec<Queue>,
}

/// Apache Kafka tells only the start and the lag.
#[derive(Default, Serialize)]
struct Queue {
    topic: String,
    partition: i32,
    start_offset: Option<i64>,
    /// The sum of the next three.
    lag: Option<i64>,
    ready: Option<i64>,
    in_flight: Option<i64>,
    waiting: Option<i64>,
    /// The sum of the next three.
    dead: Option<i64>,
    dying: Option<i64>,
    dead_lettered: Option<i64>,
    dropped: Option<i64>,
    removed: Option<i64>,
}

impl From<QueueReport> for Queue {
    fn from(QueueReport { topic, partition, counts }: QueueReport) -> Queue {
        let partition = partition as i32;
        let counts = match counts {
            Ok(counts) => counts,
            Err(cause) => {
                tracing::warn!(
                    "partition {partition} of {topic} cannot be counted: {}",
                    printable(&cause)
                );
                return Queue { topic, partition, ..Queue::default() };
            }
        };
        Queue {
            topic,
            partition,
            start_offset: Some(counts.start.0),
            lag: Some(counts.lag()),
            ready: Some(counts.ready),
            in_flight: Some(counts.in_flight),
            waiting: Some(counts.waiting),
            dead: Some(counts.dying + counts.dead_lettered + counts.dropped),
            dying: Some(counts.dying),
            dead_lettered: Some(counts.dead_lettered),
            dropped: Some(counts.dropped),
            removed: Some(counts.removed),
        }
    }
}

pub fn describe(cluster: &mut Cluster, group: Group, json: bool) -> Result<()> {
    let mut partitions = match cluster.queues(&group.group) {
        Err(ClientError::NotCorelog { .. }) => without_counts(cluster, &group.group)?,
        reports => reports?.into_iter().map(Queue::from).collect(),
    };
    partitions.sort_by(|a, b| (&a.topic, a.partition).cmp(&(&b.topic, b.partition)));
    let lag: i64 = partitions.iter().filter_map(|it| it.lag).sum();
    if json {
        return print_json(&Description { group, lag, partitions });
    }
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

fn without_counts(cluster: &mut Cluster, group: &str) -> Result<Vec<Queue>> {
    let mut queues = Vec::new();
    for (topic, starts) in cluster.share_offsets(group, None)? {
        queues.extend(starts.into_iter().map(|(partition, (start, lag))| Queue {
            topic: topic.clone(),
            partition,
            start_offset: Some(start.0),
            lag,
            ..Queue::default()
        }));
    }
    Ok(queues)
}
