//! Slow networks, slow drives and new addresses.

use std::time::Duration;

use super::setup::{with_clients, with_nodes};
use crate::runtime::io;

/// A cluster must be founded, keep its controller, and replace it after a kill.
fn elects_with(round_trip_ms: u64, slowest_request_ms: u64, session_ms: u64) {
    with_nodes(async move |world| {
        world.switch.state().latency = Duration::from_millis(round_trip_ms) / 2;
        world.session.set(Duration::from_millis(session_ms));
        for node in &world.nodes {
            node.host().slowness.set(Duration::from_millis(slowest_request_ms));
            world.start(node);
        }
        world.until_healthy().await;
        // An election while the voters are added can fence a node up to a session later.
        io::sleep(2 * world.session.get()).await;
        world.until_healthy().await;
        let (first, term) = world.until(async || world.controller().await.ok_or("none")).await;
        let image = world.image();
        io::sleep(Duration::from_secs(15)).await;
        assert_eq!((world.controller().await, world.image()), (Some((first, term)), image));

        world.node(first).kill();
        world.until_controller(|node, _| node != first).await;
        let others = || world.nodes.iter().filter(|it| it.id != first);
        let is_live = |node| world.image().is_live(node);
        let is_settled = || !is_live(first) && others().all(|it| is_live(it.id));
        world.until_true("only the dead node is fenced", is_settled).await;
        world.start(world.node(first));
        world.until_healthy().await;
    });
}

#[test]
fn a_controller_is_elected_over_long_round_trips_and_on_slow_drives() {
    elects_with(200, 0, 2000);
    elects_with(500, 0, 2000);
    elects_with(0, 100, 2000);
}

#[test]
fn a_longer_session_allows_for_a_slow_network_and_slow_drives_together() {
    elects_with(500, 150, 6000);
}

#[test]
fn voters_that_all_change_address_find_each_other_from_their_peers() {
    with_clients(async |world| {
        world.kill_all();
        world.switch.state().subnet += 1;
        world.heal_all();
        world.until_healthy().await;
        for node in &world.nodes {
            let address = world.image().registration(node.id).unwrap().address.clone();
            assert_eq!(address, world.switch.address(node.index()));
        }
    });
}
