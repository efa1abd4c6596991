//! Choosing the seeds of a randomized test, and counting what they did.
//!
//! `SEED=n` replays one seed. `SEEDS=n` runs that many in place of the quick set, starting from
//! `FIRST_SEED`.

use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

use fastrand::Rng;

/// How often each thing happened.
pub type Tally = BTreeMap<&'static str, u64>;

pub fn add(total: &mut Tally, tally: Tally) {
    tally.into_iter().for_each(|(what, count)| *total.entry(what).or_default() += count);
}

pub fn variable(name: &str) -> Option<u64> {
    std::env::var(name).ok().map(|text| text.parse().expect("it is a number"))
}

/// Runs `test` on each seed, and names the one that fails.
pub fn for_each_seed(quick: u64, mut test: impl FnMut(u64)) {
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

pub fn pick<T: Copy, const N: usize>(random: &mut Rng, choices: [T; N]) -> T {
    choices[random.usize(..N)]
}
