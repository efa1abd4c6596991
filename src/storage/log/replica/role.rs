//! A partition's role among its replicas. There is no I/O here.

use crate::base::record::Serial;
use crate::base::types::{LeaderEpoch, Offset};

pub const UNLIMITED: Offset = Offset(i64::MAX);

/// Whom an append comes from.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Origin {
    /// With `all`, it fails unless `min.insync.replicas` are in sync. `transaction` is the one that
    /// the producer's coordinator has confirmed.
    /// `after_refusal` means that a batch ahead of it may have been refused before it got here.
    Producer { all: bool, transaction: Option<Serial>, after_refusal: bool },
    /// The leader of this epoch, which has given the batch its offsets.
    #[cfg(feature = "broker")]
    Leader(LeaderEpoch),
}

impl Origin {
    /// The broker itself, or the program that embeds the engine.
    pub const LOCAL: Origin =
        Origin::Producer { all: true, transaction: None, after_refusal: false };
}

/// What a leader's followers have.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct FollowerProgress {
    /// These two count the leader too.
    pub in_sync: usize,
    pub replicas: usize,
    /// The least of those that are waited for.
    pub start: Offset,
    pub end: Offset,
    pub end_of_all: Offset,
    /// The last leadership check that all who could be elected have answered.
    pub leadership_check: u64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Role {
    None,
    /// All that earlier leaders committed is before `first`. An isolated leader has lost touch with
    /// the controller: it serves what is committed, and takes nothing more.
    Leader {
        epoch: LeaderEpoch,
        first: Offset,
        followers: FollowerProgress,
        is_isolated: bool,
    },
    /// Once it is aligned, its log is a part of the leader's.
    #[cfg(feature = "broker")]
    Follower {
        epoch: LeaderEpoch,
        is_aligned: bool,
    },
}

impl Role {
    /// That of a partition without a cluster.
    pub const ALONE: Role = Role::Leader {
        epoch: LeaderEpoch(0),
        first: Offset(0),
        followers: FollowerProgress {
            in_sync: 1,
            replicas: 1,
            start: UNLIMITED,
            end: UNLIMITED,
            end_of_all: UNLIMITED,
            leadership_check: u64::MAX,
        },
        is_isolated: false,
    };

    pub fn is_follower(&self) -> bool {
        !matches!(self, Role::None | Role::Leader { .. })
    }

    #[cfg(feature = "broker")]
    pub fn epoch(&self) -> Option<LeaderEpoch> {
        match *self {
            Role::None => None,
            Role::Leader { epoch, .. } | Role::Follower { epoch, .. } => Some(epoch),
        }
    }
}
