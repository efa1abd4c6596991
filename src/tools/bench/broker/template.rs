//! The one batch that a run sends again and again, and the tag that tells its copies apart.
//!
//! The tag is the end of the last record's value. The checksum of all that comes before it is
//! computed once, so a copy costs the checksum of 17 bytes, whatever its size.

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use crc_fast::{CrcAlgorithm, Digest};

use crate::base::record::{Batch, CRC_FROM, Compression, HEADER_LEN, Record};
use crate::base::types::Timestamp;
use crate::tools::bench::random_bytes;

const TAG_LEN: usize = 16;
const KEY_LEN: usize = 16;
/// The tag, and the last record's count of headers.
const TRAILER_LEN: usize = TAG_LEN + 1;
const CRC_AT: usize = CRC_FROM - 4;
/// The most that the format adds to a record without headers or a timestamp of its own.
const MAX_RECORD_FRAMING: usize = 24;

/// What makes a batch unique.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tag {
    /// When it was meant to be sent, from the start of its phase.
    pub due_nanos: u64,
    pub serial: u64,
}

pub struct Template {
    header: [u8; HEADER_LEN],
    /// From the header to the tag.
    pub body: Bytes,
    before_tag: Digest,
    pub records: u64,
    /// The bytes of keys and values.
    pub payload: u64,
}

impl Template {
    /// As many incompressible records as fit in `batch_size`, and at least one.
    pub fn new(record_size: usize, batch_size: usize, keyed: bool) -> Result<Template> {
        let key_len = if keyed { KEY_LEN } else { 0 };
        let least = key_len + TAG_LEN;
        ensure!(
            record_size >= least,
            "a record of {record_size} bytes is too small to verify; give --record-size {least} \
             or more"
        );
        let record = |_| {
            let record = Record::new(random_bytes(record_size - key_len));
            if keyed { record.with_key(random_bytes(key_len)) } else { record }
        };
        let mut records: Vec<_> = (0..(batch_size / record_size).max(1)).map(record).collect();
        let Batch { header, body } = loop {
            let batch = Batch::build(&records, Compression::None, Timestamp::now(), None)
                .context("cannot build the batch; lower --batch-size or --record-size")?;
            let excess = batch.header.size().saturating_sub(batch_size);
            if excess == 0 || records.len() == 1 {
                break batch;
            }
            let surplus = (excess / (record_size + MAX_RECORD_FRAMING)).max(1);
            records.truncate(records.len().saturating_sub(surplus).max(1));
        };
        let (header, body) = (*header.as_bytes(), body.slice(..body.len() - TRAILER_LEN));
        let mut before_tag = Digest::new(CrcAlgorithm::Crc32Iscsi);
        before_tag.update(&header[CRC_FROM..]);
        before_tag.update(&body);
        let records = records.len() as u64;
        Ok(Template { header, body, before_tag, records, payload: records * record_size as u64 })
    }

    /// The size of a whole batch.
    pub fn size(&self) -> usize {
        HEADER_LEN + self.body.len() + TRAILER_LEN
    }

    /// What goes before and after the body in the batch with this tag.
    pub fn seal(&self, tag: Tag) -> ([u8; HEADER_LEN], [u8; TRAILER_LEN]) {
        let mut trailer = [0; TRAILER_LEN];
        trailer[..8].copy_from_slice(&tag.due_nanos.to_be_bytes());
        trailer[8..TAG_LEN].copy_from_slice(&tag.serial.to_be_bytes());
        let mut digest = self.before_tag;
        digest.update(&trailer);
        let mut header = self.header;
        header[CRC_AT..CRC_FROM].copy_from_slice(&(digest.finalize() as u32).to_be_bytes());
        (header, trailer)
    }

    /// The tag of `batch`, if every byte that a broker must keep is as `seal` made it.
    pub fn recognize(&self, batch: &[u8]) -> Option<Tag> {
        let (header, rest) = batch.split_first_chunk::<HEADER_LEN>()?;
        let (body, trailer) = rest.split_last_chunk::<TRAILER_LEN>()?;
        let tag = Tag {
            due_nanos: u64::from_be_bytes(*trailer.first_chunk()?),
            serial: u64::from_be_bytes(*trailer[8..].first_chunk()?),
        };
        let (sent_header, sent_trailer) = self.seal(tag);
        let same = header[CRC_AT..] == sent_header[CRC_AT..] && *trailer == sent_trailer;
        (same && body == self.body).then_some(tag)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TAG: Tag = Tag { due_nanos: 123_456_789, serial: 42 };

    fn sealed(template: &Template) -> Vec<u8> {
        let (header, trailer) = template.seal(TAG);
        [&header[..], &template.body, &trailer].concat()
    }

    #[test]
    fn a_sealed_batch_is_valid_and_as_full_as_its_size_allows() {
        let template = Template::new(100, 16384, true).unwrap();
        let batch = Batch::parse(sealed(&template).into()).unwrap();

        batch.verify().unwrap();
        assert_eq!(batch.records().unwrap().len() as u64, template.records);
        assert!((16384 - 110..=16384).contains(&template.size()), "{}", template.size());
    }

    #[test]
    fn a_change_to_any_checksummed_byte_is_noticed() {
        let template = Template::new(40, 256, false).unwrap();
        let batch = sealed(&template);
        assert_eq!(template.recognize(&batch), Some(TAG));

        for at in CRC_AT..batch.len() {
            let mut changed = batch.clone();
            changed[at] ^= 1;
            assert_eq!(template.recognize(&changed), None, "byte {at}");
        }
    }
}
