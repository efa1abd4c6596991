//! Compaction keeps the last record of each key, with its offset, its time and its headers.

use bytes::Bytes;
use kafka_protocol::ResponseError::*;
use kafka_protocol::error::ParseResponseErrorCode;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::KafkaError;
use rdkafka::{ClientConfig, Message, Offset, TopicPartitionList};

use super::retention::eager_broker;
use crate::support::admin::SET;
use crate::support::batch::now_ms;
use crate::support::{
    Batch, Codec, Connection, Record, StoredBatch, TIMEOUT, Topic, requests, wait_until,
};

fn keyed(key: &str, value: &str) -> Record {
    let headers = vec![("of".to_owned(), Some(Bytes::from(key.to_owned())))];
    Record { key: Some(key.to_owned().into()), headers, ..Record::new(value) }
}

fn tombstone(key: &str) -> Record {
    Record { value: None, ..keyed(key, "") }
}

/// A topic whose every record is soon compacted, but for what `settings` change.
fn compacted(client: &mut Connection, settings: &[(&'static str, &'static str)]) -> Topic {
    let eager =
        [("cleanup.policy", "compact"), ("segment.ms", "100"), ("min.cleanable.dirty.ratio", "0")];
    let all: std::collections::BTreeMap<_, _> = eager.iter().chain(settings).copied().collect();
    client.create_topic_with(1, &Vec::from_iter(all))
}

/// Every record with its offset. Each fetch must lead on, until the end is reached.
fn read(client: &mut Connection, topic: &Topic) -> Vec<(i64, Record)> {
    let (mut next, mut records) = (client.start_offset(topic, 0), Vec::new());
    loop {
        let fetched = client.fetch(topic, 0, next);
        assert_eq!(fetched.error_code.err(), None);
        if next == fetched.high_watermark {
            return records;
        }
        let from = next;
        for batch in StoredBatch::decode_compacted(fetched.records.unwrap()) {
            assert!(!batch.records.is_empty() || from == 0, "an empty batch, from {from}");
            next = batch.next_offset();
            records
                .extend(batch.offsets.into_iter().zip(batch.records).filter(|(at, _)| *at >= from));
        }
        assert!(next > from, "the fetch at {from} made no progress");
    }
}

fn offsets(client: &mut Connection, topic: &Topic) -> Vec<i64> {
    read(client, topic).into_iter().map(|(offset, _)| offset).collect()
}

#[track_caller]
fn expect_offsets(client: &mut Connection, topic: &Topic, expected: &[i64]) {
    wait_until(&format!("only {expected:?} to be left"), || offsets(client, topic) == expected);
}

/// Returns once the broker has had the time to compact all that it is going to.
fn let_compaction_pass(client: &mut Connection) {
    for _ in 0..3 {
        let control = compacted(client, &[]);
        client.produce(&control, 0, &Batch::new(&[keyed("k", "1"), keyed("k", "2")])).unwrap();
        expect_offsets(client, &control, &[1]);
    }
}

#[test]
fn the_last_record_of_each_key_is_kept_as_it_was_in_every_codec_and_after_a_kill() {
    let mut broker = eager_broker();
    let mut client = broker.connect();
    let keys = ["a", "b", "c", "a", "a", "", "c", "", "d"];
    let record = |(at, key): (i64, _)| Record {
        timestamp: now_ms() - at % 4,
        ..keyed(key, &at.to_string())
    };
    let records: Vec<_> = (0..).zip(keys).map(record).collect();
    let kept = [1, 4, 6, 7, 8];

    let topics = Codec::ALL.map(|codec| {
        let topic = compacted(&mut client, &[]);
        for three in records.chunks(3) {
            client.produce(&topic, 0, &Batch::new(three).compressed(codec)).unwrap();
        }
        (codec, topic)
    });
    topics.iter().for_each(|(_, topic)| expect_offsets(&mut client, topic, &kept));
    broker.kill_and_restart();

    let mut client = broker.connect();
    for (codec, topic) in &topics {
        assert_eq!(read(&mut client, topic), kept.map(|at| (at, records[at as usize].clone())));
        let first = StoredBatch::decode_compacted(client.fetch(topic, 0, 0).records.unwrap());
        assert_eq!(first[0].codec.id(), codec.id());
        assert_eq!(client.produce(topic, 0, &Batch::new(&[keyed("e", "")])), Ok(9));
    }
}

#[test]
fn every_fetch_has_a_record_for_a_consumer_that_advances_only_by_records() {
    let broker = eager_broker();
    let mut client = broker.connect();
    let topic = compacted(&mut client, &[("segment.bytes", "1048576")]);
    let (mut random, value) = (fastrand::Rng::with_seed(1), "x".repeat(10_000));
    let mut latest = std::collections::BTreeMap::new();
    for offset in 0..600 {
        let key = random.u32(..150).to_string();
        client.produce(&topic, 0, &Batch::new(&[keyed(&key, &value)])).unwrap();
        latest.insert(key, offset);
    }
    let mut kept: Vec<i64> = latest.into_values().collect();
    kept.sort();
    expect_offsets(&mut client, &topic, &kept);

    for (from, max_bytes) in (0..600).flat_map(|from| [(from, 1), (from, 30_000)]) {
        let request = requests::fetch(&topic, [(0, from)]).with_max_bytes(max_bytes);
        let fetched =
            client.call(requests::FETCH, &request).responses.remove(0).partitions.remove(0);
        let batches = requests::batches(&fetched);
        let rest = &kept[kept.partition_point(|offset| *offset < from)..];
        let found = Vec::from_iter(batches.iter().map(|batch| batch.base_offset));
        assert_eq!(found, rest[..found.len().max(1)], "from {from}");
    }
}

#[test]
fn a_tombstone_stays_for_delete_retention_ms_and_a_consumer_still_reaches_the_end() {
    let broker = eager_broker();
    let mut client = broker.connect();
    let topic = compacted(&mut client, &[]);
    for record in [keyed("gone", "1"), keyed("kept", "2"), tombstone("gone")] {
        client.produce(&topic, 0, &Batch::new(&[record])).unwrap();
    }
    expect_offsets(&mut client, &topic, &[1, 2]);
    let_compaction_pass(&mut client);
    assert_eq!(offsets(&mut client, &topic), [1, 2]);

    client.edit(topic.resource(), &[("delete.retention.ms", SET, "100")]).unwrap();

    expect_offsets(&mut client, &topic, &[1]);
    assert_eq!((client.start_offset(&topic, 0), client.end_offset(&topic, 0)), (0, 3));
    let consumer: BaseConsumer = ClientConfig::new()
        .set("bootstrap.servers", broker.address())
        .set("group.id", "unused")
        .set("enable.auto.commit", "false")
        .set("enable.partition.eof", "true")
        .set("check.crcs", "true")
        .create()
        .unwrap();
    let mut assignment = TopicPartitionList::new();
    assignment.add_partition_offset(&topic.name, 0, Offset::Beginning).unwrap();
    consumer.assign(&assignment).unwrap();
    let next = || consumer.poll(TIMEOUT).unwrap().map(|message| message.offset());
    assert_eq!([next(), next()], [Ok(1), Err(KafkaError::PartitionEOF(0))]);
}

#[test]
fn records_younger_than_the_minimum_lag_are_left_alone() {
    let broker = eager_broker();
    let mut client = broker.connect();
    let topic = compacted(&mut client, &[("min.compaction.lag.ms", "3600000")]);
    client.produce(&topic, 0, &Batch::new(&[keyed("k", "1"), keyed("k", "2")])).unwrap();
    let_compaction_pass(&mut client);
    assert_eq!(offsets(&mut client, &topic), [0, 1]);

    client.edit(topic.resource(), &[("min.compaction.lag.ms", SET, "100")]).unwrap();

    expect_offsets(&mut client, &topic, &[1]);
}

#[test]
fn the_maximum_lag_overrides_the_dirty_ratio_and_reaches_the_active_segment() {
    let broker = eager_broker();
    let mut client = broker.connect();
    let topic = compacted(&mut client, &[("min.cleanable.dirty.ratio", "0.99")]);
    client.produce(&topic, 0, &Batch::new(&[keyed("k", "1"), keyed("k", "2")])).unwrap();
    expect_offsets(&mut client, &topic, &[1]);
    client.edit(topic.resource(), &[("segment.ms", SET, "3600000")]).unwrap();
    client.produce(&topic, 0, &Batch::new(&[keyed("k", "3")])).unwrap();
    let_compaction_pass(&mut client);
    assert_eq!(offsets(&mut client, &topic), [1, 2]);

    client.edit(topic.resource(), &[("max.compaction.lag.ms", SET, "100")]).unwrap();

    expect_offsets(&mut client, &topic, &[2]);
}

#[test]
fn only_with_deletion_does_a_compacted_topic_expire() {
    let broker = eager_broker();
    let mut client = broker.connect();
    let topic = compacted(&mut client, &[("retention.ms", "1")]);
    client.produce(&topic, 0, &Batch::new(&[keyed("k", "1"), keyed("k", "2")])).unwrap();
    let_compaction_pass(&mut client);
    expect_offsets(&mut client, &topic, &[1]);

    client.edit(topic.resource(), &[("cleanup.policy", SET, "compact,delete")]).unwrap();

    wait_until("the record to expire", || client.start_offset(&topic, 0) == 2);
}

#[test]
fn a_topic_that_starts_to_compact_refuses_null_keys_and_drops_those_it_has() {
    let broker = eager_broker();
    let mut client = broker.connect();
    let topic = compacted(&mut client, &[("cleanup.policy", "delete")]);
    let mixed = Batch::new(&[keyed("k", "1"), Record::new("no key")]);
    client.produce(&topic, 0, &mixed).unwrap();

    client.edit(topic.resource(), &[("cleanup.policy", SET, "compact")]).unwrap();

    for codec in Codec::ALL {
        assert_eq!(client.produce(&topic, 0, &mixed.clone().compressed(codec)), Err(InvalidRecord));
    }
    expect_offsets(&mut client, &topic, &[0]);
    assert_eq!(client.end_offset(&topic, 0), 2);
}
