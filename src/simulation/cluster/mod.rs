//! Whole clusters in one thread: the real engine, quorum, controller and replication on simulated
//! hosts and a simulated network, against a ledger of what their clients have been told.
//!
//! Seeds are chosen as for the engine's simulation. `TRACE=info` or `debug` prints the nodes' logs.

mod audit;
mod backups;
mod book;
mod clients;
mod counters;
mod faults;
mod ledger;
mod members;
mod node;
mod operator;
mod stale;
mod stories;
mod surroundings;
mod transactors;
mod world;

use std::time::Duration;

use super::for_each_seed;
use super::world::Tally;
use world::World;

const STORM: Duration = Duration::from_secs(25);

fn run(seed: u64, storm: Duration) -> Tally {
    World::run(seed, None, async move |world| {
        if world.below(4) == 0 {
            world.run_alone(world.any_node()).await;
        }
        world.heal_all();
        // In the other seeds, faults meet the founding of the cluster too.
        if world.choose([true, true, true, false]) {
            world.until_calm().await;
        }
        let work = [
            world.start_clients(),
            world.start_operator(),
            world.start_transactors(),
            world.start_counting(),
        ];
        world.storm(storm).await;
        world.finish(work).await;
        world.audit_transactions().await;
        world.audit_surpluses();
    })
}

#[test]
fn a_cluster_loses_nothing_and_recovers_from_every_fault() {
    let mut tally = Tally::new();
    for_each_seed(3, |seed| {
        run(seed, STORM)
            .into_iter()
            .for_each(|(what, count)| *tally.entry(what).or_default() += count);
    });
    tally.iter().for_each(|(what, count)| println!("tally: {count} {what}"));
}

#[test]
fn a_seed_always_runs_a_cluster_the_same_way() {
    for_each_seed(1, |seed| assert_eq!(run(seed, STORM / 3), run(seed, STORM / 3)));
}
