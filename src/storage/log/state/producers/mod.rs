//! What a partition remembers of idempotent producers, to store each of their batches once.
//!
//! Those that have written lately are in memory, and the rest in [`Pages`]. Replay and followers
//! read no page, so what memory has of a producer may be only the latest part. A leader loads the
//! rest before it checks a batch.

mod known;
mod pages;

use std::collections::HashMap;

use bytes::BufMut;

pub use known::Known;
#[cfg(feature = "broker")]
pub use known::ProducerInfo;
pub use pages::{Pages, ProducerPage};

use super::codec::Fields;

use super::{Appended, Transactions};
use crate::base::record::BatchHeader;
use crate::base::types::{Offset, Producer, ProducerId, Result, Timestamp};
use crate::storage::log::limits::Hasher;

/// What one takes in memory with five batches, and its part of the table's spare capacity. Tests
/// page out a few.
pub const BYTES_EACH: usize = if cfg!(test) { 16 << 10 } else { 192 };

/// The producers in memory.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Producers(HashMap<ProducerId, Known, Hasher>);

impl Producers {
    /// As [`Known::check`]. Producers that last wrote before `expired` count as unknown, and may
    /// start anywhere.
    pub fn check(&self, header: &BatchHeader, expired: Timestamp) -> Result<Option<Appended>> {
        let Some(batch) = header.producer() else { return Ok(None) };
        let known = self.0.get(&batch.id).filter(|known| known.last_write >= expired);
        known.map_or(Ok(None), |known| known.check(batch))
    }

    pub fn get(&self, id: ProducerId) -> Option<&Known> {
        self.0.get(&id)
    }

    pub fn iter(&self) -> impl Iterator<Item = (ProducerId, &Known)> {
        self.0.iter().map(|(id, known)| (*id, known))
    }

    pub fn count(&self) -> usize {
        self.0.len()
    }

    pub fn record(&mut self, header: &BatchHeader, now: Timestamp) {
        let Some(batch) = header.producer() else { return };
        let known = self.0.entry(batch.id).or_insert_with(|| Known::new(batch.epoch, now));
        known.record(batch, header, now);
    }

    pub fn absorb(&mut self, id: ProducerId, earlier: Known) {
        match self.0.get_mut(&id) {
            Some(known) => known.absorb(earlier),
            None => drop(self.0.insert(id, earlier)),
        }
    }

    pub fn remove(&mut self, ids: &[ProducerId]) {
        ids.iter().for_each(|id| drop(self.0.remove(id)));
        self.0.shrink_to_fit();
    }

    pub fn expire(&mut self, expired: Timestamp, transactions: &Transactions) {
        self.0.retain(|id, it| it.last_write >= expired || transactions.open(*id).is_some());
        self.0.shrink_to(2 * self.0.len());
    }

    /// Forgets the batches that were truncated from the log. Returns each producer's first among
    /// them.
    pub fn forget_from(&mut self, truncated_at: Offset, cold: &Pages) -> Vec<(Producer, i32)> {
        let mut first = Vec::new();
        self.0.retain(|&id, known| {
            first.extend(
                known.forget_from(truncated_at).map(|it| (Producer { id, epoch: known.epoch }, it)),
            );
            // Its page may be several batches behind.
            !known.is_blank() || cold.covering(id).is_some()
        });
        first
    }

    pub fn encode(&self, out: &mut Vec<u8>) {
        out.put_u32(self.0.len() as u32);
        self.iter().for_each(|(id, known)| known.encode(id, out));
    }

    pub fn decode(fields: &mut Fields) -> Option<Producers> {
        fields.list(Known::decode).map(Producers)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::record::{Batch, Compression, Record};
    use crate::base::types::LeaderEpoch;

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
    fn a_batch_that_was_truncated_is_stored_again_when_retried() {
        let mut producers = Producers::default();
        producers.record(&header(1, 0, 0, 0), NEVER);
        producers.record(&header(1, 0, 2, 2), NEVER);
        producers.forget_from(Offset(2), &Pages::default());
        assert_eq!(producers.check(&header(1, 0, 2, 0), NEVER).unwrap(), None);
        assert!(producers.check(&header(1, 0, 0, 0), NEVER).unwrap().is_some());
    }

    #[test]
    fn a_producer_that_is_recorded_in_two_parts_is_known_as_if_it_were_whole() {
        let batches = [(0, 0), (0, 2), (0, 4), (1, 0), (1, 2), (1, 4), (1, 6), (1, 8), (1, 10)];
        let record = |producers: &mut Producers, places: std::ops::Range<usize>| {
            for (base, (epoch, sequence)) in
                (0..).step_by(2).zip(batches).take(places.end).skip(places.start)
            {
                producers.record(&header(1, epoch, sequence, base), NEVER);
            }
        };
        for (split, end) in (2..=batches.len()).flat_map(|end| (1..end).map(move |at| (at, end))) {
            let [mut whole, mut earlier, mut later] = [(); 3].map(|()| Producers::default());
            record(&mut whole, 0..end);
            record(&mut earlier, 0..split);
            record(&mut later, split..end);

            later.absorb(ProducerId(1), earlier.get(ProducerId(1)).unwrap().clone());

            assert_eq!(later, whole, "{split} of {end}");
        }
    }
}
