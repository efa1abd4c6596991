//! The starting points of the single scenarios. All have three nodes.

use std::rc::Rc;

use super::node::Node;
use super::world::{Shape, World};
use crate::testing::seeds::for_each_seed;

/// Runs `scenario` on nodes that have not been started.
pub fn with_nodes(scenario: impl AsyncFn(&Rc<World>) + Copy + 'static) {
    let shape = Shape { nodes: 3, shards: 2, drives: 2 };
    for_each_seed(1, |seed| drop(World::run(seed, Some(shape), scenario)));
}

/// Runs `scenario` on a cluster that has its topics, and no clients.
pub fn with_topics(scenario: impl AsyncFn(&Rc<World>) + Copy + 'static) {
    with_nodes(async move |world| {
        world.heal_all();
        world.until_healthy().await;
        world.create_topics().await;
        world.until_healthy().await;
        // A node has the image a moment before it has the topics.
        let has_all = |node: &Node| {
            let routes = node.cluster().unwrap().node.routes.load_full();
            world.image().assignments().all(|(id, _)| routes.placement(id).is_ok())
        };
        world.until_true("all nodes have the topics", || world.nodes.iter().all(has_all)).await;
        scenario(world).await;
    });
}

/// Runs `scenario` on a cluster that has its topics and its clients, and then audits that.
pub fn with_clients(scenario: impl AsyncFn(&World) + Copy + 'static) {
    with_topics(async move |world| {
        let clients = world.start_work(World::run_clients);
        scenario(world).await;
        world.heal_all();
        world.finish([clients]).await;
        world.audit_surpluses();
    });
}
