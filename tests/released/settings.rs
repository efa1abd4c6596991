//! The metadata: topics, defaults, pins, users, ACLs and quotas.

use std::collections::BTreeSet;

use kafka_protocol::messages::DescribeClientQuotasRequest;

use crate::expected::{Expected, Quota, Settings};
use crate::site::Site;
use crate::support::admin::BROKER;
use crate::support::corelog;
use crate::support::security::outcome;

/// The sources of a setting that was changed for one broker, and for all.
const THIS_BROKER: i8 = 2;
const EVERY_BROKER: i8 = 3;

pub fn check(site: &Site, expected: &Expected) {
    let listed = site.list("topic list", "topics");
    let names = listed.iter().map(|it| it["topic"].as_str().unwrap());
    let names = names.filter(|it| !it.starts_with("__"));
    assert_eq!(Vec::from_iter(names), Vec::from_iter(expected.topics.keys()));

    let mut client = site.broker().connect();
    for (name, topic) in &expected.topics {
        let own = topic.settings.iter().map(|(key, value)| format!("{key}={value}"));
        assert_eq!(client.own_settings(&site.topic(name)), Vec::from_iter(own), "{name}");
        let replicas =
            client.describe(name).partitions.into_iter().map(|it| it.replica_nodes.len());
        assert_eq!(Vec::from_iter(replicas), vec![topic.replicas; topic.partitions.len()]);
    }

    for (broker, defaults) in &expected.defaults {
        let source = if broker.is_empty() { EVERY_BROKER } else { THIS_BROKER };
        let all = client.settings((BROKER, broker)).into_iter();
        let set = all.filter(|(_, it)| it.config_source == source);
        let set: Settings = set.map(|(key, it)| (key, it.value.unwrap().to_string())).collect();
        assert_eq!(&set, defaults);
    }

    // A pin holds only while its CPU is used.
    let is_used = site.broker().serve.cores == [expected.cpu];
    let kept = if is_used { serde_json::json!(expected.pins) } else { serde_json::json!([]) };
    let placed = site.list("placement show --window 100ms", "partitions");
    let pinned = placed.iter().filter(|it| it["pinned"] == true);
    let pins = pinned.map(|it| serde_json::json!([it["topic"], it["partition"], it["shard"]]));
    assert_eq!(serde_json::Value::from_iter(pins), kept);
}

pub fn check_access(site: &Site, expected: &Expected) {
    let columns = ["principal", "permission", "operation", "resource", "pattern", "name", "host"];
    let acls = site.list("acl list", "acls");
    let acls = acls.iter().map(|acl| columns.map(|it| acl[it].as_str().unwrap()).join(" "));
    assert_eq!(BTreeSet::from_iter(acls), BTreeSet::from_iter(expected.acls.clone()));

    let quotas = quotas(site);
    assert_eq!(quotas.len(), expected.quotas.len());
    assert!(expected.quotas.iter().all(|it| quotas.contains(it)), "{quotas:?}");

    let run_as = |user: &str, password: &str, line: &str| {
        let (mut command, address) = (corelog(), site.broker().listeners[1].to_string());
        command.args(line.split(' ')).args(["--user", user, "--bootstrap", &address]);
        command.env("CORELOG_PASSWORD", password);
        outcome(command, b"")
    };
    assert_eq!(site.list("user list", "users").len(), expected.passwords.len());
    for (user, password) in &expected.passwords {
        for mechanism in ["SCRAM-SHA-256", "SCRAM-SHA-512"] {
            run_as(user, password, &format!("topic list --mechanism {mechanism}")).unwrap();
        }
    }
    if let Some(password) = expected.passwords.get("ada") {
        assert_eq!(run_as("ada", password, "consume idempotent --count 1").unwrap(), "once 0\n");
        run_as("ada", password, "consume stamped").expect_err("an ACL denies it");
        run_as("ada", "a guess", "topic list").expect_err("the password is wrong");
    }
}

fn quotas(site: &Site) -> Vec<Quota> {
    let described = site.broker().connect().call(1, &DescribeClientQuotasRequest::default());
    let quotas = described.entries.unwrap().into_iter().map(|entry| {
        let names = entry.entity.iter().map(|it| {
            (it.entity_type.to_string(), it.entity_name.as_ref().map(ToString::to_string))
        });
        (names.collect(), entry.values.iter().map(|it| (it.key.to_string(), it.value)).collect())
    });
    quotas.collect()
}
