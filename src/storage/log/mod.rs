//! Partitions: their segments, indexes and producer state, and how appends become durable.
//!
//! The journal alone says where a log ends. A partition's entries there are a [`LogState`] followed
//! by appends, and each entry carries the bytes that were not yet durable in the segment. So
//! recovery reads no segment, and whatever lies past the end of one is ignored.
//!
//! What must stay true:
//!
//! 1. An append is acknowledged, and visible, only after its journal entry is durable. The entry is
//!    written only after the bytes that it leaves out are durable in the segment.
//! 2. A block with acknowledged bytes is rewritten only while the journal holds a copy of them.
//! 3. A journal file is given up only when each partition in it has a later state.
//! 4. A state replaces every earlier entry of its partition, so replay revives nothing.
//! 5. After a failed write, a lane acknowledges nothing more.

mod aborted;
mod admission;
mod alignment;
mod append;
pub mod check;
mod checkpoint;
mod codec;
mod commit;
mod compaction;
mod damage;
mod draft;
mod entry;
mod epochs;
mod erasing;
mod extents;
mod feed;
mod fetched;
mod flush;
mod following;
mod footprint;
mod gaps;
mod index;
mod lane;
mod leading;
mod lifecycle;
mod mend;
mod partition;
mod past;
mod policy;
mod producers;
mod queue;
mod read;
mod recovery;
mod refusals;
mod reindex;
mod replay;
mod replica;
mod scan;
mod seek;
mod set_aside;
mod sharing;
mod sieve;
mod state;
mod state_file;
mod store;
mod survey;
mod swap;
mod tail;
mod transacting;
mod transactions;
mod transfer;
mod watch;
mod watermark;

use std::path::{Path, PathBuf};

pub use alignment::{Claim, Terms};
pub use append::Appended;
pub use draft::{Drafting, draft_path};
pub use entry::{Entry, Kind as EntryKind};
pub use epochs::Epochs;
pub use fetched::Fetched;
pub use index::{ENTRY_LEN as INDEX_ENTRY_LEN, IndexEntry};
pub use lane::Lane;
pub use mend::Lender;
pub use partition::{Activity, Partition};
pub use past::{Horizon, Rewrites};
pub use queue::{Done, awaited};
pub use read::Cursor;
pub use recovery::{check_known, recover};
pub use replay::{Effect, Replayed, each_entry, replay_entry};
pub use replica::{Copies, Marks, Origin};
pub use set_aside::{LostTopic, SetAside};
pub use state::{LogState, Segment};
pub use state_file::{NAMES as STATE_FILES, StateFile};
pub use store::{Limits, Store};
pub use transacting::ProducerInfo;
pub use transactions::{Isolation, Span, Transactions};
pub use transfer::{Departure, transfer};
pub use watch::Watch;
pub use watermark::Watermark;

use crate::base::types::{FilePosition, Offset};
use crate::runtime::io::BLOCK;

/// A partition's directory on `drive`.
pub fn directory(drive: &Path, topic: &str, index: u32) -> PathBuf {
    drive.join(format!("{topic}-{index}"))
}

pub fn segment_path(directory: &Path, base: Offset) -> PathBuf {
    directory.join(format!("{:020}.log", base.0))
}

pub fn index_path(directory: &Path, base: Offset) -> PathBuf {
    directory.join(format!("{:020}.index", base.0))
}

/// The base offset in the name of a segment or an index, if it has that `extension`.
pub fn base_of(name: &str, extension: &str) -> Option<Offset> {
    let digits = name.strip_suffix(extension)?.strip_suffix('.')?;
    let base = digits.parse().ok().filter(|base| *base >= 0 && format!("{base:020}") == digits);
    base.map(Offset)
}

/// The start of the block that holds `position`.
fn block_start(position: FilePosition) -> FilePosition {
    FilePosition(position.0 - position.0 % BLOCK as u64)
}

fn block_end(position: FilePosition) -> FilePosition {
    FilePosition(position.0.next_multiple_of(BLOCK as u64))
}
