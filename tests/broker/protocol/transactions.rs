//! Transactions, in both generations of the protocol.

use kafka_protocol::ResponseError::*;
use kafka_protocol::error::ParseResponseErrorCode;
use kafka_protocol::messages::describe_producers_request::TopicRequest;
use kafka_protocol::messages::write_txn_markers_request::{
    WritableTxnMarker, WritableTxnMarkerTopic,
};
use kafka_protocol::messages::*;

use crate::support::requests::{self, FETCH, LATEST, LIST_OFFSETS};
use crate::support::transactions::{GENERATIONS, Generation, Transactor};
use crate::support::{Batch, Node, Record, wait_for};

#[test]
fn a_committed_reader_stops_at_an_open_transaction_and_skips_an_aborted_one() {
    let node = Node::start();
    let client = &mut node.connect();
    for generation in GENERATIONS {
        let (topic, mut producer) = (client.create_topic(2), Transactor::new(client, generation));
        producer.run(client, &topic, Record::new("aborted"), false);
        producer.write(client, &topic, 0, Record::new("here")).unwrap();
        producer.write(client, &topic, 1, Record::new("there")).unwrap();
        client.produce(&topic, 0, &Batch::of(["plain"])).unwrap();

        let open = client.fetch_committed(&topic, 0, 0);
        assert_eq!((open.last_stable_offset, open.high_watermark), (2, 4));
        assert_eq!(client.read_committed(&topic, 0, 0), [""; 0]);
        assert_eq!(client.fetch(&topic, 0, 0).aborted_transactions, None);
        let end = requests::list_offsets(&topic, [(0, LATEST)]).with_isolation_level(1);
        assert_eq!(client.call(LIST_OFFSETS, &end).topics[0].partitions[0].offset, 2);

        producer.end(client, true).unwrap();
        assert_eq!(client.read_settled(&topic, 0, 0), ["here", "plain"]);
        assert_eq!(client.read_settled(&topic, 1, 0), ["there"]);
    }
}

#[test]
fn a_waiting_committed_reader_is_answered_by_the_commit() {
    let node = Node::start();
    let (client, mut reader) = (&mut node.connect(), node.connect());
    let (topic, mut producer) =
        (client.create_topic(1), Transactor::new(client, Generation::Second));
    let fetch = requests::fetch(&topic, [(0, 0)]).with_isolation_level(1);
    let waiting = reader.send(FETCH, &fetch.with_min_bytes(1000).with_max_wait_ms(600_000));

    producer.run(client, &topic, Record::new([b'x'; 1000]), true);

    let fetched = reader.receive(waiting).responses.remove(0).partitions.remove(0);
    assert_eq!((fetched.last_stable_offset, requests::batches(&fetched).len()), (2, 2));
}

#[test]
fn a_late_write_opens_no_transaction_and_joins_no_later_one() {
    let node = Node::start();
    let client = &mut node.connect();
    for (generation, refusal) in
        GENERATIONS.into_iter().zip([InvalidTxnState, InvalidProducerEpoch])
    {
        let (topic, mut producer) = (client.create_topic(1), Transactor::new(client, generation));
        producer.write(client, &topic, 0, Record::new("aborted")).unwrap();
        let mut delayed = producer.clone();
        producer.end(client, false).unwrap();
        client.read_settled(&topic, 0, 0);

        assert_eq!(delayed.produce(client, &topic, 0, Record::new("late")), Err(refusal));

        producer.run(client, &topic, Record::new("next"), true);
        assert_eq!(client.read_settled(&topic, 0, 0), ["next"]);
    }
}

#[test]
fn a_new_instance_fences_the_old_one_and_aborts_its_transaction() {
    let node = Node::start();
    let client = &mut node.connect();
    for generation in GENERATIONS {
        let (topic, mut old) = (client.create_topic(1), Transactor::new(client, generation));
        old.write(client, &topic, 0, Record::new("old")).unwrap();

        let mut new = Transactor::named(client, &old.id, generation, 60_000);

        assert_eq!(
            old.produce(client, &topic, 0, Record::new("zombie")),
            Err(InvalidProducerEpoch)
        );
        assert_eq!(old.end(client, true), Err(ProducerFenced));
        new.run(client, &topic, Record::new("new"), true);
        assert_eq!(client.read_settled(&topic, 0, 0), ["new"]);
    }
}

#[test]
fn offsets_count_only_when_their_transaction_commits() {
    let node = Node::start();
    let client = &mut node.connect();
    for generation in GENERATIONS {
        let (topic, group) = (client.create_topic(1), client.new_group());
        let mut producer = Transactor::new(client, generation);
        for (offset, commits, expected) in [(5, false, -1), (6, true, 6), (7, false, 6)] {
            producer.commit_offset(client, &group, &topic, offset).unwrap();
            assert_eq!(client.stable_offset(&group, &topic), Err(UnstableOffsetCommit));

            producer.end(client, commits).unwrap();

            assert_eq!(
                wait_for("the marker", || client.stable_offset(&group, &topic).ok()),
                expected
            );
        }
    }
}

#[test]
fn an_open_transaction_is_listed_and_described_and_an_operator_can_abort_it() {
    let node = Node::start();
    let client = &mut node.connect();
    let (topic, mut producer) =
        (client.create_topic(1), Transactor::new(client, Generation::Second));
    producer.write(client, &topic, 0, Record::new("open")).unwrap();

    let list = ListTransactionsRequest::default().with_producer_id_filters(vec![producer.producer]);
    let listed = wait_for("the coordinators", || {
        Some(client.call(2, &list)).filter(|it| it.error_code == 0)
    });
    assert_eq!(listed.transaction_states[0].transactional_id, producer.id);
    let describe =
        DescribeTransactionsRequest::default().with_transactional_ids(vec![producer.id.clone()]);
    let described = client.call(0, &describe).transaction_states.remove(0);
    assert_eq!(
        (&*described.transaction_state, &described.topics[0].topic),
        ("Ongoing", &topic.wire_name())
    );
    let wanted =
        TopicRequest::default().with_name(topic.wire_name()).with_partition_indexes(vec![0]);
    let known = client.call(0, &DescribeProducersRequest::default().with_topics(vec![wanted]));
    let known = &known.topics[0].partitions[0].active_producers[0];
    assert_eq!((known.producer_id, known.current_txn_start_offset), (producer.producer, 0));

    let place = WritableTxnMarkerTopic::default()
        .with_name(topic.wire_name())
        .with_partition_indexes(vec![0]);
    let marker =
        WritableTxnMarker::default().with_producer_id(producer.producer).with_topics(vec![place]);
    let written = client.call(1, &WriteTxnMarkersRequest::default().with_markers(vec![marker]));
    assert_eq!(written.markers[0].topics[0].partitions[0].error_code.err(), None);
    assert_eq!(client.read_settled(&topic, 0, 0), [""; 0]);
}
