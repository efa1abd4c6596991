//! The two engines behind one interface. Each keeps every record, and compresses none.

use std::iter::repeat_with;
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use corelog::{Engine, Log, Options, Record, Wait};
use protobuf::well_known_types::BytesValue;
use raft_engine::{Config, LogBatch, MessageExt, ReadableSize};

const RECORD_BYTES: usize = 1024;
/// For one log in one append.
const MOST_RECORDS: usize = 250;

pub trait Store: Sync {
    /// Whether `append` leaves its thread free while it waits.
    const IS_ASYNC: bool;

    fn open(dir: &Path, logs: usize) -> Self;

    /// Appends `records` to each of these logs, and returns when all are durable.
    async fn append(&self, logs: impl Iterator<Item = usize>, records: usize);

    /// The journal files that were freed for reuse, if there is a journal.
    fn recyclings(&self) -> Option<u64> {
        None
    }

    /// The bytes that are durable, and are still to be copied to their final place.
    fn unflushed(&self) -> u64 {
        0
    }

    /// Checks that every record is there, and ends.
    fn close(self);
}

fn payload() -> Vec<u8> {
    repeat_with(|| fastrand::u8(..)).take(RECORD_BYTES).collect()
}

pub struct Corelog {
    engine: Engine,
    logs: Vec<Log>,
    records: Vec<Record>,
    appended: AtomicU64,
}

impl Store for Corelog {
    const IS_ASYNC: bool = true;

    /// One shard, with the memory that a broker gives to each.
    fn open(dir: &Path, logs: usize) -> Self {
        let options = Options::new(dir).memory(256 << 20).journal_max_bytes(128 << 20);
        let engine = options.open().wait().unwrap();
        engine.create_topic("logs", logs as u32).wait().unwrap();
        let logs = (0..logs as u32).map(|index| engine.log("logs", index).unwrap()).collect();
        let records = vec![Record::new(payload()); MOST_RECORDS];
        Corelog { engine, logs, records, appended: AtomicU64::new(0) }
    }

    async fn append(&self, logs: impl Iterator<Item = usize>, records: usize) {
        let mut pending = Vec::new();
        for log in logs {
            pending.push(self.logs[log].submit(&self.records[..records]).await.unwrap());
        }
        self.appended.fetch_add((pending.len() * records) as u64, Relaxed);
        // The last is awaited first, so that the thread is woken once.
        for append in pending.into_iter().rev() {
            append.await.unwrap();
        }
    }

    fn recyclings(&self) -> Option<u64> {
        Some(self.engine.stats().journal_recycles)
    }

    fn unflushed(&self) -> u64 {
        self.engine.stats().unflushed_bytes
    }

    fn close(self) {
        let stored: i64 = self.logs.iter().map(|log| log.bounds().wait().unwrap().end.0).sum();
        assert_eq!(stored as u64, self.appended.into_inner());
        self.engine.close().wait().unwrap();
    }
}

/// `PREFILLED` gives it 1 GiB of written files to reuse, as it has once it purges old entries.
pub struct RaftEngine<const PREFILLED: bool> {
    engine: raft_engine::Engine,
    appended: Vec<AtomicU64>,
    payload: Vec<u8>,
}

/// An entry's index is its first eight bytes.
struct Indexed;

impl MessageExt for Indexed {
    type Entry = BytesValue;

    fn index(entry: &BytesValue) -> u64 {
        u64::from_le_bytes(entry.value[..8].try_into().unwrap())
    }
}

impl<const PREFILLED: bool> Store for RaftEngine<PREFILLED> {
    const IS_ASYNC: bool = false;

    fn open(dir: &Path, logs: usize) -> Self {
        let config = Config {
            dir: dir.to_str().unwrap().into(),
            batch_compression_threshold: ReadableSize(0),
            prefill_for_recycle: PREFILLED,
            prefill_limit: PREFILLED.then_some(ReadableSize::gb(1)),
            ..Config::default()
        };
        let engine = raft_engine::Engine::open(config).unwrap();
        let appended = repeat_with(AtomicU64::default).take(logs).collect();
        RaftEngine { engine, appended, payload: payload() }
    }

    async fn append(&self, logs: impl Iterator<Item = usize>, records: usize) {
        let mut batch = LogBatch::default();
        let entry = || BytesValue { value: self.payload.clone(), ..BytesValue::default() };
        let mut entries: Vec<_> = repeat_with(entry).take(records).collect();
        for log in logs {
            let last = self.appended[log].fetch_add(records as u64, Relaxed);
            for (index, entry) in (last + 1..).zip(&mut entries) {
                entry.value[..8].copy_from_slice(&index.to_le_bytes());
            }
            batch.add_entries::<Indexed>(log as u64, &entries).unwrap();
        }
        self.engine.write(&mut batch, true).unwrap();
    }

    fn close(self) {
        for (log, appended) in (0..).zip(self.appended) {
            assert_eq!(self.engine.last_index(log), Some(appended.into_inner()));
        }
    }
}
