//! Names that scripts and dashboards rely on, and that come from names inside the code: of fields,
//! of variants and of headings. One may be added here, but none may change.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::support::security::PASSWORD;
use crate::support::{Cluster, Serve, corelog, scratch_dir, wait_for};

const APIS: &str = "\
    AddOffsetsToTxn AddPartitionsToTxn Admin AlterClientQuotas AlterConfigs \
    AlterPartitionReassignments AlterReplicaLogDirs AlterShareGroupOffsets \
    AlterUserScramCredentials ApiVersions ConsumerGroupDescribe ConsumerGroupHeartbeat CreateAcls \
    CreatePartitions CreateTopics DeleteAcls DeleteGroups DeleteRecords DeleteShareGroupOffsets \
    DeleteTopics DescribeAcls DescribeClientQuotas DescribeCluster DescribeConfigs DescribeGroups \
    DescribeLogDirs DescribeProducers DescribeQuorum DescribeShareGroupOffsets \
    DescribeTopicPartitions DescribeTransactions DescribeUserScramCredentials ElectLeaders EndTxn \
    Fetch FindCoordinator Heartbeat IncrementalAlterConfigs InitProducerId JoinGroup LeaveGroup \
    ListConfigResources ListGroups ListOffsets ListPartitionReassignments ListTransactions \
    Metadata OffsetCommit OffsetDelete OffsetFetch OffsetForLeaderEpoch Produce SaslAuthenticate \
    SaslHandshake ShareAcknowledge ShareFetch ShareGroupDescribe ShareGroupHeartbeat \
    StreamsGroupDescribe StreamsGroupHeartbeat SyncGroup TxnOffsetCommit UpdateFeatures \
    WriteTxnMarkers";

#[track_caller]
fn assert_keys(object: &Value, expected: &str) {
    let keys: BTreeSet<_> = object.as_object().unwrap().keys().map(String::as_str).collect();
    assert_eq!(keys, expected.split(' ').collect());
}

#[test]
fn cluster_status_and_moves_keep_their_keys() {
    let mut cluster = Cluster::start(3, &[]);
    cluster.create_topic(1, 1, &[]);
    let plan = cluster.node(2).json_of("cluster rebalance --replicas 2 --dry-run");
    let throttled = cluster.node(2).json_of("cluster throttle 1KiB");
    cluster.node_mut(3).stop();

    let status = wait_for("node 3 to fall out of sync", || {
        Some(cluster.node(2).cluster_status())
            .filter(|status| status["under_replicated"] != json!([]))
    });

    assert_keys(
        &status,
        "cluster_id answered_by controller problem throttle_bytes_per_second nodes partitions \
         offline under_replicated moves version",
    );
    assert_eq!(status["answered_by"], 2);
    assert_eq!(throttled, json!({"throttle_bytes_per_second": 1024}));
    let (node, partition) = (&status["nodes"][0], &status["under_replicated"][0]);
    assert_keys(
        node,
        "node address rack live draining voter voting leaders replicas diverged set_aside_committed \
         set_aside_uncertain",
    );
    assert_keys(partition, "topic partition leader replicas in_sync");
    assert_keys(&plan, "moves dry_run finished");
    assert_keys(&plan["moves"][0], "topic partition leader from to copied_bytes total_bytes");
}

#[test]
fn doctor_keeps_its_keys() {
    let dir = scratch_dir();

    let output = corelog().current_dir(&dir).args(["doctor", "--json"]).output().unwrap();

    let report: Value = serde_json::from_slice(&output.stdout).unwrap();
    assert_keys(&report, "can_serve io_backend findings machine");
    assert_keys(&report["findings"][0], "check status detail fix");
    let machine = &report["machine"];
    assert_keys(machine, "cpu_model cpus allowed_cpus memory_bytes kernel limits");
    assert_keys(&machine["cpus"][0], "id siblings numa_node governor");
    assert_keys(&machine["limits"], "cpuset cpu_quota memory_bytes");
}

#[test]
fn acl_list_keeps_its_keys_and_its_words() {
    let broker = Serve::new().guarded().start();
    let acl = |line: &str| -> Value {
        let printed = broker.try_run(&format!("acl {line} --user admin --json")).unwrap();
        serde_json::from_str(&printed).unwrap()
    };
    let operations = "all read write create delete alter describe cluster_action describe_configs \
                      alter_configs idempotent_write";
    let listed = operations.replace(' ', ",").replace('_', "-");
    acl(&format!(
        "add ada --operation {listed} --topic t --group g --transactional-id x --cluster"
    ));
    acl("add bo --deny --operation read --topic team. --prefixed --host 127.0.0.1");

    let (of_ada, of_bo) = (acl("list ada"), acl("list bo"));

    let denial = json!({
        "principal": "User:bo",
        "permission": "deny",
        "operation": "read",
        "resource": "topic",
        "pattern": "prefixed",
        "name": "team.",
        "host": "127.0.0.1",
    });
    assert_eq!(of_bo, json!({"acls": [denial]}));
    for (key, words) in [
        ("permission", "allow"),
        ("operation", operations),
        ("resource", "topic group cluster transactional_id"),
        ("pattern", "literal"),
    ] {
        let shown = of_ada["acls"].as_array().unwrap().iter().map(|it| it[key].as_str().unwrap());
        assert_eq!(shown.collect::<BTreeSet<_>>(), words.split(' ').collect());
    }
}

#[test]
fn a_user_is_reported_as_topics_and_groups_are() {
    let broker = Serve::new().guarded().start();
    let user = |line: &str, input: &str| -> Value {
        let printed = broker.try_with(&format!("user {line} --user admin --json"), input).unwrap();
        serde_json::from_str(&printed).unwrap()
    };

    assert_eq!(user("add bo --password-stdin", PASSWORD), json!({"name": "bo"}));
    assert_eq!(user("delete bo", ""), json!({"deleted": ["bo"]}));
}

#[test]
fn the_api_label_keeps_its_values() {
    let metrics = Serve::monitored(2).start().scrape();

    let labels = metrics.0.samples.iter().filter_map(|sample| sample.labels.get("api"));

    assert_eq!(labels.collect::<BTreeSet<_>>(), APIS.split(' ').collect());
}
