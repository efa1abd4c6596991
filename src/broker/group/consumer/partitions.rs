//! Sets of partitions, and what an assignor needs to divide them.

use std::collections::{BTreeMap, BTreeSet};

use crate::base::types::{PartitionId, TopicId};

pub type Partitions = BTreeSet<PartitionId>;

/// The partitions' indexes, in order, for each topic.
pub fn by_topic(partitions: &Partitions) -> BTreeMap<TopicId, Vec<u32>> {
    let mut topics = BTreeMap::<_, Vec<_>>::new();
    for id in partitions {
        topics.entry(id.topic).or_default().push(id.index);
    }
    topics
}

/// Topics, each with its number of partitions.
pub type TopicSizes = BTreeMap<TopicId, u32>;

/// A member, as an assignor sees it.
pub struct Subscriber<'a> {
    /// Its place in the list of the group's distinct subscriptions.
    pub subscription: usize,
    /// Its share of the last assignment.
    pub previous: &'a Partitions,
}
