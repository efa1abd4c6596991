//! ApiVersions. A client may also check that it has reached the broker that it meant (KIP-1242).

use bytes::Bytes;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::{ApiVersionsRequest, ApiVersionsResponse};

use crate::broker::state::Broker;
use crate::wire::protocol::{Api, ProtocolError, Request, encode_api_versions, encode_response};

const FIRST_VERSION_WITH_IDS: i16 = 5;

pub fn api_versions(broker: &Broker, request: &Request) -> Result<Bytes, ProtocolError> {
    let header = &request.header;
    if !(FIRST_VERSION_WITH_IDS..=*Api::ApiVersions.versions().end()).contains(&header.version) {
        return encode_api_versions(header);
    }
    let ApiVersionsRequest { cluster_id, node_id, .. } = request.decode()?;
    let is_other_cluster = |meant: &str| broker.cluster_id().is_some_and(|own| own != meant);
    let error = match (cluster_id, node_id) {
        (None, -1) => return encode_api_versions(header),
        (None, _) | (_, -1) => ResponseError::InvalidRequest,
        (Some(cluster), node) if node != broker.settings.node_id || is_other_cluster(&cluster) => {
            ResponseError::RebootstrapRequired
        }
        _ => return encode_api_versions(header),
    };
    encode_response(header, &ApiVersionsResponse::default().with_error_code(error.code()))
}
