//! A topic's table, from any thread.

use std::fmt;
use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;

use bytes::Bytes;
use tokio::sync::oneshot;

use super::{Node, Shard};
use crate::base::record::Record;
use crate::base::types::{Error, Offset, PartitionId, Result, partition_for_key};
use crate::runtime::io;
use crate::runtime::shard::Route;
use crate::storage::log::Appended;
use crate::storage::table::gather::Partitions;
use crate::storage::table::{AsOf, Page, PartitionTable, Query, Row};

/// The latest value of each key of a topic that has `corelog.table=true`, now or at an earlier
/// point. It is cheap to clone, and any thread can use it.
///
/// A read sees every write that has been acknowledged, and of transactions only committed ones. A
/// record without a value deletes its key. A key is looked for in every partition; if it is in
/// several, the record with the latest timestamp counts.
///
/// A record with the header `corelog.expires` hides its key from that time on, given in decimal
/// milliseconds since 1970. Some seconds later, the engine appends a deletion for it.
///
/// ```
/// use corelog::{AsOf, Engine, Record, Wait};
/// # let dir = tempfile::tempdir_in(".")?;
/// # let engine = Engine::open(&dir).wait()?;
///
/// engine.create_topic_with("stock", 1, &[("corelog.table", "true")]).wait()?;
/// let (log, table) = (engine.log("stock", 0)?, engine.table("stock")?);
/// let first = log.append(&[Record::new("5").with_key("pens")]).wait()?.first;
/// log.append(&[Record::new("4").with_key("pens")]).wait()?;
///
/// assert_eq!(table.get("pens").wait()?.unwrap().value.unwrap(), "4");
/// assert_eq!(table.as_of(AsOf::Offset(first)).get("pens").wait()?.unwrap().value.unwrap(), "5");
/// assert_eq!(table.history("pens", 10).wait()?.len(), 2);
/// assert_eq!(table.scan("p", None, 10).wait()?[0].key, "pens");
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone)]
pub struct Table {
    node: Arc<Node>,
    route: Arc<Route>,
    indexes: Range<u32>,
    point: AsOf,
}

impl Table {
    pub(super) fn new(node: Arc<Node>, route: Arc<Route>) -> Result<Table> {
        route.check_table()?;
        let indexes = 0..route.partitions.len() as u32;
        Ok(Table { node, route, indexes, point: AsOf::Now })
    }

    /// The table of one partition.
    ///
    /// ```
    /// # use corelog::{Engine, Record, Wait};
    /// # let dir = tempfile::tempdir_in(".")?;
    /// # let engine = Engine::open(&dir).wait()?;
    /// engine.create_topic_with("stock", 2, &[("corelog.table", "true")]).wait()?;
    /// engine.log("stock", 1)?.append(&[Record::new("5").with_key("pens")]).wait()?;
    ///
    /// let table = engine.table("stock")?;
    /// assert!(table.partition(0)?.get("pens").wait()?.is_none());
    /// assert!(table.partition(1)?.get("pens").wait()?.is_some());
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn partition(&self, index: u32) -> Result<Table> {
        self.route.placement(index)?;
        Ok(Table { indexes: index..index + 1, ..self.clone() })
    }

    /// The table as it was. Its reads fail with [`Error::PointPassed`] if compaction or retention
    /// has passed that point.
    #[must_use]
    pub fn as_of(&self, point: AsOf) -> Table {
        Table { point, ..self.clone() }
    }

    /// The key's row, if it has a value.
    pub async fn get(&self, key: impl AsRef<[u8]>) -> Result<Option<Row>> {
        Ok(self.get_many([key]).await?.remove(0))
    }

    /// A row or none for each key, in their order.
    ///
    /// ```
    /// # use corelog::{Engine, Record, Wait};
    /// # let dir = tempfile::tempdir_in(".")?;
    /// # let engine = Engine::open(&dir).wait()?;
    /// # engine.create_topic_with("stock", 1, &[("corelog.table", "true")]).wait()?;
    /// # let (log, table) = (engine.log("stock", 0)?, engine.table("stock")?);
    /// log.append(&[Record::new("5").with_key("pens")]).wait()?;
    /// let rows = table.get_many(["ink", "pens"]).wait()?;
    /// assert!(matches!(rows[..], [None, Some(_)]));
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub async fn get_many(
        &self,
        keys: impl IntoIterator<Item = impl AsRef<[u8]>>,
    ) -> Result<Vec<Option<Row>>> {
        let keys = keys.into_iter().map(copy).collect();
        self.partitions().get(keys).await
    }

    /// Up to `limit` rows whose keys start with `prefix`, in the order of their keys. To go on,
    /// give the last key as `after`.
    ///
    /// ```
    /// # use corelog::{Engine, Record, Wait};
    /// # let dir = tempfile::tempdir_in(".")?;
    /// # let engine = Engine::open(&dir).wait()?;
    /// # engine.create_topic_with("stock", 1, &[("corelog.table", "true")]).wait()?;
    /// # let (log, table) = (engine.log("stock", 0)?, engine.table("stock")?);
    /// log.append(&["pads", "pens", "pins"].map(|key| Record::new("1").with_key(key))).wait()?;
    ///
    /// let page = table.scan("p", None, 2).wait()?;
    /// let rest = table.scan("p", Some(&page[1].key), 2).wait()?;
    /// assert_eq!(rest[0].key, "pins");
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub async fn scan(
        &self,
        prefix: impl AsRef<[u8]>,
        after: Option<&[u8]>,
        limit: usize,
    ) -> Result<Vec<Row>> {
        self.partitions().scan(copy(prefix), after.map(copy), limit).await
    }

    /// The key's latest `limit` versions that the log still has, oldest first, deletions included.
    pub async fn history(&self, key: impl AsRef<[u8]>, limit: usize) -> Result<Vec<Row>> {
        self.partitions().history(copy(key), limit).await
    }

    /// Appends `records` together, if the value of each key in `expected` is still at that offset,
    /// or for `None` if it has no value. Otherwise it fails with [`Error::Conflict`]. Returns
    /// when all are durable.
    ///
    /// With several partitions, it uses the one that Kafka's producers choose for the keys, which
    /// must be the same for all. Use [`Table::partition`] to choose another.
    ///
    /// ```
    /// # use corelog::{Engine, Error, Record, Wait};
    /// # let dir = tempfile::tempdir_in(".")?;
    /// # let engine = Engine::open(&dir).wait()?;
    /// # engine.create_topic_with("seats", 4, &[("corelog.table", "true")]).wait()?;
    /// let seats = engine.table("seats")?;
    /// let book = |name| {
    ///     seats.append_if(&[("12A", None)], &[Record::new(name).with_key("12A")]).wait()
    /// };
    ///
    /// let taken = book("Ada")?.first;
    /// assert!(matches!(book("Bo"), Err(Error::Conflict { found, .. }) if found == Some(taken)));
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub async fn append_if(
        &self,
        expected: &[(impl AsRef<[u8]>, Option<Offset>)],
        records: &[Record],
    ) -> Result<Appended> {
        let expected: Vec<_> = expected.iter().map(|(key, offset)| (copy(key), *offset)).collect();
        let keys = expected.iter().map(|(key, _)| key).chain(records.iter().flat_map(|it| &it.key));
        let mut chosen =
            keys.map(|key| self.indexes.start + partition_for_key(key, self.indexes.len() as u32));
        let index = chosen.next().filter(|first| chosen.all(|other| other == *first));
        let index =
            index.filter(|_| !expected.is_empty() && !records.is_empty()).ok_or_else(|| {
                Error::invalid_records(
                    "give a condition and a record at least, with keys of one partition",
                )
            })?;
        let len = |bytes: &Option<Bytes>| bytes.as_ref().map_or(0, Bytes::len);
        let bytes = records.iter().map(|it| len(&it.key) + len(&it.value)).sum();
        let (_permit, records) =
            (self.node.admit(self.route.placement(index)?.shard, bytes).await, records.to_vec());
        let count = records.len() as i64;
        let append =
            async move |table: Rc<PartitionTable>| table.append_if(&expected, &records).await;
        let first = self.on(index, append).await?;
        Ok(Appended { first, next: first + count })
    }

    async fn on<T: Send + 'static>(
        &self,
        index: u32,
        task: impl AsyncFnOnce(Rc<PartitionTable>) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let outcome = self.node.on_table(PartitionId { topic: self.route.id, index }, task).await;
        outcome.map_err(|error| error.for_embedder(&self.route.name))
    }

    fn partitions(&self) -> Partitions<impl Fn(u32, Query, AsOf) -> Asked + Send + Sync> {
        let whole = self.clone();
        let ask = move |index, query: Query, point| -> Asked {
            let whole = whole.clone();
            Box::pin(async move {
                whole.on(index, async move |table| table.query(&query, point).await).await
            })
        };
        Partitions { indexes: self.indexes.clone(), point: self.point, ask, max_bytes: usize::MAX }
    }
}

type Asked = futures_util::future::BoxFuture<'static, Result<Page>>;

fn copy(bytes: impl AsRef<[u8]>) -> Bytes {
    Bytes::copy_from_slice(bytes.as_ref())
}

impl fmt::Debug for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Table({}, {:?}, {:?})", self.route.name, self.indexes, self.point)
    }
}

impl Node {
    /// Runs `task` on the partition's owner.
    pub async fn on_table<T: Send + 'static>(
        &self,
        id: PartitionId,
        task: impl AsyncFnOnce(Rc<PartitionTable>) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        // Held until the job is sent, so that the partition stays with its owner, and no longer.
        let routes = self.routes.load_full();
        let (mailbox, (reply, answer)) =
            (self.mailbox(routes.placement(id)?.shard), oneshot::channel());
        let job = move |shard: &Rc<Shard>| {
            let table = shard.table(id);
            io::spawn(async move { drop(reply.send(async { task(table?).await }.await)) })
        };
        mailbox.send(job).await?;
        drop(routes);
        mailbox.answer(answer).await
    }
}
