//! A whole batch, and reading it back.

use std::ops::ControlFlow;

#[cfg(feature = "broker")]
use bytes::Buf;
use bytes::Bytes;

#[cfg(feature = "broker")]
use super::HEADER_LEN;
use super::decompress::{Limits, decompress, in_pieces};
use super::walk::{MIN_RECORD_LEN, RawRecord, Walk};
use super::{BatchError, BatchHeader, Compression, Header, StoredRecord};
use crate::base::types::{Offset, Timestamp};

const LARGE_BODY: usize = 64 << 10;

/// Records that are written, checksummed and compressed together.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Batch {
    pub header: BatchHeader,
    /// The bytes after the header.
    pub body: Bytes,
}

impl Batch {
    /// Takes the stored batch at the start of `bytes`, without checking its checksum or records.
    #[cfg(feature = "broker")]
    pub fn parse(mut bytes: Bytes) -> Result<Batch, BatchError> {
        let header = BatchHeader::parse(&bytes)?;
        if bytes.len() < header.size() {
            return Err(BatchError::Corrupt("it is cut short"));
        }
        bytes.truncate(header.size());
        bytes.advance(HEADER_LEN);
        Ok(Batch { header, body: bytes })
    }

    /// Takes the stored batch at the start of `bytes` off them, and checks its checksum.
    #[cfg(feature = "broker")]
    pub fn split_from(bytes: &mut Bytes) -> Result<Batch, BatchError> {
        let batch = Batch::parse(bytes.clone())?;
        bytes.advance(batch.header.size());
        batch.verify().map(|()| batch)
    }

    /// Checks the checksum.
    #[cfg(feature = "broker")]
    pub fn verify(&self) -> Result<(), BatchError> {
        self.header.check_crc(self.header.compute_crc(&self.body))
    }

    /// Copies the header and the body into one buffer.
    pub fn to_bytes(&self) -> Bytes {
        [self.header.as_bytes(), &self.body[..]].concat().into()
    }

    /// Every record. Keys and values are slices of the body, or of one decompressed copy of it.
    pub fn records(&self) -> Result<Vec<StoredRecord>, BatchError> {
        let plain = decompress(self.header.compression()?, &self.body)?;
        let count = self.header.record_count();
        let mut records = Vec::with_capacity((count as usize).min(plain.len() / MIN_RECORD_LEN));
        let mut walk = Walk::new(&plain, count);
        while let Some(record) = walk.next_record()? {
            records.push(self.stored(&record, |bytes| plain.slice_ref(bytes)));
        }
        Ok(records)
    }

    /// Visits each record and its encoded form, until `visit` has a result. Compressed records are
    /// expanded a few at a time.
    #[inline]
    pub(super) fn find<T>(
        &self,
        mut visit: impl FnMut(&RawRecord, &[u8]) -> ControlFlow<T>,
    ) -> Result<Option<T>, BatchError> {
        let (mut count, mut found) = (self.header.record_count(), None);
        in_pieces(self.header.compression()?, &self.body, Limits::STORED, |piece, is_last| {
            let (mut walk, mut start) = (Walk::new(piece, count), 0);
            while found.is_none() {
                let record = match walk.next_record() {
                    Ok(Some(record)) => record,
                    Ok(None) => break,
                    Err(error) if is_last => return Err(error),
                    Err(_) => return Ok(start),
                };
                let end = piece.len() - walk.remaining();
                found = visit(&record, &piece[start..end]).break_value();
                (count, start) = (count - 1, end);
            }
            Ok(piece.len())
        })?;
        Ok(found)
    }

    /// A copy of one record, if the batch still has it.
    pub fn record_at(&self, offset: Offset) -> Result<Option<StoredRecord>, BatchError> {
        // A value that is most of a large batch is sliced: a copy would save little.
        let len = self.body.len();
        let is_shared = self.header.compression()? == Compression::None && len > LARGE_BODY;
        let own = |bytes: &[u8]| match is_shared && bytes.len() > len / 8 * 7 {
            true => self.body.slice_ref(bytes),
            false => Bytes::copy_from_slice(bytes),
        };
        self.find(|record, _| match self.locate(record).0 == offset {
            true => ControlFlow::Break(self.stored(record, own)),
            false => ControlFlow::Continue(()),
        })
    }

    pub(super) fn stored(
        &self,
        record: &RawRecord<'_>,
        own: impl Fn(&[u8]) -> Bytes,
    ) -> StoredRecord {
        let (offset, timestamp) = self.locate(record);
        let header = |(name, value): (_, Option<_>)| {
            Header::new(String::from_utf8_lossy(name), value.map(&own))
        };
        let (key, value) = (record.key.map(&own), record.value.map(&own));
        let headers = record.headers().map(header).collect();
        StoredRecord { offset, timestamp, key, value, headers }
    }

    /// The first record from offset `from` on whose timestamp is `time` or later.
    pub fn first_at_or_after(
        &self,
        time: Timestamp,
        from: Offset,
    ) -> Result<Option<(Offset, Timestamp)>, BatchError> {
        if self.header.max_timestamp() < time || self.header.last_offset() < from {
            return Ok(None);
        }
        self.find(|record, _| match self.locate(record) {
            (offset, at) if offset >= from && at >= time => ControlFlow::Break((offset, at)),
            _ => ControlFlow::Continue(()),
        })
    }

    pub(super) fn locate(&self, record: &RawRecord<'_>) -> (Offset, Timestamp) {
        let timestamp = if self.header.is_log_append_time() {
            self.header.max_timestamp()
        } else {
            Timestamp(self.header.base_timestamp().0.wrapping_add(record.timestamp_delta))
        };
        (self.header.base_offset() + i64::from(record.offset_delta), timestamp)
    }
}

/// The stored batches in `bytes`. It ends quietly at a partial batch, which a fetch may end with,
/// and after the first error.
#[cfg(any(test, feature = "broker"))]
pub fn batches(mut bytes: Bytes) -> impl Iterator<Item = Result<Batch, BatchError>> {
    std::iter::from_fn(move || {
        if bytes.len() < HEADER_LEN {
            return None;
        }
        if BatchHeader::parse(&bytes).is_ok_and(|header| header.size() > bytes.len()) {
            return None;
        }
        let batch = Batch::parse(bytes.clone());
        bytes.advance(batch.as_ref().map_or(bytes.len(), |batch| batch.header.size()));
        Some(batch)
    })
}
