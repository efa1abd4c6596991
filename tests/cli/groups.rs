//! Consuming in a group, and managing groups.

use std::fs::File;
use std::time::Duration;

use kafka_protocol::messages::StreamsGroupHeartbeatRequest;
use kafka_protocol::messages::streams_group_heartbeat_request::{Subtopology, Topology};
use rdkafka::ClientConfig;
use rdkafka::consumer::{BaseConsumer, Consumer};
use serde_json::{Value, json};

use crate::support::batch::now_ms;
use crate::support::requests::text;
use crate::support::{Broker, Serve, TIMEOUT, wait_for, wait_until};
use crate::{Cli, Running, numbered};

/// A broker with a topic `t`.
fn start(partitions: u32) -> (Broker, Cli) {
    let broker = Serve::new().args(&["--set", "group.initial.rebalance.delay.ms=0"]).start();
    let cli = Cli(broker.address());
    cli.run(&format!("topic create t -p {partitions}"));
    (broker, cli)
}

impl Cli {
    /// Null while there is no group `g`.
    fn group(&self) -> Value {
        let output = self.output("group describe g --json", b"");
        serde_json::from_slice(&output.stdout).unwrap_or_default()
    }

    /// One field of each of the partitions of `g`.
    fn column(&self, field: &str) -> Value {
        self.group()["partitions"]
            .as_array()
            .into_iter()
            .flatten()
            .map(|it| it[field].clone())
            .collect()
    }

    /// How many partitions of `t` each member of `g` has.
    fn shares(&self) -> Vec<usize> {
        let size = |member: &Value| member["assignment"]["t"].as_array().map_or(0, Vec::len);
        self.group()["members"].as_array().into_iter().flatten().map(size).collect()
    }

    fn librdkafka(&self, key: &str, value: &str) -> BaseConsumer {
        let mut config = ClientConfig::new();
        config.set("bootstrap.servers", &self.0).set("group.id", "g").set(key, value);
        if key != "group.protocol" {
            config.set("heartbeat.interval.ms", "100");
        }
        let consumer: BaseConsumer = config.create().unwrap();
        consumer.subscribe(&["t"]).unwrap();
        consumer
    }
}

impl Running {
    #[allow(unsafe_code)]
    fn interrupt(self) -> (Option<i32>, String) {
        // SAFETY: `kill` takes no pointers. The child has not been reaped, so the id is still its.
        assert_eq!(unsafe { libc::kill(self.0.id() as libc::pid_t, libc::SIGINT) }, 0);
        self.finish()
    }
}

#[test]
fn a_group_goes_on_after_the_last_record_that_was_printed() {
    let (_broker, cli) = start(1);
    cli.feed("produce t", "a\nb\nc\nd\n");

    assert_eq!(cli.run("consume t --group g --from 1 --count 2"), "b\nc\n");
    assert_eq!(cli.run("consume t --group g --from start"), "d\n");
    assert_eq!(cli.run("consume t --group g"), "");

    cli.feed("produce t", "e\nf\n");
    assert_eq!(cli.run("group list"), "GROUP  TYPE     STATE  LAG\ng      classic  Empty  2\n");
}

#[test]
fn what_stdout_did_not_take_is_not_committed() {
    let (_broker, cli) = start(1);
    cli.feed("produce t", "a\nb\n");
    let full = File::options().write(true).open("/dev/full").unwrap();

    let (code, stderr) =
        Running(cli.command("consume t -g g").stdout(full).spawn().unwrap()).finish();

    assert_eq!(code, Some(1), "{stderr}");
    assert_eq!(cli.shares(), [0; 0]);
    assert_eq!(cli.run("consume t -g g"), "a\nb\n");
}

#[test]
fn ctrl_c_leaves_the_group_even_while_nothing_reads_the_output() {
    let (_broker, cli) = start(1);
    cli.feed("produce t", numbered(0..5_000));
    let mut stuck = cli.spawn("consume t -g g --follow");
    let pipe = stuck.0.stdout.take().unwrap();
    wait_until("it has joined", || cli.shares() == [1]);

    assert_eq!(stuck.interrupt(), (Some(0), String::new()));

    assert_eq!(cli.shares(), [0; 0]);
    let printed = std::io::read_to_string(pipe).unwrap().matches('\n').count() as u32;
    let rest = cli.run("consume t -g g");
    assert!(printed < 5_000 && rest.ends_with(&numbered(printed..5_000)));
}

#[test]
fn two_members_share_a_topic_and_one_takes_over_when_the_other_leaves() {
    let (_broker, cli) = start(2);
    let mut members = [(); 2].map(|()| cli.spawn("consume t -g g --follow"));
    let lines = members.each_mut().map(Running::lines);
    wait_until("each has a partition", || cli.shares() == [1, 1]);
    let produce = |word| (0..2).for_each(|p| _ = cli.feed(&format!("produce t -p {p}"), word));

    produce("shared");
    assert_eq!(lines.each_ref().map(|it| it.recv_timeout(TIMEOUT).unwrap()), ["shared"; 2]);
    let [first, second] = members;
    assert_eq!(first.interrupt(), (Some(0), String::new()));
    produce("alone");

    assert_eq!([(); 2].map(|()| lines[1].recv_timeout(TIMEOUT).unwrap()), ["alone"; 2]);
    assert_eq!(second.interrupt(), (Some(0), String::new()));
    assert_eq!(cli.column("committed_offset"), json!([2, 2]));
}

#[test]
fn a_member_shares_a_group_with_librdkafka_whichever_leads() {
    for (assignor, leads) in [("range", false), ("roundrobin", true), ("cooperative-sticky", true)]
    {
        let (_broker, cli) = start(4);
        let first = leads.then(|| cli.spawn("consume t -g g --follow"));
        wait_until("the leader has joined", || !leads || cli.shares() == [4]);
        let theirs = cli.librdkafka("partition.assignment.strategy", assignor);
        let await_shares = |shares: &[usize]| {
            wait_until("the group to settle", || {
                theirs.poll(Duration::from_millis(50));
                cli.shares() == shares && theirs.assignment().unwrap().count() == shares[0]
            });
        };
        let _ours = first.unwrap_or_else(|| {
            await_shares(&[4]);
            cli.spawn("consume t -g g --follow")
        });

        await_shares(&[2, 2]);

        assert_eq!(cli.group()["assignor"], assignor);
    }
}

#[test]
fn a_member_outlives_a_broker_crash_and_finds_new_partitions() {
    let (mut broker, cli) = start(1);
    let mut member = cli.spawn("consume t -g g --follow");
    let lines = member.lines();
    cli.feed("produce t", "before");
    wait_until("a commit", || cli.column("committed_offset") == json!([1]));

    broker.kill_and_restart();
    cli.run("topic alter t -p 2");
    cli.feed("produce t -p 1", "after");

    assert_eq!([(); 2].map(|()| lines.recv_timeout(TIMEOUT).unwrap()), ["before", "after"]);
}

#[test]
fn lag_is_shown_in_records_and_as_the_age_of_the_next_one() {
    let (_broker, cli) = start(2);
    let record = |hours: i64| {
        let timestamp = now_ms() - hours * 3_600_000;
        format!("{}\n", json!({"value": "", "partition": 0, "timestamp": timestamp}))
    };
    cli.feed("produce t --format jsonl", [3, 2, 1].map(record).concat());
    cli.run("group reset g --to 1 --topic t");

    assert_eq!(cli.column("lag"), json!([2, 0]));
    assert_eq!(cli.group()["lag_ms"].as_i64().unwrap() / 60_000, 120);
    assert!(cli.run("group describe g").ends_with(
        "lag:      2 records, 2h0m\n\n\
         TOPIC  PARTITION  COMMITTED  END  LAG  TIME-LAG  MEMBER\n\
         t      0          1          3    2    2h0m      -\n\
         t      1          0          0    0    0s        -\n"
    ));
}

#[test]
fn a_reset_goes_to_the_start_the_end_an_offset_or_a_time() {
    let (_broker, cli) = start(2);
    let record = |second| format!("{}\n", json!({"value": "", "timestamp": second * 1000}));
    for partition in 0..2 {
        let records: String = (0..4).map(record).collect();
        cli.feed(&format!("produce t --format jsonl -p {partition}"), records);
    }
    cli.fails("group reset g --to start", "", &["no group \"g\""]);

    for (arguments, offsets) in [
        ("--to end --topic t", [4, 4]),
        ("--to start --dry-run", [4, 4]),
        ("--to start", [0, 0]),
        ("--to 99 --topic t:1", [0, 4]),
        ("--to 1970-01-01T00:00:01.5Z", [2, 2]),
        ("--to 1h --topic t:0", [4, 2]),
    ] {
        cli.run(&format!("group reset g {arguments}"));
        assert_eq!(cli.column("committed_offset"), json!(offsets), "{arguments}");
    }

    cli.fails("group reset g --to start --topic t:0,2", "", &["no partition 2"]);
    assert_eq!(
        cli.json("group reset g --to 1 --topic t:0 --dry-run")[0]["partitions"],
        json!([{"topic": "t", "partition": 0, "previous_offset": 4, "offset": 1}])
    );
}

#[test]
fn an_active_group_of_either_protocol_is_neither_reset_nor_deleted() {
    for protocol in ["classic", "consumer"] {
        let (_broker, cli) = start(2);
        cli.run("group reset g --to start --topic t");
        let member = cli.librdkafka("group.protocol", protocol);
        let group = wait_for("the member to have its partitions", || {
            member.poll(Duration::from_millis(50));
            (cli.shares() == [2]).then(|| cli.group())
        });
        assert_eq!(group["type"], protocol);
        assert_eq!(cli.json("group list")[0]["groups"][0]["type"], protocol);
        assert_eq!(group["partitions"][1]["member_id"], group["members"][0]["member_id"]);

        cli.fails("group reset g --to end", "", &["\"g\" is active", "stop its members"]);
        cli.fails("group delete g", "", &["\"g\" is active"]);

        drop(member);
        wait_until("the member has left", || cli.shares().is_empty());
        cli.run("group reset g --to end");
        assert_eq!(cli.json("group delete g"), [json!({"deleted": ["g"]})]);
        cli.fails("group describe g", "", &["no group \"g\""]);
    }
}

#[test]
fn a_group_id_is_any_text_and_cannot_drive_a_terminal() {
    let (_broker, cli) = start(1);
    let id = "../é\u{1b}[2J\n\u{9b}";
    let shown = r#""../é\u{1b}[2J\n\u{9b}""#;
    cli.feed("produce t", "a");
    assert_eq!(cli.run(&format!("consume t -g {id}")), "a\n");

    assert_eq!(cli.json("group list")[0]["groups"][0]["group"], id);
    assert!(cli.run("group list --json").contains(r"\u001b[2J\n\u009b"));
    for action in ["list".to_owned(), format!("describe {id}"), format!("delete {id}")] {
        assert!(cli.run(&format!("group {action}")).contains(shown), "{action:?}");
    }
    cli.fails(&format!("group delete {id}"), "", &[shown]);
}

#[test]
fn a_streams_group_is_described_reset_and_deleted() {
    let broker = Serve::new().set(&["group.streams.initial.rebalance.delay.ms=0"]).start();
    let (mut client, none) = (broker.connect(), || Some(Vec::new()));
    let topic = client.create_topic(2);
    let part = Subtopology::default().with_source_topics(vec![topic.wire_name()]);
    let beat = StreamsGroupHeartbeatRequest::default()
        .with_group_id(text("shop").into())
        .with_member_id("a".into());
    let join = (beat.clone().with_rebalance_timeout_ms(1000))
        .with_topology(Some(Topology::default().with_subtopologies(vec![part])))
        .with_active_tasks(none())
        .with_standby_tasks(none())
        .with_warmup_tasks(none());
    assert_eq!(client.call(0, &join).error_code, 0);

    let group = broker.json_of("group describe shop");

    assert_eq!(group["type"], "streams");
    assert_eq!(group["members"][0]["assignment"][&topic.name], json!([0, 1]));
    assert_eq!(client.call(0, &beat.with_member_epoch(-1)).error_code, 0);
    broker.stdout_of(&format!("group reset shop --topic {} --to start", topic.name));
    broker.stdout_of("group delete shop");
    assert!(broker.refusal_of("group describe shop").contains("there is no group"));
}
