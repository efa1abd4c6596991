//! Damaged and oversized batches: each gets Kafka's error code, and takes no offset.

use kafka_protocol::ResponseError::{self, *};
use kafka_protocol::error::ParseResponseErrorCode;

use crate::support::batch::{CONTROL, CRC_AT, LENGTH_AT, MAGIC_AT};
use crate::support::requests;
use crate::support::{Batch, Codec, Connection, Node};

fn refusals(batches: impl IntoIterator<Item = Vec<u8>>) -> Vec<ResponseError> {
    let node = Node::start();
    refusals_by(&mut node.connect(), batches)
}

/// Sends each batch, checks that none took an offset, and returns the errors.
pub fn refusals_by(
    client: &mut Connection,
    batches: impl IntoIterator<Item = Vec<u8>>,
) -> Vec<ResponseError> {
    let topic = client.create_topic(1);
    let errors = (batches.into_iter().enumerate())
        .map(|(index, batch)| {
            let response = client.produce_bytes(&topic, 0, batch);
            assert_eq!(response.base_offset, -1, "batch {index} took an offset");
            response.error_code.err().expect("an error")
        })
        .collect();
    assert_eq!(client.produce(&topic, 0, &Batch::of(["good"])), Ok(0));
    assert_eq!(client.read_values(&topic, 0), ["good"]);
    errors
}

fn good() -> Batch {
    Batch::of(["a", "b", "c"])
}

fn patched(at: usize, bytes: &[u8]) -> Vec<u8> {
    let mut batch = good().encode();
    batch[at..at + bytes.len()].copy_from_slice(bytes);
    batch
}

/// The broker must look inside a batch whether it is compressed or not.
pub fn plain_and_compressed(batches: impl IntoIterator<Item = Batch>) -> Vec<Vec<u8>> {
    let both = |batch: Batch| [batch.encode(), batch.compressed(Codec::Zstd).encode()];
    batches.into_iter().flat_map(both).collect()
}

#[test]
fn a_wrong_checksum() {
    let flipped = |at: usize| patched(at, &[good().encode()[at] ^ 0x10]);
    let last = good().encode().len() - 1;

    let errors = refusals([patched(CRC_AT, &[0; 4]), flipped(last - 1), flipped(last)]);

    assert_eq!(errors, [CorruptMessage; 3]);
}

#[test]
fn a_batch_that_is_missing_or_truncated() {
    let whole = good().encode();

    let errors = refusals([0, 5, 40, whole.len() - 1].map(|length| whole[..length].to_vec()));

    assert_eq!(errors, [InvalidRecord; 4]);
}

#[test]
fn an_impossible_batch_length() {
    let errors = refusals([-1_i32, 0].map(|length| patched(LENGTH_AT, &length.to_be_bytes())));

    assert_eq!(errors, [CorruptMessage; 2]);
}

#[test]
fn two_batches_for_one_partition() {
    assert_eq!(refusals([good().encode().repeat(2)]), [InvalidRecord]);
}

#[test]
fn an_old_or_unknown_format() {
    let errors = refusals([0, 1, 3].map(|magic| patched(MAGIC_AT, &[magic])));

    assert_eq!(errors, [InvalidRecord, InvalidRecord, CorruptMessage]);
}

#[test]
fn a_base_offset_other_than_zero() {
    assert_eq!(refusals([patched(0, &7_i64.to_be_bytes())]), [InvalidRecord]);
}

#[test]
fn a_count_that_disagrees_with_the_records() {
    let counts = [0, -1, 2, 4, i32::MAX];

    let batches = counts.map(|count| Batch { count, last_offset_delta: count - 1, ..good() });

    assert_eq!(refusals(plain_and_compressed(batches)), [InvalidRecord; 10]);
}

#[test]
fn a_last_offset_that_disagrees_with_the_count() {
    let batches = [-1, 1, 3].map(|last_offset_delta| Batch { last_offset_delta, ..good() });

    assert_eq!(refusals(plain_and_compressed(batches)), [InvalidRecord; 6]);
}

#[test]
fn a_record_whose_length_is_wrong() {
    // A length is a zigzag varint, so one byte more or less changes it by two.
    let batches = [2, -2].map(|change| {
        let mut batch = good();
        batch.payload[0] = batch.payload[0].wrapping_add_signed(change);
        batch
    });

    assert_eq!(refusals(batches.map(|batch| batch.encode())), [InvalidRecord; 2]);
}

#[test]
fn control_records_from_a_client() {
    assert_eq!(refusals([Batch { attributes: CONTROL, ..good() }.encode()]), [InvalidRecord]);
}

#[test]
fn a_producer_id_with_a_negative_sequence() {
    assert_eq!(refusals([good().sequenced(1, 0, -1).encode()]), [InvalidRecord]);
}

/// The codes are not compared: Kafka reports most of these as an unknown error of its own.
#[test]
fn records_that_do_not_decompress() {
    let mislabelled = (1..8).map(|attributes| Batch { attributes, ..good() });
    let truncated = Codec::ALL.into_iter().map(|codec| {
        let mut batch = good().compressed(codec);
        batch.payload.truncate(batch.payload.len() / 2);
        batch
    });

    assert_eq!(refusals(mislabelled.chain(truncated).map(|batch| batch.encode())).len(), 13);
}

#[test]
fn zstd_from_a_client_that_is_too_old_for_it() {
    let node = Node::start();
    let mut client = node.connect();
    let topic = client.create_topic(1);
    let request = requests::produce(&topic, [(0, good().compressed(Codec::Zstd).encode())]);

    for (version, expected) in [(6, (Some(UnsupportedCompressionType), -1)), (7, (None, 0))] {
        let answer =
            client.call(version, &request).responses.remove(0).partition_responses.remove(0);
        assert_eq!((answer.error_code.err(), answer.base_offset), expected);
    }
}

#[test]
fn a_batch_over_the_default_limit() {
    assert_eq!(refusals([Batch::filler(1_048_588).encode()]), [MessageTooLarge]);
}

#[test]
fn the_topics_limit_counts_the_whole_batch_after_compression() {
    let node = Node::start();
    let mut client = node.connect();
    let limit = Batch::filler(1000).encode().len().to_string();
    let topic = client.create_topic_with(1, &[("max.message.bytes", &limit)]);

    assert_eq!(client.produce(&topic, 0, &Batch::filler(1001)), Err(MessageTooLarge));
    assert_eq!(client.produce(&topic, 0, &Batch::filler(1000)), Ok(0));
    assert_eq!(client.produce(&topic, 0, &Batch::filler(50_000).compressed(Codec::Gzip)), Ok(1));
}

#[test]
fn a_batch_larger_than_a_segment() {
    let node = Node::start();
    let mut client = node.connect();
    let settings = [("max.message.bytes", "3000000"), ("segment.bytes", "1048576")];
    let topic = client.create_topic_with(1, &settings);

    assert_eq!(client.produce(&topic, 0, &Batch::filler(1_100_000)), Err(RecordListTooLarge));
    assert_eq!(client.produce(&topic, 0, &Batch::filler(1_000_000)), Ok(0));
}
