//! SyncGroup. It is answered when the leader's assignment is durable.

use bytes::Bytes;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::{SyncGroupRequest, SyncGroupResponse};

use super::{allowed, identity, log_limit, owned};
use crate::base::access::Operation;
use crate::broker::group::classic::Sync;
use crate::broker::state::{Caller, Core};
use crate::wire::protocol::{ProtocolError, Request};

const FIRST_VERSION_WITH_PROTOCOL: i16 = 5;

pub async fn sync_group(
    core: &Core,
    who: &Caller,
    request: Request,
) -> Result<SyncGroupResponse, ProtocolError> {
    let (response, version) = (SyncGroupResponse::default(), request.header.version);
    let (group, sync) = read(request)?;
    if version >= FIRST_VERSION_WITH_PROTOCOL
        && sync.protocol_type.as_ref().and(sync.protocol.as_ref()).is_none()
    {
        return Ok(response.with_error_code(ResponseError::InconsistentGroupProtocol.code()));
    }
    let synced = async {
        let group = allowed(core, who, Operation::Read, &group)?;
        group.ask(move |groups, id, reply, context| groups.sync(id, sync, reply, context)).await?
    };
    Ok(match synced.await {
        Ok(synced) => response
            .with_protocol_type(Some(synced.protocol_type.into()))
            .with_protocol_name(synced.protocol.map(Into::into))
            .with_assignment(synced.assignment),
        Err(error) => {
            log_limit(core, &group, Some(error));
            response.with_error_code(error.code())
        }
    })
}

fn read(request: Request) -> Result<(String, Sync), ProtocolError> {
    let body: SyncGroupRequest = request.decode()?;
    let parts = body.assignments.iter();
    let parts = parts.map(|it| (it.member_id.to_string(), Bytes::copy_from_slice(&it.assignment)));
    let sync = Sync {
        from: identity(&body.member_id, &body.group_instance_id),
        generation: body.generation_id,
        protocol_type: owned(&body.protocol_type),
        protocol: owned(&body.protocol_name),
        assignments: parts.collect(),
    };
    Ok((body.group_id.to_string(), sync))
}
