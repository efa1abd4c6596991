//! The range assignor: each topic is split into consecutive runs, one for each of its subscribers.
//!
//! Topics with the same subscribers and size are split alike, so a member can join them by key.

use std::collections::BTreeMap;

use super::{Partitions, Subscriber, TopicSizes};
use crate::base::types::PartitionId;

pub fn assign(subscriptions: &[TopicSizes], members: &[Subscriber]) -> Vec<Partitions> {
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
