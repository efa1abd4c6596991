//! Encodes records as a batch.
//!
//! The records are measured first, so the body is allocated once and each payload is copied once.

use std::ops::Range;

use bytes::Bytes;

use super::decompress::MAX_DECOMPRESSED_BYTES;
use super::header::MAX_BATCH_BYTES;
use super::{Batch, BatchError, BatchHeader, Compression, HEADER_LEN, Header, Record, varint};
use crate::base::types::{LeaderEpoch, Offset, ProducerId, Timestamp};

impl Batch {
    /// A batch at offset 0. Records without a timestamp get `now`. An idempotent `producer` is its
    /// id, its epoch and the first record's sequence number.
    pub fn build(
        records: &[Record],
        compression: Compression,
        now: Timestamp,
        producer: Option<(ProducerId, i16, i32)>,
    ) -> Result<Batch, BatchError> {
        let time_of = |record: &Record| record.timestamp.unwrap_or(now);
        let base = records.first().map_or(now, time_of);
        let newest = records.iter().map(time_of).max().unwrap_or(now);
        let entries = records.iter().enumerate().map(|(place, record)| Entry {
            key: record.key.as_deref(),
            value: record.value.as_deref(),
            headers: &record.headers,
            offset_delta: place as i64,
            timestamp_delta: time_of(record).0.wrapping_sub(base.0),
        });
        Batch::encode(entries, compression, (base, newest), producer)
    }

    /// As [`Batch::build`], for records that have only a key, and a value unless they delete it.
    #[cfg(feature = "broker")]
    pub fn of_pairs(
        pairs: &[(Vec<u8>, Option<Vec<u8>>)],
        now: Timestamp,
    ) -> Result<Batch, BatchError> {
        let entries = pairs.iter().enumerate().map(|(place, (key, value))| Entry {
            key: Some(key),
            value: value.as_deref(),
            headers: &[],
            offset_delta: place as i64,
            timestamp_delta: 0,
        });
        Batch::encode(entries, Compression::None, (now, now), None)
    }

    fn encode<'a>(
        entries: impl ExactSizeIterator<Item = Entry<'a>> + Clone,
        compression: Compression,
        (base, newest): (Timestamp, Timestamp),
        producer: Option<(ProducerId, i16, i32)>,
    ) -> Result<Batch, BatchError> {
        let count = entries.len() as i32;
        if count == 0 {
            return Err(BatchError::InvalidRecord("it has no records"));
        }
        let len: usize = entries.clone().map(|entry| prefixed_len(entry.fields_len())).sum();
        let (size, limit) = match compression {
            Compression::None => (HEADER_LEN + len, MAX_BATCH_BYTES),
            _ => (len, MAX_DECOMPRESSED_BYTES),
        };
        if size > limit {
            return Err(BatchError::TooLarge { size, limit });
        }
        let mut plain = Vec::with_capacity(len);
        entries.for_each(|entry| entry.put(&mut plain));
        debug_assert_eq!(plain.len(), len);

        let body = compression.compress(plain);
        let header = BatchHeader::new(&body, count, compression, base, newest, producer);
        Ok(Batch { header, body: body.into() })
    }

    /// Batches without records that span `offsets`: one, unless that is more than a batch can span.
    /// Consumers are not sent them.
    pub fn fillers(offsets: Range<Offset>, epoch: LeaderEpoch) -> impl Iterator<Item = Batch> {
        (offsets.start.0..offsets.end.0).step_by(i32::MAX as usize).map(Offset).map(move |base| {
            let none = Timestamp::NONE;
            let mut header = BatchHeader::new(&[], 0, Compression::None, none, none, None);
            header.assign(base, epoch);
            header.end_at(offsets.end.min(base + i64::from(i32::MAX)), &[]);
            Batch { header, body: Bytes::new() }
        })
    }
}

/// A record and its place in the batch.
struct Entry<'a> {
    key: Option<&'a [u8]>,
    value: Option<&'a [u8]>,
    headers: &'a [Header],
    offset_delta: i64,
    timestamp_delta: i64,
}

impl Entry<'_> {
    /// The bytes after the record's own length.
    fn fields_len(&self) -> usize {
        let Entry { key, value, headers, .. } = *self;
        let headers_len: usize = headers
            .iter()
            .map(|header| prefixed_len(header.name.len()) + nullable_len(header.value.as_deref()))
            .sum();
        1 + varint::len(self.timestamp_delta)
            + varint::len(self.offset_delta)
            + nullable_len(key)
            + nullable_len(value)
            + varint::len(headers.len() as i64)
            + headers_len
    }

    fn put(&self, output: &mut Vec<u8>) {
        let Entry { key, value, headers, .. } = *self;
        varint::put(output, self.fields_len() as i64);
        output.push(0); // A record's attributes are unused.
        varint::put(output, self.timestamp_delta);
        varint::put(output, self.offset_delta);
        put_nullable(output, key);
        put_nullable(output, value);
        varint::put(output, headers.len() as i64);
        for header in headers {
            put_nullable(output, Some(header.name.as_bytes()));
            put_nullable(output, header.value.as_deref());
        }
    }
}

fn prefixed_len(len: usize) -> usize {
    varint::len(len as i64) + len
}

fn nullable_len(field: Option<&[u8]>) -> usize {
    field.map_or(varint::len(-1), |bytes| prefixed_len(bytes.len()))
}

fn put_nullable(output: &mut Vec<u8>, field: Option<&[u8]>) {
    varint::put(output, field.map_or(-1, |bytes| bytes.len() as i64));
    output.extend_from_slice(field.unwrap_or_default());
}
