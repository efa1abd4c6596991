//! How far behind groups are.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use serde::Serialize;

use super::record_times::RecordTimes;
use super::start::Start;
use crate::base::types::{Offset, Timestamp};
use crate::tools::client::{ClientError, Cluster, Cursor, Group, ListedGroup, OffsetSpec, Topic};

#[derive(Serialize)]
pub struct Description {
    #[serde(flatten)]
    pub group: Group,
    /// The sum over all partitions.
    pub lag: i64,
    /// The maximum over all partitions.
    pub lag_ms: i64,
    pub partitions: Vec<Progress>,
}

#[derive(Default, Serialize)]
pub struct Progress {
    pub topic: String,
    pub partition: i32,
    pub committed_offset: Option<i64>,
    pub end_offset: Option<i64>,
    /// The offsets still to read. Those that retention has deleted do not count.
    pub lag: Option<i64>,
    /// The age of the next record to read.
    pub lag_ms: Option<i64>,
    pub member_id: Option<String>,
}

/// One topic's partitions, by index.
type Rows = BTreeMap<i32, Progress>;

#[derive(Serialize)]
pub struct Summary {
    #[serde(flatten)]
    pub listed: ListedGroup,
    /// `None` unless it is known for each of the group's partitions.
    pub lag: Option<i64>,
}

fn next_to_read(committed: Offset, stored: &Range<Offset>) -> Offset {
    committed.max(stored.start).min(stored.end)
}

/// Every group, with its lag in those of `topics` that it has offsets for.
pub fn list(cluster: &mut Cluster, topics: &[Topic]) -> Result<Vec<Summary>, ClientError> {
    let groups = cluster.groups()?;
    let committed = cluster.committed_of_all(&groups);
    let names = BTreeSet::from_iter(committed.iter().flatten().flat_map(BTreeMap::keys));
    let read = Vec::from_iter(topics.iter().filter(|it| names.contains(&it.name)));
    let existing = BTreeSet::from_iter(read.iter().map(|it| &it.name));
    // The ends are read after the commits, so that no group is ahead of them.
    let [starts, ends] =
        [OffsetSpec::Start, OffsetSpec::End].map(|it| cluster.all_offsets(&read, it));
    let mut summaries = Vec::new();
    let share_lags = cluster.share_lags(&groups);
    for ((listed, committed), share_lag) in groups.into_iter().zip(&committed).zip(share_lags) {
        let mut lags = Vec::new();
        for (topic, positions) in committed.iter().flatten().filter(|it| existing.contains(it.0)) {
            lags.extend(positions.iter().map(|(index, offset)| {
                let stored = *starts.get(topic)?.get(index)?..*ends.get(topic)?.get(index)?;
                Some(stored.end - next_to_read(*offset, &stored))
            }));
        }
        let lag = if committed.is_some() { lags.into_iter().sum() } else { share_lag };
        summaries.push(Summary { listed, lag });
    }
    Ok(summaries)
}

/// Of any group but a share group.
pub fn describe(
    cluster: &mut Cluster,
    group: Group,
    times: &mut RecordTimes,
) -> Result<Description, ClientError> {
    let mut topics = BTreeMap::<String, Rows>::new();
    for (topic, positions) in cluster.committed(&group.group)? {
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
        match measure(cluster, &topic, &mut rows, times) {
            // What a member was assigned, or has committed, need not exist.
            Err(error) if matches!(error, ClientError::UnknownTopic(_)) || is_unusable(&error) => {}
            outcome => outcome?,
        }
        let named = |(partition, row)| Progress { topic: topic.clone(), partition, ..row };
        partitions.extend(rows.into_iter().map(named));
    }
    let lag = partitions.iter().filter_map(|it| it.lag).sum();
    let lag_ms = partitions.iter().filter_map(|it| it.lag_ms).max().unwrap_or(0);
    Ok(Description { group, lag, lag_ms, partitions })
}

fn is_unusable(error: &ClientError) -> bool {
    use kafka_protocol::ResponseError::{InvalidTopicException, TopicAuthorizationFailed};
    matches!(error.code(), Some(InvalidTopicException | TopicAuthorizationFailed))
}

fn measure(
    cluster: &mut Cluster,
    name: &str,
    rows: &mut Rows,
    times: &mut RecordTimes,
) -> Result<(), ClientError> {
    let topic = cluster.topic(name)?;
    // A partition without a leader has no lag to show, but must not hide the others.
    let led: Vec<_> = rows.keys().copied().filter(|&index| topic.leader(index).is_ok()).collect();
    let mut unread = Vec::new();
    for (&partition, span) in led.iter().zip(Start::Beginning.locate(cluster, name, &led)?) {
        let row = rows.entry(partition).or_default();
        row.end_offset = Some(span.end.0);
        if let Some(committed) = row.committed_offset {
            let next = next_to_read(Offset(committed), &span);
            (row.lag, row.lag_ms) = (Some(span.end.0 - next.0), Some(0));
            unread.push(Cursor { partition, next, end: Some(span.end) });
        }
    }
    let now = Timestamp::now();
    for (partition, time) in times.first(cluster, topic, unread)? {
        // A record need not have a time, and a producer's clock may be ahead.
        rows.entry(partition).or_default().lag_ms = (time.0 >= 0).then(|| (now.0 - time.0).max(0));
    }
    Ok(())
}
