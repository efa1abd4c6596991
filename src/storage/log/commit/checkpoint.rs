//! Deciding which partitions to write out, and when, so that memory and the journal stay bounded.
//!
//! A partition pins the journal file that holds its latest state. A checkpoint writes its pending
//! blocks and journals a new state, which moves the pin. Checkpoints are as late as the bounds
//! allow, because that makes their writes long, and they take the oldest pin first.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Instant;

use crate::base::metrics::{JournalWriterMetrics, Metrics, Wait};
use crate::base::types::Error;
use crate::runtime::io::{self, BLOCK};
use crate::storage::journal::{Frame, Generation, Shape};
use crate::storage::log::limits::Limits;
use crate::storage::log::state::Mark;

/// The journal grows by this much for each partition that is being written.
const JOURNAL_PER_PARTITION: u64 = 512 << 10;
/// How many partitions are maintained at a time: usually, and when appends are about to wait.
const GENTLE: usize = 8;
const URGENT: usize = 48;

/// What the journal writer needs of a partition.
pub trait Participant {
    /// Puts what is ready in `frame`, and returns the point that the frame makes durable, if any.
    fn contribute(&self, frame: &mut Frame) -> Option<Mark>;
    /// Takes in that everything up to `mark` is durable, and returns how many bytes that adds.
    fn on_durable(&self, mark: Mark) -> usize;
    /// Fails every append that is not durable yet.
    fn fail(self: Rc<Self>, error: &Error);
    /// Does the maintenance that its pin asks for, and retries the appends that wait.
    fn resume(self: Rc<Self>);
    /// Has the next frame carry its high watermark, if that has changed.
    fn save_watermark(&self);
    fn pin(&self) -> &Pin;
    fn has_whole_blocks_to_write(&self) -> bool;
    /// Whether it holds memory, and has not been appended to for a while.
    fn is_idle(&self) -> bool;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Maintenance {
    /// Writes the whole blocks. Appends go on meanwhile.
    Checkpoint,
    /// Writes everything and frees the tail.
    Deactivate,
}

/// A partition's place in the schedule. Only the [`Checkpointer`] changes it.
#[derive(Default)]
pub struct Pin {
    key: Cell<Option<u64>>,
    due: Cell<Option<Maintenance>>,
}

impl Pin {
    pub fn due(&self) -> Option<Maintenance> {
        self.due.get()
    }
}

struct Pinned {
    partition: Rc<dyn Participant>,
    generation: Generation,
    /// What it takes of the journal to write the state again.
    bytes: usize,
}

struct Schedule {
    shape: Shape,
    /// By the order in which the states were journaled.
    pins: BTreeMap<u64, Pinned>,
    /// The pinned partitions that hold memory, under the same keys.
    active: BTreeMap<u64, Rc<dyn Participant>>,
    next_key: u64,
    pinned_bytes: usize,
    idle: Vec<Rc<dyn Participant>>,
    running: usize,
    current: Generation,
    /// How far the current file is written.
    position: u64,
    oldest_needed: Generation,
    /// The files before this one are wanted back, to be erased.
    wanted_back: Generation,
}

impl Schedule {
    /// The files that it takes to make progress: the states alone must never fill the journal.
    fn least_files(&self) -> u64 {
        Shape::MIN_FILES as u64 + 4 * self.pinned_bytes as u64 / self.shape.file_bytes
    }

    /// How many files the journal may have in use, the current one included, before appends wait.
    fn limit(&self) -> u64 {
        (self.shape.max_files as u64 - 1).max(self.least_files())
    }

    /// How many files behind the current one a pin is when its checkpoint is due.
    fn due_age(&self) -> u64 {
        let wanted = self.active.len() as u64 * JOURNAL_PER_PARTITION / self.shape.file_bytes;
        wanted.min(self.limit() * 3 / 4 - 1).max(self.least_files() / 2)
    }

    /// How many checkpoints run at a time when they have just fallen due. A commit waits behind
    /// their writes, so they start one by one, and quicken as the journal moves on.
    fn unhurried(&self) -> usize {
        let (written, whole) = (self.position.min(self.shape.file_bytes), self.shape.file_bytes);
        1 + (2 * GENTLE as u64 * written / whole) as usize
    }

    /// How many files are in use before the current one.
    fn lag(&self) -> u64 {
        self.current.0 - self.oldest_needed.0
    }

    /// The next partition to maintain, if any is due. `pressed` means that memory is short.
    fn next(&mut self, pressed: bool) -> Option<(Rc<dyn Participant>, Maintenance)> {
        let free = |partition: &&Rc<dyn Participant>| partition.pin().due().is_none();
        if pressed && let Some(partition) = self.active.values().find(free) {
            return Some(match partition.has_whole_blocks_to_write() {
                true => (partition.clone(), Maintenance::Checkpoint),
                false => (partition.clone(), Maintenance::Deactivate),
            });
        }
        let due = |pin: &&Pinned| {
            self.current.0 - pin.generation.0 >= self.due_age() || pin.generation < self.wanted_back
        };
        if let Some(partition) = self.pins.values().take_while(due).map(|p| &p.partition).find(free)
        {
            return Some((partition.clone(), Maintenance::Checkpoint));
        }
        let idle = std::iter::from_fn(|| self.idle.pop()).find(|p| free(&p) && p.is_idle())?;
        Some((idle, Maintenance::Deactivate))
    }

    fn unpin(&mut self, pin: &Pin) {
        if let Some(key) = pin.key.take() {
            self.pinned_bytes -= self.pins.remove(&key).map_or(0, |pin| pin.bytes);
            self.active.remove(&key);
        }
    }
}

pub struct Checkpointer {
    limits: Rc<Limits>,
    schedule: RefCell<Schedule>,
    /// The memory held by tails that cannot be freed yet.
    dirty_bytes: Cell<usize>,
    is_journal_full: Cell<bool>,
    /// Partitions with appends that wait for memory or for the journal, in order of arrival.
    blocked: RefCell<Vec<Rc<dyn Participant>>>,
    blocked_since: Cell<Option<Instant>>,
    metrics: Arc<Metrics>,
}

impl Checkpointer {
    pub(super) fn new(limits: Rc<Limits>, shape: Shape, metrics: Arc<Metrics>) -> Checkpointer {
        let (pins, active, idle, dirty_bytes, is_journal_full, blocked) = Default::default();
        let schedule = Schedule {
            shape,
            pins,
            active,
            next_key: 0,
            pinned_bytes: 0,
            idle,
            running: 0,
            current: Generation(0),
            position: 0,
            oldest_needed: Generation(0),
            wanted_back: Generation(0),
        };
        let (schedule, blocked_since) = (schedule.into(), Cell::default());
        Checkpointer {
            limits,
            schedule,
            dirty_bytes,
            is_journal_full,
            blocked,
            blocked_since,
            metrics,
        }
    }

    /// Notes where a frame goes, and returns the oldest file that is needed once it is durable.
    pub(super) fn on_frame(&self, current: Generation, position: u64) -> Generation {
        let schedule = &mut *self.schedule.borrow_mut();
        (schedule.current, schedule.position) = (current, position);
        schedule.oldest_needed =
            schedule.pins.values().next().map_or(current, |pin| pin.generation);
        schedule.oldest_needed
    }

    /// Starts the checkpoints that free every file but the current one.
    pub(super) fn release_earlier_files(&self) {
        let current = self.schedule.borrow().current;
        self.schedule.borrow_mut().wanted_back = current;
        self.pace();
    }

    /// Notes that the partition's latest state, of `bytes`, is in the file `generation`.
    pub fn pin(
        &self,
        partition: Rc<dyn Participant>,
        generation: Generation,
        bytes: usize,
        is_active: bool,
    ) {
        let schedule = &mut *self.schedule.borrow_mut();
        schedule.unpin(partition.pin());
        // The few states of a gentle round are padded to a block.
        let (key, bytes) = (schedule.next_key, bytes + BLOCK / GENTLE);
        schedule.next_key += 1;
        partition.pin().key.set(Some(key));
        schedule.pinned_bytes += bytes;
        schedule.active.extend(is_active.then(|| (key, partition.clone())));
        schedule.pins.insert(key, Pinned { partition, generation, bytes });
    }

    /// Forgets a partition that has left.
    pub fn unpin(&self, pin: &Pin) {
        let schedule = &mut *self.schedule.borrow_mut();
        schedule.unpin(pin);
        schedule.running -= pin.due.take().iter().count();
    }

    pub fn on_maintained(&self, pin: &Pin) {
        pin.due.set(None);
        self.schedule.borrow_mut().running -= 1;
        self.pace();
    }

    fn dirty_limit(&self) -> usize {
        self.limits.left_by_tables(self.limits.dirty_bytes)
    }

    pub fn hold_memory(&self, bytes: usize) {
        self.dirty_bytes.set(self.dirty_bytes.get() + bytes);
    }

    pub fn release_memory(&self, bytes: usize) {
        self.dirty_bytes.set(self.dirty_bytes.get() - bytes);
    }

    /// Takes a fifth of the memory for tails, up to `most`, for other work.
    pub fn lend_memory(&self, most: usize) -> Loan<'_> {
        let bytes = most.min(self.dirty_limit() / 5);
        self.hold_memory(bytes);
        self.pace();
        Loan { from: self, bytes }
    }

    /// Whether both memory and the journal can take more appends.
    pub fn has_capacity(&self) -> bool {
        self.dirty_bytes.get() < self.dirty_limit() && !self.is_journal_full.get()
    }

    /// Whether an append can go ahead without overtaking one that waits for capacity.
    pub fn admits_newcomers(&self) -> bool {
        self.has_capacity() && self.blocked.borrow().is_empty()
    }

    /// Capacity is freed by work that is under way, and which calls `pace` when it completes.
    pub fn wait_for_capacity(&self, partition: Rc<dyn Participant>) {
        self.blocked_since.set(self.blocked_since.get().or(Some(io::now())));
        let mut blocked = self.blocked.borrow_mut();
        if !blocked.last().is_some_and(|last| Rc::ptr_eq(last, &partition)) {
            blocked.push(partition);
        }
    }

    /// Starts the maintenance that is due, and lets blocked appends go on if there is capacity.
    pub fn pace(&self) {
        let schedule = &mut *self.schedule.borrow_mut();
        self.is_journal_full.set(schedule.lag() >= schedule.limit());
        let (dirty, limit) = (self.dirty_bytes.get(), self.dirty_limit());
        let pressed = dirty > limit / 4 * 3;
        let at_a_time = match schedule.lag() > schedule.due_age() || dirty > limit / 8 * 7 {
            true => URGENT,
            false if pressed => GENTLE,
            false if schedule.oldest_needed < schedule.wanted_back => {
                GENTLE.max(schedule.unhurried())
            }
            false => schedule.unhurried(),
        };
        while schedule.running < at_a_time
            && let Some((partition, maintenance)) = schedule.next(pressed)
        {
            schedule.running += 1;
            partition.pin().due.set(Some(maintenance));
            partition.resume();
        }
        if let Some(since) = self.blocked_since.get().filter(|_| self.has_capacity()) {
            self.blocked_since.set(None);
            self.metrics.append_wait_seconds.record(Wait::Checkpoint, io::now() - since);
            self.blocked.take().into_iter().for_each(Participant::resume);
        }
    }

    /// Finds the partitions that have gone idle, reports the lag, and saves high watermarks.
    pub(super) fn sweep(&self, metrics: &JournalWriterMetrics) {
        let schedule = &mut *self.schedule.borrow_mut();
        schedule.idle = schedule.active.values().filter(|it| it.is_idle()).cloned().collect();
        let of_journal = (100 * schedule.lag() / schedule.limit()) as usize;
        let of_memory = 100 * self.dirty_bytes.get() / self.dirty_limit().max(1);
        metrics.checkpoint_lag_bytes.set((schedule.lag() * schedule.shape.file_bytes) as usize);
        metrics.checkpoint_lag_percent.set(of_journal.max(of_memory));
        schedule.active.values().for_each(|partition| partition.save_watermark());
    }

    pub(super) fn take_participants(&self) -> Vec<Rc<dyn Participant>> {
        let schedule = &mut *self.schedule.borrow_mut();
        (schedule.active, schedule.idle, schedule.pinned_bytes) = Default::default();
        let pinned = std::mem::take(&mut schedule.pins).into_values().map(|pin| pin.partition);
        pinned.chain(self.blocked.take()).collect()
    }
}

/// Memory that tails get back when this is dropped.
pub struct Loan<'a> {
    from: &'a Checkpointer,
    pub bytes: usize,
}

impl Drop for Loan<'_> {
    fn drop(&mut self) {
        self.from.release_memory(self.bytes);
    }
}
