//! The assignors, which decide who should own each partition.
//!
//! Each gives every partition of every subscribed topic to exactly one of its subscribers, and the
//! same input always gives the same result.

#[cfg(test)]
mod tests;
mod uniform;

use std::collections::BTreeMap;

use super::partitions::{Partitions, Subscriber, TopicSizes};
use crate::base::types::PartitionId;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Assignor {
    #[default]
    Uniform,
    Range,
}

impl Assignor {
    pub fn named(name: &str) -> Option<Assignor> {
        [Assignor::Uniform, Assignor::Range].into_iter().find(|assignor| assignor.name() == name)
    }

    pub fn name(self) -> &'static str {
        match self {
            Assignor::Uniform => "uniform",
            Assignor::Range => "range",
        }
    }

    /// Each member's share, in the members' order.
    pub fn assign(self, subscriptions: &[TopicSizes], members: &[Subscriber]) -> Vec<Partitions> {
        match self {
            Assignor::Uniform => uniform::assign(subscriptions, members),
            Assignor::Range => assign_ranges(subscriptions, members),
        }
    }
}

/// Splits each topic into consecutive runs, one for each of its subscribers. Topics with the same
/// subscribers and size are split alike, so a member can join them by key.
fn assign_ranges(subscriptions: &[TopicSizes], members: &[Subscriber]) -> Vec<Partitions> {
    let mut subscribers = BTreeMap::<_, Vec<usize>>::new();
    for (place, member) in members.iter().enumerate() {
        for (&topic, &count) in &subscriptions[member.subscription] {
            let places = subscribers.entry((topic, count)).or_default();
            if places.len() < count as usize {
                places.push(place);
            }
        }
    }
    let mut shares = vec![Partitions::new(); members.len()];
    for ((topic, count), places) in subscribers {
        let mut unassigned = (0..count).map(|index| PartitionId { topic, index });
        for (served, &place) in places.iter().enumerate() {
            let run = unassigned.len().div_ceil(places.len() - served);
            shares[place].extend(unassigned.by_ref().take(run));
        }
    }
    shares
}
