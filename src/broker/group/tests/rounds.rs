//! Rounds of joining, and all the ways in which they end.

use super::*;

#[test]
fn a_second_member_starts_a_round_in_which_only_the_leader_learns_the_members() {
    let mut world = World::classic();
    let first = now(world.join(newcomer()));
    now(world.sync(&first, &[])).unwrap();

    let second = world.join(newcomer());
    assert!(second.is_empty());
    assert_eq!(world.heartbeat(&first), Err(RebalanceInProgress));
    let (leader, second) = (now(world.join(again(&first))), now(second));

    assert_eq!((leader.generation, leader.members.len()), (2, 2));
    assert_eq!((&second.leader, second.members.len()), (&first.member_id, 0));
    assert_eq!(world.heartbeat(&first), Err(IllegalGeneration));
    let waiting = world.sync(&second, &[]);
    assert!(waiting.is_empty());
    assert_eq!(now(world.sync(&leader, &[(&second, b"all")])).unwrap().assignment, "");
    assert_eq!(now(waiting).unwrap().assignment, "all");
}

#[test]
fn an_id_that_was_issued_holds_a_round_up_until_it_lapses() {
    let mut world = World::classic();
    let issued = now(world.join(Join { version: 4, ..newcomer() }));
    assert_eq!((issued.error, world.state()), (Some(MemberIdRequired), ("Empty", 0)));

    let other = world.join(newcomer());
    world.pass(SESSION - SECOND);
    assert!(other.is_empty());
    world.pass(SECOND);

    assert_eq!(now(other).members.len(), 1);
    assert_eq!(now(world.join(again(&issued))).error, Some(UnknownMemberId));
}

#[test]
fn a_group_that_nobody_joins_leaves_no_trace() {
    let mut world = World::classic();
    now(world.join(Join { version: 4, ..newcomer() }));
    assert_eq!(now(world.join(offering(&[]))).error, Some(InconsistentGroupProtocol));

    world.pass(SESSION);

    assert_eq!((world.state(), world.compact()), (("Dead", 0), 0));
}

#[test]
fn the_first_round_goes_on_while_newcomers_arrive() {
    let mut world = World::with(|config| config.initial_rebalance_delay = 3 * SECOND);
    let first = world.join(newcomer());
    world.pass(2 * SECOND);
    let _second = world.join(newcomer());

    world.pass(3 * SECOND);
    assert!(first.is_empty());
    world.pass(SECOND);

    let first = now(first);
    assert_eq!((first.generation, first.members.len()), (1, 2));
}

#[test]
fn a_silent_member_goes_when_its_session_ends() {
    let mut world = World::classic();
    let (silent, alive) = world.pair(newcomer(), newcomer());

    world.pass_with_heartbeats(SESSION - SECOND, &alive);
    assert_eq!(world.state(), ("Stable", 2));
    world.pass(SECOND);

    assert_eq!(world.heartbeat(&silent), Err(UnknownMemberId));
    assert_eq!(now(world.join(again(&alive))).leader, alive.member_id);
}

#[test]
fn a_member_that_sends_heartbeats_and_never_joins_goes_when_the_round_times_out() {
    let mut world = World::classic();
    let (leader, stuck) = world.pair(newcomer(), newcomer());
    let waiting = world.join(again(&leader));

    world.pass_with_heartbeats(REBALANCE - SECOND, &stuck);
    assert!(waiting.is_empty());
    world.pass(SECOND);

    assert_eq!(now(waiting).members.len(), 1);
    assert_eq!(world.heartbeat(&stuck), Err(UnknownMemberId));
}

#[test]
fn a_leader_that_sends_heartbeats_and_never_assigns_goes_too() {
    let mut world = World::classic();
    let (leader, other) = world.pair(newcomer(), newcomer());
    let leader = world.join(again(&leader));
    let (other, leader) = (now(world.join(again(&other))), now(leader));
    let waiting = world.sync(&other, &[]);

    world.pass_with_heartbeats(REBALANCE, &leader);

    assert_eq!(now(waiting), Err(RebalanceInProgress));
    assert_eq!(now(world.join(again(&other))).leader, other.member_id);
}

#[test]
fn a_follower_starts_a_round_only_if_its_metadata_has_changed() {
    let mut world = World::classic();
    let (_, follower) = world.pair(newcomer(), newcomer());

    assert_eq!(now(world.join(again(&follower))), follower);
    assert_eq!(world.state(), ("Stable", 2));

    // As a cooperative consumer does, when it has given up some partitions.
    let mut changed = again(&follower);
    changed.profile.protocols[0].metadata = "fewer".into();
    assert!(world.join(changed).is_empty());
    assert_eq!(world.state(), ("PreparingRebalance", 2));
}

#[test]
fn the_protocol_is_the_favourite_among_those_that_all_support() {
    let mut world = World::with(|config| config.initial_rebalance_delay = SECOND);
    let offers = [&["a", "b", "c"][..], &["c", "b"], &["d", "c", "b"]];
    let [first, _second, _third] = offers.map(|names| world.join(offering(names)));
    assert_eq!(now(world.join(offering(&["a"]))).error, Some(InconsistentGroupProtocol));
    let connect = Join { protocol_type: "connect".into(), ..offering(&["c"]) };
    assert_eq!(now(world.join(connect)).error, Some(InconsistentGroupProtocol));

    world.pass(2 * SECOND);

    assert_eq!(now(first).protocol.as_deref(), Some("c"));
}

#[test]
fn a_full_group_refuses_newcomers_and_keeps_its_members() {
    let mut world = World::with(|config| config.max_size = 2);
    let (_, follower) = world.pair(newcomer(), newcomer());

    assert_eq!(now(world.join(newcomer())).error, Some(GroupMaxSizeReached));

    assert_eq!(now(world.join(again(&follower))).error, None);
    assert_eq!(world.state(), ("Stable", 2));
}

#[test]
fn what_cannot_be_stored_is_refused() {
    let mut world = World::classic();
    let mut huge = newcomer();
    huge.profile.protocols[0].metadata = vec![0; MAX_WRITE].into();
    assert_eq!(now(world.join(huge)).error, Some(GroupMaxSizeReached));

    let leader = now(world.join(newcomer()));
    assert_eq!(now(world.sync(&leader, &[(&leader, &[0; MAX_WRITE])])), Err(UnknownServerError));
    assert_eq!((world.state(), world.compact()), (("PreparingRebalance", 1), 0));
}

#[test]
fn a_restart_keeps_the_generation_and_gives_each_member_a_whole_session() {
    let mut world = World::classic();
    let (leader, other) = world.pair(newcomer(), newcomer());
    let before = world.machine.describe_classic(GROUP);
    world.pass(SESSION - SECOND);

    world.restart();
    world.pass(SESSION - SECOND);

    assert_eq!(world.machine.describe_classic(GROUP), before);
    assert_eq!(world.heartbeat(&leader), Ok(()));
    world.pass(SECOND);
    assert_eq!(world.heartbeat(&other), Err(UnknownMemberId));
}

#[test]
fn generations_go_on_after_a_group_has_been_empty() {
    let mut world = World::classic();
    let (leader, other) = world.pair(newcomer(), newcomer());
    let waiting = world.join(again(&leader));
    assert_eq!(world.leave(identity(&leader)), Ok(()));
    assert_eq!(now(waiting).error, Some(UnknownMemberId));
    assert_eq!(world.leave(identity(&other)), Ok(()));

    world.restart();

    assert_eq!(world.state(), ("Empty", 0));
    assert_eq!(now(world.join(newcomer())).generation, 4);
}

#[test]
fn whatever_members_do_every_request_is_answered_and_the_group_ends_empty() {
    for seed in 0..300 {
        let mut random = fastrand::Rng::with_seed(seed);
        let delay = SECOND * random.u32(..2);
        let mut world = World::with(|it| (it.initial_rebalance_delay, it.max_size) = (delay, 4));
        let (mut joins, mut syncs, mut known) = (Vec::new(), Vec::new(), vec![Joined::default()]);
        for _ in 0..100 {
            let member = known[known.len() - 1 - random.usize(..known.len().min(4))].clone();
            match random.u8(..7) {
                0 | 1 => {
                    let mut join = if random.bool() { newcomer() } else { again(&member) };
                    join.version = random.i16(3..=9);
                    join.profile.instance_id =
                        random.choice([None, None, Some("a"), Some("b")]).flatten().map(Into::into);
                    joins.push(world.join(join));
                }
                2 | 3 => syncs.push(world.sync(&member, &[])),
                4 => drop(world.heartbeat(&member)),
                5 => drop(world.leave(identity(&member))),
                _ => world.pass(SECOND * random.u32(..8)),
            }
            known.extend(joins.extract_if(.., |join| !join.is_empty()).map(now));
        }

        world.pass(3 * REBALANCE);

        assert!(joins.iter().all(|join| !join.is_empty()), "seed {seed}");
        assert!(syncs.iter().all(|sync| !sync.is_empty()), "seed {seed}");
        assert!(matches!(world.state(), ("Empty" | "Dead", 0)), "seed {seed}");
    }
}
