//! Asking the coordinator, before a Produce request's batches open a transaction in a partition.

use kafka_protocol::ResponseError;

use crate::base::access::{Operation, Resource};
use crate::base::record::{BatchHeader, Serial};
use crate::base::types::{LeaderEpoch, Producer, is_internal};
use crate::broker::connection::Connection;
use crate::broker::kafka::{owners, target};
use crate::broker::state::Core;
use crate::broker::transaction::AddPartitions;
use crate::wire::protocol::{ProducePartition, ProduceRequest};

const FIRST_VERSION_WITH_ABORTABLE: i16 = 11;
/// From this version on, a write adds its partition to the transaction.
const FIRST_VERSION_THAT_ADDS: i16 = 12;

/// What the coordinator has said of a request's transactional batches.
#[derive(Clone, Copy, Default)]
pub struct Admission {
    /// Whose they must be.
    producer: Option<Producer>,
    pub transaction: Option<Serial>,
    /// Why there is no `transaction`, for the partitions that turn out to need one.
    pub refusal: Option<ResponseError>,
    /// The caller may not use the transactional id.
    pub is_denied: bool,
}

impl Admission {
    #[inline]
    pub fn check(&self, header: &BatchHeader) -> Result<(), (ResponseError, Option<String>)> {
        let (error, message) = match self.producer {
            _ if !header.is_transactional() => return Ok(()),
            producer @ Some(_) if producer == header.producer().map(|it| it.producer()) => {
                return Ok(());
            }
            Some(_) => (
                ResponseError::InvalidProducerIdMapping,
                "a request holds the transaction of one producer",
            ),
            None => (
                ResponseError::TransactionalIdAuthorizationFailed,
                "the request has no transactional id",
            ),
        };
        Err((error, Some(message.into())))
    }
}

pub async fn admit(
    connection: &Connection,
    id: &str,
    request: &ProduceRequest,
    version: i16,
) -> Admission {
    let (core, who) = (&connection.core, connection.who());
    let producer_of = |partition: &ProducePartition| {
        let header = BatchHeader::parse(partition.records.as_ref()?).ok()?;
        Some(header.producer().filter(|_| header.is_transactional())?.producer())
    };
    let Some(producer) = request.partitions.iter().find_map(producer_of) else {
        return Admission::default();
    };
    if who.check(Operation::Write, Resource::TransactionalId(id)).is_err() {
        return Admission { is_denied: true, ..Admission::default() };
    }
    let located: Vec<_> = {
        let routes = core.node().routes.load();
        let locate = |partition: &ProducePartition| {
            let route = who.find(Operation::Write, &routes, &partition.topic).ok()?;
            target::locate(route, partition.index).ok().filter(|_| !is_internal(&route.name))
        };
        let own = request.partitions.iter().filter(|it| producer_of(it) == Some(producer));
        own.filter_map(locate).collect()
    };
    let plans = located.iter().map(|place| Ok((*place, producer)));
    let open = owners::ask(core, plans, |partition, producer| async move {
        partition.replica.check_leader(LeaderEpoch::UNKNOWN)?;
        Ok(partition.is_in_transaction(producer))
    });
    let admission = Admission { producer: Some(producer), ..Admission::default() };
    if open.await.iter().all(|open| *open == Ok(true)) {
        return admission;
    }
    // All partitions are verified, as a transaction that is open here may end before the append.
    let partitions = located.into_iter().map(|(id, _)| id).collect();
    let add_partitions =
        AddPartitions { producer, partitions, adds: version >= FIRST_VERSION_THAT_ADDS };
    match core.broker.transactions.verify(id, add_partitions).await {
        Ok(serial) => Admission { transaction: Some(serial), ..admission },
        Err(error) => Admission { refusal: Some(for_producer(core, error, version)), ..admission },
    }
}

fn for_producer(core: &Core, error: ResponseError, version: i16) -> ResponseError {
    match error {
        ResponseError::InvalidTxnState if version >= FIRST_VERSION_WITH_ABORTABLE => {
            ResponseError::TransactionAbortable
        }
        ResponseError::ConcurrentTransactions if version >= FIRST_VERSION_THAT_ADDS => error,
        // Every producer retries this one.
        ResponseError::ConcurrentTransactions
        | ResponseError::NotCoordinator
        | ResponseError::CoordinatorNotAvailable
        | ResponseError::UnknownTopicOrPartition => ResponseError::NotEnoughReplicas,
        error => super::for_client(core, error, false),
    }
}
