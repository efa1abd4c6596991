//! `corelog group describe`: the members, and how far behind each partition is.

use std::collections::BTreeMap;

use anyhow::Result;
use serde::Serialize;

use super::summary::print_summary;
use crate::base::types::{Offset, Timestamp};
use crate::tools::cli::output::{cell, counted, print_json, print_table, word};
use crate::tools::cli::start::Start;
use crate::tools::client::{ClientError, Cluster, Consumer, Cursor, Group};

#[derive(Serialize)]
struct Description {
    #[serde(flatten)]
    group: Group,
    /// The sum over all partitions.
    lag: i64,
    /// The maximum over all partitions.
    lag_ms: i64,
    partitions: Vec<Progress>,
}

#[derive(Default, Serialize)]
struct Progress {
    topic: String,
    partition: i32,
    committed_offset: Option<i64>,
    end_offset: Option<i64>,
    /// The offsets still to read. Those that retention has deleted do not count.
    lag: Option<i64>,
    /// The age of the next record to read.
    lag_ms: Option<i64>,
    member_id: Option<String>,
}

/// One topic's partitions, by index.
type Rows = BTreeMap<i32, Progress>;

pub fn run(cluster: &mut Cluster, id: &str, json: bool) -> Result<()> {
    let group = cluster.group(id)?;
    if group.is_shared() {
        return super::queues::describe(cluster, group, json);
    }
    let mut topics = BTreeMap::<String, Rows>::new();
    for (topic, positions) in cluster.committed(id)? {
        let rows = topics.entry(topic).or_default();
        for (index, offset) in positions {
            rows.entry(index).or_default().committed_offset = Some(offset.0);
        }
    }
    for member in &group.members {
        for (topic, indexes) in &member.assignment {
            let rows = topics.entry(topic.clone()).or_default();
            for &index in indexes {
                rows.entry(index).or_default().member_id = Some(member.member_id.clone());
            }
        }
    }
    let mut partitions = Vec::new();
    for (topic, mut rows) in topics {
        match measure(cluster, &topic, &mut rows) {
            // What a member was assigned, or has committed, need not exist.
            Err(error) if matches!(error, ClientError::UnknownTopic(_)) || is_unusable(&error) => {}
            outcome => outcome?,
        }
        let named = |(partition, row)| Progress { topic: topic.clone(), partition, ..row };
        partitions.extend(rows.into_iter().map(named));
    }
    let lag = partitions.iter().filter_map(|it| it.lag).sum();
    let lag_ms = partitions.iter().filter_map(|it| it.lag_ms).max().unwrap_or(0);
    let description = Description { group, lag, lag_ms, partitions };
    if json { print_json(&description) } else { description.print() }
}

fn is_unusable(error: &ClientError) -> bool {
    use kafka_protocol::ResponseError::{InvalidTopicException, TopicAuthorizationFailed};
    matches!(error.code(), Some(InvalidTopicException | TopicAuthorizationFailed))
}

fn measure(cluster: &mut Cluster, name: &str, rows: &mut Rows) -> Result<(), ClientError> {
    let topic = cluster.topic(name)?;
    // A partition without a leader has no lag to show, but must not hide the others.
    let led: Vec<_> = rows.keys().copied().filter(|&index| topic.leader(index).is_ok()).collect();
    let mut unread = Vec::new();
    for (&partition, span) in led.iter().zip(Start::Beginning.locate(cluster, name, &led)?) {
        let row = rows.entry(partition).or_default();
        row.end_offset = Some(span.end.0);
        if let Some(committed) = row.committed_offset {
            let next = Offset(committed).max(span.start).min(span.end);
            (row.lag, row.lag_ms) = (Some(span.end.0 - next.0), Some(0));
            unread.push(Cursor { partition, next, end: Some(span.end) });
        }
    }
    let now = Timestamp::now();
    for (partition, time) in Consumer::first_times(cluster, topic, &unread)? {
        // A record need not have a time, and a producer's clock may be ahead.
        rows.entry(partition).or_default().lag_ms = (time.0 >= 0).then(|| (now.0 - time.0).max(0));
    }
    Ok(())
}

impl Description {
    fn print(&self) -> Result<()> {
        let lag = format!("{}, {}", counted(self.lag as u64, "record"), age(self.lag_ms));
        print_summary(&self.group, &lag)?;
        let rows = self.partitions.iter().map(|it| {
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
}

/// In its two largest units, at most.
fn age(millis: i64) -> String {
    let seconds = millis / 1000;
    match seconds {
        _ if millis == 0 => "0s".to_owned(),
        0 => format!("{millis}ms"),
        ..60 => format!("{seconds}s"),
        60..3_600 => format!("{}m{}s", seconds / 60, seconds % 60),
        3_600..86_400 => format!("{}h{}m", seconds / 3_600, seconds / 60 % 60),
        _ => format!("{}d{}h", seconds / 86_400, seconds / 3_600 % 24),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_age_is_shown_in_its_largest_units() {
        let shown = [0, 250, 59_999, 61_000, 7_380_000, 93_600_000].map(age);
        assert_eq!(shown, ["0s", "250ms", "59s", "1m1s", "2h3m", "1d2h"]);
    }
}
