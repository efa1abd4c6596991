//! Each target on its seeds, and on random changes to them. `SEEDS` and `SEED` choose the changes.

use fastrand::Rng;

use super::*;
use crate::testing::seeds::for_each_seed;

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
    for_each_seed(quick, |seed| _ = (target.run)(&mutated(&seeds, Rng::with_seed(seed))));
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
