//! Bodies of the administrative requests, with something in each of their arrays.

use kafka_protocol::messages::*;

use super::{Api, encoded};

/// A message with these fields, and the defaults of the others.
macro_rules! with {
    ($type:ty { $($field:ident: $value:expr),* }) => {{
        let mut message = <$type>::default();
        $(message.$field = $value;)*
        message
    }};
}

pub fn sample(api: Api, version: i16) -> Vec<u8> {
    macro_rules! body {
        ($($message:tt)*) => { encoded(&with!($($message)*), version) };
    }
    let name = TopicName("events".into());
    match api {
        Api::DeleteTopics if version < 6 => body!(DeleteTopicsRequest { topic_names: vec![name] }),
        Api::DeleteTopics => body!(DeleteTopicsRequest { topics: vec![Default::default(); 2] }),
        Api::DeleteRecords => {
            let topic = with!(delete_records_request::DeleteRecordsTopic { partitions: one() });
            body!(DeleteRecordsRequest { topics: vec![topic], timeout_ms: i32::MAX })
        }
        Api::OffsetForLeaderEpoch => {
            use offset_for_leader_epoch_request::OffsetForLeaderTopic;
            let topic = with!(OffsetForLeaderTopic { partitions: one() });
            body!(OffsetForLeaderEpochRequest { topics: vec![topic] })
        }
        Api::DescribeConfigs => {
            use describe_configs_request::DescribeConfigsResource;
            let resource = with!(DescribeConfigsResource { configuration_keys: Some(one()) });
            body!(DescribeConfigsRequest { resources: vec![resource] })
        }
        Api::AlterConfigs => {
            let resource = with!(alter_configs_request::AlterConfigsResource { configs: one() });
            body!(AlterConfigsRequest { resources: vec![resource] })
        }
        Api::IncrementalAlterConfigs => {
            use incremental_alter_configs_request::AlterConfigsResource;
            let resource = with!(AlterConfigsResource { configs: one() });
            body!(IncrementalAlterConfigsRequest { resources: vec![resource] })
        }
        Api::DescribeLogDirs => {
            use describe_log_dirs_request::DescribableLogDirTopic;
            let topic = with!(DescribableLogDirTopic { partitions: vec![0, 1000] });
            body!(DescribeLogDirsRequest { topics: Some(vec![topic]) })
        }
        Api::CreatePartitions => {
            use create_partitions_request::CreatePartitionsTopic;
            let topic = with!(CreatePartitionsTopic { count: 1000, assignments: Some(one()) });
            body!(CreatePartitionsRequest { topics: vec![topic] })
        }
        Api::ElectLeaders => {
            let topic = with!(elect_leaders_request::TopicPartitions { partitions: vec![0, 1000] });
            body!(ElectLeadersRequest { topic_partitions: Some(vec![topic]) })
        }
        Api::AlterPartitionReassignments => {
            use alter_partition_reassignments_request::{ReassignablePartition, ReassignableTopic};
            let partition = with!(ReassignablePartition { replicas: Some(one()) });
            let topic = with!(ReassignableTopic { partitions: vec![partition] });
            body!(AlterPartitionReassignmentsRequest { topics: vec![topic] })
        }
        Api::ListPartitionReassignments => {
            body!(ListPartitionReassignmentsRequest { topics: Some(one()) })
        }
        Api::DescribeCluster => encoded(&DescribeClusterRequest::default(), version),
        Api::ListConfigResources => {
            body!(ListConfigResourcesRequest { resource_types: vec![2; version as usize] })
        }
        Api::DescribeTopicPartitions => {
            body!(DescribeTopicPartitionsRequest {
                topics: one(),
                cursor: Some(Default::default())
            })
        }
        _ => unreachable!("{api:?} is not administrative"),
    }
}

fn one<T: Default>() -> Vec<T> {
    vec![T::default()]
}
