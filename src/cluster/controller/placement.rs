//! Choosing nodes for replicas: over racks first, and then by how many each node has.

use std::collections::BTreeMap;

use super::Image;
use crate::base::types::NodeId;

struct Load {
    rack: Option<String>,
    live: bool,
    replicas: usize,
    /// The partitions that it is the preferred leader of.
    preferred: usize,
}

/// The nodes that take replicas, and what they will hold once the reassignments under way are done.
pub(super) struct Loads {
    nodes: BTreeMap<NodeId, Load>,
    /// How often each node has followed each leader. A failed leader's partitions should scatter.
    pairs: BTreeMap<(NodeId, NodeId), usize>,
}

impl Loads {
    pub fn of(image: &Image) -> Loads {
        let mut loads = Loads { nodes: BTreeMap::new(), pairs: BTreeMap::new() };
        for (&node, member) in image.members.iter().filter(|(_, member)| !member.draining) {
            let rack = image.rack(node).map(Into::into);
            loads.nodes.insert(node, Load { rack, live: member.live, replicas: 0, preferred: 0 });
        }
        // With one node there is nothing to choose.
        if image.members.len() == 1 {
            return loads;
        }
        for target in image.assignments().map(|(_, it)| it.target()) {
            (1..=target.len()).for_each(|count| loads.count_last(&target[..count]));
        }
        loads
    }

    pub fn node_count(&self) -> usize {
        self.nodes.len()
    }

    fn count_last(&mut self, replicas: &[NodeId]) {
        let last = replicas[replicas.len() - 1];
        self.nodes.entry(last).and_modify(|load| {
            load.replicas += 1;
            load.preferred += usize::from(replicas.len() == 1);
        });
        if replicas.len() == 2 {
            *self.pairs.entry((replicas[0], last)).or_default() += 1;
        }
    }

    /// Adds nodes to `replicas` until there are `count`, or no more nodes.
    pub fn fill(&mut self, mut replicas: Vec<NodeId>, count: usize) -> Vec<NodeId> {
        while replicas.len() < count {
            let cost = |(node, load): &(&NodeId, &Load)| {
                let placed = replicas.iter().filter_map(|other| self.nodes.get(other));
                let in_rack = placed.filter(|it| it.rack.is_some() && it.rack == load.rack).count();
                let leading = if replicas.is_empty() { load.preferred } else { 0 };
                let paired = replicas.first().and_then(|leader| self.pairs.get(&(*leader, **node)));
                let paired = paired.filter(|_| replicas.len() == 1).copied();
                (!load.live, in_rack, leading, load.replicas, paired)
            };
            let free = self.nodes.iter().filter(|(node, _)| !replicas.contains(node));
            let Some((node, _)) = free.min_by_key(cost) else { break };
            replicas.push(*node);
            self.count_last(&replicas);
        }
        replicas
    }
}
