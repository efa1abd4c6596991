//! Spreading partitions evenly over drives and shards, by their number.

use crate::base::types::ShardId;

/// The number of partitions on each shard, on each drive.
#[derive(Clone, Debug, Default)]
pub struct Spread {
    counts: Vec<Vec<usize>>,
    by_drive: Vec<usize>,
    by_shard: Vec<usize>,
}

impl Spread {
    pub fn new(drives: usize, shards: usize) -> Spread {
        Spread {
            counts: vec![vec![0; shards]; drives],
            by_drive: vec![0; drives],
            by_shard: vec![0; shards],
        }
    }

    pub fn total(&self) -> usize {
        self.by_drive.iter().sum()
    }

    pub fn count(&mut self, drive: usize, shard: ShardId, partitions: usize) {
        self.counts[drive][shard.0] += partitions;
        self.by_drive[drive] += partitions;
        self.by_shard[shard.0] += partitions;
    }

    /// Counts a new partition, on the drive that has the fewest among those that have not `failed`.
    pub fn place(&mut self, failed: &[usize]) -> (usize, ShardId) {
        let drive = (0..self.by_drive.len())
            .min_by_key(|drive| (failed.contains(drive), self.by_drive[*drive]));
        drive.map(|drive| (drive, self.add(drive))).expect("a drive exists")
    }

    /// Counts a partition of `drive` on the shard with the fewest, and among those on the one with
    /// the fewest on that drive.
    pub fn add(&mut self, drive: usize) -> ShardId {
        let emptiness = |shard: &usize| (self.by_shard[*shard], self.counts[drive][*shard]);
        let shard =
            ShardId((0..self.by_shard.len()).min_by_key(emptiness).expect("a shard exists"));
        self.count(drive, shard, 1);
        shard
    }
}
