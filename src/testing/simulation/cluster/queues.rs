//! Two share groups, of which one keeps keys in order, whose members accept, release, reject and
//! forget their jobs. Some jobs are delayed for a moment, and some until the run is over.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use kafka_protocol::ResponseError::NotCoordinator;

use super::clients::produce_batch;
use super::node::Services;
use super::queue_history::QueueHistory;
use super::world::{QUEUED, World};
use crate::base::record::{Batch, DELIVER_AT, Record, Rules, StoredRecord};
use crate::base::types::{Offset, PartitionId, Result, Timestamp, TopicSettings};
use crate::broker::group::consumer::Heartbeat;
use crate::broker::queue::{Acknowledgement, MemberKey, Verdict, Visit, Wanted};
use crate::runtime::io;
use crate::storage::engine::Shard;
use crate::storage::log::Partition;

const GROUPS: [&str; 2] = ["workers", "ordered"];
const SETTINGS: [(&str, &str); 7] = [
    ("share.auto.offset.reset", "earliest"),
    ("share.record.lock.duration.ms", "1500"),
    ("share.delivery.count.limit", "4"),
    ("share.partition.max.record.locks", "12"),
    ("corelog.share.retry.backoff.ms", "50"),
    ("errors.deadletterqueue.topic.name", QUEUED[1]),
    ("errors.deadletterqueue.copy.record.enable", "true"),
];
/// Further than any clock is wrong.
const FAR_MS: i64 = 100 * 24 * 60 * 60 * 1000;

pub struct Jobs {
    world: Rc<World>,
    histories: [RefCell<QueueHistory>; 2],
    /// Set when members are to accept whatever they get, and then when they are to stop.
    is_draining: Cell<bool>,
    is_over: Cell<bool>,
}

/// What a member has been told.
struct Answered {
    is_refused: bool,
    /// Each with its delivery count.
    records: Vec<(StoredRecord, u16)>,
    time: Timestamp,
    /// Whether the partition has had no other leader, whose clock might be ahead.
    is_first_leader: bool,
}

impl Jobs {
    pub fn start(world: &Rc<World>) -> Rc<Jobs> {
        let histories = [false, true].map(|is_ordered| QueueHistory::new(is_ordered).into());
        let (is_draining, is_over) = Default::default();
        let jobs = Rc::new(Jobs { world: world.clone(), histories, is_draining, is_over });
        io::spawn(jobs.clone().produce());
        (0..4).for_each(|member| io::spawn(jobs.clone().work(member)));
        jobs
    }

    fn partition(&self, name: &str) -> Option<PartitionId> {
        let image = self.world.image();
        image
            .topics
            .values()
            .find(|it| it.name == name)
            .map(|it| PartitionId { topic: it.id, index: 0 })
    }

    async fn produce(self: Rc<Self>) {
        let world = &self.world;
        while !world.closing.get() {
            world.idle(400).await;
            let Some(id) = self.partition(QUEUED[0]) else { continue };
            let Some(node) = world.reported_leader(id) else { continue };
            let job = |_| (world.below(12), world.choose([0, 0, 0, 0, 1, 300, 2000, FAR_MS]));
            let jobs = Vec::from_iter((0..world.choose([1, 2, 8])).map(job));
            let append = async move |partition: Rc<Partition>| {
                let (now, config) = (io::wall_time(), partition.config());
                let records = Vec::from_iter(jobs.into_iter().map(|(key, delay)| {
                    let mut record = Record::new(delay.to_string());
                    record.key = (delay != FAR_MS || key == 0).then(|| key.to_string().into());
                    match delay {
                        0 => record,
                        _ => record.with_header(DELIVER_AT, (now.0 + delay).to_string()),
                    }
                }));
                let batch = Batch::of(&records, &Rules::of(&config, now)).unwrap();
                produce_batch(&partition, batch, true, None).await
            };
            // The audit goes by what the log has in the end.
            let _ = world.visit(node, id, append).await;
        }
    }

    async fn join(&self, group: usize, member: usize) -> bool {
        let join = move |it: Arc<Services>| async move {
            let own =
                SETTINGS.into_iter().chain([("corelog.share.key.order", ["false", "true"][group])]);
            let own = TopicSettings::from_iter(own.map(|(key, value)| (key.into(), value.into())));
            if it.catalog.image().access.groups.get(GROUPS[group]) != Some(&own) {
                let change = |settings: &mut TopicSettings| {
                    settings.clone_from(&own);
                    Ok(())
                };
                it.catalog
                    .configure_group(GROUPS[group], change, false)
                    .await
                    .or(Err(NotCoordinator))?;
            }
            let (member_id, names) = (member.to_string(), Some([QUEUED[0].into()].into()));
            let beat = Heartbeat {
                member_id,
                names,
                owned: Some(BTreeSet::new()),
                ..Heartbeat::default()
            };
            let joined = it.groups.call(GROUPS[group], move |all, context| {
                all.share_heartbeat(GROUPS[group], &beat, context).is_ok()
            });
            joined.await.map_err(|cause| cause.code())
        };
        self.world.ask_coordinator(join).await == Ok(true)
    }

    async fn work(self: Rc<Self>, member: usize) {
        let (world, group) = (&self.world, member % 2);
        while !self.join(group, member).await {
            world.idle(200).await;
        }
        let (history, mut verdicts) = (&self.histories[group], Vec::<Acknowledgement>::new());
        while !self.is_over.get() {
            world
                .idle(if self.is_draining.get() { 5 } else { world.choose([20, 200, 200, 2000]) })
                .await;
            let sent = std::mem::take(&mut verdicts);
            for (offsets, verdict) in
                sent.iter().filter(|it| matches!(it.1, Verdict::Accept | Verdict::Reject))
            {
                history.borrow_mut().on_settling(offsets.start, *verdict == Verdict::Accept);
            }
            let asked = io::now();
            let Some(answered) = self.exchange(group, member, sent.clone()).await else { continue };
            for (offsets, _) in
                sent.iter().filter(|it| it.1 == Verdict::Accept && !answered.is_refused)
            {
                history.borrow_mut().on_accepted(offsets.start);
                world.count("accepted jobs", 1);
            }
            for (record, deliveries) in &answered.records {
                history.borrow_mut().on_delivered(record, asked);
                self.check_not_early(record, &answered);
                assert!(*deliveries <= 4);
                world.count("redelivered jobs", (*deliveries > 1).into());
                verdicts
                    .extend(self.judge(record).map(|it| (record.offset..record.offset + 1, it)));
            }
        }
    }

    fn judge(&self, record: &StoredRecord) -> Option<Verdict> {
        match self.world.below(20) {
            _ if self.is_draining.get() => Some(Verdict::Accept),
            _ if record.offset.0 % 17 == 0 => Some(Verdict::Release),
            0 => None,
            1 => Some(Verdict::Reject),
            2 => Some(Verdict::Renew),
            3..6 => Some(Verdict::Release),
            _ => Some(Verdict::Accept),
        }
    }

    fn check_not_early(&self, record: &StoredRecord, answered: &Answered) {
        let delay: i64 = str::from_utf8(record.value.as_ref().unwrap()).unwrap().parse().unwrap();
        self.world.count("delayed jobs", (delay > 0).into());
        assert!(delay != FAR_MS || self.is_draining.get(), "{} is far too early", record.offset);
        if delay > 0 && answered.is_first_leader && self.world.counted("jumps of a clock") == 0 {
            assert!(answered.time.since(record.timestamp) >= delay, "{} is early", record.offset);
        }
    }

    /// `None` if the acknowledgements may or may not have counted.
    async fn exchange(
        &self,
        group: usize,
        member: usize,
        acknowledgements: Vec<Acknowledgement>,
    ) -> Option<Answered> {
        let (world, id) = (&self.world, self.partition(QUEUED[0])?);
        let node = world.reported_leader(id)?;
        let (services, engine) = (node.services()?, node.cluster()?.node.clone());
        let (group, member) = (Arc::<str>::from(GROUPS[group]), MemberKey::of(&member.to_string()));
        let routes = engine.routes.load_full();
        let owner =
            routes.placement(id).ok().filter(|_| routes.access.groups.contains_key(&*group))?.shard;
        drop(routes);
        let visit = Visit {
            acknowledgements,
            is_new: world.below(20) == 0,
            fetches: true,
            departure: None,
        };
        let (records, bytes) = (world.choose([1, 3, 10]), world.choose([100, 10_000]));
        let mut wanted = Wanted {
            records,
            bytes,
            min_bytes: 0,
            whole_batches: world.below(2) == 0,
            is_first: true,
        };
        let call = async move |shard: Rc<Shard>| {
            let visited = services
                .queues
                .visit(&shard, (&group, member), &[(id, visit)], &mut wanted, None)
                .await
                .remove(0)?;
            let (time, epoch) = (io::wall_time(), shard.partition(id)?.replica.leader_epoch());
            if let Some(confirmation) = visited.confirmation {
                confirmation.wait().await?;
            }
            let acquired = &visited.delivery.acquired;
            let all = visited.delivery.batches.iter().flat_map(|it| it.records().unwrap());
            let held = |it: StoredRecord| {
                Some((acquired.iter().find(|a| a.offsets.contains(&it.offset))?.deliveries, it))
            };
            let records = Vec::from_iter(all.filter_map(held).map(|(count, it)| (it, count)));
            assert_eq!(
                records.len() as i64,
                acquired.iter().map(|it| it.offsets.end - it.offsets.start).sum::<i64>()
            );
            let is_first_leader = epoch.is_some_and(|it| it.0 <= 1);
            Ok(Answered { is_refused: visited.refusal.is_some(), records, time, is_first_leader })
        };
        io::timeout_at(io::now() + Duration::from_secs(3), engine.mailbox(owner).call(call))
            .await?
            .ok()
    }

    async fn read_all(&self, topic: &str) -> Vec<StoredRecord> {
        let (world, id) = (&self.world, self.partition(topic).unwrap());
        let read = async |partition: Rc<Partition>| -> Result<_> {
            partition.replica.check_end_known()?;
            let (mut all, mut next) = (Vec::new(), Offset(0));
            while next < partition.bounds().end {
                let fetched = partition.reader.read(next, 1 << 20, true).await?;
                all.extend(fetched.batches().flat_map(|it| it.records().unwrap()));
                next = fetched.next;
            }
            Ok(all)
        };
        world
            .until(async || {
                world
                    .visit(world.node(world.assignment(id).leader.unwrap_or_default()), id, read)
                    .await
            })
            .await
    }

    /// Moves the clocks on, lets the groups finish, and checks what became of each job.
    pub async fn audit(&self) {
        let (world, id) = (&self.world, self.partition(QUEUED[0]).unwrap());
        self.is_draining.set(true);
        world.nodes.iter().for_each(|node| node.host().skew.set(2 * FAR_MS));
        for group in GROUPS {
            let count =
                move |it: Arc<Services>| async move { it.queues.count(group.into(), id).await };
            world
                .until(async || match world.ask_node(world.any_node(), count).await {
                    Some(Ok(it)) if it.lag() + it.dying == 0 => {
                        assert_eq!((it.dropped, it.removed), (0, 0));
                        Ok(())
                    }
                    other => Err(format!("{group} has not finished: {other:?}")),
                })
                .await;
        }
        self.is_over.set(true);
        let (log, letters) = (self.read_all(QUEUED[0]).await, self.read_all(QUEUED[1]).await);
        let field = |letter: &StoredRecord, name: &str| {
            let header = letter.headers.iter().find(|it| it.name.ends_with(name)).unwrap();
            String::from_utf8(header.value.clone().unwrap().into()).unwrap()
        };
        for (group, history) in GROUPS.into_iter().zip(&self.histories) {
            let own = letters.iter().filter(|it| field(it, "group") == group);
            let dead =
                BTreeSet::from_iter(own.map(|it| Offset(field(it, "offset").parse().unwrap())));
            world.count("dead letters", dead.len() as u64);
            history.borrow().audit(&log, &dead);
        }
    }
}
