//! Whether a table's index is open, and why it cannot follow the log if it is failing.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::Duration;

use crate::base::types::{Error, LeaderEpoch, Refusal, Result};
use crate::runtime::io::{self, Signal};
use crate::storage::log::Partition;

const RETRY_DELAY: Duration = Duration::from_secs(1);

pub(super) struct Lifecycle {
    partition: Rc<Partition>,
    /// Whether the index has been loaded, and its background tasks are running.
    is_open: Cell<bool>,
    /// Readers get this error until the step that failed is retried.
    failure: RefCell<Option<Error>>,
    work: Signal,
}

impl Lifecycle {
    pub fn new(partition: Rc<Partition>) -> Lifecycle {
        let (is_open, failure, work) = Default::default();
        Lifecycle { partition, is_open, failure, work }
    }

    pub fn is_open(&self) -> bool {
        self.is_open.get()
    }

    pub fn set_open(&self, is_open: bool) {
        self.is_open.set(is_open);
        self.partition.feed.set_enabled(is_open);
        self.partition.context.notify();
    }

    /// Fails if the partition has left this shard, or its topic is not a table.
    pub fn check_table(&self) -> Result<()> {
        self.partition.context.check_in_service()?;
        self.partition.config().table.then_some(()).ok_or(Error::Closed)
    }

    /// Once this is false for one background task, it is false for all until the index reopens.
    pub fn keep_running(&self) -> bool {
        if self.check_table().is_err() && self.is_open.replace(false) {
            self.notify_tasks();
        }
        self.is_open()
    }

    pub fn notify_tasks(&self) {
        self.work.notify();
    }

    /// Waits until a background task `has_work`, or the index closes.
    pub async fn until_work(&self, has_work: impl Fn() -> bool) {
        self.work.until(|| !self.is_open() || has_work()).await
    }

    /// Sleeps, and returns early if the table is closed.
    pub async fn pause(&self, time: Duration) {
        io::timeout_at(io::now() + time, self.work.until(|| self.check_table().is_err())).await;
    }

    /// Fails waiting readers with `error`, and returns when it is time to retry.
    pub async fn fail(&self, error: Error) {
        self.failure.replace(Some(error));
        self.partition.context.notify();
        let closed = self.partition.context.wait(|| self.check_table().is_err());
        io::timeout_at(io::now() + RETRY_DELAY, closed).await;
        self.failure.take();
    }

    /// Reports a failed write of the index's files, unless the table has closed.
    pub async fn on_write(&self, outcome: Result<()>) {
        if let Err(error) = outcome
            && self.check_table().is_ok()
        {
            tracing::warn!("a table's index cannot be written for now: {error}");
            self.fail(error).await;
        }
    }

    /// Waits until the index is open, this node knows all that is committed, and `is_ready`.
    /// Returns the epoch in which this node leads.
    pub async fn until_ready(&self, is_ready: impl Fn() -> bool) -> Result<LeaderEpoch> {
        let check = || {
            self.partition.context.check_in_service()?;
            if !self.partition.config().table {
                return Err(Refusal::Invalid.because("the topic is no table any more").into());
            }
            let epoch = self.partition.replica.leader_epoch().ok_or_else(Error::not_leader)?;
            let is_known = self.is_open.get() && self.partition.replica.check_end_known().is_ok();
            match is_known && is_ready() {
                true => Ok(Some(epoch)),
                false => self.failure.borrow().clone().map_or(Ok(None), Err),
            }
        };
        let mut outcome = Ok(None);
        self.partition
            .context
            .wait(|| {
                outcome = check();
                !matches!(outcome, Ok(None))
            })
            .await;
        outcome.map(|epoch| epoch.expect("it was waited for"))
    }
}
