//! The engine as a Rust program embeds it, on real files.

use std::fs;
use std::task::{Context, Waker};

use corelog::{AsOf, Engine, Error, IoBackend, Log, Offset, Options, Record, Timestamp, Wait};
use tempfile::TempDir;

fn directory() -> TempDir {
    tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap()
}

fn open(options: Options, settings: &[(&str, &str)]) -> (Engine, Log) {
    let engine = options.open().wait().unwrap();
    if engine.topics().is_empty() {
        engine.create_topic_with("t", 4, settings).wait().unwrap();
    }
    let log = engine.log("t", 0).unwrap();
    (engine, log)
}

fn values(log: &Log) -> Vec<Vec<u8>> {
    let bounds = log.bounds().wait().unwrap();
    let mut follower = log.follow(bounds.start);
    (bounds.start.0..bounds.end.0)
        .map(|_| follower.next().wait().unwrap().value.unwrap().to_vec())
        .collect()
}

fn segments(dir: &TempDir) -> Vec<String> {
    let names = fs::read_dir(dir.path().join("t-0")).unwrap();
    let names = names.map(|entry| entry.unwrap().file_name().into_string().unwrap());
    let mut names: Vec<_> = names.filter(|name| name.ends_with(".log")).collect();
    names.sort();
    names
}

#[test]
fn a_record_comes_back_whole_after_reopening_with_other_shards() {
    let dir = directory();
    let record = Record::new("v").with_key("k").with_header("h", "1").with_timestamp(Timestamp(7));
    let (engine, log) = open(Options::new(&dir), &[]);
    log.append(&[record.clone(), Record::default()]).wait().unwrap();
    engine.close().wait().unwrap();

    let (_engine, log) = open(Options::new(&dir).shards(3), &[]);
    let [first, second] = &log.read(Offset(0), 1).wait().unwrap()[..] else { panic!() };
    assert_eq!(
        (&first.key, &first.value, &first.headers),
        (&record.key, &record.value, &record.headers)
    );
    assert_eq!((first.timestamp, second.offset, &second.value), (Timestamp(7), Offset(1), &None));
}

#[test]
fn threads_append_side_by_side_and_each_keeps_its_order() {
    let dir = directory();
    let (_engine, log) = open(Options::new(&dir).memory(4 << 20), &[]);
    std::thread::scope(|scope| {
        for thread in 0..4 {
            let log = &log;
            scope.spawn(move || {
                let record =
                    |number| Record::new([thread, number].repeat(1 + 300 * number as usize));
                let pending: Vec<_> =
                    (0..=255).map(|n| log.submit(&[record(n)]).wait().unwrap()).collect();
                assert!(pending.into_iter().map(|append| append.wait().unwrap().first).is_sorted());
            });
        }
    });
    let values = values(&log);
    for thread in 0..4 {
        assert!(values.iter().filter(|value| value[0] == thread).map(|value| value[1]).eq(0..=255));
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_tokio_task_follows_the_tail_until_the_engine_closes() {
    let dir = directory();
    let engine = tokio::spawn(Engine::open(dir.path().to_owned())).await.unwrap().unwrap();
    engine.create_topic("t", 1).await.unwrap();
    let log = engine.log("t", 0).unwrap();
    let (mut follower, (seen, mut arrivals)) =
        (log.follow(Offset(0)), tokio::sync::mpsc::channel(1));
    let following = tokio::spawn(async move {
        loop {
            match follower.next().await {
                Ok(record) => seen.send(record.offset).await.unwrap(),
                Err(error) => return error,
            }
        }
    });
    for _ in 0..100 {
        let appended = log.append(&[Record::new("x")]).await.unwrap();
        assert_eq!(arrivals.recv().await, Some(appended.first));
    }
    tokio::spawn(engine.close()).await.unwrap().unwrap();

    assert!(matches!(following.await.unwrap(), Error::Closed));
    assert!(matches!(log.append(&[Record::new("late")]).await, Err(Error::Closed)));
}

#[test]
fn an_append_that_nobody_waits_for_is_stored_and_dropping_the_engine_closes_it() {
    let dir = directory();
    let (engine, log) = open(Options::new(&dir), &[]);
    drop(log.submit(&[Record::new("forgotten")]).wait().unwrap());
    drop(log.submit(&[Record::new("never started")]));
    drop(engine);

    let (_engine, log) = open(Options::new(&dir), &[]);
    assert_eq!(values(&log), [b"forgotten"]);
}

#[test]
fn a_cancelled_opening_leaves_the_directory_free() {
    let dir = directory();
    let mut opening = Box::pin(Engine::open(&dir));
    let _ = opening.as_mut().poll(&mut Context::from_waker(Waker::noop()));
    drop(opening);

    assert_eq!(Engine::open(&dir).wait().unwrap().topics(), []);
}

#[test]
fn refused_records_take_no_offset() {
    let dir = directory();
    let (_engine, log) = open(Options::new(&dir), &[("max.message.bytes", "1000")]);
    for records in [vec![], vec![Record::new(vec![0; 1000])]] {
        assert!(matches!(log.append(&records).wait(), Err(Error::InvalidRecords { .. })));
    }
    assert_eq!(log.append(&[Record::new("a")]).wait().unwrap().first, Offset(0));
}

#[test]
fn trimming_and_truncating_remove_whole_segments_and_last() {
    let dir = directory();
    let (engine, log) = open(Options::new(&dir), &[("segment.bytes", "1048576")]);
    for batch in 0..5 {
        let records = [0, 1].map(|half| Record::new(vec![2 * batch + half; 400_000]));
        log.append(&records).wait().unwrap();
    }
    log.trim(Offset(3)).wait().unwrap();
    log.truncate(Offset(7)).wait().unwrap();
    assert_eq!(log.append(&[Record::new(vec![77])]).wait().unwrap().first, Offset(7));
    engine.close().wait().unwrap();

    let (_engine, log) = open(Options::new(&dir), &[]);
    assert_eq!(values(&log).iter().map(|value| value[0]).collect::<Vec<_>>(), [3, 4, 5, 6, 77]);
    assert_eq!(segments(&dir), [2, 4, 6].map(|base| format!("{base:020}.log")));
    let error = log.read(Offset(2), 1).wait().unwrap_err();
    assert_eq!(error.to_string(), "offset 2 is outside the log; use one from 3 to 8");
}

#[test]
fn a_drive_that_cannot_be_written_fails_appends_and_loses_nothing() {
    let dir = directory();
    let (engine, log) = open(Options::new(&dir), &[]);
    log.append(&[Record::new("safe")]).wait().unwrap();
    fs::write(dir.path().join("t-0"), "in the way of the segment").unwrap();

    assert!(matches!(log.append(&[Record::new(vec![0; 900_000])]).wait(), Err(Error::Disk(_))));
    assert!(matches!(log.append(&[Record::new("after")]).wait(), Err(Error::Disk(_))));
    assert_eq!(values(&log), [b"safe"]);
    assert!(engine.close().wait().is_err());

    fs::remove_file(dir.path().join("t-0")).unwrap();
    let (_engine, log) = open(Options::new(&dir), &[]);
    assert_eq!(values(&log), [b"safe"]);
}

#[test]
fn a_deleted_topic_is_named_by_every_call_that_misses_it() {
    let dir = directory();
    let (engine, log) = open(Options::new(&dir), &[("corelog.table", "true")]);
    let (table, record) = (engine.table("t").unwrap(), [Record::new("v").with_key("k")]);
    engine.delete_topic("t").wait().unwrap();

    for error in [
        log.append(&record).wait().unwrap_err(),
        log.read(Offset(0), 1).wait().unwrap_err(),
        log.trim(Offset(0)).wait().unwrap_err(),
        table.get("k").wait().unwrap_err(),
        table.append_if(&[("k", None)], &record).wait().unwrap_err(),
    ] {
        assert!(matches!(&error, Error::UnknownTopic { topic, .. } if topic == "t"), "{error:?}");
    }
}

#[test]
fn a_table_fails_with_errors_that_a_program_can_match() {
    let dir = directory();
    let (engine, _) = open(Options::new(&dir), &[("corelog.table", "true")]);
    let table = engine.table("t").unwrap().partition(0).unwrap();

    let error = table.as_of(AsOf::Offset(Offset(0))).get("k").wait().unwrap_err();
    assert!(matches!(error, Error::OffsetOutOfRange { .. }), "{error:?}");
    assert!(error.to_string().contains("no records"), "{error}");

    engine.configure_topic("t", &[("corelog.table", "false")]).wait().unwrap();
    let error = table.get("k").wait().unwrap_err();
    assert!(matches!(&error, Error::NotATable { topic, .. } if topic == "t"), "{error:?}");
}

#[test]
fn a_second_engine_is_told_who_has_the_directory() {
    let dir = directory();
    let _first = Engine::open(&dir).wait().unwrap();
    let error = Engine::open(&dir).wait().unwrap_err();
    assert!(
        error.to_string().contains(&format!("in use by process {}", std::process::id())),
        "{error}"
    );
}

#[tokio::test]
async fn dropping_the_engine_in_a_busy_tokio_task_closes_it() {
    let dir = directory();
    let engine = Options::new(&dir).shards(64).memory(256 << 20).open().await.unwrap();
    engine.create_topic("t", 1).await.unwrap();
    drop(engine.log("t", 0).unwrap().submit(&[Record::new("a")]).await.unwrap());
    drop(engine);

    let engine = Engine::open(&dir).await.unwrap();
    assert_eq!(engine.log("t", 0).unwrap().bounds().await.unwrap(), Offset(0)..Offset(1));
}

#[test]
fn what_a_program_holds_and_awaits_can_cross_threads() {
    fn shared<T: Send + Sync + 'static>() {}
    fn sent(future: impl Future + Send) -> usize {
        size_of_val(&future)
    }
    shared::<(Engine, Options, Log, corelog::Table, corelog::Follower, corelog::PendingAppend)>();
    shared::<(Error, Record, corelog::StoredRecord, corelog::Row, corelog::Stats)>();

    let dir = directory();
    let (engine, log) = open(Options::new(&dir), &[("corelog.table", "true")]);
    let (table, zero) = (engine.table("t").unwrap(), Offset(0));
    let sizes = [
        sent(Options::new(&dir).open()),
        sent(engine.create_topic("u", 1)),
        sent(engine.configure_topic("t", &[])),
        sent(engine.delete_topic("t")),
        sent(log.append(&[])),
        sent(log.read(zero, 1)),
        sent(log.bounds()),
        sent(log.offset_at(Timestamp(0))),
        sent(log.trim(zero)),
        sent(log.truncate(zero)),
        sent(table.get("k")),
        sent(table.scan("k", None, 1)),
        sent(table.history("k", 1)),
        sent(table.append_if(&[("k", None)], &[])),
        sent(engine.close()),
    ];
    // A caller's stack holds them.
    assert!(sizes.iter().all(|size| *size < 64 << 10), "{sizes:?}");
}

#[test]
fn an_engine_on_epoll_locks_its_directory_and_writes_the_same_files() {
    let dir = directory();
    let (engine, log) = open(Options::new(&dir).shards(2).io_backend(IoBackend::Epoll), &[]);
    let large = vec![7; 900_000];
    for value in [b"small".to_vec(), large.clone()] {
        log.append(&[Record::new(value)]).wait().unwrap();
    }
    assert_eq!(engine.io_backend(), IoBackend::Epoll);
    assert!(matches!(Engine::open(&dir).wait(), Err(Error::Locked { .. })));
    engine.close().wait().unwrap();

    let (_engine, log) = open(Options::new(&dir), &[]);

    assert!(values(&log) == [b"small".to_vec(), large]);
}
