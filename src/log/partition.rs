//! One partition, and the path that most appends take.
//!
//! An append is given its offsets, copied to the tail and staged. From there `commit` journals it,
//! after `flush` has written it to the segment if it is part of a long run. An append that cannot
//! be staged at once waits its turn in `queue`.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::path::PathBuf;
use std::rc::Rc;
use std::sync::{Arc, Weak};
use std::time::Instant;

use super::checkpoint::Maintenance;
use super::feed::Feed;
use super::flush::Flusher;
use super::footprint::{Account, turn_away};
use super::index::{self, IndexEntry};
use super::queue::Operation;
use super::read::Cursor;
use super::replica::{Origin, Replica};
use super::state::{LogState, Segment};
use super::store::{SegmentKey, Store};
use super::tail::Tail;
use super::{Isolation, Lane, Watch};
use crate::io::{self, Signal};
use crate::record::{Batch, BatchHeader};
use crate::types::{
    Error, FilePosition, Offset, PartitionId, Refusal, Result, TopicConfig, is_internal,
};

/// Where an append's records are.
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

/// What waits to be journaled, in order.
pub(super) enum Staged {
    Batch(BatchHeader),
    State(Vec<u8>),
}

/// A point in the log.
#[derive(Clone, Copy, Debug)]
pub(super) struct Mark {
    pub next: Offset,
    /// The active segment, as it was then.
    pub active: Segment,
    /// The version of the latest state.
    pub version: u64,
}

impl Mark {
    pub fn of(state: &LogState) -> Mark {
        Mark { next: state.next, active: state.active, version: state.version }
    }
}

/// How much a partition has been used.
#[derive(Clone, Copy, Default)]
pub struct Activity {
    pub appended_bytes: u64,
    pub read_bytes: u64,
    pub operations: u64,
}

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

pub(super) struct Inner {
    pub config: Arc<TopicConfig>,
    longest_segment: u64,
    /// Includes what is staged.
    pub state: LogState,
    /// What is durable here.
    pub committed: Mark,
    pub replica: Replica,
    /// Set while the partition leads in a cluster.
    pub on_change: Option<Rc<dyn Fn()>>,
    /// What has been put in journal frames.
    pub journaled: Mark,
    /// `None` at rest: every byte is in the segment, and no memory is held.
    pub tail: Option<Tail>,
    pub flusher: Flusher,
    pub staged: VecDeque<Staged>,
    /// Whether the lane will look at `staged` for its next frame.
    pub offered: bool,
    pub waiters: VecDeque<Waiter>,
    pub last_append: Instant,
    pub activity: Activity,
    pub account: Account,

    pub queue: VecDeque<Operation>,
    /// Whether a task is working through `queue` and `maintenance`.
    pub driven: bool,
    /// Whether that task is in a step that appends must not overtake.
    pub exclusive: bool,
    pub maintenance: Option<Maintenance>,
    /// The partition's key among the lane's pins.
    pub pin: Option<u64>,
    /// Whether the state is still on its way from another shard.
    pub arriving: bool,

    /// Why the partition takes no more changes here, once it has moved, closed or been deleted.
    pub retired: Option<Error>,
    /// How many tasks are writing files of their own: compaction's draft, and a table's index.
    pub drafting: usize,
    /// Set while the partition has a table.
    pub feed: Option<Feed>,

    /// Counts the changes that a read or a compaction under way must notice.
    pub shape: u64,
    pub layout: u64,
    /// The active segment's index entries that are not in its index file yet.
    pub recent_index: Vec<IndexEntry>,
    pub index_busy: bool,
    pub cursors: VecDeque<Cursor>,
    pub last_tail_read: Option<Instant>,
    pub watches: Vec<(Weak<Watch>, Isolation)>,
}

impl Inner {
    pub fn key(&self, segment: &Segment) -> SegmentKey {
        SegmentKey { layout: self.layout, base: segment.base, rewrites: segment.rewrites }
    }

    pub fn active_key(&self) -> SegmentKey {
        self.key(&self.state.active)
    }

    /// Notes that sealed segments have been dropped or replaced.
    pub fn change_shape(&mut self) {
        self.shape += 1;
        let active = self.state.active.base;
        self.cursors.retain(|cursor| cursor.segment == active);
    }

    pub fn end(&self) -> FilePosition {
        self.state.active.end
    }

    /// Makes every waiting reader look again.
    pub fn fire_watches(&mut self) {
        for watch in self.watches.drain(..).filter_map(|(watch, _)| watch.upgrade()) {
            watch.count(usize::MAX);
        }
    }

    pub fn segment_bytes(&self) -> u64 {
        self.config.segment_bytes.min(self.longest_segment)
    }

    pub fn must_roll_for(&self, batch: &Batch) -> bool {
        let overfull = (self.end() + batch.header.size()).0 > self.segment_bytes();
        (overfull && !self.state.active.is_empty())
            || self.state.is_due_to_roll(&self.config, io::wall_time())
    }
}

pub struct Partition {
    pub(super) id: PartitionId,
    pub(super) directory: PathBuf,
    pub(super) lane: Rc<Lane>,
    /// Whether its appends go on when producers have been stopped for lack of room.
    pub(super) essential: bool,
    pub(super) inner: RefCell<Inner>,
    /// Notified when a write or a commit completes, and when the lane fails.
    pub(super) progress: Signal,
    /// Held from the start of a draft until its swap, as there is one name for drafts.
    pub(super) rewriting: tokio::sync::Mutex<()>,
}

impl Partition {
    /// A partition at rest. It touches no file until it is used.
    pub fn new(
        id: PartitionId,
        topic: &str,
        config: Arc<TopicConfig>,
        lane: Rc<Lane>,
        mut state: LogState,
    ) -> Rc<Partition> {
        let replica = Replica::new(&state, lane.store.limits.replicated);
        state.transactions.decide(replica.watermark);
        let inner = Inner {
            config,
            longest_segment: lane.volume.longest_segment(),
            committed: Mark::of(&state),
            replica,
            on_change: None,
            journaled: Mark::of(&state),
            tail: None,
            flusher: Flusher::at(state.active.end),
            state,
            staged: VecDeque::new(),
            offered: false,
            waiters: VecDeque::new(),
            last_append: io::now(),
            queue: VecDeque::new(),
            driven: false,
            exclusive: false,
            maintenance: None,
            pin: None,
            arriving: false,
            activity: Activity::default(),
            account: Account::default(),
            retired: None,
            drafting: 0,
            feed: None,
            shape: 0,
            layout: lane.store.new_layout(),
            recent_index: Vec::new(),
            index_busy: false,
            cursors: VecDeque::new(),
            last_tail_read: None,
            watches: Vec::new(),
        };
        let directory = super::directory(&lane.volume.path, topic, id.index);
        let (essential, inner, progress) = (is_internal(topic), inner.into(), Signal::default());
        let rewriting = Default::default();
        let partition = Partition { id, directory, lane, essential, inner, progress, rewriting };
        partition.recount(&mut partition.inner.borrow_mut());
        Rc::new(partition)
    }

    pub(super) fn store(&self) -> &Store {
        &self.lane.store
    }

    /// The first offset, and the offset after the last committed record.
    pub fn bounds(&self) -> std::ops::Range<Offset> {
        let inner = self.inner.borrow();
        inner.state.start..inner.replica.watermark.max(inner.state.start)
    }

    /// The first offset, and the offset after the last record that is durable here.
    pub fn stored(&self) -> std::ops::Range<Offset> {
        let inner = self.inner.borrow();
        inner.state.start..inner.committed.next
    }

    pub fn stored_bytes(&self) -> u64 {
        self.inner.borrow().state.stored_bytes()
    }

    pub fn configure(&self, config: Arc<TopicConfig>) {
        let inner = &mut *self.inner.borrow_mut();
        // A compaction under way may no longer be wanted.
        inner.shape += u64::from(inner.config != config);
        inner.config = config;
        self.progress.notify();
    }

    /// Whether the partition is here, whole, and can be changed.
    pub fn is_in_service(&self) -> bool {
        let inner = self.inner.borrow();
        inner.retired.is_none() && !inner.arriving && self.lane.check().is_ok()
    }

    pub fn activity(&self) -> Activity {
        self.inner.borrow().activity
    }

    /// Appends a valid batch. Batches take their offsets in the order of the calls.
    pub fn append(self: &Rc<Self>, batch: Batch, ack: Ack) {
        self.append_from(Origin::Producer { all: true, transaction: None }, batch, ack)
    }

    pub fn append_from(self: &Rc<Self>, origin: Origin, batch: Batch, ack: Ack) {
        self.submit(Append { origin, at: None, batch, ack });
    }

    /// Returns whether the append has been dealt with, and does not wait in the queue.
    pub(super) fn submit(self: &Rc<Self>, append: Append) -> bool {
        let mut inner = self.inner.borrow_mut();
        if let Err(full) = self.check_room(&mut inner, &append.batch.header) {
            (append.ack)(Err(full));
            return true;
        }
        let clear = inner.queue.is_empty() && !inner.exclusive && inner.tail.is_some();
        let at_once = clear && !inner.must_roll_for(&append.batch) && self.lane.admits_newcomers();
        match at_once {
            true => self.stage(&mut inner, append),
            false => self.enqueue(&mut inner, Operation::Append(append)),
        }
        at_once
    }

    /// The batch with its offsets, or where an earlier copy of it is.
    fn place(
        &self,
        inner: &mut Inner,
        origin: Origin,
        mut batch: Batch,
    ) -> Result<Result<Batch, Appended>> {
        let epoch = inner.admit(origin).inspect_err(|_| {
            inner.on_refusal();
            turn_away(inner, &batch.header)
        })?;
        let Origin::Producer { transaction, .. } = origin else {
            let batch = Partition::continuing(inner, batch, epoch)?;
            return self.pay_to_fit(inner, &batch.header).map(|()| Ok(batch));
        };
        inner.check_newcomer(&batch.header).inspect_err(|_| turn_away(inner, &batch.header))?;
        let horizon = self.store().producer_horizon(io::wall_time());
        let checked = inner.check_producer(&batch.header, transaction, horizon);
        let checked = checked.map_err(|error| inner.excuse_gap(error));
        if let Some(original) = checked.inspect_err(|_| turn_away(inner, &batch.header))? {
            return Ok(Err(original));
        }
        self.pay_for(inner, &batch.header)?;
        batch.header.assign(inner.state.next, epoch);
        Ok(Ok(batch))
    }

    pub(super) fn stage(self: &Rc<Self>, inner: &mut Inner, append: Append) {
        let (first, Append { origin, at, batch, ack }) = (inner.state.next, append);
        if at.is_some_and(|at| at != first) {
            return ack(Err(Refusal::Overtaken.because("another append came first").into()));
        }
        let batch = match self.place(inner, origin, batch) {
            Ok(Ok(batch)) => batch,
            Ok(Err(original)) if original.next <= inner.replica.watermark => {
                return ack(Ok(original));
            }
            Ok(Err(appended)) => {
                return inner.waiters.push_back(Waiter { origin, until: first, appended, ack });
            }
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
        inner.state.apply(&batch.header, io::wall_time());
        inner.last_append = io::now();
        if let Some(feed) = &mut inner.feed {
            feed.push(batch, inner.committed.next);
        }

        let tail = inner.tail.as_mut().expect("the partition is awake");
        let before = tail.dirty_bytes();
        tail.push(batch.header.as_bytes());
        tail.push(&batch.body);
        self.lane.hold(tail.dirty_bytes() - before);
        self.store().metrics.unflushed_bytes.add(batch.header.size());
    }

    /// Waits for a condition that writes and commits bring about, unless the lane fails.
    pub(super) async fn until(&self, condition: impl Fn(&Inner) -> bool) -> Result<()> {
        self.progress.until(|| self.lane.check().is_err() || condition(&self.inner.borrow())).await;
        self.lane.check()
    }

    /// Fails every append that is not durable yet.
    pub(super) fn fail(self: &Rc<Self>, error: &Error) {
        let mut inner = self.inner.borrow_mut();
        inner.fail_waiters(error);
        self.drive(&mut inner);
        self.progress.notify();
    }
}
