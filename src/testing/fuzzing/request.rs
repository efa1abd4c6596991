//! A request of any API and version, through the framing and the guarded decoders.
//!
//! The input is a frame without its size.

use bytes::Bytes;
use kafka_protocol::messages as kafka;

use crate::wire::protocol::admin::{Action, Command, Instruction, Target};
use crate::wire::protocol::samples::{every_version, frame, recode, sample};
use crate::wire::protocol::{Api, ProduceRequest, Request, check_frame};

const MAX_REQUEST_BYTES: usize = 100 << 20;

pub fn run(input: &[u8]) -> bool {
    // A stream can also start with any size at all.
    let _ = check_frame(input, MAX_REQUEST_BYTES);

    let frame = Bytes::from([&(input.len() as u32).to_be_bytes(), input].concat());
    let Ok(Some(len)) = check_frame(&frame, MAX_REQUEST_BYTES) else { return false };
    assert_eq!(len, frame.len());
    let Ok(request) = Request::parse(frame) else { return false };
    assert!(request.client_id().len() < len);
    match request.header.api {
        Api::Produce => produce(&request),
        // The broker answers any version of this, and never looks at the body.
        Api::ApiVersions if !Api::ApiVersions.versions().contains(&request.header.version) => true,
        _ => recode(&request).is_ok(),
    }
}

/// Produce has a decoder of its own, which must find what the crate's finds.
fn produce(request: &Request) -> bool {
    let Ok(ours) = ProduceRequest::parse(request) else { return false };
    if let Ok(theirs) = request.decode::<kafka::ProduceRequest>() {
        let partitions = theirs.topic_data.iter().flat_map(|topic| &topic.partition_data);
        let expected: Vec<_> = partitions.map(|it| (it.index, &it.records)).collect();
        let found: Vec<_> = ours.partitions.iter().map(|it| (it.index, &it.records)).collect();
        assert_eq!((ours.acks, found), (theirs.acks, expected));
    }
    true
}

pub fn seeds() -> Vec<Vec<u8>> {
    let standard = every_version().map(|(api, version)| frame(api, version, &sample(api, version)));
    standard.map(|frame| frame[4..].to_vec()).chain([admin()]).collect()
}

fn admin() -> Vec<u8> {
    let action = Action::Pin(Some(Target::Core(1)));
    let command = Command::Place(vec![Instruction { topic: "t".into(), partition: 0, action }]);
    let json = serde_json::to_vec(&command).expect("a command has a JSON form");
    // After the key come zeros for the version, the correlation id and the client id's length.
    let (key, len) = ((Api::Admin as i16).to_be_bytes(), (json.len() as u32).to_be_bytes());
    [&key[..], &[0; 8], &len, &json].concat()
}
