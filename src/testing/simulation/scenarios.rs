//! Single scenarios on the simulated machine.

use std::path::PathBuf;
use std::time::Duration;

use crate::runtime::io::simulated::Machine;
use crate::runtime::io::{BLOCK, file, sleep};
use crate::{Engine, Error, Log, Offset, Options, Record, Result};

const SEGMENT: &str = "/data/t-0/00000000000000000000.log";

/// Runs a process with the default options.
fn process<T: 'static>(
    machine: &Machine,
    scenario: impl AsyncFnOnce(Engine, Log) -> Result<T> + 'static,
) -> Result<T> {
    process_with(machine, Options::new("/data"), scenario)
}

/// Runs a process that is killed when `scenario` returns.
pub fn process_with<T: 'static>(
    machine: &Machine,
    options: Options,
    scenario: impl AsyncFnOnce(Engine, Log) -> Result<T> + 'static,
) -> Result<T> {
    let main = async {
        let engine = Engine::simulate(options.journal_max_bytes(4 << 20)).await?;
        if engine.topics().is_empty() {
            engine.create_topic("t", 1).await?;
        }
        let log = engine.log("t", 0)?;
        scenario(engine, log).await
    };
    machine.run(main).expect("nothing stops the process")
}

fn reopen(machine: &Machine) -> Result<()> {
    process(machine, async |_, _| Ok(()))
}

/// A new machine, on which `scenario` has run.
fn after(scenario: impl AsyncFnOnce(Engine, Log) -> Result<()> + 'static) -> Machine {
    let machine = Machine::new(1);
    process(&machine, scenario).unwrap();
    machine
}

pub async fn append_each(log: &Log, count: u8, len: usize) -> Result<()> {
    for byte in 0..count {
        log.append(&[Record::new(vec![byte; len])]).await?;
    }
    Ok(())
}

/// Flips a bit in the journal's copy of a record of `byte`s.
fn damage_journal(machine: &Machine, byte: u8) {
    for (path, _) in machine.files("/data/journal") {
        machine.damage(path, |bytes| {
            if let Some(at) = bytes.windows(100).position(|window| window == [byte; 100]) {
                bytes[at] ^= 1;
            }
        });
    }
}

#[test]
fn corruption_in_the_middle_of_the_journal_is_reported_and_not_taken_for_a_torn_tail() {
    let machine = after(async |_, log| append_each(&log, 5, 100).await);
    damage_journal(&machine, 2);
    let error = reopen(&machine).unwrap_err();
    let Error::Damaged { path, .. } = &error else { panic!("{error}") };
    assert!(path.starts_with("/data/journal"), "{error}");
}

#[test]
fn a_journal_of_a_later_release_is_refused_and_not_taken_for_dead() {
    let machine = after(async |_, log| append_each(&log, 5, 100).await);
    for (path, _) in machine.files("/data/journal") {
        machine.damage(path, |bytes| {
            for frame in bytes.chunks_mut(BLOCK).filter(|block| block.starts_with(b"CLJF")) {
                frame[7] += 1;
                let crc = crc_fast::crc32_iscsi(&frame[..60]);
                frame[60..64].copy_from_slice(&crc.to_be_bytes());
            }
        });
    }
    let error = reopen(&machine).unwrap_err();
    assert!(matches!(error, Error::NewerFormat { found: 2, supported: 1, .. }), "{error}");
}

#[test]
fn corruption_in_the_last_records_of_an_idle_journal_is_reported() {
    let machine = after(async |_, log| {
        append_each(&log, 5, 100).await?;
        sleep(Duration::from_secs(2)).await;
        Ok(())
    });
    damage_journal(&machine, 4);
    assert!(matches!(reopen(&machine), Err(Error::Damaged { .. })));
}

#[test]
fn a_journal_that_has_lost_its_end_stops_start_up_before_any_segment_is_truncated() {
    let machine = after(async |engine, _| {
        engine.create_topic_with("rolling", 1, &[("segment.bytes", "20000")]).await?;
        append_each(&engine.log("rolling", 0)?, 10, 9000).await
    });
    let is_journal = |path: &PathBuf| path.extension().is_some_and(|it| it == "journal");
    for path in journal_files(&machine).into_iter().filter(is_journal) {
        machine.damage(path, |it| it.iter_mut().skip(2 * BLOCK).for_each(|byte| *byte = 0));
    }
    let segments = machine.files("/data/rolling-0");
    let error = reopen(&machine).unwrap_err();
    assert!(error.to_string().contains("its end is missing"), "{error}");
    assert_eq!(machine.files("/data/rolling-0"), segments);
}

fn journal_files(machine: &Machine) -> Vec<PathBuf> {
    machine.files("/data/journal").into_iter().map(|(path, _)| path).collect()
}

#[test]
fn any_journal_file_that_is_gone_after_a_crash_stops_start_up() {
    let fill = async |_, log| {
        append_each(&log, 200, 6000).await?;
        // A file is not listed, and holds nothing, until it has been pre-written.
        sleep(Duration::from_secs(1)).await;
        Ok(())
    };
    let all = journal_files(&after(fill));
    assert!(all.len() > 3);
    for gone in all.chunks(1).chain([&all[..]]).map(<[_]>::to_vec) {
        let machine = after(fill);
        for path in gone.clone() {
            machine.run(async move { file::remove(&path).await }).unwrap().unwrap();
        }
        let error = reopen(&machine).expect_err(&format!("{gone:?}"));
        assert!(error.to_string().contains("is missing"), "{gone:?}: {error}");
    }
}

#[test]
fn a_torn_last_frame_is_dropped_and_earlier_records_survive() {
    let machine = after(async |_, log| append_each(&log, 5, 100).await);
    damage_journal(&machine, 4);
    let bounds = process(&machine, async |_, log| log.bounds().await).unwrap();
    assert_eq!(bounds, Offset(0)..Offset(4));
}

#[test]
fn a_damaged_batch_is_never_served_and_those_around_it_are() {
    let machine =
        after(async |engine, log| append_each(&log, 3, BLOCK).await.and(engine.close().await));
    machine.damage(SEGMENT, |bytes| bytes[BLOCK + BLOCK / 2] ^= 1);
    let read = |from| process(&machine, async move |_, log| log.read(Offset(from), 1 << 20).await);
    assert_eq!(read(0).unwrap().len(), 1);
    assert!(matches!(read(1), Err(Error::Damaged { path, .. }) if path.ends_with(SEGMENT)));
    assert_eq!(read(2).unwrap()[0].offset, Offset(2));
}

#[test]
fn a_large_batch_is_written_once() {
    after(async |engine, log| {
        append_each(&log, 40, 512 << 10).await?;
        let stats = engine.stats();
        let written = stats.journal_written_bytes + stats.segment_written_bytes;
        assert!(written < stats.appended_bytes * 11 / 10, "{stats:?}");
        Ok(())
    });
}

#[test]
fn a_lost_index_is_rebuilt_by_the_first_search() {
    let machine =
        after(async |engine, log| append_each(&log, 200, 20_000).await.and(engine.close().await));
    machine.damage(SEGMENT.replace(".log", ".index"), |bytes| bytes.fill(7));
    let bytes_read_to_find_the_last = || {
        let search = async |engine: Engine, log: Log| {
            assert_eq!(log.read(Offset(199), 1).await?[0].value.as_ref().unwrap()[0], 199);
            Ok(engine.stats().segment_read_bytes)
        };
        process(&machine, search).unwrap()
    };
    assert!(bytes_read_to_find_the_last() > 1 << 20);
    assert!(bytes_read_to_find_the_last() < 128 << 10);
}

#[test]
fn recovery_takes_as_many_requests_with_ten_times_the_data() {
    let requests = |batches| {
        let machine = after(async move |_, log| append_each(&log, batches, 256 << 10).await);
        machine.cut_power();
        let before = machine.requests();
        reopen(&machine).unwrap();
        machine.requests() - before
    };
    let (small, large) = (requests(20), requests(200));
    assert!(large < small * 3 / 2, "{small} and {large}");
}

#[test]
fn an_idle_partition_is_written_out_to_its_exact_size() {
    let scenario = async |engine: Engine, log: Log| {
        append_each(&log, 3, 100).await?;
        sleep(Duration::from_secs(12)).await;
        Ok((engine.stats(), file::read_all(SEGMENT.as_ref()).await?.unwrap().len()))
    };
    let (stats, size) = process(&Machine::new(1), scenario).unwrap();
    assert_eq!((stats.unflushed_bytes, stats.appended_bytes), (0, size as u64));
}

#[test]
fn a_trim_that_failed_does_not_succeed_when_it_is_repeated() {
    let machine = Machine::new(1);
    let disk = machine.clone();
    let scenario = async move |_, log: Log| {
        append_each(&log, 3, 100).await?;
        sleep(Duration::from_secs(1)).await;
        disk.fail_write_after(0);
        Ok([log.trim(Offset(1)).await.is_err(), log.trim(Offset(1)).await.is_err()])
    };
    assert_eq!(process(&machine, scenario).unwrap(), [true, true]);
}

#[test]
fn a_run_that_is_read_again_comes_from_memory_until_the_log_changes() {
    let scenario = async {
        let engine = Engine::simulate(Options::new("/data")).await?;
        engine.create_topic("t", 1).await?;
        let log = engine.log("t", 0)?;
        let fill = async |byte: u8, count: usize| {
            for _ in 0..count {
                log.append(&[Record::new(vec![byte; 1000])]).await?;
            }
            sleep(Duration::from_secs(15)).await;
            Ok::<_, Error>(())
        };
        let read = async |from: i64| {
            let before = engine.stats().segment_reads;
            let records = log.read(Offset(from), 5000).await.unwrap();
            let bytes = Vec::from_iter(records.iter().map(|it| it.value.as_ref().unwrap()[0]));
            (bytes, engine.stats().segment_reads > before)
        };
        fill(1, 100).await?;
        for from_the_drive in [true, true, false, false] {
            assert_eq!(read(50).await, (vec![1; 4], from_the_drive));
            assert_eq!(read(98).await, (vec![1; 2], from_the_drive));
        }

        log.append(&[Record::new(vec![2; 1000])]).await?;
        assert_eq!(read(98).await.0, [1, 1, 2]);
        log.truncate(Offset(52)).await?;
        log.append(&[Record::new(vec![3; 1000])]).await?;
        assert_eq!(read(50).await.0, [1, 1, 3]);
        engine.close().await
    };
    Machine::new(1).run(scenario).unwrap().unwrap();
}
