//! The engine's published ratios: `corelog bench` against fio, and against itself.
//!
//! `cargo bench --bench durable [-- NAME...]` runs the comparisons of those names, or all of them.
//! It needs `fio`. `BENCH_CORELOG` names another binary, `BENCH_DIR` another drive, and
//! `BENCH_PAIRS` another number of pairs than five.
//!
//! The two sides of a ratio alternate, so that a noisy machine treats them alike.

use std::env;
use std::error::Error;
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::Value;

type Result<T> = std::result::Result<T, Box<dyn Error>>;

/// A program's flags, and where its JSON has the figure.
enum Side {
    Corelog(String, &'static str),
    Fio(String, &'static str),
}

struct Comparison {
    name: String,
    title: String,
    subject: Side,
    baseline: Side,
    /// Both figures are then in nanoseconds, and otherwise in bytes per second.
    is_latency: bool,
}

fn comparisons() -> Vec<Comparison> {
    const RATE: &str = "/bytes_per_second";
    const WRITE: &str = "/write/bw_bytes";
    const READ: &str = "/read/bw_bytes";
    let log = |flags: &str| Side::Corelog(format!("log {flags}"), RATE);
    let fio = |flags: &str, figure| Side::Fio(flags.into(), figure);
    let rates = |name: &str, title: &str, subject, baseline| {
        let (name, title) = (name.into(), title.into());
        Comparison { name, title, subject, baseline, is_latency: false }
    };
    let small = |partitions: u32| {
        let engine = "--memory 4GiB --journal-rounds 5 --duration 1s";
        log(&format!("--workload append --batch-size 1KiB --partitions {partitions} {engine}"))
    };
    let large = || log("--workload append --batch-size 512KiB --partitions 1 --duration 1500ms");
    let plain_writes = "--rw=write --bs=512k --iodepth=8 --size=8g --runtime=1500ms";
    let backlog = "--partitions 1 --backlog 1GiB --duration 1s";
    let on_cores = |cores: &str, flags: &str| {
        let load = "--workload append --batch-size 1KiB --partitions 16 --share-cores";
        log(&format!("{load} --cores {cores} {flags}"))
    };
    let (discarded, stored) = ("--discard --duration 1s", "--duration 2s");
    let mut all = vec![
        rates(
            "large",
            "512 KiB durable appends against fio's direct writes to a new file, synced at the end",
            large(),
            fio(&format!("{plain_writes} --end_fsync=1"), WRITE),
        ),
        rates(
            "large-durable",
            "the same, with each of fio's writes durable, after a warm-up",
            large(),
            fio(&format!("{plain_writes} --sync=dsync --ramp_time=750ms"), WRITE),
        ),
        rates(
            "large-unsynced",
            "the same, with fio's last writes left in the drive's cache",
            large(),
            fio(&format!("{plain_writes} --ramp_time=750ms"), WRITE),
        ),
        rates(
            "catch-up",
            "catch-up reads against fio's sequential direct reads",
            log(&format!("--workload catch-up {backlog}")),
            fio(
                "--rw=read --bs=1m --iodepth=8 --size=1g --time_based --ramp_time=500ms --runtime=1",
                READ,
            ),
        ),
        rates(
            "catch-up-shared",
            "catch-up reads beside 5,000 small appends a second, against the same alone",
            Side::Corelog(
                format!("log --workload mixed --rate 5000 --batch-size 1KiB {backlog}"),
                "/read_bytes_per_second",
            ),
            log(&format!("--workload catch-up --batch-size 1KiB {backlog}")),
        ),
        rates(
            "partitions",
            "1 KiB appends, 10,000 partitions against 10",
            small(10_000),
            small(10),
        ),
        rates(
            "cores",
            "two cores against one, which also make the load, on a drive that discards",
            on_cores("0,1", discarded),
            on_cores("0", discarded),
        ),
        rates(
            "cores-stored",
            "the same, on the real drive",
            on_cores("0,1", stored),
            on_cores("0", stored),
        ),
        Comparison {
            name: "latency".into(),
            title: "one 1 KiB append against one durable 4 KiB overwrite, median".into(),
            subject: Side::Corelog(
                "log --workload append --batch-size 1KiB --in-flight 1 --duration 1s".into(),
                "/latency/p50_us",
            ),
            baseline: fio(
                "--rw=write --bs=4k --ioengine=psync --sync=dsync --overwrite=1 --size=32m \
                 --time_based --runtime=1 --lat_percentiles=1",
                "/write/lat_ns/percentile/50.000000",
            ),
            is_latency: true,
        },
    ];
    for (pattern, mode, block, depth, figure) in [
        ("seq-write", "write", 1 << 20, 8, WRITE),
        ("seq-read", "read", 1 << 20, 8, READ),
        ("rand-write", "randwrite", 4096, 32, WRITE),
        ("rand-read", "randread", 4096, 32, READ),
    ] {
        let ours = format!("--pattern {pattern} --block-size {block} --queue-depth {depth}");
        let theirs = format!("--rw={mode} --bs={block} --iodepth={depth} --overwrite=1");
        all.push(rates(
            &format!("disk-{pattern}"),
            &format!("bench disk against fio, {} KiB at depth {depth}", block >> 10),
            Side::Corelog(format!("disk {ours} --file-size 256MiB --duration 1s"), RATE),
            fio(&format!("{theirs} --size=256m --time_based --runtime=1"), figure),
        ));
    }
    all
}

impl Side {
    fn measure(&self, root: &Path) -> Result<f64> {
        let dir = tempfile::tempdir_in(root)?;
        let (mut command, flags, pointer) = match self {
            Side::Corelog(flags, figure) => {
                let binary = path_from("BENCH_CORELOG", env!("CARGO_BIN_EXE_corelog"))?;
                (
                    Command::new(binary),
                    format!("bench {flags} --json"),
                    format!("/results/0{figure}"),
                )
            }
            Side::Fio(flags, figure) => {
                // On the CPU that corelog takes, since one CPU may get all the drive's interrupts.
                let common = "--name=job --direct=1 --ioengine=io_uring --output-format=json --cpus_allowed=0";
                let mut fio = Command::new("fio");
                // Huge pages for its buffers, as corelog has. They can triple a virtual disk's rate.
                fio.env("GLIBC_TUNABLES", "glibc.malloc.hugetlb=1");
                (fio, format!("{common} {flags}"), format!("/jobs/0{figure}"))
            }
        };
        command.args(flags.split_whitespace()).current_dir(&dir);
        let output = command.output().map_err(|error| {
            format!("cannot run {:?}: {error}; install it", command.get_program())
        })?;
        if !output.status.success() {
            return Err(format!("{command:?}: {}", String::from_utf8_lossy(&output.stderr)).into());
        }
        let report: Value = serde_json::from_slice(&output.stdout)?;
        if report.pointer("/results/0/out_of_space") == Some(&Value::Bool(true)) {
            println!("  the next figure's run was cut short by the bound on disk use");
        }
        if let Some(Value::Number(ratio)) = report.pointer("/results/0/write_amplification") {
            print!("  [{:.2} bytes written for each]", ratio.as_f64().unwrap_or_default());
        }
        let figure = report.pointer(&pointer).and_then(Value::as_f64);
        let figure = figure.ok_or_else(|| format!("{command:?} reported no {pointer}"))?;
        Ok(if pointer.ends_with("_us") { figure * 1e3 } else { figure })
    }
}

impl Comparison {
    fn run(&self, root: &Path, pairs: usize) -> Result<()> {
        println!("{}: {}", self.name, self.title);
        let (scale, unit) = if self.is_latency { (1e3, "µs") } else { (1e6, "MB/s") };
        let mut ratios = Vec::new();
        for _ in 0..pairs {
            let (subject, baseline) = (self.subject.measure(root)?, self.baseline.measure(root)?);
            println!("  {:6.0} {unit} against {:6.0} {unit}", subject / scale, baseline / scale);
            ratios.push(subject / baseline);
        }
        ratios.sort_by(f64::total_cmp);
        let (least, median, most) = (ratios[0], ratios[pairs / 2], ratios[pairs - 1]);
        println!("  ratio: median {median:.2}, range {least:.2} to {most:.2}");
        Ok(())
    }
}

fn path_from(variable: &str, default: &str) -> Result<PathBuf> {
    Ok(std::path::absolute(env::var_os(variable).unwrap_or_else(|| default.into()))?)
}

fn main() -> Result<()> {
    // `cargo test --all-targets` runs this too, without the flag.
    if !env::args().any(|argument| argument == "--bench") {
        return Ok(());
    }
    let root = path_from("BENCH_DIR", env!("CARGO_TARGET_TMPDIR"))?;
    let filters: Vec<_> = env::args().skip(1).filter(|it| !it.starts_with('-')).collect();
    let mut chosen = comparisons();
    let names: Vec<_> = chosen.iter().map(|it| it.name.clone()).collect();
    chosen.retain(|it| filters.is_empty() || filters.contains(&it.name));
    if chosen.is_empty() {
        return Err(format!("no comparison has such a name; use {}", names.join(", ")).into());
    }
    let pairs = env::var("BENCH_PAIRS").map_or(Ok(5), |it| it.parse().map(NonZeroUsize::get))?;
    chosen.iter().try_for_each(|comparison| comparison.run(&root, pairs))
}
