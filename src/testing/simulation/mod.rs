//! The real engine on the simulated machine, against a plain model of the log.
//!
//! `SEED=n` replays one seed. `SEEDS=n` runs that many in place of the quick set,
//! from `FIRST_SEED`.

#[cfg(feature = "broker")]
mod cluster;
mod compacted;
mod full_disk;
mod model;
mod plain;
mod scenarios;
mod scrubbing;
mod sweeps;
mod tables;
mod topic;
mod world;

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

use fastrand::Rng;

fn variable(name: &str) -> Option<u64> {
    std::env::var(name).ok().map(|text| text.parse().expect("it is a number"))
}

/// Runs `test` on each seed, and names the one that fails.
fn for_each_seed(quick: u64, mut test: impl FnMut(u64)) {
    let first = variable("FIRST_SEED").unwrap_or(0);
    let all = first..first + variable("SEEDS").unwrap_or(quick);
    for seed in variable("SEED").map_or(all, |seed| seed..seed + 1) {
        if let Err(panic) = catch_unwind(AssertUnwindSafe(|| test(seed))) {
            let test = std::thread::current().name().unwrap_or("simulation").to_owned();
            eprintln!("replay with: SEED={seed} cargo test --lib {test}");
            resume_unwind(panic);
        }
    }
}

fn pick<T: Copy, const N: usize>(random: &mut Rng, choices: [T; N]) -> T {
    choices[random.usize(..N)]
}

#[test]
fn nothing_acknowledged_is_lost() {
    let mut tally = world::Tally::new();
    for_each_seed(40, |seed| {
        world::run(seed)
            .into_iter()
            .for_each(|(what, count)| *tally.entry(what).or_default() += count);
    });
    tally.iter().for_each(|(what, count)| println!("tally: {count} {what}"));
}

#[test]
fn a_seed_always_runs_the_same_way() {
    for seed in 0..3 {
        assert_eq!(world::run(seed), world::run(seed), "seed {seed}");
    }
}
