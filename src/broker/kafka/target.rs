//! From the partitions that a request names to the shards that own them.

use std::sync::Arc;

use kafka_protocol::ResponseError;
use kafka_protocol::protocol::StrBytes;

use crate::base::types::{PartitionId, ShardId};
use crate::runtime::shard::{Route, Routes};
use crate::wire::protocol::TopicRef;

pub fn find<'a>(routes: &'a Routes, topic: &TopicRef) -> Result<&'a Arc<Route>, ResponseError> {
    match topic {
        TopicRef::Name(name) => routes.by_name(name).ok_or(ResponseError::UnknownTopicOrPartition),
        TopicRef::Id(id) => routes.by_id(*id).ok_or(ResponseError::UnknownTopicId),
    }
}

/// A partition and its owner, which knows whether this node leads it.
pub fn locate(route: &Route, index: i32) -> Result<(PartitionId, ShardId), ResponseError> {
    let placement = usize::try_from(index).ok().and_then(|index| route.partitions.get(index));
    let placement = placement.ok_or(ResponseError::UnknownTopicOrPartition)?;
    Ok((PartitionId { topic: route.id, index: index as u32 }, placement.shard))
}

/// A copy that does not keep its request's buffer alive.
pub fn detach(topic: &TopicRef) -> TopicRef {
    match topic {
        TopicRef::Name(name) => TopicRef::Name(StrBytes::from_string(name.to_string())),
        TopicRef::Id(id) => TopicRef::Id(*id),
    }
}

/// Work for each shard, with each item's place in the request.
pub struct ByShard<T> {
    shares: Vec<ShardWork<T>>,
    /// The items that one shard is expected to get.
    capacity: usize,
}

pub struct ShardWork<T> {
    pub shard: ShardId,
    pub places: Vec<usize>,
    pub items: Vec<T>,
}

impl<T> ByShard<T> {
    /// For about this many `items`, among this many `shards`.
    pub fn new(items: usize, shards: usize) -> ByShard<T> {
        ByShard { shares: Vec::with_capacity(shards.min(items)), capacity: items.div_ceil(shards) }
    }

    pub fn add(&mut self, shard: ShardId, place: usize, item: T) {
        let ByShard { shares, capacity } = self;
        let index = shares.binary_search_by_key(&shard, |it| it.shard).unwrap_or_else(|index| {
            let (places, items) = (Vec::with_capacity(*capacity), Vec::with_capacity(*capacity));
            shares.insert(index, ShardWork { shard, places, items });
            index
        });
        shares[index].places.push(place);
        shares[index].items.push(item);
    }

    /// Each shard's work, with that of `local` last, so that the other cores start first.
    pub fn ending_with(mut self, local: ShardId) -> Vec<ShardWork<T>> {
        let after = self.shares.partition_point(|share| share.shard <= local);
        self.shares.rotate_left(after);
        self.shares
    }
}
