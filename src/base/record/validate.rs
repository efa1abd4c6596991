//! The checks on a batch that a producer sent, in the order in which Kafka makes them.
//!
//! Every produced byte passes through here. An uncompressed batch costs one checksum, one walk over
//! its records' lengths, and no allocation. A compressed one is checked as it expands.

use bytes::{Buf, Bytes};

use super::compress::{Codec, Compressor};
use super::decompress::{Limits, in_pieces};
use super::error::{BadRecords, Fault};
use super::header::CRC_FROM;
use super::skim::{Outline, Skim};
use super::walk::{DELIVER_AT, Walk};
use super::{Batch, BatchError, BatchHeader, Compression, HEADER_LEN, Record};
use crate::base::types::{Offset, Timestamp, TopicConfig};

/// The most that one batch's records may take when decompressed.
const MAX_DECOMPRESSED: usize = 128 << 20;

/// What a topic demands of a batch.
#[derive(Clone, Copy, Debug)]
pub struct Rules {
    /// The largest batch with its header, as it was sent and as it is stored.
    pub max_bytes: usize,
    pub expansion: Limits,
    /// The largest record of a compressed batch.
    pub max_record_bytes: usize,
    /// What the batch is stored with, if that is not up to its producer.
    pub codec: Option<Codec>,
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
            record.timestamp.is_none()
                && record.headers.iter().all(|it| it.name != DELIVER_AT)
                && (record.key.is_some() || !rules.require_keys)
        };
        let is_valid = !rules.log_append_time
            && rules.codec.is_none()
            && records.iter().all(is_plain)
            && batch.header.size() <= rules.max_bytes;
        if is_valid { Ok(batch) } else { Batch::validate(batch.to_bytes(), rules) }
    }

    /// Accepts `bytes` if they are exactly one batch that a producer may append, sets the
    /// header's maximum timestamp, and gives the records the topic's codec.
    pub fn validate(mut bytes: Bytes, rules: &Rules) -> Result<Batch, BatchError> {
        if is_cut_short(&bytes) {
            return Err(BatchError::InvalidRecord("it is empty, or shorter than it says"));
        }
        let mut header = BatchHeader::parse(&bytes)?;
        check_extent(&header, bytes.len(), rules)?;
        header.check_crc(crc_fast::crc32_iscsi(&bytes[CRC_FROM..]))?;
        check_header(&header)?;

        bytes.advance(HEADER_LEN);
        let sent = header.compression()?;
        let mut checker = Checker::new(&header, sent, rules);
        match rules.codec.filter(|(wanted, _)| *wanted != sent) {
            None if sent == Compression::None => {
                checker.feed_plain(&bytes, header.record_count())?
            }
            None => in_pieces(sent, &bytes, rules.expansion, |it, last| checker.feed(it, last))?,
            Some(codec) => {
                bytes = recompress(sent, codec, &bytes, &mut checker)?;
                header.refill(&bytes, header.record_count(), codec.0, checker.scan.newest);
            }
        }
        let Scan { newest, has_delays, .. } = checker.finish()?;
        if rules.log_append_time {
            header.set_max_timestamp(rules.now, true, &bytes);
        } else if newest != header.max_timestamp() {
            header.set_max_timestamp(newest, false, &bytes);
        }
        let batch = Batch { header, body: bytes };
        if has_delays { batch.with_delays_checked(rules.now) } else { Ok(batch) }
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

/// Checks the records and compresses them anew, in one pass.
fn recompress(
    sent: Compression,
    wanted: Codec,
    body: &Bytes,
    checker: &mut Checker,
) -> Result<Bytes, BatchError> {
    let (mut compressor, limit) = (Compressor::new(wanted), checker.rules.max_bytes);
    let written = in_pieces(sent, body, checker.rules.expansion, |piece, is_last| {
        let used = checker.feed(piece, is_last)?;
        if checker.bad.is_none() {
            compressor.write(&piece[..used], is_last);
        }
        let size = HEADER_LEN + compressor.written();
        if size > limit { Err(BatchError::TooLargeAsStored { limit }) } else { Ok(used) }
    });
    let body = compressor.finish();
    written.map(|()| body.into())
}

/// Applies a topic's rules to each record of a batch.
struct Checker<'a> {
    rules: &'a Rules,
    skim: Skim,
    scan: Scan,
    bad: Option<Box<BadRecords>>,
}

/// What each record is checked against. A loop works on a copy, which stays in registers.
#[derive(Clone, Copy)]
struct Scan {
    base: Timestamp,
    accepted: (Timestamp, Timestamp),
    require_keys: bool,
    max_record_bytes: usize,
    next_delta: i32,
    newest: Timestamp,
    has_delays: bool,
}

impl Scan {
    #[inline(always)]
    fn check(
        &mut self,
        record: Outline,
        bad: &mut Option<Box<BadRecords>>,
    ) -> Result<(), BatchError> {
        let Outline { timestamp_delta, offset_delta, has_key, is_delayed, len } = record;
        self.has_delays |= is_delayed;
        if offset_delta != self.next_delta {
            return Err(BatchError::InvalidRecord("its records' offsets do not count up from 0"));
        }
        let (time, (earliest, latest)) =
            (Timestamp(self.base.0.wrapping_add(timestamp_delta)), self.accepted);
        if self.require_keys && !has_key {
            note(bad, offset_delta, Fault::NoKey, None);
        } else if (time < earliest || time > latest) && time != Timestamp::NONE {
            note(bad, offset_delta, Fault::Untimely, Some([time, earliest, latest]));
        } else if len > self.max_record_bytes {
            note(bad, offset_delta, Fault::TooLarge, None);
        }
        (self.next_delta, self.newest) = (self.next_delta + 1, self.newest.max(time));
        Ok(())
    }
}

impl<'a> Checker<'a> {
    fn new(header: &BatchHeader, sent: Compression, rules: &'a Rules) -> Checker<'a> {
        let is_plain = sent == Compression::None;
        let scan = Scan {
            base: header.base_timestamp(),
            accepted: rules.accepted_times(),
            require_keys: rules.require_keys,
            max_record_bytes: if is_plain { usize::MAX } else { rules.max_record_bytes },
            next_delta: 0,
            newest: Timestamp::NONE,
            has_delays: false,
        };
        Checker { rules, skim: Skim::new(header.record_count()), scan, bad: None }
    }

    fn feed(&mut self, piece: &[u8], is_last: bool) -> Result<usize, BatchError> {
        let (mut scan, bad) = (self.scan, &mut self.bad);
        let used = self.skim.feed(piece, is_last, |record| scan.check(record, bad));
        self.scan = scan;
        used
    }

    /// For the `count` records of an uncompressed batch, whose lengths do not matter.
    #[inline(never)]
    fn feed_plain(&mut self, body: &[u8], count: i32) -> Result<(), BatchError> {
        let (mut scan, mut walk) = (self.scan, Walk::new(body, count));
        while let Some(it) = walk.next_record()? {
            let (timestamp_delta, offset_delta) = (it.timestamp_delta, it.offset_delta);
            // As a branch, this costs a record without headers nothing.
            if it.is_delayed {
                self.note_delay();
            }
            let has_key = it.key.is_some();
            let record =
                Outline { timestamp_delta, offset_delta, has_key, is_delayed: false, len: 0 };
            scan.check(record, &mut self.bad)?;
        }
        self.scan.newest = scan.newest;
        Ok(())
    }

    #[cold]
    #[inline(never)]
    fn note_delay(&mut self) {
        self.scan.has_delays = true;
    }

    fn finish(self) -> Result<Scan, BatchError> {
        self.bad.map_or(Ok(self.scan), |bad| Err(BatchError::BadRecords(bad)))
    }
}

#[cold]
fn note(bad: &mut Option<Box<BadRecords>>, index: i32, fault: Fault, time: Option<[Timestamp; 3]>) {
    let bad = bad.get_or_insert_default();
    bad.untimely = bad.untimely.or(time);
    bad.add(index, fault);
}

impl Rules {
    /// What a topic asks of a batch that arrives at `now`.
    pub fn of(config: &TopicConfig, now: Timestamp) -> Rules {
        let with_level = |id: usize| (Compression::ALL[id], config.compression_levels[id]);
        Rules {
            max_bytes: config.max_message_bytes,
            expansion: Limits { total: MAX_DECOMPRESSED, block: MAX_DECOMPRESSED },
            max_record_bytes: config.max_record_bytes,
            codec: config.compression.map(with_level),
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
