//! FindCoordinator. It is the leader of the key's partition of an internal topic.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::find_coordinator_response::Coordinator;
use kafka_protocol::messages::{BrokerId, FindCoordinatorRequest, FindCoordinatorResponse};

use super::codes::unavailable;
use super::rejection::{Rejection, with_outcome};
use super::topology::Topology;
use crate::base::access::{Operation, Resource};
use crate::broker::connection::Connection;
use crate::broker::coordinator::Unavailable;
use crate::wire::protocol::Endpoint;

const FIRST_VERSION_WITH_LISTS: i16 = 4;
const GROUP: i8 = 0;
const TRANSACTION: i8 = 1;

pub async fn find_coordinator(
    connection: &Connection,
    request: FindCoordinatorRequest,
    version: i16,
) -> FindCoordinatorResponse {
    let (core, response) = (&connection.core, FindCoordinatorResponse::default());
    let (groups, transactions) = (&core.broker.groups, &core.broker.transactions.coordinator);
    let failed =
        |cause: Unavailable| Rejection::new(unavailable(core, cause.clone()), cause.to_string());
    let retry = |message| Rejection::new(ResponseError::CoordinatorNotAvailable, message);
    let admit = |key: &str| {
        let resource = match request.key_type {
            GROUP => Resource::Group(key),
            TRANSACTION => Resource::TransactionalId(key),
            _ => return Ok(()),
        };
        let allowed = connection.who().check(Operation::Describe, resource);
        allowed.map_err(Rejection::bare)
    };
    let keys = match version {
        FIRST_VERSION_WITH_LISTS.. => &request.coordinator_keys[..],
        _ => std::slice::from_ref(&request.key),
    };
    let opened = match request.key_type {
        // No topic is made for a caller who is refused.
        _ if keys.iter().all(|key| admit(key).is_err()) => Ok(()),
        GROUP | TRANSACTION if !core.broker.catalog.is_current().await => {
            Err(retry("the node is joining its cluster; try again"))
        }
        GROUP => groups.open().await.map_err(failed),
        TRANSACTION => transactions.open().await.map_err(failed),
        other => Err(Rejection::invalid_request(format!(
            "there are no coordinators of type {other}; use 0 for a group, or 1 for a transaction"
        ))),
    };
    let topology = Topology::of(connection);
    let find = |key: &str| {
        let partition = match request.key_type {
            GROUP => groups.partition_for(key),
            _ => transactions.partition_for(key),
        };
        let leader = partition.and_then(|id| topology.broker(core.broker.catalog.leader_of(id)?));
        let leader =
            leader.ok_or_else(|| retry("the coordinator's partition has no leader; try again"));
        describe(admit(key).and(opened.clone()).and(leader))
    };
    if version >= FIRST_VERSION_WITH_LISTS {
        return response
            .with_coordinators(keys.iter().map(|key| find(key).with_key(key.clone())).collect());
    }
    let found = find(&request.key);
    response
        .with_error_code(found.error_code)
        .with_error_message(found.error_message)
        .with_node_id(found.node_id)
        .with_host(found.host)
        .with_port(found.port)
}

fn describe(found: Result<Endpoint, Rejection>) -> Coordinator {
    let coordinator = with_outcome!(Coordinator::default(), found);
    match found {
        Ok(Endpoint { id, host, port, .. }) => {
            coordinator.with_node_id(id).with_host(host.into()).with_port(port)
        }
        Err(_) => coordinator.with_node_id(BrokerId(-1)).with_port(-1),
    }
}
