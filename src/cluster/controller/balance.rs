//! Planning an even spread of replicas and preferred leaders, with few moves.
//!
//! Racks come first, then each topic's spread, and then the nodes' totals: topics differ in load,
//! so a node should have its share of each. A node that is down neither gains nor loses a replica,
//! unless it is being drained. Every step lowers a sum of squares, so the search ends.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::{Image, Move};
use crate::base::types::{NodeId, PartitionId, Refusal, Refused, TopicId, is_internal};

/// How many of something each node has: of each topic, and in all.
#[derive(Default)]
struct Tally {
    by_topic: BTreeMap<(TopicId, NodeId), i64>,
    total: BTreeMap<NodeId, i64>,
}

impl Tally {
    fn add(&mut self, topic: TopicId, node: NodeId, count: i64) {
        *self.by_topic.entry((topic, node)).or_default() += count;
        *self.total.entry(node).or_default() += count;
    }

    fn of(&self, topic: TopicId, node: NodeId) -> (i64, i64) {
        let count = |found: Option<&i64>| found.copied().unwrap_or(0);
        (count(self.by_topic.get(&(topic, node))), count(self.total.get(&node)))
    }

    /// Moves one between two nodes if that narrows a gap of `gap` or more. Returns whether it did.
    fn shift(&mut self, topic: TopicId, from: NodeId, to: NodeId, gap: i64) -> bool {
        let (more, fewer) = (self.of(topic, from), self.of(topic, to));
        let helps = more.0 - fewer.0 >= gap || (gap == 2 && more > (fewer.0 + 1, fewer.1 + 1));
        if helps {
            self.add(topic, from, -1);
            self.add(topic, to, 1);
        }
        helps
    }
}

struct Planner<'a> {
    image: &'a Image,
    /// See [`Image::available_nodes`].
    available: Vec<NodeId>,
    replicas: Tally,
    leaders: Tally,
}

impl Image {
    /// With `count`, every topic but the broker's own also gets that many replicas.
    pub fn plan_rebalance(&self, count: Option<u16>) -> Result<Vec<Move>, Refused> {
        self.plan_spread(None, count)
    }

    /// The other topics stay as they are, and still count towards each node's load.
    pub fn plan_topic_rebalance(
        &self,
        topic: TopicId,
        count: Option<u16>,
    ) -> Result<Vec<Move>, Refused> {
        self.plan_spread(Some(topic), count)
    }

    fn plan_spread(&self, only: Option<TopicId>, count: Option<u16>) -> Result<Vec<Move>, Refused> {
        let available: Vec<_> = self.available_nodes().collect();
        let (count, most) = (count.map(usize::from), available.len());
        if let Some(count) = count.filter(|count| !(1..=most).contains(count)) {
            return Err(Refusal::InvalidReplicationFactor.because(format!(
                "the {most} nodes that run and take replicas cannot hold {count} of a partition; \
                 give from 1 to {most}"
            )));
        }
        let (replicas, leaders) = Default::default();
        let mut planner = Planner { image: self, available, replicas, leaders };
        let mut lists: Vec<Move> =
            self.assignments().map(|(id, it)| (id, it.target().to_vec())).collect();
        for (id, list) in &lists {
            list.iter().for_each(|node| planner.replicas.add(id.topic, *node, 1));
        }
        let is_fixed = |(id, _): &mut Move| only.is_some_and(|topic| topic != id.topic);
        for (id, list) in lists.extract_if(.., is_fixed) {
            planner.leaders.add(id.topic, list[0], 1);
        }
        for (id, list) in &mut lists {
            let count = count.filter(|_| !is_internal(&self.topics[&id.topic].name));
            planner.reshape(*id, list, count.unwrap_or(list.len()));
        }
        settle(&mut lists, |topic, list, gap| planner.move_replica(topic, list, gap));
        lists.iter().for_each(|(id, list)| planner.leaders.add(id.topic, list[0], 1));
        settle(&mut lists, |topic, list, gap| planner.move_leader(topic, list, gap));
        lists.retain(|(id, list)| self.assignment(*id).is_ok_and(|it| it.target() != list));
        Ok(lists)
    }
}

/// Takes steps until none helps. The widest gaps go first, so that no node gives too much.
fn settle(lists: &mut [Move], mut step: impl FnMut(TopicId, &mut [NodeId], i64) -> bool) {
    let mut gap = lists.len().max(2) as i64;
    loop {
        let mut steps = 0;
        for (id, list) in lists.iter_mut() {
            steps += usize::from(step(id.topic, list, gap));
        }
        match (steps, gap) {
            (0, 2) => return,
            (0, _) => gap = (gap * 2 / 3).max(2),
            _ => {}
        }
    }
}

impl Planner<'_> {
    /// Counts the other nodes of `list` that are in the rack of `node`, apart from `leaving`.
    fn same_rack(&self, list: &[NodeId], node: NodeId, leaving: Option<NodeId>) -> usize {
        let Some(rack) = self.image.rack(node) else { return 0 };
        let others = list.iter().filter(|other| **other != node && Some(**other) != leaving);
        others.filter(|other| self.image.rack(**other) == Some(rack)).count()
    }

    fn best_addition(
        &self,
        topic: TopicId,
        list: &[NodeId],
        leaving: Option<NodeId>,
    ) -> Option<NodeId> {
        let cost =
            |&node: &NodeId| (self.same_rack(list, node, leaving), self.replicas.of(topic, node));
        self.available.iter().copied().filter(|node| !list.contains(node)).min_by_key(cost)
    }

    /// Gives a partition `count` replicas, off draining nodes and in as many racks as can be.
    fn reshape(&mut self, id: PartitionId, list: &mut Vec<NodeId>, count: usize) {
        let (topic, image) = (id.topic, self.image);
        let is_draining = |node| image.members.get(&node).is_none_or(|it| it.draining);
        let is_in_sync = |node| image.assignment(id).is_ok_and(|it| it.in_sync.contains(&node));
        while list.len() > count {
            let worst = list.iter().copied().max_by_key(|&node| {
                let load = self.replicas.of(topic, node);
                (is_draining(node), !is_in_sync(node), self.same_rack(list, node, None), load)
            });
            let worst = worst.expect("the list is longer than the count");
            list.retain(|node| *node != worst);
            self.replicas.add(topic, worst, -1);
        }
        while list.len() < count
            && let Some(node) = self.best_addition(topic, list, None)
        {
            list.push(node);
            self.replicas.add(topic, node, 1);
        }
        for place in (0..list.len()).rev() {
            let (from, leaving) = (list[place], Some(list[place]));
            let same_rack = self.same_rack(list, from, None) * usize::from(image.is_live(from));
            if (same_rack > 0 || is_draining(from))
                && let Some(to) = self.best_addition(topic, list, leaving)
                && (is_draining(from) || self.same_rack(list, to, leaving) < same_rack)
            {
                list[place] = to;
                self.replicas.add(topic, from, -1);
                self.replicas.add(topic, to, 1);
            }
        }
    }

    fn move_replica(&mut self, topic: TopicId, list: &mut [NodeId], gap: i64) -> bool {
        let mut places: Vec<_> = (0..list.len()).collect();
        places.sort_by_key(|place| Reverse(self.replicas.of(topic, list[*place])));
        for place in places {
            let (from, leaving) = (list[place], Some(list[place]));
            if self.image.is_live(from)
                && self.replicas.of(topic, from).0 >= gap - 1
                && let Some(to) = self.best_addition(topic, list, leaving)
                && self.same_rack(list, to, leaving) <= self.same_rack(list, from, None)
                && self.replicas.shift(topic, from, to, gap)
            {
                list[place] = to;
                return true;
            }
        }
        false
    }

    /// Changes the preferred leader by reordering the replicas, which copies no data.
    fn move_leader(&mut self, topic: TopicId, list: &mut [NodeId], gap: i64) -> bool {
        let others = (1..list.len()).filter(|place| self.available.contains(&list[*place]));
        let best = others.min_by_key(|place| self.leaders.of(topic, list[*place]));
        let best = best.filter(|place| {
            self.image.is_live(list[0]) && self.leaders.shift(topic, list[0], list[*place], gap)
        });
        best.map(|place| list.swap(0, place)).is_some()
    }
}
