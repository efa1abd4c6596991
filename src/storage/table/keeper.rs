//! The tasks that keep an index for as long as its partition is here and is a table.

use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{join, join5};

use super::writer::Writer;
use super::{Caches, PartitionTable, Siblings, merge};
use crate::base::types::{Error, Offset, PartitionId, Result};
use crate::runtime::io;
use crate::storage::log::{Drafting, Partition};

/// A start reads the log from the last checkpoint on.
const CHECKPOINT_INTERVAL: Duration = Duration::from_secs(if cfg!(test) { 1 } else { 30 });
const AFTER_A_FAILURE: Duration = Duration::from_secs(1);
const ERASURE_CHECK: Duration = Duration::from_millis(500);
const MEMORY_CHECK: Duration = Duration::from_secs(1);
const READ_BYTES: usize = 256 << 10;

impl PartitionTable {
    pub fn start(
        id: PartitionId,
        partition: Rc<Partition>,
        caches: Rc<Caches>,
        siblings: Arc<dyn Siblings>,
    ) -> Rc<PartitionTable> {
        let (index, is_open, failure, chores, turn, saving) = Default::default();
        let table = Rc::new(PartitionTable {
            id,
            partition,
            caches,
            siblings,
            index,
            is_open,
            failure,
            chores,
            turn,
            saving,
        });
        io::spawn(table.clone().keep());
        table
    }

    pub(super) fn check_kept(&self) -> Result<()> {
        self.partition.check_in_service()?;
        self.partition.config().table.then_some(()).ok_or(Error::Closed)
    }

    /// Once it is over, it stays so for all the tasks of this opening.
    pub(super) fn goes_on(&self) -> bool {
        if self.check_kept().is_err() && self.is_open.replace(false) {
            self.chores.notify();
        }
        self.is_open.get()
    }

    async fn keep(self: Rc<Self>) {
        let partition = &self.partition;
        let is_here = || partition.check_in_service().is_ok();
        loop {
            partition
                .wait(|| !is_here() || (partition.config().table && !partition.is_arriving()))
                .await;
            if !is_here() {
                return;
            }
            let _files = Drafting::begin(partition);
            match self.load().await {
                Ok(index) => self.index.replace(index),
                Err(error) => {
                    self.fail(error).await;
                    continue;
                }
            };
            self.set_open(true);
            join5(
                self.follow(),
                self.checkpoint_forever(),
                self.merge_forever(),
                self.expire_forever(),
                join(self.release_tombstones_forever(), self.borrow_memory_forever()),
            )
            .await;
            self.set_open(false);
            self.index.take();
            if is_here() && !partition.config().table {
                self.report(self.remove_files_but(Default::default()).await).await;
            }
        }
    }

    async fn borrow_memory_forever(&self) {
        while self.goes_on() {
            self.partition.lend_to_tables(self.caches.fullness());
            self.pause(MEMORY_CHECK).await;
        }
    }

    fn set_open(&self, is_open: bool) {
        self.is_open.set(is_open);
        self.caches.tables.set(self.caches.tables.get().wrapping_add_signed(if is_open {
            1
        } else {
            -1
        }));
        self.partition.set_feeding(is_open);
        self.partition.nudge();
    }

    /// Waits, unless the table is closed first.
    pub(super) async fn pause(&self, time: Duration) {
        io::timeout_at(io::now() + time, self.chores.until(|| self.check_kept().is_err())).await;
    }

    /// Tells readers why the index is behind, until it is tried again.
    async fn fail(&self, error: Error) {
        self.failure.replace(Some(error));
        self.partition.nudge();
        io::timeout_at(
            io::now() + AFTER_A_FAILURE,
            self.partition.wait(|| self.check_kept().is_err()),
        )
        .await;
        self.failure.take();
    }

    async fn report(&self, outcome: Result<()>) {
        if let Err(error) = outcome
            && self.check_kept().is_ok()
        {
            tracing::warn!("a table's index cannot be written for now: {error}");
            self.fail(error).await;
        }
    }

    /// Starts the index afresh. Readers that see it have another life try again.
    pub(super) fn on_bad_run(&self, error: Error) -> Error {
        let index = &mut *self.index.borrow_mut();
        let path = match &error {
            Error::Damaged { path, .. } => path,
            Error::Disk(error)
                if error.is_unreadable() || error.kind() == std::io::ErrorKind::NotFound =>
            {
                error.path()
            }
            _ => return error,
        };
        if index.layers.runs.iter().chain(&index.obsolete).any(|run| run.path == path)
            && index.stored > Offset(0)
        {
            tracing::warn!("a table's index is built again, as {} cannot be read", path.display());
            index.cut(Offset(0));
            self.partition.nudge();
        }
        error
    }

    /// Reads from the log what the feed does not have.
    async fn follow(&self) {
        let partition = &self.partition;
        while self.goes_on() {
            let before = self.index.borrow().next;
            let is_at_end = self.absorb();
            let (life, next) = (self.index.borrow().life, self.index.borrow().next);
            let is_behind = || self.index.borrow().next < partition.stored().end && self.has_room();
            if next != before {
                partition.nudge();
                io::yield_now().await;
            } else if is_at_end || !is_behind() {
                let is_rewritten = || self.index.borrow().rewrites != partition.rewrites();
                let can_freeze = || !self.has_room() && self.index.borrow().layers.frozen.is_none();
                partition
                    .wait(|| !self.goes_on() || is_behind() || is_rewritten() || can_freeze())
                    .await;
            } else {
                let read = partition.read_durable(next, READ_BYTES).await;
                self.absorb();
                match read {
                    _ if (self.index.borrow().life, self.index.borrow().next) != (life, next) => {}
                    Ok(fetched) => {
                        let index = &mut *self.index.borrow_mut();
                        fetched.batches().for_each(|it| index.add(&it, &self.caches.values))
                    }
                    Err(error) => self.fail(error).await,
                }
                partition.nudge();
                self.chores.notify();
                io::yield_now().await;
            }
        }
    }

    async fn checkpoint_forever(&self) {
        let mut due = io::now() + CHECKPOINT_INTERVAL;
        while self.goes_on() {
            let has_work = || {
                let index = self.index.borrow();
                !self.is_open.get() || index.layers.frozen.is_some() || index.is_changed
            };
            if io::timeout_at(due, self.chores.until(has_work)).await.is_none() {
                let index = &mut *self.index.borrow_mut();
                if index.next > index.stored && index.layers.frozen.is_none() {
                    index.freeze();
                }
                due = io::now() + CHECKPOINT_INTERVAL;
            }
            if self.goes_on() {
                self.report(self.checkpoint().await).await;
            }
        }
    }

    /// Writes the frozen entries as a run once they are committed, and saves the manifest.
    async fn checkpoint(&self) -> Result<()> {
        let (life, start, frozen) = {
            let index = self.index.borrow();
            (index.life, index.stored, index.layers.frozen.clone())
        };
        if let Some((frozen, end)) = frozen {
            let is_current = || self.index.borrow().life == life;
            self.partition
                .wait(|| !self.goes_on() || !is_current() || self.partition.bounds().end >= end)
                .await;
            let fill = async |writer: &mut Writer| {
                frozen.sort().await;
                let first = frozen.key_after(None);
                for key in std::iter::successors(first, |key| frozen.key_after(Some(key))) {
                    for version in frozen.versions(&key) {
                        if writer.add(&key, version) {
                            writer.flush().await?;
                        }
                    }
                }
                Ok(())
            };
            let run = Writer::write(self, start..end, fill).await?;
            let index = &mut *self.index.borrow_mut();
            index.reconcile(self.partition.rewrites());
            if index.life == life && self.is_open.get() {
                index.layers.runs =
                    [run].into_iter().chain(index.layers.runs.iter().cloned()).collect();
                (index.layers.frozen, index.stored, index.is_changed) = (None, end, true);
            } else {
                index.obsolete.push(run);
            }
            self.partition.nudge();
            self.chores.notify();
        }
        self.save().await
    }

    async fn merge_forever(&self) {
        // When the entries of the records that the log has removed are to go.
        let mut erasure = None;
        while self.goes_on() {
            let has_work =
                || !self.is_open.get() || merge::due(&self.index.borrow().layers.runs) > 0;
            io::timeout_at(io::now() + ERASURE_CHECK, self.chores.until(has_work)).await;
            let delay = self.partition.config().delete_delay.min(Duration::from_secs(86_400));
            erasure = self.has_residue().then(|| erasure.unwrap_or(io::now() + delay / 3));
            let erases = erasure.is_some_and(|due| io::now() >= due) && self.store_removed();
            if !self.goes_on() || !(erases || has_work() || self.has_unread_obsolete()) {
                continue;
            }
            erasure.take_if(|_| erases);
            if let Err(error) = self.merge(erases).await.and(self.save().await)
                && self.goes_on()
            {
                tracing::warn!("a table's index stays in many files for now: {error}");
                self.pause(30 * AFTER_A_FAILURE).await;
            }
        }
    }

    fn has_unread_obsolete(&self) -> bool {
        self.index.borrow().obsolete.iter().any(|run| Rc::strong_count(run) == 1)
    }
}
