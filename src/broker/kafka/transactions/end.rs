//! EndTxn. It is answered when the outcome is durable, and the markers follow.

use kafka_protocol::messages::{EndTxnRequest, EndTxnResponse, ProducerId};

use super::{for_client, producer};
use crate::base::access::{Operation, Resource};
use crate::base::record::Outcome;
use crate::broker::kafka::transactions::init_producer_id::issue;
use crate::broker::state::{Caller, Core};
use crate::broker::transaction::End;

const FIRST_VERSION_WITH_FENCED: i16 = 2;
const FIRST_VERSION_THAT_RENEWS: i16 = 5;

pub async fn end_transaction(
    core: &Core,
    who: &Caller,
    request: EndTxnRequest,
    version: i16,
) -> EndTxnResponse {
    let mut end = End {
        producer: producer(request.producer_id, request.producer_epoch),
        outcome: if request.committed { Outcome::Commit } else { Outcome::Abort },
        renews: version >= FIRST_VERSION_THAT_RENEWS,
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
            response.with_producer_id(ProducerId(next.id.0)).with_producer_epoch(next.epoch)
        }
        Ok(_) => response,
        Err(error) => response
            .with_error_code(for_client(core, error, version >= FIRST_VERSION_WITH_FENCED).code()),
    }
}
