//! All that transactional producers have been told, which every committed read must agree with.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::sync::Arc;

use super::node::{Node, Services};
use super::world::World;
use crate::base::record::{Outcome, Record, StoredRecord};
use crate::base::types::{LeaderEpoch, Offset, PartitionId, Result};
use crate::storage::log::{Isolation, Partition};
use crate::storage::table::{AsOf, Query};

pub const GROUP: &str = "copiers";
/// The topics that transactions write to. The second is compacted.
pub const TOPICS: [&str; 2] = ["booked", "balances"];

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Write {
    pub transaction: usize,
    pub key: u32,
    /// No two have the same.
    pub serial: u32,
}

impl Write {
    pub fn record(self) -> Record {
        Record::new(format!("{} {} {:300}", self.transaction, self.serial, ""))
            .with_key(self.key.to_string())
    }

    fn of(record: &StoredRecord) -> Write {
        let text =
            [record.key.clone().unwrap(), " ".into(), record.value.clone().unwrap()].concat();
        let mut numbers =
            str::from_utf8(&text).unwrap().split(' ').map(|it| it.parse::<u32>().unwrap());
        let [key, transaction, serial] = std::array::from_fn(|_| numbers.next().unwrap());
        Write { transaction: transaction as usize, key, serial }
    }
}

#[derive(Debug, Default)]
struct Transaction {
    slot: usize,
    asked_to_commit: bool,
    /// Once its producer has been told, or any of it has been read.
    outcome: Option<Outcome>,
    has_offset: bool,
}

#[derive(Default)]
pub struct Book {
    transactions: Vec<Transaction>,
    writes: BTreeMap<PartitionId, BTreeMap<Offset, Write>>,
}

type Writes = BTreeMap<Offset, Write>;

impl Book {
    pub fn begin(&mut self, slot: usize) -> usize {
        self.transactions.push(Transaction { slot, ..Transaction::default() });
        self.transactions.len() - 1
    }

    pub fn on_written(&mut self, partition: PartitionId, offset: Offset, write: Write) {
        assert_eq!(self.writes.entry(partition).or_default().insert(offset, write), None);
    }

    pub fn on_offset(&mut self, number: usize) {
        self.transactions[number].has_offset = true;
    }

    pub fn on_asked(&mut self, number: usize, outcome: Outcome) {
        self.transactions[number].asked_to_commit = outcome == Outcome::Commit;
    }

    pub fn on_ended(&mut self, number: usize, outcome: Outcome) {
        let transaction = &mut self.transactions[number];
        assert!(
            transaction.asked_to_commit || outcome == Outcome::Abort,
            "{number} is visible: {transaction:?}"
        );
        assert_eq!(*transaction.outcome.get_or_insert(outcome), outcome, "of transaction {number}");
    }

    fn on_read(&mut self, partition: PartitionId, read: &Writes) {
        for (offset, write) in read {
            self.on_ended(write.transaction, Outcome::Commit);
            assert_eq!(self.writes[&partition].get(offset), Some(write), "at {offset}");
        }
    }

    fn is_committed(&self, number: usize) -> bool {
        self.transactions[number].outcome == Some(Outcome::Commit)
    }

    /// All must have been read before, so that every visible commit is known.
    fn check_whole(&self, partition: PartitionId, read: &Writes, is_compacted: bool) {
        let mut replaced = BTreeSet::new();
        for (offset, write) in self.writes.get(&partition).into_iter().flatten().rev() {
            if self.is_committed(write.transaction) && (replaced.insert(write.key) || !is_compacted)
            {
                assert_eq!(read.get(offset), Some(write), "{partition:?} has lost offset {offset}");
            }
        }
    }

    /// An instance that was fenced may have begun a later transaction,
    /// but cannot have committed it.
    fn check_offsets(&self, found: &BTreeMap<usize, usize>) {
        let all = self.transactions.iter().enumerate();
        let committed = all.filter(|(number, it)| it.has_offset && self.is_committed(*number));
        assert_eq!(*found, committed.map(|(number, it)| (it.slot, number)).collect());
    }
}

impl World {
    pub fn transactional_partitions(&self) -> Vec<PartitionId> {
        let image = self.image();
        let all = image.assignments().map(|(id, _)| id);
        all.filter(|id| TOPICS.contains(&image.topics[&id.topic].name.as_str())).collect()
    }

    pub async fn read_committed(&self) {
        while !self.closing.get() {
            self.rest(300).await;
            let (partitions, back) = (self.transactional_partitions(), self.choose([5, 1000]));
            let Some(&id) = partitions.get(self.below(partitions.len().max(1))) else { continue };
            // The book judges what is read, and a node need not answer.
            let _ = self.read_stable(self.any_node(), id, back).await;
        }
    }

    /// What is committed of the last offsets, and whether no transaction is open.
    async fn read_stable(&self, node: &Node, id: PartitionId, back: i64) -> Result<(Writes, bool)> {
        let limit = self.choose([500, 1 << 20]);
        let read = async move |partition: Rc<Partition>| {
            partition.arrived().await?;
            partition.check_replica(LeaderEpoch::UNKNOWN)?;
            let (end, mut writes) = (partition.stable_end(), Writes::new());
            let mut next = partition.bounds().start.max(end + -back);
            while next < end.min(partition.stable_end()) {
                let fetched = partition.read_as(Isolation::Committed, next, limit, true).await?;
                let records = fetched.visible_batches().flat_map(|batch| batch.records().unwrap());
                writes.extend(records.map(|record| (record.offset, Write::of(&record))));
                next = fetched.next;
            }
            Ok((writes, end == partition.marks().1))
        };
        let (writes, is_stable) = self.visit(node, id, read).await?;
        self.book.borrow_mut().on_read(id, &writes);
        self.count("committed reads", 1);
        Ok((writes, is_stable))
    }

    /// Every transaction must end by itself, as a whole, and in the same way on every replica.
    pub async fn audit_transactions(&self) {
        let offsets = self.until(async || self.stable_offsets().await).await;
        offsets
            .values()
            .for_each(|number| self.book.borrow_mut().on_ended(*number, Outcome::Commit));
        let mut replicas = Vec::new();
        for id in self.transactional_partitions() {
            for node in self.image().assignment(id).unwrap().replicas.clone() {
                let read = async || match self.read_stable(self.node(node), id, i64::MAX).await {
                    Ok((writes, true)) => Ok(writes),
                    Ok((_, false)) => Err(format!("a transaction hangs in {id:?} on node {node}")),
                    Err(error) => Err(error.to_string()),
                };
                // The leader has its markers, and a follower soon after.
                self.until(read).await;
                crate::runtime::io::sleep(std::time::Duration::from_millis(150)).await;
                replicas.push((id, self.until(read).await));
            }
        }
        for (id, writes) in &replicas {
            self.until(async || self.audit_table(*id, writes).await).await;
        }
        // Only a leader answers from its table, so each replica of one partition leads in turn.
        let is_table =
            |(id, _): &&(PartitionId, _)| self.image().topics[&id.topic].name == TOPICS[0];
        if let Some((id, writes)) = replicas.iter().find(is_table) {
            for node in self.image().assignment(*id).unwrap().replicas.clone().into_iter().skip(1) {
                self.make_leader(*id, node).await;
                self.until(async || self.audit_table(*id, writes).await).await;
                self.count("audited tables of followers", 1);
            }
        }
        let (book, image) = (self.book.borrow(), self.image());
        for (id, writes) in replicas {
            book.check_whole(id, &writes, image.topics[&id.topic].name == TOPICS[1]);
        }
        book.check_offsets(&offsets);
    }

    /// A table has the last committed write of each key.
    async fn audit_table(&self, id: PartitionId, writes: &Writes) -> Result<(), String> {
        let leader =
            self.supposed_leader(id).and_then(Node::cluster).ok_or("there is no leader")?;
        if self.image().topics[&id.topic].name == TOPICS[0] {
            let query = Query::Scan { prefix: "".into(), after: None, limit: 100, values: true };
            let page =
                leader.node.on_table(id, async move |table| table.query(&query, AsOf::Now).await);
            let rows = page.await.map_err(|error| error.to_string())?.rows;
            let latest =
                BTreeMap::from_iter(writes.iter().map(|(offset, write)| (write.key, *offset)));
            assert!(rows.iter().map(|row| row.offset).eq(latest.into_values()), "{rows:?}");
        }
        Ok(())
    }

    /// The transaction whose offset each producer's partition has, once none is under way.
    async fn stable_offsets(&self) -> Result<BTreeMap<usize, usize>, String> {
        let mut offsets = None;
        for node in &self.nodes {
            let look = |it: Arc<Services>| async move {
                let busy = it.transactions.coordinator.call_all(|table, _| {
                    table.all().any(|(_, state)| !state.partitions.is_empty())
                });
                let is_busy = busy.await.map_or(true, |busy| busy.contains(&true));
                let found = it.groups.call(GROUP, |groups, context| {
                    groups.unstable(GROUP).is_empty().then(|| groups.fetch(GROUP, None, context))
                });
                (is_busy, found.await.ok().flatten())
            };
            let Some((false, found)) = self.ask_node(node, look).await else {
                return Err(format!("a transaction hangs at its coordinator, node {}", node.id));
            };
            offsets = offsets.or(found);
        }
        let offsets =
            offsets.ok_or("the group has offsets that wait, or no coordinator")?.into_iter();
        Ok(offsets
            .map(|(partition, it)| (partition.index as usize, it.unwrap().offset.0 as usize))
            .collect())
    }
}
