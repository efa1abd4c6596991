//! Many clients at once on 1 GiB: connections, readers, and a flood.

use std::io::Write;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use crate::rig::{MIB, Rig, fill, median, shrunk};
use crate::support::pressure::raise_open_file_limit;
use crate::support::requests::{self, FETCH, PRODUCE};
use crate::support::{Batch, Connection, SetOnDrop, Topic};

const MEMORY_MIB: u64 = 1024;
const DESCRIPTORS: usize = 10_000;
const PARTITIONS: i32 = 16;
const LARGE_BATCH: usize = 1_000_000;

fn start() -> Rig {
    raise_open_file_limit();
    Rig::with_descriptors(DESCRIPTORS, &["log.retention.check.interval.ms=1000"])
}

fn report(rig: &Rig, what: &str) {
    let process = &rig.broker.process;
    let (resident, descriptors) = (process.memory("VmRSS") as usize / MIB, process.descriptors());
    println!("  {what}; {resident} MiB resident, {descriptors} descriptors open");
}

/// A topic whose every partition has `batches` large batches.
fn backlog(connection: &mut Connection, batches: usize) -> Topic {
    let (topic, batch) = (connection.create_topic(PARTITIONS), Batch::filler(LARGE_BATCH).encode());
    for partition in 0..PARTITIONS {
        fill(connection, &topic, partition, std::iter::repeat_n(batch.clone(), batches));
    }
    topic
}

/// Every connection has a request in flight at once. Each writes a record, and reads it back.
pub fn connections() {
    let (rig, count) = (start(), shrunk(5000));
    println!("connections: {count} at once, on 1 GiB");
    let topic = rig.broker.connect().create_topic(PARTITIONS);
    report(&rig, "none");
    let mut clients: Vec<_> = (0..count as i32).map(|n| (n, rig.broker.connect())).collect();
    for round in 1..=5 {
        let (started, value) = (Instant::now(), |n| format!("{round} {n:1000}"));
        let write = |(n, client): &mut (i32, Connection)| {
            let batch = Batch::of([value(*n)]).encode();
            client.send(PRODUCE, &requests::produce(&topic, [(*n % PARTITIONS, batch)]))
        };
        let writes: Vec<_> = clients.iter_mut().map(write).collect();
        let read = |((n, client), write): (&mut (i32, Connection), _)| {
            let written: kafka_protocol::messages::ProduceResponse = client.receive(write);
            let answer = &written.responses[0].partition_responses[0];
            assert_eq!(answer.error_code, 0);
            let request = requests::fetch(&topic, [(*n % PARTITIONS, answer.base_offset)]);
            client.send(FETCH, &request.with_max_bytes(1))
        };
        let reads: Vec<_> = clients.iter_mut().zip(writes).map(read).collect();
        for ((n, client), read) in clients.iter_mut().zip(reads) {
            let fetched = client.receive(read);
            assert_eq!(requests::values(&fetched.responses[0].partitions[0])[0], value(*n));
        }
        report(&rig, &format!("all wrote and read in {:.2?}", started.elapsed()));
    }
    rig.broker.assert_peak_fits(MEMORY_MIB);
}

/// Tailing consumers get every new record, while lagging ones read a backlog from the disk.
pub fn readers() {
    let (rig, tailing, lagging) = (&start(), shrunk(1000), shrunk(100));
    let (batches, records) = (shrunk(128), shrunk(300).max(30));
    println!("readers: {tailing} tailing, and {lagging} lagging by up to {batches} MB, on 1 GiB");
    let connection = &mut rig.broker.connect();
    let (old, new) = (&backlog(connection, batches), &connection.create_topic(PARTITIONS));
    let (over, epoch) = (&AtomicBool::new(false), Instant::now());

    let tail = move |partition| {
        let (mut client, mut delays) = (rig.broker.connect(), Vec::new());
        while delays.len() < records && !over.load(Relaxed) {
            let request = requests::fetch(new, [(partition, delays.len() as i64)]);
            let response = client.call(FETCH, &request.with_max_wait_ms(500));
            for value in requests::values(&response.responses[0].partitions[0]) {
                delays.push(epoch.elapsed().as_secs_f64() - value.trim().parse::<f64>().unwrap());
            }
        }
        delays
    };
    // Each asks for all partitions, with the limits that clients have by default.
    let lag = move || {
        let (mut client, mut read) = (rig.broker.connect(), 0);
        let mut offsets = [(); PARTITIONS as usize].map(|()| fastrand::i64(0..batches as i64));
        while !over.load(Relaxed) {
            let mut positions: Vec<_> = (0..).zip(offsets).collect();
            fastrand::shuffle(&mut positions);
            let response = client.call(FETCH, &requests::fetch(old, positions));
            for data in &response.responses[0].partitions {
                let offset = &mut offsets[data.partition_index as usize];
                assert_eq!(data.error_code, 0);
                for batch in requests::batches(data) {
                    assert_eq!(batch.base_offset, *offset);
                    (*offset, read) = (batch.next_offset() % batches as i64, read + 1);
                }
            }
        }
        read
    };
    let (delays, read): (Vec<_>, Vec<usize>) = thread::scope(|scope| {
        let stop = SetOnDrop(over);
        let tails: Vec<_> =
            (0..tailing as i32).map(|n| scope.spawn(move || tail(n % PARTITIONS))).collect();
        let lags: Vec<_> = (0..lagging).map(|_| scope.spawn(lag)).collect();
        for _ in 0..records {
            thread::sleep(Duration::from_millis(100));
            let batch = Batch::of([format!("{:1000}", epoch.elapsed().as_secs_f64())]).encode();
            let request = requests::produce(new, (0..PARTITIONS).map(|it| (it, batch.clone())));
            let answers =
                connection.call(PRODUCE, &request).responses.remove(0).partition_responses;
            assert!(answers.iter().all(|answer| answer.error_code == 0));
        }
        report(rig, "all records are written");
        let delays = tails.into_iter().flat_map(|it| it.join().unwrap()).collect();
        drop(stop);
        (delays, lags.into_iter().map(|it| it.join().unwrap()).collect())
    });
    println!("  each tailing consumer got all {records} records, {}", spread(delays));
    let (least, total) = (*read.iter().min().unwrap(), read.iter().sum::<usize>());
    println!(
        "  lagging consumers read {total} MB in {:.0?}, each at least {least}",
        epoch.elapsed()
    );
    assert!(least > 0, "a lagging consumer was starved");
    rig.broker.assert_peak_fits(MEMORY_MIB);
}

/// Producers that never pause, consumers that never read and uploads that never end, while one
/// client writes a record and reads it back, again and again.
pub fn flood() {
    let (rig, length) = (&start(), Duration::from_secs(shrunk(60) as u64));
    let (producers, consumers, uploads) = (shrunk(64), shrunk(1500), shrunk(3000));
    println!(
        "flood: {producers} producers, {consumers} consumers that never read and {uploads} \
         stalled uploads, for {length:?} on 1 GiB"
    );
    let (client, batches) = (&mut rig.broker.connect(), shrunk(64));
    let (old, own) = (backlog(client, batches), client.create_topic(1));
    let retention = [("retention.bytes", "67108864"), ("segment.bytes", "33554432")];
    let sink = client.create_topic_with(PARTITIONS, &retention);
    let mut frame_of = |partition, bytes| {
        let request = requests::produce(&sink, [(partition, Batch::filler(bytes).encode())]);
        client.frame(PRODUCE, &request.with_acks(0)).0
    };
    let sizes = [LARGE_BATCH, 16_000].into_iter().cycle();
    let frames: Vec<_> = (0..PARTITIONS).zip(sizes).map(|(it, size)| frame_of(it, size)).collect();
    let (over, sent) = (&AtomicBool::new(false), &AtomicUsize::new(0));

    let waits = thread::scope(|scope| {
        let _stop = SetOnDrop(over);
        for frame in frames.iter().cycle().take(producers) {
            scope.spawn(move || {
                let mut stream = rig.broker.connect().stream;
                while !over.load(Relaxed) {
                    stream.write_all(frame).expect("a producer is slowed down, and not dropped");
                    sent.fetch_add(frame.len(), Relaxed);
                }
            });
        }
        let mut stalled = Vec::new();
        for partition in (0..PARTITIONS).cycle().take(consumers) {
            let fetch = requests::fetch(&old, [(partition, fastrand::i64(0..batches as i64))]);
            stalled.push(rig.broker.send_and_stall(&client.frame(FETCH, &fetch).0.repeat(8)));
        }
        stalled.extend((0..uploads).map(|_| rig.broker.send_and_stall(&frames[1][..15_000])));
        let (started, mut waits) = (Instant::now(), Vec::new());
        while started.elapsed() < length {
            let (asked, value) = (Instant::now(), waits.len().to_string());
            let offset = client.produce(&own, 0, &Batch::of([&value])).unwrap();
            assert_eq!(requests::values(&client.fetch(&own, 0, offset)), [value]);
            waits.push(asked.elapsed().as_secs_f64());
        }
        report(rig, &format!("the producers sent {} MB", sent.load(Relaxed) / 1_000_000));
        waits
    });
    println!("  the client wrote and read {} times, {}", waits.len(), spread(waits));
    rig.broker.assert_peak_fits(MEMORY_MIB);
}

fn spread(mut seconds: Vec<f64>) -> String {
    let (median, count) = (median(&mut seconds), seconds.len());
    let [median, p99, most] =
        [median, seconds[count * 99 / 100], seconds[count - 1]].map(|it| it * 1e3);
    format!("in {median:.1} ms at the median, {p99:.1} at p99 and {most:.1} at most")
}
