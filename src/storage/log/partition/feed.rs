//! The batches that a partition has staged and its table has yet to index.

use std::cell::RefCell;
use std::collections::VecDeque;

use crate::base::record::Batch;
use crate::base::types::Offset;

/// Past this, the batches that can be read from the log are dropped.
const MAX_FED_BYTES: usize = 512 << 10;

/// It is off unless the partition has a table.
#[derive(Default)]
pub struct Feed(RefCell<Option<Batches>>);

#[derive(Default)]
struct Batches {
    batches: VecDeque<Batch>,
    bytes: usize,
}

impl Batches {
    fn pop_if(&mut self, wanted: impl Fn(&Batch) -> bool) -> Option<Batch> {
        self.batches.front().filter(|batch| wanted(batch))?;
        self.batches.pop_front().inspect(|batch| self.bytes -= batch.header.size())
    }
}

impl Feed {
    pub fn set_enabled(&self, is_enabled: bool) {
        self.0.replace(is_enabled.then(Batches::default));
    }

    pub(super) fn push(&self, batch: &Batch, durable: impl Fn() -> Offset) {
        let Some(fed) = &mut *self.0.borrow_mut() else { return };
        while fed.bytes > MAX_FED_BYTES
            && fed.pop_if(|it| it.header.next_offset() <= durable()).is_some()
        {}
        fed.bytes += batch.header.size();
        fed.batches.push_back(batch.clone());
    }

    /// The batch that holds `next`, if it is in the feed.
    pub fn take(&self, next: Offset) -> Option<Batch> {
        let Some(fed) = &mut *self.0.borrow_mut() else { return None };
        while fed.pop_if(|it| it.header.next_offset() <= next).is_some() {}
        fed.pop_if(|it| it.header.base_offset() <= next)
    }

    pub(super) fn clear(&self) {
        self.0.borrow_mut().iter_mut().for_each(|fed| *fed = Batches::default());
    }
}
