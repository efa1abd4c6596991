//! Writing records.

use bytes::Bytes;
use kafka_protocol::ResponseError::*;
use kafka_protocol::error::ParseResponseErrorCode;

use crate::support::batch::{LOG_APPEND_TIME, MAGIC_AT, now_ms};
use crate::support::requests::{self, PRODUCE, batches};
use crate::support::{Batch, Codec, Node, Record, Topic, wait_until};

const MINUTE: i64 = 60_000;

#[test]
fn offsets_count_records_from_zero_in_each_partition() {
    let node = Node::start();
    let mut client = node.connect();
    let topic = client.create_topic(2);

    assert_eq!(client.produce(&topic, 0, &Batch::of(["a", "b", "c"])), Ok(0));
    assert_eq!(client.produce(&topic, 1, &Batch::of(["x"])), Ok(0));
    assert_eq!(client.produce(&topic, 0, &Batch::of(["d"])), Ok(3));

    assert_eq!(client.read_values(&topic, 0), ["a", "b", "c", "d"]);
    assert_eq!(client.read_values(&topic, 1), ["x"]);
}

#[test]
fn batches_of_every_codec_are_stored_as_they_were_sent() {
    let node = Node::start();
    let mut client = node.connect();
    let topic = client.create_topic(1);
    // Enough for several blocks in the framed formats.
    let records: Vec<_> = (0..100).map(|i| Record::new(format!("{i:04}").repeat(200))).collect();

    for codec in Codec::ALL {
        let batch = Batch::new(&records).compressed(codec);
        let offset = client.produce(&topic, 0, &batch).unwrap();

        let fetched = client.fetch(&topic, 0, offset);
        assert!(batches(&fetched)[0].records == records, "{codec:?}");
        // Only the offset and the leader epoch, which come before the magic, are the broker's.
        assert!(fetched.records.unwrap()[MAGIC_AT..] == batch.encode()[MAGIC_AT..], "{codec:?}");
    }
}

#[test]
fn a_stored_batch_carries_the_leader_epoch() {
    let node = Node::start();
    let mut client = node.connect();
    let topic = client.create_topic(1);

    client.produce(&topic, 0, &Batch::of(["a"])).unwrap();

    assert_eq!(client.describe(&topic.name).partitions[0].leader_epoch, 0);
    assert_eq!(batches(&client.fetch(&topic, 0, 0))[0].leader_epoch, 0);
}

#[test]
fn null_and_empty_differ_and_headers_keep_their_order_and_repeats() {
    let node = Node::start();
    let mut client = node.connect();
    let topic = client.create_topic(1);
    let empty = Some(Bytes::new());
    let headers = vec![
        ("z".to_owned(), Some("1".into())),
        ("a".to_owned(), None),
        ("z".to_owned(), empty.clone()),
        (String::new(), Some("2".into())),
    ];
    let records = [
        Record { key: None, value: None, ..Record::new("") },
        Record { key: empty.clone(), value: None, ..Record::new("") },
        Record { key: None, value: empty, ..Record::new("") },
        Record { key: Some("key".into()), headers, ..Record::new("value") },
    ];

    client.produce(&topic, 0, &Batch::new(&records)).unwrap();

    assert_eq!(client.read_all(&topic, 0), records);
}

#[test]
fn each_partition_of_a_request_gets_its_own_answer() {
    let node = Node::start();
    let mut client = node.connect();
    let topic = client.create_topic(4);
    let other = client.create_topic(1);
    client.produce(&topic, 3, &Batch::of(["earlier"])).unwrap();
    let good = Batch::of(["good"]).encode();
    let mut damaged = good.clone();
    *damaged.last_mut().unwrap() ^= 1;

    let parts = [(0, good.clone()), (1, damaged), (3, good.clone()), (4, good.clone())];
    let mut request = requests::produce(&topic, parts);
    request.topic_data.extend(requests::produce(&other, [(0, good)]).topic_data);
    let response = client.call(PRODUCE, &request);

    let answers = |topic: &Topic| {
        let answered = response.responses.iter().find(|it| it.name == topic.wire_name()).unwrap();
        let partitions = answered.partition_responses.iter();
        let mut answers: Vec<_> =
            partitions.map(|it| (it.index, it.error_code.err(), it.base_offset)).collect();
        answers.sort_by_key(|answer| answer.0);
        answers
    };
    assert_eq!(
        answers(&topic),
        [
            (0, None, 0),
            (1, Some(CorruptMessage), -1),
            (3, None, 1),
            (4, Some(UnknownTopicOrPartition), -1)
        ]
    );
    assert_eq!(answers(&other), [(0, None, 0)]);
}

#[test]
fn producing_to_an_unknown_topic_does_not_create_it() {
    let node = Node::start();
    let mut client = node.connect();
    let topic = Topic::unused();
    let batch = Batch::of(["a"]);

    let by_name = client.produce(&topic, 0, &batch);
    let by_id = client.call(13, &requests::produce(&topic, [(0, batch.encode())]));

    assert_eq!(by_name, Err(UnknownTopicOrPartition));
    assert_eq!(by_id.responses[0].topic_id, topic.id);
    assert_eq!(by_id.responses[0].partition_responses[0].error_code.err(), Some(UnknownTopicId));
    assert_eq!(client.describe(&topic.name).error_code.err(), Some(UnknownTopicOrPartition));
}

#[test]
fn acks_other_than_zero_one_and_all_are_refused() {
    let node = Node::start();
    let mut client = node.connect();
    let topic = client.create_topic(1);
    let request = requests::produce(&topic, [(0, Batch::of(["a"]).encode())]);

    for (acks, expected) in [(2, Some(InvalidRequiredAcks)), (1, None), (-1, None)] {
        let response = client.call(PRODUCE, &request.clone().with_acks(acks));
        assert_eq!(response.responses[0].partition_responses[0].error_code.err(), expected);
    }

    assert_eq!(client.end_offset(&topic, 0), 2);
}

#[test]
fn acks_zero_gets_no_reply() {
    let node = Node::start();
    let mut client = node.connect();
    let topic = client.create_topic(1);

    let silent = requests::produce(&topic, [(0, Batch::of(["a"]).encode())]).with_acks(0);
    client.send(PRODUCE, &silent);

    // The next reply is checked to be this request's.
    assert_eq!(client.produce(&topic, 0, &Batch::of(["b"])), Ok(1));
}

#[test]
fn what_was_sent_with_acks_zero_before_closing_is_stored() {
    let node = Node::start();
    let mut reader = node.connect();
    let topic = reader.create_topic(2);
    let values: Vec<_> = (0..200).map(|i| i.to_string()).collect();

    let mut writer = node.connect();
    let mut packet = Vec::new();
    for batch in values.iter().map(|value| Batch::of([value]).encode()) {
        let request = requests::produce(&topic, [(0, batch.clone()), (1, batch)]).with_acks(0);
        packet.extend(writer.frame(PRODUCE, &request).0);
    }
    writer.write(&packet);
    drop(writer);

    for partition in [0, 1] {
        wait_until("all to be stored", || reader.end_offset(&topic, partition) == 200);
        assert_eq!(reader.read_values(&topic, partition), values);
    }
}

/// It is the only way to tell such a producer that it should refresh its metadata.
#[test]
fn a_failure_with_acks_zero_closes_the_connection() {
    let node = Node::start();
    let mut client = node.connect();

    let request = requests::produce(&Topic::unused(), [(0, Batch::of(["a"]).encode())]);
    client.send(PRODUCE, &request.with_acks(0));

    assert!(client.closes_without_reply());
}

#[test]
fn the_maximum_timestamp_of_a_batch_is_recomputed() {
    let node = Node::start();
    let mut client = node.connect();
    let topic = client.create_topic(1);
    let now = now_ms();
    let batch = Batch::new(&[now - 30, now - 10, now - 20].map(Record::at));

    for codec in Codec::ALL {
        for max_timestamp in [-1, now + MINUTE] {
            let wrong = Batch { max_timestamp, ..batch.clone() }.compressed(codec);
            let offset = client.produce(&topic, 0, &wrong).unwrap();

            let stored = batches(&client.fetch(&topic, 0, offset));
            assert_eq!(stored[0].max_timestamp, now - 10, "{codec:?}");
        }
    }
}

#[test]
fn log_append_time_replaces_the_producers_timestamps() {
    let node = Node::start();
    let mut client = node.connect();
    let topic = client.create_topic_with(1, &[("message.timestamp.type", "LogAppendTime")]);
    let batch = Batch::new(&[1_000, now_ms() + 120 * MINUTE].map(Record::at));

    for codec in [Codec::None, Codec::Zstd] {
        let before = now_ms();
        let response = client.produce_bytes(&topic, 0, batch.clone().compressed(codec).encode());

        assert_eq!(response.error_code.err(), None);
        assert!((before..=now_ms()).contains(&response.log_append_time_ms));
        let stored = batches(&client.fetch(&topic, 0, response.base_offset));
        assert_eq!(stored[0].attributes, LOG_APPEND_TIME | codec.id());
        assert_eq!(stored[0].max_timestamp, response.log_append_time_ms);
    }
    let first = batches(&client.fetch(&topic, 0, 0))[0].max_timestamp;
    let found = client.list_offset(&topic, 0, 2_000);
    assert_eq!((found.offset, found.timestamp), (0, first));
}

#[test]
fn timestamps_more_than_an_hour_ahead_are_refused_by_default() {
    let node = Node::start();
    let mut client = node.connect();
    let topic = client.create_topic(1);
    let now = now_ms();
    let mut produce = |time| client.produce(&topic, 0, &Batch::new(&[now, time].map(Record::at)));

    assert_eq!(produce(now + 62 * MINUTE), Err(InvalidTimestamp));
    assert_eq!(produce(now + 58 * MINUTE), Ok(0));
    assert_eq!(produce(1), Ok(2));
}

#[test]
fn a_topic_sets_its_own_bounds_on_timestamps() {
    let node = Node::start();
    let mut client = node.connect();
    let bounds = [
        ("message.timestamp.before.max.ms", "600000"),
        ("message.timestamp.after.max.ms", "7200000"),
    ];
    let topic = client.create_topic_with(1, &bounds);
    let now = now_ms();
    let mut produce = |time| {
        let batch = Batch::new(&[now, time].map(Record::at)).compressed(Codec::Lz4);
        client.produce(&topic, 0, &batch)
    };

    assert_eq!(produce(now - 12 * MINUTE), Err(InvalidTimestamp));
    assert_eq!(produce(now + 122 * MINUTE), Err(InvalidTimestamp));
    assert_eq!(produce(now - 8 * MINUTE), Ok(0));
    assert_eq!(produce(now + 118 * MINUTE), Ok(2));
}

#[test]
fn a_record_may_have_no_timestamp() {
    let node = Node::start();
    let mut client = node.connect();
    let topic = client.create_topic_with(1, &[("message.timestamp.before.max.ms", "600000")]);

    assert_eq!(client.produce(&topic, 0, &Batch::new(&[Record::at(-1)])), Ok(0));

    assert_eq!(client.read_all(&topic, 0), [Record::at(-1)]);
}
