//! Reading a topic's messages a page at a time, in the order of their times.
//!
//! A search advances only within a request, for a short time, so leaving it is all that stops it.

use std::collections::{BTreeMap, HashMap};
use std::time::{Duration, Instant};

use anyhow::Result;
use hashlink::LinkedHashMap;
use memchr::memmem;

use crate::base::record::StoredRecord;
use crate::base::types::{Offset, Timestamp};
use crate::tools::client::{Cluster, Consumer, Cursor, Topic};

pub const PAGE: usize = 50;
const STEP_TIME: Duration = Duration::from_millis(400);
/// The oldest positions are forgotten when there are more, or when they have more cursors.
const MOST_POSITIONS: usize = 4096;
const MOST_CURSORS: usize = 200_000;

/// Text that must occur in a message. Empty text occurs in all.
pub struct Filter<'a> {
    pub key: &'a str,
    pub value: &'a str,
    /// It is sought in `NAME=VALUE`.
    pub header: &'a str,
}

/// Where a search goes on.
#[derive(Clone)]
pub struct Position {
    /// Each has an end.
    pub cursors: Vec<Cursor>,
    /// The number of offsets that there were to read at first.
    pub total: i64,
}

#[derive(Default)]
pub struct Searches {
    positions: LinkedHashMap<u64, Position>,
    cursors: usize,
}

/// Which messages a page has if more are found than fit.
#[derive(Clone, Copy, PartialEq)]
pub enum Keep {
    Oldest,
    Newest,
}

impl Filter<'_> {
    pub fn is_empty(&self) -> bool {
        [self.key, self.value, self.header].iter().all(|it| it.is_empty())
    }

    fn matches(&self, record: &StoredRecord) -> bool {
        let has = |bytes: Option<&[u8]>, text: &str| {
            memmem::find(bytes.unwrap_or_default(), text.as_bytes()).is_some()
        };
        let mut headers = record
            .headers
            .iter()
            .map(|it| [it.name.as_bytes(), b"=", it.value.as_deref().unwrap_or_default()].concat());
        has(record.key.as_deref(), self.key)
            && has(record.value.as_deref(), self.value)
            && (self.header.is_empty() || headers.any(|it| has(Some(&it), self.header)))
    }
}

impl Position {
    pub fn new(cursors: Vec<Cursor>) -> Position {
        let position = Position { cursors, total: 0 };
        Position { total: position.left(), ..position }
    }

    pub fn left(&self) -> i64 {
        self.cursors.iter().filter_map(|it| Some((it.end? - it.next).max(0))).sum()
    }

    /// Reads for a short time, and moves past all that it has returned or passed over. The messages
    /// come oldest first, as `show` has made them, which must not keep their batches alive.
    pub fn step<T>(
        &mut self,
        (cluster, topic): (&mut Cluster, Topic),
        (filter, keep): (&Filter, Keep),
        show: impl Fn(i32, &StoredRecord) -> T,
    ) -> Result<Vec<T>> {
        let (began, mut consumer) = (Instant::now(), Consumer::new(topic, self.cursors.clone()));
        // A partition's order holds even where its times go back, so each counts with its latest.
        let (mut page, mut latest) = (BTreeMap::new(), HashMap::<i32, Timestamp>::new());
        let mut left_out = HashMap::<i32, Offset>::new();
        while !consumer.is_finished() && began.elapsed() < STEP_TIME {
            consumer.fetch(cluster)?;
            while let Some((partition, records)) = consumer.next_batch()? {
                let time = latest.entry(partition).or_insert(Timestamp::NONE);
                for record in records.iter().filter(|it| filter.matches(it)) {
                    if left_out.contains_key(&partition) {
                        break;
                    }
                    *time = record.timestamp.max(*time);
                    page.insert((*time, partition, record.offset), show(partition, record));
                    if page.len() > PAGE && keep == Keep::Newest {
                        page.pop_first();
                    } else if page.len() > PAGE
                        && let Some(((_, partition, offset), _)) = page.pop_last()
                    {
                        left_out.insert(partition, offset);
                        consumer.stop(partition);
                    }
                }
                if began.elapsed() > 2 * STEP_TIME {
                    break;
                }
            }
        }
        for it in &mut self.cursors {
            it.next = left_out
                .get(&it.partition)
                .copied()
                .or(consumer.position(it.partition))
                .unwrap_or(it.next);
        }
        Ok(page.into_values().collect())
    }
}

impl Searches {
    pub fn get(&self, id: u64) -> Option<Position> {
        self.positions.get(&id).cloned()
    }

    pub fn add(&mut self, position: Position) -> u64 {
        self.cursors += position.cursors.len();
        while (self.positions.len() >= MOST_POSITIONS || self.cursors > MOST_CURSORS)
            && let Some((_, oldest)) = self.positions.pop_front()
        {
            self.cursors -= oldest.cursors.len();
        }
        let id = fastrand::u64(..);
        self.positions.insert(id, position);
        id
    }
}
