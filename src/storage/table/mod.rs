//! Tables: an index from each key to the offsets of its records, on the partition's own core.
//!
//! The index is a log-structured merge tree of every version of every key. New entries gather in
//! memory, and go to the disk as sorted *runs*, which are merged. Values stay in the log.
//!
//! What must stay true:
//!
//! 1. The log is the source of truth. An index that is lost, damaged or of another log is rebuilt.
//! 2. The entries in memory reach the end of the log, committed or not, so that an edit can see all
//!    that is ahead of it. Only committed ones go to a run.
//! 3. Nothing is answered until all that it depends on is committed, and every replica in sync has
//!    said, after the question came, that this node still leads.

mod block;
mod cache;
mod charge;
#[cfg(feature = "broker")]
mod check;
mod cursor;
// Only the Redis port uses all that an edit can do.
#[cfg_attr(not(feature = "broker"), allow(dead_code))]
mod edit;
mod editor;
pub mod gather;
mod index;
mod indexed_log;
mod keys;
mod lifecycle;
mod loaded;
mod manifest;
mod maps;
mod packed;
mod query;
mod recent;
mod recount;
mod row;
mod run;
mod siblings;
mod snapshot;
mod tally;
mod tasks;
mod values;
mod version;
pub mod wire_form;
mod writer;
mod writes;

use std::rc::Rc;
use std::sync::Arc;

use bytes::Bytes;

pub use cache::Caches;
pub use query::{Page, Query};
pub use row::{AsOf, Row};
pub use siblings::{SiblingRequest, Siblings};
#[cfg(feature = "broker")]
pub use {
    check::damaged_files,
    edit::{Edit, Held},
    editor::Intent,
    loaded::{KeyRange, Need, too_much},
    siblings::Deletion,
    version::EXPIRY_HEADER,
};

use crate::base::record::Record;
use crate::base::types::{Offset, PartitionId, Result};
use crate::runtime::io;
use crate::storage::log::Partition;
use editor::Editor;
use indexed_log::IndexedLog;
use lifecycle::Lifecycle;
use siblings::OtherPartitions;

/// One partition of a table. It holds the parts, and passes each call to the part that handles it.
pub struct PartitionTable {
    pub partition: Rc<Partition>,
    log: Rc<IndexedLog>,
    editor: Editor,
    others: OtherPartitions,
}

impl PartitionTable {
    pub fn start(
        id: PartitionId,
        partition: Rc<Partition>,
        caches: Rc<Caches>,
        siblings: Arc<dyn Siblings>,
    ) -> Rc<PartitionTable> {
        let (lifecycle, (index, maps, counting)) =
            (Lifecycle::new(partition.clone()), Default::default());
        let log = Rc::new(IndexedLog {
            id,
            partition: partition.clone(),
            caches,
            lifecycle,
            index,
            maps,
            counting,
        });
        let (editor, others) = (Editor::new(log.clone()), OtherPartitions::new(id, siblings));
        let table = Rc::new(PartitionTable { partition, log, editor, others });
        let shared = table.clone();
        io::spawn(async move { tasks::run(&shared.log, &shared.editor, &shared.others).await });
        table
    }

    /// Its index, and the topic's number of partitions.
    #[cfg(feature = "broker")]
    pub fn place(&self) -> (u32, u32) {
        (self.log.id.index, self.others.topic_partitions())
    }

    pub fn query(&self, query: &Query, point: AsOf) -> impl Future<Output = Result<Page>> {
        query::run(&self.log, query, point)
    }

    /// See [`Editor::edit`].
    #[cfg(feature = "broker")]
    pub fn edit<T>(
        &self,
        intent: Intent,
        run: impl FnMut(&mut Edit) -> T,
    ) -> impl Future<Output = Result<T>> {
        self.editor.edit(intent, run)
    }

    /// See [`Editor::append_if`].
    pub fn append_if(
        &self,
        expected: &[(Bytes, Option<Offset>)],
        records: &[Record],
    ) -> impl Future<Output = Result<Offset>> {
        self.editor.append_if(expected, records)
    }

    /// Answers another partition of the same table.
    pub async fn answer_sibling(&self, request: &SiblingRequest) -> Result<Page> {
        match request {
            SiblingRequest::Query(query) => self.query(query, AsOf::Now).await,
            SiblingRequest::Delete(keys) => {
                self.editor.delete(keys).await.map(|()| Page::default())
            }
        }
    }
}
