//! An external merge sort, for more items than fit in memory.

use std::cmp::Reverse;
use std::collections::binary_heap::{BinaryHeap, PeekMut};
use std::ops::Range;
use std::rc::Rc;

use crate::base::types::Result;
use crate::runtime::io::{self, BLOCK, File};
use crate::storage::log::context::Context;
use crate::storage::log::files::temp_segment_path;
use crate::storage::log::spill::{Item, LONGEST_REQUEST, Run, Spill, items_per_block};

/// More runs are merged in stages, so that each is read in at least this much at a time.
const SHORTEST_READ: usize = 16 << 10;
/// The items that are sorted before the core turns to other things.
const SORT_STEP: usize = 1 << 13;

/// The caller holds the name of the partition's temporary segment, and has no such segment yet.
pub struct Sorter<const N: usize> {
    spill: Spill,
    memory: usize,
    items: Vec<Item<N>>,
    runs: Vec<Range<u64>>,
}

impl<const N: usize> Sorter<N> {
    pub fn new(context: Rc<Context>, memory: usize) -> Sorter<N> {
        let items = Vec::with_capacity((memory / size_of::<Item<N>>()).max(1));
        let path = temp_segment_path(&context.directory);
        Sorter { spill: Spill::new(context, path), memory, items, runs: Vec::new() }
    }

    pub async fn push(&mut self, item: Item<N>) -> Result<()> {
        if self.items.len() == self.items.capacity() {
            Box::pin(self.write_run()).await?;
        }
        self.items.push(item);
        Ok(())
    }

    async fn write_run(&mut self) -> Result<()> {
        sort(&mut self.items).await;
        let start = self.spill.end();
        self.spill.append(&self.items).await?;
        self.runs.push(start..self.spill.end());
        self.items.clear();
        Ok(())
    }

    /// The items in ascending order, for which `memory` bytes are used from now on.
    pub async fn finish(mut self, memory: usize) -> Result<Sorted<N>> {
        if self.runs.is_empty() && size_of_val(&self.items[..]) <= memory {
            sort(&mut self.items).await;
            self.items.shrink_to_fit();
            return Ok(Sorted { source: Source::Memory(self.items.into_iter()), spill: None });
        }
        if !self.items.is_empty() {
            self.write_run().await?;
        }
        let Sorter { mut spill, mut runs, items, memory: own } = self;
        drop(items);
        let (width, stage) = ((memory / SHORTEST_READ).max(2), (own / 2 / SHORTEST_READ).max(2));
        while runs.len() > width {
            let count = stage.min(runs.len() - width + 1);
            let mut merge =
                Merge::<N>::new(spill.file().await?, runs.drain(..count), own / 2).await?;
            let (start, mut items) = (spill.end(), Vec::new());
            let most = (own / 4).min(LONGEST_REQUEST).div_ceil(BLOCK) * items_per_block::<N>();
            while let Some(item) = merge.next().await? {
                items.push(item);
                if items.len() == most {
                    spill.append(&std::mem::take(&mut items)).await?;
                }
            }
            spill.append(&items).await?;
            runs.push(start..spill.end());
        }
        let merge = Merge::new(spill.file().await?, runs.into_iter(), memory).await?;
        Ok(Sorted { source: Source::Runs(merge), spill: Some(spill) })
    }
}

/// Splits long stretches at their median first, so that no step takes long.
async fn sort<T: Ord>(items: &mut [T]) {
    let mut parts = vec![items];
    while let Some(part) = parts.pop() {
        if part.len() <= SORT_STEP {
            part.sort_unstable();
        } else {
            let (before, _, after) = part.select_nth_unstable(part.len() / 2);
            parts.extend([before, after]);
        }
        io::yield_now().await;
    }
}

pub struct Sorted<const N: usize> {
    source: Source<N>,
    spill: Option<Spill>,
}

enum Source<const N: usize> {
    Memory(std::vec::IntoIter<Item<N>>),
    Runs(Merge<N>),
}

impl<const N: usize> Sorted<N> {
    pub async fn next(&mut self) -> Result<Option<Item<N>>> {
        match &mut self.source {
            Source::Memory(items) => Ok(items.next()),
            Source::Runs(merge) => merge.next().await,
        }
    }

    /// Frees the file in steps. Dropping it would free it all at once.
    pub async fn close(self) {
        if let Some(spill) = self.spill {
            drop(self.source);
            spill.close().await;
        }
    }
}

struct Merge<const N: usize> {
    file: File,
    read_len: usize,
    runs: Vec<Run>,
    /// The next item of each run that has one, with the run's place.
    heads: BinaryHeap<Reverse<(Item<N>, usize)>>,
}

impl<const N: usize> Merge<N> {
    async fn new(
        file: File,
        runs: impl ExactSizeIterator<Item = Range<u64>>,
        memory: usize,
    ) -> Result<Merge<N>> {
        // Buffers round up to powers of two.
        let read_len = 1 << (memory / runs.len().max(1)).clamp(BLOCK, LONGEST_REQUEST).ilog2();
        let mut runs = Vec::from_iter(runs.map(Run::new));
        let mut heads = BinaryHeap::new();
        for (place, run) in runs.iter_mut().enumerate() {
            run.next_block::<N>(&file, read_len).await?;
            heads.extend(run.take().map(|item| Reverse((item, place))));
        }
        Ok(Merge { file, read_len, runs, heads })
    }

    async fn next(&mut self) -> Result<Option<Item<N>>> {
        let Some(mut head) = self.heads.peek_mut() else { return Ok(None) };
        let (item, run) = (head.0.0, &mut self.runs[head.0.1]);
        if run.is_block_used() {
            Box::pin(run.next_block::<N>(&self.file, self.read_len)).await?;
        }
        match run.take() {
            Some(next) => head.0.0 = next,
            None => drop(PeekMut::pop(head)),
        }
        Ok(Some(item))
    }
}
