//! One type for each kind of number, so that they cannot be mixed up.

use std::fmt;
use std::ops::{Add, Sub};

use serde::{Deserialize, Serialize};
use uuid::Uuid;

/// A record's place in its partition. The first record has offset 0. To serde it is an `i64`.
///
/// ```
/// use corelog::Offset;
///
/// assert_eq!(Offset(5) + 3, Offset(8));
/// assert_eq!(Offset(8) - Offset(5), 3);
/// ```
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
#[serde(transparent)]
pub struct Offset(pub i64);

impl Add<i64> for Offset {
    type Output = Offset;

    fn add(self, records: i64) -> Offset {
        Offset(self.0.saturating_add(records))
    }
}

impl Sub for Offset {
    type Output = i64;

    fn sub(self, earlier: Offset) -> i64 {
        self.0.saturating_sub(earlier.0)
    }
}

impl fmt::Display for Offset {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// Milliseconds since the Unix epoch. To serde it is an `i64`.
///
/// ```
/// use corelog::{Record, Timestamp};
///
/// let a_minute_ago = Timestamp(Timestamp::now().0 - 60_000);
/// let record = Record::new("late").with_timestamp(a_minute_ago);
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Timestamp(pub i64);

impl Timestamp {
    /// Kafka's value for a record without a timestamp.
    pub(crate) const NONE: Timestamp = Timestamp(-1);

    /// The milliseconds from `earlier`, which may be any stored value.
    pub(crate) fn since(self, earlier: Timestamp) -> i64 {
        self.0.saturating_sub(earlier.0)
    }

    /// The time by the system's clock.
    pub fn now() -> Timestamp {
        let since_epoch = std::time::UNIX_EPOCH.elapsed().unwrap_or_default();
        Timestamp(since_epoch.as_millis() as i64)
    }
}

/// A byte's place in a segment file.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct FilePosition(pub u64);

impl Add<usize> for FilePosition {
    type Output = FilePosition;

    fn add(self, bytes: usize) -> FilePosition {
        FilePosition(self.0 + bytes as u64)
    }
}

impl Sub for FilePosition {
    type Output = usize;

    /// The bytes from `earlier` up to `self`, or 0 if `earlier` is later.
    fn sub(self, earlier: FilePosition) -> usize {
        self.0.saturating_sub(earlier.0) as usize
    }
}

/// A topic's identity. A new topic of the same name has another.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct TopicId(pub Uuid);

/// A data directory's identity, which does not depend on its path.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct DriveId(pub Uuid);

/// One partition of one topic.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct PartitionId {
    pub topic: TopicId,
    pub index: u32,
}

/// A shard's number, from 0. It is not the id of the CPU that the shard runs on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct ShardId(pub usize);

/// An idempotent producer's identity.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct ProducerId(pub i64);

/// One instance of a producer. A later epoch fences the earlier ones.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Producer {
    pub id: ProducerId,
    pub epoch: i16,
}

/// Counts the changes of a partition's leader.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub struct LeaderEpoch(pub i32);

impl LeaderEpoch {
    /// Sent by a client that does not know the epoch. It passes every check.
    pub const UNKNOWN: LeaderEpoch = LeaderEpoch(-1);
}

/// A broker's id, in its cluster and to clients.
#[cfg(feature = "broker")]
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub struct NodeId(pub i32);

#[cfg(feature = "broker")]
impl fmt::Display for NodeId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}
