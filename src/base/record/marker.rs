//! The control batch that ends a transaction in a partition.
//!
//! Its record is Kafka's. Its header also has the outcome and the transaction's serial, in the
//! sequence field that Kafka's markers leave unused, so that headers are enough to follow a log.

use serde::{Deserialize, Serialize};

use super::BatchHeader;
#[cfg(feature = "broker")]
use super::{Batch, Compression, Record};
use crate::base::types::Producer;
#[cfg(feature = "broker")]
use crate::base::types::Timestamp;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    Abort = 0,
    Commit = 1,
}

/// Counts the transactions of one transactional id, from 1, and wraps. An epoch cannot tell them
/// apart, since older clients keep theirs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Serial(u32);

impl Serial {
    const MASK: u32 = (1 << 30) - 1;
    /// No message is late by this many transactions.
    const RECENT: u32 = 1 << 20;

    pub fn new(number: u32) -> Serial {
        Serial(number & Serial::MASK)
    }

    pub fn number(self) -> u32 {
        self.0
    }

    #[cfg(any(test, feature = "broker"))]
    pub fn next(self) -> Serial {
        Serial::new(self.0.wrapping_add(1))
    }

    pub fn previous(self) -> Serial {
        Serial::new(self.0.wrapping_sub(1))
    }

    /// Whether this transaction is over once `ended` is.
    pub fn is_over_by(self, ended: Serial) -> bool {
        ended.0.wrapping_sub(self.0) & Serial::MASK < Serial::RECENT
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Marker {
    pub producer: Producer,
    pub serial: Serial,
    pub outcome: Outcome,
}

impl Marker {
    #[cfg(feature = "broker")]
    pub fn batch(self, now: Timestamp) -> Batch {
        const VERSION: [u8; 2] = [0; 2];
        let Marker { producer, serial: Serial(serial), outcome } = self;
        // Kafka has the coordinator's epoch in the value, for the same purpose.
        let record = Record::new([&VERSION[..], &serial.to_be_bytes()].concat())
            .with_key([VERSION, [0, outcome as u8]].concat());
        let sequence = (serial << 1 | outcome as u32) as i32 & i32::MAX;
        let producer = Some((producer.id, producer.epoch, sequence));
        let mut batch = Batch::build(&[record], Compression::None, now, producer)
            .expect("one short record fits a batch");
        batch.header.set_transactional(true, true, &batch.body);
        batch
    }
}

impl BatchHeader {
    #[inline]
    pub fn marker(&self) -> Option<Marker> {
        let batch = self.producer().filter(|_| self.is_control())?;
        Some(Marker {
            producer: batch.producer(),
            serial: Serial::new(batch.first as u32 >> 1),
            outcome: if batch.first & 1 == 1 { Outcome::Commit } else { Outcome::Abort },
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::types::ProducerId;

    #[test]
    fn a_marker_has_kafkas_record_and_can_be_read_from_its_header() {
        let producer = Producer { id: ProducerId(7), epoch: 3 };
        for (outcome, serial) in [(Outcome::Abort, 258), (Outcome::Commit, Serial::MASK)] {
            let marker = Marker { producer, serial: Serial(serial), outcome };
            let batch = marker.batch(Timestamp(5));
            assert_eq!((batch.verify(), batch.header.marker()), (Ok(()), Some(marker)));
            let record = batch.records().unwrap().remove(0);
            assert_eq!(record.key.unwrap()[..], [0, 0, 0, outcome as u8]);
            assert_eq!(record.value.unwrap()[2..], serial.to_be_bytes());
        }
    }

    #[test]
    fn serials_keep_their_order_when_they_wrap() {
        let last = Serial(Serial::MASK);
        assert!(last.is_over_by(last) && last.is_over_by(last.next()));
        assert!(!last.next().is_over_by(last));
    }
}
