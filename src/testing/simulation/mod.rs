//! The real engine on the simulated machine, against a plain model of the log.
//!
//! Every acknowledged record must survive every fault, and a seed must always run the same way.

#[cfg(feature = "broker")]
mod cluster;
mod compacted;
mod full_disk;
mod plain;
#[cfg(feature = "broker")]
mod redis;
mod runs;
mod scenarios;
mod scrubbing;
mod sweeps;
mod tables;
mod topic;
mod world;

use super::seeds::{Tally, add, for_each_seed};

#[test]
fn nothing_acknowledged_is_lost() {
    let mut tally = Tally::new();
    for_each_seed(40, |seed| add(&mut tally, runs::run(seed)));
    tally.iter().for_each(|(what, count)| println!("tally: {count} {what}"));
}

#[test]
fn a_seed_always_runs_the_same_way() {
    for seed in 0..3 {
        assert_eq!(runs::run(seed), runs::run(seed), "seed {seed}");
    }
}
