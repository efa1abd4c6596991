//! Produce p99 at a fixed rate, while compaction and retention work, against a quiet broker.
//!
//! Each pair has a fresh backlog, which is left alone in the quiet window and made eligible just
//! before the other. The window is no longer than a trial compaction took, so that the work spans it.

use std::io::{BufRead, BufReader, Write};
use std::process::Stdio;
use std::thread;
use std::time::{Duration, Instant};

use serde_json::Value;

use crate::rig::{MIB, Rig, fill, print_ratios, shrunk};
use crate::support::batch::now_ms;
use crate::support::{Batch, Record, Topic, wait_until};

const PAIRS: usize = 5;
const RECORDS_PER_SECOND: f64 = 20_000.0;
const LOAD: &str = "--record-size 1KiB --batch-size 4KiB --partitions 16 \
                    --partitions-per-request 1 --warm-up 300ms --verify-partitions 1 \
                    --no-idempotence";
const LONGEST_WINDOW: Duration = Duration::from_secs(2);
const KEYED_PARTITIONS: i32 = 8;
const KEYED_PARTITION_BYTES: usize = 128 * MIB;
const EXPIRING_BYTES: usize = 256 * MIB;
const BATCH_BYTES: usize = 256 << 10;
const RECORD_BYTES: usize = 256;
/// The cleaner starts within this of a topic becoming eligible.
const REACTION: Duration = Duration::from_millis(20);

struct Backlog {
    keyed: Topic,
    keyed_partition_bytes: usize,
    expiring: Topic,
    oldest_ms: i64,
}

pub fn run() {
    println!("cleaning: produce p99 during compaction and retention, against quiet");
    let rig = Rig::start(&["log.cleaner.backoff.ms=10", "log.retention.check.interval.ms=50"]);
    let batches = keyed_batches();

    let trial = Backlog::write(&rig, &batches, LONGEST_WINDOW);
    trial.release(&rig);
    let started = Instant::now();
    while trial.compacted(&rig) < KEYED_PARTITIONS && started.elapsed() < LONGEST_WINDOW {
        thread::sleep(Duration::from_millis(10));
    }
    let window = started.elapsed().mul_f64(0.9).max(Duration::from_millis(100));
    trial.delete(&rig);
    println!("  windows of {} ms, at 5,000 requests of 4 KiB a second", window.as_millis());

    let mut ratios = Vec::new();
    for _ in 0..PAIRS {
        let backlog = Backlog::write(&rig, &batches, window);
        let quiet = p99(&rig, window, || {}, || {});
        let expiring = rig.stored(&backlog.expiring, 0);
        let (mut compacted, mut expired) = (0, 0);
        let busy = p99(
            &rig,
            window,
            || backlog.release(&rig),
            || {
                compacted = backlog.compacted(&rig);
                expired = expiring.saturating_sub(rig.stored(&backlog.expiring, 0));
            },
        );
        println!(
            "  {busy:6.0} µs against {quiet:6.0} µs; {compacted} of {KEYED_PARTITIONS} partitions \
             compacted and {} MiB expired{}",
            expired / MIB,
            match compacted {
                0 => " (none finished within the window)",
                KEYED_PARTITIONS => " (compaction ended within the window)",
                _ => "",
            }
        );
        ratios.push(busy / quiet);
        backlog.delete(&rig);
    }
    print_ratios(ratios);
}

/// Every other record has a key of its own, so compaction must copy half of each batch.
fn keyed_batches() -> Vec<Vec<u8>> {
    let (plain, per_batch) = (Record::new([b'x'; RECORD_BYTES - 20]), BATCH_BYTES / RECORD_BYTES);
    let batch = |index: usize| {
        let records = (0..per_batch).map(|at| {
            let key = if at % 2 == 0 { at } else { index * per_batch + at };
            Record { key: Some(key.to_be_bytes().to_vec().into()), ..plain.clone() }
        });
        Batch::new(&records.collect::<Vec<_>>()).encode()
    };
    (0..shrunk(KEYED_PARTITION_BYTES / BATCH_BYTES)).map(batch).collect()
}

/// In microseconds. `before` and `after` run at the window's edges.
fn p99(rig: &Rig, window: Duration, before: impl Fn(), mut after: impl FnMut()) -> f64 {
    let pace = format!("--rate {RECORDS_PER_SECOND} --duration {}ms", window.as_millis());
    let mut command = rig.command(&format!("bench broker {LOAD} {pace} --pause --json"));
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut load = command.spawn().unwrap();
    let mut said = String::new();
    for line in BufReader::new(load.stderr.take().unwrap()).lines().map(Result::unwrap) {
        if line.contains("paused") {
            if line.contains("before") {
                before()
            } else {
                after()
            }
            writeln!(load.stdin.as_mut().unwrap()).unwrap();
        }
        said = line;
    }
    let output = load.wait_with_output().unwrap();
    assert!(output.status.success(), "{said}");
    let report: Value = serde_json::from_slice(&output.stdout).unwrap();
    if report["results"][0]["records_per_second"].as_f64().unwrap() < RECORDS_PER_SECOND * 0.95 {
        println!("  a window of the next pair fell behind the rate");
    }
    report["results"][0]["produce_latency"]["p99_us"].as_f64().unwrap()
}

impl Backlog {
    /// The expiring records' times are spread over `window`, so that they also expire over it.
    fn write(rig: &Rig, batches: &[Vec<u8>], window: Duration) -> Backlog {
        let mut connection = rig.broker.connect();
        let keyed_partition_bytes: usize = batches.iter().map(Vec::len).sum();
        let segment = (keyed_partition_bytes / 8).max(MIB).to_string();
        let keyed = connection.create_topic_with(KEYED_PARTITIONS, &[("segment.bytes", &segment)]);
        for partition in 0..KEYED_PARTITIONS {
            fill(&mut connection, &keyed, partition, batches.iter().cloned());
        }

        let expiring = connection.create_topic_with(1, &[("segment.bytes", "4194304")]);
        let (oldest_ms, count) = (now_ms() - 60_000, shrunk(EXPIRING_BYTES / BATCH_BYTES) as i64);
        let mut batch = Batch::filler(BATCH_BYTES);
        let dated = (0..count).map(|index| {
            batch.base_timestamp = oldest_ms + index * window.as_millis() as i64 / count;
            batch.max_timestamp = batch.base_timestamp;
            batch.encode()
        });
        fill(&mut connection, &expiring, 0, dated);
        // The drive, too, should be quiet in the quiet window.
        thread::sleep(Duration::from_millis(500));
        Backlog { keyed, keyed_partition_bytes, expiring, oldest_ms }
    }

    fn release(&self, rig: &Rig) {
        let age = now_ms() - self.oldest_ms + REACTION.as_millis() as i64;
        rig.run(&format!("topic alter {} --set retention.ms={age}", self.expiring.name));
        rig.run(&format!("topic alter {} --set cleanup.policy=compact", self.keyed.name));
        thread::sleep(REACTION);
    }

    /// A compacted partition keeps its active segment, and half of the rest.
    fn compacted(&self, rig: &Rig) -> i32 {
        let is_done = |&it: &i32| rig.stored(&self.keyed, it) < self.keyed_partition_bytes * 2 / 3;
        (0..KEYED_PARTITIONS).filter(is_done).count() as i32
    }

    fn delete(self, rig: &Rig) {
        rig.run(&format!("topic delete {} {}", self.keyed.name, self.expiring.name));
        wait_until("the backlog's files to go", || {
            (0..KEYED_PARTITIONS).all(|it| rig.stored(&self.keyed, it) == 0)
                && rig.stored(&self.expiring, 0) == 0
        });
    }
}
