//! Reading a partition's table, now or as of an earlier point.

use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream};
use serde::{Deserialize, Serialize};

use super::indexed_log::IndexedLog;
use super::keys::Keys;
use super::row::{AsOf, Row};
use super::snapshot::{Snapshot, Visibility};
use super::version::{Version, indexed};
use crate::base::record::StoredRecord;
use crate::base::types::{Error, Offset, Refusal, Result, Timestamp};
use crate::runtime::io::{self, pace};

/// A page takes no further row once it has this many bytes, or has looked at this many entries.
const PAGE_BYTES: usize = 1 << 20;
const PAGE_ENTRIES: usize = 10_000;
/// The rows that are read from the log at a time.
const CONCURRENCY: usize = 16;
/// A read or an edit fails when changes to the log have invalidated it this many times.
pub(super) const ATTEMPTS: usize = 100;

/// Append only: nodes send these by position.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Query {
    /// A page has rows for the first of the keys, and says where the rest begin.
    Get(Vec<Bytes>),
    /// In the order of the keys. Without `values`, a key that has no value has no row.
    Scan { prefix: Bytes, after: Option<Bytes>, limit: usize, values: bool },
    /// From the latest version before `before`, backwards.
    History { key: Bytes, before: Option<Offset> },
}

/// A key that has been deleted or has expired has a row without a value.
/// Nodes send the fields by position.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Page {
    #[serde(with = "super::wire_form")]
    pub rows: Vec<Row>,
    /// The query for the rows that did not fit in this page.
    pub rest: Option<Query>,
    /// Always 0. It keeps its place in what nodes send.
    pub count: u64,
}

struct Reading<'a> {
    snapshot: Snapshot<'a>,
    /// The time by which keys have expired.
    now: Timestamp,
}

pub(super) async fn run(log: &IndexedLog, query: &Query, point: AsOf) -> Result<Page> {
    let is_past =
        point != AsOf::Now && !matches!(point, AsOf::Time(time) if time > io::wall_time());
    for _ in 0..ATTEMPTS {
        let epoch = log.lifecycle.until_ready(|| true).await?;
        let committed = log.partition.bounds().end;
        let next = || log.index.borrow().next();
        log.lifecycle.until_ready(|| log.catch_up() || next() >= committed).await?;
        // Transactions are judged at one moment, that of the snapshot.
        let mut snapshot = Snapshot::new(log, next().min(log.partition.bounds().end));
        let now;
        (snapshot.end, now) = resolve(log, point, snapshot.end).await?;
        let reading = Reading { snapshot, now };
        let page = reading.answer(query).await;
        check_point(log, point, reading.snapshot.end).await?;
        match page {
            _ if !reading.snapshot.is_valid() => {}
            Ok(_) if is_past && reading.snapshot.met_undecided.get() => {
                let cause = "a transaction that is still open has written before that point; \
                             try again when it has ended";
                return Err(Refusal::Overtaken.because(cause).into());
            }
            Err(error) if error.refusal() == Some(Refusal::Overtaken) => {}
            page => return log.partition.replica.confirm_leadership(epoch).await.and(page),
        }
    }
    Err(Refusal::Overtaken.because("compaction keeps overtaking the read; try again").into())
}

/// The offset after the point, and the time that keys expire by.
async fn resolve(log: &IndexedLog, point: AsOf, end: Offset) -> Result<(Offset, Timestamp)> {
    match point {
        AsOf::Now => Ok((end, io::wall_time())),
        AsOf::Offset(offset) if offset < end => Ok((offset + 1, Timestamp(i64::MIN))),
        AsOf::Offset(offset) => Err(Error::OffsetOutOfRange {
            offset,
            start: log.partition.bounds().start,
            end: end + -1,
        }),
        AsOf::Time(time) => {
            let later = log.partition.reader.find_time(Timestamp(time.0.saturating_add(1))).await?;
            Ok((later.map_or(end, |(offset, _)| offset.min(end)), time))
        }
    }
}

/// Refuses a point that compaction or retention has passed. `end` is the offset after it.
async fn check_point(log: &IndexedLog, point: AsOf, end: Offset) -> Result<()> {
    let (start, horizon) = (log.partition.bounds().start, log.partition.segments.state().horizon());
    let is_trimmed = start > Offset(0) && end <= start;
    let is_passed = match point {
        AsOf::Now => false,
        AsOf::Offset(_) => end <= start || end < horizon.offset,
        AsOf::Time(time) => {
            // An empty log still shows the present.
            let is_present = end == log.partition.bounds().end && time >= io::wall_time();
            (is_trimmed && !is_present)
                || end < horizon.offset
                || time.max(Timestamp::NONE) < horizon.time
        }
    };
    if !is_passed {
        return Ok(());
    }
    let first = match start > Offset(0) {
        true => log
            .partition
            .reader
            .find_time(Timestamp(0))
            .await?
            .map_or_else(io::wall_time, |it| it.1),
        false => Timestamp(0),
    };
    Err(Error::PointPassed {
        partition: log.id.index,
        offset: start.max(horizon.offset + -1),
        time: first.max(horizon.time),
    })
}

impl Reading<'_> {
    async fn answer(&self, query: &Query) -> Result<Page> {
        match query {
            Query::Get(keys) => self.get(keys).await,
            Query::Scan { prefix, after, limit, values } => {
                self.scan(prefix, after, *limit, *values).await
            }
            Query::History { key, before } => self.history(key, *before).await,
        }
    }

    async fn row(&self, version: Version) -> Result<Option<Row>> {
        let record = self.snapshot.record_of(version).await?;
        Ok(record.map(|record| self.describe(&record, version.is_live(self.now))))
    }

    fn describe(&self, record: &StoredRecord, has_value: bool) -> Row {
        Row {
            partition: self.snapshot.log.id.index,
            offset: record.offset,
            timestamp: record.timestamp,
            key: record.key.clone().unwrap_or_default(),
            value: record.value.clone().filter(|_| has_value),
            headers: record.headers.clone(),
        }
    }

    /// The rows of as many of `items` as fit in a page, and how many those are.
    async fn rows<T>(
        &self,
        items: &[T],
        row: impl AsyncFn(&T) -> Result<Option<Row>>,
    ) -> Result<(Vec<Row>, usize)> {
        let mut found = stream::iter(items).map(|item| row(item)).buffered(CONCURRENCY);
        let (mut rows, mut taken, mut bytes) = (Vec::new(), 0, 0);
        while bytes < PAGE_BYTES
            && let Some(row) = found.try_next().await?
        {
            (taken, bytes) = (taken + 1, bytes + row.as_ref().map_or(0, Row::bytes));
            rows.extend(row);
            pace(taken).await;
        }
        Ok((rows, taken))
    }

    async fn get(&self, keys: &[Bytes]) -> Result<Page> {
        let row = async |key: &Bytes| {
            let (latest, _) = self.snapshot.latest(&indexed(key), self.snapshot.end).await?;
            let Some(version) = latest else { return Ok(None) };
            Ok(self.row(version).await?.filter(|row| row.key == key))
        };
        let (rows, taken) = self.rows(keys, row).await?;
        let rest = (taken < keys.len()).then(|| Query::Get(keys[taken..].to_vec()));
        Ok(Page { rows, rest, count: 0 })
    }

    async fn scan(
        &self,
        prefix: &Bytes,
        after: &Option<Bytes>,
        limit: usize,
        values: bool,
    ) -> Result<Page> {
        let mut all = Keys::new(&self.snapshot, prefix.clone(), after.clone()).await;
        let (mut keys, mut live, mut bytes, mut is_done) = (Vec::new(), 0, 0, false);
        while live < limit.max(1) && keys.len() < PAGE_ENTRIES && bytes < PAGE_BYTES {
            let Some((key, version)) = all.next().await? else {
                is_done = true;
                break;
            };
            live += usize::from(version.is_some_and(|it| it.is_live(self.now)));
            bytes += key.len();
            keys.push((key, version));
        }
        let row = async |(_, version): &(Bytes, Option<Version>)| match *version {
            Some(version) if values || version.is_live(self.now) => self.row(version).await,
            _ => Ok(None),
        };
        let (rows, taken) = self.rows(&keys, row).await?;
        let after = (taken < keys.len() || !is_done).then(|| keys[taken - 1].0.clone());
        let prefix = prefix.clone();
        let rest = after.is_some().then_some(Query::Scan { prefix, after, limit, values });
        Ok(Page { rows, rest, count: 0 })
    }

    async fn history(&self, key: &Bytes, before: Option<Offset>) -> Result<Page> {
        let (short, mut page) = (indexed(key), Page::default());
        let (mut end, mut bytes) = (before.unwrap_or(self.snapshot.end).min(self.snapshot.end), 0);
        for step in 0..PAGE_ENTRIES {
            let Some(version) = self.snapshot.version_before(&short, end).await? else {
                return Ok(page);
            };
            end = version.first_alike();
            if self.snapshot.visibility(&version).await? == Visibility::Visible {
                end = version.offset;
                // Compaction has removed it, and all before it.
                let Some(record) = self.snapshot.record(end).await? else { return Ok(page) };
                let row = self.describe(&record, true);
                bytes += row.bytes();
                page.rows.extend(Some(row).filter(|row| row.key == key));
            }
            if bytes >= PAGE_BYTES {
                break;
            }
            pace(step).await;
        }
        Ok(Page { rest: Some(Query::History { key: key.clone(), before: Some(end) }), ..page })
    }
}
