//! The quorum's log and its vote: a file for each entry, and all of them in memory.
//!
//! Entries are written first to last and cut last to first, each durably, so the log has no holes.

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
use super::{Shelf, Types};
use crate::base::types::{self, Error};
use crate::cluster::controller::Seat;

pub(super) const VOTE: &str = "vote";
/// The last entry that has been dropped in favour of a snapshot.
pub(super) const PURGED: &str = "purged";

pub(super) type Result<T> = std::result::Result<T, StorageError<Seat>>;

#[derive(Default)]
struct Kept {
    vote: Option<Vote<Seat>>,
    purged: Option<LogId<Seat>>,
    entries: BTreeMap<u64, Entry<Types>>,
}

#[derive(Clone)]
pub(super) struct Log {
    shelf: Shelf,
    kept: Rc<RefCell<Kept>>,
    /// The last entry that a snapshot on the disk covers.
    pub covered: Option<watch::Receiver<Option<LogId<Seat>>>>,
}

pub(super) fn name(index: u64) -> String {
    format!("{index:020}.entry")
}

pub(super) fn index_of(name: &str) -> Option<u64> {
    name.strip_suffix(".entry")?.parse().ok()
}

pub(super) fn failed(error: Error) -> StorageError<Seat> {
    StorageIOError::write(AnyError::error(error)).into()
}

impl Log {
    pub async fn open(shelf: Shelf) -> types::Result<Log> {
        let mut kept = Kept {
            vote: shelf.get(VOTE).await?,
            purged: shelf.get(PURGED).await?,
            ..Kept::default()
        };
        let first = kept.purged.map_or(0, |purged| purged.index + 1);
        let names = shelf.names().await?;
        let indexes = names.iter().filter_map(|name| index_of(name));
        let (stale, live): (Vec<_>, Vec<_>) = indexes.partition(|index| *index < first);
        for index in live.first().map_or(0..0, |start| *start..live[live.len() - 1] + 1) {
            let missing = || Error::damaged(&shelf.path(&name(index)), "it is missing");
            kept.entries.insert(index, shelf.get(&name(index)).await?.ok_or_else(missing)?);
        }
        shelf.remove(stale.into_iter().map(name)).await?;
        Ok(Log { shelf, kept: Rc::new(kept.into()), covered: None })
    }

    /// Adds the entries that follow the last of `history`.
    pub fn extend(&self, history: &mut History) {
        let next = history.last().map_or(0, |last| last.index + 1);
        self.kept.borrow().entries.range(next..).for_each(|(_, entry)| history.push(entry));
    }

    /// Whether the log lacks an entry that it once had, and no later leader can have removed.
    pub fn has_forgotten(&self, entry: LogId<Seat>, leader: Vote<Seat>) -> bool {
        let vote = self.kept.borrow().vote;
        self.last() < Some(entry) && vote.is_none_or(|vote| vote.leader_id <= leader.leader_id)
    }

    pub fn last(&self) -> Option<LogId<Seat>> {
        let Kept { purged, entries, .. } = &*self.kept.borrow();
        entries.values().next_back().map(|entry| entry.log_id).or(*purged)
    }

    /// openraft would have a restarted leader go on in its term. One that came back from a backup
    /// would then write other entries at indexes that it has used, so it must be elected again.
    pub fn forget_own_election(&self, seat: Seat) {
        let vote = &mut self.kept.borrow_mut().vote;
        vote.iter_mut()
            .filter(|vote| vote.leader_id.node_id == seat)
            .for_each(|vote| vote.committed = false);
    }
}

impl RaftLogReader<Types> for Log {
    async fn try_get_log_entries<R: RangeBounds<u64> + Clone + Debug>(
        &mut self,
        range: R,
    ) -> Result<Vec<Entry<Types>>> {
        let entries = &self.kept.borrow().entries;
        Ok(entries
            .iter()
            .filter(|(index, _)| range.contains(*index))
            .map(|(_, entry)| entry.clone())
            .collect())
    }
}

impl RaftLogStorage<Types> for Log {
    type LogReader = Log;

    async fn get_log_state(&mut self) -> Result<LogState<Types>> {
        Ok(LogState { last_purged_log_id: self.kept.borrow().purged, last_log_id: self.last() })
    }

    async fn get_log_reader(&mut self) -> Log {
        self.clone()
    }

    async fn save_vote(&mut self, vote: &Vote<Seat>) -> Result<()> {
        self.shelf.put(VOTE, vote).await.map_err(failed)?;
        self.kept.borrow_mut().vote = Some(*vote);
        Ok(())
    }

    async fn read_vote(&mut self) -> Result<Option<Vote<Seat>>> {
        Ok(self.kept.borrow().vote)
    }

    async fn append<I: IntoIterator<Item = Entry<Types>>>(
        &mut self,
        entries: I,
        flushed: LogFlushed<Types>,
    ) -> Result<()> {
        for entry in entries {
            self.shelf.put(&name(entry.log_id.index), &entry).await.map_err(failed)?;
            self.kept.borrow_mut().entries.insert(entry.log_id.index, entry);
        }
        flushed.log_io_completed(Ok(()));
        Ok(())
    }

    async fn truncate(&mut self, from: LogId<Seat>) -> Result<()> {
        let cut = self.kept.borrow_mut().entries.split_off(&from.index);
        for index in cut.into_keys().rev() {
            self.shelf.remove([name(index)]).await.map_err(failed)?;
        }
        Ok(())
    }

    async fn purge(&mut self, until: LogId<Seat>) -> Result<()> {
        // openraft asks for this while it is still installing the snapshot.
        if let Some(covered) = &mut self.covered {
            let saved = covered.wait_for(|covered| *covered >= Some(until)).await;
            saved.map(drop).map_err(|_| failed(Error::Closed))?;
        }
        self.shelf.put(PURGED, &until).await.map_err(failed)?;
        let dropped = {
            let kept = &mut *self.kept.borrow_mut();
            let rest = kept.entries.split_off(&(until.index + 1));
            kept.purged = Some(until);
            std::mem::replace(&mut kept.entries, rest)
        };
        self.shelf.remove(dropped.into_keys().map(name)).await.map_err(failed)
    }
}
