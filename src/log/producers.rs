//! What a partition remembers of idempotent producers, to store each of their batches once.

use std::collections::HashMap;

use bytes::BufMut;

use super::codec::Fields;
use super::{Appended, Partition, ProducerInfo, Transactions};
use crate::record::{BatchHeader, Serial};
use crate::types::{Error, Offset, Producer, ProducerId, Result, Timestamp};

/// Kafka's clients keep at most this many batches in flight to a partition.
const REMEMBERED: usize = 5;
/// Past this many producers in one partition, the quietest eighth is forgotten.
const MAX_PRODUCERS: usize = 65_536;
/// Clients give up on a batch well before this, so such a producer has nothing left to retry.
const QUIET_MS: i64 = 10 * 60 * 1000;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
struct Stored {
    first_sequence: i32,
    last_sequence: i32,
    base: Offset,
}

impl Stored {
    /// Sequences wrap from `i32::MAX` to 0.
    fn next(&self) -> Offset {
        self.base + i64::from(self.last_sequence.wrapping_sub(self.first_sequence) & i32::MAX) + 1
    }
}

#[derive(Clone, Debug, PartialEq)]
struct Known {
    epoch: i16,
    last_write: Timestamp,
    /// The newest is first.
    batches: [Option<Stored>; REMEMBERED],
    /// The sequence that is next while there are no batches.
    resume: i32,
    /// The offset of its last marker, and the transaction that this ended.
    ended: Option<(Offset, Serial)>,
}

impl Known {
    fn start_epoch(&mut self, epoch: i16) {
        (self.epoch, self.batches, self.resume) = (epoch, [None; REMEMBERED], 0);
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Producers(HashMap<ProducerId, Known, foldhash::fast::FixedState>);

impl Producers {
    /// Refuses a batch that is out of order. For a retry, returns where the original is.
    /// Producers that last wrote before `expired` count as unknown, and may start anywhere.
    pub fn check(&self, header: &BatchHeader, expired: Timestamp) -> Result<Option<Appended>> {
        let Some(batch) = header.producer() else { return Ok(None) };
        let Some(known) = self.0.get(&batch.id).filter(|known| known.last_write >= expired) else {
            return Ok(None);
        };
        if batch.epoch < known.epoch {
            return Err(Error::StaleProducerEpoch { found: batch.epoch, current: known.epoch });
        }
        let mut expected = 0;
        if batch.epoch == known.epoch {
            let same =
                |s: &&Stored| (s.first_sequence, s.last_sequence) == (batch.first, batch.last);
            if let Some(original) = known.batches.iter().flatten().find(same) {
                return Ok(Some(Appended { first: original.base, next: original.next() }));
            }
            expected = known.batches[0]
                .map_or(known.resume, |s| s.last_sequence.wrapping_add(1) & i32::MAX);
        }
        if batch.first != expected {
            return Err(Error::OutOfOrderSequence { found: batch.first, expected });
        }
        Ok(None)
    }

    pub fn knows(&self, id: ProducerId) -> bool {
        self.0.contains_key(&id)
    }

    pub fn epoch(&self, id: ProducerId) -> Option<i16> {
        Some(self.0.get(&id)?.epoch)
    }

    pub fn last_ended(&self, id: ProducerId) -> Option<Serial> {
        Some(self.0.get(&id)?.ended?.1)
    }

    pub fn describe(&self, transactions: &Transactions) -> impl Iterator<Item = ProducerInfo> {
        self.0.iter().map(|(&id, known)| ProducerInfo {
            producer: Producer { id, epoch: known.epoch },
            last_sequence: known.batches[0].map(|batch| batch.last_sequence),
            last_write: known.last_write,
            last_ended: known.ended.map(|(_, serial)| serial),
            open: transactions.open(id).map(|(first, _)| first),
        })
    }

    pub fn record(&mut self, header: &BatchHeader, now: Timestamp) {
        let Some(batch) = header.producer() else { return };
        if self.0.len() >= MAX_PRODUCERS && !self.0.contains_key(&batch.id) {
            self.forget_quietest();
        }
        let (epoch, batches) = (batch.epoch, [None; REMEMBERED]);
        let fresh = || Known { epoch, last_write: now, batches, resume: 0, ended: None };
        let producer = self.0.entry(batch.id).or_insert_with(fresh);
        producer.last_write = now;
        if let Some(marker) = header.marker() {
            producer.ended = Some((header.base_offset(), marker.serial));
            if epoch > producer.epoch {
                producer.start_epoch(epoch);
            }
            return;
        }
        if producer.epoch != epoch {
            producer.start_epoch(epoch);
        }
        let (first_sequence, last_sequence) = (batch.first, batch.last);
        producer.batches.copy_within(..REMEMBERED - 1, 1);
        producer.batches[0] =
            Some(Stored { first_sequence, last_sequence, base: header.base_offset() });
    }

    fn forget_quietest(&mut self) {
        tracing::warn!(
            "a partition has {MAX_PRODUCERS} idempotent producers, and forgets the quietest \
             eighth; reuse producers, or lower producer.id.expiration.ms"
        );
        let mut ages: Vec<_> = self.0.iter().map(|(id, known)| (known.last_write, *id)).collect();
        let (quietest, ..) = ages.select_nth_unstable(MAX_PRODUCERS / 8);
        for (_, id) in quietest {
            self.0.remove(id);
        }
    }

    pub fn count(&self) -> usize {
        self.0.len()
    }

    pub fn expire(&mut self, expired: Timestamp, transactions: &Transactions) {
        self.0.retain(|id, it| it.last_write >= expired || transactions.open(*id).is_some());
    }

    fn bytes(&self) -> usize {
        self.0.capacity() * size_of::<(ProducerId, Known)>()
    }

    /// Returns how many were forgotten.
    fn forget_quiet(&mut self, now: Timestamp, transactions: &Transactions) -> usize {
        let before = self.0.len();
        self.expire(Timestamp(now.0.saturating_sub(QUIET_MS)), transactions);
        self.0.shrink_to_fit();
        before - self.0.len()
    }

    /// Forgets the batches that were cut from the log.
    pub fn forget_from(&mut self, cut: Offset) {
        self.0.retain(|_, producer| {
            while let Some(newest) = producer.batches[0].take_if(|newest| newest.next() > cut) {
                producer.resume = newest.first_sequence;
                producer.batches.rotate_left(1);
            }
            // A transaction begins only when the marker before it is committed.
            if let Some(ended) = producer.ended.as_mut().filter(|(offset, _)| *offset >= cut) {
                *ended = (Offset(-1), ended.1.previous());
            }
            producer.batches[0].is_some() || producer.ended.is_some()
        });
    }

    pub fn encode(&self, out: &mut Vec<u8>) {
        out.put_u32(self.0.len() as u32);
        for (id, producer) in &self.0 {
            out.put_i64(id.0);
            out.put_i16(producer.epoch);
            out.put_i64(producer.last_write.0);
            out.put_i32(producer.resume);
            out.put_u32(producer.ended.is_some().into());
            if let Some((offset, serial)) = producer.ended {
                out.put_i64(offset.0);
                out.put_u32(serial.number());
            }
            out.put_u32(producer.batches.iter().flatten().count() as u32);
            for stored in producer.batches.iter().flatten() {
                out.put_i32(stored.first_sequence);
                out.put_i32(stored.last_sequence);
                out.put_i64(stored.base.0);
            }
        }
    }

    pub fn decode(fields: &mut Fields) -> Option<Producers> {
        let stored = |f: &mut Fields| {
            Some(Stored { first_sequence: f.i32()?, last_sequence: f.i32()?, base: f.offset()? })
        };
        let producer = |f: &mut Fields| {
            let (id, epoch) = (ProducerId(f.i64()?), f.i16()?);
            let (last_write, resume) = (f.timestamp()?, f.i32()?);
            let ended: Vec<_> = f.list(|f| Some((f.offset()?, Serial::new(f.u32()?))))?;
            let (ended, listed): (_, Vec<_>) = (ended.first().copied(), f.list(stored)?);
            let batches = std::array::from_fn(|index| listed.get(index).copied());
            Some((id, Known { epoch, last_write, batches, resume, ended }))
        };
        fields.list(producer).map(Producers)
    }
}

impl Partition {
    /// The memory that its producers take.
    pub fn producer_bytes(&self) -> usize {
        self.inner.borrow().state.producers.bytes()
    }

    /// Forgets, ahead of their expiry, the producers that can no longer be retrying. Returns how
    /// many those were.
    pub fn forget_quiet_producers(&self, now: Timestamp) -> usize {
        let state = &mut self.inner.borrow_mut().state;
        state.producers.forget_quiet(now, &state.transactions)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::record::{Batch, Compression, Record};
    use crate::types::LeaderEpoch;

    const NEVER: Timestamp = Timestamp(0);

    fn header(id: i64, epoch: i16, sequence: i32, base: i64) -> BatchHeader {
        let records = [Record::new("a"), Record::new("b")];
        let producer = Some((ProducerId(id), epoch, sequence));
        let mut header = Batch::build(&records, Compression::None, NEVER, producer).unwrap().header;
        header.assign(Offset(base), LeaderEpoch(0));
        header
    }

    #[test]
    fn sequences_wrap_and_a_wrapped_retry_gets_its_offsets() {
        let mut producers = Producers::default();
        producers.record(&header(1, 0, i32::MAX, 10), NEVER);
        let retry = producers.check(&header(1, 0, i32::MAX, 0), NEVER).unwrap();
        assert_eq!(retry, Some(Appended { first: Offset(10), next: Offset(12) }));
        assert_eq!(producers.check(&header(1, 0, 1, 0), NEVER).unwrap(), None);
    }

    #[test]
    fn an_expired_producer_may_start_anywhere() {
        let mut producers = Producers::default();
        producers.record(&header(1, 0, 0, 0), Timestamp(5));
        assert!(producers.check(&header(1, 0, 9, 0), Timestamp(5)).is_err());
        assert_eq!(producers.check(&header(1, 0, 9, 0), Timestamp(6)).unwrap(), None);
    }

    #[test]
    fn a_batch_that_was_cut_is_stored_again_when_retried() {
        let mut producers = Producers::default();
        producers.record(&header(1, 0, 0, 0), NEVER);
        producers.record(&header(1, 0, 2, 2), NEVER);
        producers.forget_from(Offset(2));
        assert_eq!(producers.check(&header(1, 0, 2, 0), NEVER).unwrap(), None);
        assert!(producers.check(&header(1, 0, 0, 0), NEVER).unwrap().is_some());
    }

    #[test]
    fn quiet_producers_give_their_memory_back_and_recent_ones_stay() {
        let mut producers = Producers::default();
        (0..1000).for_each(|id| producers.record(&header(id, 0, 0, 0), Timestamp(id)));
        let before = producers.bytes();

        assert_eq!(
            producers.forget_quiet(Timestamp(999 + QUIET_MS), &Transactions::default()),
            999
        );

        assert!(producers.bytes() < before / 100);
        assert!(producers.check(&header(999, 0, 0, 0), NEVER).unwrap().is_some());
    }

    #[test]
    fn the_table_is_bounded_and_keeps_the_latest_writers() {
        let mut producers = Producers::default();
        (0..=MAX_PRODUCERS as i64)
            .for_each(|id| producers.record(&header(id, 0, 0, 0), Timestamp(id)));
        assert_eq!(producers.0.len(), MAX_PRODUCERS / 8 * 7 + 1);
        assert_eq!(producers.0.keys().min(), Some(&ProducerId(MAX_PRODUCERS as i64 / 8)));
    }
}
