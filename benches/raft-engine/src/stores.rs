//! The two engines behind one interface. Each keeps every record, and compresses none.

use std::iter::repeat_with;
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use corelog::{Engine, Log, Options, Record, Wait};
use protobuf::well_known_types::BytesValue;
use raft_engine::{Config, LogBatch, MessageExt, ReadableSize};

const RECORD_BYTES: usize = 1024;

pub trait Store: Sync {
    fn open(dir: &Path, logs: usize) -> Self;

    /// Appends a record to each of these logs, and returns when all are durable.
    fn append(&self, logs: impl Iterator<Item = usize>);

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
    record: [Record; 1],
    appended: AtomicU64,
}

impl Store for Corelog {
    /// One shard, with the memory that a broker gives to each.
    fn open(dir: &Path, logs: usize) -> Self {
        let options = Options::new(dir).memory(256 << 20).journal_max_bytes(128 << 20);
        let engine = options.open().wait().unwrap();
        engine.create_topic("logs", logs as u32).wait().unwrap();
        let logs = (0..logs as u32).map(|index| engine.log("logs", index).unwrap()).collect();
        Corelog { engine, logs, record: [Record::new(payload())], appended: AtomicU64::new(0) }
    }

    fn append(&self, logs: impl Iterator<Item = usize>) {
        let submit = |log: usize| self.logs[log].submit(&self.record).wait().unwrap();
        let pending: Vec<_> = logs.map(submit).collect();
        self.appended.fetch_add(pending.len() as u64, Relaxed);
        for append in pending {
            append.wait().unwrap();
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

    fn append(&self, logs: impl Iterator<Item = usize>) {
        let mut batch = LogBatch::default();
        let mut entry = [BytesValue { value: self.payload.clone(), ..BytesValue::default() }];
        for log in logs {
            let index = self.appended[log].fetch_add(1, Relaxed) + 1;
            entry[0].value[..8].copy_from_slice(&index.to_le_bytes());
            batch.add_entries::<Indexed>(log as u64, &entry).unwrap();
        }
        self.engine.write(&mut batch, true).unwrap();
    }

    fn close(self) {
        for (log, appended) in (0..).zip(self.appended) {
            assert_eq!(self.engine.last_index(log), Some(appended.into_inner()));
        }
    }
}
