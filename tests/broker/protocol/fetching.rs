//! Reading records that are already there.

use bytes::Bytes;
use kafka_protocol::ResponseError::*;
use kafka_protocol::error::ParseResponseErrorCode;
use kafka_protocol::messages::{FetchRequest, FetchResponse};

use crate::support::requests::{self, FETCH, batches, values};
use crate::support::{Batch, Connection, Node, Topic};

/// A topic with three batches of a little over 1,000 bytes in each partition.
fn filled_topic(client: &mut Connection, partitions: i32) -> Topic {
    let topic = client.create_topic(partitions);
    for partition in (0..partitions).flat_map(|partition| [partition; 3]) {
        client.produce(&topic, partition, &Batch::filler(1000)).unwrap();
    }
    topic
}

fn with_partition_limit(mut request: FetchRequest, bytes: i32) -> FetchRequest {
    for partition in &mut request.topics[0].partitions {
        partition.partition_max_bytes = bytes;
    }
    request
}

/// Each partition with its number of whole batches, in the order of the reply.
fn batch_counts(response: &FetchResponse) -> Vec<(i32, usize)> {
    let partitions = response.responses.iter().flat_map(|topic| &topic.partitions);
    partitions.map(|partition| (partition.partition_index, batches(partition).len())).collect()
}

#[test]
fn at_the_end_the_answer_is_empty_and_beyond_it_is_an_error() {
    let node = Node::start();
    let mut client = node.connect();
    let topic = client.create_topic(2);
    client.produce(&topic, 1, &Batch::of(["a", "b"])).unwrap();

    for (partition, end) in [(0, 0), (1, 2)] {
        let at_end = client.fetch(&topic, partition, end);
        assert_eq!((at_end.error_code.err(), at_end.high_watermark), (None, end));
        assert_eq!(at_end.records, Some(Bytes::new()));

        for offset in [end + 1, i64::MAX, -1] {
            let outside = client.fetch(&topic, partition, offset);
            assert_eq!(outside.error_code.err(), Some(OffsetOutOfRange), "at {offset}");
            assert_eq!(outside.records, Some(Bytes::new()));
        }
    }
}

#[test]
fn an_offset_inside_a_batch_gets_that_whole_batch_first() {
    let node = Node::start();
    let mut client = node.connect();
    let topic = client.create_topic(1);
    for batch in [["a", "b"], ["c", "d"], ["e", "f"]] {
        client.produce(&topic, 0, &Batch::of(batch)).unwrap();
    }

    assert_eq!(values(&client.fetch(&topic, 0, 3)), ["c", "d", "e", "f"]);
}

#[test]
fn every_offset_is_found_across_segments() {
    let node = Node::start();
    let mut client = node.connect();
    let topic = client.create_topic_with(1, &[("segment.bytes", "1048576")]);
    let value =
        |offset: i64| format!("{offset:05}").repeat(if offset % 9 == 0 { 30_000 } else { 9 });
    for first in (0..200).step_by(2) {
        assert_eq!(client.produce(&topic, 0, &Batch::of([first, first + 1].map(value))), Ok(first));
    }

    for offset in (0..200).rev() {
        let request = with_partition_limit(requests::fetch(&topic, [(0, offset)]), 1);
        let response = client.call(FETCH, &request);

        let first = offset - offset % 2;
        let found = values(&response.responses[0].partitions[0]);
        assert!(found == [first, first + 1].map(value), "at {offset}");
    }
    assert!(client.read_values(&topic, 0) == (0..200).map(value).collect::<Vec<_>>());
}

#[test]
fn the_limit_of_a_partition_is_honoured() {
    let node = Node::start();
    let mut client = node.connect();
    let topic = filled_topic(&mut client, 2);

    let request = with_partition_limit(requests::fetch(&topic, [(0, 0), (1, 0)]), 2500);

    assert_eq!(batch_counts(&client.call(FETCH, &request)), [(0, 2), (1, 2)]);
}

#[test]
fn the_limit_of_a_request_is_spent_in_the_order_of_its_partitions() {
    let node = Node::start();
    let mut client = node.connect();
    let topic = filled_topic(&mut client, 4);

    let request = requests::fetch(&topic, [(2, 0), (1, 0), (3, 0), (0, 0)]).with_max_bytes(5000);
    let response = client.call(FETCH, &request);

    assert_eq!(batch_counts(&response), [(2, 3), (1, 1), (3, 0), (0, 0)]);
    assert!(response.responses[0].partitions.iter().all(|it| it.high_watermark == 3));
}

#[test]
fn only_the_first_batch_of_a_reply_may_exceed_the_limits() {
    let node = Node::start();
    let mut client = node.connect();
    let topic = filled_topic(&mut client, 3);
    // The first partition has nothing to give, so the exception falls to the second.
    let request = requests::fetch(&topic, [(0, 3), (1, 0), (2, 0)]);

    for limited in [
        request.clone().with_max_bytes(10),
        request.clone().with_max_bytes(0),
        with_partition_limit(request.clone(), 10),
        with_partition_limit(request, 0),
    ] {
        assert_eq!(batch_counts(&client.call(FETCH, &limited)), [(0, 0), (1, 1), (2, 0)]);
    }
}

#[test]
fn a_batch_of_several_megabytes_comes_whole() {
    let node = Node::start();
    let mut client = node.connect();
    let topic = client.create_topic_with(1, &[("max.message.bytes", "10000000")]);
    let value = "0123456".repeat(1_200_000);

    assert_eq!(client.produce(&topic, 0, &Batch::of([&value])), Ok(0));

    assert!(values(&client.fetch(&topic, 0, 0)) == [value]);
}

#[test]
fn an_unknown_partition_does_not_spoil_the_others() {
    let node = Node::start();
    let mut client = node.connect();
    let topic = filled_topic(&mut client, 1);
    let mut request = requests::fetch(&topic, [(1, 0), (-1, 0), (0, 0)]);
    request.topics.extend(requests::fetch(&Topic::unused(), [(7, 0)]).topics);

    for (version, unknown_topic) in [(12, UnknownTopicOrPartition), (13, UnknownTopicId)] {
        let response = client.call(version, &request);

        let mut answers: Vec<_> = (response.responses.iter().flat_map(|topic| &topic.partitions))
            .map(|it| (it.partition_index, it.error_code.err(), batches(it).len()))
            .collect();
        answers.sort_by_key(|answer| answer.0);
        let unknown = Some(UnknownTopicOrPartition);
        let expected =
            [(-1, unknown, 0), (0, None, 3), (1, unknown, 0), (7, Some(unknown_topic), 0)];
        assert_eq!(answers, expected, "v{version}");
    }
}

#[test]
fn a_leader_epoch_from_the_future_is_refused() {
    let node = Node::start();
    let mut client = node.connect();
    let topic = filled_topic(&mut client, 1);

    for (epoch, expected) in [(0, None), (1, Some(UnknownLeaderEpoch))] {
        let mut request = requests::fetch(&topic, [(0, 0)]);
        request.topics[0].partitions[0].current_leader_epoch = epoch;

        let response = client.call(FETCH, &request);
        assert_eq!(response.responses[0].partitions[0].error_code.err(), expected);
    }
}

#[test]
fn read_committed_sees_everything_when_there_are_no_transactions() {
    let node = Node::start();
    let mut client = node.connect();
    let topic = filled_topic(&mut client, 1);

    let response = client.call(FETCH, &requests::fetch(&topic, [(0, 0)]).with_isolation_level(1));

    let partition = &response.responses[0].partitions[0];
    assert_eq!((partition.last_stable_offset, batches(partition).len()), (3, 3));
    assert_eq!(partition.aborted_transactions.as_deref().unwrap_or_default(), []);
}
