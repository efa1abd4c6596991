//! InitProducerId. Each core issues ids from a block that it has durably reserved, so none is
//! issued twice.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::{self as kafka, InitProducerIdRequest, InitProducerIdResponse};

use super::for_client;
use crate::base::access::{Operation, Resource};
use crate::base::types::{Producer, ProducerId};
use crate::broker::state::{Caller, Core};
use crate::broker::transaction::{Answer, Init};

const FIRST_VERSION_WITH_FENCED: i16 = 4;

pub async fn init_producer_id(
    core: &Core,
    who: &Caller,
    request: InitProducerIdRequest,
    version: i16,
) -> InitProducerIdResponse {
    let response = InitProducerIdResponse::default();
    match init(core, who, request).await {
        Ok(Producer { id, epoch }) => {
            response.with_producer_id(kafka::ProducerId(id.0)).with_producer_epoch(epoch)
        }
        Err(error) => response
            .with_error_code(for_client(core, error, version >= FIRST_VERSION_WITH_FENCED).code())
            .with_producer_epoch(-1),
    }
}

async fn init(core: &Core, who: &Caller, request: InitProducerIdRequest) -> Answer<Producer> {
    match &request.transactional_id {
        Some(id) => who.check(Operation::Write, Resource::TransactionalId(id))?,
        None => who.check_producer()?,
    }
    let current = match (request.producer_id.0, request.producer_epoch) {
        (-1, -1) => None,
        (-1, _) | (_, -1) => return Err(ResponseError::InvalidRequest),
        (id, epoch) => Some(Producer { id: ProducerId(id), epoch }),
    };
    let spare = issue(core).await?;
    let Some(id) = request.transactional_id else { return Ok(Producer { id: spare, epoch: 0 }) };
    let init = Init { timeout_ms: request.transaction_timeout_ms, current, spare };
    core.broker.transactions.init(&id, init).await
}

pub async fn issue(core: &Core) -> Answer<ProducerId> {
    loop {
        if let Some(id) = core.producer_ids.borrow_mut().next() {
            return Ok(ProducerId(id));
        }
        let reserved = core.broker.catalog.reserve_producer_ids().await.map_err(|error| {
            core.warn(format_args!("cannot reserve producer ids: {error}"));
            ResponseError::CoordinatorLoadInProgress
        })?;
        core.producer_ids.replace(reserved);
    }
}
