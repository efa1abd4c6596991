//! DeleteGroups. Only an empty group can be deleted, and its offsets go with it.

use futures_util::future::join_all;
use kafka_protocol::messages::delete_groups_response::DeletableGroupResult;
use kafka_protocol::messages::{DeleteGroupsRequest, DeleteGroupsResponse, GroupId};

use super::allowed;
use crate::base::access::Operation;
use crate::broker::kafka::codes::error_code;
use crate::broker::kafka::rejection::once;
use crate::broker::state::{Caller, Core};

/// The deletions of one request that are under way at a time, and can share writes.
const AT_ONCE: usize = 256;

pub async fn delete_groups(
    core: &Core,
    who: &Caller,
    request: DeleteGroupsRequest,
) -> DeleteGroupsResponse {
    let ids: Vec<_> = once(request.groups_names, Clone::clone).collect();
    let delete = async |id: &GroupId| {
        let answer = async {
            let group = allowed(core, who, Operation::Delete, id)?;
            group.call(|groups, id, context| groups.delete(id, context)).await
        };
        DeletableGroupResult::default()
            .with_group_id(id.clone())
            .with_error_code(error_code(&answer.await))
    };
    let mut results = Vec::new();
    for ids in ids.chunks(AT_ONCE) {
        results.extend(join_all(ids.iter().map(&delete)).await);
    }
    DeleteGroupsResponse::default().with_results(results)
}
