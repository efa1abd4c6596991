//! Changing between the classic and the consumer protocol while a group has members.
//!
//! A classic group becomes a consumer group when the first member of the new kind joins, and a
//! classic one again when only classic members are left. Members keep their partitions, and a
//! generation is an epoch.

use std::collections::BTreeMap;

use bytes::{Buf, Bytes};
use kafka_protocol::messages::consumer_protocol_assignment::TopicPartition;
use kafka_protocol::messages::{
    ConsumerProtocolAssignment, ConsumerProtocolSubscription, TopicName,
};
use kafka_protocol::protocol::{Encodable, Message};

use super::subscription::Subscription;
use super::{ConsumerGroup, Epoch, GroupError, Kind, Member, Partitions, by_topic};
use crate::base::types::PartitionId;
use crate::broker::coordinator::Topics;
use crate::broker::group::classic::{CONSUMER, ClassicGroup, Profile, Protocol};
use crate::broker::group::{Config, Context, Group};
use crate::wire::protocol::guard;

/// A classic member with this profile, and the partitions that it says it owns. `None` if it is no
/// consumer.
pub fn member_of(profile: &Profile, topics: &dyn Topics) -> Option<(Member, Partitions)> {
    let read: ConsumerProtocolSubscription =
        guard::decode_versioned(&profile.protocols.first()?.metadata)?;
    let Profile { instance_id, client_id, client_host, session_timeout, protocols, .. } =
        profile.clone();
    let names = read.topics.iter().map(|name| name.to_string()).collect();
    let member = Member {
        kind: Kind::Classic { session_timeout, protocols },
        instance_id,
        rack_id: read.rack_id.map(|rack| rack.to_string()).filter(|rack| !rack.is_empty()),
        client_id,
        client_host,
        rebalance_timeout_ms: profile.rebalance_timeout.as_millis() as u32,
        subscription: Subscription { names, pattern: String::new() },
        ..Member::default()
    };
    let owned = read.owned_partitions.iter().map(|it| (&it.topic, &it.partitions));
    Some((member, existing(owned, topics)))
}

fn existing<'a>(
    listed: impl Iterator<Item = (&'a TopicName, &'a Vec<i32>)>,
    topics: &dyn Topics,
) -> Partitions {
    let known = listed.filter_map(|(name, indexes)| Some((topics.named(name)?, indexes)));
    let ids = known.flat_map(|(topic, indexes)| {
        let indexes =
            indexes.iter().map(|index| *index as u32).filter(move |it| *it < topic.partitions);
        indexes.map(move |index| PartitionId { topic: topic.id, index })
    });
    ids.collect()
}

/// An assignment, in the version of the subscription in `protocols`.
pub fn encode_assignment(
    partitions: &Partitions,
    protocols: &[Protocol],
    topics: &dyn Topics,
) -> Bytes {
    let version = protocols.first().and_then(|it| it.metadata.clone().try_get_i16().ok());
    let version = version.unwrap_or(0).clamp(0, ConsumerProtocolAssignment::VERSIONS.max);
    let listed = by_topic(partitions).into_iter().filter_map(|(topic, indexes)| {
        let name = TopicName(topics.name_of(topic)?.to_owned().into());
        let indexes = indexes.into_iter().map(|index| index as i32).collect();
        Some(TopicPartition::default().with_topic(name).with_partitions(indexes))
    });
    let assignment =
        ConsumerProtocolAssignment::default().with_assigned_partitions(listed.collect());
    let mut bytes = version.to_be_bytes().to_vec();
    assignment.encode(&mut bytes, version).expect("the names of topics that exist are short");
    bytes.into()
}

pub fn upgrade(
    id: &str,
    classic: &ClassicGroup,
    topics: &dyn Topics,
) -> Result<ConsumerGroup, GroupError> {
    let refusal = || GroupError::CannotUpgrade(id.into());
    let (generation, present) = classic.members_of_type(CONSUMER).ok_or_else(refusal)?;
    let (epoch, mut taken, mut owners) = (Epoch(generation), Partitions::new(), Vec::new());
    for (id, profile, assignment) in present {
        let (mut member, owned) = member_of(profile, topics).ok_or_else(refusal)?;
        // In the middle of a round a member has no assignment, and keeps what it owns.
        member.assigned = if assignment.is_empty() {
            owned.clone()
        } else {
            let read: ConsumerProtocolAssignment =
                guard::decode_versioned(assignment).ok_or_else(refusal)?;
            // Only its own assignor knows what to do with that.
            if read.user_data.is_some_and(|data| !data.is_empty()) {
                return Err(refusal());
            }
            existing(read.assigned_partitions.iter().map(|it| (&it.topic, &it.partitions)), topics)
        };
        member.assigned.retain(|id| taken.insert(*id));
        member.target = member.assigned.clone();
        owners.push((id.clone(), Member { epoch, previous_epoch: epoch, ..member }, owned));
    }
    let members = owners.into_iter().map(|(id, mut member, owned)| {
        // A cooperative member may not have given these up yet.
        member.revoking = owned.into_iter().filter(|id| taken.insert(*id)).collect();
        (id, member)
    });
    Ok(ConsumerGroup::of(id.into(), epoch, members.collect()))
}

/// Makes the group a classic one if all its members are. That waits until they are in one epoch,
/// since a member of another generation could not commit before it gives up its partitions.
pub fn downgrade(group: &mut Group, config: &Config, context: &mut Context) {
    let Group::Consumer(consumers) = &*group else { return };
    let Some(epoch) = consumers.members().values().next().map(|first| first.epoch) else { return };
    if !consumers.members().values().all(|it| it.kind.is_classic() && it.epoch == epoch) {
        return;
    }
    let mut members = BTreeMap::new();
    for (id, member) in consumers.members() {
        let Kind::Classic { session_timeout, protocols } = member.kind.clone() else { return };
        let assignment =
            encode_assignment(&member.held().copied().collect(), &protocols, context.topics);
        let profile = Profile {
            instance_id: member.instance_id.clone(),
            client_id: member.client_id.clone(),
            client_host: member.client_host.clone(),
            session_timeout,
            rebalance_timeout: std::time::Duration::from_millis(member.rebalance_timeout_ms.into()),
            protocols,
        };
        members.insert(id.clone(), (profile, assignment));
    }
    if let Some(mut classic) =
        ClassicGroup::of_consumers(consumers.id.clone(), epoch.0, members, context)
    {
        consumers.write_tombstones(context);
        classic.begin(config, context);
        *group = Group::Classic(classic);
    }
}
