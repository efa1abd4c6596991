//! The one place where an engine's error becomes a Kafka error code.

use kafka_protocol::ResponseError;

use crate::base::types::{Error, Refusal};
use crate::broker::coordinator::Unavailable;
use crate::broker::state::Core;
use crate::wire::protocol::Api;

/// The code for a client. A failure of the broker's own also goes to the log.
pub fn code(core: &Core, error: &Error) -> ResponseError {
    match error {
        Error::InvalidSetting { .. } => ResponseError::InvalidConfig,
        Error::InvalidTopicName { .. } | Error::TopicCollision { .. } => {
            ResponseError::InvalidTopicException
        }
        Error::InvalidPartitions { .. } => ResponseError::InvalidPartitions,
        Error::TopicExists { .. } => ResponseError::TopicAlreadyExists,
        Error::UnknownTopic { .. } | Error::UnknownPartition { .. } => {
            ResponseError::UnknownTopicOrPartition
        }
        Error::OffsetOutOfRange { .. } => ResponseError::OffsetOutOfRange,
        Error::NotATable { .. } | Error::PointPassed { .. } | Error::Conflict { .. } => {
            ResponseError::InvalidRequest
        }
        Error::Contended { .. } => ResponseError::RequestTimedOut,
        Error::InvalidRecords { .. } => ResponseError::InvalidRecord,
        Error::OutOfOrderSequence { .. } => ResponseError::OutOfOrderSequenceNumber,
        Error::StaleProducerEpoch { .. } => ResponseError::InvalidProducerEpoch,
        // Clients retry this until the broker is back.
        Error::Closed | Error::ShardFailed { .. } => ResponseError::NotLeaderOrFollower,
        // The engine has logged it.
        Error::Full { .. } => ResponseError::KafkaStorageError,
        // Consumers report this, where they would retry a storage error for ever.
        // It has been logged.
        Error::Damaged { .. } => ResponseError::CorruptMessage,
        Error::Cluster(refused) => refusal_code(refused.kind),
        Error::Disk(_)
        | Error::Stalled { .. }
        | Error::NewerFormat { .. }
        | Error::OlderFormat { .. }
        | Error::Locked { .. }
        | Error::MissingDrive { .. }
        | Error::UnusableDirectory { .. }
        | Error::Unsupported { .. } => {
            core.warn(format_args!("{error}"));
            ResponseError::KafkaStorageError
        }
    }
}

pub fn unavailable(core: &Core, cause: Unavailable) -> ResponseError {
    if let Unavailable::NoTopic(_) = cause {
        core.warn(format_args!("{cause}"));
    }
    cause.code()
}

/// As a response has it, with 0 for success.
pub fn error_code<T>(answer: &Result<T, ResponseError>) -> i16 {
    answer.as_ref().err().map_or(0, ResponseError::code)
}

pub fn refusal_code(refusal: Refusal) -> ResponseError {
    match refusal {
        Refusal::NotLeader | Refusal::LeaderBehind => ResponseError::NotLeaderOrFollower,
        Refusal::Repairing | Refusal::StoreUnavailable => ResponseError::KafkaStorageError,
        Refusal::DamagedObject => ResponseError::CorruptMessage,
        Refusal::ReadOnly => ResponseError::PolicyViolation,
        Refusal::OldEpoch => ResponseError::FencedLeaderEpoch,
        Refusal::NewEpoch => ResponseError::UnknownLeaderEpoch,
        Refusal::EndUnknown => ResponseError::OffsetNotAvailable,
        Refusal::TooFewReplicas => ResponseError::NotEnoughReplicas,
        Refusal::TooFewReplicasAfterAppend => ResponseError::NotEnoughReplicasAfterAppend,
        Refusal::Overtaken | Refusal::TimedOut | Refusal::NoQuorum => {
            ResponseError::RequestTimedOut
        }
        Refusal::InvalidTransactionState => ResponseError::InvalidTxnState,
        Refusal::DuplicateNode => ResponseError::DuplicateBrokerRegistration,
        Refusal::UnknownTopic => ResponseError::UnknownTopicOrPartition,
        Refusal::TopicExists => ResponseError::TopicAlreadyExists,
        Refusal::InvalidTopic => ResponseError::InvalidTopicException,
        Refusal::InvalidPartitions => ResponseError::InvalidPartitions,
        Refusal::InvalidSetting => ResponseError::InvalidConfig,
        Refusal::InvalidReplicationFactor => ResponseError::InvalidReplicationFactor,
        Refusal::InvalidAssignment => ResponseError::InvalidReplicaAssignment,
        Refusal::NoReassignment => ResponseError::NoReassignmentInProgress,
        Refusal::ElectionNotNeeded => ResponseError::ElectionNotNeeded,
        Refusal::PreferredUnavailable => ResponseError::PreferredLeaderNotAvailable,
        Refusal::NoCandidate => ResponseError::EligibleLeadersNotAvailable,
        Refusal::Invalid | Refusal::Removed | Refusal::Diverged => ResponseError::InvalidRequest,
    }
}

/// For the responses that are encoded by hand.
pub fn count_errors(core: &Core, api: Api, errors: impl IntoIterator<Item = ResponseError>) {
    errors.into_iter().for_each(|it| core.metrics().request_errors.count(api as i16, it.code()));
}
