//! JoinGroup. It is answered when the round ends, which can take minutes.

use std::time::Duration;

use bytes::Bytes;
use kafka_protocol::messages::join_group_request::JoinGroupRequestProtocol;
use kafka_protocol::messages::join_group_response::JoinGroupResponseMember;
use kafka_protocol::messages::{JoinGroupRequest, JoinGroupResponse};

use super::{allowed, log_limit, owned};
use crate::base::access::Operation;
use crate::broker::connection::Connection;
use crate::broker::group::classic::{Identity, Join, Joined, Profile, Protocol};
use crate::wire::protocol::{ProtocolError, Request};

const FIRST_VERSION_WITH_NULL_PROTOCOL: i16 = 7;

pub async fn join_group(
    connection: &Connection,
    request: Request,
) -> Result<JoinGroupResponse, ProtocolError> {
    let (core, version) = (&connection.core, request.header.version);
    let (id, join) = read(connection, request)?;
    let group = match allowed(core, connection.who(), Operation::Read, &id) {
        Ok(group) => group,
        Err(error) => return Ok(respond(Joined::refused(String::new(), error), version)),
    };
    let member_id = join.member_id.clone();
    let joined = group.ask(move |groups, id, reply, context| groups.join(id, join, reply, context));
    let joined = joined.await.unwrap_or_else(|error| Joined::refused(member_id, error));
    log_limit(core, &id, joined.error);
    Ok(respond(joined, version))
}

fn read(connection: &Connection, request: Request) -> Result<(String, Join), ProtocolError> {
    let (body, version) = (request.decode::<JoinGroupRequest>()?, request.header.version);
    // These are repeated to other clients, whose versions may have 16-bit lengths.
    let names = body.protocols.iter().map(|protocol| &protocol.name);
    let mut names = names.chain(&body.group_instance_id).chain([&body.protocol_type]);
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
    Ok((body.group_id.to_string(), Join { member_id, protocol_type, profile, version }))
}

fn respond(joined: Joined, version: i16) -> JoinGroupResponse {
    let member = |(identity, metadata): (Identity, Bytes)| {
        JoinGroupResponseMember::default()
            .with_member_id(identity.member_id.into())
            .with_group_instance_id(identity.instance_id.map(Into::into))
            .with_metadata(metadata)
    };
    let no_protocol = (version < FIRST_VERSION_WITH_NULL_PROTOCOL).then(String::new);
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
