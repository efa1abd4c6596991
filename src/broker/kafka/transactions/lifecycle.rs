//! InitProducerId and EndTxn, the requests that can give a producer a new epoch or id.

use kafka_protocol::messages::{
    EndTxnRequest, EndTxnResponse, InitProducerIdRequest, InitProducerIdResponse,
};
use kafka_protocol::{ResponseError, messages as kafka};

use super::{for_client, producer};
use crate::base::access::{Operation, Resource};
use crate::base::record::Outcome;
use crate::base::types::{Producer, ProducerId};
use crate::broker::state::{Caller, Core};
use crate::broker::transaction::{Answer, End, Init};

const FIRST_INIT_WITH_FENCED: i16 = 4;
const FIRST_END_WITH_FENCED: i16 = 2;
const FIRST_END_THAT_RENEWS: i16 = 5;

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
            .with_error_code(for_client(core, error, version >= FIRST_INIT_WITH_FENCED).code())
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
    // Its markers would take offsets that the store has other records at.
    core.broker.check_writable().or(Err(ResponseError::TransactionalIdAuthorizationFailed))?;
    let init = Init { timeout_ms: request.transaction_timeout_ms, current, spare };
    core.broker.transactions.init(&id, init).await
}

/// Each core issues ids from a block that it has durably reserved, so none is issued twice.
async fn issue(core: &Core) -> Answer<ProducerId> {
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

/// It is answered when the outcome is durable, and the markers follow.
pub async fn end_transaction(
    core: &Core,
    who: &Caller,
    request: EndTxnRequest,
    version: i16,
) -> EndTxnResponse {
    let mut end = End {
        producer: producer(request.producer_id, request.producer_epoch),
        outcome: if request.committed { Outcome::Commit } else { Outcome::Abort },
        renews: version >= FIRST_END_THAT_RENEWS,
        spare: None,
    };
    let ended = async {
        who.check(Operation::Write, Resource::TransactionalId(&request.transactional_id))?;
        if end.needs_spare() {
            end.spare = Some(issue(core).await?);
        }
        core.broker.transactions.end(&request.transactional_id, end).await
    };
    let response = EndTxnResponse::default();
    match ended.await {
        Ok(next) if end.renews => {
            response.with_producer_id(kafka::ProducerId(next.id.0)).with_producer_epoch(next.epoch)
        }
        Ok(_) => response,
        Err(error) => response
            .with_error_code(for_client(core, error, version >= FIRST_END_WITH_FENCED).code()),
    }
}
