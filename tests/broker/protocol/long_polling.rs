//! Fetches that wait for records, in partitions that may be on several cores.

use std::time::{Duration, Instant};

use kafka_protocol::ResponseError::*;
use kafka_protocol::error::ParseResponseErrorCode;
use kafka_protocol::messages::{FetchRequest, FetchResponse};

use crate::support::requests::{self, FETCH, values};
use crate::support::{Batch, Connection, Node, TIMEOUT, Topic};

const PARTITIONS: i32 = 4;

/// A fetch from the start of every partition that would outwait the test.
fn long_poll(topic: &Topic) -> FetchRequest {
    requests::fetch(topic, (0..PARTITIONS).map(|partition| (partition, 0)))
        .with_max_wait_ms(2 * TIMEOUT.as_millis() as i32)
}

/// Returns once the broker has held, and given up on, a fetch of its own. By then it has had the
/// time to answer an earlier one too soon.
fn let_a_fetch_expire(client: &mut Connection, topic: &Topic) {
    client.call(FETCH, &long_poll(topic).with_min_bytes(1 << 20).with_max_wait_ms(30));
}

fn record_counts(response: &FetchResponse) -> Vec<usize> {
    response.responses[0].partitions.iter().map(|partition| values(partition).len()).collect()
}

#[test]
fn a_write_to_any_partition_wakes_the_fetch() {
    let node = Node::start();
    let (mut reader, mut writer) = (node.connect(), node.connect());

    for partition in 0..PARTITIONS {
        let topic = writer.create_topic(PARTITIONS);
        let pending = reader.send(FETCH, &long_poll(&topic));
        let_a_fetch_expire(&mut writer, &topic);
        assert!(!reader.is_readable());

        writer.produce(&topic, partition, &Batch::of(["news"])).unwrap();

        let response = reader.receive(pending);
        assert_eq!(values(&response.responses[0].partitions[partition as usize]), ["news"]);
    }
}

#[test]
fn a_write_wakes_every_fetch_that_waits_for_it() {
    let node = Node::start();
    let mut writer = node.connect();
    let topic = writer.create_topic(PARTITIONS);
    let mut readers: Vec<_> = (0..8).map(|_| node.connect()).collect();
    let pending: Vec<_> = readers.iter_mut().map(|it| it.send(FETCH, &long_poll(&topic))).collect();
    let_a_fetch_expire(&mut writer, &topic);

    // One of them gives up.
    readers.pop();
    writer.produce(&topic, 1, &Batch::of(["news"])).unwrap();

    for (reader, pending) in readers.iter_mut().zip(pending) {
        assert_eq!(record_counts(&reader.receive(pending)), [0, 1, 0, 0]);
    }
}

#[test]
fn a_write_that_races_with_the_fetch_is_not_missed() {
    let node = Node::start();
    let (mut reader, mut writer) = (node.connect(), node.connect());
    let topic = writer.create_topic(PARTITIONS);
    let mut request = long_poll(&topic);

    for round in 0..200 {
        let partition = round % PARTITIONS;
        let write =
            requests::produce(&topic, [(partition, Batch::of([round.to_string()]).encode())]);
        let produced = writer.send(requests::PRODUCE, &write);

        let response = reader.call(FETCH, &request);

        let fetched = &response.responses[0].partitions[partition as usize];
        assert_eq!(values(fetched), [round.to_string()]);
        request.topics[0].partitions[partition as usize].fetch_offset += 1;
        writer.receive(produced);
    }
}

#[test]
fn min_bytes_is_summed_over_the_partitions() {
    let node = Node::start();
    let (mut reader, mut writer) = (node.connect(), node.connect());
    let topic = writer.create_topic(PARTITIONS);
    writer.produce(&topic, 0, &Batch::filler(1000)).unwrap();

    let pending = reader.send(FETCH, &long_poll(&topic).with_min_bytes(4000));
    for partition in 1..PARTITIONS {
        let_a_fetch_expire(&mut writer, &topic);
        assert!(!reader.is_readable(), "answered with {partition} of 4 batches");
        writer.produce(&topic, partition, &Batch::filler(1000)).unwrap();
    }

    assert_eq!(record_counts(&reader.receive(pending)), [1, 1, 1, 1]);
}

#[test]
fn at_the_deadline_the_answer_is_whatever_there_is() {
    let node = Node::start();
    let mut client = node.connect();
    let topic = client.create_topic(PARTITIONS);
    client.produce(&topic, 2, &Batch::of(["little"])).unwrap();

    let started = Instant::now();
    let response =
        client.call(FETCH, &long_poll(&topic).with_min_bytes(10_000).with_max_wait_ms(300));

    // Kafka's timer may fire a tick early.
    let allowed = Duration::from_millis(295)..Duration::from_secs(5);
    assert!(allowed.contains(&started.elapsed()), "{:?}", started.elapsed());
    assert_eq!(record_counts(&response), [0, 0, 1, 0]);
}

#[test]
fn a_fetch_that_needs_no_bytes_does_not_wait() {
    let node = Node::start();
    let mut client = node.connect();
    let topic = client.create_topic(PARTITIONS);

    let response = client.call(FETCH, &long_poll(&topic).with_min_bytes(0));

    assert_eq!(record_counts(&response), [0, 0, 0, 0]);
}

#[test]
fn a_fetch_with_an_error_to_report_does_not_wait() {
    let node = Node::start();
    let mut client = node.connect();
    let topic = client.create_topic(PARTITIONS);
    let mut request = long_poll(&topic);
    request.topics[0].partitions[3].fetch_offset = 9;

    let response = client.call(FETCH, &request);

    assert_eq!(response.responses[0].partitions[3].error_code.err(), Some(OffsetOutOfRange));
}
