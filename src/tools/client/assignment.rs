//! What a classic group's members tell each other, and how its leader shares out the partitions.
//!
//! The bytes come from other clients, so they are decoded as carefully as a request.

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;
use kafka_protocol::messages::consumer_protocol_assignment::TopicPartition;
use kafka_protocol::messages::{ConsumerProtocolAssignment, ConsumerProtocolSubscription};
use kafka_protocol::protocol::Encodable;

use super::cluster::topic_name;
use crate::wire::protocol::guard::decode_versioned;

/// The protocol type of groups whose members exchange these messages.
pub const CONSUMER: &str = "consumer";
/// In order of preference.
pub const ASSIGNORS: [&str; 3] = [RANGE, "roundrobin", COOPERATIVE];
const RANGE: &str = "range";
const COOPERATIVE: &str = "cooperative-sticky";
/// The first version whose subscription says which partitions its member still holds.
const VERSION: i16 = 1;

/// Partitions by topic.
pub type Partitions = BTreeMap<String, Vec<i32>>;

#[derive(Default)]
pub struct Subscription {
    pub topics: BTreeSet<String>,
    /// What a cooperative member goes on reading during the rebalance.
    owned: BTreeSet<(String, i32)>,
}

impl Subscription {
    pub fn encode(topic: &str) -> Bytes {
        encode(&ConsumerProtocolSubscription::default().with_topics(vec![topic.to_owned().into()]))
    }

    /// One that cannot be read asks for nothing.
    pub fn decode(bytes: Bytes) -> Subscription {
        let read: ConsumerProtocolSubscription = decode_versioned(&bytes).unwrap_or_default();
        let owned = (read.owned_partitions.iter())
            .flat_map(|it| it.partitions.iter().map(|&index| (it.topic.to_string(), index)));
        let topics = read.topics.iter().map(ToString::to_string).collect();
        Subscription { topics, owned: owned.collect() }
    }
}

pub fn encode_assignment(partitions: Partitions) -> Bytes {
    let topics = partitions.into_iter().map(|(topic, indexes)| {
        TopicPartition::default().with_topic(topic_name(&topic)).with_partitions(indexes)
    });
    encode(&ConsumerProtocolAssignment::default().with_assigned_partitions(topics.collect()))
}

/// One that cannot be read gives nothing.
pub fn decode_assignment(bytes: Bytes) -> Partitions {
    let read: ConsumerProtocolAssignment = decode_versioned(&bytes).unwrap_or_default();
    let mut partitions = Partitions::new();
    for topic in read.assigned_partitions {
        let indexes = partitions.entry(topic.topic.to_string()).or_default();
        indexes.extend(topic.partitions);
        indexes.sort_unstable();
        indexes.dedup();
    }
    partitions
}

/// Each member's share, in the order of `members`. `counts` has each topic's number of partitions.
pub fn assign(
    assignor: &str,
    members: &[Subscription],
    counts: &BTreeMap<String, i32>,
) -> Vec<Partitions> {
    let mut shares = vec![Partitions::new(); members.len()];
    let mut turn = 0;
    for (topic, &count) in counts {
        let subscribers: Vec<_> =
            (0..members.len()).filter(|&at| members[at].topics.contains(topic)).collect();
        for index in (0..count).filter(|_| !subscribers.is_empty()) {
            let owner = match assignor {
                RANGE => subscribers[index as usize * subscribers.len() / count as usize],
                _ => subscribers[turn % subscribers.len()],
            };
            turn += 1;
            // Its holder gives it up and rejoins, and the next round hands it over.
            let key = (topic.clone(), index);
            let is_held_elsewhere = assignor == COOPERATIVE
                && !members[owner].owned.contains(&key)
                && members.iter().any(|member| member.owned.contains(&key));
            if !is_held_elsewhere {
                shares[owner].entry(key.0).or_default().push(index);
            }
        }
    }
    shares
}

fn encode(message: &impl Encodable) -> Bytes {
    let mut bytes = VERSION.to_be_bytes().to_vec();
    message.encode(&mut bytes, VERSION).expect("the names of topics that exist are short");
    bytes.into()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shares_of_t(assignor: &str, members: &[Subscription]) -> Vec<Vec<i32>> {
        let shares = assign(assignor, members, &[("t".to_owned(), 5)].into());
        shares.into_iter().map(|mut share| share.remove("t").unwrap_or_default()).collect()
    }

    fn reader_of(topic: &str) -> Subscription {
        Subscription::decode(Subscription::encode(topic))
    }

    #[test]
    fn partitions_go_only_to_members_that_ask_for_their_topic() {
        let members = ["t", "other", "t"].map(reader_of);
        assert_eq!(shares_of_t(RANGE, &members), [vec![0, 1, 2], vec![], vec![3, 4]]);
        assert_eq!(shares_of_t("roundrobin", &members), [vec![0, 2, 4], vec![], vec![1, 3]]);
    }

    #[test]
    fn a_cooperative_member_gives_a_partition_up_before_another_gets_it() {
        let mut members = ["t", "t"].map(reader_of);
        members[0].owned = [0, 1].map(|index| ("t".to_owned(), index)).into();
        assert_eq!(shares_of_t(COOPERATIVE, &members), [vec![0, 2, 4], vec![3]]);
    }

    #[test]
    fn an_assignment_that_claims_two_billion_topics_gives_nothing() {
        assert!(decode_assignment(Bytes::from_static(b"\0\0\x7f\xff\xff\xff")).is_empty());
        assert!(decode_assignment(Bytes::new()).is_empty());
    }
}
