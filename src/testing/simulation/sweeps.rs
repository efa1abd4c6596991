//! Short scenarios with a fault at each request in turn, for moments that seeds seldom hit.

use std::cell::Cell;
use std::rc::Rc;

use crate::runtime::io::simulated::Machine;
use crate::{Engine, Offset, Options, Record, Result};

async fn open() -> Result<Engine> {
    let options = Options::new("/a/data").data_dir("/b/data");
    Engine::simulate(options.shards(1).journal_max_bytes(256 << 10).bypass_bytes(8 << 10)).await
}

/// Appends a record to a partition on each drive, and counts those that are acknowledged.
async fn fill(len: usize, acknowledged: Rc<Cell<u32>>) -> Result<()> {
    let engine = open().await?;
    if engine.topics().is_empty() {
        engine.create_topic("t", 2).await?;
    }
    for index in 0..2 {
        engine.log("t", index)?.append(&[Record::new(vec![7; len])]).await?;
        acknowledged.set(index + 1);
    }
    Ok(())
}

/// After a power cut the engine opens, and the first partitions have their record.
fn audit(machine: &Machine, acknowledged: u32, may_be_deleted: bool) {
    machine.cut_power();
    let read = async move {
        let engine = open().await.unwrap();
        for index in (0..acknowledged).filter(|_| !may_be_deleted || !engine.topics().is_empty()) {
            let records = engine.log("t", index).unwrap().read(Offset(0), 1 << 20).await;
            assert_eq!(records.unwrap().len(), 1);
        }
    };
    machine.run(read).expect("nothing stops it");
}

#[test]
fn no_failed_request_of_a_first_run_costs_an_acknowledged_record() {
    let faultless = Machine::new(0);
    faultless.run(fill(100_000, Rc::default())).expect("nothing stops it").unwrap();
    for request in 0..faultless.requests() {
        let (machine, acknowledged) = (Machine::new(request), Rc::default());
        machine.fail_request_after(request, false);
        drop(machine.run(fill(100_000, Rc::clone(&acknowledged))));
        audit(&machine, acknowledged.get(), false);
    }
}

#[test]
fn a_deletion_that_is_interrupted_twice_takes_all_of_the_topic_or_nothing() {
    for (names, request) in (0..3).flat_map(|names| (10..130).step_by(2).map(move |it| (names, it)))
    {
        let machine = Machine::new(names << 8 | request);
        machine.run(fill(100, Rc::default())).expect("nothing stops it").unwrap();
        let same = machine.clone();
        drop(machine.run(async move {
            let engine = open().await?;
            same.stop_near_name(names, 0);
            engine.delete_topic("t").await
        }));
        machine.stop_after(request);
        drop(machine.run(async { open().await.map(drop) }));
        audit(&machine, 2, true);
    }
}
