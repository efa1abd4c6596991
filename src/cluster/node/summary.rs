//! What the controller tells a damaged node, so that the node can decide whether the cluster can
//! do without its records. There is no I/O here.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::base::types::{LeaderEpoch, NodeId, TopicId};
use crate::cluster::controller::{Image, is_default};

/// What a controller that is in touch with a majority says of the nodes.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ClusterSummary {
    pub members: BTreeSet<NodeId>,
    pub live: BTreeSet<NodeId>,
    /// For each node whose records may be needed, one such partition.
    pub needed: BTreeMap<NodeId, String>,
    /// All topics, if any node is fenced. A controller of release 0.1.0 never lists them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub topics: Option<Vec<TopicSummary>>,
    /// The deleted ones, whenever it lists the others.
    #[serde(default, skip_serializing_if = "is_default")]
    pub deleted: BTreeSet<TopicId>,
    /// As [`Image::leaving`].
    #[serde(default, skip_serializing_if = "is_default")]
    pub leaving: BTreeSet<NodeId>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TopicSummary {
    pub id: TopicId,
    pub name: String,
    pub partitions: u32,
    /// For each fenced node, all the partitions whose records may be needed from it.
    pub needed: BTreeMap<NodeId, Vec<u32>>,
    /// For some partitions, the epoch before which a replica may have records that no other has.
    #[serde(default, skip_serializing_if = "is_default")]
    pub forgotten: BTreeMap<u32, LeaderEpoch>,
}

impl ClusterSummary {
    /// A node is needed until it has been taken out of its in-sync sets, which happens only in
    /// favour of a live replica. So two damaged nodes never rely on each other.
    pub fn of(image: &Image) -> ClusterSummary {
        let members: BTreeSet<_> = image.members.keys().copied().collect();
        let live: BTreeSet<_> = members.iter().copied().filter(|it| image.is_live(*it)).collect();
        let (mut needed, mut topics) = (BTreeMap::new(), (live != members).then(Vec::new));
        for topic in image.topics.values() {
            let mut of_fenced: BTreeMap<_, Vec<_>> = BTreeMap::new();
            for (index, it) in (0..).zip(&topic.partitions) {
                for node in if it.in_sync.is_empty() { &it.replicas } else { &it.in_sync } {
                    needed.entry(*node).or_insert_with(|| format!("{}-{index}", topic.name));
                    if !live.contains(node) {
                        of_fenced.entry(*node).or_default().push(index);
                    }
                }
            }
            if let Some(topics) = &mut topics {
                let (name, partitions) = (topic.name.clone(), topic.partitions.len() as u32);
                let with_gaps = topic.assignments().filter(|(_, it)| !it.forgotten.is_empty());
                let forgotten = with_gaps.map(|(id, it)| (id.index, it.forgotten.end)).collect();
                let (id, needed) = (topic.id, of_fenced);
                topics.push(TopicSummary { id, name, partitions, needed, forgotten });
            }
        }
        let deleted = image.deleted.keys().copied().filter(|_| topics.is_some()).collect();
        let leaving = image.leaving().collect();
        ClusterSummary { members, live, needed, topics, deleted, leaving }
    }
}
