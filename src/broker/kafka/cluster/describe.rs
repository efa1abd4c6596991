//! DescribeCluster. It lists the live brokers, and the fenced ones if asked.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::describe_cluster_response::DescribeClusterBroker;
use kafka_protocol::messages::{DescribeClusterRequest, DescribeClusterResponse};

use crate::base::access::{Operation, Resource};
use crate::broker::connection::Connection;
use crate::broker::kafka::topology::Topology;
use crate::broker::state::Caller;
use crate::wire::protocol::Endpoint;

// The kinds of endpoint that a client can ask for.
const BROKERS: i8 = 1;
const CONTROLLERS: i8 = 2;

pub fn describe_cluster(
    connection: &Connection,
    request: DescribeClusterRequest,
) -> DescribeClusterResponse {
    let response = DescribeClusterResponse::default();
    if request.endpoint_type != BROKERS {
        let error = match request.endpoint_type {
            CONTROLLERS => ResponseError::MismatchedEndpointType,
            _ => ResponseError::UnsupportedEndpointType,
        };
        let message = "this address is a broker's; use it as a bootstrap server";
        return response.with_error_code(error.code()).with_error_message(Some(message.into()));
    }
    let broker = &connection.core.broker;

    let topology = Topology::of(connection);
    let address = |Endpoint { id, host, port, rack }| {
        DescribeClusterBroker::default()
            .with_broker_id(id)
            .with_host(host.into())
            .with_port(port)
            .with_rack(rack.map(Into::into))
    };
    let mut brokers: Vec<_> = topology.brokers().into_iter().map(address).collect();
    if request.include_fenced_brokers {
        let fenced = topology.fenced_brokers();
        brokers.retain(|broker| fenced.iter().all(|other| other.id != broker.broker_id));
        brokers.extend(fenced.into_iter().map(|it| address(it).with_is_fenced(true)));
    }
    let response = response
        .with_cluster_id(broker.cluster_id().unwrap_or_default().into())
        .with_controller_id(topology.me().id)
        .with_brokers(brokers);
    match request.include_cluster_authorized_operations {
        true => response.with_cluster_authorized_operations(cluster_operations(connection.who())),
        false => response,
    }
}

pub fn cluster_operations(who: &Caller) -> i32 {
    if who.may(Operation::Describe, Resource::Cluster) { who.listed(Resource::Cluster) } else { 0 }
}
