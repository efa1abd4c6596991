//! A request of each API for transactions, with something in each of its arrays.

use kafka::add_partitions_to_txn_request::AddPartitionsToTxnTopic;
use kafka::describe_producers_request::TopicRequest;
use kafka::txn_offset_commit_request::TxnOffsetCommitRequestTopic;
use kafka::write_txn_markers_request::{WritableTxnMarker, WritableTxnMarkerTopic};

use super::*;

pub fn sample(api: Api, version: i16) -> Option<Vec<u8>> {
    let (id, indexes) = (kafka::TransactionalId("copier".into()), vec![1, 1000]);
    Some(match api {
        Api::AddPartitionsToTxn => {
            let topics = vec![AddPartitionsToTxnTopic::default().with_partitions(indexes); 2];
            encoded(
                &kafka::AddPartitionsToTxnRequest::default().with_v3_and_below_topics(topics),
                version,
            )
        }
        Api::AddOffsetsToTxn => {
            encoded(&kafka::AddOffsetsToTxnRequest::default().with_transactional_id(id), version)
        }
        Api::EndTxn => encoded(&kafka::EndTxnRequest::default().with_transactional_id(id), version),
        Api::TxnOffsetCommit => {
            let topic =
                TxnOffsetCommitRequestTopic::default().with_partitions(vec![<_>::default()]);
            encoded(&kafka::TxnOffsetCommitRequest::default().with_topics(vec![topic; 2]), version)
        }
        Api::WriteTxnMarkers => {
            let topic = WritableTxnMarkerTopic::default().with_partition_indexes(indexes);
            let marker = WritableTxnMarker::default().with_topics(vec![topic]);
            encoded(
                &kafka::WriteTxnMarkersRequest::default().with_markers(vec![marker; 2]),
                version,
            )
        }
        Api::DescribeProducers => {
            let topic = TopicRequest::default().with_partition_indexes(indexes);
            encoded(&kafka::DescribeProducersRequest::default().with_topics(vec![topic]), version)
        }
        Api::DescribeTransactions => encoded(
            &kafka::DescribeTransactionsRequest::default().with_transactional_ids(vec![id; 2]),
            version,
        ),
        Api::ListTransactions => {
            let list = kafka::ListTransactionsRequest::default()
                .with_state_filters(vec!["Ongoing".into()]);
            encoded(&list.with_producer_id_filters(vec![1000.into()]), version)
        }
        _ => return None,
    })
}
