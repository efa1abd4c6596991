//! The APIs that the broker serves, and their versions.

use std::ops::RangeInclusive;

/// Defines [`Api`] and its table. A row is `name = key, versions served, first flexible version`.
macro_rules! apis {
    ($($api:ident = $key:literal, $versions:expr, $flexible:expr;)*) => {
        /// A kind of request. Its value is its key on the wire.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[allow(clippy::enum_variant_names, reason = "the names are those of the protocol")]
        pub enum Api {
            $($api = $key,)*
        }

        static TABLE: &[(Api, RangeInclusive<i16>, i16)] =
            &[$((Api::$api, $versions, $flexible)),*];
    };
}

apis! {
    Produce = 0, 3..=13, 9;
    Fetch = 1, 4..=18, 12;
    ListOffsets = 2, 1..=11, 6;
    Metadata = 3, 0..=13, 9;
    OffsetCommit = 8, 2..=10, 8;
    OffsetFetch = 9, 1..=10, 6;
    FindCoordinator = 10, 0..=6, 3;
    JoinGroup = 11, 0..=9, 6;
    Heartbeat = 12, 0..=4, 4;
    LeaveGroup = 13, 0..=5, 4;
    SyncGroup = 14, 0..=5, 4;
    DescribeGroups = 15, 0..=6, 5;
    ListGroups = 16, 0..=5, 3;
    ApiVersions = 18, 0..=5, 3;
    CreateTopics = 19, 2..=7, 5;
    InitProducerId = 22, 0..=5, 2;
    DeleteGroups = 42, 0..=3, 2;
    OffsetDelete = 47, 0..=0, i16::MAX;
    DeleteTopics = 20, 1..=6, 4;
    DeleteRecords = 21, 0..=2, 2;
    OffsetForLeaderEpoch = 23, 2..=4, 4;
    DescribeConfigs = 32, 1..=4, 4;
    AlterConfigs = 33, 0..=2, 2;
    DescribeLogDirs = 35, 1..=5, 2;
    AlterReplicaLogDirs = 34, 1..=2, 2;
    CreatePartitions = 37, 0..=3, 2;
    IncrementalAlterConfigs = 44, 0..=1, 1;
    ElectLeaders = 43, 0..=2, 2;
    AlterPartitionReassignments = 45, 0..=1, 0;
    ListPartitionReassignments = 46, 0..=0, 0;
    DescribeCluster = 60, 0..=2, 0;
    DescribeQuorum = 55, 0..=2, 0;
    UpdateFeatures = 57, 0..=2, 0;
    ListConfigResources = 74, 0..=1, 0;
    DescribeTopicPartitions = 75, 0..=0, 0;
    ConsumerGroupHeartbeat = 68, 0..=1, 0;
    ConsumerGroupDescribe = 69, 0..=1, 0;
    StreamsGroupHeartbeat = 88, 0..=1, 0;
    StreamsGroupDescribe = 89, 0..=1, 0;
    ShareGroupHeartbeat = 76, 1..=1, 0;
    ShareGroupDescribe = 77, 1..=1, 0;
    ShareFetch = 78, 1..=2, 0;
    ShareAcknowledge = 79, 1..=2, 0;
    DescribeShareGroupOffsets = 90, 0..=1, 0;
    AlterShareGroupOffsets = 91, 0..=0, 0;
    DeleteShareGroupOffsets = 92, 0..=0, 0;
    AddPartitionsToTxn = 24, 0..=3, 3;
    AddOffsetsToTxn = 25, 0..=4, 3;
    EndTxn = 26, 0..=5, 3;
    WriteTxnMarkers = 27, 1..=1, 1;
    TxnOffsetCommit = 28, 0..=6, 3;
    DescribeProducers = 61, 0..=0, 0;
    DescribeTransactions = 65, 0..=0, 0;
    ListTransactions = 66, 0..=2, 0;
    SaslHandshake = 17, 0..=1, i16::MAX;
    SaslAuthenticate = 36, 0..=2, 2;
    DescribeAcls = 29, 1..=3, 2;
    CreateAcls = 30, 1..=3, 2;
    DeleteAcls = 31, 1..=3, 2;
    DescribeClientQuotas = 48, 0..=1, 1;
    AlterClientQuotas = 49, 0..=1, 1;
    DescribeUserScramCredentials = 50, 0..=0, 0;
    AlterUserScramCredentials = 51, 0..=0, 0;
    // corelog's own, for its commands.
    Admin = 32000, 0..=0, i16::MAX;
}

impl Api {
    pub fn all() -> impl Iterator<Item = Api> {
        TABLE.iter().map(|row| row.0)
    }

    /// Those that Kafka has too. ApiVersions lists no others.
    pub fn standard() -> impl Iterator<Item = Api> {
        Api::all().filter(|&api| api != Api::Admin)
    }

    pub fn from_key(key: i16) -> Option<Api> {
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

    fn row(self) -> &'static (Api, RangeInclusive<i16>, i16) {
        TABLE.iter().find(|row| row.0 == self).expect("every API is in the table")
    }
}
