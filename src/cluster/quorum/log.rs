//! The quorum's log and its vote: a file for each entry, and all of them in memory.
//!
//! Entries are written from first to last and truncated from last to first. Each step is durable
//! before the next begins, so the log has no holes.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::fmt::Debug;
use std::ops::RangeBounds;
use std::rc::Rc;

use openraft::storage::{LogFlushed, RaftLogStorage};
use openraft::{
    AnyError, Entry, LogId, LogState, RaftLogReader, StorageError, StorageIOError, Vote,
};
use tokio::sync::watch;

use super::history::History;
use super::storage::RaftStorage;
use super::types::{Types, run_of};
use crate::base::types::{self, Error};
use crate::cluster::controller::RaftId;

pub(super) const VOTE: &str = "vote";
/// The last entry that has been dropped in favour of a snapshot.
pub(super) const PURGED: &str = "purged";

pub(super) type Result<T> = std::result::Result<T, StorageError<RaftId>>;

struct Cache {
    vote: Option<Vote<RaftId>>,
    purged: Option<LogId<RaftId>>,
    entries: BTreeMap<u64, Entry<Types>>,
}

#[derive(Clone)]
pub(super) struct Log {
    storage: RaftStorage,
    cache: Rc<RefCell<Cache>>,
    /// The last entry that a snapshot on the disk covers.
    pub covered: Option<watch::Receiver<Option<LogId<RaftId>>>>,
}

pub(super) fn name(index: u64) -> String {
    format!("{index:020}.entry")
}

pub(super) fn index_of(name: &str) -> Option<u64> {
    name.strip_suffix(".entry")?.parse().ok()
}

pub(super) fn failed(error: Error) -> StorageError<RaftId> {
    StorageIOError::write(AnyError::error(error)).into()
}

impl Log {
    pub async fn open(storage: RaftStorage) -> types::Result<Log> {
        let (vote, purged) = (storage.get(VOTE).await?, storage.get(PURGED).await?);
        let mut cache = Cache { vote, purged, entries: BTreeMap::new() };
        let first = cache.purged.map_or(0, |purged| purged.index + 1);
        let names = storage.names().await?;
        let indexes = names.iter().filter_map(|name| index_of(name));
        let (stale, live): (Vec<_>, Vec<_>) = indexes.partition(|index| *index < first);
        for index in live.first().map_or(0..0, |start| *start..live[live.len() - 1] + 1) {
            let missing = || Error::damaged(&storage.path(&name(index)), "it is missing");
            cache.entries.insert(index, storage.get(&name(index)).await?.ok_or_else(missing)?);
        }
        storage.remove(stale.into_iter().map(name)).await?;
        Ok(Log { storage, cache: Rc::new(cache.into()), covered: None })
    }

    /// Adds the entries that follow the last of `history`.
    pub fn extend(&self, history: &mut History) {
        let next = history.last().map_or(0, |last| last.index + 1);
        for (_, entry) in self.cache.borrow().entries.range(next..) {
            history.push(entry.log_id, run_of(entry));
        }
    }

    /// Whether the log lacks an entry that it once had, and no later leader can have removed.
    pub fn has_forgotten(&self, entry: LogId<RaftId>, leader: Vote<RaftId>) -> bool {
        let vote = self.cache.borrow().vote;
        self.last() < Some(entry) && vote.is_none_or(|vote| vote.leader_id <= leader.leader_id)
    }

    pub fn last(&self) -> Option<LogId<RaftId>> {
        let Cache { purged, entries, .. } = &*self.cache.borrow();
        entries.values().next_back().map(|entry| entry.log_id).or(*purged)
    }

    /// Makes a restarted leader win a new election. openraft would let it go on in its term, and a
    /// leader restored from a backup would then write other entries at indexes that it has used.
    pub fn forget_own_election(&self, raft_id: RaftId) {
        if let Some(vote) = &mut self.cache.borrow_mut().vote {
            vote.committed &= vote.leader_id.node_id != raft_id;
        }
    }
}

impl RaftLogReader<Types> for Log {
    async fn try_get_log_entries<R: RangeBounds<u64> + Clone + Debug>(
        &mut self,
        range: R,
    ) -> Result<Vec<Entry<Types>>> {
        let entries = &self.cache.borrow().entries;
        let wanted = entries.iter().filter(|(index, _)| range.contains(*index));
        Ok(wanted.map(|(_, entry)| entry.clone()).collect())
    }
}

impl RaftLogStorage<Types> for Log {
    type LogReader = Log;

    async fn get_log_state(&mut self) -> Result<LogState<Types>> {
        Ok(LogState { last_purged_log_id: self.cache.borrow().purged, last_log_id: self.last() })
    }

    async fn get_log_reader(&mut self) -> Log {
        self.clone()
    }

    async fn save_vote(&mut self, vote: &Vote<RaftId>) -> Result<()> {
        self.storage.put(VOTE, vote).await.map_err(failed)?;
        self.cache.borrow_mut().vote = Some(*vote);
        Ok(())
    }

    async fn read_vote(&mut self) -> Result<Option<Vote<RaftId>>> {
        Ok(self.cache.borrow().vote)
    }

    async fn append<I: IntoIterator<Item = Entry<Types>>>(
        &mut self,
        entries: I,
        flushed: LogFlushed<Types>,
    ) -> Result<()> {
        for entry in entries {
            self.storage.put(&name(entry.log_id.index), &entry).await.map_err(failed)?;
            self.cache.borrow_mut().entries.insert(entry.log_id.index, entry);
        }
        flushed.log_io_completed(Ok(()));
        Ok(())
    }

    async fn truncate(&mut self, from: LogId<RaftId>) -> Result<()> {
        let truncated = self.cache.borrow_mut().entries.split_off(&from.index);
        for index in truncated.into_keys().rev() {
            self.storage.remove([name(index)]).await.map_err(failed)?;
        }
        Ok(())
    }

    async fn purge(&mut self, until: LogId<RaftId>) -> Result<()> {
        // openraft asks for this while it is still installing the snapshot.
        if let Some(covered) = &mut self.covered {
            let saved = covered.wait_for(|covered| *covered >= Some(until)).await;
            saved.map(drop).map_err(|_| failed(Error::Closed))?;
        }
        self.storage.put(PURGED, &until).await.map_err(failed)?;
        let dropped = {
            let cache = &mut *self.cache.borrow_mut();
            let rest = cache.entries.split_off(&(until.index + 1));
            cache.purged = Some(until);
            std::mem::replace(&mut cache.entries, rest)
        };
        self.storage.remove(dropped.into_keys().map(name)).await.map_err(failed)
    }
}
