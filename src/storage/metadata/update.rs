//! Adding, changing and deleting topics, and giving their partitions a drive and a shard.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::rules::check_new_topic;
use super::{Change, Metadata, NewTopic, Spread, Topic};
use crate::base::access::Access;
use crate::base::types::{Result, Scope, ShardId, TopicId, TopicSettings};

/// What a controller has decided, as far as one node keeps it. What it leaves out stays as it is.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Update {
    pub topics: Vec<TopicUpdate>,
    pub deleted: Vec<TopicId>,
    /// By [`Scope`].
    pub defaults: Option<[TopicSettings; 2]>,
    pub access: Option<Arc<Access>>,
    pub next_producer_id: Option<i64>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct TopicUpdate {
    pub id: TopicId,
    pub topic: NewTopic,
    /// The partitions that this node has a replica of, in the order in which they are to be placed.
    pub held: Vec<u32>,
}

impl Metadata {
    /// New partitions avoid the drives that have `failed`. A partition that has a drive keeps it.
    pub fn update(&mut self, update: Update, failed: &[usize]) -> Result<()> {
        let before = self.topics.clone();
        let deleted = BTreeSet::from_iter(update.deleted).into_iter();
        self.extend(deleted.filter_map(|id| before.get(id).cloned().map(Change::Deleting)));
        let mut spread = self.spread();
        for update in update.topics {
            let (known, name) = (before.get(update.id), &update.topic.name);
            if known.is_some() || self.owner_of(name).is_none() {
                self.put_topic(update, known, &mut spread, failed);
            } else {
                tracing::error!(
                    "this node cannot hold topic {name:?}, as it has the files of another by that \
                     name; if other nodes hold its partitions, start it with empty directories"
                );
            }
        }
        let defaults =
            [Scope::Cluster, Scope::Broker].into_iter().zip(update.defaults.into_iter().flatten());
        self.extend(defaults.map(|(scope, new)| Change::Defaults(scope, new)));
        self.extend(update.access.map(Change::Access));
        self.extend(update.next_producer_id.map(Change::ProducerIds));
        Ok(())
    }

    /// Creates topics whose partitions are all on this node, for a caller that has no controller.
    pub fn create_topics(
        &mut self,
        topics: impl IntoIterator<Item = (NewTopic, TopicId)>,
        failed: &[usize],
    ) -> Result<Vec<Arc<Topic>>> {
        let mut spread = self.spread();
        let create = |(topic, id): (NewTopic, TopicId)| {
            check_new_topic(&topic, self.owner_of(&topic.name), spread.total())?;
            let held = (0..topic.partitions).collect();
            Ok(self.put_topic(TopicUpdate { id, topic, held }, None, &mut spread, failed))
        };
        topics.into_iter().map(create).collect()
    }

    /// The topic that keeps a new one from having this name. A deleted one does until its files go.
    fn owner_of(&self, name: &str) -> Option<&String> {
        let deleted = || self.deleting.iter().find(|old| old.name == name);
        self.topics.named(name).or_else(deleted).map(|topic| &topic.name)
    }

    fn put_topic(
        &mut self,
        TopicUpdate { id, topic: NewTopic { name, partitions, settings }, held }: TopicUpdate,
        known: Option<&Arc<Topic>>,
        spread: &mut Spread,
        failed: &[usize],
    ) -> Arc<Topic> {
        let (mut drives, mut shards, pinned, mut unplaced) = known
            .map_or_else(Default::default, |it| {
                (it.drives.clone(), it.shards.clone(), it.pinned.clone(), it.unplaced.clone())
            });
        unplaced.extend(drives.len() as u32..partitions);
        drives.resize(drives.len().max(partitions as usize), 0);
        shards.resize(drives.len(), ShardId(0));
        for index in held.into_iter().filter(|index| unplaced.remove(index)) {
            (drives[index as usize], shards[index as usize]) = spread.place(failed);
        }
        let strays = known.map(|it| it.strays.clone()).unwrap_or_default();
        let topic =
            Arc::new(Topic { id, name, drives, shards, pinned, unplaced, strays, settings });
        self.apply(Change::Topic(topic.clone()));
        topic
    }

    fn spread(&self) -> Spread {
        self.topics.spread(self.drives.len(), self.cores.len())
    }

    /// Gives each of these existing partitions a shard, pinned or not. Returns their topics.
    #[cfg(feature = "broker")]
    pub fn place(
        &mut self,
        orders: impl IntoIterator<Item = (crate::base::types::PartitionId, ShardId, bool)>,
    ) -> Result<Vec<Arc<Topic>>> {
        use std::collections::btree_map::{BTreeMap, Entry};

        let mut changed = BTreeMap::new();
        for (id, shard, pinned) in orders {
            let topic = match changed.entry(id.topic) {
                Entry::Occupied(known) => known.into_mut(),
                Entry::Vacant(new) => new.insert(self.topic(id.topic)?.clone()),
            };
            topic.shards[id.index as usize] = shard;
            match pinned {
                true => topic.pinned.insert(id.index),
                false => topic.pinned.remove(&id.index),
            };
        }
        let changed: Vec<_> = changed.into_values().map(Arc::new).collect();
        self.extend(changed.iter().cloned().map(Change::Topic));
        Ok(changed)
    }
}
