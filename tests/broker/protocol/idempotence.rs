//! Producers that number their batches, so that a retry is stored only once.

use kafka_protocol::ResponseError::*;

use crate::support::requests::{self, INIT_PRODUCER_ID, PRODUCE};
use crate::support::{Batch, Node};

#[test]
fn a_retry_of_any_of_the_last_five_batches_gets_its_original_offset() {
    let node = Node::start();
    let mut client = node.connect();
    let topic = client.create_topic(1);
    let id = client.new_producer_id();
    let batch = |index: i32| Batch::of(["a", "b"]).sequenced(id, 0, 2 * index);
    for index in 0..6 {
        assert_eq!(client.produce(&topic, 0, &batch(index)), Ok(i64::from(2 * index)));
    }

    let mut retrying = node.connect();
    for index in [5, 1, 3, 2, 4] {
        assert_eq!(retrying.produce(&topic, 0, &batch(index)), Ok(i64::from(2 * index)));
    }

    assert_eq!(retrying.produce(&topic, 0, &batch(0)), Err(OutOfOrderSequenceNumber));
    assert_eq!(client.end_offset(&topic, 0), 12);
}

#[test]
fn a_retry_that_arrives_while_the_original_is_being_written_is_stored_once() {
    let node = Node::start();
    let mut client = node.connect();
    let topic = client.create_topic(1);
    let id = client.new_producer_id();
    let mut packet = Vec::new();
    let mut pending = Vec::new();
    for sequence in [0, 0, 1, 0, 1, 2] {
        let batch = Batch::of([sequence.to_string()]).sequenced(id, 0, sequence);
        let (frame, reply) =
            client.frame(PRODUCE, &requests::produce(&topic, [(0, batch.encode())]));
        packet.extend(frame);
        pending.push(reply);
    }

    client.write(&packet);

    let offsets: Vec<_> = (pending.into_iter())
        .map(|reply| client.receive(reply).responses[0].partition_responses[0].base_offset)
        .collect();
    assert_eq!(offsets, [0, 0, 1, 0, 1, 2]);
    assert_eq!(client.read_values(&topic, 0), ["0", "1", "2"]);
}

#[test]
fn a_gap_or_an_overlap_in_the_sequence_is_refused() {
    let node = Node::start();
    let mut client = node.connect();
    let topic = client.create_topic(1);
    let id = client.new_producer_id();
    let mut produce = |values: &[&str], sequence| {
        client.produce(&topic, 0, &Batch::of(values).sequenced(id, 0, sequence))
    };

    assert_eq!(produce(&["a", "b"], 0), Ok(0));
    assert_eq!(produce(&["d"], 3), Err(OutOfOrderSequenceNumber));
    assert_eq!(produce(&["b", "c"], 1), Err(OutOfOrderSequenceNumber));
    assert_eq!(produce(&["a"], 0), Err(OutOfOrderSequenceNumber));
    assert_eq!(produce(&["c"], 2), Ok(2));
}

#[test]
fn a_refused_batch_uses_no_sequence_number() {
    let node = Node::start();
    let mut client = node.connect();
    let topic = client.create_topic_with(1, &[("max.message.bytes", "1000")]);
    let id = client.new_producer_id();
    let mut produce =
        |size, sequence| client.produce(&topic, 0, &Batch::filler(size).sequenced(id, 0, sequence));

    assert_eq!(produce(10, 0), Ok(0));
    assert_eq!(produce(2000, 1), Err(MessageTooLarge));
    assert_eq!(produce(10, 2), Err(OutOfOrderSequenceNumber));
    assert_eq!(produce(10, 1), Ok(1));
}

#[test]
fn each_producer_counts_separately_in_each_partition() {
    let node = Node::start();
    let mut client = node.connect();
    let topic = client.create_topic(2);
    let (first, second) = (client.new_producer_id(), node.connect().new_producer_id());
    let mut produce =
        |id, partition| client.produce(&topic, partition, &Batch::of(["a"]).sequenced(id, 0, 0));

    for _retry in 0..2 {
        assert_eq!(produce(first, 0), Ok(0));
        assert_eq!(produce(second, 0), Ok(1));
        assert_eq!(produce(second, 1), Ok(0));
        assert_eq!(produce(first, 1), Ok(1));
    }
}

#[test]
fn an_unknown_producer_may_start_at_any_sequence_which_then_wraps() {
    let node = Node::start();
    let mut client = node.connect();
    let topic = client.create_topic(1);
    let id = client.new_producer_id();
    client.produce(&topic, 0, &Batch::of(["from another producer"])).unwrap();
    let wrapping = Batch::of(["a", "b", "c"]).sequenced(id, 0, i32::MAX - 1);

    assert_eq!(client.produce(&topic, 0, &wrapping), Ok(1));
    assert_eq!(client.produce(&topic, 0, &Batch::of(["d"]).sequenced(id, 0, 1)), Ok(4));
    assert_eq!(client.produce(&topic, 0, &wrapping), Ok(1));
}

#[test]
fn a_new_epoch_starts_at_sequence_zero_and_fences_the_old_one() {
    let node = Node::start();
    let mut client = node.connect();
    let topic = client.create_topic(1);
    let id = client.new_producer_id();
    let mut produce = |epoch, sequence| {
        client.produce(&topic, 0, &Batch::of(["a"]).sequenced(id, epoch, sequence))
    };

    assert_eq!(produce(0, 0), Ok(0));
    assert_eq!(produce(1, 1), Err(OutOfOrderSequenceNumber));
    assert_eq!(produce(1, 0), Ok(1));
    assert_eq!(produce(0, 1), Err(InvalidProducerEpoch));
    assert_eq!(produce(0, 0), Err(InvalidProducerEpoch));
    assert_eq!(produce(1, 1), Ok(2));
}

#[test]
fn a_producer_that_initializes_again_gets_a_new_id() {
    let node = Node::start();
    let mut client = node.connect();
    let id = client.new_producer_id();

    let request = requests::init_producer_id().with_producer_id(id.into()).with_producer_epoch(0);
    let response = client.call(INIT_PRODUCER_ID, &request);

    assert_eq!((response.error_code, response.producer_epoch), (0, 0));
    assert_ne!(response.producer_id.0, id);
}
