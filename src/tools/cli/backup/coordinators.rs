//! What the coordinators knew at the snapshot point, read from their topics.
//!
//! A transaction whose commit was decided by then has all its records before that point, and
//! perhaps only some of its markers. The backup commits it everywhere, with its offsets, and aborts
//! any other.

use std::collections::BTreeMap;

use anyhow::{Context, Result};

use super::share_groups::ShareGroups;
use crate::base::record::{Batch, Marker, Outcome, Serial};
use crate::base::types::{Offset, PartitionId, ProducerId, TopicId};
use crate::broker::coordinator::codec::{Decoder, Stored};
use crate::broker::group::{self, Committed, GroupId, TopicPartition};
use crate::broker::transaction::{self, Phase, State, TransactionalId};
use crate::tools::offline::Commits;

type OffsetKey = (GroupId, TopicPartition);

#[derive(Default)]
pub struct Coordinators {
    pub share_groups: ShareGroups,
    committing: BTreeMap<TransactionalId, State>,
    offsets: BTreeMap<OffsetKey, Committed>,
    /// Each with the offset of its record, since the later of two wins.
    pending: BTreeMap<(OffsetKey, ProducerId), (Offset, Serial, Committed)>,
}

fn records<R: Stored>(batch: &Batch) -> Result<Vec<(Offset, R)>> {
    let mut all = Vec::new();
    for record in if batch.header.is_control() { Vec::new() } else { batch.records()? } {
        let key = Decoder(record.key.as_deref().unwrap_or_default());
        let decoded = R::decode(key, record.value.as_deref().map(Decoder));
        all.push((record.offset, decoded.context("a record of an internal topic cannot be read")?));
    }
    Ok(all)
}

impl Coordinators {
    pub fn take_transactions(&mut self, batch: &Batch) -> Result<()> {
        for (_, transaction::Record(id, state)) in records(batch)? {
            match state.filter(|it| matches!(it.phase, Phase::Ending(Outcome::Commit, _))) {
                Some(state) => self.committing.insert(id, state),
                None => self.committing.remove(&id),
            };
        }
        Ok(())
    }

    pub fn take_offsets(&mut self, batch: &Batch) -> Result<()> {
        for (at, record) in records(batch)? {
            match record {
                group::Record::Offset { group, partition, committed } => {
                    match committed {
                        Some(it) => self.offsets.insert((group, partition), it),
                        None => self.offsets.remove(&(group, partition)),
                    };
                }
                group::Record::Pending { group, partition, producer, offset } => {
                    let key = ((group, partition), producer);
                    match offset {
                        Some((serial, it)) => self.pending.insert(key, (at, serial, it)),
                        None => self.pending.remove(&key),
                    };
                }
                group::Record::Classic { .. }
                | group::Record::Consumer { .. }
                | group::Record::Topology { .. } => {}
                group::Record::Share { group, change } => self.share_groups.take(group, change),
            }
        }
        Ok(())
    }

    fn decided(&self, producer: ProducerId) -> Option<(Marker, &State)> {
        self.committing.values().find_map(|state| match state.phase {
            Phase::Ending(outcome, marking) if marking.id == producer => {
                Some((Marker { producer: marking, serial: state.serial, outcome }, state))
            }
            _ => None,
        })
    }

    /// The marker that commits the producer's open transaction in a partition, if one is due.
    pub fn commit_marker(&self, producer: ProducerId, partition: PartitionId) -> Option<Marker> {
        self.decided(producer).filter(|(_, it)| it.partitions.contains(&partition)).map(|it| it.0)
    }

    /// Each group's offsets, apart from those of an earlier topic of the same name.
    pub fn commits(&self, exists: impl Fn(TopicId) -> bool) -> Commits {
        let is_decided =
            |producer, serial| self.decided(producer).is_some_and(|it| it.0.serial == serial);
        let mut decided = Vec::from_iter(&self.pending);
        decided.retain(|((_, producer), (_, serial, _))| is_decided(*producer, *serial));
        decided.sort_by_key(|(_, (at, ..))| *at);
        let decided = decided.into_iter().map(|((key, _), (.., committed))| (key, committed));
        let mut commits = Commits::new();
        for ((group, partition), it) in self.offsets.iter().chain(decided) {
            if exists(it.topic_id) {
                let offsets = commits.entry(group.to_string()).or_default();
                offsets.insert(partition.clone(), (it.offset, it.metadata.clone()));
            }
        }
        commits
    }
}
