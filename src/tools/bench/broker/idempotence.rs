//! Producer ids and sequence numbers.
//!
//! Each phase takes new producer ids, so its sequences start at 0 in every partition.

use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::Result;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::InitProducerIdRequest;

use crate::tools::client::{Connection, Rejection};

/// A broker remembers this many batches of a producer in each partition.
pub const MAX_IN_FLIGHT: usize = 5;

/// The fields of a batch's header by which a broker finds duplicates and gaps.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sequence {
    pub producer_id: i64,
    pub epoch: i16,
    pub first: i32,
}

impl Sequence {
    /// What a producer sends if it is not idempotent.
    pub const NONE: Sequence = Sequence { producer_id: -1, epoch: -1, first: -1 };

    /// Asks for a new producer id. A broker that has just started may have none to give yet.
    pub fn start(broker: &mut Connection, timeout: Duration) -> Result<Sequence> {
        let request = InitProducerIdRequest::default().with_transactional_id(None);
        let deadline = Instant::now() + timeout;
        loop {
            let answer = broker.call(&request)?;
            let error = ResponseError::try_from_code(answer.error_code);
            if !error.is_some_and(|it| it.is_retriable()) || Instant::now() > deadline {
                Rejection::check(answer.error_code, None)
                    .map_err(|it| it.of("get a producer id, which --no-idempotence avoids"))?;
                let (producer_id, epoch) = (answer.producer_id.0, answer.producer_epoch);
                return Ok(Sequence { producer_id, epoch, first: 0 });
            }
            sleep(Duration::from_millis(20));
        }
    }

    /// The sequence of the batch that follows this producer's first `records` in a partition.
    pub fn after(self, records: u64) -> Sequence {
        let first = (records % (1 << 31)) as i32;
        if self == Sequence::NONE { self } else { Sequence { first, ..self } }
    }
}
