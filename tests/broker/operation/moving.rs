//! Moving partitions under clients: none sees an error, a loss or a change of order.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::thread;

use futures_lite::future::block_on;
use rdkafka::ClientConfig;
use rdkafka::producer::{FutureProducer, FutureRecord};

use crate::support::requests::{FETCH, PRODUCE, fetch, produce, values};
use crate::support::{Batch, Broker, Serve, SetOnDrop, Topic, wait_until};

const MOVES: usize = 60;
const SHARDS: usize = 3;
const IN_FLIGHT: usize = 32;
/// The partitions of the raw producer, which writes to both in each request, and of librdkafka.
const RAW: [i32; 2] = [0, 1];
const IDEMPOTENT: i32 = 2;

/// The value at `offset` of every partition. A few are large enough to bypass the journal.
fn value(offset: usize) -> String {
    let padding = if offset % 97 == 96 { 150_000 } else { offset % 300 };
    format!("{offset}{}", " ".repeat(padding))
}

/// What the clients share. Each counts the offsets that it has seen confirmed.
struct Traffic<'a> {
    broker: &'a Broker,
    topic: &'a Topic,
    done: AtomicBool,
    raw: AtomicUsize,
    idempotent: AtomicUsize,
    consumed: [AtomicUsize; 3],
}

impl Traffic<'_> {
    /// Keeps requests in flight until the end, and checks that each gets the next offset.
    fn pipeline<S, T>(
        &self,
        (state, confirmed): (&mut S, &AtomicUsize),
        send: impl Fn(&mut S, String) -> T,
        offset: impl Fn(&mut S, T) -> i64,
    ) {
        let mut in_flight = VecDeque::new();
        loop {
            while in_flight.len() < IN_FLIGHT && !self.done.load(SeqCst) {
                in_flight.push_back(send(state, value(confirmed.load(SeqCst) + in_flight.len())));
            }
            let Some(oldest) = in_flight.pop_front() else { return };
            assert_eq!(offset(state, oldest), confirmed.fetch_add(1, SeqCst) as i64);
        }
    }

    /// Without sequence numbers, only the broker keeps these in order.
    fn produce_raw(&self) {
        self.pipeline(
            (&mut self.broker.connect(), &self.raw),
            |client, value| {
                let batch = Batch::of([value]).encode();
                client.send(PRODUCE, &produce(self.topic, RAW.map(|index| (index, batch.clone()))))
            },
            |client, pending| {
                let answers = client.receive(pending).responses.remove(0).partition_responses;
                assert!(answers.iter().all(|answer| answer.error_code == 0), "{answers:?}");
                assert_eq!(answers[0].base_offset, answers[1].base_offset);
                answers[0].base_offset
            },
        );
    }

    fn produce_idempotently(&self) {
        let mut producer: FutureProducer = ClientConfig::new()
            .set("bootstrap.servers", self.broker.address())
            .set("enable.idempotence", "true")
            .set("linger.ms", "0")
            .set("batch.num.messages", "4")
            .set("message.timeout.ms", "30000")
            .create()
            .unwrap();
        self.pipeline(
            (&mut producer, &self.idempotent),
            |producer, value| {
                let record = FutureRecord::<(), _>::to(&self.topic.name).partition(IDEMPOTENT);
                producer.send_result(record.payload(&value)).map_err(|(error, _)| error).unwrap()
            },
            |_, delivery| block_on(delivery).unwrap().map_err(|(error, _)| error).unwrap().offset,
        );
    }

    /// The wait is longer than the test's time-out, so a wake-up that a move loses shows.
    fn tail(&self, partition: i32) {
        let (mut client, consumed) = (self.broker.connect(), &self.consumed[partition as usize]);
        loop {
            let position = (partition, consumed.load(SeqCst) as i64);
            let request = fetch(self.topic, [position]).with_max_wait_ms(60_000);
            let answer = client.call(FETCH, &request).responses.remove(0).partitions.remove(0);
            assert_eq!(answer.error_code, 0, "at {position:?}: {answer:?}");
            for found in values(&answer) {
                if found == "end" {
                    return;
                }
                let offset = consumed.fetch_add(1, SeqCst);
                assert!(found == value(offset), "{} is at offset {offset}", found.trim());
            }
        }
    }

    fn progress(&self) -> Vec<usize> {
        self.consumed.iter().map(|count| count.load(SeqCst)).collect()
    }

    fn move_back_and_forth(&self) {
        let mut shards = [0, 1, 2];
        for round in 0..MOVES {
            let before = self.progress();
            wait_until("every partition to be written and read", || {
                self.progress().iter().zip(&before).all(|(now, before)| now > before)
            });
            let partition = round % shards.len();
            let to = (shards[partition] + fastrand::usize(1..SHARDS)) % SHARDS;
            let order = format!("placement move {} {partition} --shard {to}", self.topic.name);
            assert_eq!(self.broker.json_of(&order)["from"]["shard"], shards[partition]);
            shards[partition] = to;
        }
    }
}

#[test]
fn sixty_moves_under_producers_and_tailing_consumers() {
    let mut broker = Serve::monitored(SHARDS).set(&["corelog.journal.bypass.bytes=128KiB"]).start();
    let topic = broker.connect().create_topic_with(3, &[("segment.bytes", "2000000")]);
    let (done, raw, idempotent, consumed) = Default::default();
    let traffic = &Traffic { broker: &broker, topic: &topic, done, raw, idempotent, consumed };

    thread::scope(|scope| {
        for partition in 0..3 {
            scope.spawn(move || traffic.tail(partition));
        }
        thread::scope(|scope| {
            let _stop = SetOnDrop(&traffic.done);
            scope.spawn(|| traffic.produce_raw());
            scope.spawn(|| traffic.produce_idempotently());
            traffic.move_back_and_forth();
        });
        for partition in 0..3 {
            broker.connect().produce(&topic, partition, &Batch::of(["end"])).unwrap();
        }
    });

    let (raw, idempotent) = (traffic.raw.load(SeqCst), traffic.idempotent.load(SeqCst));
    assert_eq!(traffic.progress(), [raw, raw, idempotent]);
    broker.kill_and_restart();
    for (partition, count) in (0..).zip([raw, raw, idempotent]) {
        let expected = (0..count).map(value).chain(["end".to_owned()]);
        assert!(broker.connect().read_values(&topic, partition).into_iter().eq(expected));
    }
}
