//! ConsumerGroupHeartbeat: joining, staying in and leaving a group that the broker assigns for.

use std::time::Duration;

use kafka_protocol::messages::consumer_group_heartbeat_response::{Assignment, TopicPartitions};
use kafka_protocol::messages::{
    ConsumerGroupHeartbeatRequest, ConsumerGroupHeartbeatResponse, TopicName,
};
use kafka_protocol::protocol::StrBytes;
use uuid::Uuid;

use super::{Allowed, allowed, owned};
use crate::base::access::{Operation, Resource};
use crate::base::types::{PartitionId, TopicId};
use crate::broker::connection::Connection;
use crate::broker::group::Answer;
use crate::broker::group::consumer::{
    Assignor, Epoch, GroupError, Heartbeat, Partitions, by_topic,
};

const FIRST_VERSION_WITH_OWN_IDS: i16 = 1;
/// The ids must fit in the strings of the older APIs too.
const MAX_ID_BYTES: usize = i16::MAX as usize;

pub async fn consumer_heartbeat(
    connection: &Connection,
    request: ConsumerGroupHeartbeatRequest,
    client_id: &str,
    version: i16,
) -> ConsumerGroupHeartbeatResponse {
    let response = ConsumerGroupHeartbeatResponse::default();
    let refuse = |refusal: GroupError| {
        super::log_limit(&connection.core, &request.group_id, Some(refusal.code()));
        let message = Some(StrBytes::from_string(refusal.to_string()));
        response.clone().with_error_code(refusal.code().code()).with_error_message(message)
    };
    let names = request.subscribed_topic_names.as_ref();
    let group = match subscribing(connection, &request.group_id, names) {
        Ok(group) => group,
        Err(error) => return response.with_error_code(error.code()),
    };
    let beat = match parse(&request, version) {
        Ok(beat) => Heartbeat {
            must_not_mix: super::has_old_nodes(&connection.core),
            client_id: client_id.into(),
            client_host: connection.client_host(),
            ..beat
        },
        Err(refusal) => return refuse(refusal),
    };
    let member_id = StrBytes::from_string(beat.member_id.clone());
    let called =
        group.call(move |groups, id, context| Ok(groups.consumer_heartbeat(id, &beat, context)));
    let outcome = match called.await {
        Ok(Ok(outcome)) => outcome,
        Ok(Err(refusal)) => return refuse(refusal),
        Err(code) => return response.with_error_code(code.code()),
    };
    let routes = connection.core.node().routes.load();
    let own = routes.access.groups.get(request.group_id.as_str());
    let settings = connection.core.broker.settings.groups.with_own(own);
    let (interval, session) =
        (settings.consumer_heartbeat_interval, settings.consumer_session_timeout);
    response
        .with_member_id(Some(member_id))
        .with_member_epoch(outcome.epoch.0)
        .with_heartbeat_interval_ms(interval_ms(outcome.epoch, interval, session))
        .with_assignment(outcome.assignment.as_ref().map(|it| assignment(connection, it)))
}

/// The group, if the caller may read it, and may describe the topics that it subscribes to.
pub(in crate::broker::kafka) fn subscribing<'a>(
    connection: &'a Connection,
    id: &'a str,
    topics: Option<&Vec<TopicName>>,
) -> Answer<Allowed<'a>> {
    let who = connection.who();
    let group = allowed(&connection.core, who, Operation::Read, id)?;
    let mut topics = topics.into_iter().flatten();
    topics
        .try_for_each(|name| who.check(Operation::Describe, Resource::Topic(name)))
        .map(|()| group)
}

/// The time until the next heartbeat of a member in `epoch`, which is 0 if it has left.
pub fn interval_ms(epoch: Epoch, interval: Duration, session: Duration) -> i32 {
    if epoch < Epoch::JOIN { 0 } else { interval.min(session / 2).as_millis() as i32 }
}

fn parse(request: &ConsumerGroupHeartbeatRequest, version: i16) -> Result<Heartbeat, GroupError> {
    check(request, version).map_err(GroupError::InvalidRequest)?;
    let assignor = |name: String| Assignor::named(&name).ok_or(GroupError::UnknownAssignor(name));
    let names = request.subscribed_topic_names.as_ref();
    let partitions = request.topic_partitions.as_ref().map(|topics| {
        let ids = topics.iter().flat_map(|owned| {
            let topic = TopicId(owned.topic_id);
            owned.partitions.iter().map(move |&index| PartitionId { topic, index: index as u32 })
        });
        ids.collect()
    });
    Ok(Heartbeat {
        member_id: match request.member_id.as_str() {
            "" => Uuid::new_v4().to_string(),
            id => id.to_owned(),
        },
        epoch: Epoch(request.member_epoch),
        instance_id: owned(&request.instance_id),
        rack_id: owned(&request.rack_id),
        rebalance_timeout_ms: request.rebalance_timeout_ms.try_into().ok(),
        names: names.map(|names| names.iter().map(|name| name.to_string()).collect()),
        pattern: owned(&request.subscribed_topic_regex),
        assignor: owned(&request.server_assignor).map(assignor).transpose()?,
        owned: partitions,
        ..Heartbeat::default()
    })
}

fn check(request: &ConsumerGroupHeartbeatRequest, version: i16) -> Result<(), &'static str> {
    let epoch = Epoch(request.member_epoch);
    let joins = epoch == Epoch::JOIN;
    let may_lack_id = joins && version < FIRST_VERSION_WITH_OWN_IDS;
    let member_id = Some(&request.member_id).filter(|id| !(may_lack_id && id.is_empty()));
    let (instance_id, rack_id) = (request.instance_id.as_ref(), request.rack_id.as_ref());
    let subscribes =
        request.subscribed_topic_names.is_some() || request.subscribed_topic_regex.is_some();

    let ids = [Some(&request.group_id.0), member_id, instance_id, rack_id];
    check_member(ids, epoch, instance_id.is_some(), request.rebalance_timeout_ms)?;
    if joins && !request.topic_partitions.as_ref().is_some_and(Vec::is_empty) {
        Err("a member that joins must give an empty list of partitions")
    } else if joins && !subscribes {
        Err("a member that joins must give topic names or a regular expression")
    } else {
        Ok(())
    }
}

/// The rules that a Streams member has too. `ids` are those of the group, the member, its instance
/// and its rack.
pub fn check_member(
    ids: [Option<&StrBytes>; 4],
    epoch: Epoch,
    is_static: bool,
    rebalance_timeout_ms: i32,
) -> Result<(), &'static str> {
    if ids.into_iter().flatten().any(|id| id.trim().is_empty() || id.len() > MAX_ID_BYTES) {
        Err("a group, member, instance or rack id must have from 1 to 32,767 bytes, not all blank")
    } else if epoch < Epoch::AWAY {
        Err("the member epoch must be at least -2")
    } else if epoch == Epoch::AWAY && !is_static {
        Err("only a member with an instance id can leave with epoch -2; use -1")
    } else if epoch == Epoch::JOIN && rebalance_timeout_ms < 0 {
        Err("a member that joins must give its rebalance time-out")
    } else {
        Ok(())
    }
}

fn assignment(connection: &Connection, partitions: &Partitions) -> Assignment {
    let topic =
        |(id, indexes)| TopicPartitions::default().with_topic_id(id).with_partitions(indexes);
    let topics = shown_partitions(connection, partitions).into_iter().map(topic);
    Assignment::default().with_topic_partitions(topics.collect())
}

/// A regular expression may match topics that the member is not to know of.
pub fn shown_partitions(connection: &Connection, partitions: &Partitions) -> Vec<(Uuid, Vec<i32>)> {
    let routes = connection.core.node().routes.load();
    let is_shown =
        |topic: TopicId| routes.by_id(topic).is_none_or(|it| connection.who().sees(&it.name));
    let shown = by_topic(partitions).into_iter().filter(|(topic, _)| is_shown(*topic));
    shown
        .map(|(topic, indexes)| (topic.0, indexes.into_iter().map(|it| it as i32).collect()))
        .collect()
}
