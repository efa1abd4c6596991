//! A compacted topic under power cuts: whatever is left still gives each key its latest value.
//! Now and then the topic is deleted, and made again.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use fastrand::Rng;

use crate::io::{self, file, simulated::Machine};
use crate::{Engine, Log, Offset, Options, Record, Result, StoredRecord};

/// More than the smallest budget's map holds.
const KEYS: u16 = 400;
const SETTINGS: [(&str, &str); 5] = [
    ("cleanup.policy", "compact"),
    ("segment.bytes", "30000"),
    ("segment.ms", "2000"),
    ("delete.retention.ms", "50"),
    ("min.cleanable.dirty.ratio", "0"),
];

#[derive(Default)]
struct Model {
    /// By offset.
    records: Vec<Record>,
    durable: usize,
    deleting: bool,
}

fn table<'a>(
    records: impl Iterator<Item = (&'a Option<bytes::Bytes>, &'a Option<bytes::Bytes>)>,
) -> BTreeMap<&'a [u8], &'a [u8]> {
    let latest: BTreeMap<_, _> =
        records.map(|(key, value)| (key.as_deref().unwrap(), value.as_deref())).collect();
    latest.into_iter().filter_map(|(key, value)| Some((key, value?))).collect()
}

impl Model {
    /// Returns how many keys have a value.
    fn check(&self, found: &[StoredRecord]) -> usize {
        assert!(found.is_sorted_by(|a, b| a.offset < b.offset));
        for record in found {
            let expected = &self.records[record.offset.0 as usize];
            assert_eq!((&record.key, &record.value), (&expected.key, &expected.value));
        }
        let expected = table(self.records.iter().map(|record| (&record.key, &record.value)));
        assert!(table(found.iter().map(|record| (&record.key, &record.value))) == expected);
        expected.len()
    }
}

async fn read_all(log: &Log, max_bytes: usize) -> Result<Vec<StoredRecord>> {
    let mut found: Vec<StoredRecord> = Vec::new();
    loop {
        let more =
            log.read(found.last().map_or(Offset(0), |last| last.offset + 1), max_bytes).await?;
        if more.is_empty() {
            return Ok(found);
        }
        found.extend(more);
    }
}

pub fn run(seed: u64) {
    let (machine, mut random) = (Machine::new(seed), Rng::with_seed(seed));
    let model = Rc::new(RefCell::new(Model::default()));
    for run in (0..8).rev() {
        machine.run(audit(model.clone(), random.usize(1..50_000))).transpose().unwrap();
        if run > 0 {
            machine.stop_after(random.u64(20..1200));
        }
        let process = process(model.clone(), random.fork(), run == 0);
        machine.run(process).transpose().unwrap();
        if random.u8(..4) > 0 {
            machine.cut_power();
        }
    }
}

async fn open(model: &RefCell<Model>, compaction_backoff: Duration) -> Result<(Engine, Log)> {
    let options = Options::new("/data").memory(256 << 10).journal_bytes(512 << 10);
    let retention_interval = Duration::from_secs(1);
    let engine =
        Engine::simulate(Options { compaction_backoff, retention_interval, ..options }).await?;
    if engine.topics().is_empty() {
        assert!(model.borrow().deleting || model.borrow().records.is_empty(), "the topic was lost");
        assert_eq!(file::list("/data/t-0".as_ref()).await?, None);
        model.take();
        engine.create_topic_with("t", 1, &SETTINGS).await?;
    }
    let log = engine.log("t", 0)?;
    let end = log.bounds().await?.end.0 as usize;
    let model = &mut *model.borrow_mut();
    assert!((model.durable..=model.records.len()).contains(&end), "the log ends at {end}");
    model.records.truncate(end);
    (model.durable, model.deleting) = (end, false);
    Ok((engine, log))
}

/// Reads with compaction off: a reader that two passes overtake may miss a tombstone, as in Kafka.
async fn audit(model: Rc<RefCell<Model>>, max_bytes: usize) -> Result<()> {
    let (_engine, log) = open(&model, Duration::from_secs(3600)).await?;
    let found = read_all(&log, max_bytes).await?;
    model.borrow().check(&found);
    Ok(())
}

async fn process(model: Rc<RefCell<Model>>, mut random: Rng, last: bool) -> Result<()> {
    let (engine, log) = open(&model, Duration::from_millis(5)).await?;
    for _ in 0..120 {
        let record = |_| {
            let value =
                (random.u8(..5) > 0).then(|| vec![random.u8(..); random.usize(..200)].into());
            Record { value, ..Record::default().with_key(random.u16(..KEYS).to_string()) }
        };
        let records: Vec<_> = (0..12).map(record).collect();
        model.borrow_mut().records.extend(records.clone());
        let next = log.append(&records).await?.next;
        model.borrow_mut().durable = next.0 as usize;
        for record in log.read(Offset(random.i64(0..next.0)), 2000).await? {
            assert_eq!(record.value, model.borrow().records[record.offset.0 as usize].value);
        }
    }
    if last {
        io::sleep(Duration::from_secs(20)).await;
        let found = read_all(&log, 1).await?;
        assert_eq!(model.borrow().check(&found), found.len(), "old values or tombstones are left");
    } else if random.bool() {
        model.borrow_mut().deleting = true;
        engine.delete_topic("t").await?;
        model.take();
    }
    engine.close().await
}
