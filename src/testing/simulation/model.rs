//! What one partition may hold, given what was asked of it and what was acknowledged.

use bytes::Bytes;

use crate::{Offset, Record, StoredRecord, Timestamp};

/// More than a record and its batch take beyond the value.
const OVERHEAD: usize = 100;

/// A record, in few bytes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Expected {
    pub id: u64,
    pub len: usize,
    /// Whether an append may end with this record.
    pub ends_append: bool,
}

impl Expected {
    /// Out of order on purpose.
    pub fn timestamp(&self) -> Timestamp {
        Timestamp((self.id * 10 + self.id * 7919 % 200) as i64)
    }

    fn value(&self) -> Bytes {
        let mut value = self.id.to_be_bytes().repeat(self.len.div_ceil(8));
        value.truncate(self.len);
        value.into()
    }

    pub fn record(&self) -> Record {
        Record::new(self.value()).with_timestamp(self.timestamp())
    }
}

#[derive(Default)]
pub struct Model {
    /// By offset, acknowledged or not.
    pub records: Vec<Expected>,
    pub start: i64,
    /// Records before this were acknowledged or shown to a reader, and must never be lost.
    pub durable: i64,
    /// A change that was asked for and not acknowledged.
    pub trimming: Option<i64>,
    pub truncating: Option<i64>,
    /// Retention may have dropped the records before this, and no others.
    pub expirable: i64,
}

impl Model {
    pub fn end(&self) -> i64 {
        self.records.len() as i64
    }

    /// Notes how far a limit of `bytes` lets retention go, now that the log has grown.
    pub fn allow_retention(&mut self, bytes: usize) {
        let mut kept = 0;
        let enough = self.records.iter().rposition(|record| {
            kept += record.len + OVERHEAD;
            kept >= bytes
        });
        self.expirable = self.expirable.max(enough.unwrap_or(0) as i64);
    }

    pub fn check_start(&self, start: i64) {
        let expired = (self.start..=self.expirable).contains(&start);
        let trimmed = start == self.start || Some(start) == self.trimming;
        assert!(expired || trimmed, "the start moved from {} to {start}", self.start);
    }

    pub fn truncate(&mut self, end: i64) {
        self.records.truncate(end as usize);
        self.records.last_mut().into_iter().for_each(|last| last.ends_append = true);
        (self.durable, self.expirable) = (end, self.expirable.min(end));
    }

    pub fn check_read(&mut self, from: i64, found: &[StoredRecord]) {
        for (offset, record) in (from..).zip(found) {
            let expected = self.records[offset as usize];
            assert_eq!((record.offset, record.timestamp), (Offset(offset), expected.timestamp()));
            assert!(record.value == Some(expected.value()), "the value at {offset} differs");
        }
        self.durable = self.durable.max(from + found.len() as i64);
    }

    pub fn first_at(&self, start: i64, time: Timestamp) -> Option<Offset> {
        (start..self.end()).find(|at| self.records[*at as usize].timestamp() >= time).map(Offset)
    }

    /// Checks the bounds that recovery found, and takes them as the truth from now on.
    pub fn reconcile(&mut self, start: i64, end: i64) {
        self.check_start(start);
        if Some(end) != self.truncating {
            assert!(end >= self.durable, "records {end} to {} were lost", self.durable);
            assert!(end <= self.end(), "records {} to {end} were revived", self.end());
            assert!(end == 0 || self.records[end as usize - 1].ends_append, "an append was split");
        }
        self.truncate(end);
        (self.start, self.trimming, self.truncating) = (start, None, None);
    }
}
