//! Why a batch is refused. Each variant stands for one of Kafka's error codes.

use std::fmt;

use crate::base::types::Timestamp;

/// The most bad records that one refusal lists. librdkafka puts no more in a batch.
const MAX_LISTED: usize = 10_000;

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

    /// The same, once the batch has the topic's codec.
    #[error(
        "with the topic's compression.type the batch takes more than {limit} bytes; send smaller \
         batches, or raise max.message.bytes"
    )]
    TooLargeAsStored { limit: usize },

    /// The batch breaks a rule of the format or of the topic, so a retry cannot help. Kafka gives
    /// `INVALID_RECORD` (87), except that it has no code for records that do not decompress.
    #[error("the batch is invalid: {0}; correct the producer, since a retry cannot succeed")]
    InvalidRecord(&'static str),

    /// Kafka gives `INVALID_TIMESTAMP` (32) if any has a bad time, or else `INVALID_RECORD` (87).
    #[error("{0}")]
    BadRecords(Box<BadRecords>),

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

/// What is wrong with one well-formed record.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    NoKey,
    Untimely,
    TooLarge,
    BadDelay,
    LongDelay,
}

impl Fault {
    pub fn describe(self) -> &'static str {
        match self {
            Fault::NoKey => "it has no key, and the topic is compacted",
            Fault::Untimely => "its timestamp is too far from the broker's time",
            Fault::TooLarge => "it is larger than max.decompressed.message.bytes",
            Fault::BadDelay => {
                "its header corelog.deliver.at must be milliseconds since 1970, in decimal digits"
            }
            Fault::LongDelay => {
                "its header corelog.deliver.at, in milliseconds, is more than 366 days ahead"
            }
        }
    }
}

/// The records of a batch that break a rule of their topic.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct BadRecords {
    /// The first few thousand, by their place in the batch.
    pub listed: Vec<(i32, Fault)>,
    /// The first bad timestamp, and the earliest and the latest that are accepted.
    pub untimely: Option<[Timestamp; 3]>,
}

impl BadRecords {
    pub(super) fn add(&mut self, index: i32, fault: Fault) {
        self.listed.extend((self.listed.len() < MAX_LISTED).then_some((index, fault)));
    }
}

impl fmt::Display for BadRecords {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some([Timestamp(found), Timestamp(earliest), Timestamp(latest)]) = self.untimely {
            return write!(
                f,
                "timestamp {found} is outside the accepted range, {} to {latest}; check the \
                 producer's clock, or raise message.timestamp.before.max.ms or \
                 message.timestamp.after.max.ms",
                earliest.max(0)
            );
        }
        let (index, fault) = self.listed[0];
        write!(
            f,
            "record {index} of the batch is invalid: {}; correct the producer, since a retry \
             cannot succeed",
            fault.describe()
        )
    }
}
