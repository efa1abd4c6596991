//! Which records a later one of their key replaces.
//!
//! Keys are told apart by a 128-bit hash, whose seed producers do not know. While the new keys fit
//! in memory, a map has the latest offset of each. Otherwise all records are sorted by key on the
//! drive, and the offsets of those that are not their key's last are sorted again, into the order
//! of the log. Either way, a record stays unless a later one has been seen.

use std::collections::HashMap;
use std::rc::Rc;

use twox_hash::XxHash3_128;

use super::sorter::{Sorted, Sorter};
use crate::base::types::{Offset, Result};
use crate::runtime::io;
use crate::storage::log::context::Context;
use crate::storage::log::limits::Hasher;

const BYTES_PER_KEY: usize = 25;

fn hash(seed: u64, key: &[u8]) -> [u64; 2] {
    let hash = XxHash3_128::oneshot_with_seed(seed, key);
    [hash as u64, (hash >> 64) as u64]
}

/// The latest offset of each key, for as many keys as fit.
pub struct KeyMap {
    offsets: HashMap<[u64; 2], Offset, Hasher>,
    capacity: usize,
    seed: u64,
}

impl KeyMap {
    /// For at most this many `records`.
    pub fn new(memory: usize, records: usize) -> KeyMap {
        let buckets = 1 << (memory / BYTES_PER_KEY).max(8).ilog2();
        let capacity = records.min(buckets / 8 * 7);
        let offsets = HashMap::with_capacity_and_hasher(capacity, Hasher::default());
        KeyMap { offsets, capacity, seed: io::random() }
    }

    /// Takes in the next record, unless the map is full.
    pub fn add(&mut self, key: &[u8], offset: Offset) -> bool {
        let fits = self.offsets.len() < self.capacity;
        if fits {
            self.offsets.insert(hash(self.seed, key), offset);
        }
        fits
    }
}

/// Any number of records, on their way to being sorted by key.
pub struct KeySorter {
    context: Rc<Context>,
    sorter: Sorter<3>,
    /// Those of one batch.
    added: Vec<[u64; 3]>,
    memory: usize,
    seed: u64,
}

impl KeySorter {
    pub fn new(context: Rc<Context>, memory: usize) -> KeySorter {
        let sorter = Sorter::new(context.clone(), memory);
        KeySorter { context, sorter, added: Vec::new(), memory, seed: io::random() }
    }

    pub fn add(&mut self, key: &[u8], offset: Offset) {
        let [low, high] = hash(self.seed, key);
        self.added.push([low, high, offset.0 as u64]);
    }

    /// Follows each batch.
    pub async fn store(&mut self) -> Result<()> {
        for item in self.added.drain(..) {
            self.sorter.push(item).await?;
        }
        Ok(())
    }

    /// The result takes `kept` bytes of memory. `pause` is called between steps of the work.
    pub async fn finish(
        self,
        kept: usize,
        mut pause: impl AsyncFnMut() -> Result<()>,
    ) -> Result<Superseded> {
        const STEP: usize = 4096;

        let mut records = self.sorter.finish(self.memory / 3 * 2).await?;
        let mut offsets = Sorter::new(self.context, self.memory / 3);
        let (mut earlier, mut count) = (None, 0);
        while let Some([low, high, offset]) = records.next().await? {
            match earlier.replace(([low, high], offset)) {
                Some((key, older)) if key == [low, high] => offsets.push([older]).await?,
                _ => {}
            }
            count += 1;
            if count % STEP == 0 {
                pause().await?;
            }
        }
        records.close().await;
        let mut offsets = offsets.finish(kept).await?;
        let next = offsets.next().await?.map(|[offset]| Offset(offset as i64));
        Ok(Superseded::Listed { offsets, next, in_batch: Vec::new() })
    }
}

pub enum Superseded {
    Mapped(KeyMap),
    Listed { offsets: Sorted<1>, next: Option<Offset>, in_batch: Vec<Offset> },
}

impl Superseded {
    /// Prepares for the records of a batch. Batches come in the order of the log, and one that is
    /// asked about again keeps all of its records.
    pub async fn move_to(&mut self, batch: std::ops::Range<Offset>) -> Result<()> {
        let Superseded::Listed { offsets, next, in_batch } = self else { return Ok(()) };
        in_batch.clear();
        while let Some(offset) = next.filter(|offset| *offset < batch.end) {
            in_batch.extend(batch.contains(&offset).then_some(offset));
            *next = offsets.next().await?.map(|[offset]| Offset(offset as i64));
        }
        Ok(())
    }

    pub fn contains(&self, key: &[u8], offset: Offset) -> bool {
        match self {
            Superseded::Mapped(map) => {
                map.offsets.get(&hash(map.seed, key)).is_some_and(|latest| *latest > offset)
            }
            Superseded::Listed { in_batch, .. } => in_batch.binary_search(&offset).is_ok(),
        }
    }

    pub async fn close(self) {
        if let Superseded::Listed { offsets, .. } = self {
            offsets.close().await;
        }
    }
}
