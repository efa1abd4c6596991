//! A request of every API and version, as `kafka-protocol` writes it, for tests and for fuzzing.

mod bodies;

use bytes::{BufMut, Bytes};
use kafka_protocol::messages::{self as kafka, ApiKey};

pub use self::bodies::*;
use super::{Api, ProtocolError, Request};

pub const CORRELATION_ID: i32 = 77;

/// A request's frame. Where it can, its header has a tagged field.
pub fn frame(api: Api, version: i16, body: &[u8]) -> Bytes {
    let header = kafka::RequestHeader::default()
        .with_request_api_key(api as i16)
        .with_request_api_version(version)
        .with_correlation_id(CORRELATION_ID)
        .with_client_id(Some("tester".into()))
        .with_unknown_tagged_field(300, "tag".into());
    let header_version = ApiKey::try_from(api as i16).unwrap().request_header_version(version);
    let header = encoded(&header, header_version);
    let mut frame = Vec::new();
    frame.put_i32((header.len() + body.len()) as i32);
    frame.extend([&header, body].concat());
    frame.into()
}

/// Decodes a request as its own API, and encodes the body again.
pub fn recode(request: &Request) -> Result<Vec<u8>, ProtocolError> {
    match request.header.api {
        Api::Admin => request.admin_command().map(|_| Vec::new()),
        api => body(api, request.header.version).recode(request),
    }
}

/// The encoded body of a request.
pub fn sample(api: Api, version: i16) -> Vec<u8> {
    body(api, version).to_bytes(version)
}

pub fn every_version() -> impl Iterator<Item = (Api, i16)> {
    Api::standard().flat_map(|api| api.versions().map(move |version| (api, version)))
}
