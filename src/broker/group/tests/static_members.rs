//! Members with an instance id, which keep their place when their process restarts.

use super::*;

fn instance(id: &str, version: i16) -> Join {
    let mut join = Join { version, ..newcomer() };
    join.profile.instance_id = Some(id.into());
    join
}

fn static_pair() -> (World, Joined, Joined) {
    let mut world = World::classic();
    let (leader, other) = world.pair(instance("a", 5), instance("b", 5));
    (world, leader, other)
}

#[test]
fn a_new_process_takes_over_without_a_round_and_the_old_one_stays_fenced() {
    let (mut world, leader, old) = static_pair();

    let new = now(world.join(instance("b", 5)));
    world.restart();

    assert_eq!((new.generation, world.assignment(&new)), (2, Ok("b".into())));
    assert_eq!(world.heartbeat(&leader), Ok(()));
    let stale = Join { member_id: old.member_id, ..instance("b", 5) };
    assert_eq!(now(world.join(stale)).error, Some(FencedInstanceId));
}

#[test]
fn a_process_whose_id_the_log_never_saw_rejoins_after_a_restart() {
    let (mut world, leader, old) = static_pair();
    let round = world.join(Join { member_id: leader.member_id, ..instance("a", 5) });
    let new = now(world.join(instance("b", 5)));
    assert_eq!(now(round).generation, 3);

    world.restart();

    let returning = Join { member_id: new.member_id, ..instance("b", 5) };
    assert_eq!(now(world.join(returning)).error, Some(UnknownMemberId));
    assert_eq!(now(world.join(instance("b", 5))).error, None);
    let stale = Join { member_id: old.member_id, ..instance("b", 5) };
    assert_eq!(now(world.join(stale)).error, Some(FencedInstanceId));
}

#[test]
fn a_returning_leader_is_kept_from_assigning() {
    let (mut world, first, _) = static_pair();

    let old_client = now(world.join(instance("a", 8)));
    assert_eq!((&old_client.leader, old_client.members.len()), (&first.member_id, 0));

    let new_client = now(world.join(instance("a", 9)));
    assert_eq!((&new_client.leader, new_client.members.len()), (&new_client.member_id, 2));
    assert!(new_client.skip_assignment);
    assert_eq!(world.assignment(&new_client), Ok("a".into()));
}

#[test]
fn a_process_that_waits_in_a_round_is_fenced_by_its_successor() {
    let (mut world, leader, _) = static_pair();
    let waiting = world.join(Join { member_id: leader.member_id, ..instance("a", 5) });

    let successor = world.join(instance("a", 5));

    assert_eq!(now(waiting).error, Some(FencedInstanceId));
    assert!(successor.is_empty());
}

#[test]
fn one_that_misses_a_round_keeps_its_place_but_not_the_lead() {
    let mut world = World::classic();
    let (absent, _) = world.pair(instance("a", 5), newcomer());
    let third = world.join(newcomer());

    world.pass_with_heartbeats(REBALANCE, &absent);

    let third = now(third);
    assert_eq!((&third.leader, third.members.len()), (&third.member_id, 2));
}

#[test]
fn an_operator_removes_one_by_its_instance_id() {
    let (mut world, ..) = static_pair();
    let named = |member: &str, instance: &str| Identity {
        member_id: member.into(),
        instance_id: Some(instance.into()),
    };

    assert_eq!(world.leave(named("other", "b")), Err(FencedInstanceId));
    assert_eq!(world.leave(named("", "c")), Err(UnknownMemberId));
    assert_eq!(world.leave(named("", "b")), Ok(()));

    assert_eq!(world.state(), ("PreparingRebalance", 1));
}
