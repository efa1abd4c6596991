//! corelog's event loop against glommio, and the `crc-fast` crate against `crc32c`.
//!
//! # Method
//!
//! Each row of a table is some pairs of runs, and the side that goes first alternates. A run starts
//! its own pinned threads, warms up, and then counts the operations and the CPU time in a window.
//! The CPU time is that of the whole process, so it includes io_uring's workers. A cell is the
//! median and the range over the pairs, and a ratio is taken within each pair. With one operation
//! in flight, the mean latency is the inverse of the rate. Both sides allocate with mimalloc.
//!
//! | load | an operation |
//! |---|---|
//! | `write-*` | a direct, durable write of one reused buffer, at the next position of a 256 MiB file that was written before: `RWF_DSYNC` for corelog, `O_DSYNC` for glommio |
//! | `ping-pong` | a number sent to another core, and its answer: `Mailbox::call`, or a shared channel each way |
//! | `one-way-jobs` | a boxed closure, sent through a queue of 4,096 and run on another core |
//! | `one-way-values` | the same for corelog, whose mailbox carries only closures; a bare number for glommio |
//! | `tcp-*` | 128 bytes echoed over loopback, with a task for each end of a connection, the clients on one core and the servers on another |
//! | `crc-*` | the CRC-32C of bytes that are in the CPU's cache, aligned as those of a record batch |
//!
//! A mailbox takes any number of senders on any runtime, and a shared channel takes one.
//!
//! Polling in place of sleeping buys latency with CPU time, so the loops run under three policies:
//!
//! | polling | corelog | glommio |
//! |---|---|---|
//! | `never` | sleeps at once | sleeps at once |
//! | `1 ms` | polls for 1 ms first | polls for 1 ms first |
//! | `default` | as a shard: polls for a moment while requests keep coming within it | sleeps at once |
//!
//! glommio registers 10 MiB of buffers with each of its rings. Unless the process may lock that
//! much memory, glommio goes on without them, so run as root or after `ulimit -l unlimited`.
//!
//! `cargo run --release --manifest-path benches/alternatives/Cargo.toml -- --help` lists the flags.
//! The `checksum` script compares the two checksum crates inside the broker.

// The event loop is private to corelog, so its source is compiled here too.
#[allow(dead_code, unused_imports)]
#[path = "../../../src/base/mod.rs"]
#[rustfmt::skip]
mod base;
#[allow(dead_code, unused_imports)]
#[path = "../../../src/runtime/mod.rs"]
#[rustfmt::skip]
mod runtime;

mod load;
mod meter;
mod on_corelog;
mod on_glommio;
mod table;

use std::hint::black_box;
use std::time::Duration;
use std::{env, process};

use load::{LOADS, Polling, Run};
use meter::{Meter, Sample};
use runtime::io::system;
use table::Table;

const USAGE: &str = "\
Usage: alternatives [--pairs N] [--millis N] [NAME...]

  --pairs N   Pairs of runs for each row [default: 5]
  --millis N  The window of a run, which follows a warm-up a quarter as long [default: 240]
  NAME        Run only the loads whose names start with this, such as write, tcp-64 or crc

It uses the first two CPUs that it may, and writes in the current directory, or in BENCH_DIR.";

const CHECKSUMS: [(&str, usize); 4] =
    [("crc-100B", 100), ("crc-1KiB", 1 << 10), ("crc-16KiB", 16 << 10), ("crc-1MiB", 1 << 20)];
/// Where the checksummed bytes of a record batch start.
const CHECKSUM_START: usize = 21;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

struct Flags {
    pairs: u32,
    window: Duration,
    prefixes: Vec<String>,
}

impl Flags {
    fn parse(mut arguments: impl Iterator<Item = String>) -> Result<Flags, String> {
        let mut flags = Flags { pairs: 5, window: Duration::from_millis(240), prefixes: vec![] };
        let names = [&LOADS.map(|load| load.0)[..], &CHECKSUMS.map(|load| load.0)].concat();
        while let Some(argument) = arguments.next() {
            let mut number = || {
                let number = arguments.next().and_then(|text| text.parse::<u32>().ok());
                number.filter(|&it| it > 0).ok_or(format!("{argument} needs a number above 0"))
            };
            match argument.as_str() {
                "--pairs" => flags.pairs = number()?,
                "--millis" => flags.window = Duration::from_millis(number()?.into()),
                _ if names.iter().any(|it| it.starts_with(&argument)) => {
                    flags.prefixes.push(argument);
                }
                _ => {
                    return Err(format!("no load is named {argument:?}; use {}", names.join(", ")));
                }
            }
        }
        Ok(flags)
    }

    fn selects(&self, name: &str) -> bool {
        self.prefixes.is_empty() || self.prefixes.iter().any(|prefix| name.starts_with(prefix))
    }
}

fn compare_loops(flags: &Flags, cpus: [usize; 2]) {
    let dir = env::var_os("BENCH_DIR").unwrap_or(".".into());
    let mut file = None;
    let mut table = Table::new(&["load", "polling"], ["corelog", "glommio"], flags.pairs);
    for (name, load) in LOADS.into_iter().filter(|load| flags.selects(load.0)) {
        let file = &**file.get_or_insert_with(|| on_corelog::written_file(dir.as_ref()));
        for (policy, polling) in Polling::ALL {
            let sides = [on_corelog::run, on_glommio::run];
            table.add_row(&[name, policy], |side| {
                let run = |meter| sides[side](load, &Run { cpus, polling, file, meter });
                meter::measure(flags.window, run)
            });
        }
    }
}

fn compare_checksums(flags: &Flags, cpu: usize) {
    let mut table = Table::new(&["load"], ["crc-fast", "crc32c"], flags.pairs);
    for (name, len) in CHECKSUMS.into_iter().filter(|load| flags.selects(load.0)) {
        let batch = load::random_bytes(CHECKSUM_START + len);
        let bytes = &batch[CHECKSUM_START..];
        assert_eq!(crc_fast::crc32_iscsi(bytes), crc32c::crc32c(bytes));
        table.add_row(&[name], |side| match side {
            0 => measure_checksum(flags.window, cpu, || crc_fast::crc32_iscsi(black_box(bytes))),
            _ => measure_checksum(flags.window, cpu, || crc32c::crc32c(black_box(bytes))),
        });
    }
}

fn measure_checksum(window: Duration, cpu: usize, checksum: impl Fn() -> u32 + Sync) -> Sample {
    meter::measure(window, |meter: Meter| {
        system::pin(cpu).unwrap();
        while meter.is_running() {
            black_box(checksum());
            meter.count();
        }
    })
}

fn refuse(reason: &str) -> ! {
    eprintln!("{reason}");
    process::exit(2)
}

fn main() {
    if env::args().any(|argument| argument == "--help" || argument == "-h") {
        return println!("{USAGE}");
    }
    let flags = Flags::parse(env::args().skip(1)).unwrap_or_else(|reason| refuse(&reason));
    let Some(&cpus) = system::allowed_cpus().unwrap().first_chunk() else {
        refuse("the loads need two CPUs, and this process may use only one");
    };
    compare_loops(&flags, cpus);
    compare_checksums(&flags, cpus[0]);
}
