//! An external merge sort, for more items than fit in memory.
//!
//! Sorted runs go to a file that has no name, so that no crash leaves it behind. Each block of that
//! file has a checksum, because a wrong item would make compaction drop a live record.

use std::cmp::Reverse;
use std::collections::binary_heap::{BinaryHeap, PeekMut};
use std::ops::Range;
use std::rc::Rc;

use bytes::{Buf, BufMut};

use crate::base::types::{DiskError, Result};
use crate::runtime::io::{self, Access, BLOCK, Buffer, File, Slice, file};
use crate::storage::log::context::Context;
use crate::storage::log::files::temp_segment_path;

/// A block starts with the checksum of the rest, and with its number of items.
const BLOCK_HEADER: usize = 8;
/// The most that is written at a time, or read of one run.
const LONGEST_REQUEST: usize = 256 << 10;
/// More runs are merged in stages, so that each is read in at least this much at a time.
const SHORTEST_READ: usize = 16 << 10;
/// The items that are sorted before the core turns to other things.
const SORT_STEP: usize = 1 << 13;

type Item<const N: usize> = [u64; N];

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
        Sorter { spill: Spill { context, file: None, end: 0 }, memory, items, runs: Vec::new() }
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
        let start = self.spill.end;
        self.spill.append(&self.items).await?;
        self.runs.push(start..self.spill.end);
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
            let (start, mut items) = (spill.end, Vec::new());
            let most = (own / 4).min(LONGEST_REQUEST).div_ceil(BLOCK) * items_per_block::<N>();
            while let Some(item) = merge.next().await? {
                items.push(item);
                if items.len() == most {
                    spill.append(&std::mem::take(&mut items)).await?;
                }
            }
            spill.append(&items).await?;
            runs.push(start..spill.end);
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

fn items_per_block<const N: usize>() -> usize {
    (BLOCK - BLOCK_HEADER) / size_of::<Item<N>>()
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
        if let Some(Spill { context, file: Some(file), .. }) = self.spill {
            drop(self.source);
            context.journal.volume.free(file).await;
        }
    }
}

/// The file of runs, which is made when it is first needed.
struct Spill {
    context: Rc<Context>,
    file: Option<File>,
    end: u64,
}

impl Spill {
    async fn file(&mut self) -> Result<File> {
        if let Some(file) = &self.file {
            return Ok(file.clone());
        }
        self.context.check_in_service()?;
        let (_files, path) = (self.context.use_files(), temp_segment_path(&self.context.directory));
        let created = File::create(&path, Access::Direct).await?;
        file::remove(&path).await?;
        Ok(self.file.insert(created).clone())
    }

    async fn append<const N: usize>(&mut self, items: &[Item<N>]) -> Result<()> {
        let (file, per_block) = (self.file().await?, items_per_block::<N>());
        for items in items.chunks(LONGEST_REQUEST / BLOCK * per_block) {
            let len = items.len().div_ceil(per_block) * BLOCK;
            let mut buffer = Buffer::new(len);
            for (block, items) in buffer.spare().chunks_mut(BLOCK).zip(items.chunks(per_block)) {
                let (checksum, body) = block.split_at_mut(4);
                let mut out = &mut *body;
                out.put_u32_le(items.len() as u32);
                items.as_flattened().iter().for_each(|word| out.put_u64_le(*word));
                out.fill(0);
                checksum.copy_from_slice(&crc_fast::crc32_iscsi(body).to_le_bytes());
            }
            buffer.advance(len);
            self.context.volume().take_for_scratch(len as u64, self.end)?;
            file.write(self.end, vec![buffer.freeze()]).await?;
            self.end += len as u64;
        }
        Ok(())
    }
}

struct Merge<const N: usize> {
    file: File,
    read_len: usize,
    runs: Vec<Run>,
    /// The next item of each run that has one, with the run's place.
    heads: BinaryHeap<Reverse<(Item<N>, usize)>>,
}

struct Run {
    unread: Range<u64>,
    blocks: Option<Slice>,
    /// The items that are left of the current block, within `blocks`.
    items: Range<usize>,
}

impl<const N: usize> Merge<N> {
    async fn new(
        file: File,
        runs: impl ExactSizeIterator<Item = Range<u64>>,
        memory: usize,
    ) -> Result<Merge<N>> {
        // Buffers round up to powers of two.
        let read_len = 1 << (memory / runs.len().max(1)).clamp(BLOCK, LONGEST_REQUEST).ilog2();
        let mut runs = Vec::from_iter(runs.map(|unread| Run { unread, blocks: None, items: 0..0 }));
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
        if run.items.is_empty() {
            Box::pin(run.next_block::<N>(&self.file, self.read_len)).await?;
        }
        match run.take() {
            Some(next) => head.0.0 = next,
            None => drop(PeekMut::pop(head)),
        }
        Ok(Some(item))
    }
}

impl Run {
    fn take<const N: usize>(&mut self) -> Option<Item<N>> {
        let mut bytes = self.blocks.as_ref()?[self.items.clone()].get(..size_of::<Item<N>>())?;
        self.items.start += bytes.len();
        Some(std::array::from_fn(|_| bytes.get_u64_le()))
    }

    async fn next_block<const N: usize>(&mut self, file: &File, read_len: usize) -> Result<()> {
        let mut start = self.items.end.next_multiple_of(BLOCK);
        let corrupt = || {
            let cause = std::io::Error::other("the keys that compaction sorted came back changed");
            DiskError::new("read", file.path(), cause)
        };
        if self.blocks.take_if(|blocks| start == blocks.len()).is_some() || self.blocks.is_none() {
            let len = read_len.min((self.unread.end - self.unread.start) as usize);
            if len == 0 {
                return Ok(());
            }
            let blocks =
                Some(file.read(self.unread.start, len).await?).filter(|it| it.len() == len);
            (self.blocks, start) = (Some(blocks.ok_or_else(corrupt)?), 0);
            self.unread.start += len as u64;
        }
        let mut block = &self.blocks.as_ref().expect("it has been read")[start..start + BLOCK];
        if block.get_u32_le() != crc_fast::crc32_iscsi(block) {
            return Err(corrupt().into());
        }
        let (first, count) = (start + BLOCK_HEADER, block.get_u32_le() as usize);
        self.items = first..first + count * size_of::<Item<N>>();
        Ok(())
    }
}
