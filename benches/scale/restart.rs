//! The time from a kill to the next acknowledged record, with ten times the data and without.
//!
//! Both brokers take the same small batches just before each kill, so their journals hold as much.

use std::iter::repeat_n;
use std::time::Instant;

use crate::rig::{MIB, Rig, fill, print_ratios, shrunk};
use crate::support::requests::{self, LIST_OFFSETS};
use crate::support::{Batch, Topic};

const ROUNDS: usize = 7;
const PARTITIONS: i32 = 16;
const LARGE_BATCH: usize = 512 << 10;
const SMALL_BATCH: usize = 4 << 10;
const BEFORE_KILL: usize = 32 * MIB;
const SMALL_BYTES: usize = 256 * MIB;
/// Ten times what the small broker has in the last round.
const LARGE_BYTES: usize = 10 * (SMALL_BYTES + ROUNDS * BEFORE_KILL);

struct Subject {
    rig: Rig,
    topic: Topic,
    /// In each partition.
    records: usize,
}

impl Subject {
    fn with(bytes: usize) -> Subject {
        // Short segments, so that the files multiply too.
        let rig = Rig::start(&["log.segment.bytes=8MiB"]);
        let topic = rig.broker.connect().create_topic(PARTITIONS);
        let mut subject = Subject { rig, topic, records: 0 };
        subject.add(bytes, LARGE_BATCH);
        subject.rig.restart();
        subject
    }

    fn add(&mut self, bytes: usize, batch_bytes: usize) {
        let (mut connection, batch) = (self.rig.broker.connect(), Batch::filler(batch_bytes));
        let count = shrunk(bytes / batch_bytes / PARTITIONS as usize);
        for partition in 0..PARTITIONS {
            fill(&mut connection, &self.topic, partition, repeat_n(batch.encode(), count));
        }
        self.records += count;
    }

    /// Milliseconds from the start of the new process until it has acknowledged a record.
    fn kill_and_time(&mut self) -> f64 {
        self.add(BEFORE_KILL, SMALL_BATCH);
        self.rig.broker.kill();
        let started = Instant::now();
        self.rig.start_again();
        self.add(SMALL_BATCH * PARTITIONS as usize, SMALL_BATCH);
        let millis = started.elapsed().as_secs_f64() * 1e3;

        let latest = requests::list_offsets(&self.topic, (0..PARTITIONS).map(|it| (it, -1)));
        let ends = self.rig.broker.connect().call(LIST_OFFSETS, &latest).topics.remove(0);
        assert!(ends.partitions.iter().all(|end| end.offset == self.records as i64));
        millis
    }

    fn stored_mib(&self) -> usize {
        (0..PARTITIONS).map(|it| self.rig.stored(&self.topic, it)).sum::<usize>() / MIB
    }
}

pub fn run() {
    println!("restart: from a kill until every partition has acknowledged a record");
    let mut subjects = [LARGE_BYTES, SMALL_BYTES].map(Subject::with);
    let round = |round: usize| {
        let mut millis = [0.0; 2];
        for side in [round % 2, 1 - round % 2] {
            millis[side] = subjects[side].kill_and_time();
        }
        let [large, small] = subjects.each_ref().map(Subject::stored_mib);
        println!("  {:4.0} ms with {large} MiB, {:4.0} ms with {small} MiB", millis[0], millis[1]);
        millis[0] / millis[1]
    };
    print_ratios((0..ROUNDS).map(round).collect());
}
