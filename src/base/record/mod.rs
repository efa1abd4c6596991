//! Kafka's record batches, format version 2: view, validate, compress and build them.
//!
//! A batch is kept as its producer sent it. Whatever the broker changes is in a copy of the header,
//! so the records are never copied or compressed again. No input makes this module panic, and no
//! length or count is trusted beyond the bytes that back it.

mod batch;
mod build;
mod compression;
mod decompress;
mod error;
mod filter;
mod header;
mod marker;
mod model;
#[cfg(test)]
mod tests;
mod validate;
mod varint;
mod walk;

pub use batch::Batch;
#[cfg(any(test, feature = "broker"))]
pub use batch::batches;
pub use compression::Compression;
pub use error::BatchError;
pub use filter::Keyed;
pub use header::{BatchHeader, CRC_FROM, HEADER_LEN, HeaderParts, Sequenced};
#[cfg(feature = "broker")]
pub use marker::Marker;
pub use marker::{Outcome, Serial};
pub use model::{Header, Record, StoredRecord};
pub use validate::Rules;
