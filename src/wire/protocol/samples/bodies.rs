//! The body of a request of each API.

use bytes::Bytes;
use kafka_protocol::messages::*;
use kafka_protocol::protocol::Encodable;
use uuid::Uuid;

use crate::base::types::TopicId;
use crate::wire::protocol::{Api, ProtocolError, Request, TopicRef};

/// A message with these fields, and the defaults of the others.
macro_rules! with {
    ($type:ty { $($field:ident: $value:expr),* }) => {{
        let mut message = <$type>::default();
        $(message.$field = $value;)*
        message
    }};
}

/// The same, as a [`Body`].
macro_rules! body {
    ($($message:tt)*) => { Box::new(with!($($message)*)) };
}

/// A request's body, of any API.
pub(super) trait Body {
    fn to_bytes(&self, version: i16) -> Vec<u8>;

    /// Decodes `request` as a body of this type, and encodes it again.
    fn recode(&self, request: &Request) -> Result<Vec<u8>, ProtocolError>;
}

impl<T: kafka_protocol::protocol::Request> Body for T {
    fn to_bytes(&self, version: i16) -> Vec<u8> {
        encoded(self, version)
    }

    fn recode(&self, request: &Request) -> Result<Vec<u8>, ProtocolError> {
        Ok(encoded(&request.decode::<T>()?, request.header.version))
    }
}

/// A body with something in each of its arrays, and with numbers too large to be lengths.
pub(super) fn body(api: Api, version: i16) -> Box<dyn Body> {
    let (name, indexes) = (TopicName("events".into()), vec![1, 1000]);
    let (groups, id) = (vec![GroupId("readers".into()); 2], TransactionalId("copier".into()));
    match api {
        Api::Produce => Box::new(produce_request(version)),
        Api::Fetch => {
            use fetch_request::{FetchPartition, FetchTopic, ForgottenTopic};
            let partition = with!(FetchPartition { partition_max_bytes: 1 << 20 });
            let topic = with!(FetchTopic { topic: name, partitions: vec![partition; 2] });
            let forgotten = with!(ForgottenTopic { partitions: indexes });
            body!(FetchRequest {
                max_bytes: i32::MAX,
                topics: vec![topic; 2],
                forgotten_topics_data: vec![forgotten; usize::from(version >= 7)],
                unknown_tagged_fields: [(10_000, "tag".into())].into()
            })
        }
        Api::ListOffsets => {
            use list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
            let partition = with!(ListOffsetsPartition { timestamp: -2 });
            let topic = with!(ListOffsetsTopic { name: name, partitions: vec![partition; 2] });
            body!(ListOffsetsRequest { topics: vec![topic] })
        }
        Api::Metadata => Box::new(metadata(3)),
        Api::FindCoordinator if version < 4 => body!(FindCoordinatorRequest { key: name.0 }),
        Api::FindCoordinator => body!(FindCoordinatorRequest { coordinator_keys: vec![name.0; 2] }),
        Api::ApiVersions => body!(ApiVersionsRequest { client_software_name: name.0 }),
        Api::InitProducerId => body!(InitProducerIdRequest { transaction_timeout_ms: 60_000 }),

        Api::CreateTopics => {
            use create_topics_request::*;
            let replicas = with!(CreatableReplicaAssignment { broker_ids: vec![1.into(); 2] });
            let config = with!(CreatableTopicConfig { name: "retention.ms".into() });
            let topic = with!(CreatableTopic { name: name, num_partitions: 1000 });
            let topic = topic.with_assignments(vec![replicas]).with_configs(vec![config]);
            body!(CreateTopicsRequest { topics: vec![topic] })
        }
        Api::DeleteTopics if version < 6 => body!(DeleteTopicsRequest { topic_names: vec![name] }),
        Api::DeleteTopics => body!(DeleteTopicsRequest { topics: two() }),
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
        Api::DescribeCluster => Box::new(DescribeClusterRequest::default()),
        Api::ListConfigResources => {
            body!(ListConfigResourcesRequest { resource_types: vec![2; version as usize] })
        }
        Api::DescribeTopicPartitions => {
            body!(DescribeTopicPartitionsRequest {
                topics: one(),
                cursor: Some(Default::default())
            })
        }

        Api::OffsetCommit => {
            let topic =
                with!(offset_commit_request::OffsetCommitRequestTopic { partitions: one() });
            body!(OffsetCommitRequest { topics: vec![topic; 2] })
        }
        Api::OffsetFetch if version < 8 => {
            use offset_fetch_request::OffsetFetchRequestTopic;
            let topic = with!(OffsetFetchRequestTopic { partition_indexes: indexes });
            body!(OffsetFetchRequest { topics: Some(vec![topic]) })
        }
        Api::OffsetFetch => {
            use offset_fetch_request::{OffsetFetchRequestGroup, OffsetFetchRequestTopics};
            let topic = with!(OffsetFetchRequestTopics { partition_indexes: indexes });
            let group = with!(OffsetFetchRequestGroup { topics: Some(vec![topic]) });
            body!(OffsetFetchRequest { groups: vec![group; 2] })
        }
        Api::JoinGroup => Box::new(join(2, "metadata".into())),
        Api::SyncGroup => Box::new(sync(2, "assignment".into())),
        Api::Heartbeat => Box::new(HeartbeatRequest::default()),
        Api::LeaveGroup if version < 3 => Box::new(LeaveGroupRequest::default()),
        Api::LeaveGroup => body!(LeaveGroupRequest { members: one() }),
        Api::DescribeGroups => body!(DescribeGroupsRequest { groups: groups }),
        Api::ListGroups if version < 4 => Box::new(ListGroupsRequest::default()),
        Api::ListGroups => body!(ListGroupsRequest { states_filter: vec!["Stable".into()] }),
        Api::DeleteGroups => body!(DeleteGroupsRequest { groups_names: groups }),
        Api::OffsetDelete => {
            let topic =
                with!(offset_delete_request::OffsetDeleteRequestTopic { partitions: one() });
            body!(OffsetDeleteRequest { topics: vec![topic] })
        }
        Api::ConsumerGroupHeartbeat => {
            use consumer_group_heartbeat_request::TopicPartitions;
            body!(ConsumerGroupHeartbeatRequest {
                subscribed_topic_names: Some(two()),
                topic_partitions: Some(vec![with!(TopicPartitions { partitions: indexes }); 2])
            })
        }
        Api::ConsumerGroupDescribe => body!(ConsumerGroupDescribeRequest { group_ids: groups }),
        Api::StreamsGroupHeartbeat => {
            use streams_group_heartbeat_request::{Subtopology, Topology};
            let part =
                with!(Subtopology { state_changelog_topics: two(), copartition_groups: one() });
            let topology = Some(with!(Topology { subtopologies: vec![part; 2] }));
            body!(StreamsGroupHeartbeatRequest { topology: topology, active_tasks: Some(two()) })
        }
        Api::StreamsGroupDescribe => body!(StreamsGroupDescribeRequest { group_ids: groups }),
        Api::ShareGroupHeartbeat => {
            body!(ShareGroupHeartbeatRequest { subscribed_topic_names: Some(two()) })
        }
        Api::ShareGroupDescribe => body!(ShareGroupDescribeRequest { group_ids: groups }),
        Api::ShareFetch => {
            use share_fetch_request::{FetchPartition, FetchTopic};
            let partitions = vec![with!(FetchPartition { acknowledgement_batches: two() })];
            let topics = vec![with!(FetchTopic { partitions: partitions })];
            body!(ShareFetchRequest { topics: topics, forgotten_topics_data: two() })
        }
        Api::ShareAcknowledge => body!(ShareAcknowledgeRequest { topics: two() }),
        Api::DescribeShareGroupOffsets => body!(DescribeShareGroupOffsetsRequest { groups: two() }),
        Api::AlterShareGroupOffsets => body!(AlterShareGroupOffsetsRequest { topics: two() }),
        Api::DeleteShareGroupOffsets => body!(DeleteShareGroupOffsetsRequest { topics: two() }),
        Api::DescribeQuorum => body!(DescribeQuorumRequest { topics: two() }),
        Api::UpdateFeatures => body!(UpdateFeaturesRequest { feature_updates: two() }),
        Api::AlterReplicaLogDirs => body!(AlterReplicaLogDirsRequest { dirs: two() }),

        Api::AddPartitionsToTxn => {
            use add_partitions_to_txn_request::AddPartitionsToTxnTopic;
            let topic = with!(AddPartitionsToTxnTopic { partitions: indexes });
            body!(AddPartitionsToTxnRequest { v3_and_below_topics: vec![topic; 2] })
        }
        Api::AddOffsetsToTxn => body!(AddOffsetsToTxnRequest { transactional_id: id }),
        Api::EndTxn => body!(EndTxnRequest { transactional_id: id }),
        Api::TxnOffsetCommit => {
            use txn_offset_commit_request::TxnOffsetCommitRequestTopic;
            let topic = with!(TxnOffsetCommitRequestTopic { partitions: one() });
            body!(TxnOffsetCommitRequest { topics: vec![topic; 2] })
        }
        Api::WriteTxnMarkers => {
            use write_txn_markers_request::{WritableTxnMarker, WritableTxnMarkerTopic};
            let topic = with!(WritableTxnMarkerTopic { partition_indexes: indexes });
            let marker = with!(WritableTxnMarker { topics: vec![topic] });
            body!(WriteTxnMarkersRequest { markers: vec![marker; 2] })
        }
        Api::DescribeProducers => {
            use describe_producers_request::TopicRequest;
            let topic = with!(TopicRequest { partition_indexes: indexes });
            body!(DescribeProducersRequest { topics: vec![topic] })
        }
        Api::DescribeTransactions => {
            body!(DescribeTransactionsRequest { transactional_ids: vec![id; 2] })
        }
        Api::ListTransactions => body!(ListTransactionsRequest {
            state_filters: vec!["Ongoing".into()],
            producer_id_filters: vec![1000.into()]
        }),

        Api::SaslHandshake => body!(SaslHandshakeRequest { mechanism: "PLAIN".into() }),
        Api::SaslAuthenticate => body!(SaslAuthenticateRequest { auth_bytes: "\0a\0b".into() }),
        Api::DescribeAcls => Box::new(DescribeAclsRequest::default()),
        Api::CreateAcls => body!(CreateAclsRequest { creations: two() }),
        Api::DeleteAcls => body!(DeleteAclsRequest { filters: two() }),
        Api::DescribeClientQuotas => body!(DescribeClientQuotasRequest { components: two() }),
        Api::AlterClientQuotas => {
            let entry = with!(alter_client_quotas_request::EntryData { entity: two(), ops: two() });
            body!(AlterClientQuotasRequest { entries: vec![entry] })
        }
        Api::DescribeUserScramCredentials => {
            body!(DescribeUserScramCredentialsRequest { users: Some(two()) })
        }
        Api::AlterUserScramCredentials => {
            body!(AlterUserScramCredentialsRequest { deletions: two(), upsertions: two() })
        }
        Api::Admin => unreachable!("only Kafka's APIs have samples"),
    }
}

/// Topic `number` as `version` refers to it: in our form, and as the crate's two fields.
pub fn topic(number: u128, version: i16) -> (TopicRef, TopicName, Uuid) {
    if version >= TopicRef::FIRST_VERSION_WITH_IDS {
        let id = Uuid::from_u128(number);
        (TopicRef::Id(TopicId(id)), TopicName::default(), id)
    } else {
        let name = TopicName(format!("topic-{number}").into());
        (TopicRef::Name(name.0.clone()), name, Uuid::nil())
    }
}

/// Two topics with the same three partitions: long, empty and null records.
pub fn produce_request(version: i16) -> ProduceRequest {
    use produce_request::{PartitionProduceData, TopicProduceData};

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
    ProduceRequest::default()
        .with_transactional_id(Some(TransactionalId("txn".into())))
        .with_acks(-1)
        .with_timeout_ms(30_000)
        .with_topic_data(topics.into())
}

pub fn metadata(topics: usize) -> MetadataRequest {
    let topic = with!(metadata_request::MetadataRequestTopic { name: Some(TopicName("t".into())) });
    with!(MetadataRequest { topics: Some(vec![topic; topics]) })
}

pub fn join(count: usize, metadata: Bytes) -> JoinGroupRequest {
    let protocol = with!(join_group_request::JoinGroupRequestProtocol { metadata: metadata });
    with!(JoinGroupRequest { session_timeout_ms: 45_000, protocols: vec![protocol; count] })
}

pub fn sync(count: usize, assignment: Bytes) -> SyncGroupRequest {
    let part = with!(sync_group_request::SyncGroupRequestAssignment { assignment: assignment });
    with!(SyncGroupRequest { assignments: vec![part; count] })
}

pub fn encoded(message: &impl Encodable, version: i16) -> Vec<u8> {
    let mut bytes = Vec::new();
    message.encode(&mut bytes, version).unwrap();
    bytes
}

fn one<T: Default>() -> Vec<T> {
    vec![T::default()]
}

fn two<T: Default + Clone>() -> Vec<T> {
    vec![T::default(); 2]
}
