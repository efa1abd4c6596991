//! The one place where an engine's error becomes a Kafka error code.

use kafka_protocol::ResponseError;

use crate::server::broker::Core;
use crate::types::Error;

/// The code for a client. A failure of the broker's own also goes to the log.
pub fn code(core: &Core, error: &Error) -> ResponseError {
    match error {
        Error::InvalidSetting(_) => ResponseError::InvalidConfig,
        Error::InvalidTopicName(_) | Error::TopicCollision { .. } => {
            ResponseError::InvalidTopicException
        }
        Error::InvalidPartitions(_) => ResponseError::InvalidPartitions,
        Error::TopicExists(_) => ResponseError::TopicAlreadyExists,
        Error::UnknownTopic(_) | Error::UnknownPartition { .. } => {
            ResponseError::UnknownTopicOrPartition
        }
        Error::OffsetOutOfRange { .. } => ResponseError::OffsetOutOfRange,
        Error::InvalidRecords(_) => ResponseError::InvalidRecord,
        Error::OutOfOrderSequence { .. } => ResponseError::OutOfOrderSequenceNumber,
        Error::StaleProducerEpoch { .. } => ResponseError::InvalidProducerEpoch,
        // Clients retry this until the broker is back.
        Error::Closed | Error::ShardFailed { .. } => ResponseError::NotLeaderOrFollower,
        // The engine has logged it.
        Error::Full { .. } => ResponseError::KafkaStorageError,
        // Consumers report this, where they would retry a storage error for ever. It has been logged.
        Error::Damaged { .. } => ResponseError::CorruptMessage,
        Error::Disk(_)
        | Error::NewerFormat { .. }
        | Error::Locked { .. }
        | Error::MissingDrive { .. }
        | Error::UnusableDirectory { .. }
        | Error::Unsupported(_) => {
            core.warn(format_args!("{error}"));
            ResponseError::KafkaStorageError
        }
    }
}
