//! librdkafka's consumers in a classic group: they share a topic, and take over from each other.

use std::time::Duration;

use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer};
use rdkafka::{ClientConfig, Message};

use crate::support::{Batch, Node, wait_until};

/// Polls each of `consumers` once, and returns the values that came.
fn poll(consumers: &[&BaseConsumer]) -> Vec<String> {
    let messages = consumers.iter().filter_map(|it| it.poll(Duration::from_millis(10)));
    messages.map(|it| String::from_utf8_lossy(it.unwrap().payload().unwrap()).into()).collect()
}

fn share_and_take_over(strategy: &str) {
    let node = Node::start();
    let mut client = node.connect();
    let (topic, group) = (client.create_topic(4), client.new_group());
    let member = || {
        let mut config = ClientConfig::new();
        config.set("bootstrap.servers", node.address().to_string()).set("group.id", &**group);
        config.set("partition.assignment.strategy", strategy).set("heartbeat.interval.ms", "100");
        config.set("auto.offset.reset", "earliest").set("enable.auto.commit", "false");
        let consumer: BaseConsumer = config.create().unwrap();
        consumer.subscribe(&[&topic.name]).unwrap();
        consumer
    };
    let wait_for_shares = |consumers: &[&BaseConsumer]| {
        wait_until("equal shares", || {
            assert_eq!(poll(consumers), [""; 0]);
            consumers.iter().all(|it| it.assignment().unwrap().count() == 4 / consumers.len())
        })
    };
    let mut pass_on = |value: &str, consumers: &[&BaseConsumer]| {
        for partition in 0..4 {
            client.produce(&topic, partition, &Batch::of([value])).unwrap();
        }
        let mut values = Vec::new();
        wait_until("a record of each partition", || {
            values.extend(poll(consumers));
            values.len() >= 4
        });
        assert_eq!(values, [value; 4]);
        consumers.iter().for_each(|it| it.commit_consumer_state(CommitMode::Sync).unwrap());
    };

    let first = member();
    pass_on("alone", &[&first]);
    let second = member();
    wait_for_shares(&[&first, &second]);
    pass_on("shared", &[&first, &second]);
    drop(first);
    wait_for_shares(&[&second]);
    pass_on("taken over", &[&second]);

    assert_eq!(client.committed(&group), [(0, 3), (1, 3), (2, 3), (3, 3)]);
}

#[test]
fn eager_consumers_read_each_record_once() {
    share_and_take_over("range");
}

#[test]
fn cooperative_consumers_read_each_record_once() {
    share_and_take_over("cooperative-sticky");
}
