//! Sizes, headers and the choice of versions.

use super::*;
use crate::wire::protocol::request::MAX_CONTROL_REQUEST_BYTES;

const LIMIT: usize = 100 << 20;

fn check(size: i32, key: i16, version: i16) -> Result<Option<usize>, ProtocolError> {
    let start = [&size.to_be_bytes()[..], &key.to_be_bytes(), &version.to_be_bytes()].concat();
    check_frame(&start, LIMIT)
}

#[test]
fn a_frames_length_is_known_after_eight_bytes() {
    let frame = frame(Api::Metadata, 9, b"body");

    for received in 0..=frame.len() {
        let expected = (received >= 8).then_some(frame.len());
        assert_eq!(check_frame(&frame[..received], LIMIT), Ok(expected));
    }
}

#[test]
fn a_bad_size_is_refused_after_four_bytes() {
    for size in [-1, i32::MIN, 0, 9] {
        let result = check_frame(&size.to_be_bytes(), LIMIT);
        assert!(matches!(result, Err(ProtocolError::Malformed(_))), "{size}");
    }
    assert!(matches!(check_frame(b"GET ", LIMIT), Err(ProtocolError::TooLarge { .. })));
}

#[test]
fn only_produce_may_be_large() {
    for (api, limit) in [(Api::Produce, LIMIT), (Api::Fetch, MAX_CONTROL_REQUEST_BYTES)] {
        let too_large = ProtocolError::TooLarge { size: limit + 1, limit };

        assert_eq!(check(limit as i32, api as i16, 7), Ok(Some(limit + 4)));
        assert_eq!(check(limit as i32 + 1, api as i16, 7), Err(too_large));
    }
}

#[test]
fn unknown_apis_and_versions_are_refused() {
    let unsupported = |api, version| Err(ProtocolError::UnsupportedVersion { api, version });

    assert_eq!(check(20, 999, 0), Err(ProtocolError::UnknownApi(999)));
    assert_eq!(check(20, 0, 2), unsupported(Api::Produce, 2));
    assert_eq!(check(20, 1, 19), unsupported(Api::Fetch, 19));
}

#[test]
fn the_header_of_every_version_is_read_up_to_its_body() {
    for (api, version) in every_version() {
        let request = request(api, version, b"body");

        assert_eq!(request.header, header(api, version));
        assert_eq!(request.body_reader().rest, b"body");
    }
}

#[test]
fn api_versions_is_answered_in_any_version() {
    for asked in [-1, 0, 1, 2, 3, 4, 5, 6, i16::MAX] {
        let (version, error) = if (0..=5).contains(&asked) { (asked, 0) } else { (0, 35) };
        let frame = frame(Api::ApiVersions, asked, b"");
        assert_eq!(check_frame(&frame, LIMIT), Ok(Some(frame.len())));

        let answer = encode_api_versions(&Request::parse(frame).unwrap().header).unwrap();

        let answer: kafka::ApiVersionsResponse = response(answer, version);
        let listed = answer.api_keys.iter().map(|a| (a.api_key, a.min_version, a.max_version));
        assert_eq!(answer.error_code, error);
        assert_eq!(listed.take(3).collect::<Vec<_>>(), [(0, 0, 13), (1, 4, 18), (2, 1, 11)]);
    }
}

#[test]
fn every_version_of_every_response_is_framed() {
    fn check<T: Encodable + Decodable + HeaderVersion + Default>(api: Api) {
        for version in api.versions() {
            let frame = encode_response(&header(api, version), &T::default()).unwrap();
            response::<T>(frame, version);
        }
    }
    check::<kafka::ListOffsetsResponse>(Api::ListOffsets);
    check::<kafka::MetadataResponse>(Api::Metadata);
    check::<kafka::FindCoordinatorResponse>(Api::FindCoordinator);
    check::<kafka::CreateTopicsResponse>(Api::CreateTopics);
    check::<kafka::InitProducerIdResponse>(Api::InitProducerId);
}
