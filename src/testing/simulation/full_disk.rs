//! Scenarios of drives that fill up or fail.

use std::time::Duration;

use crate::base::types::OFFSETS_TOPIC;
use crate::runtime::io;
use crate::runtime::io::simulated::Machine;
use crate::{Engine, Error, Log, Offset, Options, Record, Result};

const MIB: usize = 1 << 20;

fn options() -> Options {
    let options = Options::new("/data").memory(16 << 20).journal_max_bytes(1 << 20);
    Options { kept_free: Some(2 << 20), ..options }
}

/// Runs a process that is killed when `scenario` returns.
fn process(
    machine: &Machine,
    options: Options,
    scenario: impl AsyncFnOnce(Machine, &Engine) -> Result<()> + 'static,
) {
    let disk = machine.clone();
    let main = async move {
        let engine = Engine::simulate(options).await?;
        if engine.topics().is_empty() {
            engine.create_topic_with("t", 2, &[("segment.bytes", "200000")]).await?;
            engine.create_topic("other", 1).await?;
            engine.create_topic(OFFSETS_TOPIC, 1).await?;
        }
        scenario(disk, &engine).await
    };
    machine.limit_turns(1_000_000);
    machine.run(main).expect("nothing stops the process").unwrap();
}

async fn append(log: &Log) -> Result<Offset> {
    Ok(log.append(&[Record::new(vec![7; 10_000])]).await?.next)
}

/// Appends until the drive is full, and returns the end of the log.
async fn fill(log: &Log) -> Result<Offset> {
    loop {
        match append(log).await {
            Err(Error::Full { .. }) => return Ok(log.bounds().await?.end),
            appended => drop(appended?),
        }
    }
}

/// All that must work on a full drive, and then an append once that has freed space.
async fn check_works_when_full(
    engine: &Engine,
    end: Offset,
    free_space: impl AsyncFnOnce() -> Result<()>,
) -> Result<()> {
    let log = engine.log("t", 0)?;
    assert_eq!(log.read(end + -1, 1).await?[0].offset, end + -1);
    for _ in 0..20 {
        engine.log(OFFSETS_TOPIC, 0)?.append(&[Record::new("commit")]).await?;
    }
    free_space().await?;
    io::sleep(Duration::from_secs(2)).await;
    append(&engine.log("other", 0)?).await.map(drop)
}

fn bytes_used(machine: &Machine) -> usize {
    machine.files("/data").iter().map(|(_, size)| size.next_multiple_of(4096)).sum()
}

#[test]
fn the_cap_holds_for_the_whole_directory_and_trimming_frees_space() {
    process(&Machine::new(1), options().data_max_bytes(8 << 20), async |machine, engine| {
        let log = engine.log("t", 0)?;
        let end = fill(&log).await?;
        io::sleep(Duration::from_secs(12)).await;
        assert!((6 * MIB..=8 * MIB).contains(&bytes_used(&machine)), "{}", bytes_used(&machine));
        check_works_when_full(engine, end, async || log.trim(Offset(end.0 / 2)).await).await
    });
}

#[test]
fn many_small_partitions_stay_under_the_cap() {
    process(&Machine::new(1), options().data_max_bytes(4 << 20), async |_, engine| {
        engine.create_topic("many", 500).await?;
        let mut stored = 0;
        for index in 0..500 {
            stored +=
                usize::from(engine.log("many", index)?.append(&[Record::new("a")]).await.is_ok());
        }
        assert!((200..=4 * MIB / (3 * 4096)).contains(&stored), "{stored}");
        Ok(())
    });
}

#[test]
fn retention_and_compaction_free_space_under_a_cap_with_the_default_segment_size() {
    for setting in [("retention.bytes", "500000"), ("cleanup.policy", "compact")] {
        process(&Machine::new(1), options().data_max_bytes(4 << 20), async move |_, engine| {
            engine.create_topic_with("kept", 1, &[setting]).await?;
            let log = engine.log("kept", 0)?;
            let record = [Record::new(vec![7; 10_000]).with_key("k")];
            while log.append(&record).await.is_ok() {}
            io::sleep(Duration::from_secs(4)).await;
            log.append(&record).await.map(drop)
        });
    }
}

#[test]
fn producers_leave_the_free_space_that_is_kept_and_a_restart_fits_in_it() {
    let machine = Machine::new(1);
    process(&machine, options(), async |machine, engine| {
        machine.leave_free(Some(10 * MIB));
        io::sleep(Duration::from_secs(2)).await;
        assert!(fill(&engine.log("t", 0)?).await? > Offset(500));
        assert!(io::file::space("/data".as_ref()).await?.free > MIB as u64);
        Ok(())
    });
    machine.cut_power();
    process(&machine, options(), async |_, engine| {
        let end = fill(&engine.log("t", 0)?).await?;
        check_works_when_full(engine, end, async || engine.delete_topic("t").await).await
    });
}

#[test]
fn the_reserve_file_carries_the_engine_when_another_program_takes_every_block() {
    for (seed, restart) in (0..8).zip([false, true].into_iter().cycle()) {
        let machine = Machine::new(seed);
        let go_on = async |_, engine: &Engine| {
            let end = fill(&engine.log("t", 0)?).await?;
            assert!(end >= Offset(600));
            check_works_when_full(engine, end, async || engine.delete_topic("t").await).await
        };
        process(&machine, options(), async move |machine, engine| {
            for _ in 0..600 {
                append(&engine.log("t", 0)?).await?;
            }
            machine.leave_free(Some(0));
            if restart { Ok(()) } else { go_on(machine, engine).await }
        });
        if restart {
            machine.cut_power();
            process(&machine, options(), go_on);
        }
    }
}

#[test]
fn with_no_reserve_left_appends_are_refused_at_once_and_go_on_when_there_is_space() {
    process(&Machine::new(1), options(), async |machine, engine| {
        let log = engine.log("t", 0)?;
        let end = append(&log).await?;
        for _ in 0..15 {
            io::file::remove("/data/reserve".as_ref()).await?;
            machine.leave_free(Some(0));
            io::sleep(Duration::from_secs(1)).await;
        }
        assert!(matches!(append(&log).await, Err(Error::Full { .. })));
        assert_eq!(log.read(Offset(0), 1).await?.len(), 1);
        machine.leave_free(None);
        io::sleep(Duration::from_secs(1)).await;
        assert_eq!(append(&log).await?, end + 1);
        Ok(())
    });
}

#[test]
fn a_failed_drive_takes_only_its_own_partitions_offline_also_across_a_restart() {
    let (machine, options) = (Machine::new(1), || options().data_dir("/second").shards(2));
    let only_the_first_works = async |engine: &Engine, name: &str| {
        assert!(matches!(append(&engine.log("t", 1)?).await, Err(Error::Disk(_))));
        append(&engine.log("t", 0)?).await?;
        engine.create_topic(name, 4).await?;
        for index in 0..4 {
            append(&engine.log(name, index)?).await?;
        }
        engine.delete_topic(name).await
    };
    process(&machine, options(), async move |machine, engine| {
        append(&engine.log("t", 1)?).await?;
        machine.fail_drive("second");
        only_the_first_works(engine, "new").await
    });
    machine.fail_drive("second");
    process(&machine, options(), async move |_, engine| {
        assert!(engine.log("t", 1)?.bounds().await.is_err(), "it must not look empty");
        only_the_first_works(engine, "new").await
    });
    process(&machine, options(), async |_, engine| {
        assert_eq!(engine.log("t", 0)?.bounds().await?.end, Offset(2));
        assert_eq!(engine.log("t", 1)?.read(Offset(0), 1).await?[0].offset, Offset(0));
        Ok(())
    });
}
