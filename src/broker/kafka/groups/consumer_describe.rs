//! ConsumerGroupDescribe. Clients ask this first, and DescribeGroups if the group is not found.

use std::collections::BTreeSet;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::consumer_group_describe_response::{
    Assignment, DescribedGroup, Member, TopicPartitions,
};
use kafka_protocol::messages::{
    ConsumerGroupDescribeRequest, ConsumerGroupDescribeResponse, TopicName,
};
use kafka_protocol::protocol::StrBytes;

use super::allowed;
use crate::base::access::{Operation, Resource};
use crate::broker::group::Groups;
use crate::broker::group::consumer::{Description, GroupError, Partitions, by_topic};
use crate::broker::kafka::rejection::once;
use crate::broker::state::{Caller, Core};
use crate::runtime::shard::Routes;

pub(super) const HIDDEN_TOPIC: &str =
    "the group reads a topic that no ACL lets you describe; ask for one";

pub async fn consumer_describe(
    core: &Core,
    who: &Caller,
    request: ConsumerGroupDescribeRequest,
) -> ConsumerGroupDescribeResponse {
    let mut groups = Vec::new();
    for id in once(&request.group_ids, |id| *id) {
        let mut group = match find_group(core, who, id, Groups::describe_consumers).await {
            Ok(group) => describe(group, &core.node().routes.load()),
            Err((error, message)) => {
                DescribedGroup::default().with_error_code(error.code()).with_error_message(message)
            }
        };
        if request.include_authorized_operations && group.error_code == 0 {
            group.authorized_operations = who.listed(Resource::Group(id));
        }
        groups.push(group.with_group_id(id.clone()));
    }
    ConsumerGroupDescribeResponse::default().with_groups(groups)
}

/// What `describe` says of a group, if the caller may know it.
pub async fn find_group(
    core: &Core,
    who: &Caller,
    id: &str,
    describe: fn(&Groups, &str) -> Result<Description, GroupError>,
) -> Result<Description, (ResponseError, Option<StrBytes>)> {
    let found = match allowed(core, who, Operation::Describe, id) {
        Ok(_) if id.is_empty() => Err(ResponseError::InvalidGroupId),
        Ok(group) => group.call(move |groups, id, _| Ok(describe(groups, id))).await,
        Err(error) => Err(error),
    };
    let group = found.map_err(|error| (error, None))?;
    let group = group.map_err(|refusal| (refusal.code(), Some(refusal.to_string().into())))?;
    let checked = check_topics(who, &group, &core.node().routes.load());
    checked.map(|()| group).map_err(|error| (error, Some(HIDDEN_TOPIC.into())))
}

/// The caller must be allowed to describe every topic that a member has, or is to get.
fn check_topics(who: &Caller, group: &Description, routes: &Routes) -> Result<(), ResponseError> {
    let ids = group.members.values().flat_map(|it| it.assigned.iter().chain(&it.target));
    let topics: BTreeSet<_> = ids.map(|id| id.topic).collect();
    let mut existing = topics.into_iter().filter_map(|topic| routes.by_id(topic));
    existing.try_for_each(|it| who.check(Operation::Describe, Resource::Topic(&it.name)))
}

fn describe(group: Description, routes: &Routes) -> DescribedGroup {
    let members = group.members.into_iter().map(|(id, member)| {
        let names = member.subscription.names.into_iter().map(|name| TopicName(name.into()));
        Member::default()
            .with_member_id(id.into())
            .with_instance_id(member.instance_id.map(StrBytes::from))
            .with_rack_id(member.rack_id.map(StrBytes::from))
            .with_member_epoch(member.epoch.0)
            .with_client_id(member.client_id.into())
            .with_client_host(member.client_host.into())
            .with_subscribed_topic_names(names.collect())
            .with_subscribed_topic_regex(Some(member.subscription.pattern.into()))
            .with_assignment(assignment(&member.assigned, routes))
            .with_target_assignment(assignment(&member.target, routes))
            .with_member_type(i8::from(!member.kind.is_classic()))
    });
    DescribedGroup::default()
        .with_group_state(group.state.into())
        .with_group_epoch(group.epochs.group.0)
        .with_assignment_epoch(group.epochs.assignment.0)
        .with_assignor_name(group.assignor.name().into())
        .with_members(members.collect())
}

fn assignment(partitions: &Partitions, routes: &Routes) -> Assignment {
    let topics = named_partitions(partitions, routes).map(|(id, name, indexes)| {
        TopicPartitions::default().with_topic_id(id).with_topic_name(name).with_partitions(indexes)
    });
    Assignment::default().with_topic_partitions(topics.collect())
}

/// Leaves deleted topics out.
pub fn named_partitions(
    partitions: &Partitions,
    routes: &Routes,
) -> impl Iterator<Item = (uuid::Uuid, TopicName, Vec<i32>)> {
    by_topic(partitions).into_iter().filter_map(|(topic, indexes)| {
        let name = TopicName(routes.by_id(topic)?.name.to_string().into());
        Some((topic.0, name, indexes.into_iter().map(|index| index as i32).collect()))
    })
}
