//! Copies from when a node was the only voter, which needs nobody to elect it.

use std::rc::Rc;
use std::time::Duration;

use super::node::{Node, NodeBackup};
use super::setup::with_nodes;
use super::world::World;
use crate::runtime::io;

/// Founds the cluster, and returns its founder with a copy of that from when it first could vote.
async fn found(world: &World) -> (&Node, Rc<NodeBackup>) {
    let founder = &world.nodes[0];
    world.heal_all();
    while founder.inspect(|it| it.has_vote()).await != Some(true) {
        io::sleep(Duration::from_millis(1)).await;
    }
    let copy = world.back_up(founder);
    world.recover().await;
    (founder, copy)
}

#[test]
fn a_copy_from_the_founding_does_not_lead_a_quorum_of_its_own() {
    with_nodes(async |world| {
        let (founder, copy) = found(world).await;
        world.wipe(founder);
        io::sleep(Duration::from_secs(3)).await;
        world.recover().await;
        let controller = world.controller().await;

        world.restart_from(founder, &copy);

        for _ in 0..100 {
            io::sleep(Duration::from_millis(20)).await;
            assert_eq!(world.controller().await, controller);
        }
        world.recover().await;
    });
}

#[test]
fn a_copy_from_the_founding_that_starts_first_waits_for_the_other_founders() {
    with_nodes(async |world| {
        let (founder, copy) = found(world).await;
        world.kill_all();

        world.restart_from(founder, &copy);

        for _ in 0..50 {
            io::sleep(Duration::from_millis(200)).await;
            assert_eq!(world.controller().await, None);
        }
        assert!(founder.cluster().unwrap().problem().unwrap().contains("the only voter"));
        world.recover().await;
    });
}

#[test]
fn a_copy_of_a_cluster_of_one_yields_to_the_cluster_that_grew_from_it() {
    with_nodes(async |world| {
        let (first, others) = (&world.nodes[0], &world.nodes[1..]);
        world.start_unaware(first);
        world.until_true("the node is live", || world.image().is_live(first.id)).await;
        let copy = world.back_up(first);
        world.recover().await;
        world.kill_all();

        world.restore(first, &copy);
        world.start_unaware(first);
        world.until_controller(|node, _| node == first.id).await;
        others.iter().for_each(|node| world.start(node));

        let has_diverged = |node: &Node| node.cluster().is_some_and(|it| it.surplus().diverged);
        let has_stopped = || {
            assert!(!others.iter().any(has_diverged));
            has_diverged(first)
        };
        world.until_true("the copy stops", has_stopped).await;
        assert_ne!(world.controller().await.unwrap().0, first.id);
    });
}
