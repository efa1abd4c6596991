//! Group commit for one shard on one drive, and its replay.
//!
//! A journal is a sequence of frames in pre-written, recycled files. It does not know what a frame
//! holds. One frame is in flight at a time, so a frame on disk proves that all earlier ones were
//! durable: a bad frame with a good one after it is corruption, and any other is a torn tail.
//!
//! Each frame names the oldest file that is still needed. A file is recycled only after a durable
//! frame has given it up.

mod files;
mod frame;
pub mod listing;
mod replay;
mod residue;
mod writer;

pub use files::{Kept, Shape, prepare_directory, remove_files};
pub use frame::{Frame, Generation, RunId};
pub use replay::{Gap, Replay, RuntimeSource};
pub use writer::{Eraser, Journal};
#[cfg(feature = "broker")]
pub use {
    files::parse_name,
    replay::{Source, all_frames},
};

/// The journals' directory within a data directory.
pub const DIRECTORY: &str = "journal";
