//! FindCoordinator. Clients ask even when they use no group, and the answer is this broker.

use kafka_protocol::messages::find_coordinator_response::Coordinator;
use kafka_protocol::messages::{BrokerId, FindCoordinatorRequest, FindCoordinatorResponse};
use kafka_protocol::protocol::StrBytes;

use crate::server::connection::Connection;

const FIRST_VERSION_WITH_LISTS: i16 = 4;

pub fn find_coordinator(
    connection: &Connection,
    request: FindCoordinatorRequest,
    version: i16,
) -> FindCoordinatorResponse {
    let node = BrokerId(connection.core.broker.settings.node_id);
    let host = StrBytes::from_string(connection.advertised.host.clone());
    let port = connection.advertised.port.into();
    let response = FindCoordinatorResponse::default();
    if version < FIRST_VERSION_WITH_LISTS {
        return response
            .with_error_message(None)
            .with_node_id(node)
            .with_host(host)
            .with_port(port);
    }
    let coordinator = |key| {
        let found = Coordinator::default().with_key(key).with_error_message(None);
        found.with_node_id(node).with_host(host.clone()).with_port(port)
    };
    response.with_coordinators(request.coordinator_keys.into_iter().map(coordinator).collect())
}
