//! The cost of an append and of a seek, on a small log and on one 100 times larger.
//!
//! The broker restarts after the logs are written, so neither starts in a cache. Requests go one
//! at a time, to each log in turn.

use std::time::Instant;

use kafka_protocol::protocol::Request;

use crate::rig::{MIB, Rig, fill, median, print_ratios, shrunk};
use crate::support::batch::now_ms;
use crate::support::requests::{self, FETCH, LIST_OFFSETS, PRODUCE};
use crate::support::{Batch, Connection, Topic};

const ROUNDS: usize = 5;
const REQUESTS_PER_ROUND: usize = 500;
const SMALL_BYTES: usize = 32 * MIB;
const BATCH_BYTES: usize = 32 << 10;

/// Each batch has one record, whose time is `first_ms` plus its offset.
struct Log {
    topic: Topic,
    batches: i64,
}

pub fn run() {
    let mut rig = Rig::start(&[]);
    let (small, first_ms) = (shrunk(SMALL_BYTES / BATCH_BYTES), now_ms() - 3_600_000);
    let logs = [small * 100, small].map(|batches| {
        let (mut connection, mut batch) = (rig.broker.connect(), Batch::filler(BATCH_BYTES));
        let log = Log { topic: connection.create_topic(1), batches: batches as i64 };
        let dated = (0..log.batches).map(|offset| {
            (batch.base_timestamp, batch.max_timestamp) = (first_ms + offset, first_ms + offset);
            batch.encode()
        });
        fill(&mut connection, &log.topic, 0, dated);
        log
    });
    rig.restart();
    let connection = &mut rig.broker.connect();
    let [large, small] = logs.each_ref().map(|log| rig.stored(&log.topic, 0) / MIB);
    println!("growth: median cost on a log of {large} MiB, against one of {small} MiB");

    compare("a fetch of one batch at a random offset", &logs, |log| {
        let offset = fastrand::i64(0..log.batches);
        let mut request = requests::fetch(&log.topic, [(0, offset)]);
        request.topics[0].partitions[0].partition_max_bytes = 1;
        let (micros, response) = timed(connection, FETCH, &request);
        assert_eq!(requests::batches(&response.responses[0].partitions[0])[0].base_offset, offset);
        micros
    });
    compare("the offset of a random time", &logs, |log| {
        let offset = fastrand::i64(0..log.batches);
        let request = requests::list_offsets(&log.topic, [(0, first_ms + offset)]);
        let (micros, response) = timed(connection, LIST_OFFSETS, &request);
        assert_eq!(response.topics[0].partitions[0].offset, offset);
        micros
    });
    compare("a durable append of 1 KiB", &logs, |log| {
        let request = requests::produce(&log.topic, [(0, Batch::filler(1 << 10).encode())]);
        let (micros, response) = timed(connection, PRODUCE, &request);
        assert!(response.responses[0].partition_responses[0].base_offset >= log.batches);
        micros
    });
}

fn compare(title: &str, logs: &[Log; 2], mut measure: impl FnMut(&Log) -> f64) {
    println!(" {title}");
    let round = |_| {
        let mut samples = [Vec::new(), Vec::new()];
        for turn in 0..shrunk(REQUESTS_PER_ROUND) {
            for side in [turn % 2, 1 - turn % 2] {
                samples[side].push(measure(&logs[side]));
            }
        }
        let [large, small] = samples.map(|mut it| median(&mut it));
        println!("  {large:6.0} µs against {small:6.0} µs");
        large / small
    };
    print_ratios((0..ROUNDS).map(round).collect());
}

/// Microseconds until the response begins, which leaves out this side's encoding and decoding.
fn timed<R: Request>(connection: &mut Connection, version: i16, request: &R) -> (f64, R::Response) {
    let (frame, pending) = connection.frame(version, request);
    let started = Instant::now();
    connection.write(&frame);
    connection.stream.peek(&mut [0]).expect("a reply arrives");
    (started.elapsed().as_secs_f64() * 1e6, connection.receive(pending))
}
