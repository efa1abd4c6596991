//! Whole clusters in one thread: the real engine, quorum, controller and replication on simulated
//! hosts and a simulated network, against a history of what their clients have been told.
//!
//! Seeds are chosen as for the engine's simulation. `TRACE=info` or `debug` prints the nodes' logs.

mod audit;
mod backups;
mod clients;
mod counters;
mod environment;
mod faults;
mod history;
mod markers;
mod members;
mod node;
mod only_voter;
mod operator;
mod queue_history;
mod queues;
mod scenarios;
mod setup;
mod stale;
mod supervisor;
mod tier;
mod transaction_history;
mod transactions;
mod world;

use std::time::Duration;

use crate::testing::seeds::{Tally, add, for_each_seed, variable};
use world::World;

const FAULT_PERIOD: Duration = Duration::from_secs(25);

/// The least that 100 seeds do of each thing. They do about three times as much.
const LEAST: [(&str, u64); 44] = [
    ("accepted jobs", 2000),
    ("abandoned transactions", 200),
    ("aborts", 1000),
    ("acknowledged appends", 50_000),
    ("answers of a table", 7000),
    ("audited tables of followers", 60),
    ("blocked ports", 10),
    ("changes of the voters", 8),
    ("checked restore points", 100),
    ("clusters that grew from a lone broker", 8),
    ("commits", 2000),
    ("dead letters", 300),
    ("delayed jobs", 1000),
    ("deleted topics", 25),
    ("drains", 10),
    ("failed drives", 10),
    ("full disks", 10),
    ("graceful stops", 10),
    ("hung drives", 10),
    ("isolated nodes", 10),
    ("jumps of a clock", 10),
    ("kills", 10),
    ("late writes", 500),
    ("moves away and back", 80),
    ("moves between shards", 250),
    ("offloaded replicas", 200),
    ("one-way partitions", 20),
    ("partitions that removed tombstones", 30),
    ("partitions whose logs were compared", 100),
    ("pauses", 10),
    ("periods of lost, late and repeated frames", 20),
    ("power cuts of all nodes", 10),
    ("power cuts of one node", 10),
    ("quick restarts", 20),
    ("redelivered jobs", 1000),
    ("removals", 5),
    ("restores beside a node that lags", 7),
    ("restores in an outage", 20),
    ("restores of an earlier run", 10),
    ("restores of the latest run", 35),
    ("slow drives", 10),
    ("stuck cores", 10),
    ("wiped nodes", 25),
    ("writes that a store reported as failed, and completed", 300),
];
/// Fewer seeds than this may miss a minimum by chance.
const ENOUGH_SEEDS: u64 = 200;

fn run(seed: u64, fault_period: Duration) -> Tally {
    World::run(seed, None, async move |world| {
        if world.below(2) == 0 {
            world.store.get_or_init(Default::default);
        }
        if world.below(4) == 0 {
            world.run_alone(world.any_node()).await;
        }
        world.heal_all();
        // In the other seeds, faults meet the founding of the cluster too.
        if world.choose([true, true, true, false]) {
            world.until_healthy().await;
        }
        let work = [
            world.start_work(World::run_clients),
            world.start_work(World::run_operator),
            world.start_work(World::run_transactions),
            world.start_work(World::run_counters),
            world.start_work(World::run_store),
        ];
        let jobs = queues::Jobs::start(world);
        world.inject_faults(fault_period).await;
        world.finish(work).await;
        world.audit_transactions().await;
        jobs.audit().await;
        world.audit_store().await;
        world.audit_surpluses();
    })
}

/// The things that have happened less often than `least` makes of their figures.
fn too_rare(tally: &Tally, least: impl Fn(u64) -> u64) -> Vec<&'static str> {
    let rare = LEAST.iter().filter(|(what, figure)| tally.get(what) < Some(&least(*figure)));
    rare.map(|(what, _)| *what).collect()
}

/// Unless seeds are chosen, it runs as many as it takes for each thing to happen.
#[test]
fn a_cluster_loses_nothing_and_recovers_from_every_fault() {
    let (mut tally, is_quick) = (Tally::new(), variable("SEEDS").or(variable("SEED")).is_none());
    for_each_seed(ENOUGH_SEEDS, |seed| {
        if !(is_quick && too_rare(&tally, |_| 1).is_empty()) {
            add(&mut tally, run(seed, FAULT_PERIOD));
        }
    });
    tally.iter().for_each(|(what, count)| println!("tally: {count} {what}"));
    if tally["seeds"] >= ENOUGH_SEEDS {
        assert_eq!(too_rare(&tally, |figure| figure * tally["seeds"] / 100), [""; 0]);
    }
}

#[test]
fn a_seed_always_runs_a_cluster_the_same_way() {
    for_each_seed(1, |seed| assert_eq!(run(seed, FAULT_PERIOD / 3), run(seed, FAULT_PERIOD / 3)));
}
