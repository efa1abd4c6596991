//! Which shard and drive hold each partition.
//!
//! The table is an immutable snapshot that one writer replaces. Readers take no lock.

use std::collections::HashMap;
use std::sync::Arc;

use crate::types::{ShardId, TopicConfig, TopicId};

pub type RoutingTable = arc_swap::ArcSwap<Routes>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Placement {
    pub shard: ShardId,
    /// The drive's place in the engine's list of drives.
    pub drive: usize,
}

/// One topic.
#[derive(Clone, Debug)]
pub struct Route {
    pub id: TopicId,
    pub name: Arc<str>,
    pub config: Arc<TopicConfig>,
    pub partitions: Vec<Placement>,
}

#[derive(Clone, Default)]
pub struct Routes {
    by_name: HashMap<Arc<str>, Arc<Route>, foldhash::fast::RandomState>,
    by_id: HashMap<TopicId, Arc<Route>, foldhash::fast::RandomState>,
    /// The number of partitions on each shard, on each drive.
    load: Vec<Vec<usize>>,
}

impl Routes {
    pub fn new(shards: usize, drives: usize) -> Routes {
        Routes { load: vec![vec![0; shards]; drives], ..Routes::default() }
    }

    pub fn by_name(&self, name: &str) -> Option<&Arc<Route>> {
        self.by_name.get(name)
    }

    pub fn by_id(&self, id: TopicId) -> Option<&Arc<Route>> {
        self.by_id.get(&id)
    }

    /// Every topic, by name.
    pub fn sorted(&self) -> Vec<&Arc<Route>> {
        let mut routes: Vec<_> = self.by_name.values().collect();
        routes.sort_by_key(|route| &route.name);
        routes
    }

    /// Adds a topic whose partitions are on `drives`. Each goes to the shard with the fewest
    /// partitions, and among those to the one with the fewest on its drive.
    pub fn add(&mut self, id: TopicId, name: &str, config: TopicConfig, drives: &[usize]) {
        let mut totals: Vec<usize> = (0..self.load[0].len())
            .map(|shard| self.load.iter().map(|on| on[shard]).sum())
            .collect();
        let place = |&drive: &usize| {
            let on_drive = &mut self.load[drive];
            let shard = (0..totals.len()).min_by_key(|&shard| (totals[shard], on_drive[shard]));
            let shard = shard.expect("an engine has a shard");
            totals[shard] += 1;
            on_drive[shard] += 1;
            Placement { shard: ShardId(shard), drive }
        };
        let partitions = drives.iter().map(place).collect();
        let route = Arc::new(Route { id, name: name.into(), config: config.into(), partitions });
        self.by_name.insert(route.name.clone(), route.clone());
        self.by_id.insert(id, route);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn partitions_spread_evenly_over_shards_across_topics() {
        let mut routes = Routes::new(3, 2);
        for (number, drives) in [&[0][..], &[1], &[0, 1, 0, 1], &[0, 1, 0]].into_iter().enumerate()
        {
            let id = TopicId(uuid::Uuid::from_u128(number as u128));
            routes.add(id, &number.to_string(), TopicConfig::default(), drives);
        }
        let shards = routes.sorted().into_iter().flat_map(|route| route.partitions.clone());
        let mut counts = [0; 3];
        shards.for_each(|placement| counts[placement.shard.0] += 1);
        assert_eq!(counts, [3, 3, 3]);
    }
}
