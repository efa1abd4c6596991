//! Finding an offset: the start, the end, a time, or the greatest time.

use kafka_protocol::ResponseError::*;
use kafka_protocol::error::ParseResponseErrorCode;

use crate::support::batch::now_ms;
use crate::support::requests::{self, EARLIEST, LATEST, LIST_OFFSETS, MAX_TIMESTAMP};
use crate::support::{Batch, Codec, Connection, Node, Record, Topic};

const NONE: (i64, i64) = (-1, -1);

/// The offset and the timestamp found in partition 0.
#[track_caller]
fn find(client: &mut Connection, topic: &Topic, timestamp: i64) -> (i64, i64) {
    let found = client.list_offset(topic, 0, timestamp);
    assert_eq!(found.error_code.err(), None);
    (found.offset, found.timestamp)
}

#[test]
fn an_empty_partition_has_a_start_and_an_end_but_no_times() {
    let node = Node::start();
    let mut client = node.connect();
    let topic = client.create_topic(1);

    let found = [EARLIEST, LATEST, 0, MAX_TIMESTAMP].map(|query| find(&mut client, &topic, query));

    assert_eq!(found, [(0, -1), (0, -1), NONE, NONE]);
}

#[test]
fn each_partition_of_a_request_gets_its_own_answer() {
    let node = Node::start();
    let mut client = node.connect();
    let topic = client.create_topic(3);
    for partition in 0..3 {
        client.produce(&topic, partition, &Batch::new(&[10, 20, 30].map(Record::at))).unwrap();
    }
    let mut request =
        requests::list_offsets(&topic, [(0, LATEST), (1, EARLIEST), (2, 15), (3, 15)]);
    request.topics.extend(requests::list_offsets(&Topic::unused(), [(4, LATEST)]).topics);

    let response = client.call(LIST_OFFSETS, &request);

    let mut answers: Vec<_> = (response.topics.iter().flat_map(|topic| &topic.partitions))
        .map(|it| (it.partition_index, it.error_code.err(), it.offset))
        .collect();
    answers.sort_by_key(|answer| answer.0);
    let unknown = Some(UnknownTopicOrPartition);
    assert_eq!(
        answers,
        [(0, None, 3), (1, None, 0), (2, None, 1), (3, unknown, -1), (4, unknown, -1)]
    );
}

#[test]
fn a_time_finds_the_first_record_at_or_after_it_inside_a_batch_of_any_codec() {
    let node = Node::start();
    let mut client = node.connect();

    for codec in Codec::ALL {
        let topic = client.create_topic(1);
        for times in [[100, 200, 300], [400, 400, 500]] {
            let batch = Batch::new(&times.map(Record::at)).compressed(codec);
            client.produce(&topic, 0, &batch).unwrap();
        }

        let found = [0, 200, 201, 301, 500, 501].map(|time| find(&mut client, &topic, time));

        assert_eq!(found, [(0, 100), (1, 200), (2, 300), (3, 400), (5, 500), NONE], "{codec:?}");
    }
}

#[test]
fn timestamps_may_be_out_of_order() {
    let node = Node::start();
    let mut client = node.connect();
    let topic = client.create_topic(1);
    for times in [[300, 100, 500], [200, 50, 400], [450, 900, 600], [900, 10, 700]] {
        // Some clients leave the batch's maximum unset.
        let batch = Batch { max_timestamp: -1, ..Batch::new(&times.map(Record::at)) };
        client.produce(&topic, 0, &batch.compressed(Codec::Gzip)).unwrap();
    }

    let found = [50, 400, 501, 700, 901].map(|time| find(&mut client, &topic, time));

    assert_eq!(found, [(0, 300), (2, 500), (7, 900), (7, 900), NONE]);
    assert_eq!(find(&mut client, &topic, MAX_TIMESTAMP), (7, 900));
}

#[test]
fn the_latest_time_is_that_of_a_record_which_has_not_been_deleted() {
    let broker = crate::support::Broker::start();
    let mut client = broker.connect();
    let topic = client.create_topic(1);
    for times in [[900, 100, 500], [200, 800, 400], [500, 300, 500]] {
        client.produce(&topic, 0, &Batch::new(&times.map(Record::at))).unwrap();
    }

    for (start, expected) in [(1, (4, 800)), (5, (6, 500)), (7, (8, 500)), (9, NONE)] {
        client.call(2, &crate::support::admin::delete_records(&topic, 0, start));
        assert_eq!(find(&mut client, &topic, MAX_TIMESTAMP), expected);
    }
}

#[test]
fn times_are_found_across_segments() {
    let node = Node::start();
    let mut client = node.connect();
    let topic = client.create_topic_with(1, &[("segment.bytes", "1048576")]);
    // A rising trend with noise, and then a fall, so that the greatest is in an older segment.
    let start = now_ms() - 100_000;
    let mut random = fastrand::Rng::with_seed(1);
    let times: Vec<_> = (0..240).map(|i| start + 10 * (i % 160) + random.i64(0..200)).collect();
    for times in times.chunks(3) {
        let records: Vec<_> = (times.iter())
            .map(|&timestamp| Record { timestamp, ..Record::new([0; 16_000]) })
            .collect();
        client.produce(&topic, 0, &Batch::new(&records)).unwrap();
    }
    let first_from = |time| (0..).zip(times.clone()).find(|&(_, it)| it >= time).unwrap_or(NONE);

    for time in (start..start + 1900).step_by(23) {
        assert_eq!(find(&mut client, &topic, time), first_from(time));
    }
    let greatest = *times.iter().max().unwrap();
    assert_eq!(find(&mut client, &topic, MAX_TIMESTAMP), first_from(greatest));
}

#[test]
fn a_partition_that_is_named_twice_is_refused() {
    let node = Node::start();
    let mut client = node.connect();
    let topic = client.create_topic(1);

    let request = requests::list_offsets(&topic, [(0, EARLIEST), (0, LATEST)]);
    let response = client.call(LIST_OFFSETS, &request);

    assert_eq!(response.topics[0].partitions[0].error_code.err(), Some(InvalidRequest));
}

#[test]
fn a_leader_epoch_from_the_future_is_refused() {
    let node = Node::start();
    let mut client = node.connect();
    let topic = client.create_topic(1);

    for (epoch, expected) in [(0, None), (1, Some(UnknownLeaderEpoch))] {
        let mut request = requests::list_offsets(&topic, [(0, LATEST)]);
        request.topics[0].partitions[0].current_leader_epoch = epoch;

        let response = client.call(LIST_OFFSETS, &request);
        assert_eq!(response.topics[0].partitions[0].error_code.err(), expected);
    }
}

#[test]
fn without_tiered_storage_the_local_start_is_the_start() {
    const EARLIEST_LOCAL: i64 = -4;
    const LATEST_TIERED: i64 = -5;
    let node = Node::start();
    let mut client = node.connect();
    let topic = client.create_topic(1);
    client.produce(&topic, 0, &Batch::of(["a"])).unwrap();

    for (query, expected) in [(EARLIEST_LOCAL, (0, -1)), (LATEST_TIERED, NONE)] {
        let response = client.call(9, &requests::list_offsets(&topic, [(0, query)]));

        let found = &response.topics[0].partitions[0];
        assert_eq!((found.error_code.err(), (found.offset, found.timestamp)), (None, expected));
    }
}
