use std::convert::Infallible;

use super::*;
use crate::base::record::{Batch, Compression, Record};
use crate::base::types::Timestamp;

const BASE: Offset = Offset(1000);

/// A segment in memory, which is read in chunks of random sizes.
#[derive(Clone)]
struct Sample {
    bytes: Vec<u8>,
    boundaries: Vec<Boundary>,
    unreadable: Range<usize>,
    largest_chunk: usize,
    random: fastrand::Rng,
    bytes_read: usize,
}

impl Source for &mut Sample {
    type Error = Infallible;

    async fn read(&mut self, position: FilePosition) -> Result<Chunk, Infallible> {
        let start = position.0 as usize;
        if self.unreadable.contains(&start) {
            return Ok(Chunk::Unreadable(self.unreadable.end - start));
        }
        let limit = if start < self.unreadable.start { self.unreadable.start } else { usize::MAX };
        let end = (start + self.random.usize(1..=self.largest_chunk)).min(limit);
        let chunk = self.bytes.get(start..end.min(self.bytes.len())).unwrap_or_default();
        self.bytes_read += chunk.len();
        Ok(Chunk::Bytes(Bytes::copy_from_slice(chunk)))
    }

    fn epoch_at(&self, _: Offset) -> LeaderEpoch {
        LeaderEpoch(0)
    }
}

fn batch(base: Offset, values: Vec<Vec<u8>>) -> Batch {
    let records: Vec<_> = values.into_iter().map(Record::new).collect();
    let mut batch = Batch::build(&records, Compression::None, Timestamp(7), None).unwrap();
    batch.header.assign(base, LeaderEpoch(0));
    batch
}

impl Sample {
    fn new(
        seed: u64,
        count: usize,
        mut make: impl FnMut(&mut fastrand::Rng, Offset) -> Batch,
    ) -> Sample {
        println!("seed {seed}");
        let mut random = fastrand::Rng::with_seed(seed);
        let (mut bytes, mut boundaries) = (Vec::new(), vec![Boundary::start_of(BASE)]);
        for number in 0..count {
            let batch = make(&mut random, boundaries[number].offset);
            bytes.extend(batch.to_bytes());
            boundaries.push(boundaries[number].after(&batch.header));
        }
        let largest_chunk = 8 << random.usize(..10);
        Sample { bytes, boundaries, unreadable: 0..0, largest_chunk, random, bytes_read: 0 }
    }

    fn plain(seed: u64, count: usize) -> Sample {
        Sample::new(seed, count, |random, base| match random.u8(..8) {
            0 => Batch::fillers(base..base + random.i64(1..900), LeaderEpoch(0)).next().unwrap(),
            _ => {
                let value: Vec<_> = (0..random.usize(..90)).map(|_| random.u8(..4)).collect();
                batch(base, vec![value; random.usize(1..4)])
            }
        })
    }

    /// Each value is two batches that could come next in the log itself,
    /// and then `torn` bytes of a third.
    fn mirror(seed: u64, count: usize, torn: usize) -> Sample {
        Sample::new(seed, count, |random, base| {
            let first = base + random.i64(1..4);
            let inner = (0..3).map(|n| batch(first + n, vec![vec![9; 20]]).to_bytes());
            let mut value = inner.collect::<Vec<_>>().concat();
            value.truncate(value.len() / 3 * 2 + torn);
            batch(base, vec![value; 2])
        })
    }

    fn start(&self, batch: usize) -> usize {
        self.boundaries[batch].position.0 as usize
    }

    /// The damage, in numbers of batches. It asserts that all else is found good, and nothing more.
    fn damaged(&mut self) -> Vec<(Range<usize>, Cause)> {
        let boundaries = self.boundaries.clone();
        let number = |position, offset| {
            let found = boundaries.iter().position(|it| *it == Boundary { position, offset });
            found.unwrap_or_else(|| panic!("no batch starts at {position:?} with {offset:?}"))
        };
        let mut check = SegmentCheck::new(self, boundaries[0]..boundaries[boundaries.len() - 1]);
        let (mut next, mut damaged) = (0, Vec::new());
        while let Ok(Some(finding)) = futures_lite::future::block_on(check.next()) {
            match finding {
                Finding::Good(position, header) => {
                    assert_eq!(number(position, header.base_offset()), next);
                    next += 1;
                }
                Finding::Damaged(Damage { bytes, offsets, cause }) => {
                    assert_eq!(number(bytes.start, offsets.start), next);
                    let first = std::mem::replace(&mut next, number(bytes.end, offsets.end));
                    damaged.push((first..next, cause));
                }
            }
        }
        assert_eq!(next, boundaries.len() - 1);
        damaged
    }

    fn damaged_batches(&mut self) -> Vec<usize> {
        self.damaged().into_iter().flat_map(|(batches, _)| batches).collect()
    }

    fn differing_from(&self, original: &Sample) -> Vec<usize> {
        let bytes = |n: usize| self.start(n)..self.start(n + 1);
        let differs = |n: &usize| self.bytes.get(bytes(*n)) != original.bytes.get(bytes(*n));
        (0..self.boundaries.len() - 1).filter(differs).collect()
    }
}

#[test]
fn any_flipped_bit_costs_its_own_batch_and_no_other() {
    let same_size = Sample::new(3, 5, |_, base| batch(base, vec![vec![1; 59]]));
    assert_eq!(same_size.start(1), 128, "a flipped length leads to a later batch");
    for mut sample in [Sample::plain(1, 5), Sample::mirror(2, 3, 70), same_size] {
        assert_eq!(sample.damaged(), []);
        for number in 0..sample.boundaries.len() - 1 {
            for byte in sample.start(number)..sample.start(number + 1) {
                let in_header = byte < sample.start(number) + HEADER_LEN;
                for bit in (0..8).filter(|bit| in_header || *bit == byte % 8) {
                    sample.bytes[byte] ^= 1 << bit;
                    assert_eq!(sample.damaged_batches(), [number], "byte {byte}, bit {bit}");
                    sample.bytes[byte] ^= 1 << bit;
                }
            }
        }
    }
}

#[test]
fn a_wiped_stretch_costs_the_batches_that_it_touches() {
    for seed in 0..150 {
        let original = Sample::plain(seed, 40);
        let mut sample = original.clone();
        let start = sample.random.usize(..sample.bytes.len());
        let end = sample.bytes.len().min(start + sample.random.usize(1..1024));
        match seed % 3 {
            0 => sample.bytes[start..end].fill(0),
            1 => sample.random.fill(&mut sample.bytes[start..end]),
            _ => sample.bytes.truncate(start),
        }
        assert_eq!(sample.damaged_batches(), sample.differing_from(&original));
    }
}

#[test]
fn the_batches_between_two_wiped_stretches_are_found() {
    let mut sample = Sample::plain(5, 30);
    let [first, second] = [3, 11].map(|n| sample.start(n)..sample.start(n + 2) + 30);
    sample.bytes[first].fill(0);
    sample.unreadable = second;
    sample.bytes.truncate(sample.start(25) + 3);

    let expected = [(3..6, Cause::Header), (11..14, Cause::Unreadable), (25..30, Cause::Missing)];
    assert_eq!(sample.damaged(), expected);
}

#[test]
fn batches_within_the_values_of_a_batch_without_a_header_are_not_taken_for_the_logs_own() {
    for seed in 0..60 {
        let mut sample = Sample::mirror(seed, 8, seed as usize % 2 * 70);
        let number = sample.random.usize(..8);
        let header = sample.start(number)..sample.start(number) + HEADER_LEN;
        sample.random.fill(&mut sample.bytes[header]);
        assert_eq!(sample.damaged_batches(), [number]);
    }
}

#[test]
fn false_lengths_do_not_have_the_segment_read_again_and_again() {
    let long = (200_000_u32).to_be_bytes();
    let mut decoy = batch(BASE + 1, vec![vec![]]).to_bytes().to_vec();
    decoy[8..12].copy_from_slice(&long);
    let mut decoys = Sample::new(1, 5, |_, base| batch(base, vec![decoy.repeat(1500)]));
    decoys.bytes[..HEADER_LEN].fill(0);
    let mut lengths = Sample::new(2, 4000, |_, base| batch(base, vec![vec![1; 59]]));
    let every_other: Vec<_> = (0..2000).step_by(2).collect();
    for number in &every_other {
        lengths.bytes[128 * number + 8..][..4].copy_from_slice(&long);
    }

    for (mut sample, expected) in [(decoys, vec![0]), (lengths, every_other)] {
        sample.largest_chunk = 512;
        let damaged = sample.damaged_batches();
        assert!(expected.iter().all(|number| damaged.contains(number)));
        assert!(!damaged.contains(&(sample.boundaries.len() - 2)), "the last batch is found");
        assert!(sample.bytes_read < 40 * sample.bytes.len(), "{} bytes read", sample.bytes_read);
    }
}
