//! A running queue: what its members' requests and its background tasks share.

use std::cell::{Cell, RefCell, RefMut};
use std::collections::VecDeque;
use std::ops::Range;
use std::rc::Rc;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use tokio::sync::{Notify, oneshot};

use super::batches::Batches;
use super::link::QueueId;
use super::runs::{MemberKey, extend_ranges};
use super::state::{Acknowledgement, Acquired, Now, State, Wanted};
use crate::base::record::Batch;
use crate::base::types::{Error, Offset, Result, Timestamp};
use crate::runtime::io::{self, Signal};
use crate::storage::log::{Isolation, Partition, Watch};
use crate::wire::protocol::queues::QueueCounts;

/// A queue reads its log for this long after it was last asked for something.
const ACTIVE_FOR: Duration = Duration::from_secs(60);
/// How long records wait that could not be read.
const UNREADABLE_WAIT_MS: i64 = 1000;

/// Says that all that was done to a queue before it was made is durable.
pub struct Confirmation(oneshot::Receiver<Result<()>>);

impl Confirmation {
    pub async fn wait(self) -> Result<()> {
        self.0.await.unwrap_or_else(|_| Err(Error::not_leader()))
    }
}

/// Records that a member now holds.
#[derive(Default)]
pub struct Delivery {
    /// They may hold other records too.
    pub batches: Vec<Batch>,
    pub acquired: Vec<Acquired>,
    pub bytes: usize,
}

/// A fetch that found nothing.
struct Waiter {
    member: MemberKey,
    wanted: Wanted,
    watch: Weak<Watch>,
}

pub struct Queue {
    pub id: QueueId,
    pub partition: Rc<Partition>,
    pub batches: Batches,
    state: RefCell<State>,
    /// In the order in which they came.
    waiters: RefCell<VecDeque<Waiter>>,
    unconfirmed: RefCell<Vec<oneshot::Sender<Result<()>>>>,
    active_until: Cell<Instant>,
    /// Why the log cannot be read on at present.
    pub trouble: RefCell<Option<Error>>,
    /// Each wakes a background task.
    pub changed: Notify,
    pub unsaved: Notify,
    pub dying: Notify,
    /// Counts the times that there was no record left to open.
    idle_rounds: Cell<u64>,
    fed: Signal,
    has_ended: Cell<bool>,
}

pub fn now() -> Now {
    Now { instant: io::now(), wall: io::wall_time() }
}

impl Queue {
    pub fn new(id: QueueId, partition: Rc<Partition>, state: State) -> Queue {
        Queue {
            id,
            batches: Batches::new(partition.clone()),
            partition,
            state: state.into(),
            waiters: RefCell::default(),
            unconfirmed: RefCell::default(),
            active_until: Cell::new(io::now() + ACTIVE_FOR),
            trouble: RefCell::default(),
            changed: Notify::new(),
            unsaved: Notify::new(),
            dying: Notify::new(),
            idle_rounds: Cell::new(0),
            fed: Signal::default(),
            has_ended: Cell::new(false),
        }
    }

    pub fn state(&self) -> RefMut<'_, State> {
        self.state.borrow_mut()
    }

    pub fn isolation(&self) -> Isolation {
        isolation(self.state().settings.committed_only)
    }

    pub fn is_active(&self) -> bool {
        io::now() < self.active_until.get()
            || self.waiters.borrow().iter().any(|it| it.watch.strong_count() > 0)
    }

    /// Whether this node still leads the partition as it did, on the same shard.
    pub fn is_current(&self) -> bool {
        let epoch = Some(self.state().position.owner.epoch);
        let Partition { context, replica, .. } = &*self.partition;
        !self.has_ended.get() && !context.is_retired() && replica.leader_epoch() == epoch
    }

    /// Fails all that waits for it. The next request loads another.
    pub fn end(&self) {
        self.has_ended.set(true);
        self.unconfirmed.take();
        self.waiters
            .take()
            .iter()
            .filter_map(|it| it.watch.upgrade())
            .for_each(|it| _ = it.count(1));
        self.fed.notify();
        self.changed.notify_one();
    }

    pub fn confirm(&self) -> Confirmation {
        let (sender, receiver) = oneshot::channel();
        self.unconfirmed.borrow_mut().extend((!self.has_ended.get()).then_some(sender));
        self.unsaved.notify_one();
        self.changed.notify_one();
        Confirmation(receiver)
    }

    pub fn take_unconfirmed(&self) -> Vec<oneshot::Sender<Result<()>>> {
        self.unconfirmed.take()
    }

    pub fn acknowledge(
        &self,
        member: MemberKey,
        all: &[Acknowledgement],
    ) -> Result<(), &'static str> {
        self.state().acknowledge(member, all, now())
    }

    /// Notes that records have been opened, or if it `is_idle` that there are no more to open.
    pub fn on_fed(&self, is_idle: bool) {
        self.idle_rounds.set(self.idle_rounds.get() + u64::from(is_idle));
        self.fed.notify();
    }

    /// Waits until there is no record left to open, or `is_enough`, but at most `timeout`.
    pub async fn catch_up(&self, timeout: Duration, is_enough: impl Fn(&State) -> bool) {
        self.active_until.set(io::now() + ACTIVE_FOR);
        let round = self.idle_rounds.get();
        let is_over =
            || is_enough(&self.state()) || self.idle_rounds.get() != round || self.has_ended.get();
        if !is_over() {
            self.changed.notify_one();
            io::timeout_at(io::now() + timeout, self.fed.until(is_over)).await;
        }
    }

    /// How many records the member would get now.
    fn offer(&self, state: &State, member: MemberKey, wanted: &Wanted) -> i64 {
        let (ready, most) =
            (state.runs.totals().ready, state.allowance(member).min(wanted.records));
        let is_enough = ready >= most || self.batches.estimate(ready) >= wanted.min_bytes;
        if is_enough { ready.min(most) } else { 0 }
    }

    /// Locks and reads records for a member, and takes them off `wanted`. They may be sent once
    /// they are [confirmed](Queue::confirm).
    pub async fn deliver(&self, member: MemberKey, wanted: &mut Wanted) -> Result<Delivery> {
        loop {
            let before = *wanted;
            let acquired = {
                let (mut state, batch_end) = (self.state(), |it| self.batches.end_of_batch(it));
                match self.offer(&state, member, wanted) {
                    0 => Vec::new(),
                    _ => state.acquire(member, wanted, io::now(), batch_end),
                }
            };
            if acquired.is_empty() {
                return self.trouble.borrow().clone().map_or(Ok(Delivery::default()), Err);
            }
            self.changed.notify_one();
            let delivery = self.read(member, acquired, wanted, before.is_first).await;
            match &delivery {
                Ok(it) if it.acquired.is_empty() && wanted.bytes > 0 => *wanted = before,
                _ => return delivery,
            }
            // All had left the log, and so may many more.
            io::yield_now().await;
        }
    }

    async fn read(
        &self,
        member: MemberKey,
        acquired: Vec<Acquired>,
        wanted: &mut Wanted,
        is_first: bool,
    ) -> Result<Delivery> {
        let mut ranges = Vec::new();
        acquired.iter().for_each(|it| extend_ranges(&mut ranges, it.offsets.clone()));
        let read = self.batches.select(ranges, wanted.bytes, is_first).await;
        let mut state = self.state();
        read.missing.iter().for_each(|it| state.on_missing(it));
        let mut later =
            read.failure.as_ref().map(|_| Timestamp(io::wall_time().0 + UNREADABLE_WAIT_MS));
        read.unread.iter().for_each(|it| state.give_back(member, it, later.take()));
        wanted.bytes =
            if read.unread.is_empty() { wanted.bytes.saturating_sub(read.bytes) } else { 0 };
        match read.failure {
            Some(error) if read.found.is_empty() => Err(error),
            _ => Ok(Delivery {
                batches: read.batches,
                acquired: among(acquired, &read.found),
                bytes: read.bytes,
            }),
        }
    }

    /// Has `watch` fire when there may be records for the member.
    pub fn wait(&self, member: MemberKey, wanted: Wanted, watch: &Arc<Watch>) {
        let waiters = &mut *self.waiters.borrow_mut();
        if waiters.len() == waiters.capacity() {
            waiters.retain(|it| it.watch.strong_count() > 0);
        }
        waiters.push_back(Waiter { member, wanted, watch: Arc::downgrade(watch) });
        if self.has_ended.get() {
            watch.count(1);
        }
        self.changed.notify_one();
    }

    /// Wakes as many waiting fetches as there are records for, and says whether it woke any.
    pub fn wake_waiters(&self) -> bool {
        let (state, waiters) = (self.state(), &mut *self.waiters.borrow_mut());
        let available = state.runs.totals().ready.min(state.free_places());
        let (mut left, mut place) = (available, 0);
        while let Some(waiter) = waiters.get(place).filter(|_| left > 0) {
            match (waiter.watch.upgrade(), self.offer(&state, waiter.member, &waiter.wanted)) {
                (Some(_), 0) => place += 1,
                (watch, offered) => {
                    left -= watch.map_or(0, |it| if it.count(1) { offered } else { 0 });
                    waiters.remove(place);
                }
            }
        }
        left < available && !waiters.is_empty()
    }

    pub fn counts(&self) -> QueueCounts {
        let (bounds, state) = (self.partition.bounds(), self.state());
        let (position, totals) = (&state.position, state.runs.totals());
        QueueCounts {
            start: state.first_unfinished().max(bounds.start),
            epoch: position.owner.epoch,
            ready: totals.ready + (bounds.end - position.next.max(bounds.start)).max(0),
            in_flight: totals.acquired,
            waiting: totals.waiting + position.delayed,
            dying: totals.dying,
            dead_lettered: position.dead_lettered,
            dropped: position.dropped,
            removed: position.removed,
        }
    }
}

pub fn isolation(committed_only: bool) -> Isolation {
    if committed_only { Isolation::Committed } else { Isolation::Uncommitted }
}

/// The parts of `acquired` that lie in `found`. Both ascend.
fn among(acquired: Vec<Acquired>, found: &[Range<Offset>]) -> Vec<Acquired> {
    let parts = |Acquired { offsets, deliveries }| {
        let later = &found[found.partition_point(|it| it.end <= offsets.start)..];
        later.iter().map_while(move |it| {
            let offsets = it.start.max(offsets.start)..it.end.min(offsets.end);
            (!offsets.is_empty()).then_some(Acquired { offsets, deliveries })
        })
    };
    acquired.into_iter().flat_map(parts).collect()
}
