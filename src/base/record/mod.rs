//! Kafka's record batches, format version 2: view, validate, compress and build them.
//!
//! A batch is kept as its producer sent it, unless its topic asks for another codec. Whatever else
//! the broker changes is in a copy of the header, so the records are not copied. No input makes
//! this module panic, and no length or count is trusted beyond the bytes that back it.

mod batch;
mod build;
mod compress;
mod compression;
mod decompress;
mod delay;
mod error;
mod filter;
mod header;
mod marker;
mod model;
mod piece;
pub mod reserved;
mod skim;
#[cfg(test)]
mod tests;
#[cfg(feature = "broker")]
mod unpacked;
mod validate;
mod varint;
mod walk;

pub use batch::Batch;
#[cfg(any(test, feature = "broker"))]
pub use batch::batches;
pub use compression::Compression;
pub use error::BatchError;
#[cfg(feature = "broker")]
pub use error::Fault;
pub use filter::Keyed;
pub use header::{BatchHeader, CRC_FROM, HEADER_LEN, HeaderParts, Sequenced};
#[cfg(feature = "broker")]
pub use marker::Marker;
pub use marker::{Outcome, Serial};
pub use model::{Header, Record, StoredRecord};
pub use piece::{Piece, PieceList};
pub use validate::Rules;
#[cfg(feature = "broker")]
pub use {
    compress::is_slow, delay::MAX_DELAY_MS, header::looks_compressed, unpacked::Unpacked,
    walk::DELIVER_AT,
};
