//! A digest of one partition's batches, which takes constant space.
//!
//! The producers keep a digest of what was acknowledged, and each consumer a digest of what it
//! read. Equal digests mean the same batches at the same offsets.

use super::idempotence::Sequence;
use super::template::Tag;
use crate::base::types::Offset;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Digest {
    pub start: Offset,
    pub records: u64,
    /// A sum of hashes, so the order in which batches are added does not matter.
    hash_sum: u64,
}

impl Digest {
    pub fn starting_at(start: Offset) -> Digest {
        Digest { start, records: 0, hash_sum: 0 }
    }

    pub fn end(&self) -> Offset {
        self.start + self.records as i64
    }

    /// Merges in the digest that ends where this one starts.
    pub fn prepend(&mut self, earlier: Digest) {
        self.start = earlier.start;
        self.records += earlier.records;
        self.hash_sum = self.hash_sum.wrapping_add(earlier.hash_sum);
    }

    /// Adds a batch. With acks=0 the producer does not learn its offset.
    pub fn add(&mut self, tag: Tag, offset: Option<Offset>, records: u64) {
        let Sequence { producer_id, epoch, first } = tag.sequence;
        let sequence = (u64::from(epoch as u16) << 32) | u64::from(first as u32);
        let offset = offset.map_or(u64::MAX, |it| it.0 as u64);
        let words = [tag.due_nanos, tag.serial, producer_id as u64, sequence, offset];
        let hash = words.into_iter().fold(0, |hash: u64, word| {
            let mixed = (hash ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15);
            mixed ^ (mixed >> 29)
        });
        self.hash_sum = self.hash_sum.wrapping_add(hash);
        self.records += records;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn digest(batches: &[(u64, i64)]) -> Digest {
        let mut digest = Digest::starting_at(Offset(0));
        for &(serial, offset) in batches {
            digest.add(
                Tag { due_nanos: 7, serial, sequence: Sequence::NONE },
                Some(Offset(offset)),
                1,
            );
        }
        digest
    }

    #[test]
    fn digests_agree_only_on_the_same_batches_at_the_same_offsets() {
        let acknowledged = digest(&[(1, 0), (2, 1)]);

        assert_eq!(digest(&[(2, 1), (1, 0)]), acknowledged);
        assert_ne!(digest(&[(2, 0), (1, 1)]), acknowledged);
        assert_ne!(digest(&[(1, 0), (1, 1)]), acknowledged);
    }
}
