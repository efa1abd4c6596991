//! Working a queue from the command line.

use serde_json::{Value, json};

use crate::support::TIMEOUT;
use crate::{Cli, numbered, start};

impl Cli {
    fn queue(&self, field: &str) -> Value {
        self.json("group describe g")[0]["partitions"][0][field].clone()
    }
}

#[test]
fn each_record_is_printed_once_and_a_delayed_one_waits() {
    let (_broker, cli) = start();
    cli.run("topic create t -p 1");
    cli.feed("produce t --delay 10m", "later\n");
    cli.feed("produce t", "a\nb\nc\n");

    assert_eq!(cli.run("consume t --share g --count 2"), "a\nb\n");
    assert_eq!(["ready", "in_flight", "waiting", "dead"].map(|it| cli.queue(it)), [1, 0, 1, 0]);
    assert_eq!(cli.run("consume t --share g"), "c\n");
    assert_eq!(cli.run("consume t --share g"), "");
    assert_eq!(cli.run("consume t"), "later\na\nb\nc\n");
    assert!(cli.run("group describe g").contains("READY  IN-FLIGHT  WAITING  DEAD"));
    assert_eq!(
        cli.json("group list")[0]["groups"],
        json!([{"group": "g", "type": "share", "state": "Empty", "lag": 1}])
    );

    cli.run("group reset g --to 2");
    assert_eq!(cli.run("consume t --share g"), "b\nc\n");
    cli.run("group delete g");
    assert_eq!(cli.run("consume t --share g"), "a\nb\nc\n");
}

#[test]
fn members_divide_the_records_of_several_partitions() {
    let (_broker, cli) = start();
    cli.run("topic create t -p 3");
    cli.run(
        "group alter g --set share.heartbeat.interval.ms=100ms --set \
             share.auto.offset.reset=earliest",
    );
    cli.run("consume t --share g");
    let mut members = [0, 1].map(|_| cli.spawn("consume t --share g --follow"));
    let outputs = members.each_mut().map(|it| it.lines());
    let input = numbered(0..3000);
    cli.feed("produce t", &input);

    let (mut printed, deadline) = (Vec::new(), std::time::Instant::now() + TIMEOUT);
    while printed.len() < 3000 && std::time::Instant::now() < deadline {
        printed.extend(
            outputs
                .iter()
                .flat_map(|it| it.recv_timeout(TIMEOUT / 3000).into_iter().chain(it.try_iter())),
        );
    }
    let mut expected = Vec::from_iter(input.lines());
    printed.sort();
    expected.sort();
    assert_eq!(printed, expected);
    cli.fails("group delete g", "", &["is active"]);
}

#[test]
fn mistakes_name_their_remedy() {
    let (_broker, cli) = start();
    cli.feed("produce t", "a\n");
    cli.run("consume t --group readers");
    cli.fails("consume t --share readers", "", &["is not a share group", "--group"]);
    cli.fails(
        "produce t -H corelog.deliver.at=soon",
        "a\n",
        &["line 1", "milliseconds since 1970"],
    );
    cli.fails("group alter g --set share.isolation.level=all", "", &["read_committed"]);
    let too_long = cli.output("produce t --delay 367d", b"");
    assert!(String::from_utf8_lossy(&too_long.stderr).contains("366d or less"));
}
