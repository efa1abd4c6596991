//! Who may commit, and when offsets go.

use super::*;
use crate::base::types::{LeaderEpoch, Offset};
use crate::broker::coordinator::codec::Unreadable;

const RETENTION: Duration = Duration::from_secs(100);

fn short_lived() -> World {
    World::with(|it| (it.offsets_retention, it.retention_check_interval) = (RETENTION, SECOND))
}

fn outsider() -> Joined {
    Joined { generation: -1, ..Joined::default() }
}

pub fn first_of(topic: &str) -> TopicPartition {
    TopicPartition { topic: topic.into(), index: 0 }
}

pub fn offset_of(topic: &str) -> Commit {
    Commit {
        topic_id: None,
        partition: first_of(topic),
        offset: Offset(7),
        leader_epoch: LeaderEpoch(0),
        metadata: String::new(),
        retention_ms: None,
    }
}

impl World {
    /// The only member, which subscribes to "orders" and has committed for "refunds" too.
    fn member_with_offsets(&mut self) -> Joined {
        let member = now(self.join(newcomer()));
        self.assignment(&member).unwrap();
        self.commit(&member, offset_of("orders")).unwrap();
        self.commit(&member, offset_of("refunds")).unwrap();
        member
    }

    fn commit(&mut self, member: &Joined, commit: Commit) -> Answer<()> {
        self.commit_as(&member.member_id, member.generation, commit)
    }

    pub fn commit_as(&mut self, member_id: &str, generation: i32, commit: Commit) -> Answer<()> {
        let by = Committer {
            member_id: member_id.into(),
            instance_id: None,
            generation,
            knows_member_epochs: true,
            transaction: None,
        };
        self.step(|groups, context| groups.commit(GROUP, &by, vec![commit], context)).remove(0)
    }

    pub fn topics_with_offsets(&mut self) -> Vec<String> {
        let offsets = self.step(|groups, context| groups.fetch(GROUP, None, context));
        offsets.into_iter().map(|(partition, _)| partition.topic.to_string()).collect()
    }
}

#[test]
fn only_current_members_commit_and_not_while_they_wait_for_an_assignment() {
    let mut world = World::classic();
    let (leader, other) = world.pair(newcomer(), newcomer());
    assert_eq!(world.commit(&outsider(), offset_of("orders")), Err(UnknownMemberId));

    let rejoined = world.join(again(&leader));
    assert_eq!(world.commit(&other, offset_of("orders")), Ok(()));
    now(world.join(again(&other)));

    assert_eq!(world.commit(&other, offset_of("orders")), Err(IllegalGeneration));
    assert_eq!(world.commit(&now(rejoined), offset_of("orders")), Err(RebalanceInProgress));
}

#[test]
fn without_members_each_offset_ages_from_its_commit() {
    let mut world = short_lived();
    world.commit(&outsider(), offset_of("orders")).unwrap();
    world.pass(RETENTION - SECOND);
    world.commit(&outsider(), offset_of("refunds")).unwrap();
    world.restart();
    assert_eq!(world.topics_with_offsets(), ["orders", "refunds"]);

    world.pass(SECOND);
    assert_eq!(world.topics_with_offsets(), ["refunds"]);

    world.pass(RETENTION);
    assert_eq!((world.state(), world.compact()), (("Dead", 0), 0));
    assert_eq!(world.machine.budget.available(), BUDGET);
}

#[test]
fn a_subscribed_topics_offsets_age_only_from_when_the_group_is_empty() {
    let mut world = short_lived();
    let member = world.member_with_offsets();

    world.pass_with_heartbeats(2 * RETENTION, &member);
    world.leave(identity(&member)).unwrap();
    world.restart();
    world.pass(RETENTION - SECOND);
    assert_eq!(world.topics_with_offsets(), ["orders"]);

    world.pass(SECOND);
    assert_eq!((world.state(), world.compact()), (("Dead", 0), 0));
}

#[test]
fn an_old_client_can_choose_the_retention() {
    let mut world = short_lived();
    world.commit(&outsider(), Commit { retention_ms: Some(2000), ..offset_of("orders") }).unwrap();
    world.restart();

    world.pass(SECOND);
    assert_eq!(world.topics_with_offsets(), ["orders"]);
    world.pass(SECOND);
    assert_eq!(world.state(), ("Dead", 0));
}

#[test]
fn many_offsets_expire_in_several_steps_of_one_check() {
    let mut world = short_lived();
    world.commit(&outsider(), offset_of("orders")).unwrap();
    let offsets = &world.machine.entries[GROUP].offsets;
    let committed = offsets.values().next().cloned();
    for index in 1..=expiry::MAX_PER_STEP as i32 {
        let (partition, committed) =
            (TopicPartition { index, ..first_of("orders") }, committed.clone());
        world.machine.replay(Record::Offset { group: GROUP.into(), partition, committed });
    }

    world.pass(RETENTION);
    assert_eq!(world.machine.entries[GROUP].offsets.len(), 1);

    world.pass(Duration::from_millis(1));
    assert_eq!((world.state(), world.compact()), (("Dead", 0), 0));
}

#[test]
fn a_new_topic_of_the_same_name_has_no_offsets() {
    let mut world = short_lived();
    world.commit(&outsider(), offset_of("orders")).unwrap();
    world.commit(&outsider(), offset_of("refunds")).unwrap();

    world.catalog.set("orders", 0);
    world.catalog.set("orders", 2);

    assert_eq!(world.topics_with_offsets(), ["refunds"]);
    world.pass(SECOND);
    assert_eq!(world.compact(), 1);
}

#[test]
fn what_members_use_cannot_be_deleted() {
    let mut world = World::classic();
    let member = world.member_with_offsets();

    let partitions = ["orders", "refunds", "missing"].map(first_of).into();
    let answers = world.step(|groups, context| groups.delete_offsets(GROUP, partitions, context));
    let expected = vec![Err(GroupSubscribedToTopic), Ok(()), Err(UnknownTopicOrPartition)];
    assert_eq!(answers, Ok(expected));
    assert_eq!(world.topics_with_offsets(), ["orders"]);
    assert_eq!(world.step(|groups, context| groups.delete(GROUP, context)), Err(NonEmptyGroup));

    world.leave(identity(&member)).unwrap();
    assert_eq!(world.step(|groups, context| groups.delete(GROUP, context)), Ok(()));
    assert_eq!((world.state(), world.compact()), (("Dead", 0), 0));
}

#[test]
fn a_truncated_or_newer_record_is_unreadable() {
    let mut world = World::classic();
    let (member, _) = world.pair(newcomer(), newcomer());
    world.commit(&member, offset_of("orders")).unwrap();
    let decode = |key: &[u8], value: &[u8]| Record::decode(Decoder(key), Some(Decoder(value)));

    assert_eq!(world.compact(), 2);
    for (key, value) in &world.log {
        let value = value.as_deref().unwrap();
        assert_eq!(decode(key, &value[..value.len() - 2]), Err(Unreadable::Malformed));
        assert_eq!(decode(key, &[0, 99]), Err(Unreadable::Unknown(99)));
        assert_eq!(decode(&[0, 77], value), Err(Unreadable::Unknown(77)));
    }
}
