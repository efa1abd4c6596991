//! Heartbeat, of the classic protocol. Its error is how a member learns of a new round.

use kafka_protocol::messages::{HeartbeatRequest, HeartbeatResponse};

use super::{call, error_code, identity};
use crate::server::broker::Core;

pub async fn heartbeat(core: &Core, request: HeartbeatRequest) -> HeartbeatResponse {
    let from = identity(&request.member_id, &request.group_instance_id);
    let generation = request.generation_id;
    let answer = call(core, &request.group_id, move |groups, id, context| {
        groups.heartbeat(id, &from, generation, context)
    });
    HeartbeatResponse::default().with_error_code(error_code(&answer.await))
}
