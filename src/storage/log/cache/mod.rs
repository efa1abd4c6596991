//! What a shard keeps of its segments in memory: their tails, read-ahead and indexes.
//!
//! Each has its own share of memory, so that none can evict another. Runs that are read again use
//! what the tails leave of theirs.

mod index;
mod read_ahead;
mod rereads;
mod tail;

pub use index::{INDEX_ENTRY_LEN, INDEX_INTERVAL, IndexCache, IndexEntry, Seal, merge_entries};
pub use read_ahead::{EXTENT, Extent, ReadAhead};
pub use rereads::{Rereads, Run};
pub use tail::{Evict, SMALLEST_CHUNK, Tail, TailCache};
