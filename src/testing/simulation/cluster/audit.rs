//! The end of a run: the cluster must recover by itself, and every replica must hold everything.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::oneshot::error::TryRecvError;

use super::clients::Work;
use super::history::Tag;
use super::node::{Node, Services};
use super::transaction_history::{GROUP, Write, Writes};
use super::world::{TRANSACTIONAL, World, swept};
use crate::base::record::Outcome;
use crate::base::types::{LeaderEpoch, Offset, PartitionId, Result};
use crate::runtime::io;
use crate::storage::log::{Isolation, Partition};
use crate::storage::table::{AsOf, Query};

impl World {
    pub async fn finish(&self, work: impl IntoIterator<Item = Work>) {
        self.closing.set(true);
        self.until_healthy().await;
        for mut work in work {
            self.until_true("clients end", || work.try_recv() == Err(TryRecvError::Closed)).await;
        }
        self.until_healthy().await;
        let image = self.image();
        for (id, assignment) in image.assignments().filter(|it| self.has_history(it.0)) {
            self.until(async || self.audit(id).await).await;
            self.count("elections", assignment.epoch.0 as u64 - 1);
            self.count("partitions whose logs were compared", (assignment.compared.0 > 0).into());
        }
    }

    /// Within the guarantee, no node is left with anything committed that the cluster lacks.
    pub fn audit_surpluses(&self) {
        for node in &self.nodes {
            let surplus = node.cluster().expect("it is running").surplus();
            // After an unchecked election, a replica that moves away is kept as a precaution.
            let is_unchecked = self.image().assignments().any(|(_, it)| !it.forgotten.is_empty());
            let committed = if is_unchecked { 0 } else { surplus.committed };
            assert_eq!((surplus.diverged, committed), (false, 0), "of node {}", node.id);
            self.count("unacknowledged records set aside", surplus.uncertain);
        }
    }

    /// One new record, to the leader that the latest image names.
    pub async fn append_one(&self, id: PartitionId) -> Result<(), String> {
        let leader = self.image().assignment(id).ok().and_then(|it| it.leader);
        let node = self.node(leader.ok_or("there is no leader")?);
        let appended = self.append(node, id, &mut vec![vec![self.new_tag()]], true).await;
        appended.map_err(|error| format!("{} takes no record: {error}", self.history(id).name))
    }

    async fn audit(&self, id: PartitionId) -> Result<(), String> {
        // A deletion that was given up may still have taken effect.
        let Ok(assignment) = self.image().assignment(id).cloned() else { return Ok(()) };
        self.append_one(id).await?;
        // Followers learn within a tick or two that it is committed.
        io::sleep(Duration::from_millis(150)).await;
        let mut tables = Vec::new();
        let check = async |it: Rc<Partition>| Ok(swept(&it) > Offset(0));
        let has_swept = self.visit(self.node(assignment.replicas[0]), id, check).await;
        self.count("partitions that removed tombstones", matches!(has_swept, Ok(true)).into());
        for node in assignment.replicas {
            tables.push(self.read_whole(self.node(node), id).await?);
        }
        // A reader that compaction overtakes may miss a tombstone, so this too is tried again.
        let agree = tables.iter().all(|table| *table == tables[0]);
        agree.then_some(()).ok_or_else(|| format!("the compacted replicas differ: {tables:?}"))
    }

    pub async fn read_whole(
        &self,
        node: &Node,
        id: PartitionId,
    ) -> Result<BTreeMap<u32, Tag>, String> {
        let name = self.history(id).name.clone();
        let end = self.history(id).end();
        let failure = |what: String| format!("{name} on node {}: {what}", node.id);
        let (mut start, mut next, mut records) = (None, Offset(0), Vec::new());
        loop {
            let reading = self.read(node, id, move |_| next, 1 << 20).await;
            let reading = reading.map_err(|error| failure(error.to_string()))?;
            let first = *start.get_or_insert(reading.from);
            if reading.bounds.end < end || reading.from > next.max(first) {
                return Err(failure(format!("it has {:?}, not up to {end}", reading.bounds)));
            }
            records.extend(reading.records);
            next = reading.next;
            if next >= reading.bounds.end {
                self.count("audited records", records.len() as u64);
                return Ok(self.history(id).check_whole(first, &records));
            }
        }
    }

    pub fn transactional_partitions(&self) -> Vec<PartitionId> {
        let image = self.image();
        let all = image.assignments().map(|(id, _)| id);
        all.filter(|id| TRANSACTIONAL.contains(&image.topics[&id.topic].name.as_str())).collect()
    }

    pub async fn read_committed(&self) {
        while !self.closing.get() {
            self.idle(300).await;
            let (partitions, back) = (self.transactional_partitions(), self.choose([5, 1000]));
            let Some(&id) = partitions.get(self.below(partitions.len().max(1))) else { continue };
            // The history judges what is read, and a node need not answer.
            let _ = self.read_stable(self.any_node(), id, back).await;
        }
    }

    /// What is committed of the last offsets, and whether no transaction is open.
    async fn read_stable(&self, node: &Node, id: PartitionId, back: i64) -> Result<(Writes, bool)> {
        let limit = self.choose([500, 1 << 20]);
        let read = async move |partition: Rc<Partition>| {
            partition.context.arrived().await?;
            partition.replica.check_replica(LeaderEpoch::UNKNOWN)?;
            let (end, mut writes) = (partition.replica.stable_end(), Writes::new());
            let mut next = partition.bounds().start.max(end + -back);
            while next < end.min(partition.replica.stable_end()) {
                let fetched =
                    partition.reader.read_as(Isolation::Committed, next, limit, true).await?;
                let records = fetched.visible_batches().flat_map(|batch| batch.records().unwrap());
                writes.extend(records.map(|record| (record.offset, Write::of(&record))));
                next = fetched.next;
            }
            Ok((writes, end == partition.replica.marks().1))
        };
        let (writes, is_stable) = self.visit(node, id, read).await?;
        self.transactions.borrow_mut().on_read(id, &writes);
        self.count("committed reads", 1);
        Ok((writes, is_stable))
    }

    /// Every transaction must end by itself, as a whole, and in the same way on every replica.
    pub async fn audit_transactions(&self) {
        let offsets = self.until(async || self.stable_offsets().await).await;
        for number in offsets.values() {
            self.transactions.borrow_mut().on_ended(*number, Outcome::Commit);
        }
        let mut replicas = Vec::new();
        for id in self.transactional_partitions() {
            for node in self.assignment(id).replicas {
                let read = async || match self.read_stable(self.node(node), id, i64::MAX).await {
                    Ok((writes, true)) => Ok(writes),
                    Ok((_, false)) => Err(format!("a transaction hangs in {id:?} on node {node}")),
                    Err(error) => Err(error.to_string()),
                };
                // The leader has its markers, and a follower soon after.
                self.until(read).await;
                io::sleep(Duration::from_millis(150)).await;
                replicas.push((id, self.until(read).await));
            }
        }
        for (id, writes) in &replicas {
            self.until(async || self.audit_table(*id, writes).await).await;
        }
        // Only a leader answers from its table, so each replica of one partition leads in turn.
        let is_table =
            |(id, _): &&(PartitionId, _)| self.image().topics[&id.topic].name == TRANSACTIONAL[0];
        if let Some((id, writes)) = replicas.iter().find(is_table) {
            for node in self.assignment(*id).replicas.into_iter().skip(1) {
                self.make_leader(*id, node).await;
                self.until(async || self.audit_table(*id, writes).await).await;
                self.count("audited tables of followers", 1);
            }
        }
        let (history, image) = (self.transactions.borrow(), self.image());
        for (id, writes) in replicas {
            history.check_whole(id, &writes, image.topics[&id.topic].name == TRANSACTIONAL[1]);
        }
        history.check_offsets(&offsets);
    }

    /// A table has the last committed write of each key.
    async fn audit_table(&self, id: PartitionId, writes: &Writes) -> Result<(), String> {
        let leader =
            self.reported_leader(id).and_then(Node::cluster).ok_or("there is no leader")?;
        if self.image().topics[&id.topic].name == TRANSACTIONAL[0] {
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
        let offsets = offsets.ok_or("the group has offsets that wait, or no coordinator")?;
        let numbers = offsets.into_iter().map(|(at, it)| (at.index, it.unwrap().offset.0));
        Ok(numbers.map(|(slot, number)| (slot as usize, number as usize)).collect())
    }
}
