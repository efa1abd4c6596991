//! The table at one moment: which version of a key is visible, and its record.

use std::cell::Cell;
use std::rc::Rc;

use bytes::Bytes;

use super::block::KeyHash;
use super::cursor::{Cursor, Layers};
use super::indexed_log::IndexedLog;
use super::maps;
use super::version::{Entry, Place, Version};
use crate::base::record::StoredRecord;
use crate::base::types::{Error, Offset, ProducerId, Refusal, Result};

#[derive(Clone)]
pub(super) struct Snapshot<'a> {
    pub log: &'a IndexedLog,
    generation: u64,
    layers: Layers,
    /// Later records are left out.
    pub end: Offset,
    /// Where each producer's undecided records begin.
    undecided: Vec<(ProducerId, Offset)>,
    /// The offset before which all is committed.
    committed: Offset,
    /// Whether a read has passed over a version that may yet become visible.
    pub met_undecided: Cell<bool>,
}

#[derive(PartialEq)]
pub(super) enum Visibility {
    Visible,
    Undecided,
    Aborted,
}

impl<'a> Snapshot<'a> {
    /// The index must have reached `end`.
    pub fn new(log: &IndexedLog, end: Offset) -> Snapshot<'_> {
        let (index, undecided) =
            (log.index.borrow(), log.partition.segments.state().transactions.undecided());
        Snapshot {
            log,
            generation: index.generation(),
            layers: index.layers().clone(),
            end,
            undecided,
            committed: log.partition.bounds().end,
            met_undecided: Cell::new(false),
        }
    }

    pub fn generation(&self) -> u64 {
        self.generation
    }

    pub fn layers(&self) -> &Layers {
        &self.layers
    }

    /// The offset before which no transaction is undecided.
    pub fn decided_end(&self) -> Offset {
        self.undecided.iter().map(|(_, first)| *first).fold(self.end, Ord::min)
    }

    /// The offset before which it never changes.
    pub fn stable_end(&self) -> Offset {
        self.decided_end().min(self.committed)
    }

    pub fn until(&self, end: Offset) -> Snapshot<'a> {
        Snapshot { end, ..self.clone() }
    }

    /// It is right about the keys that have been written from `offset` on, and quicker to scan.
    pub fn without_runs_before(&self, offset: Offset) -> Snapshot<'a> {
        let later = self.layers.runs.iter().filter(|run| run.info.offsets.end > offset);
        let layers = Layers { runs: later.cloned().collect(), ..self.layers.clone() };
        Snapshot { layers, ..self.clone() }
    }

    /// Whether its entries in memory show all that has changed of what was read from `earlier`.
    pub fn continues(&self, earlier: &Snapshot) -> bool {
        self.generation == earlier.generation
            && self.layers.runs.first().is_none_or(|run| run.info.offsets.end <= earlier.end)
            && (!earlier.met_undecided.get() || self.undecided == earlier.undecided)
    }

    /// Whether what has been read from it still holds.
    pub fn is_valid(&self) -> bool {
        self.log.catch_up();
        self.log.index.borrow().generation() == self.generation
    }

    pub async fn visibility(&self, version: &Version) -> Result<Visibility> {
        let (Some(producer), offset) = (version.producer(), version.offset) else {
            return Ok(Visibility::Visible);
        };
        if self.undecided.iter().any(|(id, first)| *id == producer && *first <= offset) {
            self.met_undecided.set(true);
            return Ok(Visibility::Undecided);
        }
        let aborted = Box::pin(self.log.partition.reader.aborted_in(offset..offset + 1)).await?;
        let is_aborted = aborted.iter().any(|span| span.producer == producer);
        Ok(if is_aborted { Visibility::Aborted } else { Visibility::Visible })
    }

    /// The latest version of an indexed key before `end`, whatever its visibility.
    pub async fn version_before(&self, key: &Bytes, end: Offset) -> Result<Option<Version>> {
        let (place, Layers { recent, frozen, runs }) =
            (Place::before(key.clone(), end), &self.layers);
        let mut found = recent.find(&place).or_else(|| frozen.as_ref()?.0.find(&place));
        if found.is_none() {
            let hash = KeyHash::of(key);
            for run in runs.iter().filter(|run| run.info.offsets.start < end) {
                found =
                    run.find(&place, hash).await.map_err(|error| self.log.on_read_error(error))?;
                if found.is_some() {
                    break;
                }
            }
        }
        Ok(found.filter(|version| version.offset >= self.log.partition.segments.stored().start))
    }

    /// The visible version before `end`, and whether a transaction may yet replace it.
    pub async fn latest(&self, key: &Bytes, mut end: Offset) -> Result<(Option<Version>, bool)> {
        let mut is_contended = false;
        while let Some(version) = self.version_before(key, end).await? {
            match self.visibility(&version).await? {
                Visibility::Visible => return Ok((Some(version), is_contended)),
                visibility => is_contended |= visibility == Visibility::Undecided,
            }
            end = version.first_alike();
        }
        Ok((None, is_contended))
    }

    /// The next key from `place` on, with its visible version if it has one.
    pub async fn next_key(
        &self,
        cursor: &mut Cursor,
        place: &Place,
    ) -> Result<Option<(Bytes, Option<Version>)>> {
        let mut next = async |place: &Place| -> Result<Option<Entry>> {
            cursor.first_from(place).await.map_err(|error| self.log.on_read_error(error))
        };
        let Some((key, mut version)) = next(place).await? else { return Ok(None) };
        while version.offset >= self.end || self.visibility(&version).await? != Visibility::Visible
        {
            let end = if version.offset < self.end { version.first_alike() } else { self.end };
            match next(&Place::before(key.clone(), end)).await? {
                Some((same, earlier)) if same == key => version = earlier,
                _ => return Ok(Some((key, None))),
            }
        }
        Ok(Some((
            key,
            Some(version).filter(|it| it.offset >= self.log.partition.segments.stored().start),
        )))
    }

    /// `None` if retention or compaction has removed it.
    pub async fn record(&self, offset: Offset) -> Result<Option<Rc<StoredRecord>>> {
        let (partition, caches) = (&self.log.partition, &self.log.caches);
        if let Some(record) = caches.records.get(&(self.generation, offset)) {
            return Ok(Some(record));
        }
        let read = async {
            let is_durable = || {
                partition.segments.stored().end > offset
                    || partition.segments.staged_end() <= offset
            };
            partition
                .context
                .wait(|| is_durable() || partition.context.check_in_service().is_err())
                .await;
            partition.context.check_in_service()?;
            match maps::read_record(self.log, offset).await {
                None => partition.reader.record_at(offset).await,
                found => Ok(found),
            }
        };
        let record = Box::pin(read).await?.map(Rc::new);
        record.iter().for_each(|record| caches.put_record(self.generation, record.clone()));
        Ok(record)
    }

    pub async fn value(&self, version: Option<Version>) -> Result<Option<Bytes>> {
        let Some(version) = version else { return Ok(None) };
        Ok(Some(self.live_record(version).await?.value.clone().unwrap_or_default()))
    }

    /// Compaction removes a tombstone in the end, and the key then has no record.
    pub async fn record_of(&self, version: Version) -> Result<Option<Rc<StoredRecord>>> {
        match version.is_tombstone {
            true => self.record(version.offset).await,
            false => self.live_record(version).await.map(Some),
        }
    }

    /// The record of a visible version. Fails as overtaken if the log has removed it since.
    pub async fn live_record(&self, version: Version) -> Result<Rc<StoredRecord>> {
        let moved_on =
            || Error::from(Refusal::Overtaken.because("the log has moved on; try again"));
        self.record(version.offset).await?.ok_or_else(moved_on)
    }
}

pub(super) fn overtaken() -> Error {
    Refusal::Overtaken.because("other writes keep coming first; try again").into()
}
