//! The way to a node's queues, which are loaded when they are first asked for.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::{Arc, Weak};
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::LocalBoxFuture;
use tokio::sync::SetOnce;

use super::calls::{Answer, Call, Calls, QueueId, unexpected};
use super::loading::{Common, load};
use super::running::{Confirmation, Delivery, Queue, now};
use super::runs::MemberKey;
use super::state::{Acknowledgement, Wanted};
use super::tasks::Tasks;
use crate::base::types::{Error, PartitionId, Refused, Result};
use crate::broker::coordinator::{Budget, Coordinator};
use crate::broker::group::{GroupId, Groups};
use crate::cluster::node::{Answers, Catalog, Service};
use crate::runtime::io;
use crate::settings::{GroupSettings, ShareSettings};
use crate::storage::engine::Shard;
use crate::storage::log::Watch;
use crate::wire::protocol::queues::QueueCounts;

/// How long a fetch waits for the records that are being opened, and a count for all of them.
const FETCH_WAIT: Duration = Duration::from_millis(20);
const COUNT_WAIT: Duration = Duration::from_secs(1);
const LOAD_INTERVAL: Duration = Duration::from_secs(60);

/// A queue, once it has loaded.
type Loading = Rc<SetOnce<Result<Rc<Queue>>>>;

/// The queues of one shard.
#[derive(Default)]
struct Registry(RefCell<BTreeMap<QueueId, Loading>>);

pub struct Queues(Common);

/// What one request has for one partition.
#[derive(Default)]
pub struct Visit {
    pub acknowledgements: Vec<Acknowledgement>,
    /// Whether the member has not been here before. The group may then have been reset while it
    /// had no members.
    pub is_new: bool,
    pub fetches: bool,
    pub departure: Option<Departure>,
}

/// How a member's session ends.
#[derive(Clone, Copy, PartialEq)]
pub enum Departure {
    Closed,
    /// The member may still be at work on its records.
    Disconnected,
}

#[derive(Default)]
pub struct Visited {
    /// Why the acknowledgements were refused.
    pub refusal: Option<&'static str>,
    /// It must succeed before the acknowledgements are answered, or the delivery is sent.
    pub confirmation: Option<Confirmation>,
    pub delivery: Delivery,
    /// Why nothing could be delivered.
    pub failure: Option<Error>,
    /// For a member that is to wait: how long it has held records that it has not answered for.
    pub holding_for: Option<Duration>,
}

impl Queues {
    /// All queues together take about `max_bytes` of memory. `process` is random.
    pub fn new(
        catalog: Catalog,
        groups: Arc<Coordinator<Groups>>,
        defaults: GroupSettings,
        max_bytes: usize,
        process: u64,
    ) -> Arc<Queues> {
        Arc::new_cyclic(|this: &Weak<Queues>| {
            catalog.cluster().iter().for_each(|it| it.offer(Service::Queues, this.clone()));
            let (calls, budget) = (Calls { catalog, groups }, Budget::new(max_bytes));
            Queues(Common { calls, defaults, budget, process })
        })
    }

    pub fn settings_of(&self, group: &str) -> ShareSettings {
        self.0.settings_of(group)
    }

    /// Starts to load a queue, unless one that is still good is there.
    fn loading(self: &Arc<Self>, shard: &Rc<Shard>, id: &QueueId, creates: bool) -> Loading {
        let loaded = &mut *shard.attached::<Registry>().0.borrow_mut();
        let is_good =
            |it: &&Loading| it.get().is_none_or(|it| it.as_ref().is_ok_and(|it| it.is_current()));
        if let Some(loading) = loaded.get(id).filter(is_good) {
            return loading.clone();
        }
        let loading = Loading::default();
        loaded.insert(id.clone(), loading.clone());
        io::spawn(self.clone().run(shard.clone(), id.clone(), creates, loading.clone()));
        loading
    }

    async fn run(self: Arc<Self>, shard: Rc<Shard>, id: QueueId, creates: bool, loading: Loading) {
        let loaded =
            async { load(&self.0, id.clone(), shard.readable(id.partition).await?, creates).await };
        let loaded = loaded.await;
        let _ = loading.set(loaded.as_ref().map(|it| it.queue.clone()).map_err(Error::clone));
        if let Ok(loaded) = loaded {
            Tasks { common: &self.0, loaded }.run().await;
        }
        let loaded = &mut *shard.attached::<Registry>().0.borrow_mut();
        if loaded.get(&id).is_some_and(|it| Rc::ptr_eq(it, &loading)) {
            loaded.remove(&id);
        }
    }

    /// A queue that has just been able to save, so that it has missed no reset.
    async fn verified(
        self: &Arc<Self>,
        shard: &Rc<Shard>,
        id: &QueueId,
        creates: bool,
    ) -> Result<Rc<Queue>> {
        let attempt = async || {
            let queue = self.loading(shard, id, creates).wait().await.clone()?;
            Ok::<_, Error>(queue.confirm().wait().await.map(|()| queue))
        };
        match attempt().await? {
            Ok(queue) => Ok(queue),
            Err(_) => attempt().await?,
        }
    }

    /// Takes a member's acknowledgements to partitions that `shard` owns, and then gets what is
    /// `wanted` from them in their order. Where that is nothing, `watch` fires when it may be more.
    pub async fn visit(
        self: &Arc<Self>,
        shard: &Rc<Shard>,
        (group, member): (&GroupId, MemberKey),
        visits: &[(PartitionId, Visit)],
        wanted: &mut Wanted,
        watch: Option<&Arc<Watch>>,
    ) -> Vec<Result<Visited>> {
        let find = async |(partition, visit): &(PartitionId, Visit)| {
            let id = QueueId { group: group.clone(), partition: *partition };
            let queue = match visit.is_new {
                true => Box::pin(self.verified(shard, &id, true)).await?,
                false => self.loading(shard, &id, visit.fetches).wait().await.clone()?,
            };
            let (all, is_leaving) = (&visit.acknowledgements, visit.departure.is_some());
            let refusal = queue.state().acknowledge(member, all, is_leaving, now()).err();
            let is_ordered = queue.state().open.is_ordered();
            if visit.departure.is_some_and(|it| it == Departure::Closed || !is_ordered) {
                queue.state().release_all(member, io::wall_time());
            }
            Ok((queue, refusal))
        };
        let found: Vec<Result<_>> = futures_util::future::join_all(visits.iter().map(&find)).await;
        let (mut all, deadline) = (Vec::with_capacity(visits.len()), io::now() + FETCH_WAIT);
        for (found, (_, visit)) in found.into_iter().zip(visits) {
            let (queue, mut visited) = match found {
                Ok((queue, refusal)) => (queue, Visited { refusal, ..Visited::default() }),
                Err(error) => {
                    all.push(Err(error));
                    continue;
                }
            };
            if visit.fetches && wanted.records > 0 && (wanted.bytes > 0 || wanted.is_first) {
                queue.prepare(if wanted.is_first { deadline } else { io::now() }).await;
                match queue.deliver(member, wanted).await {
                    Ok(delivery) => {
                        let records =
                            delivery.acquired.iter().map(|it| it.offsets.end - it.offsets.start);
                        let activity = &mut *queue.partition.context.activity.borrow_mut();
                        activity.consumed.add(delivery.bytes, records.sum());
                        visited.delivery = delivery;
                    }
                    Err(error) => visited.failure = Some(error),
                }
                if let Some(watch) = watch.filter(|_| wanted.is_first) {
                    queue.wait(member, *wanted, watch);
                    visited.holding_for = queue.state().holding_for(member, io::now());
                }
            }
            if visit.departure.is_some() || !visit.acknowledgements.is_empty() {
                visited.confirmation = Some(queue.confirm());
            } else if !visited.delivery.acquired.is_empty() {
                visited.confirmation = queue.confirm_delivery();
            }
            all.push(Ok(visited));
        }
        all
    }

    /// Asks the partition's leader, on any node, about a queue that the group has.
    pub async fn count(
        self: &Arc<Self>,
        group: GroupId,
        partition: PartitionId,
    ) -> Result<QueueCounts> {
        match self.ask_leader(Call::Count(QueueId { group, partition })).await? {
            Answer::Counted(counts) => Ok(counts),
            _ => Err(unexpected()),
        }
    }

    /// Has the queues of the groups that this node coordinates loaded, also while they have no
    /// members. They then have metrics, count what they miss, and write their dead letters.
    pub async fn keep_loaded(self: Arc<Self>) {
        loop {
            io::sleep(LOAD_INTERVAL).await;
            let all = self.0.calls.groups.call_all(|groups, _| groups.all_queues()).await;
            for (group, partition) in all.into_iter().flatten().flatten() {
                // One that fails is tried again in the next round.
                let _ = self.ask_leader(Call::Load(QueueId { group, partition })).await;
            }
        }
    }

    async fn ask_leader(self: &Arc<Self>, call: Call) -> Result<Answer> {
        self.0.calls.call_with(&call, async || self.answer_here(call.clone()).await).await
    }

    async fn answer_here(self: &Arc<Self>, call: Call) -> Result<Answer> {
        let counts = matches!(call, Call::Count(_));
        let (Call::Count(id) | Call::Load(id)) = call else {
            return self.0.calls.answer(call).await;
        };
        let (this, node) = (self.clone(), &self.0.calls.catalog.node);
        let owner = node.routes.load().placement(id.partition)?.shard;
        let answer = async move |shard: Rc<Shard>| {
            if !counts {
                return this.loading(&shard, &id, false).wait().await.clone().map(|_| Answer::Done);
            }
            let queue = this.verified(&shard, &id, false).await?;
            queue.catch_up(io::now() + COUNT_WAIT, |_| false).await;
            Ok(Answer::Counted(queue.counts()))
        };
        node.mailbox(owner).call(answer).await
    }

    /// The queues that run on a shard.
    pub fn running_on(shard: &Shard) -> Vec<(GroupId, PartitionId, QueueCounts)> {
        let loaded = shard.attached::<Registry>().0.borrow();
        let running = loaded.values().filter_map(|it| it.get()?.as_ref().ok());
        running.map(|it| (it.id.group.clone(), it.id.partition, it.counts())).collect()
    }
}

impl Answers for Queues {
    fn answer(self: Arc<Self>, request: Bytes) -> LocalBoxFuture<'static, Bytes> {
        Box::pin(async move {
            let outcome = match postcard::from_bytes(&request) {
                Ok(call) => self.answer_here(call).await,
                Err(_) => return Bytes::new(),
            };
            let outcome = outcome.map_err(|error| {
                Refused::from(if error.is_transient() { Error::not_leader() } else { error })
            });
            postcard::to_allocvec(&outcome).unwrap_or_default().into()
        })
    }
}
