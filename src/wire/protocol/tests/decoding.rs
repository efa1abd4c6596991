//! Guarded decoding, of good requests and of damaged ones.

use kafka::create_topics_request::CreatableTopic;

use super::*;

#[test]
fn the_guard_changes_no_value_and_ignores_trailing_bytes() {
    for (api, version) in every_version() {
        let body = sample(api, version);
        let padded = [&body[..], &[0; 3]].concat();

        assert_eq!(recode(&request(api, version, &body)).as_ref(), Ok(&body), "{api:?} {version}");
        assert_eq!(recode(&request(api, version, &padded)), Ok(body), "{api:?} {version}");
    }
}

#[test]
fn a_huge_array_length_is_refused() {
    let bodies: [(i16, &[u8]); 3] =
        [(1, b"\x7f\xff\xff\xff"), (9, b"\xff\xff\xff\xff\x0f"), (9, b"\xff\xff\xff\xff\xff")];

    for (version, body) in bodies {
        let result = recode(&request(Api::Metadata, version, body));
        assert!(matches!(result, Err(ProtocolError::Malformed(_))));
    }
}

#[test]
fn an_array_is_bounded_even_if_its_elements_are_there() {
    for version in [1, 9] {
        let decode = |topics| {
            request(Api::Metadata, version, &encoded(&metadata(topics), version))
                .decode::<kafka::MetadataRequest>()
                .map(|body| body.topics.unwrap().len())
        };

        assert_eq!(decode(MAX_ELEMENTS), Ok(MAX_ELEMENTS));
        assert!(decode(MAX_ELEMENTS + 1).is_err());
    }
}

#[test]
fn nested_arrays_of_strings_are_bounded_in_sum() {
    let topic = CreatableTopic::default().with_configs(vec![Default::default(); MAX_ELEMENTS / 2]);
    let body = encoded(&kafka::CreateTopicsRequest::default().with_topics(vec![topic; 4]), 5);

    assert!(recode(&request(Api::CreateTopics, 5, &body)).is_err());
}

#[test]
fn a_members_bytes_may_be_longer_than_an_array() {
    fn check<T: kafka_protocol::protocol::Request>(api: Api, make: fn(usize, Bytes) -> T) {
        for version in api.versions() {
            let decodes = |body: T| request(api, version, &encoded(&body, version)).decode::<T>();

            assert!(decodes(make(1, vec![7; 1 << 20].into())).is_ok(), "{api:?} {version}");
            assert!(decodes(make(MAX_ELEMENTS + 1, Bytes::new())).is_err(), "{api:?} {version}");
        }
    }
    check(Api::JoinGroup, join);
    check(Api::SyncGroup, sync);
}
