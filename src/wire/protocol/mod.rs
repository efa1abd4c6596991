//! Kafka's wire protocol, without I/O: framing, guarded decoding and encoding.
//!
//! Messages go through the `kafka-protocol` crate, except those that carry records, which are read
//! and written here so that the records are not copied. No request, however malformed, causes a
//! panic or an allocation beyond a fixed bound.

pub mod acls;
pub mod admin;
mod api;
pub mod backup;
pub mod cluster_admin;
mod error;
mod error_codes;
mod fetch;
pub mod guard;
mod leaders;
mod produce;
pub mod queues;
mod reader;
mod request;
mod response;
#[cfg(any(test, fuzzing))]
pub mod samples;
pub mod tables;
#[cfg(test)]
mod tests;
mod topic;
pub mod vitals;
mod writer;

pub use api::Api;
pub use error::{ProtocolError, batch_error_code};
pub use error_codes::ErrorCodes;
pub use fetch::{FetchResponse, FetchedPartition};
pub use leaders::{Endpoint, Leader};
pub use produce::{ProducePartition, ProduceRequest, ProducedPartition, encode_produce_response};
pub use request::{Request, RequestHeader, TLS_MARK, check_frame};
pub use response::{FEATURES, encode_api_versions, encode_response};
pub use topic::TopicRef;

/// The most elements in one array of a request, and the most partitions in one Produce.
const MAX_ELEMENTS: usize = 1 << 17;

/// Kafka's replica id for tools. A fetch with it gets the log as it is stored.
pub const DEBUGGING_REPLICA: i32 = -2;
