//! Partitions: their segments, indexes and producer state, and how appends become durable.
//!
//! The journal, which is the write-ahead log, alone says where a log ends. A partition's entries
//! there are a [`LogState`] followed by appends, and each entry carries the bytes that were not yet
//! durable in the segment. So recovery reads no segment, and ignores what lies past the end of one.
//!
//! | module | its job; it imports only from the rows above |
//! |---|---|
//! | `files`, `limits` | the names of a partition's files; a shard's memory limits |
//! | `state` | all that is stored of a partition besides its records, without I/O |
//! | `remote` | the way to records that are only in the object tier |
//! | `integrity` | checking a segment's batches, and the list of known damage |
//! | `commit` | group commit, checkpoints and I/O scheduling, for one shard on one drive |
//! | `cache`, `resources`, `context` | what the partitions of a shard share, and what the parts of one share |
//! | `spill` | scratch files for what does not fit in memory |
//! | `segment` | the set of segments, their indexes, and the writer of the active one |
//! | `replica` | the role in a cluster, the high watermark, and the appends that wait for it |
//! | `producer` | idempotence and transactions |
//! | `read` | reading by offset and by time |
//! | `partition` | [`Partition`], which holds those parts and orders their calls |
//! | `cleaner`, `recovery` | compaction; replay after a crash, and repair from other replicas |
//!
//! What must stay true:
//!
//! 1. An append is acknowledged, and visible, only after its journal entry is durable. The entry is
//!    written only after the bytes that it leaves out are durable in the segment.
//! 2. A block with acknowledged bytes is rewritten only while the journal holds a copy of them.
//! 3. A journal file is released only when each partition in it has a later state.
//! 4. A state replaces every earlier entry of its partition, so replay revives nothing.
//! 5. After a failed write, a journal writer acknowledges nothing more.

mod cache;
mod cleaner;
mod commit;
mod context;
mod files;
mod integrity;
mod limits;
mod partition;
mod producer;
mod read;
mod recovery;
mod remote;
mod replica;
mod resources;
mod segment;
pub mod spill;
mod state;

pub use cleaner::compact;
pub use commit::JournalWriter;
pub use files::directory;
pub use limits::Limits;
pub use partition::{Done, Partition, awaited};
pub use read::Pieces;
pub use recovery::{StateFile, recover};
pub use remote::Remote;
pub use replica::Watch;
pub use resources::Resources;
pub use state::{Appended, Isolation, LogState, Rewrites, Span};
#[cfg(feature = "broker")]
pub use {
    cache::{INDEX_ENTRY_LEN, IndexEntry},
    commit::{AUTOMATIC_BYPASS, Entry, EntryKind},
    context::Activity,
    files::{base_of, index_path, segment_path, temp_segment_path},
    integrity::check,
    partition::{Departure, Destination, DirectoryCopy, LostTopic, SetAside, transfer},
    read::{Cursor, Fetched, Reach},
    recovery::{
        Effect, Replayed, STATE_FILES, SourceReplica, check_known, each_entry, repair, replay_entry,
    },
    remote::{RemoteBatches, RemoteReader},
    replica::{AssignmentEpochs, FollowerProgress, LeaderLog, LeaderMarks, Origin},
    state::{Epochs, Horizon, ProducerInfo, Segment, Transactions},
};
