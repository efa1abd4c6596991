//! A batch that is opened once, so that any of its records can be cut out without a search.

use std::ops::Range;

use bytes::Bytes;

use super::decompress::decompress;
use super::walk::Walk;
use super::{Batch, BatchError, BatchHeader, Compression};
use crate::base::types::Offset;

pub struct Unpacked {
    header: BatchHeader,
    plain: Bytes,
    /// Each record's offset, and where it starts in `plain`.
    starts: Vec<(Offset, usize)>,
}

impl Batch {
    pub fn unpack(&self) -> Result<Unpacked, BatchError> {
        let plain = decompress(self.header.compression()?, &self.body)?;
        let (mut walk, mut start) = (Walk::new(&plain, self.header.record_count()), 0);
        let mut starts = Vec::new();
        while let Some(record) = walk.next_record()? {
            starts.push((self.locate(&record).0, start));
            start = plain.len() - walk.remaining();
        }
        Ok(Unpacked { header: self.header, plain, starts })
    }
}

impl Unpacked {
    /// The memory that it takes.
    pub fn bytes(&self) -> usize {
        self.plain.len() + size_of_val(&self.starts[..])
    }

    fn places(&self, offsets: &Range<Offset>) -> Range<usize> {
        let place = |bound| self.starts.partition_point(|(offset, _)| *offset < bound);
        place(offsets.start)..place(offsets.end)
    }

    /// Those of `offsets` that have a record.
    pub fn present(&self, offsets: &Range<Offset>) -> impl Iterator<Item = Offset> {
        self.starts[self.places(offsets)].iter().map(|(offset, _)| *offset)
    }

    /// An uncompressed batch with only the records in `ranges`, which ascend.
    pub fn select(&self, ranges: &[Range<Offset>]) -> Batch {
        let start = |place: usize| self.starts.get(place).map_or(self.plain.len(), |it| it.1);
        let (mut body, mut count, mut header) = (Vec::new(), 0, self.header);
        for places in ranges.iter().map(|range| self.places(range)) {
            body.extend_from_slice(&self.plain[start(places.start)..start(places.end)]);
            count += places.len() as i32;
        }
        header.refill(&body, count, Compression::None, header.max_timestamp());
        Batch { header, body: body.into() }
    }
}

#[test]
fn selected_records_are_unchanged() {
    use super::Record;
    use crate::base::types::Timestamp;
    let records = ["a", "b", "c", "d", "e"].map(|value| Record::new(value).with_header("h", "x"));
    let batch = Batch::build(&records, Compression::Zstd, Timestamp(5), None).unwrap();
    let all = batch.records().unwrap();
    let unpacked = batch.retain(|record| record.offset != Offset(3)).unwrap().unpack().unwrap();

    let selected = unpacked.select(&[Offset(0)..Offset(1), Offset(2)..Offset(5)]);

    assert_eq!(selected.verify(), Ok(()));
    assert_eq!(selected.records().unwrap(), [0, 2, 4].map(|at| all[at].clone()));
    assert_eq!(Vec::from_iter(unpacked.present(&(Offset(2)..Offset(9)))), [2, 4].map(Offset));
}
