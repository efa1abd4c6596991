//! Partitions: their records, their transactions and their producers.

use kafka_protocol::messages::{DescribeTransactionsRequest, TransactionalId};

use crate::expected::{Expected, Partition};
use crate::site::Site;
use crate::support::batch::{CONTROL, LOG_APPEND_TIME, now_ms};
use crate::support::requests::text;
use crate::support::{Batch, Connection, Record, StoredBatch, Topic, wait_until};

const DAY_MS: i64 = 86_400_000;

/// The transaction that was left open has a short time-out, so it ends alike at any age.
pub fn await_time_out(site: &Site, expected: &Expected) {
    let Some(id) = &expected.open_transaction else { return };
    let mut client = site.coordinator("__transaction_state");
    let ids = vec![TransactionalId(text(id))];
    let request = DescribeTransactionsRequest::default().with_transactional_ids(ids);
    wait_until("the open transaction to be aborted", || {
        client.call(0, &request).transaction_states[0].transaction_state.as_str() == "CompleteAbort"
    });
}

pub fn check(site: &Site, expected: &Expected) {
    for (name, index, partition) in expected.partitions() {
        println!("reading {name}-{index}");
        let topic = site.topic(name);
        let mut client = site.leader(&topic, index);
        let bounds = client.start_offset(&topic, index)..client.end_offset(&topic, index);
        assert_eq!(bounds, partition.start..partition.end());

        let stored = read(&mut client, &topic, index, partition);
        let offsets = Vec::from_iter(partition.records.iter().map(|it| it.offset));
        assert_eq!(Vec::from_iter(stored.iter().map(|(offset, ..)| *offset)), offsets);
        for (stored, sent) in stored.into_iter().zip(&partition.records) {
            assert_eq!(stored, (sent.offset, sent.codec, sent.as_sent()));
        }

        if partition.records.iter().all(|it| !it.aborted) {
            // Elsewhere a search would end at a marker, which has the broker's time.
            for sent in &partition.records {
                assert_eq!(client.list_offset(&topic, index, sent.timestamp).offset, sent.offset);
            }
        } else if name != "table" {
            let committed = partition.committed().map(|it| it.value.clone().unwrap());
            assert_eq!(client.read_settled(&topic, index, 0), Vec::from_iter(committed));
        }
    }
}

/// Every record but the markers, with its offset and its codec.
fn read(
    client: &mut Connection,
    topic: &Topic,
    index: i32,
    partition: &Partition,
) -> Vec<(i64, i16, Record)> {
    let (mut next, mut found) = (partition.start, Vec::new());
    while next < partition.end() {
        let fetched = client.fetch(topic, index, next);
        assert_eq!(fetched.error_code, 0, "at offset {next}");
        let batches = StoredBatch::decode_compacted(fetched.records.unwrap());
        next = batches.last().expect("a batch").next_offset();
        for batch in batches.into_iter().filter(|it| it.attributes & CONTROL == 0) {
            for (offset, mut record) in batch.offsets.into_iter().zip(batch.records) {
                if batch.attributes & LOG_APPEND_TIME != 0 {
                    record.timestamp = batch.max_timestamp;
                }
                found.push((offset, batch.codec.id(), record));
            }
        }
    }
    found
}

/// No producer id is issued twice, and the last five batches are still known when they come again.
pub fn check_producers(site: &Site, expected: &Expected) {
    let topic = site.topic("idempotent");
    let mut client = site.leader(&topic, 0);
    let batches = StoredBatch::decode_all(client.fetch(&topic, 0, 0).records.unwrap());
    assert!(client.new_producer_id() > batches[0].producer_id);

    let is_remembered = now_ms() - expected.began < 364 * DAY_MS && !expected.is_backup();
    for batch in batches.iter().rev().take(5).filter(|_| is_remembered) {
        let sequence = batch.base_offset as i32;
        let again = Batch::new(&batch.records).sequenced(batch.producer_id, 0, sequence);
        assert_eq!(client.produce(&topic, 0, &again), Ok(batch.base_offset));
    }
}

pub fn check_appends(site: &Site, expected: &Expected) {
    let batch = Batch::new(&[Record { key: Some("new".into()), ..Record::new("appended") }]);
    for (name, index, partition) in expected.partitions() {
        let topic = site.topic(name);
        let mut client = site.leader(&topic, index);
        assert_eq!(client.produce(&topic, index, &batch), Ok(partition.end()), "{name}-{index}");
    }
}
