//! More idempotent producers than fit in memory.

use std::fs;

use kafka_protocol::ResponseError::OutOfOrderSequenceNumber;
use kafka_protocol::messages::DescribeProducersRequest;
use kafka_protocol::messages::describe_producers_request::TopicRequest;

use crate::support::requests::{self, PRODUCE};
use crate::support::{Batch, Broker, Connection, Serve, Topic, wait_until};

const PRODUCERS: i64 = 1500;
const PARTITIONS: i32 = 8;

/// Each producer sends one batch to every partition. Returns the offsets in the last one.
fn send_all(client: &mut Connection, topic: &Topic, sequence: i32) -> Vec<i64> {
    let mut offsets = Vec::new();
    for first in (0..PRODUCERS).step_by(100) {
        let send = |id| {
            let batch = Batch::of(["a"]).sequenced(id, 0, sequence).encode();
            let batches = (0..PARTITIONS).map(|index| (index, batch.clone()));
            client.send(PRODUCE, &requests::produce(topic, batches))
        };
        for pending in Vec::from_iter((first..first + 100).map(send)) {
            let answers = client.receive(pending).responses.remove(0).partition_responses;
            assert!(answers.iter().all(|it| it.error_code == 0), "{answers:?}");
            offsets.push(answers[answers.len() - 1].base_offset);
        }
    }
    offsets
}

fn pages(broker: &Broker, topic: &Topic) -> usize {
    let dir = |index| broker.serve.data_dirs[0].join(format!("{}-{index}", topic.name));
    let files = (0..PARTITIONS).flat_map(|index| fs::read_dir(dir(index))).flatten().flatten();
    files.filter(|file| file.path().extension().is_some_and(|it| it == "producers")).count()
}

#[test]
fn a_retry_is_stored_once_however_many_producers_have_written_since() {
    let mut serve = Serve::new().args(&["--memory", "8MiB"]);
    serve.cores.truncate(1);
    let mut broker = serve.start();
    let topic = broker.connect().create_topic(PARTITIONS);
    let first = send_all(&mut broker.connect(), &topic, 0);
    wait_until("producers in files", || pages(&broker, &topic) > 0);

    broker.kill_and_restart();
    let second = send_all(&mut broker.connect(), &topic, 1);
    broker.restart();

    let client = &mut broker.connect();
    assert_eq!([first, second], [0, 1].map(|sequence| send_all(client, &topic, sequence)));
    assert_eq!(client.end_offset(&topic, 0), 2 * PRODUCERS);
    let gap = Batch::of(["a"]).sequenced(7, 0, 3);
    assert_eq!(client.produce(&topic, 0, &gap), Err(OutOfOrderSequenceNumber));
    let asked =
        TopicRequest::default().with_name(topic.wire_name()).with_partition_indexes(vec![0]);
    let described = client.call(0, &DescribeProducersRequest::default().with_topics(vec![asked]));
    let producers = &described.topics[0].partitions[0].active_producers;
    assert_eq!(producers.iter().filter(|it| it.last_sequence == 1).count() as i64, PRODUCERS);
}
