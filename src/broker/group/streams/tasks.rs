//! Tasks, and how they stand in for partitions.
//!
//! A task's topic id holds its role and its subtopology's place. That is a part of the stored
//! format.

use std::collections::BTreeMap;

use uuid::Uuid;

use super::Topology;
use crate::base::types::{PartitionId, TopicId};
use crate::broker::group::consumer::{Partitions, by_topic};

/// Partitions by the id of their subtopology, as clients name tasks.
pub type TaskLists = Vec<(String, Vec<i32>)>;

/// A changelog offset for each task, by its subtopology's id and its partition.
pub type TaskOffsets = BTreeMap<(String, i32), i64>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Active = 0,
    Standby = 1,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Assignment {
    pub active: TaskLists,
    pub standby: TaskLists,
}

pub fn task(role: Role, place: usize, index: u32) -> PartitionId {
    PartitionId { topic: TopicId(Uuid::from_u64_pair(role as u64, place as u64)), index }
}

/// A task's role, and its subtopology's place.
pub fn parts_of(topic: TopicId) -> (Role, usize) {
    let (role, place) = topic.0.as_u64_pair();
    (if role == Role::Active as u64 { Role::Active } else { Role::Standby }, place as usize)
}

pub fn in_role(role: Role, id: &PartitionId) -> PartitionId {
    task(role, parts_of(id.topic).1, id.index)
}

impl Assignment {
    pub fn of(tasks: &Partitions, topology: &Topology) -> Assignment {
        let mut assignment = Assignment::default();
        for (topic, indexes) in by_topic(tasks) {
            let (role, place) = parts_of(topic);
            let Some(part) = topology.parts.get(place) else { continue };
            let lists =
                if role == Role::Active { &mut assignment.active } else { &mut assignment.standby };
            lists.push((part.id.clone(), indexes.into_iter().map(|it| it as i32).collect()));
        }
        assignment
    }

    /// `None` if it names a subtopology that does not exist.
    pub fn tasks(&self, topology: &Topology) -> Option<Partitions> {
        let mut tasks = Partitions::new();
        for (role, lists) in [(Role::Active, &self.active), (Role::Standby, &self.standby)] {
            for (id, indexes) in lists {
                let place = topology.place_of(id)?;
                tasks.extend(indexes.iter().map(|index| task(role, place, *index as u32)));
            }
        }
        Some(tasks)
    }
}
