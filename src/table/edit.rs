//! Reading keys and appending records as one step, with no other write to those keys in between.

use std::rc::Rc;

use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream};
use tokio::sync::oneshot;

use super::PartitionTable;
use super::query::ATTEMPTS;
use super::snapshot::{Snapshot, pace};
use super::version::{EXPIRY_HEADER, Place, Version, indexed, parse_expiry};
use crate::io;
use crate::log::Appended;
use crate::record::{Batch, BatchError, Record, Rules, StoredRecord};
use crate::types::{Error, LeaderEpoch, Offset, Refusal, Result, Timestamp};

const CONCURRENCY: usize = 16;
const MAX_READ_BYTES: usize = 64 << 20;
/// Larger values are not copied to the cache when they are written.
const LARGEST_KEPT: usize = 4 << 10;

/// What an edit must know of a key.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Need {
    /// Whether it has a value, where, and until when.
    Version,
    Value,
}

/// A key that has a value.
#[derive(Clone, Debug)]
pub struct Held {
    pub offset: Offset,
    pub expires: Option<Timestamp>,
    /// Empty unless it was needed.
    pub value: Bytes,
}

#[derive(Clone, Default)]
struct Known {
    /// The version that counts, which may be a tombstone or have expired.
    version: Option<Version>,
    value: Bytes,
    /// Whether an open transaction has written the key.
    is_contended: bool,
}

/// The keys that were asked for, as they are with all that has been written so far.
pub struct Edit {
    pub now: Timestamp,
    /// By key.
    known: Vec<(Bytes, Known)>,
    end: Offset,
    records: Vec<Record>,
}

impl Edit {
    fn known(&self, key: &[u8]) -> Option<usize> {
        self.known.binary_search_by(|(known, _)| known[..].cmp(key)).ok()
    }

    fn expect(&self, key: &[u8]) -> &Known {
        &self.known[self.known(key).expect("the edit has asked for the key")].1
    }

    pub fn get(&self, key: &[u8]) -> Option<Held> {
        let Known { version, value, .. } = self.expect(key);
        let version = version.filter(|version| version.is_live(self.now))?;
        Some(Held { offset: version.offset, expires: version.expires, value: value.clone() })
    }

    /// Whether its value has expired, and has not been deleted yet.
    pub(super) fn has_expired(&self, key: &[u8]) -> bool {
        self.expect(key).version.is_some_and(|it| !it.is_tombstone && !it.is_live(self.now))
    }

    /// A write that depends on such a key would undo a transaction that commits later.
    pub fn is_contended(&self, key: &[u8]) -> bool {
        self.expect(key).is_contended
    }

    pub fn write(&mut self, record: Record) {
        let offset = self.end + self.records.len() as i64;
        if let Some(at) = record.key.as_ref().and_then(|key| self.known(key)) {
            let header = record.headers.iter().rfind(|header| header.name == EXPIRY_HEADER);
            let expires = parse_expiry(header.and_then(|header| header.value.as_deref()));
            let version = Some(Version {
                offset,
                is_tombstone: record.value.is_none(),
                expires,
                transaction: None,
            });
            self.known[at].1 = Known {
                version,
                value: record.value.clone().unwrap_or_default(),
                is_contended: false,
            };
        }
        self.records.push(record);
    }
}

fn overtaken() -> Error {
    Refusal::Overtaken.because("other writes keep coming first; try again").into()
}

impl PartitionTable {
    /// Runs `edit`, again if another write comes first, and appends its records as one batch.
    /// Returns when all that it has seen and written is committed.
    ///
    /// It fails with [`Refusal::TimedOut`] if the records may or may not have been stored.
    pub async fn edit<T>(
        &self,
        mut wanted: Vec<(Bytes, Need)>,
        edit: impl Fn(&mut Edit) -> T,
    ) -> Result<T> {
        wanted.sort_unstable_by(|a, b| a.0.cmp(&b.0).then(b.1.cmp(&a.1)));
        wanted.dedup_by(|later, first| later.0 == first.0);
        for _ in 0..ATTEMPTS {
            match self.try_edit(&wanted, &edit).await {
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
        let wanted = keys.map(|key| (key.clone(), Need::Version)).collect();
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
        self.edit(wanted, append).await?
    }

    async fn try_edit<T>(
        &self,
        wanted: &[(Bytes, Need)],
        run: impl Fn(&mut Edit) -> T,
    ) -> Result<T> {
        let epoch = self.until_ready(|| self.absorb()).await?;
        let (snapshot, now) = (self.snapshot(self.partition.staged_end()), io::wall_time());
        let known = match wanted {
            [] => Ok(Vec::new()),
            [one] => look_up(&snapshot, one, now).await.map(|known| vec![known]),
            _ => Box::pin(look_up_all(&snapshot, wanted, now)).await,
        };
        if !snapshot.is_valid() {
            return Err(overtaken());
        }
        let mut edit = Edit { now, known: known?, end: snapshot.end, records: Vec::new() };
        let seen = edit.known.iter().filter_map(|(_, known)| Some(known.version?.offset + 1)).max();
        if wanted.is_empty() {
            let outcome = run(&mut edit);
            return self.append(edit, None, ()).await.map(|()| outcome);
        }
        let turn = self.turn.lock().await;
        let is_unchanged = self.is_unchanged(&snapshot, wanted);
        edit.end = self.partition.staged_end();
        let outcome = run(&mut edit);
        if edit.records.is_empty() {
            drop((turn, snapshot));
            return self.confirm(epoch, seen.unwrap_or_default()).await.map(|()| outcome);
        }
        if !is_unchanged {
            return Err(overtaken());
        }
        drop(snapshot);
        let at = Some(edit.end);
        self.append(edit, at, turn).await.map(|()| outcome)
    }

    /// Whether the index is at the end of the log, and has nothing new for the keys.
    fn is_unchanged(&self, snapshot: &Snapshot, wanted: &[(Bytes, Need)]) -> bool {
        let (is_at_end, index) = (self.absorb(), self.index.borrow());
        let is_new = |key: &Bytes| {
            let place = Place::before(indexed(key), index.next);
            let mut found = [&snapshot.layers.recent, &index.layers.recent]
                .into_iter()
                .filter_map(|it| it.find(&place));
            found.any(|version| version.offset >= snapshot.end)
        };
        let is_followed = Rc::ptr_eq(&snapshot.layers.recent, &index.layers.recent)
            || index
                .layers
                .frozen
                .as_ref()
                .is_some_and(|(frozen, _)| Rc::ptr_eq(frozen, &snapshot.layers.recent));
        is_at_end
            && index.life == snapshot.life
            && (index.next == snapshot.end
                || (is_followed && !wanted.iter().any(|(key, _)| is_new(key))))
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
        Edit { now, records, .. }: Edit,
        at: Option<Offset>,
        turn: impl Sized,
    ) -> Result<()> {
        if records.is_empty() {
            return Ok(());
        }
        let batch = Batch::of(&records, &Rules::of(&self.partition.config(), now));
        let batch = batch.map_err(|error| Error::InvalidRecords(match error {
 BatchError::TooLarge { size, limit } => format!("the write takes {size} bytes and the limit is {limit}; write less, or raise the \
                 topic's max.message.bytes"),
 error => error.to_string(), }))?;
        let (first, (done, outcome)) =
            (self.partition.staged_end(), oneshot::channel::<Result<Appended>>());
        let is_staged =
            self.partition.append_at(at, batch, Box::new(|result| drop(done.send(result))));
        let _turn = (!is_staged).then_some(turn);
        let is_turned_away = is_staged && self.partition.staged_end() == first;
        if self.partition.staged_end() > first && !self.partition.config().log_append_time {
            self.keep_written(first, now, records);
        }
        match outcome.await.unwrap_or(Err(Error::Closed)) {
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
            Err(error) if error.refusal().is_some() || matches!(error, Error::Closed) => {
                Err(Refusal::TimedOut
                    .because(format!("the write may or may not be stored: {error}"))
                    .into())
            }
            Err(error) => Err(error),
        }
    }

    fn keep_written(&self, first: Offset, now: Timestamp, records: Vec<Record>) {
        // The index must have the records, so that it gets a new life if they are cut off.
        if !self.absorb() {
            return;
        }
        let own = |bytes: Option<Bytes>| bytes.map(|bytes| Bytes::copy_from_slice(&bytes));
        for (offset, Record { key, value, headers, timestamp }) in
            (first.0..).map(Offset).zip(records)
        {
            if value.as_ref().is_some_and(|value| value.len() <= LARGEST_KEPT) {
                let (timestamp, key, value) = (timestamp.unwrap_or(now), own(key), own(value));
                let record = StoredRecord { offset, timestamp, key, value, headers };
                self.caches.keep_record(self.index.borrow().life, record.into());
            }
        }
    }
}

async fn look_up_all(
    snapshot: &Snapshot<'_>,
    wanted: &[(Bytes, Need)],
    now: Timestamp,
) -> Result<Vec<(Bytes, Known)>> {
    let mut found = stream::iter(wanted).map(|it| look_up(snapshot, it, now)).buffered(CONCURRENCY);
    let (mut all, mut bytes) = (Vec::with_capacity(wanted.len()), 0);
    while let Some((key, known)) = found.try_next().await? {
        bytes += known.value.len();
        if bytes > MAX_READ_BYTES {
            return Err(Error::InvalidRecords("the values are over 64 MiB; ask for fewer".into()));
        }
        all.push((key, known));
        pace(all.len()).await;
    }
    Ok(all)
}

async fn look_up(
    snapshot: &Snapshot<'_>,
    (key, need): &(Bytes, Need),
    now: Timestamp,
) -> Result<(Bytes, Known)> {
    let (version, is_contended) = snapshot.latest(&indexed(key), snapshot.end).await?;
    let value = match version.filter(|version| *need == Need::Value && version.is_live(now)) {
        Some(version) => snapshot.live_record(version).await?.value.clone().unwrap_or_default(),
        None => Bytes::new(),
    };
    Ok((key.clone(), Known { version, value, is_contended }))
}
