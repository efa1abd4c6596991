//! Changing topics' numbers of copies with `corelog cluster rebalance`.

use std::io::Write;
use std::process::{Command, Stdio};

use serde_json::{Value, json};

use crate::support::{Broker, Cluster, corelog};

/// The replicas of each partition.
fn replicas(broker: &Broker, topic: &str) -> Vec<Value> {
    let described = broker.json_of(&format!("topic describe {topic}"));
    described["partitions"].as_array().unwrap().iter().map(|it| it["replicas"].clone()).collect()
}

fn copies(broker: &Broker, topic: &str) -> Vec<usize> {
    replicas(broker, topic).iter().map(|it| it.as_array().unwrap().len()).collect()
}

/// The exit status, and all that the terminal shows.
fn run_on_terminal(broker: &Broker, line: &str, answer: &str) -> (Option<i32>, String) {
    let mut command = Command::new("script");
    command.args(["-qec", &format!("\"$BINARY\" {line}"), "/dev/null"]);
    command.env("BINARY", corelog().get_program()).env("CORELOG_BOOTSTRAP", broker.address());
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    child.stdin.as_mut().unwrap().write_all(answer.as_bytes()).unwrap();
    let output = child.wait_with_output().unwrap();
    (output.status.code(), String::from_utf8(output.stdout).unwrap())
}

/// Sends corelog's own request, as another release's command might.
fn send_admin(broker: &Broker, command: Value) -> String {
    let json = command.to_string().into_bytes();
    let header = [&32000i16.to_be_bytes()[..], &[0; 8]].concat();
    let body = [header, (json.len() as u32).to_be_bytes().into(), json].concat();
    let mut client = broker.connect();
    client.write(&[(body.len() as u32).to_be_bytes().into(), body].concat());
    String::from_utf8_lossy(&client.read_frame()).into()
}

#[test]
fn copies_are_lowered_only_once_the_operator_agrees() {
    let cluster = Cluster::start(3, &[]);
    let via = cluster.node(1);
    via.stdout_of("topic create a --partitions 2");
    via.stdout_of("topic create b --partitions 1 --replication-factor 2");

    let plan = via.json_of("cluster rebalance --replicas 1 --dry-run");
    assert_eq!(plan["moves"].as_array().unwrap().len(), 3);
    let refusal = via.refusal_of("cluster rebalance --replicas 1 --throttle 1MiB");
    for part in ["a: 2 partitions, from 3 to 1", "b: 1 partition, from 2 to 1", "add --yes"] {
        assert!(refusal.contains(part), "{refusal}");
    }
    let (code, shown) = run_on_terminal(via, "cluster rebalance --replicas 1", "n\n");
    assert!(code == Some(1) && shown.contains("[y/N]"), "{shown}");
    let unasked = json!({"cluster": {"rebalance": {"replicas": 1, "dry_run": false}}});
    let answer = send_admin(via, unasked);
    assert!(answer.contains("nobody has confirmed"), "{answer}");
    assert_eq!((copies(via, "a"), copies(via, "b")), (vec![3, 3], vec![2]));
    assert_eq!(via.cluster_status()["throttle_bytes_per_second"], Value::Null);

    assert_eq!(run_on_terminal(via, "cluster rebalance --replicas 2", "y\n").0, Some(0));
    assert_eq!((copies(via, "a"), copies(via, "b")), (vec![2, 2], vec![2]));
    via.stdout_of("cluster rebalance --replicas 1 --yes");
    assert_eq!((copies(via, "a"), copies(via, "b")), (vec![1, 1], vec![1]));
    via.stdout_of("cluster rebalance --replicas 3");
    assert_eq!((copies(via, "a"), copies(via, "b")), (vec![3, 3], vec![3]));
}

#[test]
fn a_rebalance_of_one_topic_leaves_the_others_where_they_are() {
    let mut cluster = Cluster::start(3, &[]);
    cluster.node(1).stdout_of("topic create a --partitions 4");
    cluster.node(1).stdout_of("topic create b --partitions 4");
    cluster.add_node(&[]);
    let via = cluster.node(1);
    let before = replicas(via, "b");

    let refusal = via.refusal_of("cluster rebalance --replicas 1 --topic a");
    assert!(refusal.contains("  a: 4") && !refusal.contains("  b: "), "{refusal}");
    via.stdout_of("cluster rebalance --replicas 1 --topic a --yes");

    let mut spread = replicas(via, "a");
    spread.sort_by_key(Value::to_string);
    assert_eq!(spread, [1, 2, 3, 4].map(|node| json!([node])));
    assert_eq!(replicas(via, "b"), before);
    assert_ne!(via.json_of("cluster rebalance --topic b --dry-run")["moves"], json!([]));
    assert!(via.refusal_of("cluster rebalance --topic c").contains("no topic \"c\""));
    let internal = "cluster rebalance --replicas 1 --topic __consumer_offsets --yes";
    assert!(via.refusal_of(internal).contains("leave out --replicas"));
}
