//! How one partition of a table asks the others, since a key may be in several of them.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::future::LocalBoxFuture;
use serde::{Deserialize, Serialize};

use super::query::{Page, Query};
use super::row::Row;
use super::version::Entry;
use crate::base::types::{Offset, PartitionId, Result, Timestamp, TopicId};

/// Deletes a key if its value is still at `offset`, and fails if an open transaction has the key.
/// Nodes send the fields by position.
#[derive(Clone, Serialize, Deserialize)]
pub struct Deletion {
    pub(super) key: Bytes,
    pub(super) offset: Offset,
    /// The timestamp of the tombstone that this copies, so that both hide the same records.
    pub(super) timestamp: Timestamp,
}

/// A request from one partition of a table to another.
pub enum SiblingRequest {
    Query(Query),
    Delete(Vec<Deletion>),
}

/// Sends requests to the leaders of a table's partitions.
pub trait Siblings {
    fn count(&self, topic: TopicId) -> u32;

    fn ask(&self, id: PartitionId, request: SiblingRequest) -> LocalBoxFuture<'_, Result<Page>>;
}

/// The partitions of a table other than `own`.
pub(super) struct OtherPartitions {
    own: PartitionId,
    siblings: Arc<dyn Siblings>,
}

impl OtherPartitions {
    pub fn new(own: PartitionId, siblings: Arc<dyn Siblings>) -> OtherPartitions {
        OtherPartitions { own, siblings }
    }

    /// The topic's number of partitions, which includes this one.
    pub fn topic_partitions(&self) -> u32 {
        self.siblings.count(self.own.topic)
    }

    pub fn indexes(&self) -> impl Iterator<Item = u32> {
        (0..self.topic_partitions()).filter(|it| *it != self.own.index)
    }

    pub async fn ask(&self, index: u32, request: SiblingRequest) -> Result<Page> {
        self.siblings.ask(PartitionId { index, ..self.own }, request).await
    }

    /// The rows that the other partitions have for these keys, with their values emptied.
    pub async fn rows_of(&self, keys: &[Entry]) -> Result<BTreeMap<Bytes, Vec<Row>>> {
        let keys = Vec::from_iter(keys.iter().map(|it| it.0.clone()));
        let mut found = BTreeMap::new();
        for index in self.indexes() {
            let mut rest = (!keys.is_empty()).then(|| Query::Get(keys.clone()));
            while let Some(query) = rest {
                let page = self.ask(index, SiblingRequest::Query(query)).await?;
                for row in page.rows {
                    let key = Bytes::copy_from_slice(&row.key);
                    let value = row.value.map(|_| Bytes::new());
                    let row = Row { key: key.clone(), value, headers: Vec::new(), ..row };
                    found.entry(key).or_insert_with(Vec::new).push(row);
                }
                rest = page.rest;
            }
        }
        Ok(found)
    }

    /// Whether any of `rows` takes precedence over this partition's record at time `own`.
    pub fn has_later(&self, rows: &[Row], own: Timestamp) -> bool {
        rows.iter().any(|row| (row.timestamp, row.partition) > (own, self.own.index))
    }
}
