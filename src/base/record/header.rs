//! The fixed header in front of a batch's records. Its numbers are big-endian.

use std::fmt;

use crc_fast::{CrcAlgorithm, Digest};

use super::{BatchError, Compression};
use crate::base::types::{LeaderEpoch, Offset, Producer, ProducerId, Timestamp};

/// The bytes of a batch that come before its first record.
pub const HEADER_LEN: usize = 61;

// Where each field starts.
const BASE_OFFSET: usize = 0;
const LENGTH: usize = 8;
const LEADER_EPOCH: usize = 12;
const MAGIC: usize = 16;
const CRC: usize = 17;
const ATTRIBUTES: usize = 21;
const LAST_OFFSET_DELTA: usize = 23;
const BASE_TIMESTAMP: usize = 27;
const MAX_TIMESTAMP: usize = 35;
const PRODUCER_ID: usize = 43;
const PRODUCER_EPOCH: usize = 51;
const BASE_SEQUENCE: usize = 53;
const RECORD_COUNT: usize = 57;

/// The length field counts the bytes after itself.
const LENGTH_FROM: usize = LEADER_EPOCH;
/// The checksum covers the batch from here on, so it survives the assignment of offsets.
pub const CRC_FROM: usize = ATTRIBUTES;
/// The largest batch that the format, and a Kafka client, can hold.
pub(super) const MAX_BATCH_BYTES: usize = i32::MAX as usize;

/// The attributes' low byte, which has all the bits below.
const FLAGS: usize = ATTRIBUTES + 1;
const CODEC_BITS: u8 = 0b111;
const LOG_APPEND_TIME: u8 = 1 << 3;
const TRANSACTIONAL: u8 = 1 << 4;
const CONTROL: u8 = 1 << 5;
/// corelog's own, in the high byte, which Kafka leaves unused and its clients ignore.
const DELAYS: u8 = 1 << 6;

/// Whether the bytes, which need not be valid, claim to be a compressed batch.
#[cfg(feature = "broker")]
pub fn looks_compressed(batch: &[u8]) -> bool {
    batch.get(FLAGS).is_some_and(|flags| flags & CODEC_BITS != 0)
}

/// A copy of a batch's header.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct BatchHeader([u8; HEADER_LEN]);

/// A header that is being copied from the buffers that it lies across.
pub struct HeaderParts {
    bytes: [u8; HEADER_LEN],
    len: usize,
}

impl HeaderParts {
    pub const NONE: HeaderParts = HeaderParts { bytes: [0; HEADER_LEN], len: 0 };

    /// The parts must come to [`HEADER_LEN`] bytes.
    #[inline]
    pub fn push(&mut self, part: &[u8]) {
        self.bytes[self.len..self.len + part.len()].copy_from_slice(part);
        self.len += part.len();
    }

    /// Takes any bytes as a header, to see what is left of a damaged one.
    #[inline]
    pub fn finish(self) -> BatchHeader {
        BatchHeader(self.bytes)
    }
}

/// An idempotent producer, and the sequence numbers of its batch's first and last record.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sequenced {
    pub id: ProducerId,
    pub epoch: i16,
    pub first: i32,
    /// Less than `first` if the sequence wrapped from `i32::MAX` to 0 within the batch.
    pub last: i32,
}

impl Sequenced {
    pub fn producer(&self) -> Producer {
        Producer { id: self.id, epoch: self.epoch }
    }
}

impl BatchHeader {
    /// The place and the value of the one byte that all headers share.
    pub const FORMAT_MARK: (usize, u8) = (MAGIC, 2);

    #[inline]
    pub fn has_known_format(&self) -> bool {
        (MAGIC, self.0[MAGIC]) == BatchHeader::FORMAT_MARK
    }

    /// Reads the header at the start of `bytes`. The rest of the batch need not be there.
    #[inline]
    pub fn parse(bytes: &[u8]) -> Result<BatchHeader, BatchError> {
        // The older formats have their version in the same place, and can be shorter.
        match bytes.get(MAGIC) {
            Some(2) | None => {}
            Some(&old @ (0 | 1)) => return Err(BatchError::UnsupportedMagic(old)),
            Some(_) => return Err(BatchError::Corrupt("its format version is unknown")),
        }
        let Some(&header) = bytes.first_chunk() else {
            return Err(BatchError::Corrupt("its header is cut short"));
        };
        let header = BatchHeader(header);
        let length = u32::from_be_bytes(header.get(LENGTH)) as usize;
        if !(HEADER_LEN - LENGTH_FROM..=MAX_BATCH_BYTES - LENGTH_FROM).contains(&length) {
            return Err(BatchError::Corrupt("its length is impossible"));
        }
        Ok(header)
    }

    /// The header of a new batch with `count` records in `body`, both within the format's limits.
    pub(super) fn new(
        body: &[u8],
        count: i32,
        compression: Compression,
        base_timestamp: Timestamp,
        max_timestamp: Timestamp,
        producer: Option<(ProducerId, i16, i32)>,
    ) -> BatchHeader {
        let (id, epoch, sequence) = producer.unwrap_or((ProducerId(-1), -1, -1));
        let mut header = BatchHeader([0; HEADER_LEN]);
        header.set(LENGTH, ((HEADER_LEN - LENGTH_FROM + body.len()) as i32).to_be_bytes());
        header.assign(Offset(0), LeaderEpoch::UNKNOWN);
        header.set(MAGIC, [2]);
        header.set(FLAGS, [compression as u8]);
        header.set(LAST_OFFSET_DELTA, (count - 1).to_be_bytes());
        header.set(BASE_TIMESTAMP, base_timestamp.0.to_be_bytes());
        header.set(MAX_TIMESTAMP, max_timestamp.0.to_be_bytes());
        header.set(PRODUCER_ID, id.0.to_be_bytes());
        header.set(PRODUCER_EPOCH, epoch.to_be_bytes());
        header.set(BASE_SEQUENCE, sequence.to_be_bytes());
        header.set(RECORD_COUNT, count.to_be_bytes());
        header.set(CRC, header.compute_crc(body).to_be_bytes());
        header
    }

    #[inline]
    pub fn as_bytes(&self) -> &[u8; HEADER_LEN] {
        &self.0
    }

    /// The size of the whole batch, this header included.
    #[inline]
    pub fn size(&self) -> usize {
        LENGTH_FROM + u32::from_be_bytes(self.get(LENGTH)) as usize
    }

    #[inline]
    pub fn base_offset(&self) -> Offset {
        Offset(i64::from_be_bytes(self.get(BASE_OFFSET)))
    }

    #[inline]
    pub fn leader_epoch(&self) -> LeaderEpoch {
        LeaderEpoch(i32::from_be_bytes(self.get(LEADER_EPOCH)))
    }

    #[inline]
    pub fn last_offset(&self) -> Offset {
        self.base_offset() + i64::from(self.last_offset_delta())
    }

    /// The base offset of the batch that follows.
    #[inline]
    pub fn next_offset(&self) -> Offset {
        self.last_offset() + 1
    }

    #[inline]
    pub fn last_offset_delta(&self) -> i32 {
        i32::from_be_bytes(self.get(LAST_OFFSET_DELTA))
    }

    #[inline]
    pub fn record_count(&self) -> i32 {
        i32::from_be_bytes(self.get(RECORD_COUNT))
    }

    /// The time from which the records count theirs.
    #[inline]
    pub(super) fn base_timestamp(&self) -> Timestamp {
        Timestamp(i64::from_be_bytes(self.get(BASE_TIMESTAMP)))
    }

    #[inline]
    pub fn max_timestamp(&self) -> Timestamp {
        Timestamp(i64::from_be_bytes(self.get(MAX_TIMESTAMP)))
    }

    /// The batch's producer, if it is idempotent.
    #[inline]
    pub fn producer(&self) -> Option<Sequenced> {
        let id = i64::from_be_bytes(self.get(PRODUCER_ID));
        let epoch = i16::from_be_bytes(self.get(PRODUCER_EPOCH));
        let first = i32::from_be_bytes(self.get(BASE_SEQUENCE));
        // Kafka's markers have a producer but no sequence.
        let last =
            if first < 0 { first } else { first.wrapping_add(self.last_offset_delta()) & i32::MAX };
        (id >= 0).then_some(Sequenced { id: ProducerId(id), epoch, first, last })
    }

    /// The records' codec. `parse` accepts an unknown one, so that a damaged batch can be skipped.
    #[inline]
    pub fn compression(&self) -> Result<Compression, BatchError> {
        Compression::from_id(self.0[FLAGS] & CODEC_BITS)
    }

    #[inline]
    pub fn is_transactional(&self) -> bool {
        self.0[FLAGS] & TRANSACTIONAL != 0
    }

    #[inline]
    pub fn is_control(&self) -> bool {
        self.0[FLAGS] & CONTROL != 0
    }

    /// Whether the maximum timestamp is the broker's, and replaces that of every record.
    #[inline]
    pub fn is_log_append_time(&self) -> bool {
        self.0[FLAGS] & LOG_APPEND_TIME != 0
    }

    /// Whether any of its records may be delayed.
    #[inline]
    pub fn has_delays(&self) -> bool {
        self.0[ATTRIBUTES] & DELAYS != 0
    }

    /// Sets that flag, and the checksum with it.
    pub(super) fn mark_delays(&mut self, body: &[u8]) {
        self.0[ATTRIBUTES] |= DELAYS;
        self.set(CRC, self.compute_crc(body).to_be_bytes());
    }

    /// Gives the batch its place in a log. The checksum stays valid.
    #[inline]
    pub fn assign(&mut self, base: Offset, epoch: LeaderEpoch) {
        self.set(BASE_OFFSET, base.0.to_be_bytes());
        self.set(LEADER_EPOCH, epoch.0.to_be_bytes());
    }

    /// Replaces the maximum timestamp, and the checksum with it.
    pub(super) fn set_max_timestamp(&mut self, max: Timestamp, log_append_time: bool, body: &[u8]) {
        if log_append_time {
            self.0[FLAGS] |= LOG_APPEND_TIME;
        }
        self.set(MAX_TIMESTAMP, max.0.to_be_bytes());
        self.set(CRC, self.compute_crc(body).to_be_bytes());
    }

    /// Sets both flags, and the checksum with them.
    pub fn set_transactional(&mut self, transactional: bool, control: bool, body: &[u8]) {
        self.0[FLAGS] &= !(TRANSACTIONAL | CONTROL);
        self.0[FLAGS] |= (u8::from(transactional) * TRANSACTIONAL) | (u8::from(control) * CONTROL);
        self.set(CRC, self.compute_crc(body).to_be_bytes());
    }

    /// Describes another body, with some of the same records.
    pub(super) fn refill(&mut self, body: &[u8], count: i32, codec: Compression, max: Timestamp) {
        self.set(LENGTH, ((HEADER_LEN - LENGTH_FROM + body.len()) as i32).to_be_bytes());
        self.0[FLAGS] = self.0[FLAGS] & !CODEC_BITS | codec as u8;
        self.set(RECORD_COUNT, count.to_be_bytes());
        self.set_max_timestamp(max, false, body);
    }

    /// Makes `end` the offset after the batch, which has no record from there on.
    pub(super) fn end_at(&mut self, end: Offset, body: &[u8]) {
        self.set(LAST_OFFSET_DELTA, ((end - self.base_offset() - 1) as i32).to_be_bytes());
        self.set(CRC, self.compute_crc(body).to_be_bytes());
    }

    pub(super) fn compute_crc(&self, body: &[u8]) -> u32 {
        let mut digest = Digest::new(CrcAlgorithm::Crc32Iscsi);
        digest.update(&self.0[CRC_FROM..]);
        digest.update(body);
        digest.finalize() as u32
    }

    #[inline]
    pub fn check_crc(&self, computed: u32) -> Result<(), BatchError> {
        if computed != u32::from_be_bytes(self.get(CRC)) {
            return Err(BatchError::Corrupt("its checksum does not match"));
        }
        Ok(())
    }

    #[inline]
    fn get<const N: usize>(&self, at: usize) -> [u8; N] {
        *self.0[at..].first_chunk().expect("every field lies within the header")
    }

    #[inline]
    fn set<const N: usize>(&mut self, at: usize, value: [u8; N]) {
        self.0[at..at + N].copy_from_slice(&value);
    }
}

impl fmt::Debug for BatchHeader {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("BatchHeader")
            .field("offsets", &(self.base_offset().0..=self.last_offset().0))
            .field("size", &self.size())
            .field("max_timestamp", &self.max_timestamp().0)
            .field("producer", &self.producer())
            .finish_non_exhaustive()
    }
}
