//! Chooses a record's partition as Kafka's Java client does, so that both agree on every key.

use super::cluster::Topic;
use crate::base::types::partition_for_key;

/// Records without a key stay on one partition for this many bytes, which keeps batches large.
const STICKY_BYTES: usize = 512 << 10;

pub struct Partitioner {
    sticky: usize,
    bytes_on_sticky: usize,
}

impl Partitioner {
    pub fn new() -> Partitioner {
        Partitioner { sticky: fastrand::u16(..).into(), bytes_on_sticky: 0 }
    }

    pub fn choose(&mut self, topic: &Topic, key: Option<&[u8]>, record_bytes: usize) -> i32 {
        let count = topic.partitions.len();
        if let Some(key) = key {
            return partition_for_key(key, count as u32) as i32;
        }
        if self.bytes_on_sticky >= STICKY_BYTES {
            (self.sticky, self.bytes_on_sticky) = (self.sticky + 1, 0);
        }
        self.bytes_on_sticky += record_bytes;
        let mut candidates = (self.sticky..self.sticky + count).map(|index| index % count);
        let led = candidates.find(|&index| topic.partitions[index].leader.is_some());
        led.unwrap_or(self.sticky % count) as i32
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tools::client::Partition;

    #[test]
    fn records_without_a_key_fill_one_partition_at_a_time_and_avoid_leaderless_ones() {
        let partition = |leader| Partition { leader, replicas: Vec::new(), in_sync: Vec::new() };
        let partitions = [Some(1), Some(1), None].map(partition).into();
        let topic = Topic { name: "t".into(), id: None, internal: false, partitions };
        let mut partitioner = Partitioner { sticky: 0, bytes_on_sticky: 0 };

        let chosen = [(); 6].map(|()| partitioner.choose(&topic, None, STICKY_BYTES / 2));

        assert_eq!(chosen, [0, 0, 1, 1, 0, 0]);
    }
}
