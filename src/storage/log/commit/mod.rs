//! Group commit, checkpoints and I/O scheduling, for one shard's partitions on one drive.
//!
//! Nothing here knows a partition. Each takes part as a [`Participant`], which puts its own entries
//! in a frame and is told when that frame is durable.

mod bypass;
mod checkpoint;
mod entry;
mod erasure;
mod io_scheduler;
mod journal_writer;
mod linger;

#[cfg(feature = "broker")]
pub use bypass::AUTOMATIC as AUTOMATIC_BYPASS;
pub use checkpoint::{Maintenance, Participant, Pin};
pub use entry::{Entry, EntryKind, Prefix};
pub use journal_writer::JournalWriter;
