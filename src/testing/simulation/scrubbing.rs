//! The scrub and unreadable segments, on the simulated machine.

use std::time::Duration;

use super::scenarios::{append_each, process_with};
use crate::runtime::io;
use crate::runtime::io::simulated::Machine;
use crate::{Engine, Error, Log, Offset, Options, Record};

const MINUTE: Duration = Duration::from_secs(60);

/// Runs `scenario` on a log of ten batches of 100 kB, which are all in their segment.
fn with_log(options: Options, scenario: impl AsyncFnOnce(Machine, Engine, Log) + 'static) {
    let machine = Machine::new(1);
    let disk = machine.clone();
    let main = async move |engine, log| {
        append_each(&log, 10, 100_000).await?;
        io::sleep(MINUTE / 2).await;
        scenario(disk, engine, log).await;
        Ok(())
    };
    process_with(&machine, options, main).unwrap();
}

#[test]
fn the_scrub_keeps_to_its_rate_and_can_be_turned_off() {
    for (rate, read, passes) in
        [(10_000, 500_000..900_000, 0), (0, 0..1, 0), (20_000, 1_000_000..1_400_000, 1)]
    {
        let options = Options::new("/data").scrub_rate(rate).scrub_interval(MINUTE);
        with_log(options, async move |_, engine, _| {
            io::sleep(MINUTE / 2 + MINUTE).await;
            let stats = engine.stats();
            assert!(read.contains(&stats.scrubbed_bytes), "{stats:?}");
            assert_eq!((stats.scrub_passes, stats.damage_found), (passes, 0));
        });
    }
}

#[test]
fn a_segment_that_is_truncated_or_trimmed_under_the_scrub_is_not_taken_for_damaged() {
    let options = Options::new("/data").scrub_rate(50_000).scrub_interval(MINUTE / 60);
    with_log(options, async |_, engine, log| {
        log.truncate(Offset(7)).await.unwrap();
        log.append(&[Record::new(vec![1; 300_000])]).await.unwrap();
        io::sleep(MINUTE).await;
        log.trim(Offset(8)).await.unwrap();
        io::sleep(MINUTE).await;
        let stats = engine.stats();
        assert!(stats.scrub_passes > 2);
        assert_eq!((stats.damage_found, stats.index_rebuilds), (0, 0));
    });
}

#[test]
fn a_read_that_fails_once_is_repeated_and_one_that_keeps_failing_is_damage() {
    with_log(Options::new("/data"), async |machine, engine, log| {
        for requests in 0..4 {
            machine.fail_request_after(requests, false);
            assert_eq!(log.read(Offset(2 * requests as i64), 1).await.unwrap().len(), 1);
        }
        assert_eq!(engine.stats().damage_found, 0);

        machine.fail_drive("data");
        let error = log.read(Offset(9), 1).await.unwrap_err();
        assert!(matches!(error, Error::Damaged { .. }), "{error}");
        assert!(error.to_string().contains("offsets 0 to 9"), "{error}");
        assert_eq!(engine.stats().damaged_segments, 1);
    });
}
