//! A running queue: what its members' requests and its background tasks share.

use std::cell::{Cell, RefCell, RefMut};
use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::{Notify, oneshot};

use super::batches::Batches;
use super::calls::QueueId;
use super::runs::{MemberKey, extend_ranges};
use super::state::{Acquired, Now, State, Wanted};
use super::waiters::Waiters;
use crate::base::record::Batch;
use crate::base::types::{Error, Offset, Result, Timestamp, quoted};
use crate::runtime::io::{self, Signal};
use crate::storage::log::{Isolation, Partition, Watch};
use crate::wire::protocol::queues::QueueCounts;

/// A queue keeps batches in memory, and ticks often, for this long after its last request.
const ACTIVE_FOR: Duration = Duration::from_secs(60);
/// How long records wait that could not be read.
const UNREADABLE_WAIT_MS: i64 = 1000;

/// Says when what was done to a queue may be answered.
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

pub struct Queue {
    pub id: QueueId,
    pub topic: Arc<str>,
    /// As the log names it.
    pub name: String,
    pub partition: Rc<Partition>,
    pub batches: Batches,
    state: RefCell<State>,
    waiters: RefCell<Waiters>,
    unconfirmed: RefCell<Vec<oneshot::Sender<Result<()>>>>,
    active_until: Cell<Instant>,
    /// Why the log cannot be read on at present.
    trouble: RefCell<Option<Error>>,
    /// Each wakes a background task.
    pub changed: Notify,
    pub unsaved: Notify,
    pub dying: Notify,
    /// Counts the times that there was no record left to open.
    idle_rounds: Cell<u64>,
    /// Whether that was so the last time.
    is_idle: Cell<bool>,
    fed: Signal,
    has_ended: Cell<bool>,
}

pub fn now() -> Now {
    Now { instant: io::now(), wall: io::wall_time() }
}

impl Queue {
    pub fn new(id: QueueId, topic: Arc<str>, partition: Rc<Partition>, state: State) -> Queue {
        Queue {
            name: format!("group {} in {topic}-{}", quoted(&id.group), id.partition.index),
            topic,
            is_idle: Cell::new(false),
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
    }

    pub fn set_trouble(&self, trouble: Option<Error>) {
        self.trouble.replace(trouble);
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
        self.wake_all_waiters();
        self.fed.notify();
        self.changed.notify_one();
    }

    /// Has all that was done so far saved.
    pub fn confirm(&self) -> Confirmation {
        let (sender, receiver) = oneshot::channel();
        self.unconfirmed.borrow_mut().extend((!self.has_ended.get()).then_some(sender));
        if self.unconfirmed.borrow().len() == 1 {
            self.unsaved.notify_one();
        }
        self.changed.notify_one();
        Confirmation(receiver)
    }

    /// A delivery needs only to come from the partition's leader, as no other node can have had its
    /// records accepted. Under key order, it must also follow the save of what went before it.
    pub fn confirm_delivery(&self) -> Option<Confirmation> {
        if self.state().open.is_ordered() || !self.is_current() {
            return Some(self.confirm());
        }
        self.partition.context.is_replicated().then(|| {
            let (partition, epoch) = (self.partition.clone(), self.state().position.owner.epoch);
            let (sender, receiver) = oneshot::channel();
            io::spawn(
                async move { drop(sender.send(partition.replica.confirm_leading(epoch).await)) },
            );
            Confirmation(receiver)
        })
    }

    pub fn take_unconfirmed(&self) -> Vec<oneshot::Sender<Result<()>>> {
        self.unconfirmed.take()
    }

    /// Notes that records have been opened, or if it `is_idle` that there are no more to open.
    pub fn on_fed(&self, is_idle: bool) {
        self.idle_rounds.set(self.idle_rounds.get() + u64::from(is_idle));
        self.is_idle.set(is_idle);
        self.fed.notify();
    }

    /// Waits until there is no record left to open, or `is_enough`, but at most until `deadline`.
    pub async fn catch_up(&self, deadline: Instant, is_enough: impl Fn(&State) -> bool) {
        let round = self.idle_rounds.get();
        let is_over =
            || is_enough(&self.state()) || self.idle_rounds.get() != round || self.has_ended.get();
        if !is_over() {
            self.changed.notify_one();
            io::timeout_at(deadline, self.fed.until(is_over)).await;
        }
    }

    /// For a fetch: waits for the records that are about to be opened, if none is ready.
    pub async fn prepare(&self, deadline: Instant) {
        self.active_until.set(io::now() + ACTIVE_FOR);
        let end = self.partition.replica.end_for(self.isolation());
        if !(self.is_idle.get() && self.state().position.next >= end) {
            self.catch_up(deadline, |state| state.runs().totals().ready > 0).await;
        }
    }

    /// How many records the member would get now.
    fn offer(&self, state: &State, member: MemberKey, wanted: &Wanted) -> i64 {
        let (ready, most) =
            (state.runs().totals().ready, state.allowance(member).min(wanted.records));
        let is_enough = ready >= most || self.batches.estimate(ready) >= wanted.min_bytes;
        if is_enough { ready.min(most) } else { 0 }
    }

    /// Locks and reads records for a member, and takes them off `wanted`. They may be sent once
    /// they are [confirmed](Queue::confirm).
    pub async fn deliver(&self, member: MemberKey, wanted: &mut Wanted) -> Result<Delivery> {
        if !wanted.whole_batches {
            let fitting = wanted.bytes / self.batches.estimate(1);
            wanted.records = wanted.records.min(fitting.max(1) as i64);
        }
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
            let delivery = self.read(member, acquired, wanted, before.is_first).await;
            self.changed.notify_one();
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
        self.waiters.borrow_mut().push(member, wanted, watch);
        if self.has_ended.get() {
            self.wake_all_waiters();
        }
    }

    pub fn wake_all_waiters(&self) {
        self.waiters.borrow_mut().wake_all();
    }

    /// Wakes as many waiting fetches as there are records for. Says whether it woke some, and
    /// others still wait.
    pub fn wake_waiters(&self) -> bool {
        let (state, waiters) = (self.state(), &mut *self.waiters.borrow_mut());
        let available = state.runs().totals().ready.min(state.free_places());
        waiters.wake(available, |member, wanted| self.offer(&state, member, wanted))
            && !waiters.is_empty()
    }

    pub fn counts(&self) -> QueueCounts {
        let (bounds, state) = (self.partition.bounds(), self.state());
        let (position, totals) = (&state.position, state.runs().totals());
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
