//! Tables and the Redis port stay within `--memory`, whatever the size of their values.

use std::io::Write;

use crate::support::redis::REDIS;
use crate::support::{Batch, Broker, Record, Serve};

fn small_broker() -> Broker {
    Serve::new().args(&["--memory", "128MiB"]).args(&REDIS).start()
}

#[test]
fn a_pipeline_of_appends_to_a_large_value_fits() {
    let broker = small_broker();
    let mut client = broker.redis();
    client.ask(&format!("set big {}", "x".repeat(1_000_000)));

    let replies = client.ask(&vec!["append big y"; 300].join(";"));

    assert_eq!(
        replies,
        Vec::from_iter((1_000_001..=1_000_300).map(|it| it.to_string())).join("; ")
    );
    broker.assert_peak_fits(128);
}

#[test]
fn large_replies_fit_whether_or_not_they_are_read() {
    let broker = small_broker();
    let (mut client, value) = (broker.redis(), "x".repeat(1_000_000));
    (0..100).for_each(|key| assert_eq!(client.ask(&format!("set {key} {value}")), "OK"));
    let keys = |count| Vec::from_iter((0..count).map(|key: i32| key.to_string()));
    let gets = keys(100).iter().map(|key| format!("get {key}\r\n")).collect::<String>();
    let stall = |number: usize| {
        let mut client = broker.redis();
        let requests = [gets.clone(), format!("mget {}\r\n", keys(14).join(" "))];
        client.0.get_mut().write_all(requests[number % 2].as_bytes()).unwrap();
        client
    };

    let _stalled: Vec<_> = (0..16).map(stall).collect();

    let replies =
        client.ask(&format!("get 1; set small 1; strlen 2; get {}", keys(20).join("; get ")));
    assert!(replies == format!("{value}; OK; 1000000; {}", [&*value; 20].join("; ")));
    assert_eq!(client.ask(&format!("mget {}", keys(14).join(" "))).len(), 14_000_015);
    assert!(
        client.ask(&format!("mget {}", keys(100).join(" "))).starts_with("ERR the values are over")
    );
    broker.assert_peak_fits(128);
}

#[test]
fn a_value_of_fifty_megabytes_is_read_whole() {
    let mut broker = small_broker();
    let client = &mut broker.connect();
    let topic = client
        .create_topic_with(1, &[("corelog.table", "true"), ("max.message.bytes", "60000000")]);
    let value = "0123456789".repeat(5_000_000);
    let record = Record { key: Some("big".into()), ..Record::new(&value) };
    client.produce(&topic, 0, &Batch::new(&[record])).unwrap();
    broker.restart();

    for _ in 0..2 {
        assert!(broker.stdout_of(&format!("get {} big", topic.name)).trim_end() == value);
    }

    broker.assert_peak_fits(128);
}
