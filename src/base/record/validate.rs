//! The checks on a batch that a producer sent, in the order in which Kafka makes them.
//!
//! Every produced byte passes through here. An uncompressed batch costs one checksum, one walk over
//! its records' lengths, and no allocation.

use bytes::{Buf, Bytes};

use super::decompress::with_decompressed;
use super::header::CRC_FROM;
use super::walk::Walk;
use super::{Batch, BatchError, BatchHeader, Compression, HEADER_LEN, Record};
use crate::base::types::{Offset, Timestamp, TopicConfig};

/// The most that one batch's records may take when decompressed.
const MAX_DECOMPRESSED: usize = 128 << 20;

/// What a topic demands of a batch.
#[derive(Clone, Copy, Debug)]
pub struct Rules {
    /// The largest batch as it was sent, with its header.
    pub max_bytes: usize,
    /// The most that compressed records may expand to. Above 256 MiB, it counts as 256 MiB.
    pub max_decompressed_bytes: usize,
    pub now: Timestamp,
    /// Whether `now` replaces the records' own timestamps, which then go unchecked.
    pub log_append_time: bool,
    /// How far a timestamp may be after `now`.
    pub max_ahead_ms: i64,
    /// How far a timestamp may be before `now`.
    pub max_behind_ms: i64,
    /// Whether a null key is refused, as on a compacted topic.
    pub require_keys: bool,
}

impl Batch {
    /// A batch of `records`, if the rules allow it.
    pub fn of(records: &[Record], rules: &Rules) -> Result<Batch, BatchError> {
        let batch = Batch::build(records, Compression::None, rules.now, None)?;
        let is_plain = |record: &Record| {
            record.timestamp.is_none() && (record.key.is_some() || !rules.require_keys)
        };
        let is_valid = !rules.log_append_time
            && records.iter().all(is_plain)
            && batch.header.size() <= rules.max_bytes;
        if is_valid { Ok(batch) } else { Batch::validate(batch.to_bytes(), rules) }
    }

    /// Accepts `bytes` if they are exactly one batch that a producer may append, and sets the
    /// header's maximum timestamp.
    pub fn validate(mut bytes: Bytes, rules: &Rules) -> Result<Batch, BatchError> {
        if is_cut_short(&bytes) {
            return Err(BatchError::InvalidRecord("it is empty, or shorter than it says"));
        }
        let mut header = BatchHeader::parse(&bytes)?;
        check_extent(&header, bytes.len(), rules)?;
        header.check_crc(crc_fast::crc32_iscsi(&bytes[CRC_FROM..]))?;
        check_header(&header)?;

        bytes.advance(HEADER_LEN);
        let check = |plain: &[u8]| check_records(&header, plain, rules);
        let newest =
            with_decompressed(header.compression()?, &bytes, rules.max_decompressed_bytes, check)?;

        if rules.log_append_time {
            header.set_max_timestamp(rules.now, true, &bytes);
        } else if newest != header.max_timestamp() {
            header.set_max_timestamp(newest, false, &bytes);
        }
        Ok(Batch { header, body: bytes })
    }
}

/// Kafka looks at this first, so it decides the code for a batch with several faults.
fn is_cut_short(bytes: &[u8]) -> bool {
    bytes.split_first_chunk::<12>().is_none_or(|(&[.., a, b, c, d], rest)| {
        i64::from(i32::from_be_bytes([a, b, c, d])) > rest.len() as i64
    })
}

fn check_extent(header: &BatchHeader, len: usize, rules: &Rules) -> Result<(), BatchError> {
    let size = header.size();
    if size < len {
        Err(BatchError::InvalidRecord("bytes follow it, and a partition takes one batch at a time"))
    } else if header.base_offset() != Offset(0) {
        Err(BatchError::InvalidRecord("its base offset is not 0"))
    } else if size > rules.max_bytes {
        Err(BatchError::TooLarge { size, limit: rules.max_bytes })
    } else {
        Ok(())
    }
}

fn check_header(header: &BatchHeader) -> Result<(), BatchError> {
    if header.record_count() <= 0 {
        Err(BatchError::InvalidRecord("it has no records"))
    } else if header.last_offset_delta() != header.record_count() - 1 {
        Err(BatchError::InvalidRecord("its record count and its range of offsets disagree"))
    } else if header.producer().is_some_and(|producer| producer.first < 0) {
        Err(BatchError::InvalidRecord("it has a producer id and a negative sequence number"))
    } else if header.is_control() {
        Err(BatchError::InvalidRecord("only the broker writes control records"))
    } else if header.is_transactional() && header.producer().is_none() {
        Err(BatchError::InvalidRecord("it is transactional, and has no producer id"))
    } else if header.is_log_append_time() {
        Err(BatchError::InvalidTimestampType)
    } else {
        Ok(())
    }
}

/// Returns the greatest of the records' timestamps.
fn check_records(
    header: &BatchHeader,
    plain: &[u8],
    rules: &Rules,
) -> Result<Timestamp, BatchError> {
    let (earliest, latest) = rules.accepted_times();
    let base = header.base_timestamp();
    let mut newest = Timestamp::NONE;
    let mut expected_delta = 0;
    let mut walk = Walk::new(plain, header.record_count());
    while let Some(record) = walk.next_record()? {
        if record.offset_delta != expected_delta {
            return Err(BatchError::InvalidRecord("its records' offsets do not count up from 0"));
        }
        if rules.require_keys && record.key.is_none() {
            return Err(BatchError::InvalidRecord("a record for a compacted topic has no key"));
        }
        let timestamp = Timestamp(base.0.wrapping_add(record.timestamp_delta));
        if (timestamp < earliest || timestamp > latest) && timestamp != Timestamp::NONE {
            return Err(BatchError::InvalidTimestamp { timestamp, earliest, latest });
        }
        newest = newest.max(timestamp);
        expected_delta += 1;
    }
    Ok(newest)
}

impl Rules {
    /// What a topic asks of a batch that arrives at `now`.
    pub fn of(config: &TopicConfig, now: Timestamp) -> Rules {
        Rules {
            max_bytes: config.max_message_bytes,
            max_decompressed_bytes: MAX_DECOMPRESSED,
            now,
            log_append_time: config.log_append_time,
            max_ahead_ms: config.timestamp_after_max_ms,
            max_behind_ms: config.timestamp_before_max_ms,
            require_keys: config.compact,
        }
    }

    fn accepted_times(&self) -> (Timestamp, Timestamp) {
        if self.log_append_time {
            return (Timestamp(i64::MIN), Timestamp(i64::MAX));
        }
        let earliest = self.now.0.saturating_sub(self.max_behind_ms);
        let latest = self.now.0.saturating_add(self.max_ahead_ms);
        (Timestamp(earliest), Timestamp(latest))
    }
}
