//! The table at one moment: which version of a key counts, and its record.

use std::rc::Rc;

use bytes::Bytes;

use super::PartitionTable;
use super::block::KeyHash;
use super::cursor::Cursor;
use super::index::Layers;
use super::version::{Entry, Place, Version};
use crate::base::record::StoredRecord;
use crate::base::types::{Error, LeaderEpoch, Offset, ProducerId, Refusal, Result};
use crate::runtime::io;

pub(super) struct Snapshot<'a> {
    pub table: &'a PartitionTable,
    pub life: u64,
    pub layers: Layers,
    /// Later records are left out.
    pub end: Offset,
    /// Where each producer's undecided records begin.
    undecided: Vec<(ProducerId, Offset)>,
}

#[derive(PartialEq)]
pub(super) enum Standing {
    Counts,
    Undecided,
    Aborted,
}

impl PartitionTable {
    /// Waits until this node knows all that is committed, and `is_ready`. Returns its epoch.
    pub(super) async fn until_ready(&self, is_ready: impl Fn() -> bool) -> Result<LeaderEpoch> {
        let check = || {
            self.partition.check_in_service()?;
            if !self.partition.config().table {
                return Err(Refusal::Invalid.because("the topic is no table any more").into());
            }
            let epoch = self.partition.check_leader(LeaderEpoch::UNKNOWN)?;
            let is_known = self.is_open.get() && self.partition.check_end_known().is_ok();
            match is_known && is_ready() {
                true => Ok(Some(epoch)),
                false => self.failure.borrow().clone().map_or(Ok(None), Err),
            }
        };
        let mut outcome = Ok(None);
        self.partition
            .wait(|| {
                outcome = check();
                !matches!(outcome, Ok(None))
            })
            .await;
        outcome.map(|epoch| epoch.expect("it was waited for"))
    }

    /// The index must have reached `end`.
    pub(super) fn snapshot(&self, end: Offset) -> Snapshot<'_> {
        let index = self.index.borrow();
        Snapshot {
            table: self,
            life: index.life,
            layers: index.layers.clone(),
            end,
            undecided: self.partition.undecided(),
        }
    }
}

impl Snapshot<'_> {
    /// Whether what has been read from it still holds.
    pub fn is_valid(&self) -> bool {
        self.table.absorb();
        self.table.index.borrow().life == self.life
    }

    pub async fn standing(&self, version: &Version) -> Result<Standing> {
        let (Some(producer), offset) = (version.transaction, version.offset) else {
            return Ok(Standing::Counts);
        };
        if self.undecided.iter().any(|(id, first)| *id == producer && *first <= offset) {
            return Ok(Standing::Undecided);
        }
        let aborted = Box::pin(self.table.partition.aborted_in(offset..offset + 1)).await?;
        Ok(if aborted.iter().any(|span| span.producer == producer) {
            Standing::Aborted
        } else {
            Standing::Counts
        })
    }

    /// The latest version of an indexed key before `end`, whatever its standing.
    pub async fn version_before(&self, key: &Bytes, end: Offset) -> Result<Option<Version>> {
        let (place, Layers { recent, frozen, runs }) =
            (Place::before(key.clone(), end), &self.layers);
        let mut found = recent.find(&place).or_else(|| frozen.as_ref()?.0.find(&place));
        if found.is_none() {
            let hash = KeyHash::of(key);
            for run in runs.iter().filter(|run| run.label.offsets.start < end) {
                found =
                    run.find(&place, hash).await.map_err(|error| self.table.on_bad_run(error))?;
                if found.is_some() {
                    break;
                }
            }
        }
        Ok(found.filter(|version| version.offset >= self.table.partition.stored().start))
    }

    /// The version that counts before `end`, and whether a transaction may yet replace it.
    pub async fn latest(&self, key: &Bytes, mut end: Offset) -> Result<(Option<Version>, bool)> {
        let mut is_contended = false;
        while let Some(version) = self.version_before(key, end).await? {
            match self.standing(&version).await? {
                Standing::Counts => return Ok((Some(version), is_contended)),
                standing => is_contended |= standing == Standing::Undecided,
            }
            end = version.offset;
        }
        Ok((None, is_contended))
    }

    /// The next key from `place` on, with its version that counts if it has one.
    pub async fn next_key(
        &self,
        cursor: &mut Cursor,
        place: &Place,
    ) -> Result<Option<(Bytes, Option<Version>)>> {
        let mut next = async |place: &Place| -> Result<Option<Entry>> {
            cursor.first_from(place).await.map_err(|error| self.table.on_bad_run(error))
        };
        let Some((key, mut version)) = next(place).await? else { return Ok(None) };
        while version.offset >= self.end || self.standing(&version).await? != Standing::Counts {
            match next(&Place::before(key.clone(), version.offset.min(self.end))).await? {
                Some((same, earlier)) if same == key => version = earlier,
                _ => return Ok(Some((key, None))),
            }
        }
        Ok(Some((key, Some(version).filter(|it| it.offset >= self.table.partition.stored().start))))
    }

    /// `None` if retention or compaction has removed it.
    pub async fn record(&self, offset: Offset) -> Result<Option<Rc<StoredRecord>>> {
        let (partition, caches) = (&self.table.partition, &self.table.caches);
        if let Some(record) = caches.records.get(&(self.life, offset)) {
            return Ok(Some(record));
        }
        let read = async {
            let is_durable = || partition.stored().end > offset || partition.staged_end() <= offset;
            partition.wait(|| is_durable() || partition.check_in_service().is_err()).await;
            partition.check_in_service()?;
            partition.record_at(offset).await
        };
        let record = Box::pin(read).await?.map(Rc::new);
        record.iter().for_each(|record| caches.keep_record(self.life, record.clone()));
        Ok(record)
    }

    /// The record of a version that counts, which is gone only if the log has moved on.
    pub async fn live_record(&self, version: Version) -> Result<Rc<StoredRecord>> {
        let moved_on =
            || Error::from(Refusal::Overtaken.because("the log has moved on; try again"));
        self.record(version.offset).await?.ok_or_else(moved_on)
    }
}

/// Lets other work run once in a while, during a long walk.
pub(super) async fn pace(steps: usize) {
    if steps % 512 == 511 {
        io::yield_now().await;
    }
}
