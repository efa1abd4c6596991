use super::*;
use crate::broker::group::tests::offsets::{first_of, offset_of};

impl World {
    fn kinds(&self) -> Vec<(&'static str, &'static str)> {
        self.machine.list().into_iter().map(|it| (it.kind, it.state)).collect()
    }
}

#[test]
fn offsets_need_an_epoch_in_which_the_member_had_the_partition() {
    let mut world = World::consumers(1);
    world.told(join("a"));
    world.told(join("b"));
    world.told(beat("a", 1));

    assert_eq!(world.commit_as("a", 1, offset_of("t")), Ok(()));
    assert_eq!(world.commit_as("b", 1, offset_of("t")), Err(StaleMemberEpoch));
    assert_eq!(world.commit_as("a", 3, offset_of("t")), Err(StaleMemberEpoch));
    assert_eq!(world.commit_as("c", 2, offset_of("t")), Err(UnknownMemberId));
    assert_eq!(world.commit_as("", -1, offset_of("t")), Err(UnknownMemberId));
    assert_eq!(world.commit_as("a", 2, offset_of("t")), Ok(()));
    assert_eq!(world.machine.admit_fetch(GROUP, Some("a"), 1), Err(StaleMemberEpoch));
    assert_eq!(world.machine.admit_fetch(GROUP, Some("a"), 2), Ok(()));
    assert_eq!(world.machine.admit_fetch(GROUP, None, -1), Ok(()));
}

#[test]
fn offsets_of_subscribed_topics_are_kept_and_the_rest_expire_with_the_group() {
    let mut world = World::consumers(1);
    world.catalog.set("other", 1);
    world.told(join_matching("a", "t.*"));
    world.commit_as("a", 1, offset_of("t")).unwrap();
    world.commit_as("a", 1, offset_of("other")).unwrap();

    for _ in 0..=RETENTION.as_secs() / 30 {
        world.skip(Duration::from_secs(30));
        world.told(beat("a", 1));
    }

    assert_eq!(world.topics_with_offsets(), ["t"]);
    let deleted = world.step(|it, context| it.delete_offsets(GROUP, vec![first_of("t")], context));
    assert_eq!(deleted, Ok(vec![Err(GroupSubscribedToTopic)]));
    world.skip(SESSION);
    assert_eq!(world.kinds(), []);
    world.restart();
    assert_eq!(world.log, []);
}

#[test]
fn only_an_empty_group_is_deleted_and_it_leaves_no_record() {
    let mut world = World::consumers(1);
    world.told(join("a"));
    world.commit_as("a", 1, offset_of("t")).unwrap();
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
    let mut world = World::consumers(1);
    world.commit_as("", -1, offset_of("t")).unwrap();
    assert_eq!(world.kinds(), [("classic", "Empty")]);

    world.told(join("a"));

    world.restart();
    assert_eq!(world.kinds(), [("consumer", "Stable")]);
    assert_eq!(world.topics_with_offsets(), ["t"]);
}
