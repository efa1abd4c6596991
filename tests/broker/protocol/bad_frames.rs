//! Bytes that are not a request: they close their own connection and harm no other.

use std::net::Shutdown;

use kafka_protocol::messages::{ApiKey, ApiVersionsRequest};

use crate::support::requests::{self, PRODUCE};
use crate::support::{Batch, Node};

/// A frame with a header in the format before flexible versions, and a null client id.
fn frame(key: i16, version: i16, body: &[u8]) -> Vec<u8> {
    let length = 10 + body.len() as i32;
    let header = [&key.to_be_bytes()[..], &version.to_be_bytes(), &[0, 0, 0, 1], &[0xff, 0xff]];
    [&length.to_be_bytes()[..], &header.concat(), body].concat()
}

/// Each with what is wrong with it.
pub fn malformed_frames() -> Vec<(&'static str, Vec<u8>)> {
    const METADATA: i16 = ApiKey::Metadata as i16;
    const HUGE: [u8; 4] = i32::MAX.to_be_bytes();
    const HUGE_VARINT: [u8; 5] = [0xff, 0xff, 0xff, 0xff, 0x07];
    let produce = |topics: &[u8]| {
        let no_transaction_acks_timeout = [0xff, 0xff, 0, 1, 0, 0, 0x10, 0];
        frame(ApiKey::Produce as i16, 3, &[&no_transaction_acks_timeout, topics].concat())
    };
    let one_topic = [0, 0, 0, 1, 0, 1, b't'];
    let one_partition = [0, 0, 0, 1, 0, 0, 0, 0];
    vec![
        ("a negative length", (-1_i32).to_be_bytes().to_vec()),
        ("a huge length", HUGE.to_vec()),
        ("a length just over the limit", (100 * 1024 * 1024 + 1_i32).to_be_bytes().to_vec()),
        ("an empty frame", vec![0; 4]),
        ("half a header", vec![0, 0, 0, 3, 0, 18, 0]),
        ("HTTP", b"GET / HTTP/1.1\r\nHost: localhost\r\n\r\n".to_vec()),
        ("the start of a TLS handshake", vec![0x16, 3, 1, 2, 0, 1, 0, 1, 0xfc, 3, 3]),
        ("an unknown API", frame(9999, 0, &[])),
        ("a negative API", frame(-1, 0, &[])),
        ("a version that is too new", frame(METADATA, 999, &[0; 8])),
        ("a version that is too old", frame(ApiKey::Fetch as i16, 3, &[0; 20])),
        ("Produce v0, advertised but not served", frame(0, 0, &[0, 1, 0, 0, 0, 0, 0, 0, 0, 0])),
        ("a missing body", frame(METADATA, 1, &[])),
        ("a string that runs past the end", frame(METADATA, 1, &[0, 0, 0, 1, 0x7f, 0xff, b'a'])),
        ("a huge array", frame(METADATA, 1, &HUGE)),
        ("a huge compact array", frame(METADATA, 9, &[&[0][..], &HUGE_VARINT].concat())),
        ("a huge number of tagged fields", frame(METADATA, 9, &HUGE_VARINT)),
        ("a huge tagged field", frame(METADATA, 9, &[&[1, 9][..], &HUGE_VARINT].concat())),
        ("a varint without an end", frame(METADATA, 9, &[0x80; 12])),
        ("a huge list of topics", produce(&HUGE)),
        ("a huge list of partitions", produce(&[&one_topic[..], &HUGE].concat())),
        ("huge records", produce(&[&one_topic[..], &one_partition, &HUGE].concat())),
    ]
}

#[test]
fn a_malformed_frame_closes_only_its_connection() {
    let node = Node::start();
    let mut bystander = node.connect();
    let topic = bystander.create_topic(1);

    for (offset, (fault, bytes)) in (0..).zip(malformed_frames()) {
        let mut client = node.connect();
        client.write(&bytes);

        assert!(client.closes_without_reply(), "{fault}");
        assert_eq!(bystander.produce(&topic, 0, &Batch::of([fault])), Ok(offset));
    }
}

#[test]
fn an_incomplete_request_stores_nothing() {
    let node = Node::start();
    let mut client = node.connect();
    let topic = client.create_topic(1);
    let request = requests::produce(&topic, [(0, Batch::of(["a"]).encode())]);
    let (frame, _) = client.frame(PRODUCE, &request);

    client.write(&frame[..frame.len() - 1]);
    client.stream.shutdown(Shutdown::Write).unwrap();

    assert!(client.closes_without_reply());
    assert_eq!(node.connect().produce(&topic, 0, &Batch::of(["b"])), Ok(0));
}

#[test]
fn a_null_client_id_and_unknown_tagged_fields_are_not_faults() {
    let node = Node::start();
    let mut client = node.connect();
    let tagged = requests::metadata(&[]).with_unknown_tagged_field(77, vec![7; 300].into());

    client.write(&frame(ApiKey::ApiVersions as i16, 0, &[]));
    assert_eq!(client.read_frame()[..6], [0, 0, 0, 1, 0, 0]);
    assert_eq!(client.call(requests::METADATA, &tagged).brokers.len(), 1);

    assert_eq!(client.call(0, &ApiVersionsRequest::default()).error_code, 0);
}
