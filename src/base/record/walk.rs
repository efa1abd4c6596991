//! Steps through a batch's uncompressed records without allocating.
//!
//! Validation uses it too, so whatever was accepted can be read back.

use super::BatchError;
use super::varint::{self, take_nullable};

/// The header that says when a record is due, in decimal milliseconds since 1970.
pub const DELIVER_AT: &str = "corelog.deliver.at";

/// A length, attributes, two deltas, a null key, a null value and no headers.
pub const MIN_RECORD_LEN: usize = 7;

pub const BAD_LENGTHS: BatchError = BatchError::InvalidRecord("a record's lengths do not add up");

/// A well-formed record, borrowed from its batch.
pub struct RawRecord<'a> {
    pub timestamp_delta: i64,
    pub offset_delta: i32,
    pub key: Option<&'a [u8]>,
    pub value: Option<&'a [u8]>,
    /// Whether it has the header that delays a record.
    pub is_delayed: bool,
    headers: &'a [u8],
}

impl<'a> RawRecord<'a> {
    /// The name and value of each header.
    pub fn headers(&self) -> impl Iterator<Item = (&'a [u8], Option<&'a [u8]>)> {
        let mut rest = self.headers;
        std::iter::from_fn(move || take_header(&mut rest))
    }
}

/// The records that have not been visited yet.
pub struct Walk<'a> {
    rest: &'a [u8],
    count: i32,
}

impl<'a> Walk<'a> {
    pub fn new(records: &'a [u8], count: i32) -> Walk<'a> {
        Walk { rest: records, count }
    }

    pub fn remaining(&self) -> usize {
        self.rest.len()
    }

    /// The next record, or `None` when the count and the bytes run out together.
    #[inline(always)]
    pub fn next_record(&mut self) -> Result<Option<RawRecord<'a>>, BatchError> {
        match (self.count, self.rest) {
            (0, []) => Ok(None),
            (..=0, _) => Err(BatchError::InvalidRecord("bytes follow its last record")),
            (_, []) => Err(BatchError::InvalidRecord("it has fewer records than it says")),
            _ => {
                self.count -= 1;
                match take_record(&mut self.rest) {
                    Some(record) => Ok(Some(record)),
                    None => Err(BAD_LENGTHS),
                }
            }
        }
    }
}

#[inline(always)]
pub fn take_record<'a>(input: &mut &'a [u8]) -> Option<RawRecord<'a>> {
    let (_attributes, mut fields) = take_nullable(input)??.split_first()?;
    let timestamp_delta = varint::take_i64(&mut fields)?;
    let offset_delta = varint::take_i32(&mut fields)?;
    let key = take_nullable(&mut fields)?;
    let value = take_nullable(&mut fields)?;
    let mut record =
        RawRecord { timestamp_delta, offset_delta, key, value, is_delayed: false, headers: &[] };
    if let [0] = fields {
        return Some(record);
    }
    let header_count = u32::try_from(varint::take_i32(&mut fields)?).ok()?;
    record.headers = fields;
    for _ in 0..header_count {
        record.is_delayed |= take_header(&mut fields)?.0 == DELIVER_AT.as_bytes();
    }
    fields.is_empty().then_some(record)
}

#[inline(always)]
fn take_header<'a>(input: &mut &'a [u8]) -> Option<(&'a [u8], Option<&'a [u8]>)> {
    Some((take_nullable(input)??, take_nullable(input)?))
}
