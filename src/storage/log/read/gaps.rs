//! Reading for a Kafka consumer, which is never sent the empty batches that fill a log's gaps.
//!
//! KafkaJS and kafka-go advance only by the records that they see, and kafka-go misreads two empty
//! batches in a row. So a read goes on until it has records, through any number of segments.

use std::ops::Range;

use super::{Fetched, Reader};
use crate::base::record::{Batch, Compression, Record};
use crate::base::types::{LeaderEpoch, Offset, Result, Timestamp};
use crate::storage::log::state::Isolation;

impl Reader {
    /// As [`Reader::read_as`], without empty batches.
    pub async fn read_records(
        &self,
        isolation: Isolation,
        offset: Offset,
        limit: usize,
        at_least_one: bool,
    ) -> Result<Fetched> {
        let mut from = offset;
        loop {
            let mut fetched = self.read_as(isolation, from, limit, at_least_one).await?;
            self.count_consumed(from, &fetched);
            if !fetched.has_gaps {
                return Ok(fetched);
            }
            let (mut kept, mut epoch) = (Vec::with_capacity(fetched.len), LeaderEpoch::UNKNOWN);
            for Batch { header, body } in fetched.batches() {
                epoch = header.leader_epoch();
                if header.record_count() > 0 {
                    kept.extend_from_slice(header.as_bytes());
                    kept.extend_from_slice(&body);
                }
            }
            if kept.is_empty() && fetched.next < fetched.end(isolation) {
                from = fetched.next;
                continue;
            }
            let bytes = match kept.is_empty() {
                true => bridge(offset..fetched.next, epoch).to_bytes(),
                false => kept.into(),
            };
            (fetched.len, fetched.pieces) = (bytes.len(), vec![bytes]);
            return Ok(fetched);
        }
    }

    /// Only a log that lacks some offsets needs a look at each batch.
    fn count_consumed(&self, from: Offset, fetched: &Fetched) {
        let context = &self.sources.context;
        let records = match fetched.has_gaps || context.config().compact {
            _ if fetched.len == 0 => return,
            true => fetched.batches().map(|it| i64::from(it.header.record_count())).sum(),
            false => fetched.next - from,
        };
        context.activity.borrow_mut().consumed.add(fetched.len, records);
    }
}

/// A batch that takes a consumer across a gap at the end of the log.
///
/// Its one record is blank and lies before the gap. No consumer delivers that, as any batch may
/// start before the offset that was asked for. After an empty batch alone, kafka-go would read the
/// whole log again.
fn bridge(gap: Range<Offset>, epoch: LeaderEpoch) -> Batch {
    if gap.start == Offset(0) {
        return Batch::fillers(gap, epoch).next().expect("the gap is not empty");
    }
    let blank = [Record { value: None, ..Record::new("") }];
    let mut batch =
        Batch::build(&blank, Compression::None, Timestamp::NONE, None).expect("it is small");
    let base = Offset(gap.start.0 - 1);
    batch.header.assign(base, epoch);
    batch.ending_at(gap.end.min(base + i64::from(i32::MAX))).expect("it has just been built")
}
