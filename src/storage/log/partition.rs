//! One partition: what it holds in memory, and what can be asked of that.

use std::cell::RefCell;
use std::collections::{HashSet, VecDeque};
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::{Arc, Weak};
use std::time::Instant;

use super::append::Waiter;
use super::checkpoint::Maintenance;
use super::feed::Feed;
use super::flush::Flusher;
use super::index::IndexEntry;
use super::past::{Horizon, Rewrites};
use super::queue::Operation;
use super::read::Cursor;
use super::replica::Replica;
use super::state::{LogState, Segment};
use super::store::{Hasher, Holds, SegmentKey, Store};
use super::tail::Tail;
use super::{Isolation, Lane, Watch, Watermark};
use crate::base::record::{Batch, BatchHeader};
use crate::base::types::{
    Error, FilePosition, Offset, PartitionId, ProducerId, Result, TopicConfig, is_internal,
};
use crate::runtime::io::{self, Signal};
use crate::storage::volume::Volume;

/// What waits to be journaled, in order.
pub(super) enum Staged {
    Batch(BatchHeader),
    State(Vec<u8>),
    Watermark,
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

pub(super) struct Inner {
    pub config: Arc<TopicConfig>,
    longest_segment: u64,
    /// Includes what is staged.
    pub state: LogState,
    /// Here, which in a cluster is not yet committed.
    pub durable: Mark,
    pub replica: Replica,
    pub holds: Holds,
    /// Those whose page has been read, so that `state` has all of them.
    pub loaded_producers: HashSet<ProducerId, Hasher>,
    /// Set while the partition leads in a cluster.
    pub on_change: Option<Rc<dyn Fn()>>,
    /// What has been put in journal frames.
    pub journaled: Mark,
    /// `None` at rest: every byte is in the segment, and no memory is held.
    pub tail: Option<Tail>,
    /// The offset after the last empty batch that has been added to the tail.
    pub gaps_end: Offset,
    pub flusher: Flusher,
    pub staged: VecDeque<Staged>,
    /// Whether the lane will look at `staged` for its next frame.
    pub offered: bool,
    pub waiters: VecDeque<Waiter>,
    pub last_append: Instant,
    pub activity: Activity,
    /// What it has paid its drive.
    pub charged: u64,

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
    /// Changes when cached bytes become wrong; see [`SegmentKey`].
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

    /// Takes the state, which has just been replaced, for all that is journaled and durable.
    pub fn reset_marks(&mut self) {
        (self.durable, self.journaled) = (Mark::of(&self.state), Mark::of(&self.state));
    }

    /// The state that a clean stop saves.
    pub fn final_state(&self, replicated: bool) -> LogState {
        let watermark = if replicated { self.replica.stored_form() } else { Watermark::default() };
        LogState { watermark, ..self.state.clone() }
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
            durable: Mark::of(&state),
            replica,
            loaded_producers: HashSet::default(),
            holds: lane.store.holds.clone(),
            on_change: None,
            journaled: Mark::of(&state),
            tail: None,
            gaps_end: Offset(0),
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
            charged: 0,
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
        inner.state.start..inner.durable.next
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

    /// The offset after the last record, durable or not.
    pub fn staged_end(&self) -> Offset {
        self.inner.borrow().state.next
    }

    pub fn horizon(&self) -> Horizon {
        self.inner.borrow().state.horizon()
    }

    pub fn rewrites(&self) -> Rewrites {
        self.inner.borrow().state.past.rewrites
    }

    pub fn is_replicated(&self) -> bool {
        self.store().limits.replicated
    }

    pub fn config(&self) -> Arc<TopicConfig> {
        self.inner.borrow().config.clone()
    }

    pub fn directory(&self) -> &Path {
        &self.directory
    }

    pub fn volume(&self) -> &Volume {
        &self.lane.volume
    }

    /// Why it takes no more changes here, if that is so.
    pub fn check_in_service(&self) -> Result<()> {
        self.inner.borrow().retired.clone().map_or(self.lane.check(), Err)
    }

    /// Waits for a condition on its records, its role or its settings, or for a
    /// [`Partition::nudge`].
    pub async fn wait(&self, condition: impl FnMut() -> bool) {
        self.progress.until(condition).await
    }

    pub fn nudge(&self) {
        self.progress.notify();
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
