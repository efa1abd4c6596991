//! Several requests in flight on one connection, however TCP splits them.

use kafka_protocol::messages::ApiVersionsRequest;

use crate::support::requests::{self, FETCH, LATEST, LIST_OFFSETS, METADATA, PRODUCE};
use crate::support::{Batch, Node};

#[test]
fn replies_keep_request_order_whichever_cores_serve_them() {
    let node = Node::start();
    let mut client = node.connect();
    let topic = client.create_topic(4);

    // Durable writes, small and large, each followed by a request that needs no disk.
    let mut packet = Vec::new();
    let mut pending = Vec::new();
    for index in 0..100 {
        let size = if index % 25 == 0 { 300_000 } else { 10 };
        let request = requests::produce(&topic, [(index % 4, Batch::filler(size).encode())]);
        let (slow, produced) = client.frame(PRODUCE, &request);
        let (quick, described) = client.frame(METADATA, &requests::metadata(&[&topic.name]));
        packet.extend([slow, quick].concat());
        pending.push((index, produced, described));
    }
    client.write(&packet);

    for (index, produced, described) in pending {
        let answer = client.receive(produced).responses.remove(0).partition_responses.remove(0);
        assert_eq!((answer.index, answer.base_offset), (index % 4, i64::from(index / 4)));
        assert_eq!(client.receive(described).topics[0].partitions.len(), 4);
    }
}

#[test]
fn writes_in_flight_to_one_partition_are_stored_in_request_order() {
    let node = Node::start();
    let mut client = node.connect();
    let topic = client.create_topic(2);
    let sizes: Vec<_> =
        (0..120).map(|index| if index % 20 == 3 { 200_000 } else { index }).collect();

    let pending: Vec<_> = (sizes.iter())
        .map(|&size| Batch::filler(size).encode())
        .map(|batch| requests::produce(&topic, [(0, batch.clone()), (1, batch)]))
        .map(|request| client.send(PRODUCE, &request))
        .collect();

    for (offset, pending) in (0..).zip(pending) {
        let answers = client.receive(pending).responses.remove(0).partition_responses;
        assert_eq!([answers[0].base_offset, answers[1].base_offset], [offset, offset]);
    }
    for partition in [0, 1] {
        let stored: Vec<_> =
            client.read_values(&topic, partition).iter().map(String::len).collect();
        assert_eq!(stored, sizes);
    }
}

#[test]
fn a_request_sees_the_effect_of_those_before_it() {
    let node = Node::start();
    let mut client = node.connect();
    let topic = client.create_topic(1);

    let (write, produced) =
        client.frame(PRODUCE, &requests::produce(&topic, [(0, Batch::of(["a"]).encode())]));
    let (list, listed) = client.frame(LIST_OFFSETS, &requests::list_offsets(&topic, [(0, LATEST)]));
    let (read, fetched) = client.frame(FETCH, &requests::fetch(&topic, [(0, 0)]));
    client.write(&[write, list, read].concat());

    assert_eq!(client.receive(produced).responses[0].partition_responses[0].base_offset, 0);
    assert_eq!(client.receive(listed).topics[0].partitions[0].offset, 1);
    assert_eq!(requests::values(&client.receive(fetched).responses[0].partitions[0]), ["a"]);
}

#[test]
fn a_quick_request_is_answered_after_a_waiting_fetch() {
    let node = Node::start();
    let mut client = node.connect();
    let topic = client.create_topic(1);

    let fetched = client.send(FETCH, &requests::fetch(&topic, [(0, 0)]).with_max_wait_ms(100));
    let quick = client.send(0, &ApiVersionsRequest::default());

    assert_eq!(client.receive(fetched).responses[0].partitions[0].high_watermark, 0);
    assert_eq!(client.receive(quick).error_code, 0);
}

#[test]
fn a_request_may_be_split_at_any_byte() {
    let node = Node::start();
    let mut client = node.connect();
    let topic = client.create_topic(1);
    let request = requests::produce(&topic, [(0, Batch::of(["a"]).encode())]);
    let length = client.frame(PRODUCE, &request).0.len();

    for split in 1..length {
        // The reply to a whole request shows that the broker has read the part sent with it.
        let (whole, first) = client.frame(0, &ApiVersionsRequest::default());
        let (frame, second) = client.frame(PRODUCE, &request);
        client.write(&[&whole, &frame[..split]].concat());
        client.receive(first);
        client.write(&frame[split..]);

        let answer = client.receive(second).responses.remove(0).partition_responses.remove(0);
        assert_eq!(answer.base_offset, split as i64 - 1);
    }
}

#[test]
fn many_connections_write_to_one_partition_without_sharing_an_offset() {
    let node = Node::start();
    let topic = node.connect().create_topic(1);
    let mut clients: Vec<_> = (0..40).map(|_| node.connect()).collect();

    let pending: Vec<_> = (clients.iter_mut().enumerate())
        .map(|(index, client)| {
            let batch = Batch::of([index.to_string()]).encode();
            client.send(PRODUCE, &requests::produce(&topic, [(0, batch)]))
        })
        .collect();
    let mut expected = vec![String::new(); clients.len()];
    for (index, pending) in pending.into_iter().enumerate() {
        let offset =
            clients[index].receive(pending).responses[0].partition_responses[0].base_offset;
        expected[offset as usize] = index.to_string();
    }

    assert_eq!(node.connect().read_values(&topic, 0), expected);
}
