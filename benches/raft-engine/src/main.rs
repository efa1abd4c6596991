//! Durable appends of 1 KiB records to corelog's engine and to raft-engine, in interleaved rounds.
//!
//! `cargo run --release --manifest-path benches/raft-engine/Cargo.toml [-- NAME...]` runs the loads
//! of those names, or all. It stores in the current directory, or in `BENCH_DIR`.

mod stores;

use std::env;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use corelog::Wait;
use futures_util::stream::{FuturesUnordered, StreamExt};
use stores::{Corelog, RaftEngine, Store};

const ROUNDS: usize = 3;
const WARM_UP: Duration = Duration::from_secs(1);
const WINDOW: Duration = Duration::from_secs(2);

/// Both engines free memory on other threads than took it, which the C library's allocator locks.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Writers that each append some records, wait until all are durable, and start again.
struct Load {
    name: &'static str,
    writers: usize,
    records: usize,
    logs: usize,
    /// Whether the writers share a thread, if the engine's calls are async.
    are_tasks: bool,
}

/// raft-engine allows one writer at a time for each log, so writers have logs of their own.
const LOADS: [Load; 6] = [
    Load { name: "lone-1", writers: 1, records: 1, logs: 1, are_tasks: false },
    Load { name: "lone-1000", writers: 1, records: 1, logs: 1000, are_tasks: false },
    Load { name: "threads-1000", writers: 40, records: 1, logs: 1000, are_tasks: false },
    Load { name: "tasks-1000", writers: 1000, records: 1, logs: 1000, are_tasks: true },
    Load { name: "bulk-1", writers: 1, records: 250, logs: 1, are_tasks: false },
    Load { name: "bulk-1000", writers: 1, records: 250, logs: 1000, are_tasks: false },
];

/// Records a second.
fn measure<S: Store>(load: &Load) -> f64 {
    let dir = tempfile::tempdir_in(env::var_os("BENCH_DIR").unwrap_or(".".into())).unwrap();
    let store = S::open(dir.path(), load.logs);
    // A log's first append makes its files.
    store.append(0..load.logs, 1).wait();
    let (stop, appended) = (AtomicBool::new(false), AtomicU64::new(0));
    let write = async |writer: usize| {
        let mut turns = (writer..).step_by(load.writers).map(|turn| turn % load.logs);
        let logs = load.records.min(load.logs);
        while !stop.load(Relaxed) {
            store.append(turns.by_ref().take(logs), load.records / logs).await;
            appended.fetch_add(load.records as u64, Relaxed);
        }
    };
    let (records, began, owes_flush) = thread::scope(|scope| {
        let (write, writers) = (&write, 0..load.writers);
        if load.are_tasks && S::IS_ASYNC {
            scope.spawn(move || FuturesUnordered::from_iter(writers.map(write)).count().wait());
        } else {
            writers.for_each(|writer| drop(scope.spawn(move || write(writer).wait())));
        }
        let window = watch(&store, &appended);
        stop.store(true, Relaxed);
        window
    });
    let mut elapsed = began.elapsed();
    let records = appended.load(Relaxed) - records;
    store.close();
    if owes_flush {
        elapsed = began.elapsed();
    }
    records as f64 / elapsed.as_secs_f64()
}

/// Waits until the window ends. Returns the count and the time at which it began, and whether it
/// has put off more writing than it found.
fn watch(store: &impl Store, appended: &AtomicU64) -> (u64, Instant, bool) {
    let wait = |time: Duration, recyclings: u64| {
        let (began, goal) = (Instant::now(), store.recyclings().map(|first| first + recyclings));
        while began.elapsed() < time || store.recyclings() < goal {
            thread::sleep(Duration::from_millis(5));
        }
    };
    wait(WARM_UP, 1);
    let (records, began, unflushed) = (appended.load(Relaxed), Instant::now(), store.unflushed());
    wait(WINDOW, 5);
    let give_up = Instant::now() + began.elapsed() / 2;
    while store.unflushed() > unflushed && Instant::now() < give_up {
        thread::sleep(Duration::from_millis(1));
    }
    (records, began, store.unflushed() > unflushed)
}

fn main() {
    let names: Vec<_> = env::args().skip(1).collect();
    let known = LOADS.map(|load| load.name);
    if let Some(name) = names.iter().find(|name| !known.contains(&name.as_str())) {
        eprintln!("no load is named {name:?}; use {}", known.join(", "));
        std::process::exit(2);
    }
    for load in LOADS.iter().filter(|it| names.is_empty() || names.contains(&it.name.into())) {
        println!("{}: records a second of corelog, raft-engine, and that prefilled", load.name);
        let round = |_| {
            let ours = measure::<Corelog>(load);
            let theirs = [measure::<RaftEngine<false>>(load), measure::<RaftEngine<true>>(load)];
            println!("  {ours:8.0} {:8.0} {:8.0}", theirs[0], theirs[1]);
            theirs.map(|theirs| ours / theirs)
        };
        let rounds: Vec<_> = (0..ROUNDS).map(round).collect();
        for (peer, name) in ["raft-engine", "prefilled"].iter().enumerate() {
            let mut ratios: Vec<_> = rounds.iter().map(|round| round[peer]).collect();
            ratios.sort_by(f64::total_cmp);
            let (least, median, most) = (ratios[0], ratios[ROUNDS / 2], ratios[ROUNDS - 1]);
            println!("  against {name}: median {median:.2}, range {least:.2} to {most:.2}");
        }
    }
}
