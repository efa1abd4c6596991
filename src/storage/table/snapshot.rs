//! The table at one moment: which version of a key is visible, and its record.

use std::rc::Rc;

use bytes::Bytes;

use super::block::KeyHash;
use super::cursor::{Cursor, Layers};
use super::indexed_log::IndexedLog;
use super::version::{Entry, Place, Version};
use crate::base::record::StoredRecord;
use crate::base::types::{Error, Offset, ProducerId, Refusal, Result};

pub(super) struct Snapshot<'a> {
    pub log: &'a IndexedLog,
    generation: u64,
    layers: Layers,
    /// Later records are left out.
    pub end: Offset,
    /// Where each producer's undecided records begin.
    undecided: Vec<(ProducerId, Offset)>,
}

#[derive(PartialEq)]
pub(super) enum Visibility {
    Visible,
    Undecided,
    Aborted,
}

impl Snapshot<'_> {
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
        }
    }

    pub fn generation(&self) -> u64 {
        self.generation
    }

    pub fn layers(&self) -> &Layers {
        &self.layers
    }

    /// Whether what has been read from it still holds.
    pub fn is_valid(&self) -> bool {
        self.log.catch_up();
        self.log.index.borrow().generation() == self.generation
    }

    pub async fn visibility(&self, version: &Version) -> Result<Visibility> {
        let (Some(producer), offset) = (version.transaction, version.offset) else {
            return Ok(Visibility::Visible);
        };
        if self.undecided.iter().any(|(id, first)| *id == producer && *first <= offset) {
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
            end = version.offset;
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
            match next(&Place::before(key.clone(), version.offset.min(self.end))).await? {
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
            partition.reader.record_at(offset).await
        };
        let record = Box::pin(read).await?.map(Rc::new);
        record.iter().for_each(|record| caches.put_record(self.generation, record.clone()));
        Ok(record)
    }

    /// The record of a visible version. Fails as overtaken if the log has removed it since.
    pub async fn live_record(&self, version: Version) -> Result<Rc<StoredRecord>> {
        let moved_on =
            || Error::from(Refusal::Overtaken.because("the log has moved on; try again"));
        self.record(version.offset).await?.ok_or_else(moved_on)
    }
}
