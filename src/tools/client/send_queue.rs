//! One partition's records on their way to its leader. It does no I/O.
//!
//! A batch keeps its sequence numbers until it is acknowledged, so the broker can tell a resent
//! batch from a new one. After a failure nothing more is sent until the queue is rewound.

use std::collections::VecDeque;
use std::mem;

use bytes::Bytes;
use kafka_protocol::ResponseError;

use super::error::{ClientError, Result};
use crate::base::record::{Batch, Compression, Record};
use crate::base::types::{ProducerId, Timestamp};

/// A broker recognizes only a producer's last five batches.
const MAX_IN_FLIGHT: usize = 5;

/// What every batch of one producer has in common.
#[derive(Clone, Copy)]
pub struct BatchOptions {
    pub id: ProducerId,
    pub epoch: i16,
    pub compression: Compression,
}

#[derive(Default)]
pub struct SendQueue {
    open: Records,
    open_bytes: usize,
    next_sequence: i32,
    /// Oldest first. The first `in_flight` of them have been sent.
    unacknowledged: VecDeque<Sealed>,
    in_flight: usize,
    /// A broker takes any sequence from a producer that it has not seen. So the first batch goes
    /// alone: if it failed and the second did not, the first could never be stored.
    known_to_broker: bool,
    stalled: bool,
}

#[derive(Default)]
struct Records {
    records: Vec<Record>,
    labels: Vec<u64>,
}

struct Sealed {
    contents: Records,
    first_sequence: i32,
    time: Timestamp,
    bytes: Bytes,
}

impl SendQueue {
    pub fn open_bytes(&self) -> usize {
        self.open_bytes
    }

    pub fn push(&mut self, record: Record, label: u64, bytes: usize) {
        self.open.records.push(record);
        self.open.labels.push(label);
        self.open_bytes += bytes;
    }

    /// Turns the records that were pushed into a batch that is ready to send.
    pub fn seal(&mut self, options: BatchOptions, now: Timestamp) -> Result<()> {
        let count = self.open.records.len();
        if count > 0 {
            let contents = mem::take(&mut self.open);
            self.open_bytes = 0;
            self.unacknowledged.push_back(options.build(contents, self.next_sequence, now)?);
            self.next_sequence = sequence_after(self.next_sequence, count);
        }
        Ok(())
    }

    pub fn has_unsent(&self) -> bool {
        self.in_flight < self.unacknowledged.len()
    }

    /// The next batch, if one may be sent now. From here on it counts as in flight.
    pub fn take_next(&mut self) -> Option<Bytes> {
        let window = if self.known_to_broker { MAX_IN_FLIGHT } else { 1 };
        if self.stalled || self.in_flight >= window {
            return None;
        }
        let bytes = self.unacknowledged.get(self.in_flight)?.bytes.clone();
        self.in_flight += 1;
        Some(bytes)
    }

    /// Drops the oldest batch, which is now stored, and returns how many records it had.
    pub fn acknowledge(&mut self) -> usize {
        self.known_to_broker = true;
        self.in_flight -= 1;
        self.unacknowledged.pop_front().map_or(0, |batch| batch.contents.records.len())
    }

    /// Notes that the oldest batch failed, which makes the answers to the later ones meaningless.
    pub fn stall(&mut self) {
        self.stalled = true;
    }

    pub fn is_stalled(&self) -> bool {
        self.stalled
    }

    /// Starts again from the oldest batch. No answer may still be due.
    pub fn rewind(&mut self) {
        (self.in_flight, self.stalled) = (0, false);
    }

    /// The label of the oldest batch's record, if it has only one.
    pub fn lone_label(&self) -> Option<u64> {
        match self.unacknowledged.front()?.contents.labels[..] {
            [label] => Some(label),
            _ => None,
        }
    }

    /// Replaces the oldest batch, which the broker refused, by its halves. Returns its size.
    pub fn split_oldest(&mut self, options: BatchOptions) -> Result<usize> {
        let Sealed { contents: mut first, first_sequence, time, bytes } =
            self.unacknowledged.pop_front().expect("a batch was refused");
        let half = first.records.len() / 2;
        let second = Records {
            records: first.records.split_off(half),
            labels: first.labels.split_off(half),
        };
        let second = options.build(second, sequence_after(first_sequence, half), time)?;
        self.unacknowledged.push_front(second);
        self.unacknowledged.push_front(options.build(first, first_sequence, time)?);
        Ok(bytes.len())
    }
}

impl BatchOptions {
    fn build(self, contents: Records, first_sequence: i32, time: Timestamp) -> Result<Sealed> {
        let producer = Some((self.id, self.epoch, first_sequence));
        match Batch::build(&contents.records, self.compression, time, producer) {
            Ok(batch) => Ok(Sealed { contents, first_sequence, time, bytes: batch.to_bytes() }),
            // Only a record that fills a batch by itself can pass the format's limits.
            Err(_) => Err(ClientError::BadRecord {
                label: contents.labels[0],
                refusal: ResponseError::MessageTooLarge.into(),
            }),
        }
    }
}

/// Sequence numbers wrap from `i32::MAX` to 0.
fn sequence_after(first: i32, records: usize) -> i32 {
    first.wrapping_add(records as i32) & i32::MAX
}

#[cfg(test)]
mod tests {
    use super::*;

    const OPTIONS: BatchOptions =
        BatchOptions { id: ProducerId(7), epoch: 0, compression: Compression::None };

    fn queue_of(batch_lengths: &[u64]) -> SendQueue {
        let mut queue = SendQueue::default();
        for &length in batch_lengths {
            (0..length).for_each(|label| queue.push(Record::new("x"), label, 1));
            queue.seal(OPTIONS, Timestamp(0)).unwrap();
        }
        queue
    }

    /// The first and last sequence of every batch that may be sent now.
    fn send(queue: &mut SendQueue) -> Vec<(i32, i32)> {
        std::iter::from_fn(|| queue.take_next())
            .map(|bytes| Batch::parse(bytes).unwrap().header.producer().unwrap())
            .map(|producer| (producer.first, producer.last))
            .collect()
    }

    #[test]
    fn the_first_batch_goes_alone_and_then_five_at_a_time() {
        let mut queue = queue_of(&[1; 8]);
        assert_eq!(send(&mut queue), [(0, 0)]);
        queue.acknowledge();
        assert_eq!(send(&mut queue), [(1, 1), (2, 2), (3, 3), (4, 4), (5, 5)]);
    }

    #[test]
    fn after_a_failure_batches_are_sent_again_with_the_same_sequences() {
        let mut queue = queue_of(&[1, 2, 3]);
        send(&mut queue);
        queue.acknowledge();
        assert_eq!(send(&mut queue), [(1, 2), (3, 5)]);

        queue.stall();
        queue.rewind();

        assert_eq!(send(&mut queue), [(1, 2), (3, 5)]);
    }

    #[test]
    fn a_split_leaves_no_gap_in_the_sequence() {
        let mut queue = queue_of(&[3, 2]);
        queue.split_oldest(OPTIONS).unwrap();

        assert_eq!((queue.lone_label(), send(&mut queue)), (Some(0), vec![(0, 0)]));
        queue.acknowledge();
        assert_eq!((queue.lone_label(), send(&mut queue)), (None, vec![(1, 2), (3, 4)]));
    }

    #[test]
    fn sequences_wrap_to_zero() {
        assert_eq!(sequence_after(i32::MAX - 1, 3), 1);
    }
}
