//! InitProducerId, for idempotent producers. Each core issues ids from a block that it has
//! durably reserved, so none is issued twice.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::{InitProducerIdRequest, InitProducerIdResponse, ProducerId};

use crate::server::broker::Core;

pub async fn init_producer_id(
    core: &Core,
    request: InitProducerIdRequest,
) -> InitProducerIdResponse {
    let response = InitProducerIdResponse::default();
    match issue(core, request).await {
        Ok(id) => response.with_producer_id(ProducerId(id)).with_producer_epoch(0),
        Err(error) => response.with_error_code(error.code()).with_producer_epoch(-1),
    }
}

async fn issue(core: &Core, request: InitProducerIdRequest) -> Result<i64, ResponseError> {
    match request.transactional_id {
        Some(id) if id.is_empty() => return Err(ResponseError::InvalidRequest),
        // The broker has no transactions, and clients take this code as final.
        Some(_) => return Err(ResponseError::UnsupportedVersion),
        None => {}
    }
    if (request.producer_id.0 == -1) != (request.producer_epoch == -1) {
        return Err(ResponseError::InvalidRequest);
    }
    loop {
        if let Some(id) = core.producer_ids.borrow_mut().next() {
            return Ok(id);
        }
        let reserved = core.broker.catalog.reserve_producer_ids().await.map_err(|error| {
            core.warn(format_args!("cannot reserve producer ids: {error}"));
            ResponseError::CoordinatorLoadInProgress
        })?;
        core.producer_ids.replace(reserved);
    }
}
