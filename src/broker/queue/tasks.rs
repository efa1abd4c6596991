//! Loading a queue, and what it does in the background until it ends.

use std::rc::Rc;
use std::time::{Duration, Instant};

use futures_lite::future;

use super::dead_letters::DeadLetters;
use super::feeder::Feeder;
use super::link::{Answer, Call, Link, QueueId, unexpected};
use super::losses::Losses;
use super::position::{Owner, Position};
use super::running::{Queue, isolation, now};
use super::runs::Run;
use super::state::State;
use crate::base::types::{Error, LeaderEpoch, Offset, Refusal, Result, Timestamp, quoted};
use crate::broker::coordinator::Budget;
use crate::broker::group::share::{Opened, Progress, Save};
use crate::runtime::io;
use crate::settings::{GroupSettings, ShareSettings, StartPoint};
use crate::storage::log::Partition;

/// How long a new leader may take to learn that it is one.
const LEADERSHIP_TIMEOUT: Duration = Duration::from_secs(5);
/// The longest sleep, and the time between unasked saves, of an active queue and of another.
const ACTIVE_TICK: Duration = Duration::from_secs(2);
const IDLE_TICK: Duration = Duration::from_secs(30);
/// A fetch that was woken may find its records elsewhere. After this long, the next is woken.
const WAKE_AGAIN: Duration = Duration::from_millis(2);

/// What all queues of a node have in common.
pub struct Common {
    pub link: Link,
    pub defaults: GroupSettings,
    pub budget: Budget,
    pub process: u64,
}

impl Common {
    pub fn settings_of(&self, group: &str) -> ShareSettings {
        let routes = self.link.catalog.node.routes.load();
        self.defaults.with_own(routes.access.groups.get(group)).share.clone()
    }
}

/// The one that runs a queue.
pub struct Tasks<'a> {
    common: &'a Common,
    pub queue: Rc<Queue>,
    token: u64,
    /// As they were saved.
    losses: Losses,
}

impl<'a> Tasks<'a> {
    /// Takes the queue over from whoever had it. One that is new is made only if it `creates`.
    pub async fn load(
        common: &'a Common,
        id: QueueId,
        partition: Rc<Partition>,
        creates: bool,
    ) -> Result<Tasks<'a>> {
        let Partition { replica, context, .. } = &*partition;
        let epoch = replica.check_leader(LeaderEpoch::UNKNOWN)?;
        let confirmed = async {
            replica.confirm_leadership(epoch).await?;
            context.wait(|| replica.check_end_known().is_ok()).await;
            Ok(())
        };
        let confirmed = io::timeout_at(io::now() + LEADERSHIP_TIMEOUT, confirmed).await;
        confirmed.unwrap_or_else(|| Err(Error::not_leader()))?;
        let token = io::random();
        let open = Call::Open { queue: id.clone(), token, creates };
        let Answer::Opened(opened) = common.link.call(&open).await? else {
            return Err(unexpected());
        };
        let owner = Owner { epoch, process: common.process };
        let (state, losses) =
            restore(&partition, opened, common.settings_of(&id.group), owner).await?;
        Ok(Tasks { common, queue: Rc::new(Queue::new(id, partition, state)), token, losses })
    }

    /// Returns when the queue has ended.
    pub async fn run(&self) {
        let (queue, link) = (&*self.queue, &self.common.link);
        let route = link.catalog.node.routes.load().by_id(queue.id.partition.topic).cloned();
        let topic = route.map(|it| it.name.clone()).unwrap_or_default();
        let name =
            format!("group {} in {topic}-{}", quoted(&queue.id.group), queue.id.partition.index);
        let mut feeder = Feeder::new(queue, self.common.budget.part());
        let dead_letters = DeadLetters { queue, link, topic: &topic, name: &name };
        let others = future::or(self.save_forever(&name), dead_letters.run());
        let outcome = future::or(self.drive(&mut feeder), others).await;
        queue.end();
        if let Some(error) = outcome.err().filter(|it| matches!(it, Error::Disk(_))) {
            tracing::warn!("the queue of {name} will load again: {error}");
        }
        feeder.close().await;
    }

    fn tick(&self) -> Duration {
        if self.queue.is_active() { ACTIVE_TICK } else { IDLE_TICK }
    }

    /// Opens records, runs the timers and wakes fetches, until the queue must be loaded again.
    async fn drive(&self, feeder: &mut Feeder<'_>) -> Result<()> {
        let (queue, mut routed) = (&*self.queue, self.common.link.catalog.node.routed.subscribe());
        let mut is_rerouted = true;
        while queue.is_current() {
            if std::mem::take(&mut is_rerouted) || routed.has_changed().unwrap_or(false) {
                routed.mark_unchanged();
                let settings = self.common.settings_of(&queue.id.group);
                if settings.key_order != queue.state().settings.key_order {
                    return queue.confirm().wait().await;
                }
                queue.state().settings = settings;
            }
            queue.state().on_time(now());
            let has_worked = feeder.step().await?;
            if queue.state().runs.totals().dying > 0 {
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
        Ok(())
    }

    /// Waits until there may be something to do, and at most until `deadline`.
    async fn sleep(&self, feeder: &Feeder<'_>, deadline: Instant) {
        let (queue, now, next_read) = (&*self.queue, now(), feeder.next_read());
        let (lock, wait) = {
            let runs = &queue.state().runs;
            (runs.acquired().next().map(|it| it.1), runs.first_waiting().map(|it| it.1))
        };
        let at = |time: Timestamp| {
            now.instant + Duration::from_millis(time.since(now.wall).max(0) as u64).min(IDLE_TICK)
        };
        let times = [lock, wait.map(at), feeder.next_due().map(at), feeder.paused_until()];
        let end = || queue.partition.replica.end_for(queue.isolation());
        let grown = queue
            .partition
            .context
            .wait(|| !queue.is_current() || next_read.is_some_and(|next| next < end()));
        let woken = future::or(queue.changed.notified(), grown);
        io::timeout_at(times.into_iter().flatten().fold(deadline, Instant::min), woken).await;
    }

    /// Whatever is done during one save shares the next.
    async fn save_forever(&self, name: &str) -> Result<()> {
        let queue = &*self.queue;
        let (mut saved, mut losses) = (None, self.losses);
        for sequence in 1.. {
            io::timeout_at(io::now() + self.tick(), queue.unsaved.notified()).await;
            let (waiting, buckets) = (queue.take_unconfirmed(), queue.state().runs.take_unsaved());
            let position = queue.state().position.clone();
            // Only a write shows that the coordinator has not been replaced.
            let writes =
                !waiting.is_empty() || !buckets.is_empty() || saved.as_ref() != Some(&position);
            let encoded =
                writes.then(|| postcard::to_allocvec(&position).expect("it is plain data"));
            let save = Save { token: self.token, sequence, position: encoded, buckets };
            let Answer::Saved(sharers) =
                self.common.link.call(&Call::Save(queue.id.clone(), save)).await?
            else {
                return Err(unexpected());
            };
            if std::mem::replace(&mut queue.state().sharers, sharers) != sharers {
                queue.changed.notify_one();
            }
            waiting.into_iter().for_each(|it| drop(it.send(Ok(()))));
            losses.log(&position, name);
            saved = Some(position);
        }
        Ok(())
    }
}

async fn restore(
    partition: &Partition,
    Opened { progress, buckets }: Opened,
    settings: ShareSettings,
    owner: Owner,
) -> Result<(State, Losses)> {
    let unreadable = |error| {
        Refusal::Invalid.because(format!(
            "a queue's saved state cannot be read: {error}; reset the group's offsets"
        ))
    };
    let (bounds, mut runs) = (partition.bounds(), Vec::new());
    let latest = partition.replica.end_for(isolation(settings.committed_only));
    let starting = |at: Offset| Position::at(at.clamp(bounds.start, bounds.end), bounds.end);
    let mut position = match (progress, settings.start) {
        (Progress::Saved(saved), _) => postcard::from_bytes(&saved).map_err(unreadable)?,
        (Progress::From(start), _) => starting(start),
        (Progress::New, StartPoint::Earliest) => starting(bounds.start),
        (Progress::New, StartPoint::Latest) => starting(latest),
        (Progress::New, StartPoint::Ago(age)) => {
            let age = i64::try_from(age.as_millis()).unwrap_or(i64::MAX);
            let found =
                partition.reader.find_time(Timestamp((io::wall_time().0 - age).max(0))).await?;
            starting(found.map_or(latest, |(offset, _)| offset))
        }
    };
    for bucket in buckets {
        runs.extend(Run::decode(&bucket, io::now() + settings.lock).map_err(unreadable)?);
    }
    // After an unclean election, other records may have the offsets that the last owner saw.
    let shared = partition
        .replica
        .end_of_epoch(position.owner.epoch)
        .filter(|_| position.owner != Owner::default());
    position.truncate(shared.map_or(bounds.end, |(_, end)| end.min(bounds.end)));
    // A member loses its records with its session. Under key order it may still be at work on them.
    let keeps_locks = std::mem::replace(&mut position.owner, owner) == owner || settings.key_order;
    let losses = Losses::of(&position);
    Ok((State::new(settings, position, runs, keeps_locks), losses))
}
