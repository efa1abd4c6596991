//! Reading a topic's table, which is that of all its partitions, wherever those are.
//!
//! A key may be in any partition, since producers choose. If it is in several, the record with the
//! latest timestamp wins.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;

use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream};

use super::query::{Page, Query};
use super::row::{AsOf, Row};
use crate::base::types::{Error, Result};

/// The partitions that are asked at a time.
const CONCURRENCY: usize = 32;
/// The most rows that a scan asks each of several partitions for at first, and the fewest later.
const FIRST_ROWS: usize = 64;
const FEWEST_ROWS: usize = 32;

/// Some partitions of a topic at one point, and the way to ask one of them.
pub struct Partitions<F> {
    pub indexes: Range<u32>,
    pub point: AsOf,
    pub ask: F,
    /// Past about this many bytes of rows, a scan ends early and anything else fails.
    pub max_bytes: usize,
}

/// One partition in a scan.
struct Source {
    index: u32,
    /// The rows that it has given and the scan has not reached.
    rows: VecDeque<Row>,
    /// The last key that it has looked at.
    after: Option<Bytes>,
    /// The number of rows in its last page, and the number to ask for next.
    given: usize,
    limit: usize,
    is_done: bool,
}

/// Of two rows of a key, the greater wins.
fn precedence(row: &Row) -> impl Ord + use<> {
    (row.timestamp, row.partition)
}

fn keep_latest(latest: &mut BTreeMap<Bytes, Row>, row: Row) {
    if latest.get(&row.key).is_none_or(|known| precedence(known) < precedence(&row)) {
        latest.insert(row.key.clone(), row);
    }
}

impl<A: Future<Output = Result<Page>>, F: Fn(u32, Query, AsOf) -> A> Partitions<F> {
    /// Appends a partition's further pages to `page`, until it has `limit` rows or all of them.
    async fn extend(&self, index: u32, mut page: Page, limit: usize) -> Result<Page> {
        while let Some(rest) = page.rest.take_if(|_| page.rows.len() < limit) {
            let next = (self.ask)(index, rest, self.point).await?;
            page.rows.extend(next.rows);
            page.rest = next.rest;
            if page.rows.iter().map(Row::bytes).sum::<usize>() > self.max_bytes {
                let problem = "the answer is too large; ask for fewer keys or versions";
                return Err(Error::invalid_setting(problem));
            }
        }
        Ok(page)
    }

    fn check_point(&self) -> Result<()> {
        if matches!(self.point, AsOf::Offset(_)) && self.indexes.len() > 1 {
            return Err(Error::invalid_setting(
                "each partition has its own offsets; name one partition, or give a time",
            ));
        }
        Ok(())
    }

    /// Each partition's first page or, with `wholly`, all its rows.
    async fn ask_all(&self, query: Query, wholly: bool) -> Result<Vec<Page>> {
        self.check_point()?;
        let ask = |index| {
            let query = query.clone();
            async move {
                let page = (self.ask)(index, query, self.point).await?;
                self.extend(index, page, if wholly { usize::MAX } else { 0 }).await
            }
        };
        stream::iter(self.indexes.clone()).map(ask).buffered(CONCURRENCY).try_collect().await
    }

    /// The latest row of each key, deleted keys included.
    async fn latest(&self, keys: Vec<Bytes>) -> Result<BTreeMap<Bytes, Row>> {
        let mut latest = BTreeMap::new();
        for page in self.ask_all(Query::Get(keys), true).await? {
            page.rows.into_iter().for_each(|row| keep_latest(&mut latest, row));
        }
        Ok(latest)
    }

    /// Where a write to `key` belongs: with its latest record,
    /// or else where Java's producer puts it.
    #[cfg(feature = "broker")]
    pub async fn home_of(&self, key: &Bytes) -> Result<u32> {
        let (first, count) = (self.indexes.start, self.indexes.len() as u32);
        if count == 1 {
            return Ok(first);
        }
        let found = self.latest(vec![key.clone()]).await?.into_values().next();
        let hashed = first + crate::base::types::partition_for_key(key, count);
        Ok(found.map_or(hashed, |row| row.partition))
    }

    pub async fn get(&self, keys: Vec<Bytes>) -> Result<Vec<Option<Row>>> {
        let latest = self.latest(keys.clone()).await?;
        let row = |key: &Bytes| latest.get(key).filter(|row| row.value.is_some()).cloned();
        Ok(keys.iter().map(row).collect())
    }

    /// Up to `limit` rows in the order of their keys, from after the key `after`.
    pub async fn scan(
        &self,
        prefix: Bytes,
        after: Option<Bytes>,
        limit: usize,
    ) -> Result<Vec<Row>> {
        self.check_point()?;
        let count = self.indexes.len();
        let first = if count == 1 { limit } else { (limit / count / 4 + 1).min(FIRST_ROWS) };
        let source = |index| Source {
            index,
            rows: VecDeque::new(),
            after: after.clone(),
            limit: first,
            given: 0,
            is_done: false,
        };
        let mut sources = Vec::from_iter(self.indexes.clone().map(source));
        let (mut rows, mut bytes, mut horizon) = (Vec::new(), 0, after.clone());
        while rows.len() < limit && bytes <= self.max_bytes / 4 {
            // A partition is asked for more the more it has given, wherever the keys are.
            let left = limit - rows.len();
            // Those that have nearly run out are asked at the same time.
            let mut asks = Vec::new();
            for it in &mut sources {
                if !it.is_done && (it.after == horizon || 4 * it.rows.len() < it.given) {
                    asks.push(self.refill(it, &prefix, left));
                }
            }
            stream::iter(asks).buffer_unordered(CONCURRENCY).try_collect::<()>().await?;

            horizon =
                sources.iter().filter(|it| !it.is_done).filter_map(|it| it.after.clone()).min();
            let is_settled = |row: &Row| horizon.as_ref().is_none_or(|last| row.key <= last);
            let mut settled = Vec::new();
            for source in &mut sources {
                settled.extend(source.rows.drain(..source.rows.partition_point(is_settled)));
            }
            settled
                .sort_by(|a, b| a.key.cmp(&b.key).then_with(|| precedence(b).cmp(&precedence(a))));
            settled.dedup_by(|a, b| a.key == b.key);
            let live = settled.into_iter().filter(|row| row.value.is_some());
            rows.extend(live.inspect(|row| bytes += row.bytes()));
            if horizon.is_none() {
                break;
            }
        }
        rows.truncate(limit);
        Ok(rows)
    }

    async fn refill(&self, source: &mut Source, prefix: &Bytes, left: usize) -> Result<()> {
        let (prefix, after, limit) = (prefix.clone(), source.after.clone(), source.limit.min(left));
        let query = Query::Scan { prefix, after, limit, values: true };
        let page = (self.ask)(source.index, query, self.point).await?;
        (source.given, source.limit) = (page.rows.len(), (2 * page.rows.len()).max(FEWEST_ROWS));
        source.rows.extend(page.rows);
        match page.rest {
            Some(Query::Scan { after, .. }) => source.after = after,
            _ => source.is_done = true,
        }
        Ok(())
    }

    /// The latest `limit` versions that the log still has, oldest first.
    pub async fn history(&self, key: Bytes, limit: usize) -> Result<Vec<Row>> {
        let pages = self.ask_all(Query::History { key, before: None }, false).await?;
        let mut histories = Vec::new();
        for (index, page) in self.indexes.clone().zip(pages) {
            let page = self.extend(index, page, limit).await?;
            histories.extend((!page.rows.is_empty()).then(|| page.rows.into_iter().peekable()));
        }
        // Within a partition the log's order holds, whatever the timestamps say.
        let mut rows = Vec::new();
        while rows.len() < limit {
            let times = histories
                .iter_mut()
                .enumerate()
                .filter_map(|(at, it)| Some((it.peek()?.timestamp, at)));
            let Some((_, latest)) = times.max() else { break };
            rows.extend(histories[latest].next());
        }
        rows.reverse();
        Ok(rows)
    }
}
