//! Every API that the broker advertises refuses a caller who has not logged in, and one who has no
//! ACL. An API that is added fails here until it has a line that shows this.

use kafka_protocol::messages::*;
use kafka_protocol::protocol::Request;

use crate::support::admin::{self, SET};
use crate::support::requests::{self, LATEST, text};
use crate::support::transactions::{Generation, Transactor};
use crate::support::{Batch, Broker, Serve, Topic, groups};

const TOPIC: i16 = 29;
const GROUP: i16 = 30;
const CLUSTER: i16 = 31;
const ALREADY_LOGGED_IN: i16 = 34;
const TRANSACTION: i16 = 53;

struct Probe<'a> {
    broker: &'a Broker,
    version: i16,
}

impl Probe<'_> {
    /// What a user without ACLs is answered, as text.
    fn answer<R: Request<Response: std::fmt::Debug>>(&self, request: &R) -> String {
        let version = self.version.min(R::VERSIONS.max);
        let (api, mut anonymous) = (ApiKey::try_from(R::KEY).unwrap(), self.broker.connect());
        if ![ApiKey::ApiVersions, ApiKey::SaslHandshake].contains(&api) {
            anonymous.send(version, request);
            assert!(anonymous.closes_without_reply(), "{api:?} is answered before a login");
        }
        format!("{:?}", self.broker.connect_as("ada").call(version, request))
    }

    fn refuses<R: Request<Response: std::fmt::Debug>>(&self, code: i16, request: R) {
        let answer = self.answer(&request);
        assert!(answer.contains(&format!("error_code: {code},")), "{answer}");
    }

    /// For those that leave out what the caller may not see.
    fn hides<R: Request<Response: std::fmt::Debug>>(&self, secret: &str, request: R) {
        let whole = format!("{:?}", self.broker.connect_as("admin").call(self.version, &request));
        assert!(whole.contains(secret) && !self.answer(&request).contains(secret), "{whole}");
    }
}

fn one<T: Default>(fill: impl FnOnce(T) -> T) -> Vec<T> {
    vec![fill(T::default())]
}

#[test]
fn every_advertised_api_refuses_the_anonymous_and_the_unauthorized() {
    let broker = Serve::new().guarded().set(&["group.initial.rebalance.delay.ms=0"]).start();
    let mut admin = broker.connect_as("admin");
    let (topic, group) = (admin.create_topic(1), admin.new_group());
    admin.commit(8, &groups::commit(&group, &topic, &[(0, 0, "")]));
    Transactor::named(&mut admin, "payroll", Generation::Second, 60_000);

    for api in admin.call(0, &ApiVersionsRequest::default()).api_keys {
        let probe = Probe { broker: &broker, version: api.max_version };
        try_api(&probe, ApiKey::try_from(api.api_key).unwrap(), &topic, &group);
    }

    assert_eq!(admin.end_offset(&topic, 0), 0);
    assert_eq!(admin.committed(&group), [(0, 0)]);
}

fn try_api(it: &Probe, api: ApiKey, topic: &Topic, group: &GroupId) {
    let (name, id, group) = (topic.wire_name(), TransactionalId(text("payroll")), group.clone());
    match api {
        ApiKey::Produce => {
            it.refuses(TOPIC, requests::produce(topic, [(0, Batch::of(["a"]).encode())]))
        }
        ApiKey::Fetch => it.refuses(TOPIC, requests::fetch(topic, [(0, 0)])),
        ApiKey::ListOffsets => it.refuses(TOPIC, requests::list_offsets(topic, [(0, LATEST)])),
        ApiKey::Metadata => {
            it.refuses(TOPIC, requests::metadata(&[&topic.name]));
            it.refuses(
                TOPIC,
                requests::metadata(&["missing"]).with_allow_auto_topic_creation(true),
            );
            it.hides(&topic.name, MetadataRequest::default().with_topics(None));
        }
        ApiKey::DescribeTopicPartitions => {
            let request = DescribeTopicPartitionsRequest::default();
            it.hides(&topic.name, request.clone());
            it.refuses(
                TOPIC,
                request.with_topics(one(|it: describe_topic_partitions_request::TopicRequest| {
                    it.with_name(name)
                })),
            );
        }
        ApiKey::OffsetForLeaderEpoch => it.refuses(
            TOPIC,
            OffsetForLeaderEpochRequest::default().with_topics(one(
                |it: offset_for_leader_epoch_request::OffsetForLeaderTopic| {
                    it.with_topic(name).with_partitions(one(|it| it))
                },
            )),
        ),
        ApiKey::CreateTopics => {
            it.refuses(TOPIC, requests::create_topics([requests::new_topic("new", 1, &[])]))
        }
        ApiKey::DeleteTopics => it.refuses(
            TOPIC,
            DeleteTopicsRequest::default().with_topics(one(
                |it: delete_topics_request::DeleteTopicState| it.with_name(Some(name)),
            )),
        ),
        ApiKey::DeleteRecords => it.refuses(TOPIC, admin::delete_records(topic, 0, 0)),
        ApiKey::CreatePartitions => it.refuses(TOPIC, admin::create_partitions(&topic.name, 2)),
        ApiKey::DescribeConfigs => {
            it.refuses(TOPIC, admin::describe_configs(topic.resource()));
            it.refuses(CLUSTER, admin::describe_configs((admin::BROKER, "1")));
            it.refuses(GROUP, admin::describe_configs((admin::GROUP, &group)));
        }
        ApiKey::AlterConfigs => it.refuses(TOPIC, admin::alter_configs(topic.resource(), &[])),
        ApiKey::IncrementalAlterConfigs => it.refuses(
            CLUSTER,
            admin::edit_configs((admin::BROKER, ""), &[("log.retention.ms", SET, "1")]),
        ),
        ApiKey::DescribeProducers => it.refuses(
            TOPIC,
            DescribeProducersRequest::default().with_topics(one(
                |it: describe_producers_request::TopicRequest| {
                    it.with_name(name).with_partition_indexes(vec![0])
                },
            )),
        ),

        ApiKey::FindCoordinator => {
            let request = FindCoordinatorRequest::default().with_coordinator_keys(vec![group.0]);
            it.refuses(GROUP, request.clone());
            it.refuses(TRANSACTION, request.with_key_type(1));
        }
        ApiKey::OffsetCommit => it.refuses(GROUP, groups::commit(&group, topic, &[(0, 5, "")])),
        ApiKey::OffsetFetch => it.refuses(
            GROUP,
            OffsetFetchRequest::default().with_groups(one(
                |it: offset_fetch_request::OffsetFetchRequestGroup| it.with_group_id(group),
            )),
        ),
        ApiKey::OffsetDelete => {
            it.refuses(GROUP, OffsetDeleteRequest::default().with_group_id(group))
        }
        ApiKey::JoinGroup => it.refuses(GROUP, groups::join(&group)),
        ApiKey::SyncGroup => it.refuses(
            GROUP,
            SyncGroupRequest::default()
                .with_group_id(group)
                .with_protocol_type(Some(text("a")))
                .with_protocol_name(Some(text("b"))),
        ),
        ApiKey::Heartbeat => it.refuses(GROUP, HeartbeatRequest::default().with_group_id(group)),
        ApiKey::LeaveGroup => it.refuses(GROUP, LeaveGroupRequest::default().with_group_id(group)),
        ApiKey::DescribeGroups => {
            it.refuses(GROUP, DescribeGroupsRequest::default().with_groups(vec![group]))
        }
        ApiKey::DeleteGroups => {
            it.refuses(GROUP, DeleteGroupsRequest::default().with_groups_names(vec![group]))
        }
        ApiKey::ListGroups => it.hides(&group, ListGroupsRequest::default()),
        ApiKey::ConsumerGroupHeartbeat => {
            it.refuses(GROUP, ConsumerGroupHeartbeatRequest::default().with_group_id(group))
        }
        ApiKey::ConsumerGroupDescribe => {
            it.refuses(GROUP, ConsumerGroupDescribeRequest::default().with_group_ids(vec![group]))
        }
        ApiKey::StreamsGroupHeartbeat => {
            it.refuses(GROUP, StreamsGroupHeartbeatRequest::default().with_group_id(group))
        }
        ApiKey::ShareGroupHeartbeat => {
            it.refuses(GROUP, ShareGroupHeartbeatRequest::default().with_group_id(group))
        }
        ApiKey::ShareGroupDescribe => {
            it.refuses(GROUP, ShareGroupDescribeRequest::default().with_group_ids(vec![group]))
        }
        ApiKey::ShareFetch => {
            it.refuses(GROUP, ShareFetchRequest::default().with_group_id(Some(group)))
        }
        ApiKey::ShareAcknowledge => {
            it.refuses(GROUP, ShareAcknowledgeRequest::default().with_group_id(Some(group)))
        }
        ApiKey::AlterShareGroupOffsets => {
            it.refuses(GROUP, AlterShareGroupOffsetsRequest::default().with_group_id(group))
        }
        ApiKey::DeleteShareGroupOffsets => {
            it.refuses(GROUP, DeleteShareGroupOffsetsRequest::default().with_group_id(group))
        }
        ApiKey::DescribeShareGroupOffsets => {
            use describe_share_group_offsets_request::DescribeShareGroupOffsetsRequestGroup as Group;
            let groups = one(|it: Group| it.with_group_id(group));
            it.refuses(GROUP, DescribeShareGroupOffsetsRequest::default().with_groups(groups))
        }
        ApiKey::StreamsGroupDescribe => {
            it.refuses(GROUP, StreamsGroupDescribeRequest::default().with_group_ids(vec![group]))
        }

        ApiKey::InitProducerId => {
            it.refuses(CLUSTER, requests::init_producer_id());
            it.refuses(TRANSACTION, requests::init_producer_id().with_transactional_id(Some(id)));
        }
        ApiKey::AddPartitionsToTxn => it.refuses(
            TRANSACTION,
            AddPartitionsToTxnRequest::default()
                .with_v3_and_below_transactional_id(id)
                .with_v3_and_below_topics(one(
                    |it: add_partitions_to_txn_request::AddPartitionsToTxnTopic| {
                        it.with_name(name).with_partitions(vec![0])
                    },
                )),
        ),
        ApiKey::AddOffsetsToTxn => {
            it.refuses(TRANSACTION, AddOffsetsToTxnRequest::default().with_transactional_id(id))
        }
        ApiKey::EndTxn => {
            it.refuses(TRANSACTION, EndTxnRequest::default().with_transactional_id(id))
        }
        ApiKey::TxnOffsetCommit => it.refuses(
            TRANSACTION,
            TxnOffsetCommitRequest::default().with_transactional_id(id).with_topics(one(
                |it: txn_offset_commit_request::TxnOffsetCommitRequestTopic| {
                    it.with_partitions(one(|it| it))
                },
            )),
        ),
        ApiKey::WriteTxnMarkers => it.refuses(
            CLUSTER,
            WriteTxnMarkersRequest::default().with_markers(one(
                |it: write_txn_markers_request::WritableTxnMarker| {
                    it.with_topics(one(|it: write_txn_markers_request::WritableTxnMarkerTopic| {
                        it.with_name(name).with_partition_indexes(vec![0])
                    }))
                },
            )),
        ),
        ApiKey::DescribeTransactions => it.refuses(
            TRANSACTION,
            DescribeTransactionsRequest::default().with_transactional_ids(vec![id]),
        ),
        ApiKey::ListTransactions => it.hides(&id, ListTransactionsRequest::default()),

        ApiKey::DescribeLogDirs => it.refuses(CLUSTER, DescribeLogDirsRequest::default()),
        ApiKey::AlterReplicaLogDirs => it.refuses(CLUSTER, admin::move_to_dir(topic, 0, "/")),
        ApiKey::DescribeQuorum => it.refuses(CLUSTER, DescribeQuorumRequest::default()),
        ApiKey::UpdateFeatures => it.refuses(CLUSTER, UpdateFeaturesRequest::default()),
        ApiKey::ElectLeaders => it.refuses(CLUSTER, ElectLeadersRequest::default()),
        ApiKey::AlterPartitionReassignments => {
            it.refuses(CLUSTER, AlterPartitionReassignmentsRequest::default())
        }
        ApiKey::ListPartitionReassignments => {
            it.refuses(CLUSTER, ListPartitionReassignmentsRequest::default())
        }
        ApiKey::ListConfigResources => it.refuses(CLUSTER, ListConfigResourcesRequest::default()),
        ApiKey::DescribeAcls => it.refuses(CLUSTER, DescribeAclsRequest::default()),
        ApiKey::CreateAcls => {
            it.refuses(CLUSTER, CreateAclsRequest::default().with_creations(one(|it| it)))
        }
        ApiKey::DeleteAcls => {
            it.refuses(CLUSTER, DeleteAclsRequest::default().with_filters(one(|it| it)))
        }
        ApiKey::DescribeClientQuotas => it.refuses(CLUSTER, DescribeClientQuotasRequest::default()),
        ApiKey::AlterClientQuotas => {
            it.refuses(CLUSTER, AlterClientQuotasRequest::default().with_entries(one(|it| it)))
        }
        ApiKey::DescribeUserScramCredentials => {
            it.refuses(CLUSTER, DescribeUserScramCredentialsRequest::default())
        }
        ApiKey::AlterUserScramCredentials => it.refuses(
            CLUSTER,
            AlterUserScramCredentialsRequest::default().with_deletions(one(|it| it)),
        ),

        // As in Kafka, any user may learn the brokers' addresses and the APIs, and nothing more.
        ApiKey::DescribeCluster => it.hides(
            "operations: 8096",
            DescribeClusterRequest::default().with_include_cluster_authorized_operations(true),
        ),
        ApiKey::ApiVersions => it.refuses(0, ApiVersionsRequest::default()),
        ApiKey::SaslHandshake => it.refuses(ALREADY_LOGGED_IN, SaslHandshakeRequest::default()),
        ApiKey::SaslAuthenticate => {
            it.refuses(ALREADY_LOGGED_IN, SaslAuthenticateRequest::default())
        }
        other => panic!("{other:?} is advertised; show here that it checks ACLs"),
    }
}
