//! DescribeGroups, for classic groups, and ListGroups, for groups of every kind.

use std::collections::HashSet;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::describe_groups_response::{DescribedGroup, DescribedGroupMember};
use kafka_protocol::messages::list_groups_response::ListedGroup;
use kafka_protocol::messages::{
    DescribeGroupsRequest, DescribeGroupsResponse, GroupId, ListGroupsRequest, ListGroupsResponse,
};
use kafka_protocol::protocol::StrBytes;

use super::allowed;
use crate::base::access::{Operation, Resource};
use crate::broker::group::Listing;
use crate::broker::group::classic::{Description, MemberDescription};
use crate::broker::kafka::codes::unavailable;
use crate::broker::kafka::rejection::once;
use crate::broker::state::{Caller, Core};

const FIRST_VERSION_WITH_NOT_FOUND: i16 = 6;

pub async fn describe_groups(
    core: &Core,
    who: &Caller,
    request: DescribeGroupsRequest,
    version: i16,
) -> DescribeGroupsResponse {
    let mut described = Vec::new();
    for id in once(request.groups, Clone::clone) {
        let found = async {
            let group = allowed(core, who, Operation::Describe, &id)?;
            group.call(|groups, id, _| Ok(groups.describe_classic(id))).await
        };
        let mut group = match found.await {
            Ok(Some(description)) => describe(description),
            Ok(None) => missing(version),
            Err(error) => DescribedGroup::default().with_error_code(error.code()),
        };
        if request.include_authorized_operations && group.error_code == 0 {
            group.authorized_operations = who.listed(Resource::Group(&id));
        }
        described.push(group.with_group_id(id));
    }
    DescribeGroupsResponse::default().with_groups(described)
}

fn missing(version: i16) -> DescribedGroup {
    let dead = DescribedGroup::default().with_group_state("Dead".into());
    if version < FIRST_VERSION_WITH_NOT_FOUND {
        return dead;
    }
    dead.with_error_code(ResponseError::GroupIdNotFound.code())
        .with_error_message(Some("no classic group has this id; list the groups".into()))
}

fn describe(description: Description) -> DescribedGroup {
    let member = |member: MemberDescription| {
        DescribedGroupMember::default()
            .with_member_id(member.identity.member_id.into())
            .with_group_instance_id(member.identity.instance_id.map(Into::into))
            .with_client_id(member.client_id.into())
            .with_client_host(member.client_host.into())
            .with_member_metadata(member.metadata)
            .with_member_assignment(member.assignment)
    };
    DescribedGroup::default()
        .with_group_state(description.state.into())
        .with_protocol_type(description.protocol_type.into())
        .with_protocol_data(description.protocol.into())
        .with_members(description.members.into_iter().map(member).collect())
}

pub async fn list_groups(
    core: &Core,
    who: &Caller,
    request: ListGroupsRequest,
) -> ListGroupsResponse {
    let response = ListGroupsResponse::default();
    let mut groups = match core.broker.groups.call_all(|groups, _| groups.list()).await {
        Ok(lists) => lists.concat(),
        Err(cause) => return response.with_error_code(unavailable(core, cause).code()),
    };
    let (has_state, has_kind) = (filter(&request.states_filter), filter(&request.types_filter));
    groups.retain(|group| has_state(group.state) && has_kind(group.kind));
    if !who.may(Operation::Describe, Resource::Cluster) {
        groups.retain(|group| who.may(Operation::Describe, Resource::Group(&group.id)));
    }
    groups.sort_unstable_by(|a, b| a.id.cmp(&b.id));
    let list = |group: Listing| {
        ListedGroup::default()
            .with_group_id(GroupId(group.id.to_string().into()))
            .with_protocol_type(group.protocol_type.into())
            .with_group_state(group.state.into())
            .with_group_type(group.kind.into())
    };
    response.with_groups(groups.into_iter().map(list).collect())
}

/// An empty filter lets everything pass, and case does not count.
fn filter(words: &[StrBytes]) -> impl Fn(&str) -> bool + use<> {
    let words: HashSet<_> = words.iter().map(|word| word.trim().to_ascii_lowercase()).collect();
    move |word| words.is_empty() || words.contains(&word.to_ascii_lowercase())
}
