//! The log cleaner, which compacts topics.
//!
//! It reads and writes beside the log, so appends go on. The log changes only by a swap of whole
//! segments, and a pass is given up if anything else changes them first.

mod compaction;
mod sorter;
mod superseded;
mod transactions;

pub use compaction::compact;
