//! FindCoordinator. The answer is this broker, once the topic of the groups exists.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::find_coordinator_response::Coordinator;
use kafka_protocol::messages::{BrokerId, FindCoordinatorRequest, FindCoordinatorResponse};

use super::groups::unavailable;
use crate::server::connection::Connection;

const FIRST_VERSION_WITH_LISTS: i16 = 4;
const GROUP: i8 = 0;
const TRANSACTION: i8 = 1;

pub async fn find_coordinator(
    connection: &Connection,
    request: FindCoordinatorRequest,
    version: i16,
) -> FindCoordinatorResponse {
    let (core, found) = (&connection.core, Coordinator::default().with_error_message(None));
    let opened = match request.key_type {
        GROUP => core
            .broker
            .groups
            .open()
            .await
            .map_err(|cause| (cause.to_string(), unavailable(core, cause))),
        TRANSACTION => Ok(()),
        other => Err((
            format!("there are no coordinators of type {other}; use 0 for a group"),
            ResponseError::InvalidRequest,
        )),
    };
    let found = match opened {
        Ok(()) => found
            .with_node_id(BrokerId(core.broker.settings.node_id))
            .with_host(connection.advertised.host.clone().into())
            .with_port(connection.advertised.port.into()),
        Err((message, error)) => found
            .with_error_message(Some(message.into()))
            .with_error_code(error.code())
            .with_node_id(BrokerId(-1))
            .with_port(-1),
    };
    let response = FindCoordinatorResponse::default();
    if version < FIRST_VERSION_WITH_LISTS {
        return response
            .with_error_code(found.error_code)
            .with_error_message(found.error_message)
            .with_node_id(found.node_id)
            .with_host(found.host)
            .with_port(found.port);
    }
    let keys = request.coordinator_keys.into_iter();
    response.with_coordinators(keys.map(|key| found.clone().with_key(key)).collect())
}
