//! What a partition makes of the markers that end transactions.

use std::rc::Rc;
use std::time::Duration;

use super::clients::{build_batch, produce_batch};
use super::setup::with_topics;
use super::world::{World, swept};
use crate::base::record::{Batch, Marker, Outcome, Record, Serial, StoredRecord};
use crate::base::types::{Offset, PartitionId, Producer, ProducerId, Refusal, Result};
use crate::runtime::io;
use crate::storage::log::Partition;

const PRODUCER: Producer = Producer { id: ProducerId(7), epoch: 0 };

/// It is part of a transaction if it has a sequence.
fn batch(key: &'static str, value: &'static str, sequence: Option<i32>) -> Batch {
    let record = Record::new(value).with_key(key);
    let author = sequence.map(|it| (PRODUCER.id, PRODUCER.epoch, it));
    let mut batch = build_batch(&[record], author);
    batch.header.set_transactional(author.is_some(), false, &batch.body);
    batch
}

fn marker(outcome: Outcome, serial: u32) -> Batch {
    Marker { producer: PRODUCER, outcome, serial: Serial::new(serial) }.batch(io::wall_time())
}

impl World {
    /// Appends at the leader, as if the coordinator had verified the transaction `serial`.
    async fn store(&self, id: PartitionId, batch: Batch, serial: Option<u32>) -> Result<Offset> {
        let append = async move |partition: Rc<Partition>| {
            Ok(produce_batch(&partition, batch, true, serial.map(Serial::new)).await?.first)
        };
        self.visit(self.node(self.assignment(id).leader.unwrap()), id, append).await
    }

    async fn writable(&self, topic: &str) -> PartitionId {
        let id = self.first_of(topic);
        self.until(async || self.store(id, batch("filler", "", None), None).await).await;
        id
    }
}

#[test]
fn a_batch_that_its_marker_has_overtaken_opens_no_transaction() {
    with_topics(async |world| {
        let id = world.writable("plain").await;
        world.store(id, marker(Outcome::Abort, 1), Some(1)).await.unwrap();

        let late = world.store(id, batch("key", "late", Some(0)), Some(1)).await;

        assert_eq!(late.unwrap_err().refusal(), Some(Refusal::InvalidTransactionState));
        world.store(id, batch("key", "next", Some(0)), Some(2)).await.unwrap();
    });
}

#[test]
fn compaction_lets_no_aborted_record_replace_another_and_keeps_the_markers_of_what_stays() {
    with_topics(async |world| {
        let id = world.writable("compacted").await;
        let batches = [
            (batch("first", "plain", None), None),
            (batch("first", "aborted", Some(0)), Some(1)),
            (marker(Outcome::Abort, 1), Some(1)),
            (batch("second", "committed", Some(1)), Some(2)),
            (marker(Outcome::Commit, 2), Some(2)),
        ];
        let mut last = Offset(0);
        for (batch, serial) in batches {
            last = world.store(id, batch, serial).await.unwrap();
        }
        let node = &world.nodes[0];
        for _ in 0..100 {
            world.writable("compacted").await;
            io::sleep(Duration::from_secs(1)).await;
            if world.look(node, id, swept).await > last {
                break;
            }
        }

        let text = |it: StoredRecord| String::from_utf8(it.value.unwrap().into()).unwrap();
        let read = async move |partition: Rc<Partition>| {
            let (mut kept, mut next) = (Vec::new(), Offset(0));
            while next <= last {
                let fetched = partition.reader.read_durable(next, 1 << 20).await?;
                for batch in fetched.batches() {
                    match batch.header.marker() {
                        Some(marker) => kept.push(format!("{:?}", marker.outcome)),
                        None => kept.extend(batch.records().unwrap().into_iter().map(text)),
                    }
                }
                next = fetched.next;
            }
            Ok(kept)
        };
        let mut kept = world.visit(node, id, read).await.unwrap();
        kept.retain(|value| !value.is_empty());
        assert_eq!(kept, ["plain", "committed", "Commit"]);
    });
}
