//! What a partition knows of one idempotent producer.

use bytes::BufMut;
use smallvec::SmallVec;

use crate::base::record::{BatchHeader, Sequenced, Serial};
#[cfg(feature = "broker")]
use crate::base::types::Producer;
use crate::base::types::{Error, Offset, ProducerId, Result, Timestamp};
use crate::storage::log::state::{Appended, Fields};

/// A producer, as a partition knows it.
#[derive(Clone, Copy, Debug)]
#[cfg(feature = "broker")]
pub struct ProducerInfo {
    pub producer: Producer,
    pub last_sequence: Option<i32>,
    pub last_write: Timestamp,
    pub last_ended: Option<Serial>,
    /// Where its open transaction begins.
    pub open: Option<Offset>,
}

/// Kafka's clients keep at most this many batches in flight to a partition.
const REMEMBERED: usize = 5;

#[derive(Clone, Copy, Debug, PartialEq)]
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
pub struct Known {
    pub epoch: i16,
    pub last_write: Timestamp,
    /// The newest is first. Most short-lived producers have one.
    batches: SmallVec<[Stored; 1]>,
    /// The sequence that is next while there are no batches.
    resume: i32,
    /// The offset of its last marker, and the transaction that this ended.
    ended: Option<(Offset, Serial)>,
}

impl Known {
    pub fn new(epoch: i16, now: Timestamp) -> Known {
        Known { epoch, last_write: now, batches: SmallVec::new(), resume: 0, ended: None }
    }

    /// Refuses a batch that is out of order. For a retry, returns where the original is.
    pub fn check(&self, batch: Sequenced) -> Result<Option<Appended>> {
        if batch.epoch < self.epoch {
            return Err(Error::StaleProducerEpoch { found: batch.epoch, current: self.epoch });
        }
        let mut expected = 0;
        if batch.epoch == self.epoch {
            let same =
                |s: &&Stored| (s.first_sequence, s.last_sequence) == (batch.first, batch.last);
            if let Some(original) = self.batches.iter().find(same) {
                return Ok(Some(Appended { first: original.base, next: original.next() }));
            }
            let after = |newest: &Stored| newest.last_sequence.wrapping_add(1) & i32::MAX;
            expected = self.batches.first().map_or(self.resume, after);
        }
        if batch.first != expected {
            return Err(Error::OutOfOrderSequence { found: batch.first, expected });
        }
        Ok(None)
    }

    /// Whether it has batches, and all of them are before `offset`.
    #[cfg(feature = "broker")]
    pub fn ends_before(&self, offset: Offset) -> bool {
        self.batches.first().is_some_and(|newest| newest.base < offset)
    }

    pub fn last_ended(&self) -> Option<Serial> {
        Some(self.ended?.1)
    }

    #[cfg(feature = "broker")]
    pub fn describe(&self, id: ProducerId, open: Option<Offset>) -> ProducerInfo {
        ProducerInfo {
            producer: Producer { id, epoch: self.epoch },
            last_sequence: self.batches.first().map(|batch| batch.last_sequence),
            last_write: self.last_write,
            last_ended: self.last_ended(),
            open,
        }
    }

    pub fn record(&mut self, batch: Sequenced, header: &BatchHeader, now: Timestamp) {
        self.last_write = now;
        let marker = header.marker();
        if batch.epoch > self.epoch || (batch.epoch < self.epoch && marker.is_none()) {
            (self.epoch, self.batches, self.resume) = (batch.epoch, SmallVec::new(), 0);
        }
        if let Some(marker) = marker {
            self.ended = Some((header.base_offset(), marker.serial));
            return;
        }
        if self.batches.len() == 1 {
            self.batches.reserve_exact(REMEMBERED - 1);
        }
        self.batches.truncate(REMEMBERED - 1);
        let (first_sequence, last_sequence, base) = (batch.first, batch.last, header.base_offset());
        self.batches.insert(0, Stored { first_sequence, last_sequence, base });
    }

    /// Adds what was known of the producer before all that is here.
    pub fn absorb(&mut self, earlier: Known) {
        self.ended = self.ended.or(earlier.ended);
        let is_truncated = self.batches.is_empty() && self.resume != 0;
        if self.batches.is_empty() && !is_truncated && self.epoch <= earlier.epoch {
            (self.epoch, self.resume) = (earlier.epoch, earlier.resume);
        }
        if self.epoch == earlier.epoch && !is_truncated {
            let oldest = self.batches.last().map(|batch| batch.base);
            let before = |batch: &Stored| oldest.is_none_or(|oldest| batch.base < oldest);
            self.batches.extend(earlier.batches.into_iter().filter(before));
            self.batches.truncate(REMEMBERED);
        }
    }

    /// Forgets the batches that were truncated from the log. Returns the first sequence among them.
    pub fn forget_from(&mut self, truncated_at: Offset) -> Option<i32> {
        // A transaction begins only when the marker before it is committed.
        if let Some(ended) = self.ended.as_mut().filter(|(offset, _)| *offset >= truncated_at) {
            *ended = (Offset(-1), ended.1.previous());
        }
        let gone = self.batches.iter().take_while(|batch| batch.next() > truncated_at).count();
        self.resume = self.batches.drain(..gone).next_back()?.first_sequence;
        Some(self.resume)
    }

    pub fn is_blank(&self) -> bool {
        self.batches.is_empty() && self.ended.is_none()
    }

    pub fn encode(&self, id: ProducerId, out: &mut Vec<u8>) {
        out.put_i64(id.0);
        out.put_i16(self.epoch);
        out.put_i64(self.last_write.0);
        out.put_i32(self.resume);
        out.put_u32(self.ended.is_some().into());
        if let Some((offset, serial)) = self.ended {
            out.put_i64(offset.0);
            out.put_u32(serial.number());
        }
        out.put_u32(self.batches.len() as u32);
        for stored in &self.batches {
            out.put_i32(stored.first_sequence);
            out.put_i32(stored.last_sequence);
            out.put_i64(stored.base.0);
        }
    }

    pub fn decode(f: &mut Fields) -> Option<(ProducerId, Known)> {
        let stored = |f: &mut Fields| {
            Some(Stored { first_sequence: f.i32()?, last_sequence: f.i32()?, base: f.offset()? })
        };
        let (id, epoch) = (ProducerId(f.i64()?), f.i16()?);
        let (last_write, resume) = (f.timestamp()?, f.i32()?);
        let ended: SmallVec<[_; 1]> = f.list(|f| Some((f.offset()?, Serial::new(f.u32()?))))?;
        let (ended, mut batches): (_, SmallVec<_>) = (ended.first().copied(), f.list(stored)?);
        batches.truncate(REMEMBERED);
        Some((id, Known { epoch, last_write, batches, resume, ended }))
    }
}
