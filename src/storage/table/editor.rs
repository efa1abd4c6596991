//! Reading keys and appending records as one step, with no other write to those keys in between.

use std::rc::Rc;

use bytes::Bytes;

use super::edit::{Edit, Need, Wanted};
use super::indexed_log::IndexedLog;
use super::query::ATTEMPTS;
use super::siblings::Deletion;
use super::snapshot::Snapshot;
use super::version::indexed;
use crate::base::record::{Batch, BatchError, Compression, Record, Rules};
use crate::base::types::{Error, LeaderEpoch, Offset, Refusal, Result};
use crate::storage::log::awaited;

pub(super) fn overtaken() -> Error {
    Refusal::Overtaken.because("other writes keep coming first; try again").into()
}

pub(super) struct Editor {
    log: Rc<IndexedLog>,
    /// An edit holds this from its last conflict check until its batch has its offsets.
    appending: tokio::sync::Mutex<()>,
}

impl Editor {
    pub fn new(log: Rc<IndexedLog>) -> Editor {
        Editor { log, appending: Default::default() }
    }

    /// Runs `edit`, again if another write comes first, and appends its records as one batch.
    /// Returns when all that it has seen and written is committed.
    ///
    /// It fails with [`Refusal::TimedOut`] if the records may or may not have been stored.
    pub async fn edit<T>(
        &self,
        wanted: impl Iterator<Item = (&Bytes, Need)>,
        max_read_bytes: usize,
        edit: impl Fn(&mut Edit) -> T,
    ) -> Result<T> {
        let wanted = Wanted::all(wanted);
        for _ in 0..ATTEMPTS {
            match self.try_edit(&wanted, max_read_bytes, &edit).await {
                Err(error) if error.refusal() == Some(Refusal::Overtaken) => {}
                outcome => return outcome,
            }
        }
        Err(overtaken())
    }

    /// Appends `records` if each key's value is at its offset, and returns that of the first.
    pub async fn append_if(
        &self,
        expected: &[(Bytes, Option<Offset>)],
        records: &[Record],
    ) -> Result<Offset> {
        // Only an edit that has looked at a key knows its offsets.
        let written = records.iter().flat_map(|it| &it.key).take(1);
        let wanted = expected.iter().map(|it| &it.0).chain(written).map(|key| (key, Need::Version));
        let append = |edit: &mut Edit| {
            for (key, offset) in expected {
                let found = edit.offset_of(key);
                if found != *offset || edit.is_contended(key) {
                    return Err(Error::Conflict { key: key.clone(), found });
                }
            }
            let first = edit.end;
            records.iter().for_each(|record| edit.write(record.clone()));
            Ok(first)
        };
        self.edit(wanted, usize::MAX, append).await?
    }

    /// Deletes the values that another partition's tombstones hide.
    pub async fn delete(&self, deletions: &[Deletion]) -> Result<()> {
        let delete = |edit: &mut Edit| {
            edit.keeps_times = true;
            if deletions.iter().any(|it| edit.is_contended(&it.key)) {
                let cause = "an open transaction has written a key that another partition deletes";
                return Err(Refusal::Overtaken.because(cause).into());
            }
            for Deletion { key, offset, timestamp } in deletions {
                if edit.offset_of(key) == Some(*offset) {
                    edit.write(Record::default().with_key(key.clone()).with_timestamp(*timestamp));
                }
            }
            Ok(())
        };
        self.edit(deletions.iter().map(|it| (&it.key, Need::Version)), usize::MAX, delete).await?
    }

    async fn try_edit<T>(
        &self,
        wanted: &[Wanted<'_>],
        max_read_bytes: usize,
        run: impl Fn(&mut Edit) -> T,
    ) -> Result<T> {
        let epoch = self.log.lifecycle.until_ready(|| self.log.catch_up()).await?;
        self.log.index.borrow_mut().start_caching_values();
        let mut edit = Edit::new(wanted, self.log.partition.segments.staged_end());
        if wanted.is_empty() {
            let outcome = run(&mut edit);
            return self.append(edit, None, ()).await.map(|()| outcome);
        }
        let snapshot = Snapshot::new(&self.log, edit.end);
        let missing = edit.load_cached(&snapshot);
        if !missing.is_empty() {
            let found = Box::pin(edit.look_up_all(&snapshot, &missing, max_read_bytes)).await;
            if !snapshot.is_valid() {
                return Err(overtaken());
            }
            found?;
        }
        let (seen, guard) = (edit.seen(), self.appending.lock().await);
        let is_unchanged = self.is_unchanged(&snapshot, wanted);
        if is_unchanged {
            edit.cache_values(&snapshot, &missing);
        }
        drop(snapshot);
        edit.end = self.log.partition.segments.staged_end();
        let outcome = run(&mut edit);
        if edit.records.is_empty() {
            drop(guard);
            return self.confirm(epoch, seen).await.map(|()| outcome);
        }
        if !is_unchanged {
            return Err(overtaken());
        }
        let at = Some(edit.end);
        self.append(edit, at, guard).await.map(|()| outcome)
    }

    /// Whether the index is at the end of the log, and has nothing new for the keys.
    fn is_unchanged(&self, snapshot: &Snapshot, wanted: &[Wanted<'_>]) -> bool {
        let (is_at_end, index) = (self.log.catch_up(), self.log.index.borrow());
        let (then, now) = (&snapshot.layers().recent, &index.layers().recent);
        let is_new = |key: &Bytes| {
            let mut found =
                [then, now].into_iter().filter_map(|it| it.versions(&indexed(key)).next());
            found.any(|version| version.offset >= snapshot.end)
        };
        let frozen = index.layers().frozen.iter().map(|(frozen, _)| frozen);
        let is_followed = frozen.chain([now]).any(|it| Rc::ptr_eq(it, then));
        is_at_end
            && index.generation() == snapshot.generation()
            && (index.next() == snapshot.end
                || (is_followed && !wanted.iter().any(|it| is_new(it.key))))
    }

    /// Waits until the log is committed up to `end`, and this node is known to lead it.
    async fn confirm(&self, epoch: LeaderEpoch, end: Offset) -> Result<()> {
        let partition = &self.log.partition;
        let is_over = || {
            partition.replica.leader_epoch() != Some(epoch)
                || partition.context.check_in_service().is_err()
        };
        partition.context.wait(|| partition.bounds().end >= end || is_over()).await;
        if partition.bounds().end < end {
            return Err(Error::not_leader());
        }
        partition.replica.confirm_leadership(epoch).await
    }

    /// `guard` is held until the batch has its offsets.
    async fn append(
        &self,
        Edit { now, records, keeps_times, .. }: Edit<'_>,
        at: Option<Offset>,
        guard: impl Sized,
    ) -> Result<()> {
        if records.is_empty() {
            return Ok(());
        }
        let batch = match keeps_times {
            true => Batch::build(&records, Compression::None, now, None),
            false => Batch::of(&records, &Rules::of(&self.log.partition.config(), now)),
        };
        let batch = batch.map_err(refused)?;
        drop(records);
        let (first, (done, outcome)) = (self.log.partition.segments.staged_end(), awaited());
        let is_staged = self.log.partition.append_at(at, batch, done);
        let _guard = (!is_staged).then_some(guard);
        let is_refused = is_staged && self.log.partition.segments.staged_end() == first;
        // Index the batch while it is still in the processor's cache.
        self.log.catch_up();
        let Err(error) = outcome.await else { return Ok(()) };
        let is_not_stored = is_refused
            || matches!(error, Error::Full { .. })
            || matches!(error.refusal(), Some(Refusal::Overtaken | Refusal::TooFewReplicas));
        // Followers may have what this node's drive has failed to store.
        let may_be_stored = error.refusal().is_some()
            || matches!(error, Error::Closed)
            || self.log.partition.context.is_replicated();
        if is_not_stored || !may_be_stored {
            return Err(error);
        }
        let cause = format!("the write may or may not be stored: {error}");
        Err(Refusal::TimedOut.because(cause).into())
    }
}

fn refused(error: BatchError) -> Error {
    Error::invalid_records(match error {
        BatchError::TooLarge { size, limit } => format!(
            "the write takes {size} bytes and the limit is {limit}; write less, or raise the \
             topic's max.message.bytes"
        ),
        error => error.to_string(),
    })
}
