//! Reading keys and appending records as one step, with no other write to those keys in between.

use std::rc::Rc;

use bytes::Bytes;

use super::edit::Edit;
use super::indexed_log::IndexedLog;
use super::loaded::Loaded;
use super::query::ATTEMPTS;
use super::siblings::Deletion;
use super::snapshot::overtaken;
use crate::base::record::{Batch, BatchError, Compression, Record, Rules};
use crate::base::types::{Error, LeaderEpoch, Offset, Refusal, Result};
use crate::runtime::io;
use crate::storage::log::awaited;

/// An edit that other writes have overtaken this often keeps other edits out while it loads.
const FAIR_ATTEMPTS: usize = 2;

#[derive(Clone, Copy)]
pub struct Intent {
    /// Such an edit stays at one moment, so no write can overtake it.
    pub only_reads: bool,
    /// The most that may be loaded for it.
    pub max_bytes: usize,
}

impl Intent {
    pub(super) const WRITE: Intent = Intent { only_reads: false, max_bytes: usize::MAX };
}

pub(super) struct Editor {
    log: Rc<IndexedLog>,
    /// An edit holds this from its last run until its batch has its offsets.
    appending: tokio::sync::Mutex<()>,
}

impl Editor {
    pub fn new(log: Rc<IndexedLog>) -> Editor {
        Editor { log, appending: Default::default() }
    }

    /// Runs `run` until it has had all that it asks for and no other write has come first, and
    /// appends its records as one batch. Returns when all that it has seen and written is
    /// committed.
    ///
    /// It fails with [`Refusal::TimedOut`] if the records may or may not have been stored.
    pub async fn edit<T>(&self, intent: Intent, mut run: impl FnMut(&mut Edit) -> T) -> Result<T> {
        let (log, mut loaded, mut guard, mut conflicts) =
            (&*self.log, None::<Box<Loaded>>, None, 0);
        while conflicts < ATTEMPTS {
            if !intent.only_reads && guard.is_none() {
                guard = match self.appending.try_lock() {
                    Ok(guard) => Some(guard),
                    Err(_) => Some(Box::pin(self.appending.lock()).await),
                };
            }
            let epoch = log.lifecycle.until_ready(|| log.catch_up()).await?;
            log.index.borrow_mut().start_caching_values();
            let is_void =
                loaded.take_if(|it| it.epoch != epoch || !it.snapshot.is_valid()).is_some();
            let is_late = !intent.only_reads && loaded.as_mut().is_some_and(|it| it.follow());
            conflicts += usize::from(is_void || is_late);

            let mut edit = Edit::new(log, loaded.as_deref());
            let outcome = run(&mut edit);
            let Edit { now, end, writes, missing, seen, keeps_times, .. } = edit;
            let step = if missing.count > 0 {
                drop((outcome, writes, guard.take_if(|_| conflicts < FAIR_ATTEMPTS)));
                let is_repeated = loaded.is_some();
                let loaded = loaded.get_or_insert_with(|| Loaded::new(log, epoch).into());
                if is_repeated {
                    io::yield_now().await;
                }
                let load = Box::pin(loaded.load(missing, intent.max_bytes)).await;
                if loaded.snapshot.is_valid() { load.map(|()| None) } else { Err(overtaken()) }
            } else if writes.records.is_empty() {
                drop((guard, loaded));
                let Some(seen) = seen else { return Ok(outcome) };
                return self.confirm(epoch, seen).await.map(|()| outcome);
            } else {
                assert!(!intent.only_reads, "the edit has said that it only reads");
                loaded = None;
                let batch = match keeps_times {
                    true => Batch::build(&writes.records, Compression::None, now, None),
                    false => Batch::of(&writes.records, &Rules::of(&log.partition.config(), now)),
                };
                drop(writes);
                let appended =
                    self.append(batch.map_err(refused)?, seen.map(|_| end), guard.take());
                appended.await.map(|()| Some(outcome))
            };
            match step {
                Ok(Some(outcome)) => return Ok(outcome),
                Ok(None) => {}
                Err(error) if error.refusal() == Some(Refusal::Overtaken) => {
                    (loaded, conflicts) = (None, conflicts + 1)
                }
                Err(error) => return Err(error),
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
        let append = |edit: &mut Edit| {
            // The offset that it returns holds only if no other write comes first.
            edit.seen = Some(Offset(0));
            let found = Vec::from_iter(expected.iter().map(|it| edit.offset_of(&it.0)));
            for ((key, offset), found) in expected.iter().zip(found) {
                if found != *offset || edit.is_contended(key) {
                    return Err(Error::Conflict { key: key.clone(), found });
                }
            }
            records.iter().for_each(|record| edit.write(record.clone()));
            Ok(edit.end)
        };
        self.edit(Intent::WRITE, append).await?
    }

    /// Deletes each key whose value is still at its offset.
    pub async fn delete(&self, deletions: &[Deletion]) -> Result<()> {
        let delete = |edit: &mut Edit| {
            edit.keeps_times = true;
            if deletions.iter().any(|it| edit.is_contended(&it.key)) {
                let cause = "an open transaction has written a key that is to be deleted";
                return Err(Refusal::Overtaken.because(cause).into());
            }
            for Deletion { key, offset, timestamp } in deletions {
                if edit.offset_of(key) == Some(*offset) {
                    edit.write(Record::default().with_key(key.clone()).with_timestamp(*timestamp));
                }
            }
            Ok(())
        };
        self.edit(Intent::WRITE, delete).await?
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
    async fn append(&self, batch: Batch, at: Option<Offset>, guard: impl Sized) -> Result<()> {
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
