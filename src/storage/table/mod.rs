//! Tables: an index from each key to the offsets of its records, on the partition's own core.
//!
//! The index is a log-structured merge tree of every version of every key. New entries gather in
//! memory, and go to the disk as sorted *runs*, which are merged. Values stay in the log.
//!
//! What must stay true:
//!
//! 1. The log is the only truth. An index that is lost, damaged or of another log is built again.
//! 2. The entries in memory reach the end of the log, committed or not, so that an edit can see all
//!    that is ahead of it. Only committed ones go to a run.
//! 3. Nothing is answered until all that it rests on is committed, and every replica in sync has
//!    said, after the question came, that this node still leads.

mod block;
mod cache;
mod cursor;
mod edit;
mod expiry;
pub mod gather;
mod index;
mod keeper;
mod known;
mod manifest;
mod merge;
mod packed;
mod query;
mod recent;
mod run;
mod siblings;
mod snapshot;
mod sweep;
pub mod twin;
mod values;
mod version;
mod writer;

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;

pub use cache::Caches;
pub use known::{Edit, Held, Need};
pub use query::{AsOf, Page, Query, Row};
pub use siblings::{Deletion, Errand, Siblings};
pub use version::EXPIRY_HEADER;

use crate::base::types::{Error, PartitionId};
use crate::runtime::io::Signal;
use crate::storage::log::Partition;

pub struct PartitionTable {
    id: PartitionId,
    pub partition: Rc<Partition>,
    caches: Rc<Caches>,
    siblings: Arc<dyn Siblings>,
    index: RefCell<index::Index>,
    /// Whether the index has been loaded, and is being kept.
    is_open: Cell<bool>,
    /// Why the index cannot follow the log for now.
    failure: RefCell<Option<Error>>,
    /// Wakes the tasks that write the index's files.
    chores: Signal,
    /// Held by an edit from its last check until its batch has its place in the log.
    turn: tokio::sync::Mutex<()>,
    saving: tokio::sync::Mutex<()>,
}
