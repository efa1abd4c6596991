//! The records that the cluster may lack: those of a node from the divergence on, without markers
//! and without the transactions that the node did not see commit.
//!
//! A transaction that committed here may have begun before the divergence. If the cluster, which
//! never saw that commit, has aborted it, its earlier records are candidates too. They are read
//! from the cluster, so that a transaction is recovered whole.
//!
//! A transaction that had not ended here may have been committed without its records. Those records
//! are uncertain if the cluster's next marker of their producer is a commit.

use std::collections::{BTreeMap, HashMap};

use anyhow::Result;

use super::divergence::Logs;
use crate::base::record::{BatchHeader, Compression, Outcome, StoredRecord};
use crate::base::types::{Offset, ProducerId};
use crate::tools::offline::{Finding, LocalLog, NO_END, Piece};

#[derive(Default)]
pub struct Candidates {
    from: Offset,
    /// The last offset of each transaction that did not commit, by its producer and first offset.
    uncommitted: BTreeMap<(i64, Offset), Offset>,
    /// Whether each producer's first marker after the divergence is a commit.
    first_outcomes: HashMap<ProducerId, bool>,
    /// The first offset of each transaction that committed here, and that the cluster aborted.
    straddling: HashMap<ProducerId, Offset>,
    /// The records in the batches after the divergence, committed or not.
    pub count: u64,
    pub uncommitted_records: u64,
    pub doubtful_records: u64,
    /// A codec that the producers used, without which a record may be too large for the topic.
    pub compression: Compression,
    pub damage: Vec<Finding>,
}

/// The offsets and the number of records of a transaction so far.
struct Open {
    first: Offset,
    last: Offset,
    records: u64,
}

impl Candidates {
    pub fn scan(logs: &mut Logs) -> Result<Self> {
        let Logs { local, remote, divergence, force } = logs;
        let from = divergence.local;
        let (mut it, mut open) = Candidates::until_end(local, from)?;
        if !open.is_empty() {
            remote.read(divergence.remote..remote.bounds.end, |batch| {
                let Some(marker) = batch.header.marker() else { return Ok(()) };
                let producer = marker.producer.id;
                match open.remove(&producer) {
                    Some(open) if marker.outcome != Outcome::Commit => it.leave_out(producer, open),
                    Some(open) if !*force => {
                        it.uncommitted.insert((producer.0, open.first), open.last);
                        it.doubtful_records += open.records;
                    }
                    Some(_) | None => {}
                }
                Ok(())
            })?;
        }
        open.into_iter().for_each(|(producer, open)| it.leave_out(producer, open));
        if it.first_outcomes.values().any(|commits| *commits) {
            let aborted = remote.aborted_before(from)?.into_iter();
            it.straddling =
                aborted.filter(|(id, _)| it.first_outcomes.get(id) == Some(&true)).collect();
            // One whose marker is the last record that the logs share was aborted on both sides.
            if let Some(marker) = remote.batch_at(from + -1)?.and_then(|it| it.header.marker()) {
                it.straddling.remove(&marker.producer.id);
            }
        }
        Ok(it)
    }

    /// Finds the candidates from the node's log alone, without asking the cluster.
    pub fn of_node(local: &LocalLog) -> Result<Self> {
        let (mut it, open) = Candidates::until_end(local, local.start)?;
        open.into_iter().for_each(|(producer, open)| it.leave_out(producer, open));
        Ok(it)
    }

    /// Also returns the transactions that are open at the end of the node's log.
    fn until_end(local: &LocalLog, from: Offset) -> Result<(Self, HashMap<ProducerId, Open>)> {
        let mut it = Candidates { from, ..Candidates::default() };
        let mut open = HashMap::<ProducerId, Open>::new();
        local.read(from..NO_END, |piece| {
            match piece {
                // The damage may hide an abort, so a later commit says nothing of these.
                Piece::Damaged(finding) => {
                    it.damage.push(finding);
                    open.drain().for_each(|(producer, open)| it.leave_out(producer, open));
                }
                Piece::Batch(batch) => it.note(&batch.header, &mut open)?,
            }
            anyhow::Ok(())
        })?;
        Ok((it, open))
    }

    fn note(&mut self, header: &BatchHeader, open: &mut HashMap<ProducerId, Open>) -> Result<()> {
        if let Some(marker) = header.marker() {
            let (producer, commits) = (marker.producer.id, marker.outcome == Outcome::Commit);
            self.first_outcomes.entry(producer).or_insert(commits && self.damage.is_empty());
            if let Some(open) = open.remove(&producer).filter(|_| !commits) {
                self.leave_out(producer, open);
            }
            return Ok(());
        }
        let (first, records) = (header.base_offset(), header.record_count().max(0) as u64);
        self.count += records;
        if self.compression == Compression::None {
            self.compression = header.compression()?;
        }
        if let Some(producer) = transaction_of(header) {
            let open = open.entry(producer).or_insert(Open { first, last: first, records: 0 });
            (open.last, open.records) = (header.last_offset(), open.records + records);
        }
        Ok(())
    }

    fn leave_out(&mut self, producer: ProducerId, open: Open) {
        self.uncommitted.insert((producer.0, open.first), open.last);
        self.uncommitted_records += open.records;
    }

    /// The offset before which there is no candidate.
    pub fn first(&self) -> Offset {
        self.straddling.values().copied().fold(self.from, Offset::min)
    }

    /// Visits the candidates in order. Each call visits the same ones.
    pub fn read(
        &self,
        logs: &mut Logs,
        mut visit: impl FnMut(StoredRecord) -> Result<()>,
    ) -> Result<()> {
        logs.remote.read(self.first()..self.from, |batch| {
            let began = transaction_of(&batch.header).and_then(|id| self.straddling.get(&id));
            match began.is_some_and(|first| *first <= batch.header.base_offset()) {
                true => batch.records()?.into_iter().try_for_each(&mut visit),
                false => Ok(()),
            }
        })?;
        logs.local.read(self.from..NO_END, |piece| match piece {
            Piece::Batch(batch) if self.is_committed_data(&batch.header) => {
                let records = batch.records()?.into_iter();
                records.filter(|record| record.offset >= self.from).try_for_each(&mut visit)
            }
            _ => Ok(()),
        })
    }

    fn is_committed_data(&self, header: &BatchHeader) -> bool {
        let is_left_out = |ProducerId(id)| {
            let offset = header.base_offset();
            let mut begun = self.uncommitted.range((id, Offset(0))..=(id, offset));
            begun.next_back().is_some_and(|(_, last)| offset <= *last)
        };
        !header.is_control() && !transaction_of(header).is_some_and(is_left_out)
    }
}

/// The producer whose transaction a batch of records is part of.
pub fn transaction_of(header: &BatchHeader) -> Option<ProducerId> {
    header.producer().filter(|_| header.is_transactional() && !header.is_control()).map(|it| it.id)
}
