//! Creating topics, on request or on first use, and finding them again.

use kafka_protocol::ResponseError::{self, *};
use kafka_protocol::error::ParseResponseErrorCode;
use kafka_protocol::messages::create_topics_request::{CreatableReplicaAssignment, CreatableTopic};
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::{MetadataRequest, MetadataResponse};

use crate::support::requests::{self, CREATE_TOPICS, METADATA, create_topics, new_topic};
use crate::support::{Connection, Node, Topic};

fn create(client: &mut Connection, topic: CreatableTopic) -> Option<ResponseError> {
    client.call(CREATE_TOPICS, &create_topics([topic])).topics[0].error_code.err()
}

fn exists(client: &mut Connection, name: &str) -> bool {
    // Kafka applies changes in order, so a later topic shows that earlier ones are visible.
    client.create_topic(1);
    client.describe(name).error_code == 0
}

fn lists(response: &MetadataResponse, topic: &Topic) -> bool {
    response.topics.iter().any(|listed| listed.name == Some(topic.wire_name()))
}

#[test]
fn a_topic_is_created_only_once() {
    let node = Node::start();
    let mut client = node.connect();
    let topic = client.create_topic(2);

    assert_eq!(create(&mut client, new_topic(&topic.name, 5, &[])), Some(TopicAlreadyExists));

    let described = client.describe(&topic.name);
    assert_eq!((described.topic_id, described.partitions.len()), (topic.id, 2));
}

#[test]
fn of_clients_that_race_to_create_a_topic_one_wins() {
    let node = Node::start();
    let request = create_topics([new_topic(&Topic::unused().name, 2, &[])]);
    let mut clients: Vec<_> = (0..8).map(|_| node.connect()).collect();

    let pending: Vec<_> = clients.iter_mut().map(|it| it.send(CREATE_TOPICS, &request)).collect();
    let mut codes: Vec<_> = (clients.iter_mut().zip(pending))
        .map(|(client, pending)| client.receive(pending).topics[0].error_code)
        .collect();

    codes.sort();
    assert_eq!(codes[0], 0);
    assert_eq!(codes[1..], [TopicAlreadyExists.code(); 7]);
}

#[test]
fn a_name_has_up_to_249_letters_digits_dots_dashes_and_underscores() {
    let node = Node::start();
    let mut client = node.connect();
    let longest = format!("{:Z<249}", Topic::unused().name + "._");

    for name in ["", ".", "..", "a/b", "../a", "a b", "a\0", "é", &format!("{longest}Z")] {
        let error = create(&mut client, new_topic(name, 1, &[]));
        assert_eq!(error, Some(InvalidTopicException), "{name:?}");
    }
    assert_eq!(create(&mut client, new_topic(&longest, 1, &[])), None);
}

#[test]
fn names_that_differ_only_in_dots_and_underscores_collide() {
    let node = Node::start();
    let mut client = node.connect();
    let name = Topic::unused().name;

    assert_eq!(create(&mut client, new_topic(&format!("{name}.a"), 1, &[])), None);
    let error = create(&mut client, new_topic(&format!("{name}_a"), 1, &[]));

    assert_eq!(error, Some(InvalidTopicException));
}

#[test]
fn impossible_counts_are_refused() {
    let node = Node::start();
    let mut client = node.connect();
    let name = Topic::unused().name;

    for (partitions, replicas, expected) in [
        (0, 1, InvalidPartitions),
        (-2, 1, InvalidPartitions),
        (1, 0, InvalidReplicationFactor),
        (1, -2, InvalidReplicationFactor),
        (1, 2, InvalidReplicationFactor),
    ] {
        let topic = new_topic(&name, partitions, &[]).with_replication_factor(replicas);
        assert_eq!(create(&mut client, topic), Some(expected), "{partitions} x {replicas}");
    }
    assert!(create(&mut client, new_topic(&name, i32::MAX, &[])).is_some());
    assert!(!exists(&mut client, &name));
}

#[test]
fn minus_one_asks_for_the_default_counts() {
    let node = Node::start();
    let topic = new_topic(&Topic::unused().name, -1, &[]).with_replication_factor(-1);

    let created = node.connect().call(CREATE_TOPICS, &create_topics([topic])).topics.remove(0);

    assert_eq!((created.error_code, created.num_partitions, created.replication_factor), (0, 1, 1));
}

#[test]
fn replicas_may_be_assigned_by_hand_to_brokers_that_exist() {
    let node = Node::start();
    let mut client = node.connect();
    let id = client.call(METADATA, &requests::metadata(&[])).brokers[0].node_id.0;
    let name = Topic::unused().name;
    let assigned = |replicas: &[(i32, i32)]| {
        let assignments = replicas.iter().map(|&(partition, broker)| {
            CreatableReplicaAssignment::default()
                .with_partition_index(partition)
                .with_broker_ids(vec![broker.into()])
        });
        let topic = new_topic(&name, -1, &[]).with_replication_factor(-1);
        topic.with_assignments(assignments.collect())
    };

    assert_eq!(create(&mut client, assigned(&[(0, id + 1)])), Some(InvalidReplicaAssignment));
    assert_eq!(create(&mut client, assigned(&[(0, id), (2, id)])), Some(InvalidReplicaAssignment));
    let with_a_count = assigned(&[(0, id)]).with_num_partitions(1);
    assert_eq!(create(&mut client, with_a_count), Some(InvalidRequest));
    assert_eq!(create(&mut client, assigned(&[(0, id), (1, id)])), None);

    assert_eq!(client.wait_for_topic(&name).partitions.len(), 2);
}

#[test]
fn a_bad_setting_is_named_and_creates_nothing() {
    let node = Node::start();
    let mut client = node.connect();
    let name = Topic::unused().name;

    for setting in [
        ("no.such.setting", "1"),
        ("segment.bytes", "1048575"),
        ("max.message.bytes", "large"),
        ("max.message.bytes", "-1"),
        ("message.timestamp.type", "Sometimes"),
        ("message.timestamp.after.max.ms", "-1"),
    ] {
        let request = create_topics([new_topic(&name, 1, &[setting])]);
        let refused = client.call(CREATE_TOPICS, &request).topics.remove(0);

        assert_eq!(refused.error_code.err(), Some(InvalidConfig), "{setting:?}");
        let message = refused.error_message.unwrap();
        assert!(message.contains(setting.0), "{message}");
    }
    assert!(!exists(&mut client, &name));
}

#[test]
fn the_reply_lists_the_settings_and_where_each_comes_from() {
    const TOPIC: i8 = 1;
    const DEFAULT: i8 = 5;
    let node = Node::start();
    let topic = new_topic(&Topic::unused().name, 1, &[("segment.bytes", "2000000")]);

    let created = node.connect().call(CREATE_TOPICS, &create_topics([topic])).topics.remove(0);

    let settings = created.configs.unwrap();
    let setting = |name: &str| {
        let setting = settings.iter().find(|setting| setting.name.as_str() == name).unwrap();
        (setting.value.as_deref(), setting.config_source)
    };
    assert_eq!(setting("segment.bytes"), (Some("2000000"), TOPIC));
    assert_eq!(setting("max.message.bytes"), (Some("1048588"), DEFAULT));
}

#[test]
fn each_topic_of_a_request_succeeds_or_fails_alone() {
    let node = Node::start();
    let mut client = node.connect();
    let [good, empty, twice] = [(); 3].map(|()| Topic::unused().name);
    let topics = [(&twice, 1), (&empty, 0), (&good, 1), (&twice, 2)];

    let request = create_topics(topics.map(|(name, count)| new_topic(name, count, &[])));
    let results = client.call(CREATE_TOPICS, &request).topics;

    let error = |name| results.iter().find(|it| it.name.as_str() == name).unwrap().error_code.err();
    assert_eq!(error(&good), None);
    assert_eq!(error(&empty), Some(InvalidPartitions));
    assert_eq!(error(&twice), Some(InvalidRequest));
    assert_eq!([good, empty, twice].map(|name| exists(&mut client, &name)), [true, false, false]);
}

#[test]
fn validate_only_gives_the_same_answers_and_creates_nothing() {
    let node = Node::start();
    let mut client = node.connect();
    let (existing, new) = (client.create_topic(1).name, Topic::unused().name);

    for (topic, expected) in [
        (new_topic(&new, 3, &[]), None),
        (new_topic(&existing, 1, &[]), Some(TopicAlreadyExists)),
        (new_topic(&new, 0, &[]), Some(InvalidPartitions)),
        (new_topic(&new, 1, &[("segment.bytes", "1")]), Some(InvalidConfig)),
    ] {
        let response = client.call(CREATE_TOPICS, &create_topics([topic]).with_validate_only(true));
        assert_eq!(response.topics[0].error_code.err(), expected);
    }
    assert!(!exists(&mut client, &new));
}

#[test]
fn metadata_creates_a_topic_only_if_the_client_allows_it() {
    let node = Node::start();
    let mut client = node.connect();
    let [allowed, forbidden, old] = [(); 3].map(|()| Topic::unused().name);
    let asking = |name| requests::metadata(&[name]).with_allow_auto_topic_creation(true);

    assert_eq!(client.describe(&forbidden).error_code.err(), Some(UnknownTopicOrPartition));
    client.call(METADATA, &asking(&allowed));
    // Before version 4 there is no flag, and creation is allowed.
    client.call(3, &asking(&old));

    assert_eq!(client.wait_for_topic(&allowed).partitions.len(), 1);
    assert_eq!(client.wait_for_topic(&old).partitions.len(), 1);
    assert!(!exists(&mut client, &forbidden));
}

#[test]
fn metadata_refuses_a_bad_name() {
    let node = Node::start();
    let mut client = node.connect();

    for allowed in [false, true] {
        let request = requests::metadata(&["../a"]).with_allow_auto_topic_creation(allowed);
        let response = client.call(METADATA, &request);
        assert_eq!(response.topics[0].error_code.err(), Some(InvalidTopicException));
    }
}

#[test]
fn a_null_list_means_all_topics_and_an_empty_one_means_none() {
    let node = Node::start();
    let mut client = node.connect();
    let topics = [client.create_topic(1), client.create_topic(1)];
    let null = MetadataRequest::default().with_topics(None);
    let empty = MetadataRequest::default().with_topics(Some(Vec::new()));

    for version in [1, METADATA] {
        let all = client.call(version, &null);
        assert!(lists(&all, &topics[0]) && lists(&all, &topics[1]), "v{version}");
        assert_eq!(client.call(version, &empty).topics, []);
    }
    // Version 0 has no null, and takes the empty list for all.
    assert!(lists(&client.call(0, &empty), &topics[0]));
}

#[test]
fn metadata_finds_a_topic_by_its_id() {
    let node = Node::start();
    let mut client = node.connect();
    let (known, unknown) = (client.create_topic(2), Topic::unused());
    let mut describe = |topic: &Topic| {
        let by_id = MetadataRequestTopic::default().with_topic_id(topic.id).with_name(None);
        client.call(12, &MetadataRequest::default().with_topics(Some(vec![by_id]))).topics.remove(0)
    };

    let found = describe(&known);
    assert_eq!((found.name, found.partitions.len()), (Some(known.wire_name()), 2));
    let missing = describe(&unknown);
    assert_eq!((missing.error_code.err(), missing.topic_id), (Some(UnknownTopicId), unknown.id));
}
