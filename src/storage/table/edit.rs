//! Reading keys and appending records as one step, with no other write to those keys in between.

use std::rc::Rc;

use bytes::Bytes;

use super::PartitionTable;
use super::known::{Edit, Need, Wanted};
use super::query::ATTEMPTS;
use super::snapshot::Snapshot;
use super::version::indexed;
use crate::base::record::{Batch, BatchError, Compression, Record, Rules};
use crate::base::types::{Error, LeaderEpoch, Offset, Refusal, Result};
use crate::storage::log::awaited;

pub(super) fn overtaken() -> Error {
    Refusal::Overtaken.because("other writes keep coming first; try again").into()
}

impl PartitionTable {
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
        let keys = expected
            .iter()
            .map(|(key, _)| key)
            .chain(records.iter().flat_map(|it| &it.key).take(1));
        let wanted = keys.map(|key| (key, Need::Version));
        let append = |edit: &mut Edit| {
            for (key, offset) in expected {
                let found = edit.get(key).map(|held| held.offset);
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

    async fn try_edit<T>(
        &self,
        wanted: &[Wanted<'_>],
        max_read_bytes: usize,
        run: impl Fn(&mut Edit) -> T,
    ) -> Result<T> {
        let epoch = self.until_ready(|| self.absorb()).await?;
        self.index.borrow_mut().caches_values = true;
        let mut edit = Edit::new(wanted, self.partition.staged_end());
        if wanted.is_empty() {
            let outcome = run(&mut edit);
            return self.append(edit, None, ()).await.map(|()| outcome);
        }
        let snapshot = self.snapshot(edit.end);
        let missing = snapshot.recall(&mut edit);
        if !missing.is_empty() {
            let found = Box::pin(snapshot.look_up_all(&mut edit, &missing, max_read_bytes)).await;
            if !snapshot.is_valid() {
                return Err(overtaken());
            }
            found?;
        }
        let (seen, turn) = (edit.seen(), self.turn.lock().await);
        let is_unchanged = self.is_unchanged(&snapshot, wanted);
        if is_unchanged {
            snapshot.remember(&edit, &missing);
        }
        drop(snapshot);
        edit.end = self.partition.staged_end();
        let outcome = run(&mut edit);
        if edit.records.is_empty() {
            drop(turn);
            return self.confirm(epoch, seen).await.map(|()| outcome);
        }
        if !is_unchanged {
            return Err(overtaken());
        }
        let at = Some(edit.end);
        self.append(edit, at, turn).await.map(|()| outcome)
    }

    /// Whether the index is at the end of the log, and has nothing new for the keys.
    fn is_unchanged(&self, snapshot: &Snapshot, wanted: &[Wanted<'_>]) -> bool {
        let (is_at_end, index) = (self.absorb(), self.index.borrow());
        let (then, now) = (&snapshot.layers.recent, &index.layers.recent);
        let is_new = |key: &Bytes| {
            let mut found =
                [then, now].into_iter().filter_map(|it| it.versions(&indexed(key)).next());
            found.any(|version| version.offset >= snapshot.end)
        };
        let frozen = index.layers.frozen.iter().map(|(frozen, _)| frozen);
        let is_followed = frozen.chain([now]).any(|it| Rc::ptr_eq(it, then));
        is_at_end
            && index.life == snapshot.life
            && (index.next == snapshot.end
                || (is_followed && !wanted.iter().any(|it| is_new(it.key))))
    }

    /// Waits until the log is committed up to `end`, and this node is known to lead it.
    async fn confirm(&self, epoch: LeaderEpoch, end: Offset) -> Result<()> {
        let partition = &self.partition;
        let is_over =
            || partition.leader_epoch() != Some(epoch) || partition.check_in_service().is_err();
        partition.wait(|| partition.bounds().end >= end || is_over()).await;
        if partition.bounds().end < end {
            return Err(Error::not_leader());
        }
        partition.confirm_leadership(epoch).await
    }

    /// `turn` is held until the batch has its place.
    async fn append(
        &self,
        Edit { now, records, keeps_times, .. }: Edit<'_>,
        at: Option<Offset>,
        turn: impl Sized,
    ) -> Result<()> {
        if records.is_empty() {
            return Ok(());
        }
        let batch = match keeps_times {
            true => Batch::build(&records, Compression::None, now, None),
            false => Batch::of(&records, &Rules::of(&self.partition.config(), now)),
        };
        let batch = batch.map_err(refused)?;
        drop(records);
        let (first, (done, outcome)) = (self.partition.staged_end(), awaited());
        let is_staged = self.partition.append_at(at, batch, done);
        let _turn = (!is_staged).then_some(turn);
        let is_turned_away = is_staged && self.partition.staged_end() == first;
        // The batch is still in the processor's cache.
        self.absorb();
        match outcome.await {
            Ok(_) => Ok(()),
            Err(error) if is_turned_away || matches!(error, Error::Full { .. }) => Err(error),
            Err(error)
                if matches!(
                    error.refusal(),
                    Some(Refusal::Overtaken | Refusal::TooFewReplicas)
                ) =>
            {
                Err(error)
            }
            // Followers may have what this node's drive has failed to store.
            Err(error)
                if error.refusal().is_some()
                    || matches!(error, Error::Closed)
                    || self.partition.is_replicated() =>
            {
                Err(Refusal::TimedOut
                    .because(format!("the write may or may not be stored: {error}"))
                    .into())
            }
            Err(error) => Err(error),
        }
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
