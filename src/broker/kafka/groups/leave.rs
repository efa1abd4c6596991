//! LeaveGroup: a member leaves, or an operator removes several.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::leave_group_request::MemberIdentity;
use kafka_protocol::messages::leave_group_response::MemberResponse;
use kafka_protocol::messages::{LeaveGroupRequest, LeaveGroupResponse};

use super::{allowed, identity};
use crate::base::access::Operation;
use crate::broker::kafka::codes::error_code;
use crate::broker::state::{Caller, Core};

const FIRST_VERSION_WITH_LISTS: i16 = 3;

pub async fn leave_group(
    core: &Core,
    who: &Caller,
    request: LeaveGroupRequest,
    version: i16,
) -> LeaveGroupResponse {
    let (response, listed) = (LeaveGroupResponse::default(), version >= FIRST_VERSION_WITH_LISTS);
    let leavers: Vec<_> = match listed {
        true => request
            .members
            .iter()
            .map(|it| identity(&it.member_id, &it.group_instance_id))
            .collect(),
        false => vec![identity(&request.member_id, &None)],
    };
    let count = leavers.len();
    let left = async {
        let group = allowed(core, who, Operation::Read, &request.group_id)?;
        group.call(move |groups, id, context| groups.leave(id, &leavers, context)).await
    };
    let answers = match left.await {
        Ok(answers) => answers,
        Err(error @ ResponseError::UnknownMemberId) => vec![Err(error); count],
        Err(error) => return response.with_error_code(error.code()),
    };
    if !listed {
        return response.with_error_code(error_code(&answers[0]));
    }
    let member = |(member, answer): (MemberIdentity, _)| {
        MemberResponse::default()
            .with_member_id(member.member_id)
            .with_group_instance_id(member.group_instance_id)
            .with_error_code(error_code(answer))
    };
    response.with_members(request.members.into_iter().zip(&answers).map(member).collect())
}
