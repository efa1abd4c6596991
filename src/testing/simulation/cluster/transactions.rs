//! Transactional producers of both generations, which replace each other, give up and come late.

use std::rc::Rc;
use std::sync::Arc;

use futures_util::future::{join, join_all};
use kafka_protocol::ResponseError::{self, *};

use super::clients::{build_batch, produce_batch};
use super::node::Services;
use super::transaction_history::{GROUP, Write};
use super::world::World;
use crate::base::record::Outcome;
use crate::base::types::{Error, LeaderEpoch, Offset, PartitionId, Producer, ProducerId};
use crate::broker::group::{Answer, Commit, Committer, TopicPartition, VerifiedTransaction};
use crate::broker::transaction::{AddPartitions, End, Init};
use crate::runtime::io;
use crate::storage::log::Partition;

const IDS: [&str; 3] = ["first", "second", "third"];

/// One incarnation of a producer.
#[derive(Clone, Copy)]
struct Instance {
    /// Its place in `IDS`, and the partition whose offset it commits.
    slot: usize,
    producer: Producer,
    is_newer: bool,
}

impl World {
    pub async fn run_transactions(&self) {
        // Two of them keep fencing each other.
        join(join_all([0, 1, 2, 2].map(|slot| self.transact(slot))), self.read_committed()).await;
    }

    async fn transact(&self, slot: usize) {
        while !self.closing.get() {
            self.idle(self.choose([100, 100, 4000])).await;
            let timeout_ms = self.choose([1500, 8000]);
            let spare = ProducerId(self.new_producer().into());
            let init = Init { timeout_ms, current: None, spare };
            let ask =
                move |it: Arc<Services>| async move { it.transactions.init(IDS[slot], init).await };
            let Ok(producer) = self.ask_coordinator(ask).await else { continue };
            let mut instance = Instance { slot, producer, is_newer: self.below(2) == 0 };
            let mut sequences = Vec::new();
            while !self.closing.get()
                && self.run_transaction(&mut instance, &mut sequences).await.is_ok()
            {
                self.idle(self.choose([1, 300])).await;
            }
        }
    }

    async fn run_transaction(
        &self,
        instance: &mut Instance,
        written: &mut Vec<PartitionId>,
    ) -> Answer<()> {
        let (number, old) = (self.transactions.borrow_mut().begin(instance.slot), *instance);
        let targets = self.transactional_partitions();
        let mut last = None;
        for _ in 0..self.choose([1, 2, 4]) {
            let partition =
                *targets.get(self.below(targets.len().max(1))).ok_or(UnknownTopicOrPartition)?;
            self.add(old, partition).await?;
            let key = self.below(6) as u32;
            let write = Write { transaction: number, key, serial: self.new_producer() };
            let sequence = written.iter().filter(|it| **it == partition).count() as i32;
            let offset =
                self.retry(async || self.write(old, partition, write, sequence).await).await?;
            self.transactions.borrow_mut().on_written(partition, offset, write);
            written.push(partition);
            last = Some((partition, sequence + 1));
        }
        if self.below(2) == 0 {
            self.commit_offset(old, number).await?;
        }
        if self.below(15) == 0 {
            self.count("abandoned transactions", 1);
            return Err(UnknownServerError);
        }
        let outcome = self.choose([Outcome::Commit, Outcome::Commit, Outcome::Abort]);
        self.transactions.borrow_mut().on_asked(number, outcome);
        let end = End { producer: old.producer, outcome, renews: old.is_newer, spare: None };
        let ask =
            move |it: Arc<Services>| async move { it.transactions.end(IDS[old.slot], end).await };
        instance.producer = self.ask_coordinator(ask).await?;
        self.transactions.borrow_mut().on_ended(number, outcome);
        self.count(if outcome == Outcome::Commit { "commits" } else { "aborts" }, 1);
        if old.is_newer {
            written.clear();
        }
        // This late write must never be visible. An older producer's could still arrive in time.
        let writes_late = old.is_newer && outcome == Outcome::Abort;
        if let Some((partition, sequence)) = last.filter(|_| writes_late) {
            let write = Write { transaction: number, key: 0, serial: self.new_producer() };
            self.count("late writes", 1);
            let _ = self.write(old, partition, write, sequence).await;
        }
        Ok(())
    }

    /// What an older producer does before it writes.
    async fn add(&self, instance: Instance, partition: PartitionId) -> Answer<()> {
        let add_partitions =
            AddPartitions { producer: instance.producer, partitions: vec![partition], adds: true };
        let ask = move |it: Arc<Services>| async move {
            it.transactions.add_partitions(IDS[instance.slot], add_partitions).await
        };
        if instance.is_newer { Ok(()) } else { self.ask_coordinator(ask).await.map(drop) }
    }

    async fn write(
        &self,
        instance: Instance,
        id: PartitionId,
        write: Write,
        sequence: i32,
    ) -> Answer<Offset> {
        let Instance { slot, producer, is_newer } = instance;
        let node = self.reported_leader(id).ok_or(NotCoordinator)?;
        let services = node.services().ok_or(NotCoordinator)?;
        let mut batch =
            build_batch(&[write.record()], Some((producer.id, producer.epoch, sequence)));
        batch.header.set_transactional(true, false, &batch.body);
        let ask = async move |partition: Rc<Partition>| {
            let add_partitions = AddPartitions { producer, partitions: vec![id], adds: is_newer };
            Ok(match partition.is_in_transaction(producer) {
                true => Ok(None),
                false => services.transactions.verify(IDS[slot], add_partitions).await.map(Some),
            })
        };
        let transaction = self.visit(node, id, ask).await.or(Err(NotCoordinator))??;
        // Markers overtake it here.
        self.idle(self.choose([1, 1, 1, 500])).await;
        let append = async move |partition: Rc<Partition>| {
            produce_batch(&partition, batch, true, transaction).await
        };
        match self.visit(node, id, append).await {
            Ok(appended) => Ok(appended.first),
            Err(Error::StaleProducerEpoch { .. }) => Err(ProducerFenced),
            Err(Error::OutOfOrderSequence { .. }) => Err(OutOfOrderSequenceNumber),
            Err(_) => Err(NotCoordinator),
        }
    }

    async fn commit_offset(&self, instance: Instance, number: usize) -> Answer<()> {
        let Instance { slot, producer, is_newer } = instance;
        let find = |it: Arc<Services>| async move {
            it.groups.open().await.map_err(|cause| cause.code())?;
            it.groups.partition_for(GROUP).ok_or(NotCoordinator)
        };
        let partition = self.ask_coordinator(find).await?;
        self.add(instance, partition).await?;
        let commit = move |it: Arc<Services>| async move {
            let asked =
                it.groups.call(GROUP, |_, _| io::now()).await.map_err(|cause| cause.code())?;
            let add_partitions =
                AddPartitions { producer, partitions: vec![partition], adds: is_newer };
            let serial = it.transactions.verify(IDS[slot], add_partitions).await?;
            let transaction = Some(VerifiedTransaction { producer: producer.id, serial, asked });
            let (member_id, instance_id, metadata, retention_ms) = Default::default();
            let (generation, knows_member_epochs) = (-1, false);
            let by =
                Committer { member_id, instance_id, generation, knows_member_epochs, transaction };
            let partition = TopicPartition { topic: "booked".into(), index: slot as i32 };
            let (offset, leader_epoch) = (Offset(number as i64), LeaderEpoch::UNKNOWN);
            let commits = vec![Commit {
                topic_id: None,
                partition,
                offset,
                leader_epoch,
                metadata,
                retention_ms,
            }];
            let stored =
                it.groups.call(GROUP, move |all, context| all.commit(GROUP, &by, commits, context));
            stored.await.map_err(|cause| cause.code())?.remove(0)
        };
        self.ask_coordinator(commit).await?;
        self.transactions.borrow_mut().on_offset(number);
        Ok(())
    }

    /// Asks node after node, until one is the coordinator.
    pub async fn ask_coordinator<T: Send + 'static, F: Future<Output = Answer<T>> + 'static>(
        &self,
        ask: impl FnOnce(Arc<Services>) -> F + Clone + Send + 'static,
    ) -> Answer<T> {
        let attempt = async || self.ask_node(self.any_node(), ask.clone()).await;
        self.retry(async || attempt().await.unwrap_or(Err(NotCoordinator))).await
    }

    async fn retry<T>(&self, attempt: impl AsyncFn() -> Answer<T>) -> Answer<T> {
        const RETRIABLE: [ResponseError; 5] = [
            NotCoordinator,
            CoordinatorNotAvailable,
            CoordinatorLoadInProgress,
            ConcurrentTransactions,
            UnknownTopicOrPartition,
        ];
        loop {
            match attempt().await {
                Err(error) if RETRIABLE.contains(&error) && !self.closing.get() => {
                    self.idle(20).await
                }
                answer => return answer,
            }
        }
    }
}
