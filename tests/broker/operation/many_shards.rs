//! As many shards as a large server has, inside `--memory` and the usual memlock limit.

use std::thread;

use kafka_protocol::ResponseError::OffsetOutOfRange;

use super::sandboxes::limit_locked_memory;
use crate::support::requests::{self, FETCH};
use crate::support::{Batch, Serve};

const MIB: u64 = 1 << 20;
const CLIENTS: i32 = 8;
/// Small ones go through the journal, and large ones past it.
const SIZES: [usize; 6] = [100, 3_000, 30_000, 100_000, 300_000, 900_000];

/// Writes about twice the budget through every shard, and reads it back.
fn assert_load_fits(shards: i32) {
    let serve = Serve::new().args(&["--set", &format!("corelog.shards={shards}")]);
    let mut command = serve.command();
    limit_locked_memory(&mut command, 8 * MIB);
    let broker = serve.start_as(command);
    let topic = broker.connect().create_topic(128);
    let sizes = SIZES.repeat(3);

    thread::scope(|scope| {
        for first in 0..CLIENTS {
            let (mut client, topic, sizes) = (broker.connect(), &topic, &sizes);
            scope.spawn(move || {
                let partitions = || (first..128).step_by(CLIENTS as usize);
                for (offset, &size) in (0..).zip(sizes) {
                    let batch = Batch::filler(size).encode();
                    for partition in partitions() {
                        let written = client.produce_bytes(topic, partition, batch.clone());
                        assert_eq!((written.error_code, written.base_offset), (0, offset));
                    }
                }
                let everything = requests::fetch(topic, (0..128).map(|partition| (partition, 5)));
                for _ in 0..8 {
                    for fetched in &client.call(FETCH, &everything).responses[0].partitions {
                        // Another client may not have written that far yet.
                        let is_early = fetched.partition_index % CLIENTS != first
                            && fetched.error_code == OffsetOutOfRange.code();
                        assert!(fetched.error_code == 0 || is_early, "{}", fetched.error_code);
                    }
                }
                for partition in partitions() {
                    let fetched = client.fetch(topic, partition, 5);
                    assert_eq!(fetched.high_watermark, sizes.len() as i64);
                    assert!(fetched.records.unwrap().len() > SIZES[5]);
                }
            });
        }
    });

    broker.assert_peak_fits(256);
}

#[test]
fn thirty_two_shards_stay_inside_the_budget() {
    assert_load_fits(32);
}

#[test]
fn sixty_four_shards_stay_inside_the_budget() {
    assert_load_fits(64);
}
