//! A record batch: checked as from a producer, and read and filtered as from a segment.
//!
//! The input is a byte of options, and then the batch.

use bytes::Bytes;

use crate::base::record::{Batch, CRC_FROM, Compression, HEADER_LEN, Record, Rules, batches};
use crate::base::types::{Offset, ProducerId, Timestamp, TopicConfig};

/// Without this, nearly every change would be caught by the length or the checksum.
const SEAL: u8 = 1;
const LOG_APPEND_TIME: u8 = 2;
const REQUIRE_KEYS: u8 = 4;
const RECOMPRESS: u8 = 8;

const NOW: Timestamp = Timestamp(1_800_000_000_000);
/// The length is the last field of these, and counts the bytes after them.
const UNCOUNTED: usize = 12;

pub fn run(input: &[u8]) -> bool {
    let [options, batch @ ..] = input else { return false };
    let mut bytes = batch.to_vec();
    if options & SEAL != 0 && bytes.len() >= HEADER_LEN {
        let len = (bytes.len() - UNCOUNTED) as u32;
        bytes[UNCOUNTED - 4..UNCOUNTED].copy_from_slice(&len.to_be_bytes());
        seal(&mut bytes);
    }
    let bytes = Bytes::from(bytes);
    let mut rules = Rules::of(&TopicConfig::with([]).expect("the defaults are valid"), NOW);
    rules.expansion.total = 4 << 20;
    rules.log_append_time = options & LOG_APPEND_TIME != 0;
    rules.require_keys = options & REQUIRE_KEYS != 0;
    rules.codec = (options & RECOMPRESS != 0).then_some((Compression::Lz4, None));
    let Ok(batch) = Batch::validate(bytes.clone(), &rules) else {
        batches(bytes).flatten().for_each(|batch| read_unchecked(&batch));
        return false;
    };
    read_accepted(&batch);
    true
}

/// Gives a whole batch the checksum of its contents.
pub fn seal(batch: &mut [u8]) {
    let crc = crc_fast::crc32_iscsi(&batch[CRC_FROM..]);
    batch[CRC_FROM - 4..CRC_FROM].copy_from_slice(&crc.to_be_bytes());
}

/// A segment can hold what no producer may send. Any result will do.
fn read_unchecked(batch: &Batch) {
    let _ = (batch.verify(), batch.header.producer());
    let _ = batch.first_at_or_after(NOW, batch.header.base_offset() + 1);
    if batch.retain(|record| record.offset.0 % 2 == 0).is_ok() {
        batch.records().expect("what can be filtered can be read");
    }
}

/// What was accepted can be read, searched, compacted and truncated.
fn read_accepted(batch: &Batch) {
    let records = batch.records().unwrap();
    assert_eq!(batch.verify(), Ok(()));
    assert!(records.iter().map(|record| record.offset.0).eq(0..batch.header.next_offset().0));

    let found = records.iter().find(|record| record.timestamp >= NOW);
    let found = found.map(|record| (record.offset, record.timestamp));
    assert_eq!(batch.first_at_or_after(NOW, Offset(0)), Ok(found));

    let even = batch.retain(|record| record.offset.0 % 2 == 0).unwrap();
    let even = Batch::parse(even.to_bytes()).unwrap();
    assert_eq!((even.verify(), even.header.next_offset()), (Ok(()), batch.header.next_offset()));
    assert!(even.records().unwrap().iter().eq(records.iter().step_by(2)));

    let front = batch.ending_at(Offset(1)).unwrap();
    assert_eq!((front.verify(), front.records().unwrap()), (Ok(()), records[..1].to_vec()));
}

pub fn seeds() -> Vec<Vec<u8>> {
    let records = [
        Record::new("value ".repeat(8)).with_key("a").with_header("name", "value"),
        Record::default().with_key("b").with_timestamp(Timestamp(5)),
        Record::new("").with_key(""),
    ];
    let build = |codec, producer| Batch::build(&records, codec, NOW, producer).unwrap();
    let producer = Some((ProducerId(7), 1, i32::MAX - 1));
    let mut all = vec![build(Compression::None, None), build(Compression::None, producer)];
    all.extend(["gzip", "snappy", "lz4", "zstd"].map(|name| build(name.parse().unwrap(), None)));

    // Java's clients frame their snappy: a mark, two versions, and blocks with their lengths.
    let mut framed = build(Compression::Snappy, None);
    let len = (framed.body.len() as u32).to_be_bytes();
    framed.body = [&b"\x82SNAPPY\0\0\0\0\x01\0\0\0\x01"[..], &len, &framed.body].concat().into();
    all.push(framed);

    let with_options = |batch: &Batch| {
        [SEAL, SEAL | LOG_APPEND_TIME | REQUIRE_KEYS | RECOMPRESS]
            .map(|it| [&[it], &*batch.to_bytes()].concat())
    };
    all.iter().flat_map(with_options).collect()
}
