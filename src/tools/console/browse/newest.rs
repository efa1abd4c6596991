//! Reading backwards: each partition in windows that double, while it may have newer messages.

use std::collections::BTreeMap;
use std::ops::Range;

use anyhow::Result;
use uuid::Uuid;

use super::reader::{PARTITIONS_PER_FETCH, Reader};
use super::{PAGE, Page, Place, Spans};
use crate::base::types::{Offset, Timestamp};
use crate::tools::client::Cursor;

/// About how many offsets the first windows have together.
const FIRST_OFFSETS: usize = 2000;

#[derive(Clone)]
pub struct Newest {
    windows: BTreeMap<i32, Window>,
    /// The newest matches so far.
    pub(super) page: Page,
    /// Where each partition ended when it was last seen.
    ends: BTreeMap<i32, Offset>,
    topic: Option<Uuid>,
}

#[derive(Clone)]
struct Window {
    /// No window goes back further.
    floor: Offset,
    span: Range<Offset>,
    next: Offset,
    /// The times that its first and its latest record count with, once it has any.
    times: Option<(Timestamp, Timestamp)>,
    /// The earliest time in the windows after it.
    ceiling: Timestamp,
}

impl Window {
    fn new(within: Range<Offset>, offsets: i64, ceiling: Timestamp) -> Window {
        let next = within.start.max(within.end + -offsets);
        Window { floor: within.start, span: next..within.end, next, times: None, ceiling }
    }

    fn before(&self) -> Window {
        let ceiling = self.times.map_or(self.ceiling, |it| it.0);
        Window::new(self.floor..self.span.start, 2 * (self.span.end - self.span.start), ceiling)
    }

    fn time_of(&mut self, stated: Timestamp) -> Timestamp {
        let time = stated.min(self.ceiling);
        let (_, latest) = self.times.get_or_insert((time, time));
        *latest = time.max(*latest);
        *latest
    }
}

impl Newest {
    /// Leaves out what `earlier` has covered, unless the topic has been created anew.
    pub fn new(topic: Option<Uuid>, mut spans: Spans, earlier: Option<Newest>) -> Newest {
        let mut ends = earlier.filter(|it| it.topic == topic).map(|it| it.ends).unwrap_or_default();
        for (partition, span) in &mut spans {
            let seen = ends.insert(*partition, span.end).filter(|it| *it <= span.end);
            span.start = span.start.max(seen.unwrap_or(span.start));
        }
        spans.retain(|_, it| !it.is_empty());
        let each = (FIRST_OFFSETS / spans.len().max(1)).clamp(2, PAGE) as i64;
        let window = |(partition, span)| (partition, Window::new(span, each, Timestamp(i64::MAX)));
        Newest { windows: spans.into_iter().map(window).collect(), page: Page::new(), ends, topic }
    }

    pub(super) fn partitions(&self) -> usize {
        self.ends.len()
    }

    pub fn is_finished(&self) -> bool {
        self.windows.is_empty()
    }

    /// Reads for a short time. It returns no messages until it is finished.
    pub fn step(&mut self, reader: &mut Reader) -> Result<Page> {
        while !self.is_finished() && reader.has_time() {
            let unread = self.windows.iter().filter(|(_, it)| it.next < it.span.end);
            let cursors =
                Vec::from_iter(unread.take(PARTITIONS_PER_FETCH).map(|(&partition, it)| Cursor {
                    partition,
                    next: it.next,
                    end: Some(it.span.end),
                }));
            if cursors.is_empty() { self.go_back() } else { self.read(reader, cursors)? }
        }
        Ok(if self.is_finished() { std::mem::take(&mut self.page) } else { Page::new() })
    }

    fn go_back(&mut self) {
        let oldest = self.page.keys().next().filter(|_| self.page.len() == PAGE);
        self.windows.retain(|&partition, it| {
            *it = it.before();
            let bound = Place { time: it.ceiling, partition, offset: it.span.end };
            !it.span.is_empty() && oldest.is_none_or(|oldest| bound > *oldest)
        });
    }

    fn read(&mut self, reader: &mut Reader, cursors: Vec<Cursor>) -> Result<()> {
        let sieve = reader.sieve;
        let reached = reader.fetch(cursors, |partition, record| {
            let Some(window) = self.windows.get_mut(&partition) else { return };
            let (time, offset) = (window.time_of(record.timestamp), record.offset);
            let place = Place { time, partition, offset };
            self.page.extend(sieve(partition, record).map(|row| (place, row)));
            if self.page.len() > PAGE {
                self.page.pop_first();
            }
        })?;
        for (partition, offset) in reached {
            self.windows.entry(partition).and_modify(|it| it.next = offset);
        }
        Ok(())
    }
}
