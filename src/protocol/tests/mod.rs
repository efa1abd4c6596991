//! Requests as `kafka-protocol` writes them, and responses as it reads them.

mod admin_samples;
mod decoding;
mod framing;
mod group_samples;
mod records;

use bytes::{Buf, BufMut, Bytes};
use kafka_protocol::messages::{self as kafka, ApiKey, TopicName};
use kafka_protocol::protocol::{Decodable, Encodable, HeaderVersion};
use uuid::Uuid;

use super::*;
use crate::types::TopicId;

const CORRELATION_ID: i32 = 77;

fn header(api: Api, version: i16) -> RequestHeader {
    RequestHeader { api, version, correlation_id: CORRELATION_ID }
}

fn encoded(message: &impl Encodable, version: i16) -> Vec<u8> {
    let mut bytes = Vec::new();
    message.encode(&mut bytes, version).unwrap();
    bytes
}

/// A request's frame. Where it can, its header has a tagged field.
fn frame(api: Api, version: i16, body: &[u8]) -> Bytes {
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

/// Topic `number` as `version` refers to it: in our form, and as the crate's two fields.
fn topic(number: u128, version: i16) -> (TopicRef, TopicName, Uuid) {
    if version >= TopicRef::FIRST_VERSION_WITH_IDS {
        let id = Uuid::from_u128(number);
        (TopicRef::Id(TopicId(id)), TopicName::default(), id)
    } else {
        let name = TopicName(format!("topic-{number}").into());
        (TopicRef::Name(name.0.clone()), name, Uuid::nil())
    }
}

/// Two topics with the same three partitions: long, empty and null records.
fn produce_request(version: i16) -> kafka::ProduceRequest {
    use kafka::produce_request::{PartitionProduceData, TopicProduceData};

    let records = [Some(Bytes::from(vec![7; 130])), Some(Bytes::new()), None];
    let partitions = records.into_iter().zip(0..).map(|(records, index)| {
        let partition = PartitionProduceData::default().with_index(index).with_records(records);
        partition.with_unknown_tagged_field(1, "tag".into())
    });
    let topics = [1, 2].map(|number| {
        let (_, name, id) = topic(number, version);
        let topic = TopicProduceData::default().with_name(name).with_topic_id(id);
        topic.with_partition_data(partitions.clone().collect())
    });
    kafka::ProduceRequest::default()
        .with_transactional_id(Some(kafka::TransactionalId("txn".into())))
        .with_acks(-1)
        .with_timeout_ms(30_000)
        .with_topic_data(topics.into())
}
