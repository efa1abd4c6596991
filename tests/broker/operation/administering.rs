//! Moving over from Kafka, changing a broker that runs, and what it protects.

use std::fs;

use kafka_protocol::ResponseError::*;
use kafka_protocol::error::ParseResponseErrorCode;

use super::starting::{assert_one_message, inventory};
use crate::support::admin::*;
use crate::support::requests::{METADATA, metadata, text};
use crate::support::{Batch, Broker, Connection, Serve, Topic};

const STOCK: &str = include_str!("../../fixtures/server.properties");

fn with_properties(text: &str) -> Serve {
    let serve = Serve::new().args(&["--config", "server.properties"]);
    fs::write(serve.path("server.properties"), text).unwrap();
    serve
}

#[test]
fn kafkas_stock_properties_start_a_broker() {
    let text = STOCK.replace("//:9092", "//127.0.0.1:0").replace("hours=168", "hours=2");
    let mut serve = with_properties(&text);
    serve.listen = None;

    let broker = serve.start();

    assert_eq!(broker.listeners.len(), 1);
    assert_one_message(&broker.process.stderr(), &["do not apply", "num.io.threads"]);
    let mut client = broker.connect();
    let topic = client.create_topic(1);
    let retention = &client.settings(topic.resource())["retention.ms"];
    assert_eq!((retention.value.as_deref(), retention.config_source), (Some("7200000"), 4));
}

#[test]
fn properties_that_ask_for_more_copies_stop_start_up() {
    let serve = with_properties("node.id=1\r\nmin.insync.replicas=2\r\n");

    assert_one_message(&serve.refusal(), &["server.properties, line 2", "min.insync.replicas"]);
    assert!(!serve.data_dirs[0].exists());
}

#[test]
fn a_directory_with_kafkas_data_is_refused_untouched() {
    let serve = Serve::new().data_dirs(&["empty", "kafka"]);
    let dir = &serve.data_dirs[1];
    fs::create_dir_all(dir.join("orders-0")).unwrap();
    fs::write(dir.join("meta.properties"), "version=1\nnode.id=1\n").unwrap();
    fs::write(dir.join("orders-0/00000000000000000000.log"), Batch::of(["a"]).encode()).unwrap();
    let state = || (inventory(dir), fs::metadata(dir).unwrap().modified().unwrap());
    let before = state();

    assert_one_message(&serve.refusal(), &[dir.to_str().unwrap(), "Kafka's data"]);
    assert_eq!(state(), before);
}

/// The layers of `max.message.bytes`, as values and sources.
fn layers(client: &mut Connection, topic: &Topic) -> Vec<(i32, i8)> {
    let entry = &client.settings(topic.resource())["max.message.bytes"];
    assert_eq!(
        (&entry.value, entry.config_source),
        (&entry.synonyms[0].value, entry.synonyms[0].source)
    );
    entry
        .synonyms
        .iter()
        .map(|it| (it.value.as_ref().unwrap().parse().unwrap(), it.source))
        .collect()
}

#[test]
fn defaults_change_at_run_time_in_layers_and_survive_a_kill() {
    let mut broker = Serve::new().args(&["--set", "message.max.bytes=4KiB"]).start();
    let mut client = broker.connect();
    let topic = client.create_topic(1);
    assert_eq!(client.produce(&topic, 0, &Batch::filler(2500)), Ok(0));

    client.edit((BROKER, "1"), &[("message.max.bytes", SET, "2000")]).unwrap();
    client.edit((BROKER, ""), &[("message.max.bytes", SET, "3000")]).unwrap();
    assert_eq!(client.produce(&topic, 0, &Batch::filler(2500)), Err(MessageTooLarge));
    client.edit(topic.resource(), &[("max.message.bytes", SET, "1000")]).unwrap();
    assert_eq!(client.call(3, &create_partitions(&topic.name, 3)).results[0].error_code, 0);
    broker.kill_and_restart();

    let mut client = broker.connect();
    assert_eq!(
        layers(&mut client, &topic),
        [(1000, 1), (2000, 2), (3000, 3), (4096, 4), (1048588, 5)]
    );
    let shared = client.settings((BROKER, ""));
    assert_eq!(shared.len(), 1);
    assert_eq!(shared["message.max.bytes"].value, Some(text("3000")));
    client.edit(topic.resource(), &[("max.message.bytes", DELETE, "")]).unwrap();
    assert_eq!(client.call(2, &alter_configs((BROKER, "1"), &[])).responses[0].error_code, 0);
    assert_eq!(layers(&mut client, &topic)[0], (3000, 3));
    assert_eq!(client.produce(&topic, 2, &Batch::filler(2500)), Ok(0));
}

#[test]
fn the_brokers_writable_settings_can_be_written_back() {
    let broker = Broker::start();
    let mut client = broker.connect();
    let described = client.settings((BROKER, "1"));
    let writable = described.iter().filter(|(_, entry)| !entry.read_only);
    let edits: Vec<_> =
        writable.map(|(key, it)| (key.as_str(), SET, it.value.as_deref().unwrap())).collect();

    assert_eq!(client.edit((BROKER, "1"), &edits), Ok(()));

    assert_eq!(client.settings((BROKER, "1"))["log.retention.ms"].config_source, 2);
    assert_eq!(described["corelog.memory"].value, Some(text("268435456")));
    let (error, message) = client.edit((BROKER, "1"), &[("retention.ms", SET, "1")]).unwrap_err();
    assert_eq!((error, message.ends_with("use log.retention.ms")), (InvalidConfig, true));
}

#[test]
fn deletion_can_be_turned_off() {
    let broker = Serve::new().args(&["--set", "delete.topic.enable=false"]).start();
    let mut client = broker.connect();
    let topic = client.create_topic(1);

    assert_eq!(client.delete_topic(&topic.name), Some(TopicDeletionDisabled));
    assert_eq!(client.describe(&topic.name).error_code.err(), None);
}

#[test]
fn the_offsets_topic_cannot_be_deleted_grown_trimmed_or_made_to_expire() {
    let broker = Broker::start();
    let mut client = broker.connect();
    let name = "__consumer_offsets";
    client.call(METADATA, &metadata(&[name]).with_allow_auto_topic_creation(true));
    let before = client.wait_for_topic(name);
    let topic = Topic { name: name.into(), id: before.topic_id };

    let grown = client.call(3, &create_partitions(name, 1000)).results[0].error_code.err();
    let refusals = [client.delete_topic(name), grown, client.trim(&topic, 0, -1).err()];
    let replaced = client.call(2, &alter_configs(topic.resource(), &[])).responses[0].error_code;

    assert_eq!(refusals, [Some(InvalidTopicException); 3]);
    assert_eq!(replaced.err(), Some(InvalidConfig));
    assert_eq!(client.describe(name), before);
    assert_eq!(client.edit(topic.resource(), &[("segment.ms", SET, "60000")]), Ok(()));
}
