//! The batches that a run sends again and again, and the tag that tells their copies apart.
//!
//! Records are encoded, compressed and checksummed once, so a copy costs the same whatever its
//! size. In random, uncompressed records, the tag is the end of the last value. JSON and compressed
//! records cannot be changed, so there the batch's timestamp carries the tag's serial number.

use anyhow::{Context, Result, ensure};
use bytes::{Buf, BufMut, Bytes};
use crc_fast::{CrcAlgorithm, Digest, crc32_iscsi};

use super::checksum::Combiner;
use super::idempotence::Sequence;
use super::payload::{KEY_LEN, Payload};
use crate::base::record::{Batch, CRC_FROM, Compression, HEADER_LEN, Record};
use crate::base::types::Timestamp;

const TAG_LEN: usize = 16;
/// The tag, and the last record's count of headers.
const TRAILER_LEN: usize = TAG_LEN + 1;
const CRC_AT: usize = CRC_FROM - 4;
/// Both timestamps, and then the producer's id, epoch and sequence.
const TIMESTAMPS_AT: usize = 27;
/// The most that the format adds to a record without headers or a timestamp of its own.
const MAX_RECORD_FRAMING: usize = 24;
const MAX_PAYLOAD_BYTES: usize = 64 << 20;
/// A timestamp tells this many serial numbers apart. That puts it at most 18 minutes ahead, and
/// Kafka accepts an hour by default.
pub const TIMESTAMP_SERIALS: u64 = 1 << 20;
/// Several different batches keep the broker's CPU from learning the branches of just one.
const MAX_VARIANTS: usize = 16;
const MAX_VARIANTS_BYTES: usize = 4 << 20;

/// What a batch holds.
#[derive(Clone, Copy)]
pub struct Shape {
    /// The key and the value.
    pub record_size: usize,
    pub fill: Fill,
    pub keyed: bool,
    pub payload: Payload,
    pub compression: Compression,
}

#[derive(Clone, Copy)]
pub enum Fill {
    /// As many records as fit in this size before compression, and at least one.
    Bytes(usize),
    Records(usize),
}

/// What makes a batch unique.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tag {
    /// When it was meant to be sent, from the start of its phase.
    pub due_nanos: u64,
    pub serial: u64,
    pub sequence: Sequence,
}

pub struct Template {
    /// Batches take these in turn, by their serial numbers. Their count is a power of two.
    variants: Vec<Variant>,
    built: Timestamp,
    pub compression: Compression,
    /// Whether the tag is in the last record, and not in the timestamp.
    pub has_trailer: bool,
    pub records: u64,
    /// The bytes of keys and values, before compression.
    pub payload: u64,
}

struct Variant {
    header: [u8; HEADER_LEN],
    /// From the header to the trailer, or to the end.
    body: Bytes,
    body_crc: Digest,
    combiner: Combiner,
    size: usize,
}

/// One copy of a batch, in the order in which it is sent.
pub struct Sealed<'a> {
    pub header: [u8; HEADER_LEN],
    pub body: &'a [u8],
    trailer: Option<[u8; TRAILER_LEN]>,
}

impl Sealed<'_> {
    pub fn trailer(&self) -> &[u8] {
        self.trailer.as_ref().map_or(&[], |it| it)
    }
}

impl Shape {
    /// The records of one batch.
    fn records(self) -> Result<Vec<Record>> {
        let Shape { record_size, keyed, payload, .. } = self;
        let key_len = if keyed { KEY_LEN } else { 0 };
        let least = key_len + TAG_LEN;
        ensure!(
            record_size >= least,
            "a record of {record_size} bytes is too small to verify; give --record-size {least} \
             or more"
        );
        let (count, batch_size) = match self.fill {
            Fill::Bytes(size) => ((size / record_size).max(1), size),
            Fill::Records(count) => (count, usize::MAX),
        };
        ensure!(
            count.saturating_mul(record_size) <= MAX_PAYLOAD_BYTES,
            "a batch would exceed 64MiB; lower --batch-records or --record-size"
        );
        let rng = &mut fastrand::Rng::new();
        let record = |_| payload.record(record_size - key_len, keyed, rng);
        let mut records: Vec<_> = (0..count).map(record).collect();
        loop {
            let batch = build(&records, Compression::None, Timestamp::now())?;
            let excess = batch.header.size().saturating_sub(batch_size);
            if excess == 0 || records.len() == 1 {
                return Ok(records);
            }
            let surplus = (excess / (record_size + MAX_RECORD_FRAMING)).max(1);
            records.truncate(records.len().saturating_sub(surplus).max(1));
        }
    }
}

fn build(records: &[Record], compression: Compression, time: Timestamp) -> Result<Batch> {
    Batch::build(records, compression, time, None)
        .context("cannot build the batch; lower --batch-size or --record-size")
}

impl Template {
    pub fn new(shape: Shape) -> Result<Template> {
        let has_trailer =
            (shape.payload, shape.compression) == (Payload::Random, Compression::None);
        let (records, built) = (shape.records()?.len(), Timestamp::now());
        let payload = records * shape.record_size;
        let most = if has_trailer { 1 } else { MAX_VARIANTS };
        let count = 1 << (MAX_VARIANTS_BYTES / payload).clamp(1, most).ilog2();
        let variant = |_| {
            let records = Shape { fill: Fill::Records(records), ..shape }.records()?;
            let Batch { header, body } = build(&records, shape.compression, built)?;
            let combiner = Combiner::new(body.len());
            let body = body.slice(..body.len() - if has_trailer { TRAILER_LEN } else { 0 });
            let mut body_crc = Digest::new(CrcAlgorithm::Crc32Iscsi);
            body_crc.update(&body);
            Ok(Variant {
                header: *header.as_bytes(),
                body,
                body_crc,
                combiner,
                size: header.size(),
            })
        };
        let variants = (0..count).map(variant).collect::<Result<_>>()?;
        let (records, payload) = (records as u64, payload as u64);
        Ok(Template {
            variants,
            built,
            compression: shape.compression,
            has_trailer,
            records,
            payload,
        })
    }

    /// The size of the largest whole batch, as it is sent.
    pub fn size(&self) -> usize {
        self.variants.iter().map(|it| it.size).max().unwrap_or(0)
    }

    /// The size of the first `batches` of a phase, as they are sent.
    pub fn wire_bytes(&self, batches: u64) -> u64 {
        let count = self.variants.len() as u64;
        let copies = |index: u64| batches.saturating_sub(index).div_ceil(count);
        self.variants.iter().zip(0..).map(|(it, index)| it.size as u64 * copies(index)).sum()
    }

    /// As much of `tag` as a batch holds, which is what `recognize` returns.
    pub fn stored(&self, tag: Tag) -> Tag {
        match self.has_trailer {
            true => tag,
            false => Tag { due_nanos: 0, serial: tag.serial % TIMESTAMP_SERIALS, ..tag },
        }
    }

    pub fn seal(&self, tag: Tag) -> Sealed<'_> {
        let variant = &self.variants[tag.serial as usize & (self.variants.len() - 1)];
        let (mut header, mut body_crc, mut time) = (variant.header, variant.body_crc, self.built.0);
        let mut trailer = None;
        if self.has_trailer {
            let trailer = trailer.insert([0; TRAILER_LEN]);
            trailer[..8].copy_from_slice(&tag.due_nanos.to_be_bytes());
            trailer[8..TAG_LEN].copy_from_slice(&tag.serial.to_be_bytes());
            body_crc.update(trailer);
        } else {
            time += (tag.serial % TIMESTAMP_SERIALS) as i64;
        }
        let mut fields = &mut header[TIMESTAMPS_AT..];
        fields.put_i64(time);
        fields.put_i64(time);
        fields.put_i64(tag.sequence.producer_id);
        fields.put_i16(tag.sequence.epoch);
        fields.put_i32(tag.sequence.first);
        let header_crc = crc32_iscsi(&header[CRC_FROM..]);
        let crc = variant.combiner.combine(header_crc, body_crc.finalize() as u32);
        header[CRC_AT..CRC_FROM].copy_from_slice(&crc.to_be_bytes());
        Sealed { header, body: &variant.body, trailer }
    }

    /// The tag of `batch`, if every byte that a broker must keep is as `seal` made it.
    pub fn recognize(&self, batch: &[u8]) -> Option<Tag> {
        let (header, rest) = batch.split_first_chunk::<HEADER_LEN>()?;
        let mut fields = &header[TIMESTAMPS_AT + 8..];
        let (time, producer_id) = (fields.get_i64(), fields.get_i64());
        let sequence = Sequence { producer_id, epoch: fields.get_i16(), first: fields.get_i32() };
        let (due_nanos, serial) = if self.has_trailer {
            let mut trailer = &rest.last_chunk::<TRAILER_LEN>()?[..];
            (trailer.get_u64(), trailer.get_u64())
        } else {
            (0, time.wrapping_sub(self.built.0) as u64)
        };
        let tag = Tag { due_nanos, serial, sequence };
        let sent = self.seal(tag);
        let same_records = rest.strip_prefix(sent.body) == Some(sent.trailer());
        (same_records && header[CRC_AT..] == sent.header[CRC_AT..]).then_some(tag)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SEQUENCE: Sequence = Sequence { producer_id: 9, epoch: 2, first: 500 };
    const TAG: Tag =
        Tag { due_nanos: 123_456_789, serial: TIMESTAMP_SERIALS + 42, sequence: SEQUENCE };

    fn template(size: usize, payload: Payload, compression: Compression) -> Template {
        let fill = Fill::Bytes(size);
        Template::new(Shape { record_size: 100, fill, keyed: true, payload, compression }).unwrap()
    }

    fn sealed(template: &Template) -> Vec<u8> {
        let sealed = template.seal(TAG);
        [&sealed.header[..], sealed.body, sealed.trailer()].concat()
    }

    #[test]
    fn a_sealed_batch_is_valid_and_as_full_as_its_size_allows() {
        let template = template(16384, Payload::Random, Compression::None);
        let batch = Batch::parse(sealed(&template).into()).unwrap();

        batch.verify().unwrap();
        assert_eq!(batch.records().unwrap().len() as u64, template.records);
        assert!((16384 - 110..=16384).contains(&template.size()), "{}", template.size());
    }

    #[test]
    fn a_change_to_any_checksummed_byte_is_noticed() {
        for kind in [(Payload::Random, Compression::None), (Payload::Json, Compression::Lz4)] {
            let template = template(512, kind.0, kind.1);
            let batch = sealed(&template);
            assert_eq!(template.recognize(&batch), Some(template.stored(TAG)));

            for at in CRC_AT..batch.len() {
                let mut changed = batch.clone();
                changed[at] ^= 1;
                assert_eq!(template.recognize(&changed), None, "byte {at}");
            }
        }
    }
}
