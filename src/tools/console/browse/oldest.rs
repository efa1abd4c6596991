//! Reading forwards: a merge of the partitions by time.

use std::collections::BTreeMap;

use anyhow::Result;

use super::reader::{PARTITIONS_PER_FETCH, Reader};
use super::{PAGE, Page, Place, Spans};
use crate::base::types::{Offset, Timestamp};
use crate::tools::client::Cursor;

#[derive(Clone)]
pub struct Oldest {
    /// For each partition, a place that nothing unread comes before, and the partition's end.
    unread: BTreeMap<i32, (Place, Offset)>,
    /// The oldest matches so far. Each is held until no partition can have an older one.
    pub(super) page: Page,
    /// The number of offsets that there were to read at first.
    pub total: i64,
}

impl Oldest {
    pub fn new(spans: Spans) -> Oldest {
        let unread = spans.into_iter().map(|(partition, span)| {
            (partition, (Place { time: Timestamp::NONE, partition, offset: span.start }, span.end))
        });
        let search = Oldest { unread: unread.collect(), page: Page::new(), total: 0 };
        Oldest { total: search.left(), ..search }
    }

    pub fn left(&self) -> i64 {
        self.unread.values().map(|(next, end)| (*end - next.offset).max(0)).sum()
    }

    pub(super) fn partitions(&self) -> usize {
        self.unread.len()
    }

    pub fn is_finished(&self) -> bool {
        self.left() == 0 && self.page.is_empty()
    }

    /// Reads for a short time, and returns the next messages, oldest first.
    pub fn step(&mut self, reader: &mut Reader) -> Result<Page> {
        while let cursors = self.most_behind()
            && !cursors.is_empty()
            && reader.has_time()
        {
            self.read(reader, cursors)?;
        }
        let held = self.open().map(|it| it.0).min().map(|it| self.page.split_off(&it));
        Ok(std::mem::replace(&mut self.page, held.unwrap_or_default()))
    }

    fn open(&self) -> impl Iterator<Item = (Place, Offset)> {
        self.unread.values().copied().filter(|(next, end)| next.offset < *end)
    }

    /// Of the partitions that may still add to the page.
    fn most_behind(&self) -> Vec<Cursor> {
        let last = self.page.keys().nth(PAGE - 1);
        let mut open = Vec::from_iter(self.open().filter(|it| last.is_none_or(|at| it.0 < *at)));
        open.sort_unstable();
        let cursor = |(at, end): (Place, _)| Cursor {
            partition: at.partition,
            next: at.offset,
            end: Some(end),
        };
        open.into_iter().take(PARTITIONS_PER_FETCH).map(cursor).collect()
    }

    fn read(&mut self, reader: &mut Reader, cursors: Vec<Cursor>) -> Result<()> {
        let (sieve, mut left_out) = (reader.sieve, BTreeMap::new());
        let reached = reader.fetch(cursors, |partition, record| {
            let Some((next, _)) = self.unread.get_mut(&partition) else { return };
            if left_out.contains_key(&partition) {
                return;
            }
            next.time = next.time.max(record.timestamp);
            let place = Place { offset: record.offset, ..*next };
            self.page.extend(sieve(partition, record).map(|row| (place, row)));
            if self.page.len() > PAGE {
                left_out.extend(self.page.pop_last().map(|(at, _)| (at.partition, at)));
            }
        })?;
        for (partition, offset) in reached {
            self.unread.entry(partition).and_modify(|it| it.0.offset = offset);
        }
        for (partition, place) in left_out {
            self.unread.entry(partition).and_modify(|it| it.0 = place);
        }
        Ok(())
    }
}
