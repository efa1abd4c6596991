//! Accepting stale copies of many partitions with `corelog cluster force-leader --all`.

use kafka_protocol::messages::BrokerId;
use kafka_protocol::messages::create_topics_request::CreatableReplicaAssignment;
use serde_json::{Value, json};

use crate::support::requests::{CREATE_TOPICS, create_topics, new_topic};
use crate::support::{Batch, Cluster, Topic, wait_until};

fn create_on(cluster: &Cluster, name: &str, replicas: &[&[i32]]) -> Topic {
    let assignments = replicas.iter().zip(0..).map(|(nodes, index)| {
        CreatableReplicaAssignment::default()
            .with_partition_index(index)
            .with_broker_ids(nodes.iter().copied().map(BrokerId).collect())
    });
    let topic = new_topic(name, -1, &[("min.insync.replicas", "1")])
        .with_replication_factor(-1)
        .with_assignments(assignments.collect());
    let mut answer = cluster.node(3).connect().call(CREATE_TOPICS, &create_topics([topic]));
    let created = answer.topics.remove(0);
    assert_eq!(created.error_code, 0, "{:?}", created.error_message);
    Topic { name: name.into(), id: created.topic_id }
}

#[test]
fn every_partition_without_a_leader_is_forced_after_one_confirmation() {
    let mut cluster = Cluster::start(3, &[]);
    let topic = create_on(&cluster, "t", &[&[2, 1], &[2, 1], &[3, 1]]);
    let all = "cluster force-leader --all";
    assert_eq!(cluster.node(3).json_of(all), json!({"forced": [], "offline": []}));
    create_on(&cluster, "single", &[&[2]]);
    cluster.produce(3, &topic, 0, &Batch::of(["a"]));
    cluster.produce(3, &topic, 1, &Batch::of(["b", "c"]));
    cluster.node_mut(1).stop();
    (0..3).for_each(|index| _ = cluster.produce(3, &topic, index, &Batch::of(["late"])));
    cluster.destroy(2);
    cluster.revive(1);
    let via = cluster.node(3);
    let offline = || via.cluster_status()["offline"].as_array().unwrap().len();
    wait_until("node 2 to be fenced", || offline() == 3);
    cluster.wait_for_partition(3, &topic, 2, |it| it.isr_nodes.len() == 2);

    let summary = via.refusal_of(all);
    for part in [
        "t-0 has no leader",
        "node 1 would lead, from offset 1",
        "t-1 has no leader",
        "node 1 would lead, from offset 2",
        "it would stay without a leader",
        "add --yes",
    ] {
        assert!(summary.contains(part), "{summary}");
    }
    assert!(via.refusal_of(&format!("{all} --node 3 --yes")).contains("for 3 partitions"));
    assert_eq!(offline(), 3);

    let output = via.run(&format!("{all} --yes --json"));

    let outcome: Value = serde_json::from_slice(&output.stdout).unwrap();
    let forced =
        |index, end| json!({"topic": "t", "partition": index, "leader": 1, "end_offset": end});
    assert_eq!(outcome["forced"], json!([forced(0, 1), forced(1, 2)]));
    assert_eq!(
        (&outcome["offline"][0]["topic"], output.status.code()),
        (&json!("single"), Some(1))
    );
    assert_eq!(cluster.read_values(3, &topic, 0), ["a"]);
    assert_eq!(cluster.read_values(3, &topic, 1), ["b", "c"]);
    assert_eq!(cluster.read_values(3, &topic, 2), ["late"]);

    // Its only replica is back, and empty.
    cluster.revive(2);
    let via = cluster.node(2);
    via.stdout_of(&format!("{all} --node 2 --yes"));
    assert_eq!(via.cluster_status()["offline"], json!([]));
}

#[test]
fn it_takes_either_one_partition_or_all() {
    for words in [&[][..], &["t"], &["t", "--all"], &["t", "0", "--all"]] {
        let mut command = crate::support::corelog();
        let output = command.args(["cluster", "force-leader"]).args(words).output().unwrap();
        assert_eq!(output.status.code(), Some(2), "{words:?}");
    }
}
