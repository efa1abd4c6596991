//! Moving the offsets of a group that has no members: first the plan, and then the change.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::start::Start;
use crate::base::types::Offset;
use crate::tools::client::{ClientError, Cluster, Group, OffsetSpec, Positions};

type Result<T> = std::result::Result<T, ClientError>;

#[derive(Clone)]
pub struct Choice {
    pub topic: String,
    /// `None` for all of them.
    pub partitions: Option<Vec<i32>>,
}

#[derive(Serialize, Deserialize)]
pub struct Move {
    pub topic: String,
    pub partition: i32,
    pub previous_offset: Option<i64>,
    pub offset: i64,
    #[serde(skip)]
    pub log_start: i64,
    #[serde(skip)]
    pub topic_id: Option<Uuid>,
}

pub fn check_inactive(cluster: &mut Cluster, id: &str) -> Result<Group> {
    let group = cluster.group(id)?;
    if group.members.is_empty() { Ok(group) } else { Err(ClientError::ActiveGroup(id.to_owned())) }
}

/// A group that does not exist yet becomes a consumer group.
fn is_shared(cluster: &mut Cluster, group: &str, may_be_new: bool) -> Result<bool> {
    match check_inactive(cluster, group) {
        Err(ClientError::UnknownGroup(_)) if may_be_new => Ok(false),
        found => Ok(found?.is_shared()),
    }
}

/// With no choices, for every topic in which the group has an offset.
pub fn plan(
    cluster: &mut Cluster,
    group: &str,
    to: Start,
    choices: &[Choice],
) -> Result<Vec<Move>> {
    let committed: BTreeMap<String, Positions> =
        match is_shared(cluster, group, !choices.is_empty())? {
            true => (cluster.share_offsets(group, None)?.into_iter())
                .map(|(topic, all)| {
                    (topic, all.into_iter().map(|(index, it)| (index, it.0)).collect())
                })
                .collect(),
            false => cluster.committed(group)?,
        };
    let whole = |topic: &String| Choice { topic: topic.clone(), partitions: None };
    let implied = committed.keys().map(whole).filter(|_| choices.is_empty());
    let mut moves = BTreeMap::new();
    for Choice { topic: name, partitions } in choices.iter().cloned().chain(implied) {
        let topic = match cluster.topic(&name) {
            Err(ClientError::UnknownTopic(_)) if choices.is_empty() => continue,
            topic => topic?,
        };
        let partitions = partitions.unwrap_or_else(|| topic.indexes().collect());
        let starts = cluster.offsets(&name, &partitions, OffsetSpec::Start)?;
        let spans = to.locate(cluster, &name, &partitions)?;
        for ((&partition, span), start) in partitions.iter().zip(spans).zip(starts) {
            let step = Move {
                topic: name.clone(),
                partition,
                previous_offset: committed.get(&name).and_then(|it| Some(it.get(&partition)?.0)),
                offset: span.start.0,
                log_start: start.unwrap_or_default().0,
                topic_id: topic.id,
            };
            moves.insert((name.clone(), partition), step);
        }
    }
    Ok(moves.into_values().collect())
}

pub fn apply(cluster: &mut Cluster, group: &str, moves: &[Move]) -> Result<()> {
    let mut targets = BTreeMap::<String, Positions>::new();
    for it in moves {
        targets.entry(it.topic.clone()).or_default().insert(it.partition, Offset(it.offset));
    }
    match is_shared(cluster, group, true)? {
        true => cluster.reset_share_group(group, &targets),
        false => cluster.reset_group(group, &targets),
    }
}
