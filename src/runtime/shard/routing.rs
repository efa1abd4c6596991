//! Which shard and drive hold each partition.
//!
//! The table is an immutable snapshot that one writer replaces. Readers take no lock, and a copy
//! shares all that it does not change.

use std::path::Path;
use std::sync::Arc;

use crate::base::access::Access;
use crate::base::types::{
    Error, PartitionId, Result, Scope, ShardId, TopicConfig, TopicId, TopicSettings, is_cordoned,
};

type Map<K> = rpds::HashTrieMap<K, Arc<Route>, archery::ArcTK, foldhash::fast::RandomState>;

pub type RoutingTable = arc_swap::ArcSwap<Routes>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Placement {
    pub shard: ShardId,
    /// The drive's place in the engine's list of drives.
    pub drive: usize,
    /// Whether an operator chose the shard, so that rebalancing leaves it.
    pub pinned: bool,
    /// False if only other nodes have held the partition. The rest then means nothing.
    pub placed: bool,
}

/// One topic.
#[derive(Clone, Debug)]
pub struct Route {
    pub id: TopicId,
    pub name: Arc<str>,
    /// The topic's own settings, and what they come to with the defaults.
    #[cfg(feature = "broker")]
    pub settings: TopicSettings,
    pub config: Arc<TopicConfig>,
    pub partitions: Vec<Placement>,
}

#[derive(Clone, Default)]
pub struct Routes {
    /// Counts the tables that have been published.
    pub version: u64,
    by_name: Map<Arc<str>>,
    by_id: Map<TopicId>,
    partition_count: usize,
    table_count: usize,
    /// By [`Scope`].
    defaults: [TopicSettings; 2],
    pub access: Arc<Access>,
}

impl Routes {
    pub fn with_defaults(defaults: [TopicSettings; 2]) -> Routes {
        Routes { defaults, ..Routes::default() }
    }

    /// The topic defaults that were set at run time.
    pub fn defaults(&self, scope: Scope) -> &TopicSettings {
        &self.defaults[scope as usize]
    }

    /// A broker setting, if it was set at run time.
    pub fn dynamic<T: std::str::FromStr>(&self, key: &str) -> Option<T> {
        self.defaults.iter().rev().find_map(|settings| settings.get(key))?.parse().ok()
    }

    /// Whether a data directory is to get no new partitions.
    pub fn is_cordoned(&self, drive: &Path) -> bool {
        is_cordoned(self.defaults(Scope::Broker), drive)
    }

    pub fn has_tables(&self) -> bool {
        self.table_count > 0
    }

    pub fn by_name(&self, name: &str) -> Option<&Arc<Route>> {
        self.by_name.get(name)
    }

    pub fn by_id(&self, id: TopicId) -> Option<&Arc<Route>> {
        self.by_id.get(&id)
    }

    pub fn placement(&self, id: PartitionId) -> Result<Placement> {
        let unknown = || Error::UnknownTopic { topic: id.topic.0.to_string() };
        self.by_id(id.topic).ok_or_else(unknown)?.placement(id.index)
    }

    pub fn partition_count(&self) -> usize {
        self.partition_count
    }

    /// Every topic, by name.
    pub fn sorted(&self) -> Vec<&Arc<Route>> {
        let mut routes: Vec<_> = self.by_name.values().collect();
        routes.sort_by_key(|route| &route.name);
        routes
    }

    pub fn insert(&mut self, route: Arc<Route>) {
        if let Some(old) = self.by_id.get(&route.id) {
            self.partition_count -= old.partitions.len();
            self.table_count -= usize::from(old.config.table);
        }
        self.partition_count += route.partitions.len();
        self.table_count += usize::from(route.config.table);
        self.by_name.insert_mut(route.name.clone(), route.clone());
        self.by_id.insert_mut(route.id, route);
    }
}

impl Route {
    pub fn check_table(&self) -> Result<()> {
        let not_a_table = || Error::NotATable { topic: self.name.to_string() };
        self.config.table.then_some(()).ok_or_else(not_a_table)
    }

    pub fn placement(&self, index: u32) -> Result<Placement> {
        self.partitions.get(index as usize).copied().ok_or_else(|| Error::UnknownPartition {
            topic: self.name.to_string(),
            partition: index,
            count: self.partitions.len() as u32,
        })
    }
}
