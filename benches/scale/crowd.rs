//! 10,000 partitions and 1,000 groups, on 1 GiB of memory and 1,024 descriptors.
//!
//! Every producer is idempotent, and writes to every partition. Meanwhile each group's one member
//! reads ten partitions and commits as it goes. When the partitions have been written to their
//! files, all records and all committed offsets are read back once more.

use std::thread;
use std::time::{Duration, Instant};

use kafka_protocol::ResponseError;
use kafka_protocol::messages::join_group_request::JoinGroupRequestProtocol;
use kafka_protocol::messages::offset_commit_request::{
    OffsetCommitRequestPartition, OffsetCommitRequestTopic,
};
use kafka_protocol::messages::sync_group_request::SyncGroupRequestAssignment;
use kafka_protocol::messages::{
    FindCoordinatorRequest, GroupId, JoinGroupRequest, OffsetCommitRequest, OffsetFetchRequest,
    SyncGroupRequest,
};
use kafka_protocol::protocol::StrBytes;

use crate::rig::{MIB, Rig, shrunk};
use crate::support::requests::{self, FETCH, PRODUCE, text};
use crate::support::{Batch, Connection, TIMEOUT, Topic, wait_for, wait_until};

const TOPICS: usize = 100;
const PARTITIONS_PER_TOPIC: i32 = 100;
const PARTITIONS_PER_GROUP: usize = 10;
const PRODUCERS: usize = 5;
/// Each producer's records in each partition.
const ROUNDS: i32 = 3;
const RECORDS: i64 = PRODUCERS as i64 * ROUNDS as i64;
const RECORD_BYTES: usize = 2 << 10;

/// A group's one member.
struct Reader<'a> {
    group: GroupId,
    member: StrBytes,
    generation: i32,
    topic: &'a Topic,
    first_partition: i32,
    /// For each partition, how many records of each producer have been read.
    seen: [[i32; PRODUCERS]; PARTITIONS_PER_GROUP],
}

pub fn run() {
    let rig = Rig::start(&["group.initial.rebalance.delay.ms=0"]);
    let (broker, started) = (&rig.broker, Instant::now());
    let report = |what: &str| {
        println!(
            "  {:5.1} s: {what}; peak resident memory {} MiB, {} descriptors open",
            started.elapsed().as_secs_f64(),
            broker.process.memory("VmHWM") as usize / MIB,
            broker.process.descriptors(),
        );
    };
    let partitions = shrunk(TOPICS) * PARTITIONS_PER_TOPIC as usize;
    let groups = partitions / PARTITIONS_PER_GROUP;
    println!("crowd: {partitions} partitions, {groups} groups, 1 GiB and 1,024 descriptors");
    let connection = &mut broker.connect();
    let topics: Vec<_> =
        (0..shrunk(TOPICS)).map(|_| connection.create_topic(PARTITIONS_PER_TOPIC)).collect();
    report("created");

    let mut readers = Vec::new();
    for topic in &topics {
        let firsts = (0..PARTITIONS_PER_TOPIC).step_by(PARTITIONS_PER_GROUP);
        readers.extend(firsts.map(|first| Reader::join(connection, topic, first)));
    }
    report("joined");

    let commits: usize = thread::scope(|scope| {
        for producer in 0..PRODUCERS {
            let topics = &topics;
            scope.spawn(move || produce(&mut broker.connect(), topics, producer));
        }
        let followers: Vec<_> = (readers.chunks_mut(20))
            .map(|some| scope.spawn(|| follow(&mut broker.connect(), some)))
            .collect();
        followers.into_iter().map(|it| it.join().unwrap()).sum()
    });
    report(&format!("{} records written and read, {commits} commits", partitions as i64 * RECORDS));

    for topic in &topics {
        for partition in 0..PARTITIONS_PER_TOPIC {
            let is_whole = || rig.stored(topic, partition) > RECORDS as usize * RECORD_BYTES;
            wait_until("a partition to reach its file", is_whole);
        }
    }
    report("every partition is in its file");

    for reader in &mut readers {
        reader.check_commits(connection);
        reader.seen = Default::default();
        while !reader.is_finished() {
            assert!(reader.read(connection), "a fetch made no progress");
        }
    }
    report("every record and committed offset read back and verified");
}

fn value(topic: &Topic, partition: i32, producer: usize, round: i32) -> Vec<u8> {
    let mut value = format!("{producer} {round} {}-{partition} ", topic.name).into_bytes();
    value.extend_from_slice(&[b'x'; RECORD_BYTES][value.len()..]);
    value
}

/// The last round is sent twice, and must be stored once.
fn produce(connection: &mut Connection, topics: &[Topic], producer: usize) {
    let id = connection.new_producer_id();
    for round in (0..ROUNDS).chain([ROUNDS - 1]) {
        for topic in topics {
            let batches = (0..PARTITIONS_PER_TOPIC).map(|partition| {
                let batch = Batch::of([value(topic, partition, producer, round)]);
                (partition, batch.sequenced(id, 0, round).encode())
            });
            let response = connection.call(PRODUCE, &requests::produce(topic, batches));
            for answer in &response.responses[0].partition_responses {
                assert_eq!(answer.error_code, 0, "{:?}", answer.error_message);
                assert!(answer.base_offset < RECORDS, "a retry was stored again");
            }
        }
    }
}

/// Returns the number of commits.
fn follow(connection: &mut Connection, readers: &mut [Reader]) -> usize {
    let (mut commits, mut last_progress) = (0, Instant::now());
    while !readers.iter().all(Reader::is_finished) {
        for reader in readers.iter_mut().filter(|it| !it.is_finished()) {
            if reader.read(connection) {
                reader.commit(connection);
                (commits, last_progress) = (commits + 1, Instant::now());
            }
        }
        assert!(last_progress.elapsed() < TIMEOUT, "records are missing");
        thread::sleep(Duration::from_millis(500));
    }
    commits
}

impl<'a> Reader<'a> {
    fn join(connection: &mut Connection, topic: &'a Topic, first_partition: i32) -> Reader<'a> {
        let group = GroupId(text(&format!("{}-{first_partition}", topic.name)));
        let find = FindCoordinatorRequest::default().with_key(group.0.clone());
        let mut join = JoinGroupRequest::default()
            .with_group_id(group.clone())
            // Longer than the benchmark, which sends no heartbeats.
            .with_session_timeout_ms(600_000)
            .with_rebalance_timeout_ms(60_000)
            .with_protocol_type(text("bench"))
            .with_protocols(vec![JoinGroupRequestProtocol::default().with_name(text("fixed"))]);
        let joined = wait_for("the group to take a member", || {
            (connection.call(3, &find).error_code == 0).then_some(())?;
            let joined = connection.call(5, &join);
            if joined.error_code == ResponseError::MemberIdRequired.code() {
                join.member_id = joined.member_id.clone();
            }
            (joined.error_code == 0).then_some(joined)
        });
        let (member, generation) = (joined.member_id, joined.generation_id);
        let share = SyncGroupRequestAssignment::default().with_member_id(member.clone());
        let sync = SyncGroupRequest::default()
            .with_group_id(group.clone())
            .with_generation_id(generation)
            .with_member_id(member.clone())
            .with_assignments(vec![share]);
        assert_eq!(connection.call(3, &sync).error_code, 0);
        Reader { group, member, generation, topic, first_partition, seen: Default::default() }
    }

    fn positions(&self) -> impl Iterator<Item = (i32, i64)> {
        (self.first_partition..).zip(self.seen.map(|it| it.iter().sum::<i32>().into()))
    }

    fn is_finished(&self) -> bool {
        self.positions().all(|(_, offset)| offset == RECORDS)
    }

    /// Checks that each new record is its producer's next. Returns whether there was any.
    fn read(&mut self, connection: &mut Connection) -> bool {
        let before = self.seen;
        let response = connection.call(FETCH, &requests::fetch(self.topic, self.positions()));
        for data in &response.responses[0].partitions {
            assert_eq!(data.error_code, 0);
            let seen = &mut self.seen[(data.partition_index - self.first_partition) as usize];
            for batch in requests::batches(data) {
                assert_eq!(batch.base_offset, i64::from(seen.iter().sum::<i32>()));
                let stored = batch.records[0].value.as_ref().unwrap();
                let producer = usize::from(stored[0] - b'0');
                assert!(
                    *stored == value(self.topic, data.partition_index, producer, seen[producer])
                );
                seen[producer] += 1;
            }
        }
        self.seen != before
    }

    fn commit(&self, connection: &mut Connection) {
        let partitions = self.positions().map(|(index, offset)| {
            OffsetCommitRequestPartition::default()
                .with_partition_index(index)
                .with_committed_offset(offset)
        });
        let topic = OffsetCommitRequestTopic::default()
            .with_name(self.topic.wire_name())
            .with_partitions(partitions.collect());
        let request = OffsetCommitRequest::default()
            .with_group_id(self.group.clone())
            .with_member_id(self.member.clone())
            .with_generation_id_or_member_epoch(self.generation)
            .with_topics(vec![topic]);
        for answer in &connection.call(8, &request).topics[0].partitions {
            assert_eq!(answer.error_code, 0);
        }
    }

    fn check_commits(&self, connection: &mut Connection) {
        let request =
            OffsetFetchRequest::default().with_group_id(self.group.clone()).with_topics(None);
        let response = connection.call(7, &request);
        let committed = response.topics[0].partitions.iter().map(|it| it.committed_offset);
        assert_eq!(committed.collect::<Vec<_>>(), [RECORDS; PARTITIONS_PER_GROUP]);
    }
}
