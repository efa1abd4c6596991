//! FindCoordinator. A group's is the leader of its partition of the offsets topic.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::find_coordinator_response::Coordinator;
use kafka_protocol::messages::{BrokerId, FindCoordinatorRequest, FindCoordinatorResponse};

use super::groups::unavailable;
use super::topology::{Endpoint, Topology};
use crate::coordinator::OFFSETS_TOPIC;
use crate::server::connection::Connection;

const FIRST_VERSION_WITH_LISTS: i16 = 4;
const GROUP: i8 = 0;
const TRANSACTION: i8 = 1;

type Found = Result<Endpoint, (ResponseError, String)>;

pub async fn find_coordinator(
    connection: &Connection,
    request: FindCoordinatorRequest,
    version: i16,
) -> FindCoordinatorResponse {
    let (core, response) = (&connection.core, FindCoordinatorResponse::default());
    let opened = match request.key_type {
        GROUP if !core.broker.catalog.is_current().await => Err((
            ResponseError::CoordinatorNotAvailable,
            "the node is joining its cluster; try again".into(),
        )),
        GROUP => core
            .broker
            .groups
            .open()
            .await
            .map_err(|cause| (unavailable(core, cause.clone()), cause.to_string())),
        TRANSACTION => Ok(()),
        other => Err((
            ResponseError::InvalidRequest,
            format!("there are no coordinators of type {other}; use 0 for a group"),
        )),
    };
    let topology = Topology::of(connection);
    let find = |key: &str| {
        describe(opened.clone().and_then(|()| match request.key_type {
            GROUP => of_group(connection, &topology, key),
            _ => Ok(topology.me()),
        }))
    };
    if version >= FIRST_VERSION_WITH_LISTS {
        let keys = request.coordinator_keys.iter();
        return response
            .with_coordinators(keys.map(|key| find(key).with_key(key.clone())).collect());
    }
    let found = find(&request.key);
    response
        .with_error_code(found.error_code)
        .with_error_message(found.error_message)
        .with_node_id(found.node_id)
        .with_host(found.host)
        .with_port(found.port)
}

fn of_group(connection: &Connection, topology: &Topology, group: &str) -> Found {
    let routes = connection.core.node().routes.load();
    let leader = routes.by_name(OFFSETS_TOPIC).and_then(|route| {
        let index = crate::coordinator::partition_of(group, route.partitions.len());
        topology.broker(
            (index < topology.partition_count(route))
                .then(|| topology.partition(route, index))?
                .assignment
                .leader?,
        )
    });
    leader.ok_or((
        ResponseError::CoordinatorNotAvailable,
        "the group's partition has no leader; try again".into(),
    ))
}

fn describe(found: Found) -> Coordinator {
    let coordinator = Coordinator::default().with_error_message(None);
    match found {
        Ok(Endpoint { id, host, port, .. }) => {
            coordinator.with_node_id(id).with_host(host.into()).with_port(port)
        }
        Err((error, message)) => coordinator
            .with_error_message(Some(message.into()))
            .with_error_code(error.code())
            .with_node_id(BrokerId(-1))
            .with_port(-1),
    }
}
