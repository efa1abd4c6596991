//! Chooses a record's partition as Kafka's Java client does, so that both agree on every key.

use super::cluster::Topic;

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
            return ((murmur2(key) & 0x7fff_ffff) as usize % count) as i32;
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

/// 32-bit MurmurHash2, with Kafka's seed.
fn murmur2(bytes: &[u8]) -> u32 {
    const SEED: u32 = 0x9747_b28c;
    const M: u32 = 0x5bd1_e995;

    let (words, tail) = bytes.as_chunks::<4>();
    let mut hash = words.iter().fold(SEED ^ bytes.len() as u32, |hash, &word| {
        let word = u32::from_le_bytes(word).wrapping_mul(M);
        hash.wrapping_mul(M) ^ (word ^ (word >> 24)).wrapping_mul(M)
    });
    if !tail.is_empty() {
        let word = tail.iter().rev().fold(0, |word, &byte| (word << 8) | u32::from(byte));
        hash = (hash ^ word).wrapping_mul(M);
    }
    hash = (hash ^ (hash >> 13)).wrapping_mul(M);
    hash ^ (hash >> 15)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::client::cluster::Partition;

    #[test]
    fn keys_hash_as_in_the_java_client() {
        let hashes = ["21", "foobar", "a-little-bit-long-string", "abc"];
        let hashes = hashes.map(|key| murmur2(key.as_bytes()) as i32);
        assert_eq!(hashes, [-973932308, -790332482, -985981536, 479470107]);
    }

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
