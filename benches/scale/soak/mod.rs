//! Half an hour at 50 MB/s, with retention by size, consumers, and a `kill -9` every five minutes.
//!
//! The kills come while appends are in flight. After each, every acknowledged record that is still
//! in range is read back. Memory, descriptors, latency and disk use must stay flat, both within the
//! life of one process and over the whole run.

mod traffic;
mod verdict;

use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::process::Command;
use std::sync::Mutex;
use std::sync::atomic::AtomicBool;
use std::thread;
use std::time::{Duration, Instant};

use crate::rig::{MIB, Rig, shrunk};
use crate::support::{SetOnDrop, Topic};
use traffic::{Acknowledged, Stream};
use verdict::Window;

const BYTES_PER_SECOND: usize = 50_000_000;
const PARTITIONS: usize = 8;
const LIVES: usize = 6;
const WINDOWS_PER_LIFE: usize = 10;
const WINDOW_MS: usize = 30_000;
/// For each partition.
const RETENTION_BYTES: usize = 256 * MIB;
const MOST_DISK_BYTES: usize = 20_000_000_000;

pub fn run() {
    let mut rig = Rig::start(&["log.retention.check.interval.ms=1000"]);
    let disk_cap = MOST_DISK_BYTES.min(free_bytes(rig.dir.path()) / 2);
    let retention = shrunk(RETENTION_BYTES).min(disk_cap / 4 / PARTITIONS);
    let [retention_text, segment] = [retention, (retention / 8).max(MIB)].map(|it| it.to_string());
    let settings = [("retention.bytes", &*retention_text), ("segment.bytes", &*segment)];
    let connection = &mut rig.broker.connect();
    let topic = connection.create_topic_with(PARTITIONS as i32, &settings);
    let streams: Vec<_> =
        (0..PARTITIONS as i32).map(|it| Stream::new(it, connection.new_producer_id())).collect();
    println!(
        "soak: {LIVES} lives of {:.0?} at {} MB/s, retaining {} MiB",
        window_length() * WINDOWS_PER_LIFE as u32,
        BYTES_PER_SECOND / 1_000_000,
        retention * PARTITIONS / MIB,
    );

    let mut lives = Vec::new();
    for life in 1..=LIVES {
        println!(" life {life}\n{}", Window::HEADING);
        lives.push(live(&mut rig, &topic, &streams, disk_cap));
        let started = Instant::now();
        rig.start_again();
        let (recovery, connection) = (started.elapsed(), &mut rig.broker.connect());
        let read: usize = streams.iter().map(|it| it.audit(connection, &topic, retention)).sum();
        println!("  killed; ready in {recovery:.1?}; all {} MiB in range are right", read / MIB);
    }
    assert!(verdict::is_flat(&lives, BYTES_PER_SECOND as f64 / 1e6), "see the verdicts above");
}

fn window_length() -> Duration {
    Duration::from_millis(shrunk(WINDOW_MS) as u64)
}

/// Runs the load against one process, and kills it.
fn live(rig: &mut Rig, topic: &Topic, streams: &[Stream], disk_cap: usize) -> Vec<Window> {
    let (address, acknowledged) = (rig.broker.listeners[0], &Mutex::default());
    let over = &AtomicBool::new(false);
    thread::scope(|scope| {
        let _over = SetOnDrop(over);
        let mut clients = Vec::new();
        for stream in streams {
            let rate = BYTES_PER_SECOND / PARTITIONS;
            let produce = move || stream.produce(address, topic, rate, acknowledged, over);
            clients.push(scope.spawn(produce));
            clients.push(scope.spawn(move || stream.follow(address, topic, over)));
        }
        let window = |_| {
            let (started, mut disk) = (Instant::now(), 0);
            while let Some(left) = window_length().checked_sub(started.elapsed()) {
                thread::sleep(left.min(Duration::from_secs(1)));
                assert!(!clients.iter().any(|it| it.is_finished()), "a client was cut off");
                disk = disk.max(used_bytes(rig.dir.path()));
                assert!(disk <= disk_cap, "the data has outgrown {} MiB", disk_cap / MIB);
            }
            let Acknowledged { bytes, mut waits } =
                std::mem::take(&mut *acknowledged.lock().unwrap());
            waits.sort();
            let p99 = waits.get(waits.len() * 99 / 100).copied().unwrap_or(window_length());
            let window = Window {
                megabytes_per_second: bytes as f64 / 1e6 / started.elapsed().as_secs_f64(),
                p99_ms: p99.as_secs_f64() * 1e3,
                resident_mib: rig.broker.process.memory("VmRSS") as f64 / MIB as f64,
                descriptors: rig.broker.process.descriptors() as f64,
                disk_mib: (disk / MIB) as f64,
            };
            println!("{window}");
            window
        };
        let windows = (0..WINDOWS_PER_LIFE).map(window).collect();
        rig.broker.kill();
        windows
    })
}

/// Files may be deleted while they are counted.
fn used_bytes(path: &Path) -> usize {
    let own = path.metadata().map_or(0, |it| it.blocks() as usize * 512);
    let entries = path.read_dir().into_iter().flatten().flatten();
    own + entries.map(|entry| used_bytes(&entry.path())).sum::<usize>()
}

fn free_bytes(path: &Path) -> usize {
    let output = Command::new("df").args(["--output=avail", "-B1"]).arg(path).output().unwrap();
    let text = String::from_utf8(output.stdout).unwrap();
    text.split_whitespace().last().and_then(|it| it.parse().ok()).expect("df tells the free space")
}
