//! The partitions that a shard leads, and the queues in which they wait for attention.
//!
//! A partition is in the review queue at most once, and in each follower's send queue at most once.
//! Queueing never calls the partition, so the partition may queue itself while it is borrowed.

use std::cell::{Cell, Ref, RefCell};
use std::collections::{BTreeMap, VecDeque};
use std::rc::{Rc, Weak};
use std::time::Duration;

use super::leader::{Leader, Status};
use crate::base::types::{NodeId, PartitionId};
use crate::cluster::controller::Incarnation;
use crate::runtime::io::{self, Signal};
use crate::storage::log::{Cursor, Partition};

/// How often a partition is reviewed, until it is idle.
const TICK: Duration = Duration::from_millis(25);

#[derive(Default)]
pub struct LedPartitions {
    all: RefCell<BTreeMap<PartitionId, Rc<LedPartition>>>,
    /// Those that the next tick reviews.
    scheduled: RefCell<Vec<Rc<LedPartition>>>,
    added: Signal,
}

impl LedPartitions {
    pub fn all(&self) -> Ref<'_, BTreeMap<PartitionId, Rc<LedPartition>>> {
        self.all.borrow()
    }

    /// Makes this shard the partition's leader, in the epoch of `leader`.
    pub fn add(
        self: &Rc<Self>,
        id: PartitionId,
        partition: Rc<Partition>,
        leader: Leader,
    ) -> Rc<LedPartition> {
        let (epoch, leader, set) = (leader.assignment.epoch, leader.into(), Rc::downgrade(self));
        let (slots, trimming, scheduled) = Default::default();
        let led = Rc::new(LedPartition { id, partition, leader, slots, trimming, scheduled, set });
        let watched = Rc::downgrade(&led);
        let on_change = move || {
            let Some(led) = watched.upgrade() else { return };
            led.slots.borrow().iter().for_each(|slot| slot.enqueue(false));
            led.schedule_review();
        };
        led.partition.replica.lead(epoch, Rc::new(on_change));
        self.all.borrow_mut().insert(id, led.clone());
        led
    }

    pub fn resign(&self, led: &Rc<LedPartition>) {
        let epoch = led.leader.borrow().assignment.epoch;
        led.partition.replica.resign(epoch);
        led.leader.borrow_mut().status = Status::Deposed;
        led.slots.take();
        let mut all = self.all.borrow_mut();
        if all.get(&led.id).is_some_and(|current| Rc::ptr_eq(current, led)) {
            all.remove(&led.id);
        }
    }

    pub async fn review_forever(&self, review: impl Fn(&Rc<LedPartition>)) {
        loop {
            self.added.until(|| !self.scheduled.borrow().is_empty()).await;
            io::sleep(TICK).await;
            for led in &self.scheduled.take() {
                led.scheduled.set(false);
                review(led);
            }
        }
    }
}

/// A partition that this shard leads, in one epoch.
pub struct LedPartition {
    pub id: PartitionId,
    pub partition: Rc<Partition>,
    pub leader: RefCell<Leader>,
    /// One for each follower.
    pub slots: RefCell<Vec<Rc<SendSlot>>>,
    /// Whether its log is being trimmed to a follower's start.
    pub trimming: Cell<bool>,
    scheduled: Cell<bool>,
    set: Weak<LedPartitions>,
}

impl LedPartition {
    pub fn schedule_review(self: &Rc<Self>) {
        if !self.scheduled.replace(true)
            && let Some(set) = self.set.upgrade()
        {
            set.scheduled.borrow_mut().push(self.clone());
            set.added.notify();
        }
    }

    /// Tells the partition what its followers have, or that it can lead no longer.
    pub fn publish(&self) {
        let (status, epoch, copies) = {
            let leader = self.leader.borrow();
            (leader.status, leader.assignment.epoch, leader.copies())
        };
        match status {
            Status::Leading => self.partition.replica.set_followers(epoch, copies),
            Status::Deposed | Status::Behind(_) => self.partition.replica.resign(epoch),
        }
    }

    pub fn enqueue_for(&self, follower: NodeId, flush: bool) {
        self.slots.borrow().iter().find(|it| it.node == follower).inspect(|it| it.enqueue(flush));
    }
}

/// One partition's entry in the send queue of one follower.
pub struct SendSlot {
    pub node: NodeId,
    pub led: Weak<LedPartition>,
    /// Whether changed marks are to be sent even without records.
    pub flush: Cell<bool>,
    pub cursor: Cell<Option<Cursor>>,
    queue: Rc<SendQueue>,
    queued: Cell<bool>,
}

impl SendSlot {
    pub fn new(node: NodeId, queue: Rc<SendQueue>, led: &Rc<LedPartition>) -> Rc<SendSlot> {
        let (flush, cursor, queued) = Default::default();
        Rc::new(SendSlot { node, led: Rc::downgrade(led), flush, cursor, queue, queued })
    }

    pub fn enqueue(self: &Rc<Self>, flush: bool) {
        self.flush.set(self.flush.get() || flush);
        if self.queue.connected.get().is_some() && !self.queued.replace(true) {
            self.queue.slots.borrow_mut().push_back(self.clone());
            self.queue.work.notify();
        }
    }
}

/// The partitions that may have something for one follower. It is empty without a connection.
#[derive(Default)]
pub struct SendQueue {
    connected: Cell<Option<Incarnation>>,
    slots: RefCell<VecDeque<Rc<SendSlot>>>,
    pub work: Signal,
}

impl SendQueue {
    pub fn connected_to(&self) -> Option<Incarnation> {
        self.connected.get()
    }

    pub fn reset(&self, connected: Option<Incarnation>) {
        self.connected.set(connected);
        self.slots.take().iter().for_each(|slot| slot.queued.set(false));
    }

    pub fn is_empty(&self) -> bool {
        self.slots.borrow().is_empty()
    }

    pub fn pop(&self) -> Option<Rc<SendSlot>> {
        self.slots.borrow_mut().pop_front().inspect(|slot| slot.queued.set(false))
    }
}
