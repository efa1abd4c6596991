//! Settings reach the running broker, from flags, variables and a file.

use std::collections::BTreeSet;
use std::fs;

use kafka_protocol::ResponseError::*;
use kafka_protocol::error::ParseResponseErrorCode;

use super::starting::assert_one_message;
use crate::support::requests::{self, FETCH, METADATA, PRODUCE, batches};
use crate::support::{Batch, Record, Serve, allowed_cpus, wait_for};

#[test]
fn a_flag_beats_a_variable_which_beats_the_file() {
    let serve = Serve::new().args(&["--config", "corelog.toml", "--node-id", "3"]);
    let file = "node.id = 1\nnum.partitions = 2\nmessage.max.bytes = 500\n";
    fs::write(serve.path("corelog.toml"), file).unwrap();
    let mut command = serve.command();
    command.env("CORELOG_NODE_ID", "2").env("CORELOG_NUM_PARTITIONS", "5");
    let broker = serve.start_as(command);
    let mut client = broker.connect();

    let asking = requests::metadata(&["new"]).with_allow_auto_topic_creation(true);
    assert_eq!(client.call(METADATA, &asking).brokers[0].node_id, 3);
    assert_eq!(client.wait_for_topic("new").partitions.len(), 5);
    let topic = client.create_topic(1);
    assert_eq!(client.produce(&topic, 0, &Batch::filler(500)), Err(MessageTooLarge));
}

#[test]
fn a_misspelt_key_is_refused_with_the_nearest_right_one() {
    let serve = Serve::new().args(&["--set", "num.partitons=3"]);

    assert_one_message(&serve.refusal(), &["num.partitons", "num.partitions"]);
    assert!(!serve.data_dirs[0].exists());
}

#[test]
fn each_core_gets_one_pinned_thread() {
    let mut serve = Serve::new();
    serve.cores = allowed_cpus().into_iter().rev().take(2).collect();
    let broker = serve.start();

    let threads = fs::read_dir(format!("/proc/{}/task", broker.process.pid())).unwrap();
    let pinned: BTreeSet<usize> = threads
        .filter_map(|thread| fs::read_to_string(thread.ok()?.path().join("status")).ok())
        .filter_map(|status| {
            status.split("Cpus_allowed_list:").nth(1)?.lines().next()?.trim().parse().ok()
        })
        .collect();

    assert_eq!(pinned, broker.serve.cores.iter().copied().collect());
}

#[test]
fn auto_creation_can_be_turned_off() {
    let broker = Serve::new().args(&["--set", "auto.create.topics.enable=false"]).start();
    let mut client = broker.connect();

    let asking = requests::metadata(&["new"]).with_allow_auto_topic_creation(true);
    let response = client.call(METADATA, &asking);

    assert_eq!(response.topics[0].error_code.err(), Some(UnknownTopicOrPartition));
    assert_eq!(client.call(METADATA, &asking.with_topics(None)).topics, []);
}

#[test]
fn a_request_over_the_limit_closes_its_connection() {
    let broker = Serve::new().args(&["--set", "socket.request.max.bytes=1MiB"]).start();
    let mut client = broker.connect();
    let topic = client.create_topic(1);
    assert_eq!(client.produce(&topic, 0, &Batch::filler(1_000_000)), Ok(0));

    let request = requests::produce(&topic, [(0, Batch::filler(1 << 20).encode())]);
    let (frame, _) = client.frame(PRODUCE, &request);
    client.write(&frame[..100]);

    assert!(client.closes_without_reply());
}

#[test]
fn the_brokers_fetch_limit_caps_the_clients() {
    let broker = Serve::new().args(&["--set", "fetch.max.bytes=2500"]).start();
    let mut client = broker.connect();
    let topic = client.create_topic(1);
    for _ in 0..4 {
        client.produce(&topic, 0, &Batch::filler(1000)).unwrap();
    }

    assert_eq!(batches(&client.fetch(&topic, 0, 0)).len(), 2);
}

#[test]
fn without_a_slot_for_its_session_a_consumer_gets_full_fetches() {
    let broker =
        Serve::new().args(&["--set", "max.incremental.fetch.session.cache.slots=0"]).start();
    let mut client = broker.connect();
    let topic = client.create_topic(1);
    client.produce(&topic, 0, &Batch::of(["a"])).unwrap();

    let response = client.call(FETCH, &requests::fetch(&topic, [(0, 0)]).with_session_epoch(0));

    assert_eq!((response.error_code, response.session_id), (0, 0));
    assert_eq!(requests::values(&response.responses[0].partitions[0]), ["a"]);
}

#[test]
fn an_idle_connection_is_closed_but_not_one_that_waits_for_a_fetch() {
    let broker = Serve::new().args(&["--set", "connections.max.idle.ms=1000"]).start();
    let topic = broker.connect().create_topic(1);
    let (mut idle, mut waiting) = (broker.connect(), broker.connect());

    let response = waiting.call(FETCH, &requests::fetch(&topic, [(0, 0)]).with_max_wait_ms(1500));

    assert_eq!(response.responses[0].partitions[0].error_code, 0);
    assert!(idle.closes_without_reply());
}

#[test]
fn a_producer_is_forgotten_by_the_brokers_clock_not_by_its_timestamps() {
    let broker = Serve::new().args(&["--set", "producer.id.expiration.ms=1500"]).start();
    let mut client = broker.connect();
    let topic = client.create_topic(1);
    let id = client.new_producer_id();
    let ancient = |sequence| Batch::new(&[Record::at(1)]).sequenced(id, 0, sequence);

    assert_eq!(client.produce(&topic, 0, &ancient(0)), Ok(0));
    assert_eq!(client.produce(&topic, 0, &ancient(7)), Err(OutOfOrderSequenceNumber));

    assert_eq!(wait_for("the state to expire", || client.produce(&topic, 0, &ancient(7)).ok()), 1);
}
