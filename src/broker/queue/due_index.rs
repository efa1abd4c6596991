//! A queue's delayed records, the earliest first.
//!
//! New ones gather in memory, and go to a scratch file as a sorted run, of which one block stays in
//! memory. When most of the file is used up, what is left of it moves to a new one.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};
use std::rc::Rc;

use super::position::Due;
use crate::base::types::{Offset, Result, Timestamp};
use crate::runtime::io::{self, BLOCK, File};
use crate::storage::log::Partition;
use crate::storage::log::spill::{Item, Run, Spill};

/// The records of a run, and of one that is written while memory is short. Tests have few.
const LONG_RUN: usize = if cfg!(test) { 16 } else { 1 << 16 };
const SHORT_RUN: usize = LONG_RUN / 16;
/// A file may be this much larger than four times what is left in it.
const SLACK_BYTES: u64 = if cfg!(test) { 8 * BLOCK as u64 } else { 16 << 20 };

/// The runs of one file, each under its earliest record.
struct Spilled {
    spill: Spill,
    heads: BTreeMap<Due, (Run, File)>,
    len: u64,
}

pub struct DueIndex {
    partition: Rc<Partition>,
    fresh: BinaryHeap<Reverse<Due>>,
    current: Spilled,
    /// A file that is being emptied.
    retired: Option<Spilled>,
}

impl Spilled {
    fn new(partition: &Partition) -> Spilled {
        let path = partition.context.directory.join(format!("delays-{:016x}.new", io::random()));
        let spill = Spill::new(partition.context.clone(), path);
        Spilled { spill, heads: BTreeMap::new(), len: 0 }
    }

    fn first(&self) -> Option<Due> {
        self.heads.keys().next().copied()
    }

    /// Files a run under its next record, if it has one.
    async fn file(&mut self, mut run: Run, file: File) -> Result<()> {
        if run.is_block_used() {
            run.next_block::<2>(&file, BLOCK).await?;
        }
        if let Some([time, offset]) = run.take() {
            let due = Due { time: Timestamp(time as i64), offset: Offset(offset as i64) };
            self.heads.insert(due, (run, file));
        }
        Ok(())
    }

    async fn pop(&mut self) -> Result<Option<Due>> {
        let Some((due, (run, file))) = self.heads.pop_first() else { return Ok(None) };
        self.len -= 1;
        self.file(run, file).await.map(|()| Some(due))
    }

    fn is_mostly_used(&self) -> bool {
        let slack = if self.len == 0 { 0 } else { SLACK_BYTES };
        self.spill.end() > 4 * self.len * size_of::<Due>() as u64 + slack
    }

    async fn close(self) {
        drop(self.heads);
        self.spill.close().await
    }
}

impl DueIndex {
    pub fn new(partition: Rc<Partition>) -> DueIndex {
        let current = Spilled::new(&partition);
        DueIndex { partition, fresh: BinaryHeap::new(), current, retired: None }
    }

    fn files(&self) -> impl Iterator<Item = &Spilled> {
        self.retired.iter().chain([&self.current])
    }

    pub fn bytes(&self) -> usize {
        let runs: usize = self.files().map(|it| it.heads.len()).sum();
        self.fresh.capacity() * size_of::<Due>() + runs * BLOCK
    }

    pub fn extend(&mut self, records: Vec<Due>) {
        self.fresh.extend(records.into_iter().map(Reverse));
    }

    pub fn first(&self) -> Option<Due> {
        self.files().filter_map(Spilled::first).chain(self.fresh.peek().map(|it| it.0)).min()
    }

    /// Removes the first record. After an error the index lacks others too.
    pub async fn remove_first(&mut self) -> Result<()> {
        let first = self.first();
        match self.retired.iter_mut().chain([&mut self.current]).find(|it| it.first() == first) {
            Some(file) => drop(file.pop().await?),
            None => drop(self.fresh.pop()),
        }
        if self.fresh.len() < self.fresh.capacity() / 64 {
            self.fresh.shrink_to_fit();
        }
        Ok(())
    }

    /// Whether it must be [spilled](DueIndex::spill) before it takes more.
    pub fn is_full(&self, has_memory: bool) -> bool {
        self.fresh.len() >= if has_memory { LONG_RUN } else { SHORT_RUN }
    }

    /// Writes what is in memory to the file. After an error, it is still in memory.
    pub async fn spill(&mut self) -> Result<()> {
        let item = |Reverse(due): &Reverse<Due>| [due.time.0 as u64, due.offset.0 as u64];
        let mut items = Vec::<Item<2>>::from_iter(self.fresh.iter().map(item));
        items.sort_unstable();
        let Spilled { spill, .. } = &mut self.current;
        let start = spill.end();
        spill.append(&items).await?;
        let (run, file) = (Run::new(start..spill.end()), spill.file().await?);
        self.current.file(run, file).await?;
        self.current.len += items.len() as u64;
        self.fresh = BinaryHeap::new();
        Ok(())
    }

    /// Takes a step towards freeing a file that is mostly used up, and says whether there was one.
    /// After an error the index lacks records.
    pub async fn reclaim(&mut self) -> Result<bool> {
        let Some(retired) = &mut self.retired else {
            let new = self.current.is_mostly_used().then(|| Spilled::new(&self.partition));
            self.retired = new.map(|new| std::mem::replace(&mut self.current, new));
            return Ok(self.retired.is_some());
        };
        for _ in 0..SHORT_RUN {
            self.fresh.extend(retired.pop().await?.map(Reverse));
        }
        if let Some(empty) = self.retired.take_if(|it| it.len == 0) {
            empty.close().await;
        }
        Ok(true)
    }

    pub async fn close(self) {
        for file in self.retired.into_iter().chain([self.current]) {
            file.close().await;
        }
    }
}
