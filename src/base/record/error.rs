//! Why a batch is refused. Each variant stands for one of Kafka's error codes.

use crate::base::types::Timestamp;

/// Why a batch of records was refused, or could not be read.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum BatchError {
    /// The bytes are not those that were written. Kafka gives `CORRUPT_MESSAGE` (2).
    #[error("the batch is damaged: {0}; send it again, or restore it from a copy")]
    Corrupt(&'static str),

    /// The batch exceeds a size limit. Kafka gives `MESSAGE_TOO_LARGE` (10). For a compressed
    /// batch, `size` may be only as much as was decompressed.
    #[error(
        "the batch takes at least {size} bytes and the limit is {limit}; \
         send smaller batches, or raise the limit"
    )]
    TooLarge { size: usize, limit: usize },

    /// The batch breaks a rule of the format or of the topic, so a retry cannot help. Kafka gives
    /// `INVALID_RECORD` (87), except that it has no code for records that do not decompress.
    #[error("the batch is invalid: {0}; correct the producer, since a retry cannot succeed")]
    InvalidRecord(&'static str),

    /// A record's time is too far from the broker's. Kafka gives `INVALID_TIMESTAMP` (32).
    #[error(
        "timestamp {} is outside the accepted range, {} to {}; check the producer's clock, \
         or raise message.timestamp.before.max.ms or message.timestamp.after.max.ms",
        .timestamp.0, .earliest.0.max(0), .latest.0
    )]
    InvalidTimestamp { timestamp: Timestamp, earliest: Timestamp, latest: Timestamp },

    /// A producer marked its batch as timed by the broker. Kafka gives `INVALID_TIMESTAMP` (32).
    #[error("only the broker may mark a batch as LogAppendTime; send it as CreateTime")]
    InvalidTimestampType,

    /// The codec is unknown. Kafka's code for a codec that cannot be used is
    /// `UNSUPPORTED_COMPRESSION_TYPE` (76), though an unknown one gets `UNKNOWN_SERVER_ERROR`.
    #[error("compression `{0}` is unknown; use none, gzip, snappy, lz4 or zstd")]
    UnsupportedCompression(String),

    /// The records are in a format from before Kafka 0.11. Kafka gives `INVALID_RECORD` (87).
    #[error("record format {0} is not supported; use a client for Kafka 0.11 or later")]
    UnsupportedMagic(u8),
}
