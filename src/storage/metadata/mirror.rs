//! A cluster's topics, as one of its nodes keeps them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::{Change, Metadata, Topic, collision_key};
use crate::base::access::Access;
use crate::base::types::{Scope, ShardId, TopicId, TopicSettings};

#[derive(Clone, Debug, PartialEq)]
pub struct Mirror {
    pub topics: Vec<MirroredTopic>,
    /// By [`Scope`].
    pub defaults: [TopicSettings; 2],
    pub access: Arc<Access>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct MirroredTopic {
    pub id: TopicId,
    pub name: String,
    pub settings: TopicSettings,
    pub partitions: u32,
    /// Those that this node has a replica of, in the order in which they are to be placed.
    pub held: Vec<u32>,
}

impl Metadata {
    /// The records that add and change what `mirror` has. Nothing is removed, and a partition that
    /// has once had a drive keeps it.
    pub fn plan_mirror(&self, mirror: Mirror, failed: &[usize]) -> Vec<Change> {
        let (mut spread, mut changes) = (self.spread(), Vec::new());
        let by_id: BTreeMap<_, _> = self.topics().map(|topic| (topic.id, &**topic)).collect();
        for MirroredTopic { id, name, settings, partitions, held } in mirror.topics {
            let known = by_id.get(&id).copied();
            let taken = self.topics.contains_key(&collision_key(&name))
                || self.deleting.iter().any(|old| old.name == name);
            if known.is_none() && taken {
                tracing::error!(
                    "this node cannot hold topic {name:?}, as it has the files of another by that \
                     name; if other nodes hold its partitions, start it with empty directories"
                );
                continue;
            }
            let mut topic = known.cloned().unwrap_or(Topic {
                id,
                name,
                drives: Vec::new(),
                shards: Vec::new(),
                pinned: BTreeSet::new(),
                unplaced: BTreeSet::new(),
                settings: settings.clone(),
            });
            topic.settings = settings;
            for index in topic.drives.len() as u32..partitions {
                topic.drives.push(0);
                topic.shards.push(ShardId(0));
                topic.unplaced.insert(index);
            }
            for index in held {
                if topic.unplaced.remove(&index) {
                    (topic.drives[index as usize], topic.shards[index as usize]) =
                        spread.place(failed);
                }
            }
            changes.extend((known != Some(&topic)).then(|| Change::Topic(topic.into())));
        }
        let defaults = [Scope::Cluster, Scope::Broker].into_iter().zip(mirror.defaults);
        changes.extend(
            defaults
                .filter(|(scope, new)| self.defaults(*scope) != new)
                .map(|(scope, new)| Change::Defaults(scope, new)),
        );
        changes.extend((mirror.access != self.access).then_some(Change::Access(mirror.access)));
        changes
    }
}
