//! `compression.type`, records that are far larger than their batch, and lists of bad records.

use kafka_protocol::ResponseError::{InvalidRecord, MessageTooLarge};

use crate::support::requests::{self, batches};
use crate::support::{Batch, Broker, Codec, Record, Serve};

const CODECS: [(&str, Codec); 5] = [
    ("uncompressed", Codec::None),
    ("gzip", Codec::Gzip),
    ("snappy", Codec::SnappyXerial),
    ("lz4", Codec::Lz4),
    ("zstd", Codec::Zstd),
];

fn orders() -> Vec<String> {
    (0..2000)
        .map(|it| format!(r#"{{"order":{it},"state":"shipped","items":{}}}"#, it % 7))
        .collect()
}

#[test]
fn batches_are_stored_with_the_topics_codec_whatever_they_came_with() {
    let mut broker = Broker::start();
    let mut client = broker.connect();
    let topics = CODECS.map(|(name, _)| client.create_topic_with(1, &[("compression.type", name)]));
    for topic in &topics {
        let producer = client.new_producer_id();
        for (at, (_, codec)) in (0..).zip(CODECS) {
            let batch = Batch::of(orders()).sequenced(producer, 0, at * 2000).compressed(codec);
            // The second is a retry.
            for _ in 0..2 {
                assert_eq!(client.produce(topic, 0, &batch), Ok(i64::from(at) * 2000));
            }
        }
    }

    broker.kill_and_restart();

    for (topic, (_, codec)) in topics.iter().zip(CODECS) {
        let stored = batches(&broker.connect().fetch(topic, 0, 0));
        assert_eq!(Vec::from_iter(stored.iter().map(|it| it.codec.id())), [codec.id(); 5]);
        for batch in stored {
            assert_eq!(Vec::from_iter(batch.records.iter().map(Record::text)), orders());
        }
    }
}

#[test]
fn a_higher_level_stores_fewer_bytes() {
    let broker = Broker::start();
    let mut client = broker.connect();
    for (codec, levels) in [("gzip", ["1", "9"]), ("lz4", ["9", "17"]), ("zstd", ["-50", "19"])] {
        let key = format!("compression.{codec}.level");
        let [low, high] = levels.map(|level| {
            let topic = client.create_topic_with(1, &[("compression.type", codec), (&key, level)]);
            client.produce(&topic, 0, &Batch::of(orders())).unwrap();
            client.fetch(&topic, 0, 0).records.unwrap().len()
        });
        assert!(high < low, "{codec}: {high} and {low}");
    }
}

#[test]
fn a_huge_record_is_taken_if_it_is_small_as_stored() {
    let broker = Broker::start();
    let mut client = broker.connect();
    let value = vec![b'a'; 25 << 20];
    let batch = Batch::of([&value]).compressed(Codec::Zstd);
    let [plain, zipped, unzipped] = ["producer", "gzip", "uncompressed"]
        .map(|codec| client.create_topic_with(1, &[("compression.type", codec)]));

    assert_eq!(client.produce(&unzipped, 0, &batch), Err(MessageTooLarge));
    for topic in [plain, zipped] {
        assert_eq!(client.produce(&topic, 0, &batch), Ok(0));
        assert!(client.read_all(&topic, 0)[0].value.as_deref() == Some(&value[..]));
    }
}

#[test]
fn a_request_whose_batches_grow_beyond_the_memory_is_stored_in_order() {
    let broker = Serve::new().args(&["--memory", "64MiB"]).start();
    let mut client = broker.connect();
    let topic = client.create_topic_with(1, &[("compression.type", "uncompressed")]);
    let (producer, zipped) =
        (client.new_producer_id(), Batch::filler(900_000).compressed(Codec::Zstd));
    let all =
        (0..200).map(|at| (0, zipped.clone().sequenced(producer, 0, at * zipped.count).encode()));
    let request = requests::produce(&topic, all);

    let answers = client.call(requests::PRODUCE, &request).responses.remove(0).partition_responses;

    let offsets = answers.iter().map(|it| it.base_offset / i64::from(zipped.count));
    assert!(offsets.eq(0..200), "{answers:?}");
    broker.assert_peak_fits(64);
}

#[test]
fn a_refusal_lists_the_records_without_a_key() {
    let broker = Broker::start();
    let mut client = broker.connect();
    let topic = client.create_topic_with(1, &[("cleanup.policy", "compact")]);
    let record = |at: i32| Record { key: (at % 10 != 3).then(|| "k".into()), ..Record::new("v") };
    let records = Vec::from_iter((0..100).map(record));

    for codec in [Codec::None, Codec::Lz4] {
        let refusal =
            client.produce_bytes(&topic, 0, Batch::new(&records).compressed(codec).encode());

        assert_eq!(refusal.error_code, InvalidRecord.code());
        let listed = refusal.record_errors.iter().map(|it| it.batch_index);
        assert!(listed.eq((3..100).step_by(10)), "{refusal:?}");
    }
    assert_eq!(client.end_offset(&topic, 0), 0);
}
