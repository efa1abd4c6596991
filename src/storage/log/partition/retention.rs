//! Applying a topic's retention to a partition.
//!
//! A delayed record ages from the time when it is due. A log that has had such records is
//! therefore read before its start moves, and the start stays at the first that is too young.

use std::rc::Rc;
use std::time::Duration;

use super::Partition;
use super::queue::OwnChange;
use crate::base::types::{Offset, Result, TopicConfig};
use crate::runtime::io::{self, BLOCK};
use crate::storage::log::read::Reach;
use crate::storage::log::segment::STEP;

impl Partition {
    /// Seals an old active segment and drops what retention no longer keeps, if either is due.
    pub async fn expire(self: &Rc<Self>) -> Result<()> {
        let is_due = || self.is_due_to_roll() || self.retained_from().is_some();
        if !(self.context.is_in_service() && is_due() && self.queue.claim(OwnChange::Retention)) {
            return Ok(());
        }
        if !self.segments.state().has_delays {
            return self.expire_up_to(self.segments.staged_end()).await;
        }
        // The search can outlast the caller's time-out.
        let it = self.clone();
        io::spawn(async move {
            let mut cleared = it.bounds().start;
            let searched = it.pass_old_records(&mut cleared).await;
            let expired = it.expire_up_to(cleared).await;
            if let (Err(error), true) = (searched.and(expired), it.context.is_in_service()) {
                tracing::warn!("old records stay for now: {error}");
            }
        });
        Ok(())
    }

    async fn expire_up_to(self: &Rc<Self>, limit: Offset) -> Result<()> {
        let expire = async move |it: Rc<Partition>| {
            it.queue.release(OwnChange::Retention);
            if it.is_due_to_roll() {
                it.writer.seal().await?;
            }
            it.trim_now(it.retained_from().unwrap_or_default().min(limit)).await
        };
        self.request(expire).await
    }

    /// Moves `cleared` past the expired batches that no delayed record keeps.
    async fn pass_old_records(&self, cleared: &mut Offset) -> Result<()> {
        let (config, now) = (self.config(), io::wall_time());
        let by_size = TopicConfig { retention_ms: -1, ..TopicConfig::clone(&config) };
        *cleared = self.segments.state().retained_from(&by_size, now).unwrap_or(*cleared);
        let end = self.retained_from().unwrap_or_default();
        while *cleared < end && self.context.is_in_service() {
            let from = self.bounds().start.max(*cleared);
            let fetched = self.reader.read_within(Reach::Committed, from, STEP).await?;
            for batch in fetched.batches() {
                let due = batch.latest_due().unwrap_or_default();
                if due.is_some_and(|due| now.since(due) <= config.retention_ms) {
                    return Ok(());
                }
                *cleared = batch.header.next_offset();
            }
            if fetched.len == 0 {
                break;
            }
            io::yield_now().await;
        }
        Ok(())
    }

    fn retained_from(&self) -> Option<Offset> {
        let start = self.replica.expired_until()?.min(self.replica.removable());
        (start > self.bounds().start).then_some(start)
    }

    /// On a full drive, an active segment is sealed early so that it can be compacted. A table's
    /// may hold only a few tombstones, which free much more.
    fn is_due_to_roll(&self) -> bool {
        let (state, config) = (self.segments.state(), self.context.config());
        let is_quiet = self.writer.since_last_append() >= Duration::from_secs(1);
        let least = if config.table && is_quiet { 1 } else { 4 * BLOCK as u64 };
        let is_worth_it = config.compact && state.active.end.0 >= least;
        state.is_due_to_roll(&config, io::wall_time())
            || (is_worth_it && self.context.volume().check_space(false).is_err())
    }
}
