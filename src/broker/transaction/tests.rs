//! Scenarios for the transactional ids of one partition, with a clock and a log of their own.

use std::cell::{Cell, RefCell};
use std::sync::Arc;
use std::time::Duration;

use kafka_protocol::ResponseError::*;
use tokio::sync::oneshot;
use uuid::Uuid;

use super::ids::Ending;
use super::*;
use crate::base::record::Outcome::{self, Abort, Commit};
use crate::base::record::Serial;
use crate::base::types::{PartitionId, Producer, ProducerId, TopicId};
use crate::broker::coordinator::Budget;
use crate::broker::coordinator::testing::Harness;
use crate::settings::Settings;

const ID: &str = "copier";
const TIMEOUT: Duration = Duration::from_secs(60);
const PARTITION: PartitionId = PartitionId { topic: TopicId(Uuid::from_u128(1)), index: 0 };

thread_local! {
    static SENT: RefCell<Vec<Ending>> = const { RefCell::new(Vec::new()) };
    static ISSUED: Cell<i64> = const { Cell::new(0) };
}

fn ids() -> Ids {
    let send_markers = Arc::new(|ending| SENT.with_borrow_mut(|sent| sent.push(ending)));
    Ids::new(Settings::standard().transactions.into(), Budget::new(64 << 10), send_markers)
}

type World = Harness<Ids>;

fn world() -> World {
    let mut world = World::new(ids(), 1 << 20);
    world.catalog.set("t", 1);
    world
}

fn spare() -> ProducerId {
    ISSUED.set(ISSUED.get() + 1);
    ProducerId(ISSUED.get())
}

impl World {
    fn restart(&mut self) {
        let before = std::mem::replace(&mut self.machine, ids());
        self.reload(ids());
        assert!(self.machine.all().eq(before.all()));
    }

    fn init_as(&mut self, id: &str, current: Option<Producer>) -> Answer<Producer> {
        let init = Init { timeout_ms: TIMEOUT.as_millis() as i32, current, spare: spare() };
        self.step(|ids, context| ids.init(id, init, context))
    }

    fn init(&mut self, current: Option<Producer>) -> Answer<Producer> {
        self.init_as(ID, current)
    }

    fn add_partitions(&mut self, producer: Producer, adds: bool) -> Answer<Serial> {
        let add_partitions = AddPartitions { producer, partitions: vec![PARTITION], adds };
        self.step(|ids, context| ids.add_partitions(ID, add_partitions, context))
    }

    fn end(&mut self, producer: Producer, outcome: Outcome, renews: bool) -> Answer<Producer> {
        let end = End { producer, outcome, renews, spare: Some(spare()) };
        self.step(|ids, context| ids.end(ID, end, context))
    }

    /// Writes the markers that are wanted, and returns the epoch and the outcome of each.
    fn deliver(&mut self) -> Vec<(i16, Outcome)> {
        let wanted = SENT.take().into_iter().filter(|it| it.wanted.strong_count() > 0);
        let deliver = |Ending { id, marker, partitions, .. }| {
            assert_eq!(partitions, [PARTITION]);
            self.step(|ids, context| ids.on_marked(&id, marker.serial, context));
            (marker.producer.epoch, marker.outcome)
        };
        wanted.map(deliver).collect()
    }

    /// A producer with an open transaction.
    fn begin(&mut self) -> Producer {
        let producer = self.init(None).unwrap();
        self.add_partitions(producer, true).unwrap();
        producer
    }
}

#[test]
fn an_older_producer_keeps_its_epoch_and_can_repeat_its_end() {
    let mut world = world();
    let producer = world.init(None).unwrap();
    assert_eq!(world.add_partitions(producer, false), Err(InvalidTxnState));
    assert_eq!(world.end(producer, Abort, false), Err(InvalidTxnState));
    let serial = world.add_partitions(producer, true).unwrap();
    assert_eq!(world.add_partitions(producer, false), Ok(serial));

    assert_eq!(world.end(producer, Commit, false), Ok(producer));

    assert_eq!(world.deliver(), [(0, Commit)]);
    assert_eq!(world.end(producer, Commit, false), Ok(producer));
    assert_eq!(world.end(producer, Abort, false), Err(InvalidTxnState));
    assert_eq!(world.add_partitions(producer, false), Err(InvalidTxnState));
    assert_eq!(world.add_partitions(producer, true), Ok(serial.next()));
}

#[test]
fn a_newer_producer_gets_an_epoch_that_shuts_out_its_late_writes() {
    let mut world = world();
    let old = world.begin();

    let new = world.end(old, Commit, true).unwrap();

    assert_eq!((new.epoch, world.deliver()), (1, vec![(1, Commit)]));
    assert_eq!(world.add_partitions(old, true), Err(ProducerFenced));
    assert_eq!(world.end(old, Commit, true), Ok(new));
    assert_eq!(world.end(old, Abort, true), Err(InvalidTxnState));
    assert_eq!(world.end(new, Commit, true), Err(InvalidTxnState));
    assert_eq!(world.end(new, Abort, true).map(|it| it.epoch), Ok(2));
}

#[test]
fn a_new_instance_aborts_what_the_old_one_has_open_and_fences_it() {
    let mut world = world();
    let old = world.begin();

    assert_eq!(world.init(None), Err(ConcurrentTransactions));
    assert_eq!(world.deliver(), [(1, Abort)]);
    let new = world.begin();

    assert_eq!(new, Producer { epoch: 2, ..old });
    assert_eq!(world.end(old, Commit, true), Err(ProducerFenced));
    assert_eq!(world.init(Some(old)), Err(ProducerFenced));
    assert_eq!(world.machine.get(ID).unwrap().phase, Phase::Ongoing);
}

#[test]
fn a_transaction_times_out_from_its_start_across_a_restart_and_its_producer_can_go_on() {
    let mut world = world();
    let producer = world.begin();
    world.skip(TIMEOUT / 2);
    world.restart();
    assert_eq!(world.deliver(), []);

    world.skip(TIMEOUT / 2);

    assert_eq!(world.deliver(), [(1, Abort)]);
    assert_eq!(world.end(producer, Commit, false), Err(ProducerFenced));
    assert_eq!(world.init(Some(producer)).map(|it| it.epoch), Ok(1));
}

#[test]
fn a_successor_sends_the_markers_again() {
    let mut world = world();
    let producer = world.begin();
    world.end(producer, Commit, true).unwrap();

    world.restart();

    assert_eq!(world.deliver(), [(1, Commit)]);
    assert_eq!(world.machine.get(ID).unwrap().phase, Phase::Ended(Commit));
}

#[test]
fn the_next_transaction_waits_for_the_markers_of_the_last() {
    let mut world = world();
    let first = world.begin();
    let producer = world.end(first, Commit, true).unwrap();
    let (reply, mut answer) = oneshot::channel();
    let add_partitions = AddPartitions { producer, partitions: vec![PARTITION], adds: true };

    world.step(|ids, context| {
        ids.after_markers(ID, reply, context, |ids, context| {
            ids.add_partitions(ID, add_partitions, context)
        })
    });

    assert!(answer.try_recv().is_err());
    world.deliver();
    assert_eq!(answer.try_recv(), Ok(Ok(Serial::new(2))));
}

#[test]
fn a_producer_that_runs_out_of_epochs_goes_on_under_a_new_id() {
    let mut world = world();
    (0..i16::MAX - 1).for_each(|_| _ = world.init(None).unwrap());
    let last = world.begin();
    assert_eq!(last.epoch, i16::MAX - 1);

    let next = world.end(last, Commit, true).unwrap();

    assert!(next.id != last.id && next.epoch == 0);
    world.restart();
    assert_eq!(world.deliver(), [(i16::MAX, Commit)]);
    assert_eq!(world.end(last, Commit, true), Ok(next));
    assert!(world.add_partitions(next, true).is_ok());
}

#[test]
fn idle_ids_expire_and_free_memory_for_new_ones() {
    let mut world = world();
    let producer = world.init(None).unwrap();
    let refusal = (0..1000).find_map(|number| world.init_as(&number.to_string(), None).err());
    assert_eq!(refusal, Some(PolicyViolation));

    world.skip(Settings::standard().transactions.id_expiration);
    world.restart();

    assert_eq!(world.add_partitions(producer, true), Err(InvalidProducerIdMapping));
    assert!(world.init_as("another", None).is_ok());
}
