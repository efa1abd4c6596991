//! Reading and changing settings. Kafka shows a change a little after it has answered.

use kafka_protocol::ResponseError::*;
use kafka_protocol::error::ParseResponseErrorCode;
use kafka_protocol::messages::*;

use super::versions::versions;
use crate::support::admin::*;
use crate::support::requests::{METADATA, metadata, text};
use crate::support::{Batch, Connection, Node, Topic, wait_until};

#[track_caller]
fn expect_own(client: &mut Connection, topic: &Topic, expected: &[&str]) {
    wait_until(&format!("the settings {expected:?}"), || client.own_settings(topic) == expected);
}

fn broker_name(client: &mut Connection) -> String {
    client.call(METADATA, &metadata(&[])).brokers[0].node_id.0.to_string()
}

#[test]
fn every_version_of_describe_configs() {
    let node = Node::start();
    let mut client = node.connect();
    let topic = client.create_topic_with(1, &[("max.message.bytes", "5000")]);

    for version in versions::<DescribeConfigsRequest>(&mut client) {
        let mut request =
            describe_configs(topic.resource()).with_include_documentation(version >= 3);
        request.resources[0].configuration_keys = Some(vec![text("max.message.bytes"), text("no")]);

        let result = client.call(version, &request).results.remove(0);

        let [entry] = &result.configs[..] else { panic!("v{version}: {result:?}") };
        assert_eq!(entry.value, Some(text("5000")));
        assert_eq!((entry.config_source, entry.read_only, entry.is_sensitive), (OWN, false, false));
        let synonyms = entry.synonyms.iter();
        let synonyms: Vec<_> = synonyms
            .map(|it| (it.name.as_str(), it.value.as_deref().unwrap(), it.source))
            .collect();
        assert_eq!(
            synonyms,
            [("max.message.bytes", "5000", OWN), ("message.max.bytes", "1048588", 5)]
        );
        if version >= 3 {
            assert_eq!(entry.config_type, 3);
            assert!(entry.documentation.as_ref().unwrap().contains("largest record batch"));
        }
    }
}

#[test]
fn what_is_described_can_be_written_back() {
    let node = Node::start();
    let mut client = node.connect();
    let topic = client.create_topic(1);
    let described = client.settings(topic.resource());
    let pairs: Vec<_> =
        described.iter().map(|(key, it)| (key.as_str(), it.value.as_deref().unwrap())).collect();

    let result = client.call(2, &alter_configs(topic.resource(), &pairs)).responses.remove(0);

    assert_eq!(result.error_code.err(), None, "{:?}", result.error_message);
    let expected: Vec<_> = pairs.iter().map(|(key, value)| format!("{key}={value}")).collect();
    wait_until("the settings", || client.own_settings(&topic) == expected);
    assert!(expected.contains(&"retention.ms=604800000".to_owned()));
}

#[test]
fn every_version_of_alter_configs_replaces() {
    let node = Node::start();
    let mut client = node.connect();

    for version in versions::<AlterConfigsRequest>(&mut client) {
        let topic = client.create_topic_with(1, &[("retention.ms", "1000000")]);
        let request = alter_configs(topic.resource(), &[("segment.ms", "2000000")]);

        assert_eq!(client.call(version, &request).responses[0].error_code.err(), None);
        expect_own(&mut client, &topic, &["segment.ms=2000000"]);
    }
}

#[test]
fn every_version_of_incremental_alter_configs_merges() {
    let node = Node::start();
    let mut client = node.connect();

    for version in versions::<IncrementalAlterConfigsRequest>(&mut client) {
        let topic = client.create_topic_with(1, &[("retention.ms", "1000000"), ("flush.ms", "9")]);
        let edits = [("segment.ms", SET, "2000000"), ("flush.ms", DELETE, "")];

        let response = client.call(version, &edit_configs(topic.resource(), &edits));

        assert_eq!(response.responses[0].error_code.err(), None);
        expect_own(&mut client, &topic, &["retention.ms=1000000", "segment.ms=2000000"]);
    }
}

#[test]
fn a_list_gains_and_loses_items() {
    let node = Node::start();
    let mut client = node.connect();
    let topic = client.create_topic(1);

    for (operation, items, expected) in [
        (APPEND, "compact", "cleanup.policy=delete,compact"),
        (SUBTRACT, "delete", "cleanup.policy=compact"),
        (APPEND, "compact,delete", "cleanup.policy=compact,delete"),
    ] {
        client.edit(topic.resource(), &[("cleanup.policy", operation, items)]).unwrap();
        expect_own(&mut client, &topic, &[expected]);
    }
}

#[test]
fn a_change_takes_effect_on_a_partition_that_is_in_use() {
    let node = Node::start();
    let mut client = node.connect();
    let topic = client.create_topic(1);
    client.produce(&topic, 0, &Batch::filler(1000)).unwrap();

    client.edit(topic.resource(), &[("max.message.bytes", SET, "500")]).unwrap();

    wait_until("the limit to hold", || {
        client.produce(&topic, 0, &Batch::filler(1000)) == Err(MessageTooLarge)
    });
}

#[test]
fn a_change_that_is_refused_or_only_checked_changes_nothing() {
    let node = Node::start();
    let mut client = node.connect();
    let topic = client.create_topic(1);
    let good = ("segment.ms", SET, "2000000");

    for bad in [
        ("retention.ms", SET, "soon"),
        ("retention.ms", SET, "-2"),
        ("retention.ms", APPEND, "1"),
        ("retension.ms", SET, "1"),
        ("cleanup.policy", APPEND, "shred"),
        ("min.cleanable.dirty.ratio", SET, "1.5"),
    ] {
        let (error, message) = client.edit(topic.resource(), &[good, bad]).unwrap_err();
        assert_eq!(error, InvalidConfig, "{bad:?}");
        assert!(message.contains(bad.0), "{message}");
    }
    assert_eq!(client.edit(topic.resource(), &[good, good]).unwrap_err().0, InvalidRequest);
    let mut null = edit_configs(topic.resource(), &[good]);
    null.resources[0].configs[0].value = None;
    assert_eq!(client.call(1, &null).responses[0].error_code.err(), Some(InvalidRequest));
    for (value, expected) in [("1", None), ("x", Some(InvalidConfig))] {
        let edit = edit_configs(topic.resource(), &[("flush.ms", SET, value)]);
        let replace = alter_configs(topic.resource(), &[("flush.ms", value)]);
        let edited = client.call(1, &edit.with_validate_only(true)).responses[0].error_code;
        let replaced = client.call(2, &replace.with_validate_only(true)).responses[0].error_code;
        assert_eq!([edited.err(), replaced.err()], [expected; 2]);
    }

    client.edit(topic.resource(), &[("retention.bytes", SET, "7")]).unwrap();
    expect_own(&mut client, &topic, &["retention.bytes=7"]);
}

#[test]
fn a_resource_that_does_not_exist() {
    let node = Node::start();
    let mut client = node.connect();
    let topic = Topic::unused();

    for (resource, key, expected) in [
        (topic.resource(), "retention.ms", UnknownTopicOrPartition),
        ((BROKER, "99"), "log.retention.ms", InvalidRequest),
        ((BROKER, "one"), "log.retention.ms", InvalidRequest),
    ] {
        let described = client.call(4, &describe_configs(resource)).results.remove(0);
        assert_eq!(described.error_code.err(), Some(expected), "{resource:?}");
        assert_eq!(client.edit(resource, &[(key, SET, "1")]).unwrap_err().0, expected);
    }
}

#[test]
fn the_brokers_own_settings_are_read_only_and_its_defaults_are_checked() {
    let node = Node::start();
    let mut client = node.connect();
    let name = broker_name(&mut client);

    let settings = client.settings((BROKER, &name));

    let facts = |key: &str| (settings[key].value.as_deref().unwrap(), settings[key].read_only);
    assert_eq!(facts("node.id"), (name.as_str(), true));
    assert_eq!(facts("socket.request.max.bytes"), ("104857600", true));
    assert_eq!(facts("log.cleanup.policy"), ("delete", false));
    for (key, value) in [("socket.request.max.bytes", "5000"), ("log.retention.ms", "soon")] {
        let (error, message) = client.edit((BROKER, &name), &[(key, SET, value)]).unwrap_err();
        assert_eq!(error, InvalidRequest, "{message}");
        assert!(message.contains(key), "{message}");
    }
}

#[test]
fn topics_and_the_broker_are_listed_as_resources() {
    let node = Node::start();
    let mut client = node.connect();
    let (topic, broker) = (client.create_topic(1), broker_name(&mut client));
    let mut list = |version, kinds: &[i8]| -> Vec<String> {
        let request = ListConfigResourcesRequest::default().with_resource_types(kinds.into());
        let resources = client.call(version, &request).config_resources;
        resources.iter().map(|resource| resource.resource_name.to_string()).collect()
    };

    assert_eq!(list(0, &[]), [""; 0]);
    assert_eq!(list(1, &[BROKER]), [broker]);
    assert!(list(1, &[]).contains(&topic.name));
}
