//! An unmodified client library, from creating a topic to reading it back.

use futures_lite::future::block_on;
use rdkafka::admin::{AdminClient, AdminOptions, NewTopic, TopicReplication};
use rdkafka::client::DefaultClientContext;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::message::{Header, Headers, OwnedHeaders, OwnedMessage};
use rdkafka::producer::{FutureProducer, FutureRecord};
use rdkafka::{ClientConfig, Message, Offset, TopicPartitionList};

use crate::support::batch::now_ms;
use crate::support::requests::batches;
use crate::support::{Batch, Codec, Node, Record, TIMEOUT, Topic};

fn config(node: &Node, settings: &[(&str, &str)]) -> ClientConfig {
    let mut config = ClientConfig::new();
    config.set("bootstrap.servers", node.address().to_string());
    for &(key, value) in settings {
        config.set(key, value);
    }
    config
}

fn producer(node: &Node, settings: &[(&str, &str)]) -> FutureProducer {
    let timeout = TIMEOUT.as_millis().to_string();
    config(node, settings).set("message.timeout.ms", timeout).create().unwrap()
}

/// A consumer of these `(partition, position)` pairs. The library wants a group id even so.
fn consumer(node: &Node, topic: &Topic, positions: &[(i32, Offset)]) -> BaseConsumer {
    let settings = [
        ("group.id", "unused"),
        ("enable.auto.commit", "false"),
        ("check.crcs", "true"),
        ("auto.offset.reset", "earliest"),
    ];
    let consumer: BaseConsumer = config(node, &settings).create().unwrap();
    let mut assignment = TopicPartitionList::new();
    for &(partition, offset) in positions {
        assignment.add_partition_offset(&topic.name, partition, offset).unwrap();
    }
    consumer.assign(&assignment).unwrap();
    consumer
}

#[track_caller]
fn next(consumer: &BaseConsumer) -> OwnedMessage {
    consumer.poll(TIMEOUT).expect("a record arrives").unwrap().detach()
}

/// Sends keyed records with a header to each partition, and reads them back.
fn round_trip(settings: &[(&str, &str)], stored_as: Codec) {
    const COUNT: i64 = 300;
    let node = Node::start();
    let topic = node.connect().create_topic(3);
    let start = now_ms() - COUNT;
    let value = |index: i64| format!("value {index} ").repeat(50);

    let producer = producer(&node, settings);
    let deliveries: Vec<_> = (0..COUNT)
        .map(|index| {
            let (key, value) = (index.to_string(), value(index));
            let record = FutureRecord::to(&topic.name)
                .partition(index as i32 % 3)
                .timestamp(start + index)
                .headers(OwnedHeaders::new().insert(Header { key: "index", value: Some(&key) }));
            producer.send_result(record.key(&key).payload(&value)).unwrap()
        })
        .collect();
    for (index, delivery) in (0..).zip(deliveries) {
        let offset = block_on(delivery).unwrap().unwrap().offset;
        assert!(offset == index / 3 || settings.contains(&("acks", "0")), "{index} at {offset}");
    }

    let consumer = consumer(&node, &topic, &[0, 1, 2].map(|index| (index, Offset::Beginning)));
    let mut next_offsets = [0; 3];
    for message in (0..COUNT).map(|_| next(&consumer)) {
        let expected_offset = &mut next_offsets[message.partition() as usize];
        assert_eq!(message.offset(), *expected_offset);
        *expected_offset += 1;
        let index = message.offset() * 3 + i64::from(message.partition());
        assert_eq!(message.key(), Some(index.to_string().as_bytes()));
        assert_eq!(message.payload(), Some(value(index).as_bytes()));
        assert_eq!(message.timestamp().to_millis(), Some(start + index));
        assert_eq!(
            message.headers().unwrap().get(0),
            Header { key: "index", value: message.key() }
        );
    }
    // The library silently stops compressing if the advertised versions do not suit it.
    assert_eq!(batches(&node.connect().fetch(&topic, 0, 0))[0].codec, stored_as);
}

#[test]
fn default_settings() {
    round_trip(&[], Codec::None);
}

#[test]
fn acks_zero() {
    round_trip(&[("acks", "0")], Codec::None);
}

#[test]
fn acks_one() {
    round_trip(&[("acks", "1")], Codec::None);
}

#[test]
fn idempotent_with_small_batches() {
    round_trip(&[("enable.idempotence", "true"), ("batch.num.messages", "3")], Codec::None);
}

#[test]
fn gzip() {
    round_trip(&[("compression.type", "gzip")], Codec::Gzip);
}

#[test]
fn snappy() {
    round_trip(&[("compression.type", "snappy")], Codec::Snappy);
}

#[test]
fn lz4() {
    round_trip(&[("compression.type", "lz4")], Codec::Lz4);
}

#[test]
fn zstd() {
    round_trip(&[("compression.type", "zstd")], Codec::Zstd);
}

#[test]
fn the_first_record_creates_its_topic() {
    let node = Node::start();
    let topic = Topic::unused();

    let producer = producer(&node, &[]);
    let delivery = producer.send_result(FutureRecord::to(&topic.name).key("k").payload("first"));

    assert_eq!(block_on(delivery.unwrap()).unwrap().unwrap().offset, 0);
    assert_eq!(node.connect().read_values(&topic, 0), ["first"]);
}

#[test]
fn the_admin_client_creates_a_topic_whose_limit_the_producer_meets() {
    let node = Node::start();
    let name = Topic::unused().name;
    let admin: AdminClient<DefaultClientContext> = config(&node, &[]).create().unwrap();
    let topic = NewTopic::new(&name, 2, TopicReplication::Fixed(1)).set("max.message.bytes", "500");
    let create = || block_on(admin.create_topics([&topic], &AdminOptions::new())).unwrap();

    assert_eq!(create(), [Ok(name.clone())]);
    assert_eq!(create(), [Err((name.clone(), RDKafkaErrorCode::TopicAlreadyExists))]);

    let producer = producer(&node, &[]);
    let delivery = producer.send_result(FutureRecord::to(&name).key("k").payload(&[0; 600]));
    let (error, _) = block_on(delivery.unwrap()).unwrap().unwrap_err();
    assert_eq!(error, KafkaError::MessageProduction(RDKafkaErrorCode::MessageSizeTooLarge));
}

#[test]
fn a_consumer_seeks_by_time_and_then_follows_the_tail() {
    let node = Node::start();
    let mut writer = node.connect();
    let topic = writer.create_topic(1);
    writer.produce(&topic, 0, &Batch::new(&[100, 200, 300].map(Record::at))).unwrap();
    let consumer = consumer(&node, &topic, &[(0, Offset::End)]);

    assert_eq!(consumer.fetch_watermarks(&topic.name, 0, TIMEOUT).unwrap(), (0, 3));
    consumer.assign(&consumer.offsets_for_timestamp(250, TIMEOUT).unwrap()).unwrap();
    assert_eq!(next(&consumer).payload(), Some(&b"300"[..]));

    writer.produce(&topic, 0, &Batch::of(["news"])).unwrap();
    assert_eq!(next(&consumer).payload(), Some(&b"news"[..]));
}

#[test]
fn a_consumer_beyond_the_end_is_reset() {
    let node = Node::start();
    let mut writer = node.connect();
    let topic = writer.create_topic(1);
    writer.produce(&topic, 0, &Batch::of(["first"])).unwrap();

    let consumer = consumer(&node, &topic, &[(0, Offset::Offset(1000))]);

    assert_eq!(next(&consumer).payload(), Some(&b"first"[..]));
}
