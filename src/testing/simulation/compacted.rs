//! A compacted topic: whatever is left of it still gives each key its latest value.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::time::Duration;

use bytes::Bytes;
use fastrand::Rng;

use super::world::World;
use crate::runtime::io;
use crate::runtime::io::simulated::Machine;
use crate::{Engine, Error, Log, Offset, Options, Record, Result, StoredRecord};

/// More than the smallest budget's map holds.
const KEYS: u16 = 400;
pub const SETTINGS: [(&str, &str); 5] = [
    ("cleanup.policy", "compact"),
    ("segment.bytes", "12000"),
    ("segment.ms", "2000"),
    ("delete.retention.ms", "50"),
    ("min.cleanable.dirty.ratio", "0"),
];

#[derive(Default)]
pub struct Model {
    /// By offset.
    records: Vec<Record>,
    durable: usize,
}

/// The latest value of each key that has not been deleted.
fn table(pairs: impl Iterator<Item = (Option<Bytes>, Option<Bytes>)>) -> BTreeMap<Bytes, Bytes> {
    let latest: BTreeMap<_, _> = pairs.collect();
    latest.into_iter().filter_map(|(key, value)| Some((key.unwrap(), value?))).collect()
}

impl Model {
    pub fn reconcile(&mut self, end: i64) {
        let end = end as usize;
        assert!((self.durable..=self.records.len()).contains(&end), "the log ends at {end}");
        self.records.truncate(end);
        self.durable = end;
    }

    fn check_each(&self, found: &[StoredRecord]) {
        assert!(found.is_sorted_by(|a, b| a.offset < b.offset));
        for record in found {
            let expected = &self.records[record.offset.0 as usize];
            assert_eq!((&record.key, &record.value), (&expected.key, &expected.value));
        }
    }

    /// Returns how many keys have a value.
    fn check_all(&self, found: &[StoredRecord]) -> usize {
        self.check_each(found);
        let expected = table(self.records.iter().map(|it| (it.key.clone(), it.value.clone())));
        let same = table(found.iter().map(|it| (it.key.clone(), it.value.clone()))) == expected;
        assert!(same, "a key has lost its latest value");
        expected.len()
    }
}

pub async fn work(log: &Log, model: &RefCell<Model>, steps: usize, random: &mut Rng) -> Result<()> {
    for _ in 0..steps {
        let record = |_| {
            let value =
                (random.u8(..5) > 0).then(|| vec![random.u8(..); random.usize(..200)].into());
            Record { value, ..Record::default().with_key(random.u16(..KEYS).to_string()) }
        };
        let records: Vec<_> = (0..8).map(record).collect();
        model.borrow_mut().records.extend(records.clone());
        let durable = match log.append(&records).await {
            Err(Error::Full { .. }) => model.borrow().durable as i64,
            appended => appended?.next.0,
        };
        model.borrow_mut().reconcile(durable);
        let found = log.read(Offset(random.i64(0..=durable)), 1000).await?;
        model.borrow().check_each(&found);
    }
    Ok(())
}

pub async fn audit(world: &World, log: &Log, model: &RefCell<Model>) -> Result<()> {
    let (found, whole) = read_all(log, |error| world.is_corruption(error)).await?;
    match whole {
        true => _ = model.borrow().check_all(&found),
        false => model.borrow().check_each(&found),
    }
    Ok(())
}

/// Also tells whether no offset had to be passed over for an `excused` error.
async fn read_all(
    log: &Log,
    excused: impl Fn(&Error) -> bool,
) -> Result<(Vec<StoredRecord>, bool)> {
    let (mut found, mut next, mut whole) = (Vec::new(), Offset(0), true);
    loop {
        match log.read(next, 9000).await {
            Err(error) if excused(&error) => (next, whole) = (next + 1, false),
            more => {
                let more = more?;
                let Some(last) = more.last() else { return Ok((found, whole)) };
                next = last.offset + 1;
                found.extend(more);
            }
        }
    }
}

#[test]
fn a_quiet_topic_ends_with_one_record_for_each_live_key() {
    let scenario = async {
        let mut options = Options::new("/data").memory(256 << 10).journal_max_bytes(512 << 10);
        options.compaction_backoff = Duration::from_millis(5);
        options.retention_interval = Duration::from_secs(1);
        let engine = Engine::simulate(options).await?;
        engine.create_topic_with("t", 1, &SETTINGS).await?;
        let (log, model) = (engine.log("t", 0)?, RefCell::default());
        work(&log, &model, 300, &mut Rng::with_seed(1)).await?;
        io::sleep(Duration::from_secs(20)).await;
        let (found, _) = read_all(&log, |_| false).await?;
        assert_eq!(model.borrow().check_all(&found), found.len());
        engine.close().await
    };
    Machine::new(1).run(scenario).unwrap().unwrap();
}

/// Writes each of `keys` twice, leaves `free` bytes on the drive, and lets compaction run. Returns
/// the bytes that compaction reads for each byte of the log.
fn compact_many(keys: usize, free: Option<usize>) -> f64 {
    let machine = Machine::new(1);
    let options = || Options::new("/data").memory(256 << 10).journal_max_bytes(512 << 10);
    let load = async move {
        let engine = Engine::simulate(options()).await?;
        engine.create_topic_with("t", 1, &SETTINGS[..1]).await?;
        let (log, mut model) = (engine.log("t", 0)?, Model::default());
        let record =
            |number: usize| Record::new(number.to_string()).with_key((number % keys).to_string());
        model.records = (0..2 * keys).map(record).collect();
        for records in model.records.chunks(500) {
            log.append(records).await?;
        }
        let stored = engine.stats().appended_bytes;
        engine.close().await.map(|()| (model, stored))
    };
    let (model, stored) = machine.run(load).unwrap().unwrap();
    machine.leave_free(free);
    let compact = async move {
        let mut options = options();
        options.topic_defaults.insert("segment.ms".into(), "1000".into());
        options.retention_interval = Duration::from_secs(1);
        options.compaction_backoff = Duration::from_secs(1);
        let engine = Engine::simulate(options).await?;
        io::sleep(Duration::from_secs(120)).await;
        let read = engine.stats().segment_read_bytes;
        let (found, _) = read_all(&engine.log("t", 0)?, |_| false).await?;
        assert_eq!((model.check_all(&found), found.len()), (keys, keys));
        engine.close().await.map(|()| read as f64 / stored as f64)
    };
    machine.run(compact).unwrap().unwrap()
}

#[test]
fn far_more_keys_than_fit_in_memory_take_one_pass() {
    let reads = compact_many(30_000, None);
    assert!((2.0..2.5).contains(&reads), "the log was read {reads} times");
}

#[test]
fn a_drive_without_space_to_sort_the_keys_is_compacted_in_many_passes() {
    let reads = compact_many(3000, Some(150 << 10));
    assert!(reads > 5.0, "the log was read {reads} times");
}
