//! Deciding which partitions to write out, and when, so that memory and the journal stay bounded.
//!
//! A partition pins the journal file that holds its latest state. A checkpoint writes its pending
//! blocks and journals a new state, which moves the pin. Checkpoints are as late as the bounds
//! allow, because that makes their writes long, and they take the oldest pin first.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use super::partition::{Inner, Partition};
use super::store::IDLE;
use super::{Lane, block_start};
use crate::runtime::io::{self, BLOCK};
use crate::storage::journal::{Generation, Shape};

/// The journal grows by this much for each partition that is being written.
const JOURNAL_PER_PARTITION: u64 = 512 << 10;
/// How many partitions are maintained at a time: usually, and when appends are about to wait.
const GENTLE: usize = 8;
const URGENT: usize = 48;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Maintenance {
    /// Writes the whole blocks. Appends go on meanwhile.
    Checkpoint,
    /// Writes everything and frees the tail.
    Rest,
}

struct Pin {
    partition: Rc<Partition>,
    generation: Generation,
    /// What it takes of the journal to write the state again.
    bytes: usize,
}

pub(super) struct Schedule {
    shape: Shape,
    /// By the order in which the states were journaled.
    pins: BTreeMap<u64, Pin>,
    /// The pinned partitions that hold memory, under the same keys.
    awake: BTreeMap<u64, Rc<Partition>>,
    next_key: u64,
    pinned_bytes: usize,
    idle: Vec<Rc<Partition>>,
    running: usize,
    current: Generation,
    /// How far the current file is written.
    position: u64,
    oldest_needed: Generation,
    /// The files before this one are wanted back, to be erased.
    wanted_back: Generation,
}

impl Schedule {
    pub fn new(shape: Shape) -> Schedule {
        Schedule {
            shape,
            pins: BTreeMap::new(),
            awake: BTreeMap::new(),
            next_key: 0,
            pinned_bytes: 0,
            idle: Vec::new(),
            running: 0,
            current: Generation(0),
            position: 0,
            oldest_needed: Generation(0),
            wanted_back: Generation(0),
        }
    }

    /// Notes where a frame goes, and returns the oldest file that is needed once it is durable.
    pub fn on_frame(&mut self, current: Generation, position: u64) -> Generation {
        (self.current, self.position) = (current, position);
        self.oldest_needed = self.pins.values().next().map_or(current, |pin| pin.generation);
        self.oldest_needed
    }

    /// Makes the checkpoints due that free every file but the current one.
    pub fn give_up_earlier_files(&mut self) {
        self.wanted_back = self.current;
    }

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
        let wanted = self.awake.len() as u64 * JOURNAL_PER_PARTITION / self.shape.file_bytes;
        wanted.min(self.limit() * 3 / 4 - 1).max(self.least_files() / 2)
    }

    /// How many checkpoints run at a time when they have just fallen due. A commit waits behind
    /// their writes, so they start one by one, and quicken as the journal moves on.
    fn unhurried(&self) -> usize {
        let (written, whole) = (self.position.min(self.shape.file_bytes), self.shape.file_bytes);
        1 + (2 * GENTLE as u64 * written / whole) as usize
    }

    fn is_full(&self) -> bool {
        self.current.0 - self.oldest_needed.0 >= self.limit()
    }

    /// The next partition to maintain, if any is due. `pressed` means that memory is short.
    fn next(&mut self, pressed: bool) -> Option<(Rc<Partition>, Maintenance)> {
        let free = |partition: &&Rc<Partition>| partition.inner.borrow().maintenance.is_none();
        if pressed && let Some(partition) = self.awake.values().find(free) {
            let inner = partition.inner.borrow();
            // With no whole block to write, only resting frees its memory.
            let spent = block_start(inner.end()) <= inner.flusher.flushed;
            let maintenance = if spent { Maintenance::Rest } else { Maintenance::Checkpoint };
            return Some((partition.clone(), maintenance));
        }
        let due = |pin: &&Pin| {
            self.current.0 - pin.generation.0 >= self.due_age() || pin.generation < self.wanted_back
        };
        if let Some(partition) = self.pins.values().take_while(due).map(|p| &p.partition).find(free)
        {
            return Some((partition.clone(), Maintenance::Checkpoint));
        }
        let idle = std::iter::from_fn(|| self.idle.pop()).find(|p| free(&p) && is_idle(p))?;
        Some((idle, Maintenance::Rest))
    }

    pub fn take_partitions(&mut self) -> Vec<Rc<Partition>> {
        (self.awake, self.idle, self.pinned_bytes) = Default::default();
        std::mem::take(&mut self.pins).into_values().map(|pin| pin.partition).collect()
    }
}

fn is_idle(partition: &Partition) -> bool {
    let inner = partition.inner.borrow();
    inner.tail.is_some() && io::now() - inner.last_append >= IDLE
}

impl Lane {
    /// Notes that the partition's latest state, of `bytes`, is in the file `generation`.
    pub(super) fn pin(
        &self,
        partition: &Rc<Partition>,
        inner: &mut Inner,
        generation: Generation,
        bytes: usize,
    ) {
        self.unpin(inner);
        let schedule = &mut *self.schedule.borrow_mut();
        // The few states of a gentle round are padded to a block.
        let bytes = bytes + BLOCK / GENTLE;
        let key = schedule.next_key;
        schedule.next_key += 1;
        inner.pin = Some(key);
        schedule.pinned_bytes += bytes;
        schedule.pins.insert(key, Pin { partition: partition.clone(), generation, bytes });
        if inner.tail.is_some() {
            schedule.awake.insert(key, partition.clone());
        }
    }

    fn unpin(&self, inner: &mut Inner) {
        let schedule = &mut *self.schedule.borrow_mut();
        if let Some(key) = inner.pin.take() {
            schedule.pinned_bytes -= schedule.pins.remove(&key).map_or(0, |pin| pin.bytes);
            schedule.awake.remove(&key);
        }
    }

    /// Forgets a partition that has left. An empty frame then tells the journal which files are
    /// no longer needed, since no state will.
    pub(super) fn let_go(&self, inner: &mut Inner) {
        self.unpin(inner);
        self.schedule.borrow_mut().running -= inner.maintenance.take().iter().count();
        self.request_frame();
    }

    /// Starts the maintenance that is due, and lets blocked appends go on if there is room.
    pub(super) fn pace(&self) {
        let schedule = &mut *self.schedule.borrow_mut();
        self.journal_full.set(schedule.is_full());
        let (dirty, limit) = (self.dirty_bytes.get(), self.dirty_limit());
        let behind = schedule.current.0 - schedule.oldest_needed.0 > schedule.due_age();
        let pressed = dirty > limit / 4 * 3;
        let at_a_time = match behind || dirty > limit / 8 * 7 {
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
            let inner = &mut *partition.inner.borrow_mut();
            inner.maintenance = Some(maintenance);
            partition.drive(inner);
        }
        if self.has_room() {
            self.blocked.take().iter().for_each(|p| p.drive(&mut p.inner.borrow_mut()));
        }
    }

    pub(super) fn on_maintained(&self) {
        self.schedule.borrow_mut().running -= 1;
        self.pace();
    }

    fn report_lag(&self, schedule: &Schedule) {
        let files = schedule.current.0 - schedule.oldest_needed.0;
        let of_journal = (100 * files / schedule.limit()) as usize;
        let of_memory = 100 * self.dirty_bytes.get() / self.dirty_limit().max(1);
        self.metrics.checkpoint_lag_bytes.set((files * schedule.shape.file_bytes) as usize);
        self.metrics.checkpoint_lag_percent.set(of_journal.max(of_memory));
    }

    /// Saves watermarks, and looks for partitions, and a journal, that have gone idle.
    pub(super) async fn sweep(self: Rc<Self>) {
        loop {
            io::sleep(Duration::from_secs(1)).await;
            {
                let schedule = &mut *self.schedule.borrow_mut();
                schedule.idle = schedule.awake.values().filter(|p| is_idle(p)).cloned().collect();
                self.report_lag(schedule);
                schedule.awake.values().for_each(Partition::save_watermark);
            }
            self.seal();
            self.pace();
        }
    }
}
