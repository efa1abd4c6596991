//! Incremental fetches, which name and return only the partitions that changed.

use std::collections::BTreeSet;

use kafka_protocol::ResponseError::*;
use kafka_protocol::error::ParseResponseErrorCode;
use kafka_protocol::messages::fetch_request::ForgottenTopic;
use kafka_protocol::messages::{FetchRequest, FetchResponse};

use crate::support::requests::{self, FETCH, values};
use crate::support::{Batch, Connection, Node, TIMEOUT, Topic};

/// A consumer's side of a session.
struct Session {
    topic: Topic,
    id: i32,
    epoch: i32,
}

impl Session {
    /// Opens a session on the start of these partitions.
    fn open(client: &mut Connection, version: i16, topic: &Topic, partitions: &[i32]) -> Self {
        let request = requests::fetch(topic, partitions.iter().map(|&partition| (partition, 0)));
        let response = client.call(version, &request.with_session_epoch(0));
        assert_eq!(response.error_code.err(), None);
        assert_ne!(response.session_id, 0);
        assert_eq!(response.responses[0].partitions.len(), partitions.len());
        Self { topic: topic.clone(), id: response.session_id, epoch: 0 }
    }

    /// The next request, which adds or moves these `(partition, offset)` positions.
    fn next(&mut self, changes: &[(i32, i64)]) -> FetchRequest {
        self.epoch += 1;
        let mut request = requests::fetch(&self.topic, changes.iter().copied());
        request.topics.retain(|topic| !topic.partitions.is_empty());
        request.with_session_id(self.id).with_session_epoch(self.epoch)
    }
}

/// Each partition of a reply as `index:values`, sorted.
fn contents(response: FetchResponse) -> Vec<String> {
    assert_eq!(response.error_code.err(), None);
    let partitions = response.responses.iter().flat_map(|topic| &topic.partitions);
    let mut contents: Vec<_> =
        partitions.map(|it| format!("{}:{}", it.partition_index, values(it).concat())).collect();
    contents.sort();
    contents
}

const NOTHING: [&str; 0] = [];

#[test]
fn only_partitions_with_news_are_returned() {
    let node = Node::start();
    let mut client = node.connect();

    // The first version with sessions, the last with names, and the newest.
    for version in [7, 12, 18] {
        let topic = client.create_topic(3);
        let mut session = Session::open(&mut client, version, &topic, &[0, 1, 2]);
        let quiet = client.call(version, &session.next(&[]));
        assert_eq!(quiet.session_id, session.id);
        assert_eq!(contents(quiet), NOTHING);

        client.produce(&topic, 1, &Batch::of(["a"])).unwrap();
        assert_eq!(contents(client.call(version, &session.next(&[]))), ["1:a"]);
        // The position is the client's to move.
        assert_eq!(contents(client.call(version, &session.next(&[]))), ["1:a"]);
        assert_eq!(contents(client.call(version, &session.next(&[(1, 1)]))), NOTHING);

        client.produce(&topic, 1, &Batch::of(["b"])).unwrap();
        client.produce(&topic, 2, &Batch::of(["c"])).unwrap();
        assert_eq!(contents(client.call(version, &session.next(&[]))), ["1:b", "2:c"]);
    }
}

#[test]
fn partitions_are_added_and_forgotten() {
    let node = Node::start();
    let mut client = node.connect();

    for version in [12, 13] {
        let topic = client.create_topic(3);
        let mut session = Session::open(&mut client, version, &topic, &[0, 1]);
        let forgotten = ForgottenTopic::default()
            .with_topic(topic.wire_name())
            .with_topic_id(topic.id)
            .with_partitions(vec![0]);

        let change = session.next(&[(2, 0)]).with_forgotten_topics_data(vec![forgotten]);
        // A new partition is reported once even if it is empty, for its high watermark.
        assert_eq!(contents(client.call(version, &change)), ["2:"]);

        for partition in 0..3 {
            client.produce(&topic, partition, &Batch::of(["a"])).unwrap();
        }
        assert_eq!(contents(client.call(version, &session.next(&[]))), ["1:a", "2:a"]);
    }
}

#[test]
fn an_incremental_fetch_waits_for_all_partitions_of_its_session() {
    let node = Node::start();
    let (mut reader, mut writer) = (node.connect(), node.connect());
    let topic = writer.create_topic(4);
    let mut session = Session::open(&mut reader, FETCH, &topic, &[0, 1, 2, 3]);
    let mut moved = Vec::new();

    for partition in 0..4 {
        let request = session.next(&moved).with_max_wait_ms(2 * TIMEOUT.as_millis() as i32);
        let pending = reader.send(FETCH, &request);
        writer.produce(&topic, partition, &Batch::of(["a"])).unwrap();

        assert_eq!(contents(reader.receive(pending)), [format!("{partition}:a")]);
        moved = vec![(partition, 1)];
    }
}

#[test]
fn a_small_limit_does_not_starve_the_later_partitions() {
    let node = Node::start();
    let mut client = node.connect();
    let topic = client.create_topic(4);
    let mut session = Session::open(&mut client, FETCH, &topic, &[0, 1, 2, 3]);
    for partition in 0..4 {
        client.produce(&topic, partition, &Batch::of(["a"])).unwrap();
    }

    // The positions stay put, so every partition always has something to give.
    let served: BTreeSet<_> = (0..4)
        .flat_map(|_| contents(client.call(FETCH, &session.next(&[]).with_max_bytes(1))))
        .filter(|partition| partition.ends_with('a'))
        .collect();

    assert_eq!(Vec::from_iter(served), ["0:a", "1:a", "2:a", "3:a"]);
}

#[test]
fn an_error_is_news() {
    let node = Node::start();
    let mut client = node.connect();
    let topic = client.create_topic(2);
    let mut session = Session::open(&mut client, FETCH, &topic, &[0, 1]);

    for changes in [&[(1, 9)][..], &[]] {
        let response = client.call(FETCH, &session.next(changes));

        let [partition] = &response.responses[0].partitions[..] else { panic!("{response:?}") };
        assert_eq!(partition.partition_index, 1);
        assert_eq!(partition.error_code.err(), Some(OffsetOutOfRange));
    }
}

#[test]
fn a_wrong_epoch_or_an_unknown_session_is_refused() {
    let node = Node::start();
    let mut client = node.connect();
    let topic = client.create_topic(1);
    let mut session = Session::open(&mut client, FETCH, &topic, &[0]);
    let request = session.next(&[]);

    let skipped = client.call(FETCH, &request.clone().with_session_epoch(2));
    let unknown = client.call(FETCH, &request.clone().with_session_id(session.id ^ 0x5555));
    let right = client.call(FETCH, &request);
    let repeated = client.call(FETCH, &request);

    assert_eq!(
        [skipped, unknown, right, repeated].map(|response| response.error_code.err()),
        [
            Some(InvalidFetchSessionEpoch),
            Some(FetchSessionIdNotFound),
            None,
            Some(InvalidFetchSessionEpoch)
        ]
    );
}

#[test]
fn the_final_epoch_closes_the_session() {
    let node = Node::start();
    let mut client = node.connect();
    let topic = client.create_topic(1);
    let mut session = Session::open(&mut client, FETCH, &topic, &[0]);

    let closing = requests::fetch(&topic, [(0, 0)]).with_session_id(session.id);
    let response = client.call(FETCH, &closing.with_session_epoch(-1));

    assert_eq!(response.session_id, 0);
    assert_eq!(contents(response), ["0:"]);
    let after = client.call(FETCH, &session.next(&[]));
    assert_eq!(after.error_code.err(), Some(FetchSessionIdNotFound));
}

#[test]
fn epoch_zero_replaces_the_session() {
    let node = Node::start();
    let mut client = node.connect();
    let topic = client.create_topic(2);
    let mut session = Session::open(&mut client, FETCH, &topic, &[0]);

    let replacing = requests::fetch(&topic, [(1, 0)]).with_session_id(session.id);
    session.id = client.call(FETCH, &replacing.with_session_epoch(0)).session_id;

    for partition in 0..2 {
        client.produce(&topic, partition, &Batch::of(["a"])).unwrap();
    }
    assert_eq!(contents(client.call(FETCH, &session.next(&[]))), ["1:a"]);
}
