//! Heartbeat, of the classic protocol. Its error is how a member learns of a new round.

use kafka_protocol::messages::{HeartbeatRequest, HeartbeatResponse};

use super::{allowed, identity};
use crate::base::access::Operation;
use crate::broker::kafka::codes::error_code;
use crate::broker::state::{Caller, Core};

pub async fn heartbeat(core: &Core, who: &Caller, request: HeartbeatRequest) -> HeartbeatResponse {
    let from = identity(&request.member_id, &request.group_instance_id);
    let generation = request.generation_id;
    let answer = async {
        let group = allowed(core, who, Operation::Read, &request.group_id)?;
        group
            .call(move |groups, id, context| groups.heartbeat(id, &from, generation, context))
            .await
    };
    HeartbeatResponse::default().with_error_code(error_code(&answer.await))
}
