//! The paths that carry records, against `kafka-protocol` in every version.

use kafka::fetch_response::{FetchableTopicResponse, PartitionData};
use kafka::produce_response::{PartitionProduceResponse, TopicProduceResponse};
use kafka_protocol::ResponseError;

use super::*;
use crate::base::record::BatchError;
use crate::base::types::{Offset, ProducerId, Timestamp};

#[test]
fn a_produce_request_is_read_in_order_without_copying() {
    for version in Api::Produce.versions() {
        let sent = produce_request(version);
        let request = request(Api::Produce, version, &encoded(&sent, version));

        let read = ProduceRequest::parse(&request).unwrap();

        let partitions = sent.topic_data.into_iter().zip(1..).flat_map(|(data, number)| {
            data.partition_data.into_iter().map(move |partition| ProducePartition {
                topic: topic(number, version).0,
                index: partition.index,
                records: partition.records,
            })
        });
        let expected = ProduceRequest {
            transactional_id: Some("txn".into()),
            acks: -1,
            timeout_ms: 30_000,
            partitions: partitions.collect(),
        };
        assert_eq!(read, expected);
        let records = read.partitions[0].records.as_ref().unwrap();
        assert!(request.frame.as_ptr_range().contains(&records.as_ptr()));
    }
}

#[test]
fn a_produce_request_that_is_truncated_is_refused() {
    for version in Api::Produce.versions() {
        let body = encoded(&produce_request(version), version);

        for len in 0..body.len() {
            assert!(ProduceRequest::parse(&request(Api::Produce, version, &body[..len])).is_err());
        }
    }
}

#[test]
fn a_produce_requests_partitions_are_bounded_in_sum() {
    let mut sent = produce_request(9);
    sent.topic_data[1].partition_data = vec![Default::default(); MAX_ELEMENTS - 2];

    let error = ProduceRequest::parse(&request(Api::Produce, 9, &encoded(&sent, 9))).unwrap_err();

    assert!(error.to_string().contains("more than 131072"), "{error}");
}

#[test]
fn a_produce_response_matches_the_codec() {
    for version in Api::Produce.versions() {
        let stored = |number, index| ProducedPartition {
            topic: topic(number, version).0,
            index,
            error: None,
            error_message: None,
            bad_records: Box::default(),
            leader: None,
            base_offset: Offset(40),
            log_append_time: Some(Timestamp(1234)),
            log_start_offset: Offset(5),
        };
        let code = batch_error_code(&BatchError::Corrupt("torn"));
        let refused = ProducedPartition::refused(topic(1, version).0, 1, code, Some("torn".into()));
        let partitions = [stored(1, 0), refused, stored(2, 0)];

        let ours = encode_produce_response(&header(Api::Produce, version), &partitions);

        let stored = PartitionProduceResponse::default()
            .with_base_offset(40)
            .with_log_append_time_ms(1234)
            .with_log_start_offset(5);
        let refused = PartitionProduceResponse::default()
            .with_index(1)
            .with_error_code(2)
            .with_base_offset(-1)
            .with_error_message(Some("torn".into()));
        let topics =
            [(1, vec![stored.clone(), refused]), (2, vec![stored])].map(|(number, list)| {
                let (_, name, id) = topic(number, version);
                let topic = TopicProduceResponse::default().with_name(name).with_topic_id(id);
                topic.with_partition_responses(list)
            });
        let theirs = kafka::ProduceResponse::default().with_responses(topics.into());
        assert_eq!(ours, encode_response(&header(Api::Produce, version), &theirs));
        response::<kafka::ProduceResponse>(ours.unwrap(), version);
    }
}

fn fetched(topic: TopicRef, records: &[Bytes]) -> FetchedPartition {
    FetchedPartition {
        topic,
        index: 0,
        error: None,
        high_watermark: Offset(90),
        last_stable_offset: Offset(80),
        log_start_offset: Offset(5),
        aborted: vec![(ProducerId(3), Offset(7))],
        preferred_replica: None,
        leader: None,
        records: records.to_vec(),
    }
}

#[test]
fn a_fetch_response_matches_the_codec() {
    let slices = [61, 20_000, 600, 0, 61, 511, 512].map(|len| Bytes::from(vec![len as u8; len]));
    for (version, read_committed) in Api::Fetch.versions().flat_map(|v| [(v, false), (v, true)]) {
        let session_id = if version >= 7 { 9 } else { 0 };
        let partitions = vec![
            fetched(topic(1, version).0, &[]),
            FetchedPartition::failed(topic(1, version).0, 1, ResponseError::OffsetOutOfRange),
            fetched(topic(2, version).0, &slices),
        ];
        let ours = FetchResponse { error: None, session_id, read_committed, partitions };

        let ours = ours.encode(&header(Api::Fetch, version)).unwrap();

        let blank = PartitionData::default()
            .with_aborted_transactions(read_committed.then(Vec::new))
            .with_records(Some(Bytes::new()));
        let failed =
            blank.clone().with_partition_index(1).with_error_code(1).with_high_watermark(-1);
        let aborted = kafka::fetch_response::AbortedTransaction::default();
        let aborted = vec![aborted.with_producer_id(3.into()).with_first_offset(7)];
        let blank = blank.with_aborted_transactions(read_committed.then_some(aborted));
        let empty =
            blank.with_high_watermark(90).with_last_stable_offset(80).with_log_start_offset(5);
        let full = empty.clone().with_records(Some(slices.concat().into()));
        let topics = [(1, vec![empty, failed]), (2, vec![full])].map(|(number, list)| {
            let (_, name, id) = topic(number, version);
            let topic = FetchableTopicResponse::default().with_topic(name).with_topic_id(id);
            topic.with_partitions(list)
        });
        let theirs = kafka::FetchResponse::default().with_session_id(session_id);
        let theirs = theirs.with_responses(topics.into());
        assert_eq!(ours.concat(), encode_response(&header(Api::Fetch, version), &theirs).unwrap());
        assert!(ours.iter().all(|slice| !slice.is_empty()));
        response::<kafka::FetchResponse>(ours.concat().into(), version);
    }
}

#[test]
fn a_fetch_response_shares_large_slices_and_joins_small_ones() {
    let slices = [61, 4096, 61, 100].map(|len| Bytes::from(vec![1; len]));
    let partitions = vec![fetched(topic(1, 12).0, &slices)];

    let frame = FetchResponse { partitions, ..Default::default() }.encode(&header(Api::Fetch, 12));

    let frame = frame.unwrap();
    assert_eq!(frame.len(), 3);
    assert_eq!(frame[1].as_ptr_range(), slices[1].as_ptr_range());
}

#[test]
fn a_fetch_response_that_cannot_be_framed_is_an_error() {
    let encode = |partition, version| {
        let partitions = vec![partition];
        FetchResponse { partitions, ..Default::default() }.encode(&header(Api::Fetch, version))
    };
    let two_gibibytes = vec![Bytes::from(vec![0; 1 << 20]); 2048];

    assert!(encode(fetched(topic(1, 12).0, &two_gibibytes), 12).is_err());
    assert!(encode(fetched(topic(1, 12).0, &[]), 13).is_err());
}

fn new_leader() -> Option<Box<Leader>> {
    let endpoint = Endpoint { id: 2.into(), host: "b".into(), port: 9092, rack: Some("r".into()) };
    Some(Box::new(Leader { endpoint, epoch: crate::base::types::LeaderEpoch(7) }))
}

#[test]
fn a_produce_response_lists_bad_records_and_names_the_new_leader() {
    for version in Api::Produce.versions() {
        let code = ResponseError::KafkaStorageError;
        let mut refused = ProducedPartition::refused(topic(1, version).0, 1, code, None);
        refused.bad_records = [(3, crate::base::record::Fault::NoKey)].into();
        refused.leader = new_leader();

        let frame = encode_produce_response(&header(Api::Produce, version), &[refused]).unwrap();

        let read = response::<kafka::ProduceResponse>(frame, version);
        let partition = &read.responses[0].partition_responses[0];
        let bad = Vec::from_iter(partition.record_errors.iter().map(|it| it.batch_index));
        assert_eq!(bad, if version >= 8 { vec![3] } else { vec![] });
        assert_eq!(partition.error_code, if version >= 4 { 56 } else { 6 });
        assert_eq!(partition.current_leader.leader_epoch, if version >= 10 { 7 } else { -1 });
        let nodes = Vec::from_iter(read.node_endpoints.iter().map(|it| (it.node_id.0, it.port)));
        assert_eq!(nodes, if version >= 10 { vec![(2, 9092)] } else { vec![] });
    }
}

#[test]
fn a_fetch_response_has_the_codes_and_the_leader_that_its_version_knows() {
    for version in Api::Fetch.versions() {
        let code = ResponseError::KafkaStorageError;
        let failed = FetchedPartition::failed(topic(1, version).0, 1, code);
        let partitions = vec![FetchedPartition { leader: new_leader(), ..failed }];

        let frame =
            FetchResponse { partitions, ..Default::default() }.encode(&header(Api::Fetch, version));

        let read = response::<kafka::FetchResponse>(frame.unwrap().concat().into(), version);
        let partition = &read.responses[0].partitions[0];
        assert_eq!(partition.error_code, if version >= 6 { 56 } else { 6 });
        assert_eq!(partition.current_leader.leader_id.0, if version >= 16 { 2 } else { -1 });
        assert_eq!(read.node_endpoints.len(), usize::from(version >= 16));
    }
}
