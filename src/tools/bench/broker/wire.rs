//! Produce, Fetch and OffsetCommit as bytes, in versions that every broker since Kafka 1.1 serves.
//!
//! These are written by hand because a general codec allocates for each partition, and copies the
//! records.

use std::io::IoSlice;

use anyhow::{Context, Result, ensure};
use bytes::BufMut;

use super::template::{Tag, Template};
use crate::base::record::Compression;
use crate::base::types::Offset;

const PRODUCE: (i16, i16) = (0, 5);
const FETCH: (i16, i16) = (1, 7);
/// Kafka takes and serves zstd only from these versions on, which came with Kafka 2.1.
const ZSTD_PRODUCE: (i16, i16) = (0, 7);
const ZSTD_FETCH: (i16, i16) = (1, 10);
const OFFSET_COMMIT: (i16, i16) = (8, 3);
const CLIENT_ID: &str = "corelog-bench";
/// A shorter body is cheaper to copy than to send as a slice of its own.
const COPY_BELOW: usize = 2048;
/// Small enough for a response to be checked while it is still in the CPU's cache.
const FETCH_BYTES: i32 = 1 << 20;
const FETCH_WAIT_MS: i32 = 100;

pub const MISMATCH: &str = "a response does not match its request; see the broker's log";

/// Produce requests that are ready to send. Long bodies stay in the template.
pub struct SendBuffer<'a> {
    template: &'a Template,
    /// The start of every request, up to its first partition.
    head: Vec<u8>,
    bytes: Vec<u8>,
    /// The bodies that were not copied, and where in `bytes` each belongs.
    gaps: Vec<(usize, &'a [u8])>,
    /// Where the last request starts in `bytes`, and the size of its bodies that were not copied.
    last_request: (usize, usize),
}

impl<'a> SendBuffer<'a> {
    pub fn new(template: &'a Template, topic: &str, acks: i16, batches: usize, ms: i32) -> Self {
        let is_zstd = template.compression == Compression::Zstd;
        let mut head = request_header(if is_zstd { ZSTD_PRODUCE } else { PRODUCE });
        head.put_i16(-1); // No transactional id.
        head.put_i16(acks);
        head.put_i32(ms);
        put_topic(&mut head, topic, batches);
        SendBuffer { template, head, bytes: Vec::new(), gaps: Vec::new(), last_request: (0, 0) }
    }

    /// Starts a request, which must get the number of batches that `new` was given.
    pub fn start_request(&mut self) {
        self.last_request = (self.bytes.len(), 0);
        self.bytes.extend_from_slice(&self.head);
    }

    pub fn put_batch(&mut self, partition: i32, tag: Tag) {
        let (batch, (start, not_copied)) = (self.template.seal(tag), &mut self.last_request);
        self.bytes.put_i32(partition);
        self.bytes.put_i32((batch.header.len() + batch.body.len() + batch.trailer().len()) as i32);
        self.bytes.extend_from_slice(&batch.header);
        if batch.body.len() < COPY_BELOW {
            self.bytes.extend_from_slice(batch.body);
        } else {
            self.gaps.push((self.bytes.len(), batch.body));
            *not_copied += batch.body.len();
        }
        self.bytes.extend_from_slice(batch.trailer());
        set_length(&mut self.bytes[*start..], *not_copied);
    }

    pub fn slices(&self) -> Vec<IoSlice<'_>> {
        let mut slices = Vec::with_capacity(2 * self.gaps.len() + 1);
        let mut from = 0;
        for &(gap, body) in &self.gaps {
            slices.extend([&self.bytes[from..gap], body].map(IoSlice::new));
            from = gap;
        }
        slices.push(IoSlice::new(&self.bytes[from..]));
        slices
    }

    pub fn clear(&mut self) {
        self.bytes.clear();
        self.gaps.clear();
    }
}

/// A Fetch without a session, which waits for a byte.
pub fn fetch_request(
    topic: &str,
    compression: Compression,
    from: impl ExactSizeIterator<Item = (i32, Offset)>,
) -> Vec<u8> {
    let is_zstd = compression == Compression::Zstd;
    let mut request = request_header(if is_zstd { ZSTD_FETCH } else { FETCH });
    request.put_i32(-1); // Not a replica.
    request.put_i32(FETCH_WAIT_MS);
    request.put_i32(1);
    request.put_i32(FETCH_BYTES);
    request.put_i8(0); // Read uncommitted.
    request.put_i32(0); // No session,
    request.put_i32(-1); // and none wanted.
    put_topic(&mut request, topic, from.len());
    for (partition, offset) in from {
        request.put_i32(partition);
        if is_zstd {
            request.put_i32(-1); // Any leader epoch.
        }
        request.put_i64(offset.0);
        request.put_i64(-1); // A follower's start offset.
        request.put_i32(FETCH_BYTES);
    }
    request.put_i32(0); // No forgotten topics.
    set_length(&mut request, 0);
    request
}

/// An OffsetCommit from outside the group's membership.
pub fn commit_request(
    group: &str,
    topic: &str,
    positions: impl ExactSizeIterator<Item = (i32, Offset)>,
) -> Vec<u8> {
    let mut request = request_header(OFFSET_COMMIT);
    request.reserve(32 + group.len() + topic.len() + 14 * positions.len());
    put_string(&mut request, group);
    request.put_i32(-1); // No generation,
    put_string(&mut request, ""); // and no member.
    request.put_i64(-1); // The broker's own retention.
    put_topic(&mut request, topic, positions.len());
    for (partition, offset) in positions {
        request.put_i32(partition);
        request.put_i64(offset.0);
        put_string(&mut request, ""); // No metadata.
    }
    set_length(&mut request, 0);
    request
}

fn request_header((key, version): (i16, i16)) -> Vec<u8> {
    let mut request = vec![0; 4];
    request.put_i16(key);
    request.put_i16(version);
    request.put_i32(0); // Responses come in order, so they need no correlation id.
    put_string(&mut request, CLIENT_ID);
    request
}

fn put_topic(request: &mut Vec<u8>, topic: &str, partitions: usize) {
    request.put_i32(1);
    put_string(request, topic);
    request.put_i32(partitions as i32);
}

fn put_string(request: &mut Vec<u8>, text: &str) {
    request.put_i16(text.len() as i16);
    request.put_slice(text.as_bytes());
}

fn set_length(request: &mut [u8], to_follow: usize) {
    let length = (request.len() - 4 + to_follow) as u32;
    request[..4].copy_from_slice(&length.to_be_bytes());
}

/// A broker's answer for one partition: an offset or records, unless `error` is a Kafka error code.
pub struct Answer<T> {
    pub partition: i32,
    pub error: i16,
    pub value: T,
}

/// The base offsets in a Produce response.
pub fn produced(response: &[u8]) -> Result<impl Iterator<Item = Result<Answer<Offset>>>> {
    let mut fields = Fields(response);
    fields.take(4)?;
    Ok((0..fields.partitions_of_only_topic()?).map(move |_| {
        let (partition, error, offset) = (fields.i32()?, fields.i16()?, fields.fixed()?);
        fields.take(16)?; // The append time and the start offset.
        Ok(Answer { partition, error, value: Offset(i64::from_be_bytes(offset)) })
    }))
}

/// The records in a Fetch response.
pub fn fetched(response: &[u8]) -> Result<impl Iterator<Item = Result<Answer<&[u8]>>>> {
    let mut fields = Fields(response);
    fields.take(8)?; // The correlation id and the throttle time.
    let error = fields.i16()?;
    ensure!(error == 0, "the broker refused a fetch with error code {error}; see its log");
    fields.take(4)?; // The session.
    Ok((0..fields.partitions_of_only_topic()?).map(move |_| {
        let (partition, error) = (fields.i32()?, fields.i16()?);
        fields.take(24)?; // The high watermark, and the stable and start offsets.
        let aborted_transactions = fields.len()?;
        fields.take(aborted_transactions.saturating_mul(16))?;
        let len = fields.len()?;
        Ok(Answer { partition, error, value: fields.take(len)? })
    }))
}

/// The error code of each partition in an OffsetCommit response.
pub fn committed(response: &[u8]) -> Result<impl Iterator<Item = Result<i16>>> {
    let mut fields = Fields(response);
    fields.take(8)?; // The correlation id and the throttle time.
    Ok((0..fields.partitions_of_only_topic()?).map(move |_| {
        fields.take(4)?; // The partition.
        fields.i16()
    }))
}

/// The part of a response that has not been read.
struct Fields<'a>(&'a [u8]);

impl<'a> Fields<'a> {
    fn take(&mut self, len: usize) -> Result<&'a [u8]> {
        (self.0.split_off(..len))
            .context("a response ends in the middle of a field; see the broker's log")
    }

    fn fixed<const N: usize>(&mut self) -> Result<[u8; N]> {
        Ok(self.take(N)?.try_into()?)
    }

    fn i16(&mut self) -> Result<i16> {
        self.fixed().map(i16::from_be_bytes)
    }

    fn i32(&mut self) -> Result<i32> {
        self.fixed().map(i32::from_be_bytes)
    }

    /// The length of an array or of bytes. Null counts as empty.
    fn len(&mut self) -> Result<usize> {
        Ok(self.i32()?.max(0) as usize)
    }

    fn partitions_of_only_topic(&mut self) -> Result<usize> {
        if self.len()? == 0 {
            return Ok(0);
        }
        let name_len = self.i16()?.max(0) as usize;
        self.take(name_len)?;
        self.len()
    }
}
