//! How a broker holds up as its data ages, grows and spreads.
//!
//! `cargo bench --bench scale [-- NAME...]` runs `cleaning`, `growth` and `crowd`, or those named.
//! `BENCH_CORELOG` names another binary, `BENCH_DIR` another drive, and `BENCH_SHRINK=N` divides
//! every size by N, for a trial. Each starts a broker of its own, and removes its files. A wrong
//! answer from the broker is a panic.

mod cleaning;
mod crowd;
mod growth;
mod rig;
#[path = "../../tests/support/mod.rs"]
mod support;

use std::env;
use std::process::ExitCode;
use std::sync::Arc;

const BENCHMARKS: [(&str, fn()); 3] =
    [("cleaning", cleaning::run), ("growth", growth::run), ("crowd", crowd::run)];

fn main() -> ExitCode {
    // `cargo test --all-targets` runs this too, without the flag.
    if !env::args().any(|argument| argument == "--bench") {
        return ExitCode::SUCCESS;
    }
    let names: Vec<_> = env::args().skip(1).filter(|it| !it.starts_with('-')).collect();
    if let Some(name) = names.iter().find(|it| BENCHMARKS.iter().all(|(name, _)| name != it)) {
        eprintln!("no benchmark is named {name:?}; use cleaning, growth or crowd");
        return ExitCode::FAILURE;
    }
    // Ctrl-C stops the broker. This process outlives it, fails, and so removes the files.
    signal_hook::flag::register(libc::SIGINT, Arc::default()).expect("signals can be handled");
    for (name, run) in BENCHMARKS {
        if names.is_empty() || names.iter().any(|it| it == name) {
            run();
        }
    }
    ExitCode::SUCCESS
}
