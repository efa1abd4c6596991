//! Produce and Fetch as bytes, in fixed versions that every broker since Kafka 1.1 serves.
//!
//! These are written by hand because a general codec allocates for each partition, and copies the
//! records.

use std::io::IoSlice;

use anyhow::{Context, Result, ensure};
use bytes::BufMut;

use super::template::{Tag, Template};
use crate::base::types::Offset;

const PRODUCE: (i16, i16) = (0, 5);
const FETCH: (i16, i16) = (1, 7);
const CLIENT_ID: &str = "corelog-bench";
/// A shorter body is cheaper to copy than to send as a slice of its own.
const COPY_BELOW: usize = 2048;
/// Small enough for a response to be checked while it is still in the CPU's cache.
const FETCH_BYTES: i32 = 1 << 20;
const FETCH_WAIT_MS: i32 = 100;

/// Produce requests that are ready to send. Long bodies stay in the template.
pub struct SendBuffer<'a> {
    template: &'a Template,
    /// The start of every request, up to its first partition.
    head: Vec<u8>,
    bytes: Vec<u8>,
    /// Where in `bytes` the template's body belongs.
    gaps: Vec<usize>,
}

impl<'a> SendBuffer<'a> {
    pub fn new(template: &'a Template, topic: &str, acks: i16, batches: usize, ms: i32) -> Self {
        let mut head = request_header(PRODUCE);
        head.put_i16(-1); // No transactional id.
        head.put_i16(acks);
        head.put_i32(ms);
        put_topic(&mut head, topic, batches);
        set_length(&mut head, batches * (8 + template.size()));
        SendBuffer { template, head, bytes: Vec::new(), gaps: Vec::new() }
    }

    /// Starts a request, which must get the number of batches that `new` was given.
    pub fn start_request(&mut self) {
        self.bytes.extend_from_slice(&self.head);
    }

    pub fn put_batch(&mut self, partition: i32, tag: Tag) {
        let (header, trailer) = self.template.seal(tag);
        self.bytes.put_i32(partition);
        self.bytes.put_i32(self.template.size() as i32);
        self.bytes.extend_from_slice(&header);
        match &self.template.body[..] {
            short if short.len() < COPY_BELOW => self.bytes.extend_from_slice(short),
            _ => self.gaps.push(self.bytes.len()),
        }
        self.bytes.extend_from_slice(&trailer);
    }

    pub fn slices(&self) -> Vec<IoSlice<'_>> {
        let mut slices = Vec::with_capacity(2 * self.gaps.len() + 1);
        let mut from = 0;
        for &gap in &self.gaps {
            slices.extend([&self.bytes[from..gap], &self.template.body[..]].map(IoSlice::new));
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
pub fn fetch_request(topic: &str, from: impl ExactSizeIterator<Item = (i32, Offset)>) -> Vec<u8> {
    let mut request = request_header(FETCH);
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
        request.put_i64(offset.0);
        request.put_i64(-1); // A follower's start offset.
        request.put_i32(FETCH_BYTES);
    }
    request.put_i32(0); // No forgotten topics.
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
