//! Groups whose members restart with the other protocol, one by one.

use std::collections::{BTreeMap, BTreeSet};

use kafka_protocol::messages::consumer_protocol_assignment::TopicPartition as Listed;
use kafka_protocol::messages::consumer_protocol_subscription::TopicPartition as Owned;
use kafka_protocol::messages::{
    ConsumerProtocolAssignment, ConsumerProtocolSubscription, TopicName,
};
use kafka_protocol::protocol::Encodable;

use super::*;
use crate::base::types::PartitionId;
use crate::broker::group::consumer::{Epoch, Heartbeat};
use crate::wire::protocol::guard::decode_versioned;

const PARTITIONS: i32 = 6;

fn versioned(message: &impl Encodable) -> Bytes {
    let mut bytes = vec![0, 1];
    message.encode(&mut bytes, 1).unwrap();
    bytes.into()
}

/// A consumer of "orders". A classic one is eager: it gives everything up before it joins.
struct Consumer {
    owned: BTreeSet<i32>,
    instance_id: Option<String>,
    phase: Phase,
}

enum Phase {
    Modern(String, Epoch),
    Rejoining(String),
    Joining(Receiver<Joined>),
    Syncing(Joined, Receiver<Answer<Synced>>),
    Consuming(Joined),
}

impl Consumer {
    /// Makes its next request, or takes the answer that it waits for.
    fn advance(&mut self, world: &mut World) {
        let orders = || TopicName("orders".into());
        let next = match &mut self.phase {
            Phase::Modern(id, epoch) => {
                let topic = world.catalog.topics["orders"].0;
                let beat = Heartbeat {
                    member_id: id.clone(),
                    epoch: *epoch,
                    instance_id: self.instance_id.clone(),
                    rebalance_timeout_ms: Some(60_000),
                    names: Some(["orders".into()].into()),
                    owned: Some(
                        self.owned
                            .iter()
                            .map(|it| PartitionId { topic, index: *it as u32 })
                            .collect(),
                    ),
                    ..Heartbeat::default()
                };
                let told =
                    world.step(|groups, cx| groups.consumer_heartbeat(GROUP, &beat, cx)).unwrap();
                self.owned = told.assignment.unwrap().iter().map(|id| id.index as i32).collect();
                Phase::Modern(beat.member_id, told.epoch)
            }
            Phase::Rejoining(id) => {
                self.owned.clear();
                let subscription = ConsumerProtocolSubscription::default()
                    .with_topics(vec![orders().0])
                    .with_owned_partitions(vec![Owned::default().with_topic(orders())]);
                let mut join = Join { member_id: id.clone(), version: 9, ..newcomer() };
                join.profile.protocols[0].metadata = versioned(&subscription);
                join.profile.instance_id = self.instance_id.clone();
                Phase::Joining(world.join(join))
            }
            Phase::Joining(answer) => match answer.try_recv() {
                Err(oneshot::error::TryRecvError::Empty) => return,
                Ok(Joined { error: Some(UnknownMemberId), .. }) => Phase::Rejoining(String::new()),
                Ok(joined) if joined.error.is_some() => Phase::Rejoining(joined.member_id),
                joined => {
                    let (joined, mut assignments) = (joined.unwrap(), HashMap::new());
                    for (at, (member, _)) in joined.members.iter().enumerate() {
                        let share = (at as i32..PARTITIONS).step_by(joined.members.len());
                        let listed =
                            Listed::default().with_topic(orders()).with_partitions(share.collect());
                        let part = ConsumerProtocolAssignment::default()
                            .with_assigned_partitions(vec![listed]);
                        assignments.insert(member.member_id.clone(), versioned(&part));
                    }
                    let (from, generation) = (identity(&joined), joined.generation);
                    let (sync, (reply, answer)) = (
                        Sync { from, generation, assignments, ..Sync::default() },
                        oneshot::channel(),
                    );
                    world.step(|groups, context| groups.sync(GROUP, sync, reply, context));
                    Phase::Syncing(joined, answer)
                }
            },
            Phase::Syncing(joined, answer) => match answer.try_recv() {
                Err(oneshot::error::TryRecvError::Empty) => return,
                Ok(Err(RebalanceInProgress | IllegalGeneration)) => {
                    Phase::Rejoining(joined.member_id.clone())
                }
                synced => {
                    let part: ConsumerProtocolAssignment =
                        decode_versioned(&synced.unwrap().unwrap().assignment).unwrap();
                    self.owned =
                        part.assigned_partitions.into_iter().flat_map(|it| it.partitions).collect();
                    Phase::Consuming(joined.clone())
                }
            },
            // Any other error would make it lose its partitions without a commit.
            Phase::Consuming(joined) => match world.heartbeat(joined) {
                Ok(()) => return,
                Err(RebalanceInProgress) => Phase::Rejoining(joined.member_id.clone()),
                Err(error) => panic!("{error:?}"),
            },
        };
        self.phase = next;
    }

    /// Leaves if it is in no round, and tells whether it has.
    fn stop(&self, world: &mut World) -> bool {
        match &self.phase {
            Phase::Consuming(_) if self.instance_id.is_some() => {}
            Phase::Consuming(joined) => world.leave(identity(joined)).unwrap(),
            Phase::Modern(id, Epoch(1..)) => {
                let epoch = if self.instance_id.is_some() { Epoch::AWAY } else { Epoch(-1) };
                let beat = Heartbeat {
                    member_id: id.clone(),
                    epoch,
                    instance_id: self.instance_id.clone(),
                    ..Heartbeat::default()
                };
                world.step(|groups, cx| groups.consumer_heartbeat(GROUP, &beat, cx)).unwrap();
            }
            _ => return false,
        }
        true
    }
}

#[test]
fn no_partition_has_two_owners_and_all_have_one_in_the_end() {
    for seed in 0..200 {
        let (mut rng, mut world) = (fastrand::Rng::with_seed(seed), World::classic());
        world.catalog.set("orders", PARTITIONS as u32);
        let (mut consumers, is_static) = (BTreeMap::<u8, Consumer>::new(), seed % 4 == 0);
        for step in 0..300 {
            let (slot, may_restart) = (rng.u8(..3), step < 200 && rng.u8(..6) == 0);
            if consumers.get(&slot).is_none_or(|it| may_restart && it.stop(&mut world)) {
                let phase = match rng.bool() {
                    true => Phase::Modern(format!("modern-{step}"), Epoch::JOIN),
                    false => Phase::Rejoining(String::new()),
                };
                let instance_id = is_static.then(|| slot.to_string());
                consumers.insert(slot, Consumer { owned: BTreeSet::new(), instance_id, phase });
            }
            consumers.get_mut(&slot).unwrap().advance(&mut world);
            // A classic round is not stored, so only a consumer group restarts anywhere.
            if world.machine.describe_consumers(GROUP).is_ok() && rng.u8(..10) == 0 {
                world.restart();
            }
            let mut seen = BTreeSet::new();
            assert!(
                consumers.values().flat_map(|it| &it.owned).all(|it| seen.insert(it)),
                "seed {seed}"
            );
        }

        let is_classic = consumers.values().all(|it| !matches!(it.phase, Phase::Modern(..)));
        let listing = world.machine.list().remove(0);
        let expected = ("Stable", if is_classic { "classic" } else { "consumer" });
        assert_eq!((listing.state, listing.kind), expected, "seed {seed}");
        assert!(consumers.values().all(|it| it.owned.len() == 2), "seed {seed}");
    }
}

#[test]
fn a_restart_just_after_a_downgrade_leaves_no_partition_without_an_owner() {
    let mut world = World::classic();
    world.catalog.set("orders", PARTITIONS as u32);
    let new = |phase| Consumer { owned: BTreeSet::new(), instance_id: None, phase };
    let mut classic = new(Phase::Rejoining(String::new()));
    let mut modern = new(Phase::Modern("modern".into(), Epoch::JOIN));
    for _ in 0..20 {
        modern.advance(&mut world);
        classic.advance(&mut world);
    }
    assert_eq!(classic.owned.len(), 3);

    assert!(modern.stop(&mut world));
    world.restart();
    (0..10).for_each(|_| classic.advance(&mut world));

    assert_eq!(classic.owned.len(), 6);
}

#[test]
fn protocols_do_not_mix_while_a_node_runs_an_older_release() {
    let mut world = World::classic();
    let beat = Heartbeat { member_id: "new".into(), must_not_mix: true, ..Heartbeat::default() };
    let join = |world: &mut World| world.step(|all, cx| all.consumer_heartbeat(GROUP, &beat, cx));
    let member = now(world.join(newcomer()));

    assert_eq!(join(&mut world).unwrap_err().code(), InvalidRequest);
    world.leave(identity(&member)).unwrap();
    join(&mut world).unwrap();
    let refused = now(world.join(Join { must_not_mix: true, ..newcomer() }));
    assert_eq!(refused.error, Some(InconsistentGroupProtocol));
}

#[test]
fn a_group_whose_assignor_has_its_own_data_is_not_upgraded() {
    let mut world = World::classic();
    let member = now(world.join(newcomer()));
    let part = ConsumerProtocolAssignment::default().with_user_data(Some("tasks".into()));
    now(world.sync(&member, &[(&member, &versioned(&part))])).unwrap();

    let beat = Heartbeat { member_id: "new".into(), ..Heartbeat::default() };
    let refusal = world.step(|groups, cx| groups.consumer_heartbeat(GROUP, &beat, cx)).unwrap_err();

    assert_eq!((refusal.code(), world.state()), (GroupIdNotFound, ("Stable", 1)));
}
