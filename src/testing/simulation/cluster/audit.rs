//! The end of a run: the cluster must recover by itself, and every replica must hold everything.

use std::collections::BTreeMap;
use std::rc::Rc;

use tokio::sync::oneshot::error::TryRecvError;

use super::clients::Work;
use super::ledger::Tag;
use super::node::Node;
use super::world::World;
use crate::base::types::{Offset, PartitionId};
use crate::storage::log::Partition;

impl World {
    pub async fn finish(&self, work: impl IntoIterator<Item = Work>) {
        self.closing.set(true);
        self.until_calm().await;
        for mut work in work {
            let mut has_ended = || work.try_recv() == Err(TryRecvError::Closed);
            self.until(async || has_ended().then_some(()).ok_or("a client is stuck".into())).await;
        }
        self.until_calm().await;
        let image = self.image();
        for (id, assignment) in image.assignments().filter(|it| self.has_ledger(it.0)) {
            self.until(async || self.audit(id).await).await;
            self.count("elections", assignment.epoch.0 as u64 - 1);
            self.count("partitions whose logs were compared", (assignment.compared.0 > 0).into());
        }
    }

    /// Within the guarantee, no node is left with anything committed that the cluster lacks.
    pub fn audit_surpluses(&self) {
        for node in &self.nodes {
            let surplus = node.cluster().expect("it is running").surplus();
            // After an unchecked election, a replica that is moved away is kept whole, in case.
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
        let mut batches = vec![vec![Tag { producer: self.new_producer(), sequence: 0 }]];
        let appended = self.append(node, id, &mut batches, true).await;
        appended.map_err(|error| format!("{} takes no record: {error}", self.ledger(id).name))
    }

    async fn audit(&self, id: PartitionId) -> Result<(), String> {
        // A deletion that was given up may still have taken effect.
        let Ok(assignment) = self.image().assignment(id).cloned() else { return Ok(()) };
        self.append_one(id).await?;
        // Followers learn within a tick or two that it is committed.
        crate::runtime::io::sleep(std::time::Duration::from_millis(150)).await;
        let mut tables = Vec::new();
        let swept = async |it: Rc<Partition>| Ok(it.rewrites().swept > Offset(0));
        let has_swept = self.visit(self.node(assignment.replicas[0]), id, swept).await;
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
        let name = self.ledger(id).name.clone();
        let end = self.ledger(id).end();
        let complaint = |what: String| format!("{name} on node {}: {what}", node.id);
        let (mut start, mut next, mut records) = (None, Offset(0), Vec::new());
        loop {
            let reading = self.read(node, id, move |_| next, 1 << 20).await;
            let reading = reading.map_err(|error| complaint(error.to_string()))?;
            let first = *start.get_or_insert(reading.from);
            if reading.bounds.end < end || reading.from > next.max(first) {
                return Err(complaint(format!("it has {:?}, not up to {end}", reading.bounds)));
            }
            records.extend(reading.records);
            next = reading.next;
            if next >= reading.bounds.end {
                self.count("audited records", records.len() as u64);
                return Ok(self.ledger(id).check_whole(first, &records));
            }
        }
    }
}
