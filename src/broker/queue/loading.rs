//! Taking a queue over from whoever had it, and restoring its state.

use std::rc::Rc;

use super::calls::{Answer, Call, Calls, QueueId, unexpected};
use super::losses::Losses;
use super::position::{Owner, Position};
use super::running::{Queue, isolation};
use super::runs::Run;
use super::state::State;
use crate::base::types::{LeaderEpoch, Offset, Refusal, Result, Timestamp};
use crate::broker::coordinator::Budget;
use crate::broker::group::share::{Opened, Progress};
use crate::runtime::io;
use crate::settings::{GroupSettings, ShareSettings, StartPoint};
use crate::storage::log::Partition;

/// What all queues of a node have in common.
pub struct Common {
    pub calls: Calls,
    pub defaults: GroupSettings,
    pub budget: Budget,
    /// Random, for this run of the broker.
    pub process: u64,
}

impl Common {
    pub fn settings_of(&self, group: &str) -> ShareSettings {
        let routes = self.calls.catalog.node.routes.load();
        self.defaults.with_own(routes.access.groups.get(group)).share.clone()
    }
}

pub struct Loaded {
    pub queue: Rc<Queue>,
    /// What the coordinator knows this owner by.
    pub token: u64,
    /// As they were saved.
    pub losses: Losses,
}

/// A queue that is new is made only if it `creates`.
pub async fn load(
    common: &Common,
    id: QueueId,
    partition: Rc<Partition>,
    creates: bool,
) -> Result<Loaded> {
    let (epoch, token) = (partition.replica.check_leader(LeaderEpoch::UNKNOWN)?, io::random());
    partition.replica.confirm_leading(epoch).await?;
    let open = Call::Open { queue: id.clone(), token, creates };
    let Answer::Opened(opened) = common.calls.call(&open).await? else { return Err(unexpected()) };
    // If a later leader has saved meanwhile, this log may lack records that the group has finished.
    partition.replica.confirm_leading(epoch).await?;
    let (owner, settings) =
        (Owner { epoch, process: common.process }, common.settings_of(&id.group));
    let (state, losses) = restore(&partition, opened, settings, owner).await?;
    let routes = common.calls.catalog.node.routes.load();
    let topic = routes.by_id(id.partition.topic).map(|it| it.name.clone()).unwrap_or_default();
    Ok(Loaded { queue: Rc::new(Queue::new(id, topic, partition, state)), token, losses })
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
    // What has left the log since a reset is counted when the queue first looks at it.
    let starting = |at: Offset| Position::at(at.min(bounds.end), bounds.end);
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
    // A member loses its session with its leader, so its records are free at once. Under key order
    // they stay locked, as it may still be at work on them.
    let keeps_locks = std::mem::replace(&mut position.owner, owner) == owner || settings.key_order;
    let losses = Losses::of(&position);
    Ok((State::new(settings, position, runs, keeps_locks), losses))
}
