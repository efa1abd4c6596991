//! Batches on their whole way: built, validated, stored and read.

use bytes::Bytes;

use super::decompress::Limits;
use super::error::{BadRecords, Fault};
use super::header::Sequenced;
use super::*;
use crate::base::types::{LeaderEpoch, Offset, ProducerId, Timestamp};

const NOW: Timestamp = Timestamp(1_700_000_000_000);
const RULES: Rules = Rules {
    max_bytes: 1 << 20,
    expansion: Limits { total: 64 << 20, block: 1 << 20 },
    max_record_bytes: usize::MAX,
    codec: None,
    now: NOW,
    log_append_time: false,
    max_ahead_ms: 3_600_000,
    max_behind_ms: i64::MAX,
    require_keys: false,
};

fn at(ms_from_now: i64) -> Timestamp {
    Timestamp(NOW.0 + ms_from_now)
}

fn sample() -> Vec<Record> {
    let mut with_headers =
        Record::new("a").with_key("k").with_header("h", "1").with_header("h", "");
    with_headers.headers.push(Header::new("", None));
    vec![
        with_headers,
        Record::new("").with_key("").with_timestamp(at(500)),
        Record::default().with_timestamp(at(-100_000)),
        Record::new(vec![7; 300]).with_timestamp(at(200)),
    ]
}

fn build(records: &[Record], codec: Compression) -> Batch {
    Batch::build(records, codec, NOW, None).unwrap()
}

/// Makes the length and the checksum fit the bytes.
fn reseal(bytes: &mut [u8]) {
    let length = bytes.len() as u32 - 12;
    bytes[8..12].copy_from_slice(&length.to_be_bytes());
    let crc = crc_fast::crc32_iscsi(&bytes[21..]);
    bytes[17..21].copy_from_slice(&crc.to_be_bytes());
}

/// Validates the sample as a faulty producer would send it: changed, but with a right checksum.
fn validate_changed(change: impl FnOnce(&mut Vec<u8>)) -> Result<Batch, BatchError> {
    let mut bytes = build(&sample(), Compression::None).to_bytes().to_vec();
    change(&mut bytes);
    reseal(&mut bytes);
    Batch::validate(bytes.into(), &RULES)
}

#[track_caller]
fn assert_invalid(result: Result<Batch, BatchError>, cause: &str) {
    match result {
        Err(BatchError::InvalidRecord(found)) if found.contains(cause) => {}
        other => panic!("expected `{cause}`, got {other:?}"),
    }
}

#[test]
fn records_come_back_unchanged_with_every_codec() {
    for codec in Compression::ALL {
        let built = build(&sample(), codec);
        let mut batch = Batch::validate(built.to_bytes(), &RULES).unwrap();
        assert_eq!(batch, built);
        batch.header.assign(Offset(10), LeaderEpoch(3));

        let stored = Batch::parse(batch.to_bytes()).unwrap();

        stored.verify().unwrap();
        assert_eq!(stored.header.compression(), Ok(codec));
        assert_eq!(stored.header.next_offset(), Offset(14));
        let expected = sample().into_iter().zip(10..).map(|(record, offset)| StoredRecord {
            offset: Offset(offset),
            timestamp: record.timestamp.unwrap_or(NOW),
            key: record.key,
            value: record.value,
            headers: record.headers,
        });
        assert_eq!(stored.records().unwrap(), expected.collect::<Vec<_>>());
    }
}

#[cfg(feature = "broker")]
#[test]
fn another_implementation_reads_and_writes_the_same_bytes() {
    use kafka_protocol::records::{self, RecordBatchDecoder, RecordBatchEncoder};

    let record = Record::new("v").with_key("k").with_header("h", "1");
    let producer = Some((ProducerId(5), 1, 9));
    let pair = [record, Record::default().with_timestamp(at(300))];
    let ours = Batch::build(&pair, Compression::None, NOW, producer).unwrap().to_bytes();

    let decoded = RecordBatchDecoder::decode(&mut ours.clone()).unwrap().records;
    let mut theirs = bytes::BytesMut::new();
    let options =
        records::RecordEncodeOptions { version: 2, compression: records::Compression::None };
    RecordBatchEncoder::encode(&mut theirs, &decoded, &options).unwrap();

    let last = &decoded[1];
    assert_eq!((last.producer_id, last.producer_epoch, last.sequence), (5, 1, 10));
    assert_eq!(last.timestamp, at(300).0);
    assert_eq!(theirs, ours);
}

#[test]
fn uncompressed_values_are_not_copied() {
    let bytes = build(&sample(), Compression::None).to_bytes();

    let records = Batch::validate(bytes.clone(), &RULES).unwrap().records().unwrap();

    assert!(bytes.as_ptr_range().contains(&records[3].value.as_ref().unwrap().as_ptr()));
}

#[test]
fn a_flipped_bit_fails_the_checksum() {
    let mut bytes = build(&sample(), Compression::None).to_bytes().to_vec();
    bytes[200] ^= 1;
    let bytes = Bytes::from(bytes);

    assert!(matches!(Batch::validate(bytes.clone(), &RULES), Err(BatchError::Corrupt(_))));
    assert!(matches!(Batch::parse(bytes).unwrap().verify(), Err(BatchError::Corrupt(_))));
}

#[test]
fn a_producer_sends_exactly_one_batch_within_the_size_limit() {
    let bytes = build(&sample(), Compression::None).to_bytes();
    let size = bytes.len();
    let limited = |max_bytes| Batch::validate(bytes.clone(), &Rules { max_bytes, ..RULES });

    assert_invalid(Batch::validate(Bytes::new(), &RULES), "empty");
    assert_invalid(Batch::validate(bytes.slice(..size - 1), &RULES), "shorter");
    assert_invalid(Batch::validate(bytes.repeat(2).into(), &RULES), "one batch");
    assert_eq!(limited(size - 1), Err(BatchError::TooLarge { size, limit: size - 1 }));
    assert!(limited(size).is_ok());
}

#[test]
fn a_header_that_a_producer_may_not_write_is_refused() {
    assert_invalid(validate_changed(|bytes| bytes[7] = 1), "base offset");
    assert_invalid(validate_changed(|bytes| bytes[22] = 1 << 5), "control");
    assert_invalid(validate_changed(|bytes| bytes[43] = 0), "negative sequence");
    assert_invalid(validate_changed(|bytes| bytes[60] = 0), "no records");
    assert_invalid(validate_changed(|bytes| bytes[60] = 5), "disagree");
    assert_eq!(validate_changed(|bytes| bytes[16] = 1), Err(BatchError::UnsupportedMagic(1)));
    assert_eq!(validate_changed(|bytes| bytes[22] = 1 << 3), Err(BatchError::InvalidTimestampType));
    let unknown_codec = BatchError::UnsupportedCompression("5".into());
    assert_eq!(validate_changed(|bytes| bytes[22] = 5), Err(unknown_codec));
}

#[test]
fn records_that_contradict_their_header_or_their_lengths_are_refused() {
    assert_invalid(validate_changed(|bytes| (bytes[26], bytes[60]) = (4, 5)), "fewer records");
    assert_invalid(validate_changed(|bytes| (bytes[26], bytes[60]) = (2, 3)), "last record");
    assert_invalid(validate_changed(|bytes| bytes.push(0)), "last record");
    assert_invalid(validate_changed(|bytes| bytes[HEADER_LEN] += 2), "lengths");
    assert_invalid(validate_changed(|bytes| bytes[HEADER_LEN + 3] = 2), "count up");
    assert_invalid(validate_changed(|bytes| bytes[22] = 1), "decompress");
}

#[test]
fn a_compacted_topic_takes_an_empty_key_but_not_a_null_one() {
    let rules = Rules { require_keys: true, ..RULES };
    let validate = |records| Batch::validate(build(records, Compression::Lz4).to_bytes(), &rules);
    let records = sample();

    assert!(validate(&records[..2]).is_ok());
    let listed = vec![(2, Fault::NoKey), (3, Fault::NoKey)];
    assert_eq!(validate(&records), Err(refusal(listed, None)));
}

fn refusal(listed: Vec<(i32, Fault)>, untimely: Option<[Timestamp; 3]>) -> BatchError {
    BatchError::BadRecords(Box::new(BadRecords { listed, untimely }))
}

#[test]
fn a_batch_gets_its_topics_codec_and_keeps_its_records_and_its_producer() {
    // The long record spans several pieces.
    let long = [sample(), vec![Record::new("long ".repeat(500_000))], sample()].concat();
    for (records, sent) in [sample(), long].iter().flat_map(|it| Compression::ALL.map(|c| (it, c)))
    {
        let built = Batch::build(records, sent, NOW, Some((ProducerId(7), 1, 3))).unwrap();
        for wanted in Compression::ALL {
            let expansion = Limits { total: 4 << 20, block: 4 << 20 };
            let rules =
                Rules { codec: Some((wanted, None)), max_bytes: 4 << 20, expansion, ..RULES };

            let batch = Batch::validate(built.to_bytes(), &rules).unwrap();

            let stored = Batch::parse(batch.to_bytes()).unwrap();
            assert_eq!((stored.verify(), stored.header.compression()), (Ok(()), Ok(wanted)));
            assert_eq!(stored.header.producer(), built.header.producer());
            assert!(stored.records() == built.records(), "{sent} to {wanted}");
        }
    }
}

#[test]
fn a_higher_level_compresses_better() {
    let line = |n: u32| Record::new(format!("{{\"id\":{n},\"hash\":{}}}", n * n % 977).repeat(3));
    let bytes = build(&Vec::from_iter((0..3000).map(line)), Compression::None).to_bytes();
    let size = |codec, level| {
        let rules = Rules { codec: Some((codec, Some(level))), ..RULES };
        Batch::validate(bytes.clone(), &rules).unwrap().header.size()
    };

    assert!(size(Compression::Gzip, 9) < size(Compression::Gzip, 1));
    assert!(size(Compression::Lz4, 17) < size(Compression::Lz4, 9));
    assert!(size(Compression::Zstd, 19) < size(Compression::Zstd, -5));
}

#[test]
fn a_record_far_larger_than_its_batch_is_checked_and_found() {
    let records = [Record::new(vec![0; 25 << 20]), Record::new("a").with_timestamp(at(9))];
    let bytes = build(&records, Compression::Zstd).to_bytes();
    let validate = |rules| Batch::validate(bytes.clone(), &rules);

    let found = validate(RULES).unwrap().first_at_or_after(at(1), Offset(0));
    assert_eq!(found, Ok(Some((Offset(1), at(9)))));
    let too_large = refusal(vec![(0, Fault::TooLarge)], None);
    assert_eq!(validate(Rules { max_record_bytes: 1 << 20, ..RULES }), Err(too_large));
    let plain = Rules { codec: Some((Compression::None, None)), ..RULES };
    assert_eq!(validate(plain), Err(BatchError::TooLargeAsStored { limit: 1 << 20 }));
}

#[test]
fn an_unset_maximum_timestamp_is_filled_in() {
    let batch = validate_changed(|bytes| bytes[35..43].fill(0xff)).unwrap();

    assert_eq!(batch.header.max_timestamp(), at(500));
    batch.verify().unwrap();
}

#[test]
fn timestamps_must_be_near_the_brokers_time_or_absent() {
    let rules = Rules { max_ahead_ms: 10, max_behind_ms: 20, ..RULES };
    let validate = |time| {
        let batch = build(&[Record::new("a").with_timestamp(time)], Compression::None);
        Batch::validate(batch.to_bytes(), &rules).map(|batch| batch.header.max_timestamp())
    };

    for time in [at(-20), at(10), Timestamp::NONE] {
        assert_eq!(validate(time), Ok(time));
    }
    for timestamp in [at(-21), at(11)] {
        let error = refusal(vec![(0, Fault::Untimely)], Some([timestamp, at(-20), at(10)]));
        assert_eq!(validate(timestamp), Err(error));
    }
}

#[test]
fn log_append_time_replaces_every_timestamp() {
    let rules = Rules { log_append_time: true, now: at(1), max_ahead_ms: 0, ..RULES };

    let batch = Batch::validate(build(&sample(), Compression::Gzip).to_bytes(), &rules).unwrap();

    batch.verify().unwrap();
    assert!(batch.records().unwrap().iter().all(|record| record.timestamp == at(1)));
    assert_eq!(batch.first_at_or_after(at(1), Offset(0)), Ok(Some((Offset(0), at(1)))));
}

#[test]
fn a_time_query_finds_the_first_match_among_unordered_timestamps() {
    for codec in Compression::ALL {
        let batch = build(&sample(), codec);
        let find = |ms, from| batch.first_at_or_after(at(ms), Offset(from)).unwrap();

        assert_eq!(find(200, 0), Some((Offset(1), at(500))));
        assert_eq!(find(200, 2), Some((Offset(3), at(200))));
        assert_eq!(find(201, 2), None);
        assert_eq!(find(501, 0), None);
    }
}

#[test]
fn sequence_numbers_wrap_to_zero() {
    let (id, first) = (ProducerId(7), i32::MAX - 1);

    let batch = Batch::build(&sample(), Compression::None, NOW, Some((id, 2, first))).unwrap();

    assert_eq!(batch.header.producer(), Some(Sequenced { id, epoch: 2, first, last: 1 }));
    assert_eq!(build(&sample(), Compression::None).header.producer(), None);
}

#[test]
fn iteration_ends_quietly_at_a_partial_batch_and_loudly_at_damage() {
    let batch = build(&sample(), Compression::None);
    let bytes = batch.to_bytes();
    let after_one =
        |tail: &[u8]| batches([&bytes, tail].concat().into()).skip(1).collect::<Vec<_>>();

    assert_eq!(after_one(&bytes), [Ok(batch)]);
    assert_eq!(after_one(&bytes[..20]), []);
    assert_eq!(after_one(&bytes[..100]), []);
    assert!(matches!(after_one(&[0xff; 200])[..], [Err(BatchError::Corrupt(_))]));
}

#[test]
fn a_mutated_batch_is_refused_or_readable() {
    let seed = std::env::var("SEED").map_or_else(|_| fastrand::u64(..), |s| s.parse().unwrap());
    println!("SEED={seed}");
    let mut rng = fastrand::Rng::with_seed(seed);
    let originals = Compression::ALL.map(|codec| build(&sample(), codec).to_bytes());

    for original in originals.iter().cycle().take(20_000) {
        let mut bytes = original.to_vec();
        for _ in 0..rng.usize(1..4) {
            let at = rng.usize(..bytes.len());
            match rng.u8(..5) {
                0 => bytes[at] ^= 1 << rng.u8(..8),
                1 => bytes[at] = rng.u8(..),
                2 => bytes.insert(at, rng.u8(..)),
                3 => bytes.truncate(at.max(HEADER_LEN)),
                _ => drop(bytes.splice(at..at, [0xfe, 0xff, 0xff, 0xff, 0x0f])),
            }
        }
        if rng.u8(..8) != 0 {
            reseal(&mut bytes);
        }
        let bytes = Bytes::from(bytes);

        for stored in batches(bytes.clone()).flatten() {
            let _ = stored.first_at_or_after(NOW, Offset(2));
            assert!(stored.records().map_or(0, |records| records.capacity()) < 1000);
        }
        if let Ok(batch) = Batch::validate(bytes, &RULES) {
            batch.verify().unwrap();
            assert_eq!(batch.records().unwrap().len(), batch.header.record_count() as usize);
        }
    }
}

#[test]
fn fillers_span_any_range_of_offsets_and_hold_no_records() {
    let most = i64::from(i32::MAX);
    let spans = |end| -> Vec<_> {
        let fillers = Batch::fillers(Offset(5)..Offset(end), LeaderEpoch(0));
        let span = |filler: Batch| {
            let stored = Batch::parse(filler.to_bytes()).unwrap();
            assert_eq!((stored.verify(), stored.records()), (Ok(()), Ok(vec![])));
            (stored.header.base_offset().0, stored.header.next_offset().0)
        };
        fillers.map(span).collect()
    };
    assert_eq!(spans(5), []);
    assert_eq!(spans(6), [(5, 6)]);
    assert_eq!(spans(most + 7), [(5, most + 5), (most + 5, most + 7)]);
}
