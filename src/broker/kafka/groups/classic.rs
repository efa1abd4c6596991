//! The classic protocol's requests: JoinGroup, SyncGroup, Heartbeat and LeaveGroup.

use std::time::Duration;

use bytes::Bytes;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::join_group_request::JoinGroupRequestProtocol;
use kafka_protocol::messages::join_group_response::JoinGroupResponseMember;
use kafka_protocol::messages::leave_group_request::MemberIdentity;
use kafka_protocol::messages::leave_group_response::MemberResponse;
use kafka_protocol::messages::{
    HeartbeatRequest, HeartbeatResponse, JoinGroupRequest, JoinGroupResponse, LeaveGroupRequest,
    LeaveGroupResponse, SyncGroupRequest, SyncGroupResponse,
};
use kafka_protocol::protocol::StrBytes;

use super::{allowed, log_limit, owned};
use crate::base::access::Operation;
use crate::broker::connection::Connection;
use crate::broker::group::classic::{Identity, Join, Joined, Profile, Protocol, Sync};
use crate::broker::kafka::codes::error_code;
use crate::broker::state::{Caller, Core};
use crate::wire::protocol::{ProtocolError, Request};

const FIRST_JOIN_WITH_NULL_PROTOCOL: i16 = 7;
const FIRST_SYNC_WITH_PROTOCOL: i16 = 5;
const FIRST_LEAVE_WITH_LISTS: i16 = 3;

/// It is answered when the round ends, which can take minutes.
pub async fn join_group(
    connection: &Connection,
    request: Request,
) -> Result<JoinGroupResponse, ProtocolError> {
    let (core, version) = (&connection.core, request.header.version);
    let (id, join) = read_join(connection, request)?;
    let group = match allowed(core, connection.who(), Operation::Read, &id) {
        Ok(group) => group,
        Err(error) => return Ok(join_response(Joined::refused(String::new(), error), version)),
    };
    let member_id = join.member_id.clone();
    let joined = group.ask(move |groups, id, reply, context| groups.join(id, join, reply, context));
    let joined = joined.await.unwrap_or_else(|error| Joined::refused(member_id, error));
    log_limit(core, &id, joined.error);
    Ok(join_response(joined, version))
}

fn read_join(connection: &Connection, request: Request) -> Result<(String, Join), ProtocolError> {
    let (body, version) = (request.decode::<JoinGroupRequest>()?, request.header.version);
    // These are repeated to other clients, whose versions may have 16-bit lengths.
    let names = body.protocols.iter().map(|protocol| &protocol.name);
    let mut names =
        names.chain(&body.group_instance_id).chain([&body.protocol_type, &body.member_id]);
    if names.any(|name| name.len() > i16::MAX as usize) {
        return Err(ProtocolError::Malformed("a string is too long".into()));
    }
    let millis = |ms: i32| Duration::from_millis(ms.max(0) as u64);
    let protocol = |protocol: &JoinGroupRequestProtocol| Protocol {
        name: protocol.name.to_string(),
        metadata: Bytes::copy_from_slice(&protocol.metadata),
    };
    let profile = Profile {
        instance_id: owned(&body.group_instance_id),
        client_id: request.client_id().to_owned(),
        client_host: connection.client_host(),
        session_timeout: millis(body.session_timeout_ms),
        rebalance_timeout: millis(match body.rebalance_timeout_ms {
            ..0 => body.session_timeout_ms,
            ms => ms,
        }),
        protocols: body.protocols.iter().map(protocol).collect(),
    };
    let (member_id, protocol_type) = (body.member_id.to_string(), body.protocol_type.to_string());
    let must_not_mix = super::has_old_nodes(&connection.core);
    Ok((
        body.group_id.to_string(),
        Join { member_id, protocol_type, profile, version, must_not_mix },
    ))
}

fn join_response(joined: Joined, version: i16) -> JoinGroupResponse {
    let member = |(identity, metadata): (Identity, Bytes)| {
        JoinGroupResponseMember::default()
            .with_member_id(identity.member_id.into())
            .with_group_instance_id(identity.instance_id.map(Into::into))
            .with_metadata(metadata)
    };
    let no_protocol = (version < FIRST_JOIN_WITH_NULL_PROTOCOL).then(String::new);
    JoinGroupResponse::default()
        .with_error_code(joined.error.map_or(0, |error| error.code()))
        .with_generation_id(joined.generation)
        .with_protocol_type(joined.protocol_type.map(Into::into))
        .with_protocol_name(joined.protocol.or(no_protocol).map(Into::into))
        .with_leader(joined.leader.into())
        .with_skip_assignment(joined.skip_assignment)
        .with_member_id(joined.member_id.into())
        .with_members(joined.members.into_iter().map(member).collect())
}

/// It is answered when the leader's assignment is durable.
pub async fn sync_group(
    core: &Core,
    who: &Caller,
    request: Request,
) -> Result<SyncGroupResponse, ProtocolError> {
    let (response, version) = (SyncGroupResponse::default(), request.header.version);
    let (group, sync) = read_sync(request)?;
    let names_protocol = sync.protocol_type.is_some() && sync.protocol.is_some();
    if version >= FIRST_SYNC_WITH_PROTOCOL && !names_protocol {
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

fn read_sync(request: Request) -> Result<(String, Sync), ProtocolError> {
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

/// Its error is how a member learns of a new round.
pub async fn heartbeat(core: &Core, who: &Caller, request: HeartbeatRequest) -> HeartbeatResponse {
    let from = identity(&request.member_id, &request.group_instance_id);
    let generation = request.generation_id;
    let answer = async {
        let group = allowed(core, who, Operation::Read, &request.group_id)?;
        group.call(move |groups, id, cx| groups.heartbeat(id, &from, generation, cx)).await
    };
    HeartbeatResponse::default().with_error_code(error_code(&answer.await))
}

/// A member leaves, or an operator removes several.
pub async fn leave_group(
    core: &Core,
    who: &Caller,
    request: LeaveGroupRequest,
    version: i16,
) -> LeaveGroupResponse {
    let (response, listed) = (LeaveGroupResponse::default(), version >= FIRST_LEAVE_WITH_LISTS);
    let identify = |it: &MemberIdentity| identity(&it.member_id, &it.group_instance_id);
    let leavers: Vec<_> = match listed {
        true => request.members.iter().map(identify).collect(),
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

fn identity(member_id: &str, instance_id: &Option<StrBytes>) -> Identity {
    Identity { member_id: member_id.to_owned(), instance_id: owned(instance_id) }
}
