//! A glommio program that embeds corelog's engine: tasks append, one follows, and one reads back.
//!
//! ```text
//! cargo run --manifest-path benches/alternatives/Cargo.toml --example embed -- DIR
//! ```
//!
//! The engine runs on threads of its own, and its futures need only a standard `Waker`, so glommio
//! awaits them as it does its own. Do not use `corelog::Wait` in a task, or drop an engine that
//! is still open: both block the executor's thread.

use std::error::Error;
use std::path::Path;

use corelog::{Engine, Log, Offset, Record, StoredRecord};
use glommio::{LocalExecutorBuilder, Placement, spawn_local};

const TOPIC: &str = "events";
const WRITERS: usize = 4;
const RECORDS_PER_WRITER: usize = 50;
const RECORDS: usize = WRITERS * RECORDS_PER_WRITER;

/// A record's offset and value.
type Entry = (Offset, String);

/// The records of one run, as each kind of task saw them.
struct Seen {
    appended: Vec<Entry>,
    followed: Vec<Entry>,
    read: Vec<Entry>,
}

fn entry(record: StoredRecord) -> Entry {
    (record.offset, String::from_utf8_lossy(&record.value.unwrap_or_default()).into_owned())
}

async fn append(log: Log, writer: usize) -> corelog::Result<Vec<Entry>> {
    let mut entries = Vec::new();
    for number in 0..RECORDS_PER_WRITER {
        let value = format!("writer {writer}, record {number}");
        let appended = log.append(&[Record::new(value.clone())]).await?;
        entries.push((appended.first, value));
    }
    Ok(entries)
}

async fn follow(log: Log, from: Offset) -> corelog::Result<Vec<Entry>> {
    let (mut follower, mut entries) = (log.follow(from), Vec::new());
    while entries.len() < RECORDS {
        entries.push(entry(follower.next().await?));
    }
    Ok(entries)
}

async fn append_follow_and_read(dir: &Path) -> corelog::Result<Seen> {
    let engine = Engine::open(dir).await?;
    if engine.topics().is_empty() {
        engine.create_topic(TOPIC, 1).await?;
    }
    let log = engine.log(TOPIC, 0)?;
    let start = log.bounds().await?.end;

    let follower = spawn_local(follow(log.clone(), start));
    let writers: Vec<_> = (0..WRITERS).map(|id| spawn_local(append(log.clone(), id))).collect();
    let mut appended = Vec::new();
    for writer in writers {
        appended.extend(writer.await?);
    }
    let followed = follower.await?;

    let mut read = Vec::new();
    while read.len() < RECORDS {
        read.extend(log.read(start + read.len() as i64, 1 << 20).await?.into_iter().map(entry));
    }
    engine.close().await?;
    Ok(Seen { appended, followed, read })
}

fn run(dir: &Path) -> Result<Seen, Box<dyn Error>> {
    let executor = LocalExecutorBuilder::new(Placement::Unbound).make()?;
    Ok(executor.run(append_follow_and_read(dir))?)
}

fn main() -> Result<(), Box<dyn Error>> {
    let dir = std::env::args_os().nth(1).ok_or("give a data directory")?;
    let Seen { appended, followed, read } = run(dir.as_ref())?;
    println!("appended {}, followed {}, read {}", appended.len(), followed.len(), read.len());
    Ok(())
}

/// The executor has no timer and no I/O of its own, so only the engine's threads can wake it. The
/// time-out is on another thread, where it cannot hide a lost wake-up.
#[test]
fn tasks_on_glommio_follow_and_read_what_others_append() {
    let dir = tempfile::tempdir_in(".").unwrap();
    let (path, (report, result)) = (dir.path().to_owned(), std::sync::mpsc::channel());
    std::thread::spawn(move || report.send(run(&path).unwrap()));

    let Seen { mut appended, followed, read } =
        result.recv_timeout(std::time::Duration::from_secs(60)).unwrap();

    let offsets: Vec<_> = read.iter().map(|(offset, _)| offset.0).collect();
    assert_eq!(offsets, Vec::from_iter(0..200));
    for writer in 0..WRITERS {
        let prefix = format!("writer {writer}, record ");
        let numbers = read.iter().filter_map(|(_, value)| value.strip_prefix(&prefix));
        let numbers: Vec<usize> = numbers.map(|number| number.parse().unwrap()).collect();
        assert_eq!(numbers, Vec::from_iter(0..50));
    }
    appended.sort();
    assert_eq!(appended, read);
    assert_eq!(followed, read);
}
