//! Reading a topic's table, which is that of all its partitions, wherever those are.
//!
//! A key may be in any partition, since producers choose. If it is in several, the record with the
//! latest timestamp wins.

use std::collections::BTreeMap;
use std::ops::Range;

use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream};

use super::query::{Page, Query};
use super::row::{AsOf, Row};
use super::version::indexed;
use crate::base::types::{Error, Result};

/// The partitions that are asked at a time.
const CONCURRENCY: usize = 32;

/// Some partitions of a topic at one point, and the way to ask one of them.
pub struct Partitions<F> {
    pub indexes: Range<u32>,
    pub point: AsOf,
    pub ask: F,
    /// Past about this many bytes of rows, a scan ends early and anything else fails.
    pub max_bytes: usize,
}

fn keep_latest(latest: &mut BTreeMap<Bytes, Row>, row: Row) {
    let key = indexed(&row.key);
    let order = |row: &Row| (row.timestamp, row.partition);
    if latest.get(&key).is_none_or(|known| order(known) < order(&row)) {
        latest.insert(key, row);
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

    /// Each partition's first page or, with `wholly`, all its rows.
    async fn ask_all(&self, query: Query, wholly: bool) -> Result<Vec<Page>> {
        if matches!(self.point, AsOf::Offset(_)) && self.indexes.len() > 1 {
            return Err(Error::invalid_setting(
                "each partition has its own offsets; name one partition, or give a time",
            ));
        }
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
        let row = |key| latest.get(&indexed(key)).filter(|row| row.value.is_some()).cloned();
        Ok(keys.iter().map(row).collect())
    }

    /// Up to `limit` rows in the order of their keys, from after the key `after`.
    pub async fn scan(
        &self,
        prefix: Bytes,
        after: Option<Bytes>,
        limit: usize,
    ) -> Result<Vec<Row>> {
        let (mut rows, mut bytes, mut after) = (Vec::new(), 0, after.as_ref().map(indexed));
        while rows.len() < limit && bytes <= self.max_bytes / 4 {
            // Keys are spread evenly, as a rule.
            let each = (limit - rows.len()).div_ceil(self.indexes.len()).saturating_add(2);
            let query = Query::Scan { prefix: prefix.clone(), after, limit: each, values: true };
            let (pages, mut latest) = (self.ask_all(query, false).await?, BTreeMap::new());
            let reached = |page: &Page| match &page.rest {
                Some(Query::Scan { after, .. }) => after.clone(),
                _ => None,
            };
            after = pages.iter().filter_map(reached).min();
            for row in pages.into_iter().flat_map(|page| page.rows) {
                keep_latest(&mut latest, row);
            }
            latest.retain(|key, _| after.as_ref().is_none_or(|last| key <= last));
            let live = latest.into_values().filter(|row| row.value.is_some());
            rows.extend(live.inspect(|row| bytes += row.bytes()));
            if after.is_none() {
                break;
            }
        }
        rows.truncate(limit);
        Ok(rows)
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
