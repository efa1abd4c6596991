//! Removing records from a stored batch. Those that stay keep their offsets, times and bytes.

use std::ops::ControlFlow;

use super::walk::RawRecord;
use super::{Batch, BatchError, Compression};
use crate::base::types::{Offset, Timestamp};

/// What compaction and an index need to know of a record.
pub struct Keyed<'a> {
    pub offset: Offset,
    pub key: Option<&'a [u8]>,
    /// `None` in a tombstone.
    pub value: Option<&'a [u8]>,
    raw: &'a RawRecord<'a>,
}

impl Keyed<'_> {
    pub(super) fn has_due_header(&self) -> bool {
        self.raw.is_delayed
    }

    /// The value of the last header of that name.
    pub fn header(&self, name: &str) -> Option<&[u8]> {
        self.raw.headers().filter(|(found, _)| *found == name.as_bytes()).last()?.1
    }
}

impl Batch {
    pub fn each_key(&self, mut visit: impl FnMut(Keyed)) -> Result<(), BatchError> {
        self.each_encoded(|record, _, _| visit(record))
    }

    fn each_encoded(
        &self,
        mut visit: impl FnMut(Keyed, Timestamp, &[u8]),
    ) -> Result<(), BatchError> {
        let visited = self.find(|raw, encoded| {
            let (offset, timestamp) = self.locate(raw);
            visit(Keyed { offset, key: raw.key, value: raw.value, raw }, timestamp, encoded);
            ControlFlow::<()>::Continue(())
        });
        visited.map(drop)
    }

    /// The batch with only the records to `keep`. It spans the same offsets, even if it is empty.
    pub fn retain(&self, mut keep: impl FnMut(Keyed) -> bool) -> Result<Batch, BatchError> {
        let (mut plain, mut count, mut newest) =
            (Vec::with_capacity(self.body.len()), 0, Timestamp::NONE);
        self.each_encoded(|record, timestamp, encoded| {
            if keep(record) {
                plain.extend_from_slice(encoded);
                (count, newest) = (count + 1, newest.max(timestamp));
            }
        })?;
        if count == self.header.record_count() {
            return Ok(self.clone());
        }
        let codec = if count == 0 { Compression::None } else { self.header.compression()? };
        let (body, mut header) = (codec.compress(plain), self.header);
        header.refill(&body, count, codec, newest);
        Ok(Batch { header, body: body.into() })
    }

    /// A batch that spans the offsets just before `end`, with this one's records among them.
    pub fn ending_at(&self, end: Offset) -> Result<Batch, BatchError> {
        let mut front = self.retain(|record| record.offset < end)?;
        front.header.end_at(end, &front.body);
        Ok(front)
    }
}

#[test]
fn what_stays_is_unchanged_in_every_codec() {
    use super::Record;

    let records =
        [30, 90, 10].map(|ms| Record::new("v").with_header("h", "x").with_timestamp(Timestamp(ms)));
    for codec in ["none", "gzip", "snappy", "lz4", "zstd"] {
        let batch = Batch::build(&records, codec.parse().unwrap(), Timestamp(0), None).unwrap();
        let all = batch.records().unwrap();

        let kept = batch.retain(|record| record.offset != Offset(1)).unwrap();
        assert_eq!(kept.records().unwrap(), [all[0].clone(), all[2].clone()]);
        assert_eq!((kept.verify(), kept.header.max_timestamp()), (Ok(()), Timestamp(30)));

        let empty = batch.retain(|_| false).unwrap();
        assert_eq!((empty.records(), empty.header.next_offset()), (Ok(vec![]), Offset(3)));
        assert_eq!(batch.ending_at(Offset(1)).unwrap().header.next_offset(), Offset(1));
    }
}
