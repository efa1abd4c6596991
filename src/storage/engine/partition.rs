//! One partition, from any thread.

use std::fmt;
use std::ops::Range;
use std::pin::Pin;
use std::rc::Rc;
use std::sync::Arc;
use std::task::{Context, Poll};

use tokio::sync::oneshot;

use super::{Follower, Node, Shard};
use crate::base::record::{Batch, Record, Rules, StoredRecord};
use crate::base::types::{Error, Offset, PartitionId, Result, ShardId, Timestamp};
use crate::runtime::shard::{Mailbox, Route};
use crate::storage::log::{Appended, Done, Isolation, Partition, Watch};

/// A handle on one partition. It is cheap to clone, and any thread can use it.
///
/// # Failed and cancelled appends
///
/// The records of one append are stored together or not at all.
///
/// | what happens | the records |
/// |---|---|
/// | success | are durable, with everything before them |
/// | [`Error::InvalidRecords`], [`Error::Full`] | are not stored, and took no offset; later appends may be |
/// | any other error | may or may not be stored; read the log after opening it again |
/// | [`Log::submit`] is dropped before it returns | are not stored |
/// | a [`PendingAppend`] is dropped | are stored as if it had been awaited |
/// | [`Log::append`] is dropped | are one or the other of the last two |
///
/// ```
/// use corelog::{Engine, Offset, Record, Wait};
/// # let dir = tempfile::tempdir_in(".")?;
/// # let engine = Engine::open(&dir).wait()?;
/// # engine.create_topic("orders", 1).wait()?;
///
/// let log = engine.log("orders", 0)?;
/// let appended = log.append(&[Record::new("placed"), Record::new("paid")]).wait()?;
/// assert_eq!((appended.first, appended.next), (Offset(0), Offset(2)));
///
/// let records = log.read(Offset(1), 1 << 20).wait()?;
/// assert_eq!(records[0].value.as_deref(), Some(&b"paid"[..]));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone)]
pub struct Log {
    node: Arc<Node>,
    route: Arc<Route>,
    index: u32,
    isolation: Isolation,
}

/// An append that has its place in the order, and resolves when it is durable.
///
/// ```
/// # use corelog::{Engine, Record, Wait};
/// # let dir = tempfile::tempdir_in(".")?;
/// # let engine = Engine::open(&dir).wait()?;
/// # engine.create_topic("events", 1).wait()?;
/// # let log = engine.log("events", 0)?;
/// let first = log.submit(&[Record::new("a")]).wait()?;
/// let second = log.submit(&[Record::new("b")]).wait()?;
/// assert_eq!(first.wait()?.next, second.wait()?.first);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[must_use = "the append goes on, but only its result says that it is durable"]
pub struct PendingAppend(Pin<Box<dyn Future<Output = Result<Appended>> + Send + Sync>>);

impl Future for PendingAppend {
    type Output = Result<Appended>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        self.0.as_mut().poll(context)
    }
}

impl Log {
    pub(super) fn new(node: Arc<Node>, route: Arc<Route>, index: u32) -> Log {
        Log { node, route, index, isolation: Isolation::Uncommitted }
    }

    /// A handle that reads as Kafka's `read_committed` does, for a log that a broker has written:
    /// it skips aborted transactions, and its log ends where the first open one begins.
    ///
    /// ```
    /// # use corelog::{Engine, Offset, Record, Wait};
    /// # let dir = tempfile::tempdir_in(".")?;
    /// # let engine = Engine::open(&dir).wait()?;
    /// # engine.create_topic("orders", 1).wait()?;
    /// let log = engine.log("orders", 0)?.committed_only();
    /// log.append(&[Record::new("in no transaction")]).wait()?;
    /// assert_eq!(log.read(Offset(0), 1 << 20).wait()?.len(), 1);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    #[must_use]
    pub fn committed_only(&self) -> Log {
        Log { isolation: Isolation::Committed, ..self.clone() }
    }

    /// Appends records as one batch, and returns when they are durable.
    pub async fn append(&self, records: &[Record]) -> Result<Appended> {
        self.submit(records).await?.await
    }

    /// Starts an append, waiting only if the memory budget is used up. Appends take their offsets
    /// in the order in which these calls return, and many can share one write.
    ///
    /// ```
    /// # use corelog::{Engine, Offset, Record, Wait};
    /// # let dir = tempfile::tempdir_in(".")?;
    /// # let engine = Engine::open(&dir).wait()?;
    /// # engine.create_topic("events", 1).wait()?;
    /// # let log = engine.log("events", 0)?;
    /// let mut pending = Vec::new();
    /// for number in 0..1000 {
    ///     pending.push(log.submit(&[Record::new(number.to_string())]).wait()?);
    /// }
    /// for (number, append) in (0..).zip(pending) {
    ///     assert_eq!(append.wait()?.first, Offset(number));
    /// }
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub async fn submit(&self, records: &[Record]) -> Result<PendingAppend> {
        let batch = Batch::of(records, &Rules::of(&self.route.config, Timestamp::now()));
        let batch = batch.map_err(Error::invalid_records)?;
        let permit = self.node.admit(self.owner(), batch.header.size()).await;
        let reply = self.start(|partition, done: Done<Appended>| {
            let ack = move |result| {
                drop(permit);
                done(result)
            };
            partition.append(batch, Box::new(ack));
        });
        Ok(PendingAppend(Box::pin(self.answer(reply.await?))))
    }

    /// Reads durable records from `from` on: about `max_bytes` of them, and at least one unless
    /// `from` is the end of the log.
    ///
    /// The records share the engine's buffers, so copy those that you keep for long.
    pub async fn read(&self, from: Offset, max_bytes: usize) -> Result<Vec<StoredRecord>> {
        self.read_or_watch(from, max_bytes, None).await
    }

    /// Reads, or at the end of the log has `watch` fire when there is more.
    pub(super) async fn read_or_watch(
        &self,
        from: Offset,
        max_bytes: usize,
        watch: Option<Arc<Watch>>,
    ) -> Result<Vec<StoredRecord>> {
        let (limit, mut next) = (max_bytes.min(self.node.options.transit_bytes()), from);
        // Markers, aborts and compaction can leave batches with no record from `from` on.
        loop {
            let (watch, isolation) = (watch.clone(), self.isolation);
            let read = self.call(async move |partition| {
                let fetched = partition.reader.read_as(isolation, next, limit, true).await?;
                watch
                    .iter()
                    .filter(|_| fetched.len == 0)
                    .for_each(|watch| partition.replica.watch(watch, isolation));
                Ok(fetched)
            });
            let (fetched, mut records) = (read.await?, Vec::new());
            for batch in fetched.visible_batches() {
                let stored = batch.records().map_err(Error::invalid_records)?;
                records.extend(stored.into_iter().filter(|record| record.offset >= from));
            }
            if !records.is_empty() || fetched.len == 0 {
                return Ok(records);
            }
            next = fetched.next;
        }
    }

    /// Reads from `from` on, and waits for new records at the end.
    pub fn follow(&self, from: Offset) -> Follower {
        Follower::new(self.clone(), from)
    }

    /// The first offset in the log, and the offset after the last durable record.
    pub async fn bounds(&self) -> Result<Range<Offset>> {
        let isolation = self.isolation;
        self.call(async move |partition| {
            Ok(partition.bounds().start..partition.replica.end_for(isolation))
        })
        .await
    }

    /// The offset of the first record whose timestamp is `time` or later, if there is one.
    ///
    /// ```
    /// # use corelog::{Engine, Offset, Record, Timestamp, Wait};
    /// # let dir = tempfile::tempdir_in(".")?;
    /// # let engine = Engine::open(&dir).wait()?;
    /// # engine.create_topic("events", 1).wait()?;
    /// # let log = engine.log("events", 0)?;
    /// log.append(&[10, 30].map(|ms| Record::new("tick").with_timestamp(Timestamp(ms)))).wait()?;
    /// assert_eq!(log.offset_at(Timestamp(20)).wait()?, Some(Offset(1)));
    /// assert_eq!(log.offset_at(Timestamp(31)).wait()?, None);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub async fn offset_at(&self, time: Timestamp) -> Result<Option<Offset>> {
        let isolation = self.isolation;
        self.call(async move |partition| {
            let found = partition.reader.find_time(time).await?.map(|(offset, _)| offset);
            Ok(found.filter(|offset| *offset < partition.replica.end_for(isolation)))
        })
        .await
    }

    /// Durably drops the records before `start`. Space is freed in whole segments.
    ///
    /// ```
    /// # use corelog::{Engine, Offset, Record, Wait};
    /// # let dir = tempfile::tempdir_in(".")?;
    /// # let engine = Engine::open(&dir).wait()?;
    /// # engine.create_topic("wal", 1).wait()?;
    /// # let log = engine.log("wal", 0)?;
    /// log.append(&["a", "b", "c", "d"].map(Record::new)).wait()?;
    /// log.trim(Offset(1)).wait()?;
    /// log.truncate(Offset(3)).wait()?;
    /// assert_eq!(log.bounds().wait()?, Offset(1)..Offset(3));
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub async fn trim(&self, start: Offset) -> Result<()> {
        let reply =
            self.start(move |partition, done| partition.delete_records(start, done)).await?;
        self.answer(reply).await
    }

    /// Durably drops the records from `end` on, after the appends submitted so far. The next
    /// append gets offset `end`. An `end` past the last record changes nothing.
    pub async fn truncate(&self, end: Offset) -> Result<()> {
        let reply = self.start(move |partition, done| partition.truncate(end, done)).await?;
        self.answer(reply).await
    }

    fn id(&self) -> PartitionId {
        PartitionId { topic: self.route.id, index: self.index }
    }

    fn owner(&self) -> ShardId {
        self.route.partitions[self.index as usize].shard
    }

    pub(super) fn mailbox(&self) -> &Mailbox<Shard> {
        self.node.mailbox(self.owner())
    }

    /// Queues a change, which keeps its order among the others, and returns the way to its result.
    async fn start<T: Send + 'static>(
        &self,
        change: impl FnOnce(&Rc<Partition>, Done<T>) + Send + 'static,
    ) -> Result<oneshot::Receiver<Result<T>>> {
        let (id, (reply, answer)) = (self.id(), oneshot::channel());
        let job = move |shard: &Rc<Shard>| match shard.partition(id) {
            Ok(partition) => change(&partition, Box::new(|result| drop(reply.send(result)))),
            Err(error) => drop(reply.send(Err(error))),
        };
        self.mailbox().send(job).await.map(|()| answer)
    }

    async fn call<T: Send + 'static>(
        &self,
        task: impl AsyncFnOnce(Rc<Partition>) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let id = self.id();
        let call = self.mailbox().call(move |shard| async move {
            #[cfg(feature = "broker")]
            let partition = shard.readable(id).await?;
            #[cfg(not(feature = "broker"))]
            let partition = shard.partition(id)?;
            task(partition).await
        });
        call.await.map_err(|error| error.for_embedder(&self.route.name))
    }

    fn answer<T>(
        &self,
        reply: oneshot::Receiver<Result<T>>,
    ) -> impl Future<Output = Result<T>> + use<T> {
        let (answer, topic) = (self.mailbox().answer(reply), self.route.name.clone());
        async move { answer.await.map_err(|error| error.for_embedder(&topic)) }
    }
}

impl fmt::Debug for Log {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Log({}-{})", self.route.name, self.index)
    }
}

impl fmt::Debug for PendingAppend {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("PendingAppend")
    }
}
