//! Bad batches that Kafka stores, or has no proper answer to, and that corelog refuses.

use kafka_protocol::ResponseError::*;
use kafka_protocol::error::ParseResponseErrorCode;

use crate::protocol::bad_batches::{plain_and_compressed, refusals_by};
use crate::support::batch::{LENGTH_AT, LOG_APPEND_TIME};
use crate::support::requests::{self, PRODUCE};
use crate::support::{Batch, Broker, Codec, Record};

#[test]
fn records_whose_offsets_do_not_count_up() {
    let broker = Broker::start();
    let record = Record::new("a");
    let batches = [[0, 0, 2], [0, 2, 1], [1, 2, 3]].map(|deltas| {
        let payload = deltas.map(|delta| record.encode(record.timestamp, delta)).concat();
        Batch { payload, ..Batch::of(["a"; 3]) }
    });

    let errors = refusals_by(&mut broker.connect(), plain_and_compressed(batches));

    assert_eq!(errors, [InvalidRecord; 6]);
}

#[test]
fn a_compressed_record_whose_length_is_wrong() {
    let broker = Broker::start();
    let batches = [2, -2].map(|change| {
        let mut batch = Batch::of(["a"; 3]);
        batch.payload[0] = batch.payload[0].wrapping_add_signed(change);
        batch.compressed(Codec::Zstd).encode()
    });

    assert_eq!(refusals_by(&mut broker.connect(), batches), [InvalidRecord; 2]);
}

#[test]
fn a_batch_length_that_overflows() {
    let broker = Broker::start();
    let mut batch = Batch::of(["a"]).encode();
    batch[LENGTH_AT..][..4].copy_from_slice(&i32::MAX.to_be_bytes());

    assert_eq!(refusals_by(&mut broker.connect(), [batch]), [InvalidRecord]);
}

#[test]
fn a_batch_that_claims_the_brokers_timestamp() {
    let broker = Broker::start();
    let batch = Batch { attributes: LOG_APPEND_TIME, ..Batch::of(["a"]) };

    let errors = refusals_by(&mut broker.connect(), plain_and_compressed([batch]));

    assert_eq!(errors, [InvalidTimestamp; 2]);
}

#[test]
fn null_records() {
    let broker = Broker::start();
    let mut client = broker.connect();
    let topic = client.create_topic(1);
    let mut request = requests::produce(&topic, [(0, Vec::new())]);
    request.topic_data[0].partition_data[0].records = None;

    let answer = client.call(PRODUCE, &request).responses.remove(0).partition_responses.remove(0);

    assert_eq!((answer.error_code.err(), answer.base_offset), (Some(InvalidRecord), -1));
}
