//! How records enter a queue: from the log, from the log again after a load, and when they are due.

use std::ops::Range;

use super::keys::Keys;
use super::open::OpenRecords;
use super::position::{Due, Position};
use super::runs::{Attempts, Run, Status, extend_ranges};
use crate::base::record::{Batch, BatchError};
use crate::base::types::{Offset, Timestamp};

/// The parts of a queue's state that this changes.
pub struct Intake<'a> {
    pub position: &'a mut Position,
    pub open: &'a mut OpenRecords,
    /// The delayed records that are expected in what has yet to be read again.
    pub expected: &'a mut i64,
}

/// What a queue needs to know of a record.
struct Summary {
    offset: Offset,
    key: Option<u64>,
    due: Option<Due>,
}

impl Intake<'_> {
    fn summarize(
        &self,
        batch: &Batch,
        offsets: &Range<Offset>,
    ) -> Result<Vec<Summary>, BatchError> {
        let mut records = Vec::new();
        batch.each_key(|record| {
            let (offset, time) = (record.offset, batch.header.has_delays().then(|| record.due()));
            let key = record.key.filter(|_| self.open.is_ordered()).map(Keys::hash);
            let due = time.flatten().map(|time| Due { time, offset });
            records.extend(offsets.contains(&offset).then_some(Summary { offset, key, due }));
        })?;
        Ok(records)
    }

    /// Takes in the batch at the position, and returns the records for the index. After an error,
    /// nothing has changed.
    pub fn take_in(&mut self, batch: &Batch, now: Timestamp) -> Result<Vec<Due>, BatchError> {
        let header = &batch.header;
        let offsets = self.position.next.max(header.base_offset())..header.next_offset();
        let is_whole = header.record_count() > header.last_offset_delta();
        let (mut opened, mut delayed, attempts) = (Vec::new(), Vec::new(), Attempts::default());
        if is_whole && !header.has_delays() && !self.open.is_ordered() {
            extend_ranges(&mut opened, offsets.clone());
        } else {
            let records = self.summarize(batch, &offsets)?;
            self.count_gaps(&offsets, &records);
            for Summary { offset, key, due } in records {
                key.inspect(|key| self.open.add_key(*key, offset));
                match due {
                    Some(due) if self.position.is_ahead(due) => delayed.push(due),
                    // An earlier leader's clock was ahead of this one's.
                    Some(Due { time, .. }) if time > now => {
                        let (offsets, status) = (offset..offset + 1, Status::Waiting(time));
                        self.open.runs.set(Run { offsets, status, attempts })
                    }
                    _ => extend_ranges(&mut opened, offset..offset + 1),
                }
            }
        }
        if let Some(latest) = delayed.iter().max() {
            self.position.on_delayed(offsets.clone(), delayed.len(), *latest);
        }
        opened.into_iter().for_each(|it| self.open.make_ready(it, attempts));
        self.position.next = offsets.end;
        Ok(delayed)
    }

    fn count_gaps(&mut self, offsets: &Range<Offset>, records: &[Summary]) {
        let from = offsets.start.max(self.position.began_at).min(offsets.end);
        let present = records.iter().filter(|it| it.offset >= from).count();
        self.position.removed += offsets.end - from - present as i64;
    }

    /// Moves the position past markers and aborted records.
    pub fn pass_hidden(&mut self, end: Offset) {
        self.position.next = self.position.next.max(end);
    }

    /// Moves the position up to the log's start.
    pub fn pass_removed(&mut self, start: Offset) {
        self.position.removed += (start - self.position.next).max(0);
        self.pass_hidden(start);
    }

    /// As [`Intake::take_in`], for a batch that is read again.
    pub fn take_in_again(&mut self, batch: &Batch) -> Result<Vec<Due>, BatchError> {
        let records = match batch.header.has_delays() || self.open.is_ordered() {
            true => self.summarize(batch, &self.open.unread())?,
            false => Vec::new(),
        };
        let mut delayed = Vec::new();
        for Summary { offset, key, due } in records {
            let is_spanned = || self.position.next_delayed(offset) == Some(offset);
            let due = due.filter(|due| self.position.is_ahead(*due) && is_spanned());
            let is_open = || self.open.runs.at(offset).is_some_and(|it| !it.is_dying());
            if let Some(key) = key.filter(|_| due.is_some() || is_open()) {
                self.open.add_key(key, offset);
            }
            delayed.extend(due);
        }
        *self.expected -= delayed.len() as i64;
        self.pass_again(batch.header.next_offset());
        Ok(delayed)
    }

    /// Notes that the log has been read again up to `end`, and skips what need not be.
    pub fn pass_again(&mut self, end: Offset) {
        let unread = self.open.unread();
        let end = end.max(unread.start);
        let keyed = self.open.runs.from(end).next().filter(|_| self.open.is_ordered());
        let needed = [keyed.map(|it| it.offsets.start.max(end)), self.position.next_delayed(end)];
        self.open.on_read_again(needed.into_iter().flatten().fold(unread.end, Offset::min));
        if self.open.unread().is_empty() {
            self.position.on_recounted(std::mem::take(self.expected));
        }
    }

    /// Opens the index's earliest record.
    pub fn on_due(&mut self, due: Due) {
        self.position.on_taken(due);
        self.open.make_ready(due.offset..due.offset + 1, Attempts::default());
    }
}
