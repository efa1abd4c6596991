//! The real engine on the simulated machine, against a plain model of the log.
//!
//! `SEED=n` replays one seed, and `SEEDS=n` runs that many in place of the quick set.

mod compaction;
mod model;
mod scenarios;
mod workload;

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

fn variable(name: &str) -> Option<u64> {
    std::env::var(name).ok().map(|text| text.parse().expect("it is a number"))
}

/// Runs `test` on each seed, and names the one that fails.
fn for_each_seed(quick: u64, test: impl Fn(u64)) {
    let all = 0..variable("SEEDS").unwrap_or(quick);
    for seed in variable("SEED").map_or(all, |seed| seed..seed + 1) {
        if let Err(panic) = catch_unwind(AssertUnwindSafe(|| test(seed))) {
            eprintln!("replay with: SEED={seed} cargo test --lib simulation");
            resume_unwind(panic);
        }
    }
}

#[test]
fn every_acknowledged_record_survives_power_cuts_kills_and_failed_writes() {
    for_each_seed(60, |seed| _ = workload::run(seed));
}

#[test]
fn compaction_and_deletion_are_safe_against_a_power_cut_at_any_step() {
    for_each_seed(20, compaction::run);
}

#[test]
fn partitions_that_wake_while_memory_is_short_get_their_appends_in() {
    for seed in [781, 979] {
        workload::run(seed);
    }
}

#[test]
fn a_seed_always_runs_the_same_way() {
    for_each_seed(3, |seed| assert_eq!(workload::run(seed), workload::run(seed)));
}
