//! No client can make the broker outgrow its memory budget, or hold up the others.

use std::time::{Duration, Instant};

use kafka_protocol::ResponseError::*;

use crate::protocol::bad_frames::malformed_frames;
use crate::support::batch::put_varint;
use crate::support::requests::{self, FETCH};
use crate::support::{Batch, Broker, Codec, wait_until};

const MIB: u64 = 1 << 20;

/// New connections, on whichever cores, write and read small and large batches promptly.
#[track_caller]
pub fn assert_others_are_served(broker: &Broker) {
    let started = Instant::now();
    let topic = broker.connect().create_topic(4);
    for (partition, size) in (0..).zip([10, 10, 900_000, 900_000]) {
        let mut client = broker.connect();
        assert_eq!(client.produce(&topic, partition, &Batch::filler(size)), Ok(0));
        assert_eq!(client.read_values(&topic, partition)[0].len(), size);
    }
    assert!(started.elapsed() < Duration::from_secs(10), "it took {:?}", started.elapsed());
}

#[test]
fn readers_that_stop_reading_cost_bounded_memory_and_delay_nobody() {
    const PARTITIONS: i32 = 4;
    let mut broker = Broker::start();
    let mut writer = broker.connect();
    let topic = writer.create_topic(PARTITIONS);
    let batch = Batch::filler(1_000_000);
    for partition in (0..PARTITIONS).flat_map(|partition| [partition; 10]) {
        writer.produce(&topic, partition, &batch).unwrap();
    }
    // So that the replies cannot all share what is cached.
    broker.restart();
    let mut everything = requests::fetch(&topic, (0..PARTITIONS).map(|partition| (partition, 0)));
    for partition in &mut everything.topics[0].partitions {
        partition.partition_max_bytes = i32::MAX;
    }

    // 12 readers ask for 40 MB, 20 times each.
    let mut readers: Vec<_> = (0..12).map(|_| (broker.connect(), Vec::new())).collect();
    for (reader, pending) in &mut readers {
        pending.extend((0..20).map(|_| reader.send(FETCH, &everything)));
    }
    wait_until("a reply to start", || readers.iter().any(|(reader, _)| reader.is_readable()));

    assert_others_are_served(&broker);
    broker.assert_peak_fits(256);

    // One that resumes gets its replies, although the others are still stuck.
    let (mut reader, pending) = readers.pop().unwrap();
    for pending in pending.into_iter().take(2) {
        let response = reader.receive(pending);
        assert_eq!(requests::batches(&response.responses[0].partitions[0])[0].base_offset, 0);
    }
    broker.assert_peak_fits(256);
    // Those that are stuck do not hold up a shutdown either.
    broker.stop();
}

#[test]
fn uploads_that_stall_delay_nobody_and_can_still_finish() {
    let broker = Broker::start();
    let topic = broker.connect().create_topic_with(1, &[("max.message.bytes", "30000000")]);
    let request = requests::produce(&topic, [(0, Batch::filler(20_000_000).encode())]);
    let mut uploads: Vec<_> =
        (0..8).map(|_| broker.connect()).map(|mut c| (c.frame(9, &request), c)).collect();
    for ((frame, _), client) in &mut uploads {
        client.write(&frame[..200_000]);
    }

    assert_others_are_served(&broker);

    let ((frame, pending), mut client) = uploads.remove(0);
    client.write(&frame[200_000..]);
    let answer = &client.receive(pending).responses[0].partition_responses[0];
    assert_eq!((answer.error_code, answer.base_offset), (0, 0));
}

#[test]
fn large_requests_that_never_arrive_delay_nobody() {
    let broker = Broker::start();
    let produce_v9 = [0, 0, 0, 9, 0, 0, 0, 1];

    let _stalled: Vec<_> = (0..16)
        .map(|_| {
            let mut client = broker.connect();
            client.write(&[&(90_u32 << 20).to_be_bytes()[..], &produce_v9].concat());
            client
        })
        .collect();

    assert_others_are_served(&broker);
    broker.assert_peak_fits(256);
}

#[test]
fn malformed_frames_cause_no_large_allocation() {
    let broker = Broker::start();
    assert_others_are_served(&broker);
    // Address space, because memory that is allocated and never touched is not resident.
    let before = broker.process.memory("VmPeak");

    for (fault, bytes) in malformed_frames() {
        let mut client = broker.connect();
        client.write(&bytes);

        assert!(client.closes_without_reply(), "{fault}");
        assert!(broker.process.memory("VmPeak") < before + 512 * MIB, "{fault}");
    }
    broker.assert_peak_fits(256);
}

/// One valid record of a gibibyte of zeros, in 32 KiB of zstd.
fn bomb() -> Batch {
    const VALUE: i64 = 1 << 30;
    const BLOCK: u32 = 128 * 1024;
    let mut start = Vec::new();
    // The record's length; its attributes, time and offset; a null key; the value's length.
    for field in [VALUE + 10, 0, 0, 0, -1, VALUE] {
        put_varint(&mut start, field);
    }
    let block = |size: u32, run_length: bool, last: bool, content: &[u8]| {
        let header = (size << 3) | (u32::from(run_length) << 1) | u32::from(last);
        [&header.to_le_bytes()[..3], content].concat()
    };
    let frame_header = vec![0x28, 0xb5, 0x2f, 0xfd, 0, 0x38];
    let payload = [
        frame_header,
        block(start.len() as u32, false, false, &start),
        block(BLOCK, true, false, &[0]).repeat(VALUE as usize / BLOCK as usize),
        // No headers.
        block(1, false, true, &[0]),
    ];
    Batch { attributes: Codec::Zstd.id(), payload: payload.concat(), ..Batch::of(["a"]) }
}

#[test]
fn decompression_is_bounded() {
    let broker = Broker::start();
    let mut client = broker.connect();
    let topic = client.create_topic(1);

    assert_eq!(client.produce(&topic, 0, &bomb()), Err(MessageTooLarge));

    broker.assert_peak_fits(256);
    assert_eq!(client.produce(&topic, 0, &Batch::of(["a"])), Ok(0));
}

#[test]
fn the_allocator_leaves_the_buffers_their_huge_pages() {
    let release = std::fs::read_to_string("/proc/sys/kernel/osrelease").unwrap();
    let version =
        release.split(|it: char| !it.is_ascii_digit()).map(|it| it.parse::<u32>().unwrap());
    // Before Linux 6.18, only the mode `madvise` keeps huge pages out of the heap alone.
    let is_recent = version.take(2).ge([6, 18]);
    let mode = std::fs::read_to_string("/sys/kernel/mm/transparent_hugepage/enabled");
    let expected = mode.is_ok_and(|mode| is_recent || mode.contains("[madvise]"));

    let broker = Broker::start();

    let status = std::fs::read_to_string(format!("/proc/{}/status", broker.process.pid())).unwrap();
    assert_eq!(status.contains("THP_enabled:\t1"), expected);
}
