//! One shard's partitions on one drive, and the group commit that they share.
//!
//! All that is staged during one journal write goes out in the next, with no timer. A failed write
//! leaves the drive's contents unknown, so it fails the whole lane; reads go on.

use std::cell::{Cell, OnceCell, RefCell};
use std::collections::VecDeque;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use slab::Slab;
use tokio::sync::{Semaphore, SemaphorePermit};

use super::checkpoint::Schedule;
use super::sharing::Sharing;
use super::{Partition, Store};
use crate::base::metrics::LaneMetrics;
use crate::base::types::{Error, Result};
use crate::runtime::io::{self, Signal};
use crate::storage::journal::{Journal, Shape};
use crate::storage::volume::Volume;

pub struct Lane {
    pub volume: Arc<Volume>,
    pub(super) store: Rc<Store>,
    pub(super) metrics: Arc<LaneMetrics>,
    pub(super) schedule: RefCell<Schedule>,
    /// The memory held by tails that cannot be freed yet.
    pub(super) dirty_bytes: Cell<usize>,
    pub(super) journal_full: Cell<bool>,
    pub(super) sharing: Sharing,
    /// Partitions with appends that wait for memory or for the journal, in order of arrival.
    pub(super) blocked: RefCell<Vec<Rc<Partition>>>,
    offered: RefCell<VecDeque<Rc<Partition>>>,
    /// Whether the next frame is written even if it is empty.
    frame_requested: Cell<bool>,
    /// Whether the last frame has entries. Rot in it could not be told from a torn write.
    unsealed: Cell<bool>,
    /// Each drive has its own, so that one that stalls holds up no other.
    writes: Semaphore,
    /// When each write in flight began.
    began: RefCell<Slab<Instant>>,
    work: Signal,
    /// The frames that are durable.
    frames: Cell<u64>,
    failure: OnceCell<Error>,
}

impl Lane {
    /// A lane without a journal is on a drive that is offline.
    pub fn start(
        volume: Arc<Volume>,
        store: Rc<Store>,
        journal: Option<Journal>,
        shape: Shape,
    ) -> Rc<Lane> {
        let lane = Rc::new(Lane {
            failure: volume.check_online().err().map_or_else(OnceCell::new, OnceCell::from),
            writes: Semaphore::new(store.limits.writes_per_drive()),
            sharing: Sharing::new(store.limits.queue_depth),
            metrics: volume.add_lane(),
            volume,
            store,
            schedule: RefCell::new(Schedule::new(shape)),
            dirty_bytes: Cell::new(0),
            journal_full: Cell::new(false),
            blocked: RefCell::default(),
            offered: RefCell::default(),
            frame_requested: Cell::new(false),
            unsealed: Cell::new(false),
            began: RefCell::default(),
            work: Signal::default(),
            frames: Cell::new(0),
        });
        if let Some(journal) = journal {
            let deletions = lane.volume.watch_deletions(lane.store.limits.delete_delay);
            io::spawn(lane.clone().erase_forever(journal.eraser(), deletions));
            io::spawn(lane.clone().commit_forever(journal));
            io::spawn(lane.clone().sweep());
        }
        lane
    }

    async fn commit_forever(self: Rc<Self>, mut journal: Journal) {
        let mut included = Vec::new();
        let Err(error): Result<std::convert::Infallible> = async {
            loop {
                if self.offered.borrow().is_empty() {
                    self.work
                        .until(|| !self.offered.borrow().is_empty() || self.frame_requested.get())
                        .await;
                    io::settle().await;
                }
                let (_timed, began) = (self.time(), io::now());
                let mut frame = journal.begin().await?;
                self.check()?;
                while !frame.is_full() {
                    let Some(partition) = self.offered.borrow_mut().pop_front() else { break };
                    let mark = partition.contribute(&mut frame);
                    included.push((partition, mark));
                }
                if !self.frame_requested.take() && frame.is_empty() {
                    included.clear();
                    continue;
                }
                let (generation, position) = (frame.generation(), journal.position());
                let oldest_needed = self.schedule.borrow_mut().on_frame(generation, position);
                self.unsealed.set(!frame.is_empty());
                self.sharing.on_commit_began();
                journal.write(frame, oldest_needed).await?;
                self.check()?;
                self.frames.set(self.frames.get() + 1);
                self.metrics.journal_write.record(io::now() - began);
                let durable =
                    included.drain(..).filter_map(|(it, mark)| Some(it.on_journaled(mark?)));
                self.sharing.on_committed(durable.sum());
                self.pace();
            }
        }
        .await;
        let error = self.fail(error);
        included.iter().for_each(|(partition, _)| partition.fail(error));
    }

    pub(super) fn offer(&self, partition: Rc<Partition>) {
        self.offered.borrow_mut().push_back(partition);
        self.work.notify();
    }

    pub(super) fn request_frame(&self) {
        self.frame_requested.set(true);
        self.work.notify();
    }

    /// Waits until one more frame is durable.
    pub(super) async fn write_another_frame(&self) -> Result<()> {
        let before = self.frames.get();
        self.request_frame();
        while self.frames.get() == before {
            io::sleep(Duration::from_millis(5)).await;
            self.check()?;
        }
        Ok(())
    }

    /// Puts an empty frame after the last entries, which proves to replay that they were durable.
    pub(super) fn seal(&self) {
        if self.unsealed.get() {
            self.request_frame();
        }
    }

    pub(super) async fn write_slot(&self) -> (SemaphorePermit<'_>, Timed<'_>) {
        (self.writes.acquire().await.expect("the semaphore stays open"), self.time())
    }

    pub(super) fn dirty_limit(&self) -> usize {
        self.store.left_by_tables(self.store.limits.dirty_bytes)
    }

    pub(super) fn hold(&self, bytes: usize) {
        self.dirty_bytes.set(self.dirty_bytes.get() + bytes);
    }

    pub(super) fn release(&self, bytes: usize) {
        self.dirty_bytes.set(self.dirty_bytes.get() - bytes);
    }

    pub(super) fn has_room(&self) -> bool {
        self.dirty_bytes.get() < self.dirty_limit() && !self.journal_full.get()
    }

    /// Whether an append can go ahead without overtaking one that waits for room.
    pub(super) fn admits_newcomers(&self) -> bool {
        self.has_room() && self.blocked.borrow().is_empty() && self.failure.get().is_none()
    }

    /// Room is made by work that is under way, and which calls `pace` when it completes.
    pub(super) fn wait_for_room(&self, partition: Rc<Partition>) {
        let mut blocked = self.blocked.borrow_mut();
        if !blocked.last().is_some_and(|last| Rc::ptr_eq(last, &partition)) {
            blocked.push(partition);
        }
    }

    /// The error that stopped the lane, if one has.
    pub fn check(&self) -> Result<()> {
        self.failure.get().map_or(Ok(()), |error| Err(error.clone()))
    }

    /// As [`Lane::check`], and also an error while a write is past its deadline.
    pub fn check_prompt(&self) -> Result<()> {
        let longest = self.began.borrow().iter().map(|(_, began)| io::now() - *began).max();
        match longest.filter(|longest| *longest > self.store.limits.stall_deadline) {
            Some(longest) => Err(Error::Stalled { dir: self.volume.path.clone(), waited: longest }),
            None => self.check(),
        }
    }

    /// Counts a write as in flight while the result lives.
    pub(super) fn time(&self) -> Timed<'_> {
        Timed(self, self.began.borrow_mut().insert(io::now()))
    }

    /// Passes on the result of a step that writes, and fails the lane if it is an error.
    pub(super) fn guard<T>(&self, result: Result<T>) -> Result<T> {
        result.map_err(|error| self.fail(error).clone())
    }

    fn fail(&self, error: Error) -> &Error {
        let first = self.failure.get().is_none();
        let error = self.failure.get_or_init(|| error);
        if first {
            tracing::error!(
                "{error}; appends to {} fail until a restart",
                self.volume.path.display()
            );
            self.volume.fail(error);
            self.take_partitions().iter().for_each(|partition| partition.fail(error));
        }
        error
    }

    /// Lets go of every partition. They refer to the lane, so neither is freed without this.
    pub fn take_partitions(&self) -> Vec<Rc<Partition>> {
        let mut partitions = self.schedule.borrow_mut().take_partitions();
        partitions.extend(self.offered.take());
        partitions.extend(self.blocked.take());
        partitions
    }
}

pub(super) struct Timed<'a>(&'a Lane, usize);

impl Drop for Timed<'_> {
    fn drop(&mut self) {
        self.0.began.borrow_mut().remove(self.1);
    }
}
