use super::*;

const SECOND: Duration = Duration::from_secs(1);

fn of_instance(beat: Heartbeat) -> Heartbeat {
    Heartbeat { instance_id: Some("host-1".into()), ..beat }
}

/// "a" is in epoch 1 and has been told to give up partitions 2 and 3, for which "b" waits.
fn mid_rebalance() -> World {
    let mut world = World::consumers(4);
    assert_eq!(world.told(join("a")), (1, Some(vec![0, 1, 2, 3])));
    assert_eq!(world.told(join("b")), (2, Some(vec![])));
    assert_eq!(world.told(beat("a", 1)), (1, Some(vec![0, 1])));
    world
}

#[test]
fn a_partition_moves_only_after_its_owner_has_given_it_up() {
    let mut world = mid_rebalance();

    assert_eq!(world.told(world.owning("a", 1, &[0, 1, 2])), (1, None));
    assert_eq!(world.told(beat("b", 2)), (2, None));
    assert_eq!(world.told(world.owning("a", 1, &[0, 1])), (2, None));
    assert_eq!(world.describe().state, "Reconciling");
    assert_eq!(world.told(beat("b", 2)), (2, Some(vec![2, 3])));
    assert_eq!(world.describe().state, "Stable");

    assert_eq!(world.told(beat("a", -1)), (-1, None));
    assert_eq!(world.describe().state, "Assigning");
    assert_eq!(world.told(beat("b", 2)), (3, Some(vec![0, 1, 2, 3])));
}

#[test]
fn a_steady_group_writes_nothing_even_after_a_restart_or_a_new_unrelated_topic() {
    let mut world = World::consumers(2);
    world.told(join("a"));
    world.restart();
    world.catalog.set("other", 1);
    let records = world.log.len();

    assert_eq!(world.told(world.owning("a", 1, &[0, 1])), (1, None));

    assert_eq!(world.log.len(), records);
}

#[test]
fn the_previous_epoch_passes_only_with_partitions_that_are_still_the_members() {
    let mut world = mid_rebalance();
    world.told(world.owning("a", 1, &[0, 1]));

    assert_eq!(world.told(world.owning("a", 1, &[0, 1])), (2, Some(vec![0, 1])));
    assert_eq!(world.send(world.owning("a", 1, &[0, 1, 2])), Err(FencedMemberEpoch));
    assert_eq!(world.send(beat("a", 1)), Err(FencedMemberEpoch));
    assert_eq!(world.send(beat("a", 3)), Err(FencedMemberEpoch));
    assert_eq!(world.send(beat("c", 2)), Err(UnknownMemberId));
    assert_eq!(world.told(join("a")), (2, Some(vec![0, 1])));
}

#[test]
fn a_silent_member_is_removed_when_its_session_ends() {
    let mut world = mid_rebalance();
    world.skip(SESSION - SECOND);
    assert_eq!(world.told(beat("b", 2)), (2, None));

    world.skip(SECOND);

    assert_eq!(world.told(beat("b", 2)), (3, Some(vec![0, 1, 2, 3])));
    assert_eq!(world.send(beat("a", 1)), Err(UnknownMemberId));
}

#[test]
fn heartbeats_do_not_save_a_member_that_keeps_revoked_partitions() {
    let mut world = mid_rebalance();

    for _ in 0..2 {
        assert_eq!(world.told(beat("a", 1)), (1, None));
        assert_eq!(world.told(beat("b", 2)), (2, None));
        world.skip(REBALANCE / 2);
    }

    assert_eq!(world.member_ids(), ["b"]);
}

#[test]
fn a_restart_in_the_middle_of_a_rebalance_fences_nobody_and_frees_nothing() {
    let mut world = mid_rebalance();
    world.skip(SESSION - SECOND);

    world.restart();

    world.skip(SESSION - SECOND);
    assert_eq!(world.told(beat("b", 2)), (2, None));
    assert_eq!(world.told(world.owning("a", 1, &[0, 1])), (2, None));
    assert_eq!(world.told(beat("b", 2)), (2, Some(vec![2, 3])));
}

#[test]
fn a_static_member_returns_to_its_partitions_without_a_rebalance() {
    let mut world = World::consumers(2);
    world.told(of_instance(join("old")));
    assert_eq!(world.send(of_instance(join("new"))), Err(UnreleasedInstanceId));

    assert_eq!(world.told(of_instance(beat("old", -2))), (-2, None));
    world.restart();

    assert_eq!(world.told(of_instance(join("new"))), (1, Some(vec![0, 1])));
    assert_eq!(world.send(of_instance(beat("old", 1))), Err(FencedInstanceId));
    assert_eq!(world.send(of_instance(beat("old", -2))), Err(FencedInstanceId));
    assert_eq!(world.member_ids(), ["new"]);
}

#[test]
fn a_static_member_that_stays_away_loses_its_partitions() {
    let mut world = World::consumers(1);
    world.told(of_instance(join("a")));
    world.told(of_instance(beat("a", -2)));
    world.skip(SESSION - SECOND);
    assert_eq!(world.told(join("b")), (2, Some(vec![])));

    world.skip(SECOND);

    assert_eq!(world.told(beat("b", 2)), (3, Some(vec![0])));
}

#[test]
fn the_assignment_follows_topics_as_they_come_grow_and_go() {
    let mut world = World::consumers(0);
    assert_eq!(world.told(join("a")), (1, Some(vec![])));

    world.catalog.set("t", 1);
    assert_eq!(world.told(beat("a", 1)), (2, Some(vec![0])));
    world.catalog.set("t", 2);
    assert_eq!(world.told(beat("a", 2)), (3, Some(vec![0, 1])));
    world.catalog.set("t", 0);
    world.catalog.set("t", 2);
    assert_eq!(world.told(beat("a", 3)), (3, Some(vec![])));
    assert_eq!(world.told(world.owning("a", 3, &[])), (4, Some(vec![0, 1])));
}

#[test]
fn a_pattern_matches_whole_names_of_present_and_later_topics() {
    let mut world = World::consumers(1);
    world.catalog.set("log-a", 2);
    world.catalog.set("my-log-a", 5);
    world.catalog.set("tt", 5);

    assert_eq!(world.told(join_matching("a", r"t|log-\pL")), (1, Some(vec![0, 0, 1])));

    world.catalog.set("log-b", 1);
    assert_eq!(world.told(beat("a", 1)), (2, Some(vec![0, 0, 1, 0])));
    let unsubscribe = Heartbeat { pattern: Some(String::new()), ..beat("a", 2) };
    assert_eq!(world.told(unsubscribe), (2, Some(vec![])));
}

#[test]
fn a_pattern_that_is_invalid_or_too_large_is_refused_and_makes_no_group() {
    let mut world = World::consumers(1);

    for pattern in ["[", "a)|(b", "(?=a)", "((a{999}){999}){999}", &"a".repeat(20_000)] {
        assert_eq!(world.send(join_matching("a", pattern)), Err(InvalidRegularExpression));
    }

    assert_eq!((world.machine.list().len(), world.log.len()), (0, 0));
}

#[test]
fn the_assignor_is_the_one_that_most_members_ask_for() {
    let mut world = World::consumers(1);
    let asking = |id, assignor| Heartbeat { assignor: Some(assignor), ..join(id) };

    world.told(join("a"));
    world.told(asking("b", Assignor::Range));
    assert_eq!(world.describe().assignor, Assignor::Range);
    world.told(asking("c", Assignor::Uniform));
    assert_eq!(world.describe().assignor, Assignor::Uniform);
}

#[test]
fn a_full_group_refuses_only_new_members() {
    let mut world = World::consumers(1);
    for id in 0..MAX_SIZE {
        world.told(join(&id.to_string()));
    }

    assert_eq!(world.send(join("one more")), Err(GroupMaxSizeReached));
    assert_eq!(world.told(join("0")), (MAX_SIZE as i32, Some(vec![0])));
}

#[test]
fn a_member_that_no_record_can_hold_is_refused_and_the_others_go_on() {
    let mut world = World::consumers(1);
    world.told(join("a"));
    let names = Some((0..MAX_WRITE_BYTES).map(|it| it.to_string()).collect());

    assert_eq!(world.send(Heartbeat { names, ..join("b") }), Err(InvalidRequest));

    assert_eq!(world.told(beat("a", 1)), (3, None));
    assert_eq!(world.member_ids(), ["a"]);
}
