//! Packing the records of many steps into batches. A step's records share a batch if they can.

use super::codec::{RECORD_OVERHEAD, Stored};
use crate::base::record::{Batch, BatchError, HEADER_LEN};
use crate::base::types::{Timestamp, TopicConfig};

/// Steps share a batch up to this size, which any consumer can fetch.
const SHARED_BYTES: usize = 256 << 10;

/// A key, and its value unless the record is a tombstone.
type Encoded = (Vec<u8>, Option<Vec<u8>>);

pub struct Batches {
    /// The most that the records of one batch take.
    pub limit: usize,
    /// The records of each batch, and what they take.
    batches: Vec<(Vec<Encoded>, usize)>,
}

impl Batches {
    pub fn new(config: &TopicConfig) -> Batches {
        // A batch above `segment.bytes` gets a segment to itself.
        Batches { limit: config.max_message_bytes.saturating_sub(HEADER_LEN), batches: Vec::new() }
    }

    pub fn is_empty(&self) -> bool {
        self.batches.is_empty()
    }

    /// What the records of all batches take.
    pub fn bytes(&self) -> usize {
        self.batches.iter().map(|(_, taken)| taken).sum()
    }

    pub fn add_step(&mut self, records: &[impl Stored]) {
        let encode = |(key, value): Encoded| {
            let len = RECORD_OVERHEAD + key.len() + value.as_ref().map_or(0, Vec::len);
            ((key, value), len)
        };
        let records: Vec<_> = records.iter().map(|record| encode(record.encode())).collect();
        if !records.is_empty() {
            self.batch_for(records.iter().map(|(_, len)| len).sum(), self.limit.min(SHARED_BYTES));
        }
        for (record, len) in records {
            let (batch, taken) = self.batch_for(len, self.limit);
            batch.push(record);
            *taken += len;
        }
    }

    fn batch_for(&mut self, len: usize, limit: usize) -> &mut (Vec<Encoded>, usize) {
        if self.batches.last().is_none_or(|&(_, taken)| taken > 0 && taken + len > limit) {
            self.batches.push((Vec::new(), 0));
        }
        self.batches.last_mut().expect("there is one now")
    }

    pub fn build(self, now: Timestamp) -> Result<Vec<Batch>, BatchError> {
        let build = |(records, size): &(Vec<Encoded>, usize)| match *size <= self.limit {
            true => Batch::of_pairs(records, now),
            false => Err(BatchError::TooLarge { size: *size, limit: self.limit }),
        };
        self.batches.iter().map(build).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::broker::coordinator::codec::{Decoder, Unreadable};

    /// A record that takes this many bytes.
    struct Taking(usize);

    impl Stored for Taking {
        fn encode(&self) -> (Vec<u8>, Option<Vec<u8>>) {
            (vec![0; self.0 - RECORD_OVERHEAD], None)
        }

        fn decode(key: Decoder, _: Option<Decoder>) -> Result<Taking, Unreadable> {
            Ok(Taking(key.0.len() + RECORD_OVERHEAD))
        }
    }

    /// The records in each batch, when a batch holds 1,000 bytes of them.
    fn pack(steps: &[&[usize]]) -> Result<Vec<i64>, BatchError> {
        let (max_message_bytes, segment_bytes) = (1000 + HEADER_LEN, 500);
        let config = TopicConfig { max_message_bytes, segment_bytes, ..TopicConfig::default() };
        let mut batches = Batches::new(&config);
        for step in steps {
            batches.add_step(&step.iter().copied().map(Taking).collect::<Vec<_>>());
        }
        let batches = batches.build(Timestamp(0))?;
        assert!(batches.iter().all(|batch| batch.header.size() <= config.max_message_bytes));
        Ok(batches.iter().map(|batch| batch.header.record_count().into()).collect())
    }

    #[test]
    fn steps_share_a_batch_but_are_not_split_to_fill_one() {
        assert_eq!(pack(&[&[300], &[], &[300], &[300, 300]]), Ok(vec![2, 2]));
    }

    #[test]
    fn a_step_larger_than_a_batch_is_split() {
        assert_eq!(pack(&[&[100], &[500, 500, 500]]), Ok(vec![1, 2, 1]));
    }

    #[test]
    fn a_record_larger_than_a_batch_fails_the_write() {
        assert_eq!(pack(&[&[1001]]), Err(BatchError::TooLarge { size: 1001, limit: 1000 }));
    }
}
