//! What a queue does in the background until it ends.

use std::time::{Duration, Instant};

use futures_lite::future;

use super::calls::{Answer, Call, unexpected};
use super::dead_letters::DeadLetters;
use super::feeder::Feeder;
use super::loading::{Common, Loaded};
use super::running::now;
use crate::base::types::{Error, Result, Timestamp};
use crate::broker::group::share::Save;
use crate::runtime::io;

/// The longest sleep, and the time between unasked saves, of an active queue and of another.
const ACTIVE_TICK: Duration = Duration::from_secs(2);
const IDLE_TICK: Duration = Duration::from_secs(30);
/// A fetch that was woken may find its records elsewhere. After this long, the next is woken.
const WAKE_AGAIN: Duration = Duration::from_millis(2);

pub struct Tasks<'a> {
    pub common: &'a Common,
    pub loaded: Loaded,
}

impl Tasks<'_> {
    /// Returns when the queue has ended.
    pub async fn run(&self) {
        let (queue, calls) = (&*self.loaded.queue, &self.common.calls);
        let mut feeder = Feeder::new(queue, self.common.budget.part());
        let dead_letters = DeadLetters { queue, calls };
        let others = future::or(self.save_forever(), dead_letters.run());
        let outcome = future::or(self.drive(&mut feeder), others).await;
        queue.end();
        if let Some(error) = outcome.err().filter(|it| matches!(it, Error::Disk(_))) {
            tracing::warn!("the queue of {} will load again: {error}", queue.name);
        }
        feeder.close().await;
    }

    fn tick(&self) -> Duration {
        if self.loaded.queue.is_active() { ACTIVE_TICK } else { IDLE_TICK }
    }

    /// Opens records, runs the timers and wakes fetches, until the queue must be loaded again.
    async fn drive(&self, feeder: &mut Feeder<'_>) -> Result<()> {
        let (queue, mut routed) =
            (&*self.loaded.queue, self.common.calls.catalog.node.routed.subscribe());
        let mut is_rerouted = true;
        while queue.is_current() {
            if std::mem::take(&mut is_rerouted) || routed.has_changed().unwrap_or(false) {
                routed.mark_unchanged();
                let settings = self.common.settings_of(&queue.id.group);
                if settings.key_order != queue.state().settings.key_order {
                    break;
                }
                queue.state().settings = settings;
            }
            queue.state().on_time(now());
            let has_worked = feeder.step().await?;
            if queue.state().runs().totals().dying > 0 {
                queue.dying.notify_one();
            }
            queue.on_fed(!has_worked);
            let pause = if queue.wake_waiters() { WAKE_AGAIN } else { self.tick() };
            match has_worked {
                true => io::yield_now().await,
                false => {
                    let rerouted = async { is_rerouted = routed.changed().await.is_ok() };
                    future::or(self.sleep(feeder, io::now() + pause), rerouted).await
                }
            }
        }
        queue.wake_all_waiters();
        // If it only moves to another shard or gets other settings, its locks can go on.
        queue.confirm().wait().await
    }

    /// Waits until there may be something to do, and at most until `deadline`.
    async fn sleep(&self, feeder: &Feeder<'_>, deadline: Instant) {
        let (queue, now, next_read) = (&*self.loaded.queue, now(), feeder.next_read());
        let (lock, wait) = {
            let runs = &queue.state().open.runs;
            (runs.acquired().next().map(|it| it.1), runs.first_waiting().map(|it| it.1))
        };
        let at = |time: Timestamp| {
            now.instant + Duration::from_millis(time.since(now.wall).max(0) as u64).min(IDLE_TICK)
        };
        let times = [lock, wait.map(at), feeder.next_due().map(at), feeder.next_retry()];
        let end = || queue.partition.replica.end_for(queue.isolation());
        let grown = queue
            .partition
            .context
            .wait(|| !queue.is_current() || next_read.is_some_and(|next| next < end()));
        let woken = future::or(queue.changed.notified(), grown);
        io::timeout_at(times.into_iter().flatten().fold(deadline, Instant::min), woken).await;
    }

    /// Whatever is done during one save shares the next.
    async fn save_forever(&self) -> Result<()> {
        let queue = &*self.loaded.queue;
        let (mut saved, mut losses) = (None, self.loaded.losses);
        for sequence in 1.. {
            io::timeout_at(io::now() + self.tick(), queue.unsaved.notified()).await;
            let (waiting, buckets) =
                (queue.take_unconfirmed(), queue.state().open.runs.take_unsaved());
            let position = queue.state().position.clone();
            // A coordinator that has been replaced can still answer, but cannot write. So whatever
            // is to be confirmed takes a write.
            let writes =
                !waiting.is_empty() || !buckets.is_empty() || saved.as_ref() != Some(&position);
            let encoded =
                writes.then(|| postcard::to_allocvec(&position).expect("it is plain data"));
            let save = Save { token: self.loaded.token, sequence, position: encoded, buckets };
            let Answer::Saved(sharers) =
                self.common.calls.call(&Call::Save(queue.id.clone(), save)).await?
            else {
                return Err(unexpected());
            };
            if std::mem::replace(&mut queue.state().sharers, sharers) != sharers {
                queue.changed.notify_one();
            }
            waiting.into_iter().for_each(|it| drop(it.send(Ok(()))));
            losses.log(&position, &queue.name);
            saved = Some(position);
        }
        Ok(())
    }
}
