//! Writing frames, one at a time, and moving on through the files.

use std::cell::Cell;
use std::collections::VecDeque;
use std::rc::Rc;
use std::sync::Arc;

use super::files::{Kept, Shape, Stock, Taken};
use super::frame::{Frame, Generation, Header, RunId};
use crate::base::metrics::Metrics;
use crate::base::types::{Result, ShardId};
use crate::runtime::io::{self, BLOCK};
use crate::storage::volume::Volume;

/// A file that is finished, and whose frames are still needed.
struct Finished {
    generation: Generation,
    slot: usize,
    /// Whether all of it has been written, so that it is worth recycling.
    whole: bool,
}

pub struct Journal {
    run: RunId,
    shape: Shape,
    stock: Rc<Stock>,
    metrics: Arc<Metrics>,
    finished: VecDeque<Finished>,
    current: Option<Taken>,
    generation: Generation,
    position: u64,
    previous_end: u64,
    current_file: Rc<CurrentFile>,
}

/// What an [`Eraser`] knows of the file that is being written.
#[derive(Default)]
struct CurrentFile {
    slot: Cell<Option<usize>>,
    must_be_left: Cell<bool>,
}

/// Rids a journal's files of what they hold at some moment.
pub struct Eraser {
    stock: Rc<Stock>,
    current: Rc<CurrentFile>,
}

impl Eraser {
    /// That moment is now.
    pub fn mark(&self) {
        self.stock.residue.borrow_mut().mark();
    }

    /// While this says yes, the journal erases each file that it takes.
    pub fn keep_erasing(&self) -> bool {
        self.stock.is_erasure_due.set(self.stock.residue.borrow().has_stale());
        self.stock.is_erasure_due.get()
    }

    /// Whether the next frame will go to another file, as the current one is to be erased.
    pub fn leave_stale_file(&self) -> bool {
        let stale =
            self.current.slot.get().and_then(|slot| self.stock.residue.borrow().stale(slot));
        // The next file would be as stale, unless those that are free are erased first.
        self.current.must_be_left.set(stale.is_some() && self.erasable().is_empty());
        self.current.must_be_left.get()
    }

    pub fn erasable(&self) -> Vec<usize> {
        self.stock.erasable()
    }

    pub async fn erase(&self, slots: Vec<usize>) -> Result<()> {
        for slot in slots {
            self.stock.erase(slot).await?;
        }
        Ok(())
    }
}

impl Journal {
    /// `kept` comes from [`prepare_directory`](super::prepare_directory).
    pub fn new(
        volume: Arc<Volume>,
        shard: ShardId,
        run: RunId,
        shape: Shape,
        kept: Kept,
        metrics: Arc<Metrics>,
    ) -> Journal {
        let stock = Stock::new(volume, shard, shape, kept, metrics.clone());
        stock.replenish();
        Journal {
            run,
            shape,
            stock,
            metrics,
            finished: VecDeque::new(),
            current: None,
            generation: Generation(0),
            position: 0,
            previous_end: 0,
            current_file: Rc::default(),
        }
    }

    pub fn eraser(&self) -> Eraser {
        Eraser { stock: self.stock.clone(), current: self.current_file.clone() }
    }

    /// An empty frame for the next write.
    pub async fn begin(&mut self) -> Result<Frame> {
        let growing = self.current.as_ref().is_none_or(|current| !current.pre_written);
        // Replay finds a generation by its frames, so each has one.
        let is_done =
            self.available() < BLOCK || (self.current_file.must_be_left.get() && self.position > 0);
        if self.current.is_none() || is_done || (growing && self.should_stop_growing()) {
            self.next_file().await?;
        }
        Ok(Frame::new(self.generation, self.available()))
    }

    /// Where in its file the next frame goes.
    pub fn position(&self) -> u64 {
        self.position
    }

    /// Writes the frame durably, then recycles the files before `oldest_needed`. After an error
    /// the journal must not be used again.
    pub async fn write(&mut self, frame: Frame, oldest_needed: Generation) -> Result<()> {
        let Journal { run, generation, position, previous_end, .. } = *self;
        assert_eq!(
            frame.generation(),
            generation,
            "a frame goes to the file that it was begun for"
        );
        assert!(oldest_needed <= generation, "the file that is being written is needed");
        assert!(position.is_multiple_of(BLOCK as u64), "no frame shares a block with another");
        let kept = self.finished.front().map_or(generation, |file| file.generation);
        assert!(oldest_needed >= kept, "a file that has been recycled is never needed again");
        let slices = frame.seal(Header { run, generation, position, previous_end, oldest_needed });
        let len: usize = slices.iter().map(|slice| slice.len()).sum();
        let Taken { file, slot, .. } = self.current.as_ref().expect("`begin` opened a file");
        // The drive starts on the frame while this thread answers for the previous one.
        let start = async {
            io::submit_now();
            std::future::pending().await
        };
        let write = async || Ok(file.write_durably(position, slices.clone()).await?);
        futures_lite::future::or(self.stock.volume.retry_while_full(write), start).await?;
        self.position += len as u64;
        self.stock.residue.borrow_mut().on_written(*slot, position..self.position);
        self.metrics.journal_writes.add(1);
        self.metrics.journal_written_bytes.add(len);

        while let Some(dead) = self.finished.front().filter(|file| file.generation < oldest_needed)
        {
            self.stock.give_back(dead.slot, dead.whole);
            self.finished.pop_front();
        }
        if self.position > self.shape.file_bytes / 2 {
            self.stock.replenish();
        }
        Ok(())
    }

    /// A pre-written file keeps some slack, so that a frame's last entry seldom makes it grow.
    fn available(&self) -> usize {
        let pre_written = self.current.as_ref().is_some_and(|current| current.pre_written);
        let end = match pre_written {
            true => self.shape.file_bytes - self.shape.file_bytes / 128,
            false => self.shape.file_bytes + BLOCK as u64 - 1,
        };
        end.saturating_sub(self.position) as usize
    }

    /// A growing file is left for a pre-written one, unless it is well on its way to being whole.
    fn should_stop_growing(&self) -> bool {
        self.stock.has_free() && self.position > 0 && self.position < self.shape.file_bytes / 4
    }

    async fn next_file(&mut self) -> Result<()> {
        if let Some(Taken { slot, pre_written, .. }) = self.current.take() {
            let whole = pre_written || self.position >= self.shape.file_bytes;
            self.finished.push_back(Finished { generation: self.generation, slot, whole });
        }
        let taken = self.current.insert(self.stock.take().await?);
        self.current_file.slot.set(Some(taken.slot));
        self.current_file.must_be_left.set(false);
        self.generation.0 += 1;
        self.previous_end = std::mem::take(&mut self.position);
        Ok(())
    }
}
