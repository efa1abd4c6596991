//! A table under power cuts, compaction, retention, truncations and corruption, checked against a
//! replay of all its records.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;
use fastrand::Rng;

use super::compacted::SETTINGS;
use crate::runtime::io;
use crate::runtime::io::simulated::Machine;
use crate::testing::seeds::{for_each_seed, pick};
use crate::{AsOf, Engine, Error, Log, Offset, Options, Record, Result, Row, Table};

#[derive(Default)]
struct Model {
    /// By offset, with those that were never acknowledged.
    records: Vec<Record>,
    answers: usize,
}

type Pairs = BTreeMap<Bytes, (Offset, Bytes)>;

impl Model {
    fn replay(&self, offsets: std::ops::Range<Offset>) -> Pairs {
        let (all, mut pairs) = ((0..).map(Offset).zip(&self.records), Pairs::new());
        for (offset, Record { key, value, .. }) in all.filter(|it| offsets.contains(&it.0)) {
            match value {
                Some(value) => pairs.insert(key.clone().unwrap(), (offset, value.clone())),
                None => pairs.remove(key.as_ref().unwrap()),
            };
        }
        pairs
    }
}

fn pairs(rows: impl IntoIterator<Item = Row>) -> Pairs {
    rows.into_iter().map(|row| (row.key, (row.offset, row.value.unwrap()))).collect()
}

fn any_key(random: &mut Rng) -> Bytes {
    match random.u8(..60) {
        long @ 0..7 => format!("{long:0600}").into(),
        7 => Bytes::new(),
        key => key.to_string().into(),
    }
}

fn any_record(random: &mut Rng) -> Record {
    let value = (random.u8(..5) > 0).then(|| vec![random.u8(..); random.usize(..200)].into());
    Record { value, ..Record::default().with_key(any_key(random)) }
}

async fn check(log: &Log, table: &Table, model: &RefCell<Model>, random: &mut Rng) -> Result<()> {
    let bounds = log.bounds().await?;
    let point = (random.bool() && bounds.end.0 > 0)
        .then(|| Offset(random.i64(bounds.end.0 * 3 / 4..bounds.end.0)));
    let (table, key) = (table.as_of(point.map_or(AsOf::Now, AsOf::Offset)), any_key(random));
    let prefix = key.slice(..key.len().min(random.usize(..2)));
    let read = async {
        let rows = table.scan(&prefix, None, 1000).await?;
        Ok((rows, table.get(&key).await?, table.history(&key, 1000).await?))
    };
    let (rows, row, history) = match read.await {
        Err(Error::PointPassed { offset, .. }) if point < Some(offset) && point.is_some() => {
            return Ok(());
        }
        read => read?,
    };
    let model = &mut *model.borrow_mut();
    let mut expected = model.replay(bounds.start..point.map_or(bounds.end, |point| point + 1));
    assert_eq!(pairs(row).remove(&key).as_ref(), expected.get(&key));
    if let Some(latest) = expected.get(&key) {
        assert_eq!(history.last().map(|row| row.offset), Some(latest.0));
    }
    assert!(history.iter().all(|row| model.records[row.offset.0 as usize].value == row.value));
    expected.retain(|key, _| key.starts_with(&prefix));
    assert!(rows.is_sorted_by_key(|row| &row.key));
    assert_eq!(pairs(rows), expected);
    model.answers += 1;
    Ok(())
}

async fn work(model: Rc<RefCell<Model>>, compacts: bool, mut random: Rng) -> Result<()> {
    let mut options = Options::new("/a").shards(1).memory(256 << 10).journal_max_bytes(256 << 10);
    options.compaction_backoff = Duration::from_millis(300);
    let engine = Engine::simulate(options).await?;
    if engine.topics().is_empty() {
        engine.create_topic_with("t", 1, &SETTINGS[usize::from(!compacts)..]).await?;
    }
    engine.configure_topic("t", &[("corelog.table", "true")]).await?;
    let (log, table) = (engine.log("t", 0)?, engine.table("t")?);
    let end = log.bounds().await?.end;
    model.borrow_mut().records.truncate(end.0 as usize);
    for _ in 0..60 {
        let bounds = log.bounds().await?;
        let records = Vec::from_iter((0..random.usize(1..12)).map(|_| any_record(&mut random)));
        let somewhere = Offset(random.i64(bounds.start.0..=bounds.end.0));
        match random.u8(..40) {
            0 if !compacts => log.trim(somewhere).await?,
            1 if !compacts => {
                log.truncate(somewhere).await?;
                model.borrow_mut().records.truncate(somewhere.0 as usize);
            }
            2 => {
                engine.configure_topic("t", &[("corelog.table", "false")]).await?;
                io::sleep(Duration::from_millis(pick(&mut random, [0, 2000]))).await;
                engine.configure_topic("t", &[("corelog.table", "true")]).await?;
            }
            3..7 => io::sleep(Duration::from_millis(random.u64(..1500))).await,
            7..13 => {
                let key = any_key(&mut random);
                let found =
                    model.borrow().replay(bounds.clone()).get(&key).map(|(offset, _)| *offset);
                let wrong = table.append_if(&[(&key, Some(bounds.end))], &records).await;
                let Err(Error::Conflict { found: told, .. }) = wrong else { panic!("{wrong:?}") };
                assert_eq!(told, found);
                model.borrow_mut().records.extend(records.clone());
                assert_eq!(table.append_if(&[(&key, found)], &records).await?.first, bounds.end);
            }
            13..22 => check(&log, &table, &model, &mut random).await?,
            _ => {
                model.borrow_mut().records.extend(records.clone());
                log.append(&records).await?;
            }
        }
    }
    check(&log, &table, &model, &mut random).await?;
    engine.close().await
}

#[test]
fn a_table_always_agrees_with_its_log() {
    for_each_seed(8, |seed| {
        let (machine, mut random) = (Machine::new(seed), Rng::with_seed(seed));
        let model = Rc::<RefCell<Model>>::default();
        for run in 0..8 {
            if run < 7 && random.u8(..4) > 0 {
                machine.stop_after(random.u64(20..1500));
            }
            machine.limit_turns(2_000_000);
            machine.run(work(model.clone(), seed % 2 == 0, random.fork())).transpose().unwrap();
            machine.cut_power();
            let is_index = |path: &&std::path::PathBuf| {
                path.ends_with("table")
                    || path.extension().is_some_and(|it| it == "keys" || it == "map")
            };
            let files = machine.files("/");
            let files: Vec<_> = files.iter().map(|(path, _)| path).filter(is_index).collect();
            let runs = files.iter().filter(|path| path.extension().is_none_or(|it| it != "map"));
            assert!(runs.count() < 30, "runs are merged, and old ones are deleted: {files:?}");
            if let Some(path) = random.choice(files).filter(|_| random.u8(..3) == 0) {
                machine.flip_bit(path);
            }
        }
        assert!(model.borrow().answers > 0);
    });
}

#[test]
fn a_key_stays_deleted_if_its_tombstone_goes_before_a_checkpoint() {
    let machine = Machine::new(1);
    let open = || {
        let compaction_backoff = Duration::from_millis(10);
        Engine::simulate(Options { compaction_backoff, ..Options::new("/a").shards(1) })
    };
    let scenario = async move {
        let engine = open().await?;
        engine.create_topic_with("t", 1, &SETTINGS).await?;
        engine.configure_topic("t", &[("corelog.table", "true")]).await?;
        let (log, table) = (engine.log("t", 0)?, engine.table("t")?);
        log.append(&[Record::new("1").with_key("victim")]).await?;
        table.get("victim").await?.unwrap();
        io::sleep(Duration::from_millis(1050)).await;

        log.append(&[Record::default().with_key("victim")]).await?;
        while log.read(Offset(0), 1).await?.first().is_some_and(|first| first.offset <= Offset(1)) {
            log.append(&[Record::new(vec![0; 7000]).with_key("pad")]).await?;
            io::sleep(Duration::from_millis(20)).await;
        }
        engine.close().await
    };
    machine.run(scenario).unwrap().unwrap();

    let found = machine.run(async move { open().await?.table("t")?.get("victim").await });
    assert_eq!(found.unwrap().unwrap(), None);
}
