//! Old records go, by age, by size or with their topic, and their space comes back.

use std::fs;

use kafka_protocol::ResponseError::*;
use kafka_protocol::error::ParseResponseErrorCode;

use crate::support::admin::SET;
use crate::support::batch::now_ms;
use crate::support::requests::{self, CREATE_TOPICS, FETCH, new_topic, values};
use crate::support::{Batch, Broker, Record, Serve, Topic, wait_until};

const HOUR: i64 = 3_600_000;

/// A broker that looks for old records all the time.
pub fn eager_broker() -> Broker {
    let often = ["--set", "log.retention.check.interval.ms=100"];
    Serve::new().args(&often).args(&["--set", "log.cleaner.backoff.ms=100"]).start()
}

/// The base offset and the size of each segment file of partition 0.
pub fn segments(broker: &Broker, topic: &Topic) -> Vec<(i64, u64)> {
    let dir = broker.serve.data_dirs[0].join(format!("{}-0", topic.name));
    let segment = |entry: fs::DirEntry| {
        let base = entry.file_name().to_str()?.strip_suffix(".log")?.parse().ok()?;
        Some((base, entry.metadata().ok()?.len()))
    };
    let mut found: Vec<_> =
        fs::read_dir(dir).into_iter().flatten().flatten().filter_map(segment).collect();
    found.sort_unstable();
    found
}

/// A batch that leaves no space for another in a segment of 1 MiB.
fn large(timestamp: i64) -> Batch {
    Batch::new(&[Record { timestamp, ..Record::new(vec![b'x'; 600_000]) }])
}

#[test]
fn segments_go_when_their_newest_record_is_too_old_and_only_from_the_front() {
    let broker = eager_broker();
    let mut client = broker.connect();
    let topic = client.create_topic_with(1, &[("segment.bytes", "1048576")]);
    for age in [3 * HOUR, 2 * HOUR, 0, 3 * HOUR, 0] {
        client.produce(&topic, 0, &large(now_ms() - age)).unwrap();
    }

    client.edit(topic.resource(), &[("retention.ms", SET, "3600000")]).unwrap();

    wait_until("two segments to go", || segments(&broker, &topic)[0].0 == 2);
    assert_eq!(client.start_offset(&topic, 0), 2);
    assert_eq!(client.fetch(&topic, 0, 1).error_code.err(), Some(OffsetOutOfRange));
    assert_eq!(requests::batches(&client.fetch(&topic, 0, 3))[0].base_offset, 3);
}

#[test]
fn a_quiet_topic_expires_whole_and_keeps_its_next_offset_across_a_kill() {
    let mut broker = eager_broker();
    let mut client = broker.connect();
    let topic = client.create_topic_with(1, &[("retention.ms", "300")]);
    client.produce(&topic, 0, &Batch::of(["a", "b", "c"])).unwrap();

    wait_until("the records to expire", || client.start_offset(&topic, 0) == 3);
    client.edit(topic.resource(), &[("retention.ms", SET, "-1")]).unwrap();
    wait_until("the file to go", || segments(&broker, &topic).iter().all(|(base, _)| *base == 3));
    broker.kill_and_restart();

    let mut client = broker.connect();
    assert_eq!((client.start_offset(&topic, 0), client.end_offset(&topic, 0)), (3, 3));
    assert_eq!(client.produce(&topic, 0, &Batch::of(["d"])), Ok(3));
    assert_eq!(values(&client.fetch(&topic, 0, 3)), ["d"]);
}

#[test]
fn by_default_records_stay_for_a_week_even_in_a_partition_that_nobody_uses() {
    let mut broker = Broker::start();
    let mut client = broker.connect();
    let (old, young) = (client.create_topic(1), client.create_topic(1));
    client.produce(&old, 0, &large(now_ms() - 169 * HOUR)).unwrap();
    client.produce(&young, 0, &large(now_ms() - 167 * HOUR)).unwrap();

    broker.serve.args = vec!["--set".into(), "log.retention.check.interval.ms=100".into()];
    broker.restart();

    wait_until("the file to go", || segments(&broker, &old).iter().all(|(base, _)| *base == 1));
    assert_eq!([&old, &young].map(|topic| broker.connect().start_offset(topic, 0)), [1, 0]);
}

#[test]
fn retention_by_size_leaves_at_least_the_limit() {
    let broker = eager_broker();
    let mut client = broker.connect();
    let settings = [("segment.bytes", "1048576"), ("retention.bytes", "1500000")];
    let topic = client.create_topic_with(1, &settings);

    for _ in 0..8 {
        client.produce(&topic, 0, &large(now_ms())).unwrap();
    }

    wait_until("five segments to go", || segments(&broker, &topic)[0].0 >= 5);
    assert_eq!((client.start_offset(&topic, 0), client.end_offset(&topic, 0)), (5, 8));
}

#[test]
fn a_segment_is_closed_after_segment_ms() {
    let mut broker = eager_broker();
    let mut client = broker.connect();
    let (topic, first) = (client.create_topic_with(1, &[("segment.ms", "200")]), Batch::of(["a"]));
    client.produce(&topic, 0, &first).unwrap();

    let sealed = (0, first.encode().len() as u64);
    wait_until("the segment to close", || segments(&broker, &topic).first() == Some(&sealed));
    client.produce(&topic, 0, &Batch::of(["b"])).unwrap();

    broker.restart();
    assert_eq!(segments(&broker, &topic)[..2], [sealed, (1, sealed.1)]);
    assert_eq!(broker.connect().read_values(&topic, 0), ["a", "b"]);
}

#[test]
fn deleted_records_free_their_segments_and_stay_deleted_after_a_kill() {
    let mut broker = Broker::start();
    let mut client = broker.connect();
    let topic = client.create_topic_with(1, &[("segment.bytes", "1048576")]);
    for _ in 0..3 {
        client.produce(&topic, 0, &large(now_ms())).unwrap();
    }

    assert_eq!(client.trim(&topic, 0, 2), Ok(2));
    assert_eq!(segments(&broker, &topic)[0].0, 2);
    broker.kill_and_restart();

    assert_eq!(broker.connect().start_offset(&topic, 0), 2);
}

#[test]
fn a_deleted_topic_frees_its_space_and_its_name_starts_empty() {
    // The kill comes never, after the deletion, or after the new topic's first record.
    for kill_at in 0..3 {
        let mut broker = Broker::start();
        let mut client = broker.connect();
        let old = client.create_topic_with(2, &[("retention.ms", "-1")]);
        client.produce(&old, 0, &large(now_ms())).unwrap();
        client.produce(&old, 1, &Batch::of(["only in the journal"])).unwrap();
        assert_ne!(segments(&broker, &old), []);

        assert_eq!(client.delete_topic(&old.name), None);
        if kill_at == 1 {
            broker.kill_and_restart();
            client = broker.connect();
        }

        let names =
            fs::read_dir(&broker.serve.data_dirs[0]).unwrap().map(|it| it.unwrap().file_name());
        assert_eq!(names.filter(|name| name.to_str().unwrap().starts_with(&old.name)).count(), 0);
        let descriptors = fs::read_dir(format!("/proc/{}/fd", broker.process.pid())).unwrap();
        let open = descriptors.filter_map(|entry| fs::read_link(entry.ok()?.path()).ok());
        assert_eq!(open.filter(|path| path.to_str().unwrap().contains(&old.name)).count(), 0);
        let request = requests::create_topics([new_topic(&old.name, 2, &[])]);
        let id = client.call(CREATE_TOPICS, &request).topics[0].topic_id;
        let new = Topic { id, ..old.clone() };
        assert_eq!(client.produce(&new, 0, &Batch::of(["new"])), Ok(0));
        if kill_at == 2 {
            broker.kill_and_restart();
            client = broker.connect();
        }
        assert_ne!(new.id, old.id);
        assert_eq!(client.read_values(&new, 0), ["new"]);
        assert_eq!((client.end_offset(&new, 1), client.own_settings(&new)), (0, vec![]));
    }
}

#[test]
fn a_waiting_fetch_neither_delays_a_deletion_nor_outlives_it() {
    let broker = Broker::start();
    let (mut client, mut waiting) = (broker.connect(), broker.connect());
    let topic = client.create_topic(1);
    let fetch = waiting.send(FETCH, &requests::fetch(&topic, [(0, 0)]).with_max_wait_ms(600_000));
    // Gives the fetch the time to start waiting. It must end either way.
    client.create_topic(1);

    assert_eq!(client.delete_topic(&topic.name), None);

    let error = waiting.receive(fetch).responses[0].partitions[0].error_code.err();
    assert_eq!(error, Some(UnknownTopicOrPartition));
}

#[test]
fn a_topic_that_a_program_has_made_keeps_its_records_under_a_broker() {
    use corelog::{Engine, Wait};
    let serve = Serve::new();
    let engine = Engine::open(serve.path("data")).wait().unwrap();
    engine.create_topic("ledger", 1).wait().unwrap();
    engine.close().wait().unwrap();

    let (broker, topic) = (serve.start(), Topic { name: "ledger".into(), id: Default::default() });
    assert_eq!(broker.connect().own_settings(&topic), ["retention.ms=-1"]);
}
