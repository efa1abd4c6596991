//! Group commit for one shard's partitions on one drive.
//!
//! All that is staged during one journal write goes out in the next. A failed write
//! leaves the drive's contents unknown, so the writer then takes no more appends. Reads go on.

use std::cell::{Cell, OnceCell, RefCell};
use std::collections::VecDeque;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use slab::Slab;
use tokio::sync::{Semaphore, SemaphorePermit};

use super::bypass::Bypass;
use super::checkpoint::{Checkpointer, Participant};
use super::erasure::erase_forever;
use super::io_scheduler::IoScheduler;
use super::linger::Linger;
use crate::base::metrics::{JournalWriterMetrics, Metrics, Wait};
use crate::base::types::{Error, Result};
use crate::runtime::io::{self, Signal};
use crate::storage::journal::{Journal, Shape};
use crate::storage::log::limits::Limits;
use crate::storage::volume::Volume;

pub struct JournalWriter {
    pub volume: Arc<Volume>,
    pub checkpointer: Checkpointer,
    pub scheduler: IoScheduler,
    pub bypass: Bypass,
    pub linger: Linger,
    metrics: Arc<JournalWriterMetrics>,
    shard_metrics: Arc<Metrics>,

    /// Each with the time of its offer.
    offered: RefCell<VecDeque<(Rc<dyn Participant>, Instant)>>,
    /// Whether the next frame is written even if it is empty.
    frame_requested: Cell<bool>,
    /// Whether the last frame has entries. Corruption in it could not be told from a torn write.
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

impl JournalWriter {
    /// A writer without a journal is on a drive that is offline.
    pub fn start(
        volume: Arc<Volume>,
        limits: &Rc<Limits>,
        shard_metrics: Arc<Metrics>,
        journal: Option<Journal>,
        shape: Shape,
    ) -> Rc<JournalWriter> {
        let writer = Rc::new(JournalWriter {
            failure: volume.check_online().err().map_or_else(OnceCell::new, OnceCell::from),
            writes: Semaphore::new(limits.writes_per_drive()),
            scheduler: IoScheduler::new(limits.queue_depth),
            checkpointer: Checkpointer::new(limits.clone(), shape, shard_metrics.clone()),
            bypass: Bypass::new(limits.bypass_bytes),
            linger: Linger::default(),
            shard_metrics,
            metrics: volume.add_journal(),
            volume,

            offered: RefCell::default(),
            frame_requested: Cell::new(false),
            unsealed: Cell::new(false),
            began: RefCell::default(),
            work: Signal::default(),
            frames: Cell::new(0),
        });
        if let Some(journal) = journal {
            let deletions = writer.volume.watch_deletions(limits.delete_delay);
            io::spawn(erase_forever(writer.clone(), journal.eraser(), deletions));
            io::spawn(writer.clone().commit_forever(journal));
            io::spawn(writer.clone().sweep_forever());
        }
        writer
    }

    async fn sweep_forever(self: Rc<Self>) {
        loop {
            io::sleep(Duration::from_secs(1)).await;
            self.checkpointer.sweep(&self.metrics);
            self.bypass.age();
            self.seal();
            self.checkpointer.pace();
        }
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
                let first_offer = self.offered.borrow().front().map_or(began, |(_, time)| *time);
                while !frame.is_full() {
                    let Some((partition, _)) = self.offered.borrow_mut().pop_front() else { break };
                    let mark = partition.contribute(&mut frame);
                    included.push((partition, mark));
                }
                if !self.frame_requested.take() && frame.is_empty() {
                    included.clear();
                    continue;
                }
                let (generation, position) = (frame.generation(), journal.position());
                let oldest_needed = self.checkpointer.on_frame(generation, position);
                self.unsealed.set(!frame.is_empty());
                self.scheduler.on_commit_began();
                self.linger.on_frame();
                let (len, idle_before) = (frame.len(), io::idle_time());
                journal.write(frame, oldest_needed).await?;
                self.check()?;
                self.frames.set(self.frames.get() + 1);
                let took = io::now() - began;
                self.metrics.journal_write.record(took);
                self.bypass.on_write(len, took, io::idle_time() - idle_before);
                if !included.is_empty() {
                    let waits = &self.shard_metrics.append_wait_seconds;
                    waits.record(Wait::Journal, io::now() - first_offer);
                }
                let durable =
                    included.drain(..).filter_map(|(it, mark)| Some(it.on_durable(mark?)));
                self.scheduler.on_committed(durable.sum());
                self.checkpointer.pace();
                self.linger.wait(len, took).await;
            }
        }
        .await;
        let error = self.fail(error);
        included.into_iter().for_each(|(partition, _)| partition.fail(error));
    }

    /// Has the next frame ask the partition for its entries.
    pub fn offer(&self, partition: Rc<dyn Participant>) {
        self.offered.borrow_mut().push_back((partition, io::now()));
        self.work.notify();
    }

    pub fn request_frame(&self) {
        self.frame_requested.set(true);
        self.work.notify();
    }

    /// Waits until one more frame is durable.
    pub async fn write_another_frame(&self) -> Result<()> {
        let before = self.frames.get();
        self.request_frame();
        while self.frames.get() == before {
            io::sleep(Duration::from_millis(5)).await;
            self.check()?;
        }
        Ok(())
    }

    /// Puts an empty frame after the last entries, which proves to replay that they were durable.
    fn seal(&self) {
        if self.unsealed.get() {
            self.request_frame();
        }
    }

    pub async fn write_slot(&self) -> (SemaphorePermit<'_>, Timed<'_>) {
        (self.writes.acquire().await.expect("the semaphore stays open"), self.time())
    }

    /// The error that stopped the writer, if one has.
    pub fn check(&self) -> Result<()> {
        self.failure.get().map_or(Ok(()), |error| Err(error.clone()))
    }

    /// As [`JournalWriter::check`], and also an error while a write is past the `deadline`.
    #[cfg(feature = "broker")]
    pub fn check_prompt(&self, deadline: Duration) -> Result<()> {
        let longest = self.began.borrow().iter().map(|(_, began)| io::now() - *began).max();
        match longest.filter(|longest| *longest > deadline) {
            Some(longest) => Err(Error::Stalled { dir: self.volume.path.clone(), waited: longest }),
            None => self.check(),
        }
    }

    /// Counts a write as in flight while the result lives.
    fn time(&self) -> Timed<'_> {
        Timed(self, self.began.borrow_mut().insert(io::now()))
    }

    /// Passes on the result of a step that writes, and fails the writer if it is an error.
    pub fn guard<T>(&self, result: Result<T>) -> Result<T> {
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
            self.take_participants().into_iter().for_each(|partition| partition.fail(error));
        }
        error
    }

    /// Lets go of every partition. They refer to the writer, so neither is freed without this.
    pub fn take_participants(&self) -> Vec<Rc<dyn Participant>> {
        let mut partitions = self.checkpointer.take_participants();
        partitions.extend(self.offered.take().into_iter().map(|(partition, _)| partition));
        partitions
    }
}

pub struct Timed<'a>(&'a JournalWriter, usize);

impl Drop for Timed<'_> {
    fn drop(&mut self) {
        self.0.began.borrow_mut().remove(self.1);
    }
}
