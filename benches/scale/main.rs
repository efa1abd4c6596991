//! How a broker holds up as its data ages, grows and spreads.
//!
//! `cargo bench --bench scale [-- NAME...]` runs those named, or else all but the long `soak`.
//! `BENCH_CORELOG` names another binary, `BENCH_DIR` another drive, and `BENCH_SHRINK=N` divides
//! every size by N, for a trial. Each starts a broker of its own, and removes its files. A wrong
//! answer from the broker is a panic.

mod bounds;
mod cleaning;
mod crowd;
mod growth;
mod load;
mod restart;
mod rig;
mod soak;
#[path = "../../tests/support/mod.rs"]
mod support;

use std::env;
use std::process::ExitCode;
use std::sync::Arc;

const BENCHMARKS: [(&str, fn()); 10] = [
    ("cleaning", cleaning::run),
    ("growth", growth::run),
    ("restart", restart::run),
    ("crowd", crowd::run),
    ("connections", load::connections),
    ("readers", load::readers),
    ("flood", load::flood),
    ("producers", bounds::producers),
    ("metadata", bounds::metadata),
    ("soak", soak::run),
];

fn main() -> ExitCode {
    // `cargo test --all-targets` runs this too, without the flag.
    if !env::args().any(|argument| argument == "--bench") {
        return ExitCode::SUCCESS;
    }
    let names: Vec<_> = env::args().skip(1).filter(|it| !it.starts_with('-')).collect();
    if let Some(name) = names.iter().find(|it| BENCHMARKS.iter().all(|(name, _)| name != it)) {
        let known = BENCHMARKS.map(|(name, _)| name).join(", ");
        eprintln!("no benchmark is named {name:?}; use one of {known}");
        return ExitCode::FAILURE;
    }
    // Ctrl-C stops the broker. This process outlives it, fails, and so removes the files.
    signal_hook::flag::register(libc::SIGINT, Arc::default()).expect("signals can be handled");
    for (name, run) in BENCHMARKS {
        if (names.is_empty() && name != "soak") || names.iter().any(|it| it == name) {
            run();
        }
    }
    ExitCode::SUCCESS
}
