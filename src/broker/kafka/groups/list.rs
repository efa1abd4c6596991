//! ListGroups, of every kind, from every partition of the topic.

use std::collections::HashSet;

use kafka_protocol::messages::list_groups_response::ListedGroup;
use kafka_protocol::messages::{GroupId, ListGroupsRequest, ListGroupsResponse};
use kafka_protocol::protocol::StrBytes;

use crate::base::access::{Operation, Resource};
use crate::broker::group::Listing;
use crate::broker::kafka::codes::unavailable;
use crate::broker::state::{Caller, Core};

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
