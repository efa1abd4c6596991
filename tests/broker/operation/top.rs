//! `corelog top`, and the request that it shares with `corelog placement`.

use std::io::{Read, Write};
use std::net::TcpListener;
use std::thread;

use serde_json::{Value, json};

use crate::support::{Broker, Connection, Serve, corelog};

#[test]
fn frames_show_which_shard_is_working() {
    let broker = Serve::monitored(3).start();
    let topic = broker.connect().create_topic(4);

    let lines = broker.under_load(&topic, &[1], || broker.stdout_of("top -i 500ms -n 3 --json"));

    let frames: Vec<Value> = lines.lines().map(|l| serde_json::from_str(l).unwrap()).collect();
    assert_eq!(frames.len(), 3);
    let sum = |pointer: &str| -> f64 {
        frames.iter().map(|frame| frame.pointer(pointer).unwrap().as_f64().unwrap()).sum()
    };
    let of_shards = |field| [0, 1, 2].map(|shard| sum(&format!("/cores/{shard}/{field}")));
    assert_eq!(of_shards("partitions"), [6.0, 3.0, 3.0]);
    assert_eq!(of_shards("in_bytes_per_second").map(|rate| rate > 0.0), [false, true, false]);
    assert_eq!(of_shards("out_bytes_per_second"), [0.0; 3]);
    assert!(of_shards("cpu_share")[1] > 0.0);
    let request_bytes = sum("/total/in_bytes_per_second") / sum("/total/requests_per_second");
    assert!((32_000.0..128_000.0).contains(&request_bytes), "{request_bytes}");
}

#[test]
fn a_pipe_gets_plain_frames() {
    let broker = Serve::monitored(3).start();

    let text = broker.stdout_of("top --interval 10ms --count 2");

    assert!(!text.contains('\x1b'));
    let frames: Vec<Vec<_>> = text.split("\n\n").map(|frame| frame.lines().collect()).collect();
    assert_eq!(frames.iter().map(Vec::len).collect::<Vec<_>>(), [6, 6], "{text}");
    let total: Vec<_> = frames[1][5].split_whitespace().collect();
    assert_eq!(total[2..], ["1", "0", "0", "0", "0", "-", total[8], "0", "0", "0"], "{text}");
}

#[test]
fn another_broker_is_said_not_to_be_corelog() {
    // Like Kafka, it answers ApiVersions and hangs up on a key that it does not know.
    let socket = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = socket.local_addr().unwrap().to_string();
    let kafka = thread::spawn(move || {
        let (mut stream, _) = socket.accept().unwrap();
        let mut size = [0; 4];
        stream.read_exact(&mut size).unwrap();
        let mut request = vec![0; u32::from_be_bytes(size) as usize];
        stream.read_exact(&mut request).unwrap();
        stream.write_all(&[&[0, 0, 0, 10], &request[4..8], &[0; 6]].concat()).unwrap();
        stream.read_exact(&mut size).unwrap();
    });

    let output = corelog().args(["top", "--bootstrap", &address]).output().unwrap();

    kafka.join().unwrap();
    let stderr = String::from_utf8_lossy(&output.stderr);
    assert_eq!(output.status.code(), Some(1));
    assert!(stderr.contains(&format!("the broker at {address} is not corelog")), "{stderr}");
}

fn send_admin(client: &mut Connection, version: i16, json: &str) {
    let header = [&32000_i16.to_be_bytes()[..], &version.to_be_bytes(), &[0, 0, 0, 1, 0xff, 0xff]];
    let frame =
        [&header.concat()[..], &(json.len() as u32).to_be_bytes(), json.as_bytes()].concat();
    client.write(&[&(frame.len() as u32).to_be_bytes()[..], &frame].concat());
}

#[test]
fn the_admin_request_is_unlisted_versioned_and_bounded() {
    let broker = Broker::start();
    let mut client = broker.connect();
    let listed = client.call(0, &kafka_protocol::messages::ApiVersionsRequest::default()).api_keys;
    assert!(listed.iter().all(|api| api.api_key < 1000));

    let mut ask = |json| {
        send_admin(&mut client, 0, json);
        serde_json::from_slice::<Value>(&client.read_frame()[8..]).unwrap()
    };
    assert!(ask(r#""newer""#)["Err"].as_str().unwrap().contains("cannot read the command"));
    assert_eq!(ask(r#"{"place": []}"#), json!({"Ok": []}));

    for (version, json) in [(1, r#""cores""#.to_owned()), (0, " ".repeat((1 << 20) + 1))] {
        let mut client = broker.connect();
        send_admin(&mut client, version, &json);
        assert!(client.closes_without_reply());
    }
}
