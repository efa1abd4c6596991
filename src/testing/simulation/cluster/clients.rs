//! Producers and consumers, which go to whichever node some node says is the leader.

use std::cell::RefMut;
use std::ops::Range;
use std::rc::Rc;

use futures_util::future::{join, join_all};
use tokio::sync::oneshot;

use super::history::{History, Tag};
use super::node::Node;
use super::world::World;
use crate::base::record::{Batch, Compression, Record, Serial};
use crate::base::types::{Error, LeaderEpoch, Offset, PartitionId, ProducerId, Result};
use crate::cluster::controller::Assignment;
use crate::runtime::io;
use crate::storage::log::{Appended, Origin, Partition, awaited};

const PRODUCERS: usize = 5;
/// As many batches as Kafka's clients have in flight.
const WINDOW: usize = 5;

/// Work that goes on until the world is closing. It is done when this is closed.
pub type Work = oneshot::Receiver<()>;

/// What one read has shown.
pub struct Reading {
    pub bounds: Range<Offset>,
    pub stored: Range<Offset>,
    pub from: Offset,
    pub next: Offset,
    pub records: Vec<(Offset, Tag)>,
    /// The epoch in which the node leads, if it does and knows its end.
    pub leads: Option<LeaderEpoch>,
}

pub fn build_batch(records: &[Record], producer: Option<(ProducerId, i16, i32)>) -> Batch {
    Batch::build(records, Compression::None, io::wall_time(), producer).unwrap()
}

/// Starts an append as a producer's request does. With `all`, it asks for all in-sync replicas.
pub fn produce_batch(
    partition: &Rc<Partition>,
    batch: Batch,
    all: bool,
    transaction: Option<Serial>,
) -> impl Future<Output = Result<Appended>> + use<> {
    let (done, appended) = awaited();
    partition.append_from(Origin::Producer { all, transaction, after_refusal: false }, batch, done);
    appended
}

impl World {
    pub fn start_work(self: &Rc<Self>, work: impl AsyncFnOnce(&World) + 'static) -> Work {
        let (world, (done, ended)) = (self.clone(), oneshot::channel());
        io::spawn(async move {
            work(&world).await;
            drop(done);
        });
        ended
    }

    pub async fn run_clients(&self) {
        join(join_all((0..PRODUCERS).map(|_| self.produce())), self.consume()).await;
    }

    pub fn history(&self, id: PartitionId) -> RefMut<'_, History> {
        let new = || {
            let topic = self.image().topics.get(&id.topic).cloned();
            let name = topic.as_ref().map_or("a deleted topic", |topic| &topic.name);
            History::new(name, id.index)
        };
        RefMut::map(self.histories.borrow_mut(), |all| all.entry(id).or_insert_with(new))
    }

    /// The leader according to a random node, which may be out of date.
    pub fn reported_leader(&self, id: PartitionId) -> Option<&Node> {
        Some(self.node(self.any_node().cluster()?.image().assignment(id).ok()?.leader?))
    }

    fn any_with_history(&self) -> Option<(PartitionId, Assignment)> {
        self.any_partition().filter(|(id, _)| self.has_history(*id))
    }

    async fn produce(&self) {
        while !self.closing.get() {
            self.idle(100).await;
            let Some((id, _)) = self.any_with_history() else { continue };
            let (producer, mut sequence) = (self.new_producer(), 0);
            let is_idempotent = self.choose([true, true, false]);
            for _ in 0..if is_idempotent { self.choose([3, 40]) } else { 1 } {
                let batch = |_| {
                    let first = sequence;
                    sequence += 1 + self.below(3) as u32;
                    (first..sequence).map(|sequence| Tag { producer, sequence }).collect()
                };
                let batches = (0..self.choose([1, 1, 2, WINDOW])).map(batch).collect();
                if !self.deliver(id, batches, is_idempotent).await || self.closing.get() {
                    break;
                }
                self.idle(self.choose([1, 100, 500])).await;
            }
        }
    }

    pub fn new_producer(&self) -> u32 {
        self.next_producer.replace(self.next_producer.get() + 1)
    }

    /// An idempotent producer tries until all is acknowledged. Returns whether it can go on.
    async fn deliver(&self, id: PartitionId, mut batches: Vec<Vec<Tag>>, retries: bool) -> bool {
        while !batches.is_empty() && self.image().assignment(id).is_ok() {
            if let Some(node) = self.reported_leader(id) {
                match self.append(node, id, &mut batches, retries).await {
                    Ok(()) => return true,
                    Err(error @ Error::OutOfOrderSequence { .. }) => {
                        panic!("{} refuses {:?}: {error}", self.history(id).name, batches[0])
                    }
                    Err(_) if !retries => break,
                    Err(_) => self.count("retries of idempotent appends", 1),
                }
            }
            self.idle(200).await;
        }
        false
    }

    /// The first record of a new producer.
    pub fn new_tag(&self) -> Tag {
        Tag { producer: self.new_producer(), sequence: 0 }
    }

    /// Sends the batches together, and removes those that are acknowledged up to the first failure.
    pub async fn append(
        &self,
        node: &Node,
        id: PartitionId,
        batches: &mut Vec<Vec<Tag>>,
        is_idempotent: bool,
    ) -> Result<()> {
        let build = |tags: &Vec<Tag>| {
            let records: Vec<_> = tags.iter().map(|tag| tag.record()).collect();
            let producer = (ProducerId(tags[0].producer.into()), 0, tags[0].sequence as i32);
            build_batch(&records, is_idempotent.then_some(producer))
        };
        let built: Vec<_> = batches.iter().map(build).collect();
        let (all, run) = (is_idempotent || self.below(2) == 0, node.starts.get());
        let append = async move |partition: Rc<Partition>| {
            let start = |batch| produce_batch(&partition, batch, all, None);
            let outcomes = join_all(built.into_iter().map(start)).await;
            Ok((outcomes, partition.replica.leader_epoch(), partition.segments.stored().start))
        };
        let (mut outcomes, epoch, start) = self.visit(node, id, append).await?;
        // A replica does not know the batches that had left the log before it copied that.
        if let Some(known) = outcomes.iter().position(Result::is_ok) {
            let is_unknown = |it: &Result<_>| matches!(it, Err(Error::OutOfOrderSequence { .. }));
            let has_left = outcomes[known].as_ref().is_ok_and(|it| it.first <= start);
            if has_left && outcomes[..known].iter().all(is_unknown) {
                drop((outcomes.drain(..known), batches.drain(..known)));
            }
        }
        // Whatever the leader knew of the in-sync set is seen before it can be killed.
        self.image();
        let mut history = self.history(id);
        // A real client never goes back to a deposed leader, which lacks its latest batches.
        let is_deposed = epoch < history.ends().last().map(|(latest, _)| *latest);
        for (tags, appended) in batches.iter().zip(&outcomes) {
            let Ok(appended) = appended else { continue };
            assert_eq!(appended.next, appended.first + tags.len() as i64);
            (0..).zip(tags).for_each(|(at, tag)| history.on_committed(appended.first + at, *tag));
            epoch.inspect(|epoch| history.on_end(*epoch, node.id, run, appended.next));
            self.count("acknowledged appends", 1);
        }
        let mut outcomes = outcomes.into_iter();
        let all = outcomes.try_for_each(|outcome| outcome.map(|_| drop(batches.remove(0))));
        all.map_err(|error| if is_deposed { Error::not_leader() } else { error })
    }

    async fn consume(&self) {
        while !self.closing.get() {
            self.idle(100).await;
            let Some((id, assignment)) = self.any_with_history() else { continue };
            let node = self.node(assignment.replicas[self.below(assignment.replicas.len())]);
            let back = self.choose([3, 3, 20, 300]);
            // The history judges what is read, and a node need not answer.
            let _ = self.read(node, id, move |bounds| Offset(bounds.end.0 - back), 4000).await;
        }
    }

    /// Reads from a leader or a follower, and checks the answer against the history.
    pub async fn read(
        &self,
        node: &Node,
        id: PartitionId,
        from: impl FnOnce(&Range<Offset>) -> Offset + Send + 'static,
        limit: usize,
    ) -> Result<Reading> {
        let (shown, run) = (self.history(id).ends(), node.starts.get());
        let promised = self.history(id).promised();
        let assignment = self.image().assignment(id).cloned();
        let read = async move |partition: Rc<Partition>| {
            partition.context.arrived().await?;
            partition.replica.check_replica(LeaderEpoch::UNKNOWN)?;
            let leads =
                partition.replica.check_end_known().ok().and(partition.replica.leader_epoch());
            let (bounds, stored) = (partition.bounds(), partition.segments.stored());
            let from = from(&bounds).clamp(bounds.start, bounds.end);
            let fetched = partition.reader.read(from, limit, true).await?;
            let records = fetched.batches().flat_map(|batch| batch.records().unwrap());
            let records = records.filter(|it| it.offset >= from);
            let records = records.map(|it| (it.offset, Tag::of(&it))).collect();
            Ok(Reading { bounds, stored, from, next: fetched.next, records, leads })
        };
        let reading = self.visit(node, id, read).await.inspect_err(|error| {
            let is_damage = matches!(error, Error::Damaged { .. }) && !node.broken.get();
            assert!(!is_damage || node.starts.get() != run, "node {}: {error}", node.id);
        })?;
        let (mut history, Range { start, end }) = (self.history(id), reading.bounds.clone());
        history.on_read(reading.from, &reading.records);
        assert!(start <= history.may_start_at, "{} starts at {start}", history.name);
        let is_proven =
            |it: &Assignment| it.in_sync.contains(&node.id) && !it.unproven.contains(&node.id);
        if assignment.is_ok_and(|it| is_proven(&it) && self.image().assignment(id) == Ok(&it)) {
            let (node, name, stored) = (node.id, &history.name, &reading.stored);
            let has_all = stored.start >= promised.start && stored.end >= promised.end;
            assert!(has_all, "node {node} is in sync for {name} with {stored:?}, not {promised:?}");
        }
        if let Some(epoch) = reading.leads {
            let ahead = shown.iter().find(|(earlier, shown)| *earlier <= epoch && *shown > end);
            assert_eq!(ahead, None, "the end of {} is back at {end} in {epoch:?}", history.name);
            history.on_end(epoch, node.id, run, end);
        }
        self.count("reads", 1);
        Ok(reading)
    }
}
