//! Requests as `kafka-protocol` writes them, and responses as it reads them.

mod decoding;
mod framing;
mod records;

use bytes::{Buf, Bytes};
use kafka_protocol::messages::{self as kafka};
use kafka_protocol::protocol::{Decodable, Encodable, HeaderVersion};

use super::samples::*;
use super::*;

fn header(api: Api, version: i16) -> RequestHeader {
    RequestHeader { api, version, correlation_id: CORRELATION_ID, throttle_ms: 0 }
}

fn request(api: Api, version: i16, body: &[u8]) -> Request {
    Request::parse(frame(api, version, body)).unwrap()
}

/// Reads a response's frame, and checks its size and its header.
fn response<T: Decodable + HeaderVersion>(mut frame: Bytes, version: i16) -> T {
    assert_eq!(frame.get_i32() as usize, frame.len());
    let header = kafka::ResponseHeader::decode(&mut frame, T::header_version(version)).unwrap();
    assert_eq!(header.correlation_id, CORRELATION_ID);
    let body = T::decode(&mut frame, version).unwrap();
    assert!(frame.is_empty());
    body
}
