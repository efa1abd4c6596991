//! What has become of each partition's records in a share group.

use anyhow::Result;
use serde::Serialize;

use crate::base::types::printable;
use crate::tools::client::{ClientError, Cluster, Group};
use crate::wire::protocol::queues::QueueReport;

#[derive(Serialize)]
pub struct Description {
    #[serde(flatten)]
    pub group: Group,
    /// The sum over all partitions.
    pub lag: i64,
    pub partitions: Vec<Queue>,
}

/// Apache Kafka tells only the start and the lag.
#[derive(Default, Serialize)]
pub struct Queue {
    pub topic: String,
    pub partition: i32,
    pub start_offset: Option<i64>,
    /// The sum of the next three.
    pub lag: Option<i64>,
    pub ready: Option<i64>,
    pub in_flight: Option<i64>,
    pub waiting: Option<i64>,
    /// The sum of the next three.
    pub dead: Option<i64>,
    pub dying: Option<i64>,
    pub dead_lettered: Option<i64>,
    pub dropped: Option<i64>,
    pub removed: Option<i64>,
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

/// `may_be_corelog` is false to spare Apache Kafka a request that it logs as an error.
pub fn describe(cluster: &mut Cluster, group: Group, may_be_corelog: bool) -> Result<Description> {
    let mut partitions = match may_be_corelog.then(|| cluster.queues(&group.group)) {
        None | Some(Err(ClientError::NotCorelog { .. })) => without_counts(cluster, &group.group)?,
        Some(reports) => reports?.into_iter().map(Queue::from).collect(),
    };
    partitions.sort_by(|a, b| (&a.topic, a.partition).cmp(&(&b.topic, b.partition)));
    let lag: i64 = partitions.iter().filter_map(|it| it.lag).sum();
    Ok(Description { group, lag, partitions })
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
