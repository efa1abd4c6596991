//! Each target on its seeds, and on random changes to them. `SEEDS=n` makes that many changes in
//! place of the quick number, and `SEED=n` replays one.

use std::panic::catch_unwind;

use fastrand::Rng;

use super::*;
use crate::testing::seeds::variable;

/// Lengths that no input can back: fixed, and as varints.
const HUGE: [&[u8]; 3] = [b"\x7f\xff\xff\xff", b"\xff\xff\xff\xff\x0f", b"\x80\xff\xff\xff\x7f"];

fn mutated(seeds: &[Vec<u8>], mut random: Rng) -> Vec<u8> {
    let mut bytes = seeds[random.usize(..seeds.len())].clone();
    for _ in 0..random.usize(1..4) {
        let (at, huge) = (random.usize(..bytes.len()), HUGE[random.usize(..HUGE.len())]);
        match random.u8(..7) {
            0 | 1 => bytes[at] ^= 1 << random.u8(..8),
            2 | 3 => bytes[at] = random.u8(..),
            4 => bytes.truncate(at + 1),
            5 => drop(bytes.splice(at..=at, huge.iter().copied())),
            _ => bytes[at..].iter_mut().zip(huge).for_each(|(old, new)| *old = *new),
        }
    }
    bytes
}

fn exercise(target: &Target, quick: u64) {
    let seeds = (target.seeds)();
    for seed in &seeds {
        assert!((target.run)(seed), "a seed was refused: {}", seed.escape_ascii());
    }
    let all = 0..variable("SEEDS").unwrap_or(quick);
    let failed = variable("SEED").map_or(all, |seed| seed..seed + 1).filter(|&seed| {
        let input = mutated(&seeds, Rng::with_seed(seed));
        catch_unwind(|| (target.run)(&input)).is_err()
    });
    assert_eq!(Vec::from_iter(failed), [0; 0], "replay one of these with SEED=n");
}

#[test]
fn a_changed_request_never_panics_or_aborts() {
    exercise(&REQUEST, 30_000);
}

#[test]
fn a_changed_batch_is_refused_or_can_be_read_and_filtered() {
    exercise(&BATCH, 3_000);
}

#[test]
fn changed_files_never_panic_or_hang_the_engine() {
    exercise(&RECOVERY, 100);
}

#[test]
fn changed_settings_and_records_are_read_or_refused_in_plain_text() {
    exercise(&CONFIG, 1_000);
}
