//! Durable appends through the public API: large ones against fio, and small ones over many
//! partitions against few. Run it with `cargo bench --bench durable`; it needs `fio`.
//!
//! The two sides of a ratio alternate, so that a noisy machine treats them alike.

use std::collections::VecDeque;
use std::error::Error;
use std::path::Path;
use std::process::Command;
use std::time::Instant;

use corelog::{Engine, Log, Options, PendingAppend, Record, Stats, Wait};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

const PAIRS: usize = 5;
const JOURNAL_BYTES: u64 = 512 << 20;
const WARM_UP_BYTES: u64 = 1 << 30;
/// Five times round the largest journal.
const MEASURED_BYTES: u64 = 5 * JOURNAL_BYTES;

#[derive(Clone, Copy)]
struct Load {
    partitions: u32,
    batch_bytes: usize,
    in_flight: usize,
}

const LARGE: Load = Load { partitions: 1, batch_bytes: 512 << 10, in_flight: 32 };
const FEW: Load = Load { partitions: 10, batch_bytes: 1 << 10, in_flight: 4096 };
const MANY: Load = Load { partitions: 1000, ..FEW };

struct Appender {
    logs: Vec<Log>,
    records: [Record; 1],
    pending: VecDeque<PendingAppend>,
    load: Load,
    sent: usize,
}

impl Appender {
    async fn append(&mut self, bytes: u64) -> Result<()> {
        for _ in 0..bytes.div_ceil(self.load.batch_bytes as u64) {
            if self.pending.len() == self.load.in_flight {
                self.pending.pop_front().expect("it is full").await?;
            }
            let log = &self.logs[self.sent % self.logs.len()];
            self.pending.push_back(log.submit(&self.records).await?);
            self.sent += 1;
        }
        Ok(())
    }
}

/// Acknowledged payload per second, from a warm start until no more is unflushed than at first.
async fn engine_rate(root: &Path, load: Load) -> Result<f64> {
    let dir = tempfile::tempdir_in(root)?;
    let options = Options::new(&dir).cores([0]).memory(1 << 30).journal_bytes(JOURNAL_BYTES);
    let engine: Engine = options.open().await?;
    engine.create_topic("load", load.partitions).await?;
    let logs = (0..load.partitions).map(|index| engine.log("load", index));
    let value: Vec<u8> =
        std::iter::repeat_with(|| fastrand::u8(..)).take(load.batch_bytes).collect();
    let (logs, records) = (logs.collect::<corelog::Result<_>>()?, [Record::new(value)]);
    let mut appender = Appender { logs, records, pending: VecDeque::new(), load, sent: 0 };

    appender.append(WARM_UP_BYTES).await?;
    let (before, first, start): (Stats, _, _) = (engine.stats(), appender.sent, Instant::now());
    appender.append(MEASURED_BYTES).await?;
    // If the load does not pass that level again within a round of the journal, closing does.
    let owes = || engine.stats().unflushed_bytes > before.unflushed_bytes;
    for _ in (0..JOURNAL_BYTES >> 20).take_while(|_| owes()) {
        appender.append(1 << 20).await?;
    }
    let (acknowledged, settled) = (appender.sent - first, (!owes()).then(|| start.elapsed()));
    engine.close().await?;
    Ok((acknowledged * load.batch_bytes) as f64 / settled.unwrap_or(start.elapsed()).as_secs_f64())
}

/// fio's sequential direct writes of the same size, which it does not make durable.
fn fio_rate(root: &Path) -> Result<f64> {
    let dir = tempfile::tempdir_in(root)?;
    let output = Command::new("fio")
        .args(["--name=sequential", "--rw=write", "--direct=1", "--ioengine=io_uring"])
        .args(["--iodepth=8", "--output-format=json"])
        .arg(format!("--bs={}", LARGE.batch_bytes))
        .arg(format!("--size={}", WARM_UP_BYTES + MEASURED_BYTES))
        .current_dir(&dir)
        .output()
        .map_err(|error| format!("cannot run fio: {error}; install it"))?;
    let report: serde_json::Value = serde_json::from_slice(&output.stdout)?;
    Ok(report["jobs"][0]["write"]["bw_bytes"].as_f64().ok_or("fio reported no rate")?)
}

fn compare(
    title: &str,
    subject: impl Fn() -> Result<f64>,
    baseline: impl Fn() -> Result<f64>,
) -> Result<()> {
    if std::env::args().skip(1).any(|filter| !filter.starts_with('-') && !title.contains(&filter)) {
        return Ok(());
    }
    println!("{title}");
    let mut ratios = Vec::new();
    for _ in 0..PAIRS {
        let (subject, baseline) = (subject()?, baseline()?);
        println!("  {:6.0} MB/s against {:6.0} MB/s", subject / 1e6, baseline / 1e6);
        ratios.push(subject / baseline);
    }
    ratios.sort_by(f64::total_cmp);
    println!(
        "  ratio: median {:.2}, range {:.2} to {:.2}",
        ratios[PAIRS / 2],
        ratios[0],
        ratios[PAIRS - 1]
    );
    Ok(())
}

fn main() -> Result<()> {
    // `cargo test --all-targets` runs this too, without the flag.
    if !std::env::args().any(|argument| argument == "--bench") {
        return Ok(());
    }
    let root = Path::new(env!("CARGO_TARGET_TMPDIR"));
    let engine = |load| move || engine_rate(root, load).wait();
    compare("large: 512 KiB appends against fio", engine(LARGE), || fio_rate(root))?;
    compare("small: 1 KiB appends, 1,000 partitions against 10", engine(MANY), engine(FEW))
}
