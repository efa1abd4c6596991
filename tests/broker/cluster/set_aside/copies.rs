//! What a copy of a data directory gives back, and copies that are damaged or another cluster's.

use std::fs;

use kafka_protocol::messages::AlterClientQuotasRequest;
use kafka_protocol::messages::alter_client_quotas_request::{EntityData, EntryData, OpData};
use serde_json::json;

use super::{Rewound, total};
use crate::support::requests::text;
use crate::support::{Batch, Record, Topic};

#[test]
fn a_copy_gives_back_topics_and_partitions_and_only_lists_access_and_settings() {
    let mut it = Rewound::start(&[]);
    let old = it.snapshot();
    let node = it.cluster.node(1);
    node.stdout_of("topic create later --partitions 2 --set retention.ms=-1");
    node.stdout_of(&format!("topic alter {} --partitions 2 --set segment.ms=9000", it.topic.name));
    node.stdout_of("acl add ada --operation read --topic later");
    let entity = EntityData::default().with_entity_type(text("user")).with_entity_name(None);
    let limit = |rate: f64| {
        let op = OpData::default().with_key(text("producer_byte_rate")).with_value(rate);
        let entry = EntryData::default().with_entity(vec![entity.clone()]).with_ops(vec![op]);
        AlterClientQuotasRequest::default().with_entries(vec![entry])
    };
    assert_eq!(it.client().call(1, &limit(1e9)).entries[0].error_code, 0);
    let later = Topic { name: "later".into(), ..Topic::unused() };
    for topic in [&later, &it.topic] {
        it.cluster.produce(1, topic, 1, &Batch::of(["lost"]));
    }
    it.rewind(&old).copy_to(&it.aside("1"));

    assert_eq!(it.client().call(1, &limit(2e9)).entries[0].error_code, 0);
    it.cluster.node(1).stdout_of("topic create revived");

    let foreseen = it.recover("--dry-run");
    assert_eq!((total(&foreseen, "missing"), foreseen["topics"].as_array().unwrap().len()), (2, 2));
    let unasked = it.refusal("");
    assert!(unasked.contains("topic later was not created"), "{unasked}");
    assert!(unasked.contains("topic revived is not in the copy"), "{unasked}");
    assert!(unasked.contains("only the copy has the ACL that allows User:ada read"), "{unasked}");
    for (side, rate) in [("copy", 1e9), ("cluster", 2e9)] {
        let line =
            format!("only the {side} has the quota producer_byte_rate={rate} for the default");
        assert!(unasked.contains(&line), "{unasked}");
    }
    assert!(unasked.contains(r#"has the settings {"segment.ms":"9000"}"#), "{unasked}");
    assert_eq!(it.cluster.read_values(1, &it.topic, 1), ["lost"]);
    assert_eq!(total(&it.recover("--yes"), "recovered"), 1);
    assert_eq!(total(&it.recover(""), "recovered"), 0);

    assert_eq!(it.cluster.read_values(1, &later, 1), ["lost"]);
    assert_eq!(it.client().own_settings(&later), ["retention.ms=-1"]);
    assert_eq!(it.cluster.node(1).json_of("acl list")["acls"], json!([]));
}

#[test]
fn damage_is_reported_and_the_records_around_it_are_recovered() {
    let mut it = Rewound::start(&[]);
    let old = it.snapshot();
    ["first", "second", "third"].iter().for_each(|value| it.produce(&[Record::new(value)]));
    let mut tail = it.tail(0);
    it.rewind(&old);
    let mut bytes = tail.batches.to_vec();
    let place = bytes.windows(6).position(|part| part == b"second").unwrap();
    bytes[place] ^= 1;
    tail.batches = bytes.into();
    let file = it.place(&tail);

    assert!(it.refusal("").contains("it is damaged (offsets 1 to 1"));
    assert!(file.exists());
    assert_eq!(it.values(), ["first", "third"]);
}

#[test]
fn a_copy_with_damaged_metadata_is_reported_and_its_records_are_recovered() {
    let mut it = Rewound::start(&[]);
    it.produce(&[Record::new("shared")]);
    let old = it.snapshot();
    it.produce(&[Record::new("lost")]);
    it.cluster.node_mut(1).restart();
    it.rewind(&old).copy_to(&it.aside("1"));
    fs::write(it.aside("1/metadata"), "damaged").unwrap();

    assert!(it.refusal("").contains("set-aside/1/metadata: it is damaged"));
    assert_eq!(it.values(), ["shared", "lost"]);
    assert!(it.refusal("--discard --yes").contains("it is kept"));
}

#[test]
fn another_cluster_is_given_nothing() {
    let mut other = Rewound::start(&[]);
    other.produce(&[Record::new("foreign")]);
    let (foreign, name) = (other.snapshot(), other.topic.name.clone());
    drop(other);
    let it = Rewound::start(&[]);
    foreign.copy_to(&it.aside("1"));

    assert!(it.refusal("--yes").contains("the files are of cluster"));
    assert_ne!(it.client().describe(&name).error_code, 0);
}
