//! DescribeCluster. The cluster is this broker, which is also its controller.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::describe_cluster_response::DescribeClusterBroker;
use kafka_protocol::messages::{BrokerId, DescribeClusterRequest, DescribeClusterResponse};

use super::metadata::CLUSTER_OPERATIONS;
use crate::server::connection::Connection;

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
    let node = BrokerId(broker.settings.node_id);
    let address = DescribeClusterBroker::default()
        .with_broker_id(node)
        .with_host(connection.advertised.host.clone().into())
        .with_port(connection.advertised.port.into());
    let response = response
        .with_cluster_id(broker.cluster_id.clone().into())
        .with_controller_id(node)
        .with_brokers(vec![address]);
    match request.include_cluster_authorized_operations {
        true => response.with_cluster_authorized_operations(CLUSTER_OPERATIONS),
        false => response,
    }
}
