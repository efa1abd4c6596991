//! Where each response has its error codes, so that they can be counted.

use kafka_protocol::messages::*;

pub trait ErrorCodes {
    /// Visits every code, including those of success.
    fn each_code(&self, visit: impl FnMut(i16));
}

/// Follows a path through the lists of a message.
macro_rules! walk {
    ($visit:ident, $from:expr, $code:ident) => {
        $visit($from.$code)
    };
    ($visit:ident, $from:expr, $list:ident $($rest:ident)+) => {
        for it in $from.$list.elements() {
            walk!($visit, it, $($rest)+);
        }
    };
}

trait List<T> {
    fn elements(&self) -> &[T];
}

impl<T> List<T> for Vec<T> {
    fn elements(&self) -> &[T] {
        self
    }
}

impl<T> List<T> for Option<Vec<T>> {
    fn elements(&self) -> &[T] {
        self.as_deref().unwrap_or_default()
    }
}

macro_rules! error_codes {
    ($($response:ident: $($($field:ident).+),+;)*) => {$(
        impl ErrorCodes for $response {
            fn each_code(&self, mut visit: impl FnMut(i16)) {
                $(walk!(visit, self, $($field)+);)+
            }
        }
    )*};
}

error_codes! {
    ListOffsetsResponse: topics.partitions.error_code;
    MetadataResponse: topics.error_code, topics.partitions.error_code, error_code;
    OffsetCommitResponse: topics.partitions.error_code;
    OffsetFetchResponse: topics.partitions.error_code, error_code,
        groups.topics.partitions.error_code, groups.error_code;
    FindCoordinatorResponse: error_code, coordinators.error_code;
    JoinGroupResponse: error_code;
    HeartbeatResponse: error_code;
    LeaveGroupResponse: error_code, members.error_code;
    SyncGroupResponse: error_code;
    DescribeGroupsResponse: groups.error_code;
    ListGroupsResponse: error_code;
    CreateTopicsResponse: topics.error_code;
    InitProducerIdResponse: error_code;
    DeleteGroupsResponse: results.error_code;
    OffsetDeleteResponse: error_code, topics.partitions.error_code;
    DeleteTopicsResponse: responses.error_code;
    DeleteRecordsResponse: topics.partitions.error_code;
    OffsetForLeaderEpochResponse: topics.partitions.error_code;
    DescribeConfigsResponse: results.error_code;
    AlterConfigsResponse: responses.error_code;
    DescribeLogDirsResponse: error_code, results.error_code;
    AlterReplicaLogDirsResponse: results.partitions.error_code;
    CreatePartitionsResponse: results.error_code;
    IncrementalAlterConfigsResponse: responses.error_code;
    ElectLeadersResponse: error_code, replica_election_results.partition_result.error_code;
    AlterPartitionReassignmentsResponse: error_code, responses.partitions.error_code;
    ListPartitionReassignmentsResponse: error_code;
    DescribeClusterResponse: error_code;
    DescribeQuorumResponse: error_code, topics.partitions.error_code;
    UpdateFeaturesResponse: error_code, results.error_code;
    ListConfigResourcesResponse: error_code;
    DescribeTopicPartitionsResponse: topics.error_code, topics.partitions.error_code;
    ConsumerGroupHeartbeatResponse: error_code;
    ConsumerGroupDescribeResponse: groups.error_code;
    StreamsGroupHeartbeatResponse: error_code;
    StreamsGroupDescribeResponse: groups.error_code;
    ShareGroupHeartbeatResponse: error_code;
    ShareGroupDescribeResponse: groups.error_code;
    DescribeShareGroupOffsetsResponse: groups.topics.partitions.error_code, groups.error_code;
    AlterShareGroupOffsetsResponse: error_code, responses.partitions.error_code;
    DeleteShareGroupOffsetsResponse: error_code, responses.error_code;
    AddPartitionsToTxnResponse: error_code,
        results_by_topic_v3_and_below.results_by_partition.partition_error_code;
    AddOffsetsToTxnResponse: error_code;
    EndTxnResponse: error_code;
    WriteTxnMarkersResponse: markers.topics.partitions.error_code;
    TxnOffsetCommitResponse: topics.partitions.error_code;
    DescribeProducersResponse: topics.partitions.error_code;
    DescribeTransactionsResponse: transaction_states.error_code;
    ListTransactionsResponse: error_code;
    DescribeAclsResponse: error_code;
    CreateAclsResponse: results.error_code;
    DeleteAclsResponse: filter_results.error_code, filter_results.matching_acls.error_code;
    DescribeClientQuotasResponse: error_code;
    AlterClientQuotasResponse: entries.error_code;
    DescribeUserScramCredentialsResponse: error_code, results.error_code;
    AlterUserScramCredentialsResponse: results.error_code;
}
