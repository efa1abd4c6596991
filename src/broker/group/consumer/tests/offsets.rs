use super::*;
use crate::base::types::{LeaderEpoch, Offset};
use crate::broker::group::{Answer, Commit, Committer, TopicPartition};

fn partition(topic: &str) -> TopicPartition {
    TopicPartition { topic: topic.into(), index: 0 }
}

impl World {
    fn commit(&mut self, member_id: &str, generation: i32, topic: &str) -> Answer<()> {
        let by = Committer {
            member_id: member_id.into(),
            instance_id: None,
            generation,
            knows_member_epochs: true,
            transaction: None,
        };
        let commit = Commit {
            partition: partition(topic),
            offset: Offset(7),
            leader_epoch: LeaderEpoch(0),
            metadata: String::new(),
            retention_ms: None,
        };
        self.step(|groups, context| groups.commit(GROUP, &by, vec![commit], context)).remove(0)
    }

    fn committed_topics(&mut self) -> Vec<String> {
        let offsets = self.step(|groups, context| groups.fetch(GROUP, None, context));
        offsets.into_iter().map(|(partition, _)| partition.topic.to_string()).collect()
    }

    fn kinds(&self) -> Vec<(&'static str, &'static str)> {
        self.groups.list().into_iter().map(|it| (it.kind, it.state)).collect()
    }
}

#[test]
fn offsets_need_the_members_present_epoch() {
    let mut world = World::new(1);
    world.told(join("a"));
    world.told(join("b"));
    world.told(beat("a", 1));

    assert_eq!(world.commit("a", 1, "t"), Err(StaleMemberEpoch));
    assert_eq!(world.commit("c", 2, "t"), Err(UnknownMemberId));
    assert_eq!(world.commit("", -1, "t"), Err(UnknownMemberId));
    assert_eq!(world.commit("a", 2, "t"), Ok(()));
    assert_eq!(world.groups.admit_fetch(GROUP, Some("a"), 1), Err(StaleMemberEpoch));
    assert_eq!(world.groups.admit_fetch(GROUP, Some("a"), 2), Ok(()));
    assert_eq!(world.groups.admit_fetch(GROUP, None, -1), Ok(()));
}

#[test]
fn offsets_of_subscribed_topics_are_kept_and_the_rest_expire_with_the_group() {
    let mut world = World::new(1);
    world.catalog.set("other", 1);
    world.told(join_matching("a", "t.*"));
    world.commit("a", 1, "t").unwrap();
    world.commit("a", 1, "other").unwrap();

    for _ in 0..=RETENTION.as_secs() / 30 {
        world.pass(Duration::from_secs(30));
        world.told(beat("a", 1));
    }

    assert_eq!(world.committed_topics(), ["t"]);
    let deleted = world.step(|it, context| it.delete_offsets(GROUP, vec![partition("t")], context));
    assert_eq!(deleted, Ok(vec![Err(GroupSubscribedToTopic)]));
    world.pass(SESSION);
    assert_eq!(world.kinds(), []);
    world.restart();
    assert_eq!(world.log, []);
}

#[test]
fn only_an_empty_group_is_deleted_and_it_leaves_no_record() {
    let mut world = World::new(1);
    world.told(join("a"));
    world.commit("a", 1, "t").unwrap();
    assert_eq!(world.step(|groups, context| groups.delete(GROUP, context)), Err(NonEmptyGroup));
    world.told(beat("a", -1));
    assert_eq!(world.kinds(), [("consumer", "Empty")]);

    assert_eq!(world.step(|groups, context| groups.delete(GROUP, context)), Ok(()));

    world.restart();
    assert_eq!(world.log, []);
    assert_eq!(world.send(beat("a", 1)), Err(GroupIdNotFound));
}

#[test]
fn a_group_that_only_has_offsets_takes_this_protocol_and_keeps_them() {
    let mut world = World::new(1);
    world.commit("", -1, "t").unwrap();
    assert_eq!(world.kinds(), [("classic", "Empty")]);

    world.told(join("a"));

    world.restart();
    assert_eq!(world.kinds(), [("consumer", "Stable")]);
    assert_eq!(world.committed_topics(), ["t"]);
}
