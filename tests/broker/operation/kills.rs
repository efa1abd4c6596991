//! Killing the broker under load: nothing acknowledged is lost, repeated or reordered.

use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;
use std::time::Duration;

use rdkafka::error::KafkaError;
use rdkafka::producer::{BaseProducer, BaseRecord, DeliveryResult, Producer, ProducerContext};
use rdkafka::{ClientConfig, ClientContext, Message};

use crate::support::{Serve, SetOnDrop, TIMEOUT, Topic, allowed_cpus, wait_until};

const KILLS: usize = 20;
const PARTITIONS: usize = 6;
const IN_FLIGHT: usize = 400;

/// The value of the record that is sent `index`th. It goes to partition `index % PARTITIONS`.
fn value(index: usize) -> Vec<u8> {
    let mut random = fastrand::Rng::with_seed(index as u64);
    let size = match random.u8(0..100) {
        0 => random.usize(130_000..700_000),
        1..10 => random.usize(2_000..10_000),
        _ => random.usize(8..300),
    };
    let word = format!("{index:07} ");
    let mut value = word.repeat(size.div_ceil(word.len())).into_bytes();
    value.truncate(size);
    value
}

/// Each record's index, with its offset or why it failed, in the order of the reports.
#[derive(Default)]
struct Deliveries(Mutex<Vec<(usize, Result<i64, KafkaError>)>>);

impl ClientContext for Deliveries {}

impl ProducerContext for Deliveries {
    type DeliveryOpaque = usize;

    fn delivery(&self, result: &DeliveryResult<'_>, index: usize) {
        let offset = result.as_ref().map(Message::offset).map_err(|(error, _)| error.clone());
        self.0.lock().unwrap().push((index, offset));
    }
}

fn delivered(producer: &BaseProducer<Deliveries>) -> usize {
    producer.context().0.lock().unwrap().len()
}

/// Keeps `IN_FLIGHT` records unacknowledged until `done`, and returns how many it sent.
fn load(producer: &BaseProducer<Deliveries>, topic: &Topic, done: &AtomicBool) -> usize {
    let mut sent = 0;
    while !done.load(Relaxed) {
        if sent - delivered(producer) < IN_FLIGHT {
            let value = value(sent);
            let record = BaseRecord::<(), _, _>::with_opaque_to(&topic.name, sent)
                .partition((sent % PARTITIONS) as i32)
                .payload(&value);
            producer.send(record).map_err(|(error, _)| error).unwrap();
            sent += 1;
        } else {
            producer.poll(Duration::from_millis(1));
        }
    }
    sent
}

/// Sets of CPUs in which each differs from the one before, given more than one CPU.
fn core_sets() -> impl Iterator<Item = Vec<usize>> {
    let cpus: Vec<_> = allowed_cpus().into_iter().take(4).collect();
    let masks = (1..1_usize << cpus.len()).cycle();
    masks.map(move |mask| {
        (0..cpus.len()).filter(|bit| mask >> bit & 1 == 1).map(|bit| cpus[bit]).collect()
    })
}

#[test]
fn twenty_kills_with_changing_cores() {
    let mut broker = Serve::new().data_dirs(&["first", "second"]).start();
    let topic =
        broker.connect().create_topic_with(PARTITIONS as i32, &[("segment.bytes", "2000000")]);
    let producer: BaseProducer<Deliveries> = ClientConfig::new()
        .set("bootstrap.servers", broker.address())
        .set("enable.idempotence", "true")
        .set("linger.ms", "0")
        .set("batch.num.messages", "10")
        .set("reconnect.backoff.ms", "10")
        .set("reconnect.backoff.max.ms", "20")
        .set("retry.backoff.ms", "10")
        .set("retry.backoff.max.ms", "20")
        .create_with_context(Deliveries::default())
        .unwrap();

    let done = AtomicBool::new(false);
    let sent = thread::scope(|scope| {
        let loader = scope.spawn(|| load(&producer, &topic, &done));
        let stop_load = SetOnDrop(&done);
        for cores in core_sets().take(KILLS) {
            // More than were in flight at the last kill, so this broker acknowledged some.
            let goal = delivered(&producer) + IN_FLIGHT + fastrand::usize(1..1000);
            wait_until("more acknowledgements", || delivered(&producer) >= goal);
            broker.serve.cores = cores;
            broker.kill_and_restart();
        }
        drop(stop_load);
        loader.join().unwrap()
    });
    producer.flush(TIMEOUT).unwrap();

    let deliveries = producer.context().0.lock().unwrap();
    assert_eq!(deliveries.len(), sent);
    for (index, offset) in deliveries.iter() {
        assert_eq!(*offset, Ok((index / PARTITIONS) as i64), "record {index}");
    }
    let mut client = broker.connect();
    for partition in 0..PARTITIONS {
        let stored = client.read_all(&topic, partition as i32);
        let indexes = (partition..sent).step_by(PARTITIONS);
        assert_eq!(stored.len(), indexes.len(), "records in partition {partition}");
        for (record, index) in stored.iter().zip(indexes) {
            assert!(record.value.as_deref() == Some(&value(index)), "record {index} differs");
        }
    }
    println!("{sent} records were acknowledged across {KILLS} kills, and all were read back");
}
