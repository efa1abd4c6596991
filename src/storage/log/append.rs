//! The path that most appends take.
//!
//! An append is given its offsets, copied to the tail and staged. From there `commit` journals it,
//! after `flush` has written it to the segment if it is part of a long run. An append that cannot
//! be staged at once waits its turn in `queue`.

use std::rc::Rc;

use super::admission::Placed;
use super::index;
use super::partition::{Inner, Partition, Staged};
use super::queue::Operation;
use super::replica::Origin;
use super::state::Segment;
use crate::base::record::Batch;
use crate::base::types::{Error, Offset, Refusal, Result};
use crate::runtime::io;

/// Where an append's records are.
///
/// ```
/// # use corelog::{Engine, Offset, Record, Wait};
/// # let dir = tempfile::tempdir_in(".")?;
/// # let engine = Engine::open(&dir).wait()?;
/// # engine.create_topic("events", 1).wait()?;
/// # let log = engine.log("events", 0)?;
/// let appended = log.append(&[Record::new("a"), Record::new("b")]).wait()?;
/// assert_eq!((appended.first, appended.next), (Offset(0), Offset(2)));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Appended {
    /// The offset of the first record.
    pub first: Offset,
    /// The offset after the last record.
    pub next: Offset,
}

/// Called once, when an append is committed or has failed. It must not call the partition.
pub type Ack = Box<dyn FnOnce(Result<Appended>)>;

/// An append that has not been staged yet.
pub(super) struct Append {
    pub origin: Origin,
    /// The offset that it must get, if it was worked out from all that came before.
    pub at: Option<Offset>,
    pub batch: Batch,
    pub ack: Ack,
}

pub(super) struct Waiter {
    pub origin: Origin,
    pub until: Offset,
    pub appended: Appended,
    pub ack: Ack,
}

impl Inner {
    /// Acknowledges a batch that is stored already, once its original is committed.
    fn answer_repeat(&mut self, origin: Origin, appended: Appended, ack: Ack) {
        match appended.next <= self.replica.watermark {
            true => ack(Ok(appended)),
            false => {
                self.waiters.push_back(Waiter { origin, until: self.state.next, appended, ack })
            }
        }
    }
}

impl Partition {
    /// Appends a valid batch. Batches take their offsets in the order of the calls.
    pub fn append(self: &Rc<Self>, batch: Batch, ack: Ack) {
        self.append_from(
            Origin::Producer { all: true, transaction: None, after_refusal: false },
            batch,
            ack,
        )
    }

    pub fn append_from(self: &Rc<Self>, origin: Origin, batch: Batch, ack: Ack) {
        self.submit(Append { origin, at: None, batch, ack });
    }

    /// Returns whether the append has been dealt with, and does not wait in the queue.
    pub(super) fn submit(self: &Rc<Self>, append: Append) -> bool {
        let mut inner = self.inner.borrow_mut();
        let is_judged = inner.unloaded_producer(&append).is_none();
        let clear = inner.queue.is_empty() && !inner.exclusive && is_judged;
        // The queue may be waiting for room. Only a producer that must be loaded waits with it.
        if is_judged && let Err(full) = self.check_room(&inner, &append.batch) {
            self.refuse_for_room(&mut inner, append, full);
            return true;
        }
        let clear = clear && inner.tail.is_some();
        let at_once = clear && !inner.must_roll_for(&append.batch) && self.lane.admits_newcomers();
        match at_once {
            true => self.stage(&mut inner, append),
            false => self.enqueue(&mut inner, Operation::Append(append)),
        }
        at_once
    }

    /// A retry of a batch that is stored needs no room.
    pub(super) fn refuse_for_room(&self, inner: &mut Inner, append: Append, full: Error) {
        let Append { origin, batch, ack, .. } = append;
        let can_wait = |it: &Appended| it.next <= inner.replica.watermark || !inner.replica.cutting;
        match self.original_of(inner, origin, &batch.header).filter(can_wait) {
            Some(original) => inner.answer_repeat(origin, original, ack),
            None => ack(Err(inner.note_refused(&batch.header, full))),
        }
    }

    pub(super) fn stage(self: &Rc<Self>, inner: &mut Inner, append: Append) {
        let (first, Append { origin, at, batch, ack }) = (inner.state.next, append);
        if at.is_some_and(|at| at != first) {
            return ack(Err(Refusal::Overtaken.because("another append came first").into()));
        }
        let batch = match self.place(inner, origin, batch) {
            Ok(Placed::New(batch)) => batch,
            Ok(Placed::Repeat(original)) => return inner.answer_repeat(origin, original, ack),
            Err(error) => return ack(Err(error)),
        };
        self.push(inner, &batch);
        let appended = Appended { first, next: inner.state.next };
        inner.waiters.push_back(Waiter { origin, until: appended.next, appended, ack });
        inner.activity.appended_bytes += batch.header.size() as u64;
        inner.activity.operations += 1;
        inner.staged.push_back(Staged::Batch(batch.header));
        inner.announce();
        self.flush_if_due(inner);
        self.offer(inner);
        if batch.header.is_control() {
            self.page_if_due(inner);
        }
    }

    /// Adds a batch that has its offsets to the tail, the index and the state.
    pub(super) fn push(&self, inner: &mut Inner, batch: &Batch) {
        let Segment { end, max_timestamp, .. } = inner.state.active;
        inner.recent_index.extend(index::entry_for(&batch.header, end, max_timestamp));
        let producers = inner.state.producers.count();
        inner.state.apply(&batch.header, io::wall_time());
        if inner.state.producers.count() > producers {
            self.store().on_producer_added();
        }
        inner.note_stored(&batch.header);
        inner.last_append = io::now();
        if batch.header.record_count() == 0 {
            inner.gaps_end = inner.gaps_end.max(inner.state.next);
        }
        if let Some(feed) = &mut inner.feed {
            feed.push(batch, inner.durable.next);
        }

        let tail = inner.tail.as_mut().expect("the partition is awake");
        let before = tail.dirty_bytes();
        tail.push(batch.header.as_bytes());
        tail.push(&batch.body);
        self.lane.hold(tail.dirty_bytes() - before);
        self.store().metrics.unflushed_bytes.add(batch.header.size());
    }
}
