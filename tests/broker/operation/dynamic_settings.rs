//! Settings of brokers and groups that change while the broker runs.

use kafka_protocol::ResponseError::InvalidConfig;
use kafka_protocol::messages::{ApiVersionsRequest, ConsumerGroupHeartbeatRequest};

use crate::support::admin::{BROKER, DELETE, GROUP, Resource, SET, describe_configs};
use crate::support::requests::text;
use crate::support::{Batch, Broker, Record, Serve, wait_for, wait_until};

fn value(broker: &Broker, resource: Resource, key: &str) -> String {
    broker.connect().settings(resource)[key].value.as_ref().unwrap().to_string()
}

#[test]
fn tools_read_the_replication_factors_that_apply() {
    let broker = Broker::start();

    for key in ["default", "offsets.topic", "transaction.state.log"] {
        assert_eq!(value(&broker, (BROKER, "1"), &format!("{key}.replication.factor")), "1");
    }
}

#[test]
fn a_shorter_back_off_ends_the_cleaners_pause() {
    // The retention check closes the active segment, which compaction leaves alone.
    let settings = ["log.cleaner.backoff.ms=3600000", "log.retention.check.interval.ms=20"];
    let broker = Serve::new().set(&settings).start();
    let mut client = broker.connect();
    let eager = [("cleanup.policy", "compact"), ("max.compaction.lag.ms", "1")];
    let topic = client.create_topic_with(1, &eager);
    for value in ["old", "new", "newest"] {
        let record = Record { key: Some("k".into()), ..Record::new(value) };
        client.produce(&topic, 0, &Batch::new(&[record])).unwrap();
    }

    client.edit((BROKER, ""), &[("log.cleaner.backoff.ms", SET, "10")]).unwrap();

    wait_until("compaction", || {
        let stored = client.fetch(&topic, 0, 0).records.unwrap();
        !stored.windows(4).any(|it| it == b"\x06old")
    });
    assert_eq!(value(&broker, (BROKER, "1"), "log.cleaner.backoff.ms"), "10");
}

#[test]
fn a_limit_on_connections_applies_at_once() {
    let broker = Broker::start();
    let is_served = || broker.connect().try_call(0, &ApiVersionsRequest::default()).is_some();
    let mut client = broker.connect();

    client.edit((BROKER, "1"), &[("max.connections.per.ip", SET, "1")]).unwrap();
    assert!(!is_served());
    client.edit((BROKER, "1"), &[("max.connections.per.ip", DELETE, "")]).unwrap();
    assert!(is_served());
    let own = [("max.connections.per.ip.overrides", SET, "127.0.0.1:0")];
    assert_eq!(client.edit((BROKER, "1"), &own).unwrap_err().0, InvalidConfig);
}

#[test]
fn a_setting_without_meaning_is_kept_and_says_so() {
    let mut broker = Broker::start();

    broker.connect().edit((BROKER, "1"), &[("num.io.threads", SET, "12")]).unwrap();
    let refusal = broker.connect().edit((BROKER, "1"), &[("num.io.threads", SET, "many")]);
    broker.kill_and_restart();

    let request = describe_configs((BROKER, "1")).with_include_documentation(true);
    let entries = broker.connect().call(4, &request).results.remove(0).configs;
    let entry = entries.iter().find(|it| &*it.name == "num.io.threads").unwrap();
    assert_eq!(entry.value.as_deref(), Some("12"));
    assert!(entry.documentation.as_ref().unwrap().starts_with("No effect"));
    assert!(refusal.is_err());
}

#[test]
fn a_group_has_its_own_heartbeat_interval_also_after_a_kill() {
    const KEY: &str = "consumer.heartbeat.interval.ms";
    let mut broker = Broker::start();
    let interval = |broker: &Broker, group: &str| {
        let join = ConsumerGroupHeartbeatRequest::default()
            .with_group_id(text(group).into())
            .with_member_id(text("member"))
            .with_rebalance_timeout_ms(1000)
            .with_subscribed_topic_names(Some(vec![text("t").into()]))
            .with_topic_partitions(Some(Vec::new()));
        let answer = || Some(broker.connect().call(1, &join)).filter(|it| it.error_code == 0);
        wait_for("the coordinator", answer).heartbeat_interval_ms
    };

    broker.connect().edit((GROUP, "own"), &[(KEY, SET, "7000")]).unwrap();
    let refusal = broker.connect().edit((GROUP, "own"), &[(KEY, SET, "45000")]).unwrap_err();
    broker.kill_and_restart();

    assert_eq!(refusal.0, InvalidConfig);
    assert_eq!([interval(&broker, "own"), interval(&broker, "other")], [7000, 5000]);
    assert_eq!(value(&broker, (GROUP, "own"), KEY), "7000");
}
