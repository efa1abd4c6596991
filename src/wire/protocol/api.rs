//! The APIs that the broker serves, and their versions.

use std::ops::RangeInclusive;

/// A kind of request. Its value is its key on the wire.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(clippy::enum_variant_names, reason = "the names are those of the protocol")]
pub enum Api {
    Produce = 0,
    Fetch = 1,
    ListOffsets = 2,
    Metadata = 3,
    OffsetCommit = 8,
    OffsetFetch = 9,
    FindCoordinator = 10,
    JoinGroup = 11,
    Heartbeat = 12,
    LeaveGroup = 13,
    SyncGroup = 14,
    DescribeGroups = 15,
    ListGroups = 16,
    ApiVersions = 18,
    CreateTopics = 19,
    InitProducerId = 22,
    DeleteGroups = 42,
    OffsetDelete = 47,
    DeleteTopics = 20,
    DeleteRecords = 21,
    OffsetForLeaderEpoch = 23,
    DescribeConfigs = 32,
    AlterConfigs = 33,
    DescribeLogDirs = 35,
    CreatePartitions = 37,
    IncrementalAlterConfigs = 44,
    ElectLeaders = 43,
    AlterPartitionReassignments = 45,
    ListPartitionReassignments = 46,
    DescribeCluster = 60,
    ListConfigResources = 74,
    DescribeTopicPartitions = 75,
    ConsumerGroupHeartbeat = 68,
    ConsumerGroupDescribe = 69,
    AddPartitionsToTxn = 24,
    AddOffsetsToTxn = 25,
    EndTxn = 26,
    WriteTxnMarkers = 27,
    TxnOffsetCommit = 28,
    DescribeProducers = 61,
    DescribeTransactions = 65,
    ListTransactions = 66,
    SaslHandshake = 17,
    SaslAuthenticate = 36,
    DescribeAcls = 29,
    CreateAcls = 30,
    DeleteAcls = 31,
    DescribeClientQuotas = 48,
    AlterClientQuotas = 49,
    DescribeUserScramCredentials = 50,
    AlterUserScramCredentials = 51,
    /// corelog's own, for its commands.
    Admin = 32000,
}

/// Each API, the versions served, and its first flexible version.
static TABLE: &[(Api, RangeInclusive<i16>, i16)] = &[
    (Api::Produce, 3..=13, 9),
    (Api::Fetch, 4..=18, 12),
    (Api::ListOffsets, 1..=11, 6),
    (Api::Metadata, 0..=13, 9),
    (Api::OffsetCommit, 2..=9, 8),
    (Api::OffsetFetch, 1..=9, 6),
    (Api::FindCoordinator, 0..=6, 3),
    (Api::JoinGroup, 0..=9, 6),
    (Api::Heartbeat, 0..=4, 4),
    (Api::LeaveGroup, 0..=5, 4),
    (Api::SyncGroup, 0..=5, 4),
    (Api::DescribeGroups, 0..=6, 5),
    (Api::ListGroups, 0..=5, 3),
    (Api::ApiVersions, 0..=4, 3),
    (Api::CreateTopics, 2..=7, 5),
    (Api::InitProducerId, 0..=5, 2),
    (Api::DeleteGroups, 0..=2, 2),
    (Api::OffsetDelete, 0..=0, i16::MAX),
    (Api::DeleteTopics, 1..=6, 4),
    (Api::DeleteRecords, 0..=2, 2),
    (Api::OffsetForLeaderEpoch, 2..=4, 4),
    (Api::DescribeConfigs, 1..=4, 4),
    (Api::AlterConfigs, 0..=2, 2),
    (Api::DescribeLogDirs, 1..=4, 2),
    (Api::CreatePartitions, 0..=3, 2),
    (Api::IncrementalAlterConfigs, 0..=1, 1),
    (Api::ElectLeaders, 0..=2, 2),
    (Api::AlterPartitionReassignments, 0..=1, 0),
    (Api::ListPartitionReassignments, 0..=0, 0),
    (Api::DescribeCluster, 0..=2, 0),
    (Api::ListConfigResources, 0..=1, 0),
    (Api::DescribeTopicPartitions, 0..=0, 0),
    (Api::ConsumerGroupHeartbeat, 0..=1, 0),
    (Api::ConsumerGroupDescribe, 0..=1, 0),
    (Api::AddPartitionsToTxn, 0..=3, 3),
    (Api::AddOffsetsToTxn, 0..=4, 3),
    (Api::EndTxn, 0..=5, 3),
    (Api::WriteTxnMarkers, 1..=1, 1),
    (Api::TxnOffsetCommit, 0..=5, 3),
    (Api::DescribeProducers, 0..=0, 0),
    (Api::DescribeTransactions, 0..=0, 0),
    (Api::ListTransactions, 0..=2, 0),
    (Api::SaslHandshake, 0..=1, i16::MAX),
    (Api::SaslAuthenticate, 0..=2, 2),
    (Api::DescribeAcls, 1..=3, 2),
    (Api::CreateAcls, 1..=3, 2),
    (Api::DeleteAcls, 1..=3, 2),
    (Api::DescribeClientQuotas, 0..=1, 1),
    (Api::AlterClientQuotas, 0..=1, 1),
    (Api::DescribeUserScramCredentials, 0..=0, 0),
    (Api::AlterUserScramCredentials, 0..=0, 0),
    (Api::Admin, 0..=0, i16::MAX),
];

impl Api {
    pub fn all() -> impl Iterator<Item = Api> {
        TABLE.iter().map(|row| row.0)
    }

    /// Those that Kafka has too. ApiVersions lists no others.
    pub fn standard() -> impl Iterator<Item = Api> {
        Api::all().filter(|&api| api != Api::Admin)
    }

    pub(super) fn from_key(key: i16) -> Option<Api> {
        Api::all().find(|&api| api as i16 == key)
    }

    /// The versions that are served.
    pub fn versions(self) -> RangeInclusive<i16> {
        self.row().1.clone()
    }

    /// The versions that ApiVersions lists.
    pub(super) fn advertised_versions(self) -> RangeInclusive<i16> {
        match self {
            // Older librdkafka turns compression off unless it sees version 0.
            Api::Produce => 0..=*self.versions().end(),
            _ => self.versions(),
        }
    }

    /// Whether `version` has compact lengths and tagged fields.
    pub(super) fn is_flexible(self, version: i16) -> bool {
        version >= self.row().2
    }

    /// The version that `kafka-protocol` knows and that has the same layout as `version`.
    pub(super) fn codec_version(self, version: i16) -> i16 {
        match (self, version) {
            // Version 11 only adds a special timestamp, -6, for tiered storage.
            (Api::ListOffsets, 11) => 10,
            _ => version,
        }
    }

    fn row(self) -> &'static (Api, RangeInclusive<i16>, i16) {
        TABLE.iter().find(|row| row.0 == self).expect("every API is in the table")
    }
}
