//! Loads that a small broker must get through without running out of memory, or holding others up.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use kafka_protocol::messages::MetadataRequest;

use crate::rig::{Rig, shrunk};
use crate::support::pressure::raise_open_file_limit;
use crate::support::requests::{self, METADATA, PRODUCE, create_topics, new_topic};
use crate::support::{Batch, Connection, SetOnDrop, Topic};

const PARTITIONS: i32 = 50;
const IN_FLIGHT: usize = 50;

/// Each of the producers sends its first batch to every partition.
fn send_all(client: &mut Connection, topic: &Topic, producers: usize) {
    for ids in Vec::from_iter(0..producers as i64).chunks(IN_FLIGHT) {
        let send = |id: &i64| {
            let batch = Batch::of(["a"]).sequenced(*id, 0, 0).encode();
            let batches = (0..PARTITIONS).map(|index| (index, batch.clone()));
            (*id, client.send(PRODUCE, &requests::produce(topic, batches)))
        };
        for (id, pending) in Vec::from_iter(ids.iter().map(send)) {
            let answers = client.receive(pending).responses.remove(0).partition_responses;
            assert!(answers.iter().all(|it| (it.error_code, it.base_offset) == (0, id)));
        }
    }
}

pub fn producers() {
    let (mut rig, producers) = (Rig::small(), shrunk(15_000));
    println!("producers: {producers} short-lived ones on {PARTITIONS} partitions, with 128 MiB");
    let topic = rig.broker.connect().create_topic(PARTITIONS);
    for round in ["stored", "retried after a kill"] {
        let began = Instant::now();
        send_all(&mut rig.broker.connect(), &topic, producers);
        println!("  {round} in {:.1} s", began.elapsed().as_secs_f64());
        rig.broker.assert_peak_fits(128);
        rig.broker.kill();
        rig.start_again();
    }
}

pub fn metadata() {
    raise_open_file_limit();
    let (rig, topics, clients) = (Rig::small(), shrunk(20_000), shrunk(500));
    println!("metadata: {clients} clients ask for {topics} topics, with 128 MiB");
    let (broker, done) = (&rig.broker, AtomicBool::new(false));
    let mut producer = broker.connect();
    for numbers in Vec::from_iter(0..topics).chunks(5000) {
        let new = numbers.iter().map(|number| new_topic(&format!("topic-{number}"), 1, &[]));
        producer.call(7, &create_topics(Vec::from_iter(new)));
    }
    let topic = producer.create_topic(1);
    let mut askers = Vec::from_iter((0..clients).map(|_| broker.connect()));
    let (began, mut waits) = (Instant::now(), Vec::new());
    thread::scope(|scope| {
        scope.spawn(|| {
            let _done = SetOnDrop(&done);
            let everything = MetadataRequest::default().with_topics(None);
            askers.iter_mut().for_each(|client| _ = client.send(METADATA, &everything));
            thread::scope(|readers| {
                for client in &mut askers {
                    client.stream.set_read_timeout(None).unwrap();
                    readers.spawn(|| assert!(client.read_frame().len() > 40 * topics));
                }
            });
        });
        while !done.load(Relaxed) {
            let sent = Instant::now();
            producer.produce(&topic, 0, &Batch::of(["a"])).unwrap();
            waits.push(sent.elapsed());
            thread::sleep(Duration::from_millis(3));
        }
    });
    waits.sort();
    println!(
        "  all were answered in {:.1} s; a produce meanwhile took {:.1?} at the median, and {:.1?} \
         at most",
        began.elapsed().as_secs_f64(),
        waits[waits.len() / 2],
        waits[waits.len() - 1],
    );
    broker.assert_peak_fits(128);
}
