//! Errors that end a connection, and the codes of those that are answered.

use kafka_protocol::ResponseError;

use super::Api;
use crate::base::record::BatchError;

/// A request that cannot be answered. As in Kafka, its connection is closed.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ProtocolError {
    #[error(
        "a request claims {size} bytes, and at most {limit} are allowed; send smaller requests \
         or, for Produce, raise socket.request.max.bytes; and check that the client speaks Kafka's \
         protocol"
    )]
    TooLarge { size: usize, limit: usize },

    #[error("it speaks TLS, and this listener does not; connect to one that does, or turn TLS off")]
    Tls,

    #[error("API key {0} is not served; use the APIs that ApiVersions lists")]
    UnknownApi(i16),

    #[error("{api:?} version {version} is not served; use a version in {:?}", .api.versions())]
    UnsupportedVersion { api: Api, version: i16 },

    #[error("a request is malformed: {0}; check that the client speaks Kafka's protocol")]
    Malformed(String),

    #[error("a response cannot be encoded: {0}; please report this as a bug")]
    Unencodable(String),
}

impl ProtocolError {
    #[cold]
    pub(super) fn malformed(cause: &str) -> ProtocolError {
        ProtocolError::Malformed(cause.to_owned())
    }
}

/// The code that tells a producer why its batch was refused.
pub fn batch_error_code(error: &BatchError) -> ResponseError {
    match error {
        BatchError::Corrupt(_) => ResponseError::CorruptMessage,
        BatchError::TooLarge { .. } | BatchError::TooLargeAsStored { .. } => {
            ResponseError::MessageTooLarge
        }
        BatchError::InvalidRecord(_) | BatchError::UnsupportedMagic(_) => {
            ResponseError::InvalidRecord
        }
        BatchError::BadRecords(bad) if bad.untimely.is_none() => ResponseError::InvalidRecord,
        BatchError::BadRecords(_) | BatchError::InvalidTimestampType => {
            ResponseError::InvalidTimestamp
        }
        BatchError::UnsupportedCompression(_) => ResponseError::UnsupportedCompressionType,
    }
}
