//! What survives a clean stop, and a kill.

use std::collections::BTreeSet;
use std::fs;

use kafka_protocol::ResponseError::*;
use kafka_protocol::error::ParseResponseErrorCode;

use crate::support::requests::{self, FETCH, MAX_TIMESTAMP, METADATA, PRODUCE};
use crate::support::{Batch, Broker, Record, StoredBatch};

/// Twice each in a row, because a recovery must itself be recoverable.
const RESTARTS: [fn(&mut Broker); 4] =
    [Broker::kill_and_restart, Broker::kill_and_restart, Broker::restart, Broker::restart];

#[test]
fn a_stop_that_is_asked_for_twice_at_once_is_still_clean() {
    let mut broker = Broker::start();
    for signal in [libc::SIGSTOP, libc::SIGTERM, libc::SIGINT] {
        broker.process.signal(signal);
    }

    assert_eq!(broker.end_with(libc::SIGCONT).code(), Some(0));
}

#[test]
fn sigterm_and_sigint_stop_it_cleanly_while_clients_wait() {
    for signal in [libc::SIGTERM, libc::SIGINT] {
        let mut broker = Broker::start();
        let (mut idle, mut waiting, mut halfway) =
            (broker.connect(), broker.connect(), broker.connect());
        let topic = idle.create_topic(2);
        waiting.send(FETCH, &requests::fetch(&topic, [(1, 0)]).with_max_wait_ms(i32::MAX));
        halfway.write(&[0, 0, 1]);
        idle.produce(&topic, 0, &Batch::of(["kept"])).unwrap();

        let status = broker.end_with(signal);

        assert_eq!(status.code(), Some(0), "signal {signal}");
        assert!(idle.closes_without_reply());
        broker.start_again();
        assert_eq!(broker.connect().read_values(&topic, 0), ["kept"]);
    }
}

#[test]
fn a_stray_file_with_a_number_for_a_name_is_not_a_segment() {
    let mut broker = Broker::start();
    let mut client = broker.connect();
    let topic = client.create_topic(1);
    client.produce(&topic, 0, &Batch::of(["kept"])).unwrap();
    broker.restart();
    broker.connect().produce(&topic, 0, &Batch::of(["too"])).unwrap();
    let stray = broker.serve.data_dirs[0].join(format!("{}-0/20261225.log", topic.name));
    fs::write(&stray, "note").unwrap();

    broker.kill_and_restart();

    assert_eq!(broker.connect().read_values(&topic, 0), ["kept", "too"]);
    assert_eq!(fs::read(stray).unwrap(), b"note");
}

#[test]
fn a_stop_with_writes_in_flight_keeps_a_prefix_of_them() {
    let mut broker = Broker::start();
    let mut client = broker.connect();
    let topic = client.create_topic(1);
    let values: Vec<_> = (0..200).map(|index| format!("{index:03}").repeat(1000)).collect();
    let mut pending: Vec<_> = (values.iter())
        .map(|value| requests::produce(&topic, [(0, Batch::of([value]).encode())]))
        .map(|request| client.send(PRODUCE, &request))
        .collect();
    client.receive(pending.remove(0));

    broker.restart();

    let stored = broker.connect().read_values(&topic, 0);
    assert!(!stored.is_empty() && values.starts_with(&stored));
}

#[test]
fn topics_keep_their_ids_and_settings_and_the_cluster_its_id() {
    let mut broker = Broker::start();
    let topic = broker.connect().create_topic_with(3, &[("max.message.bytes", "500")]);
    let describe =
        |broker: &Broker| broker.connect().call(METADATA, &requests::metadata(&[&topic.name]));
    let cluster_id = describe(&broker).cluster_id;

    for restart in RESTARTS {
        restart(&mut broker);

        let described = describe(&broker);
        assert_eq!(described.cluster_id, cluster_id);
        assert_eq!(
            (described.topics[0].topic_id, described.topics[0].partitions.len()),
            (topic.id, 3)
        );
        assert_eq!(broker.connect().produce(&topic, 2, &Batch::filler(500)), Err(MessageTooLarge));
    }
}

#[test]
fn records_keep_their_offsets_and_times_and_new_ones_follow_them() {
    let mut broker = Broker::start();
    let topic = broker.connect().create_topic_with(2, &[("segment.bytes", "1048576")]);
    let mut written = Vec::new();

    for restart in RESTARTS {
        let mut client = broker.connect();
        // Around a block, large enough to skip the journal, and enough in all to roll.
        for size in [10, 4000, 4096, 600_000, 1, 200_000, 300] {
            let offset = written.len() as i64;
            let record = Record { timestamp: 10 * offset, ..Record::new(vec![offset as u8; size]) };
            written.push(record);
            for partition in 0..2 {
                let batch = Batch::new(&written[offset as usize..]);
                assert_eq!(client.produce(&topic, partition, &batch), Ok(offset));
            }
        }

        restart(&mut broker);

        let mut client = broker.connect();
        let end = written.len() as i64;
        for partition in 0..2 {
            assert_eq!(client.end_offset(&topic, partition), end);
            assert!(client.read_all(&topic, partition) == written);
            assert_eq!(client.list_offset(&topic, partition, MAX_TIMESTAMP).offset, end - 1);
            for offset in 1..end {
                assert_eq!(client.list_offset(&topic, partition, 10 * offset - 5).offset, offset);
            }
        }
    }
}

#[test]
fn a_retry_of_any_of_the_last_five_batches_is_still_recognized() {
    // Small batches are recovered from the journal, and large ones from their segments.
    for size in [10, 400_000] {
        let mut broker = Broker::start();
        let mut client = broker.connect();
        let topic = client.create_topic_with(1, &[("segment.bytes", "1048576")]);
        let id = client.new_producer_id();
        let batch = |sequence| Batch::filler(size).sequenced(id, 0, sequence);
        for sequence in 0..5 {
            client.produce(&topic, 0, &batch(sequence)).unwrap();
        }

        for (next, restart) in (5..).zip(RESTARTS) {
            restart(&mut broker);

            let mut client = broker.connect();
            assert_eq!(client.produce(&topic, 0, &batch(next + 1)), Err(OutOfOrderSequenceNumber));
            for sequence in next - 5..=next {
                assert_eq!(client.produce(&topic, 0, &batch(sequence)), Ok(sequence.into()));
            }
            assert_eq!(client.end_offset(&topic, 0), i64::from(next) + 1);
        }
    }
}

#[test]
fn a_producer_id_is_never_issued_twice() {
    let mut broker = Broker::start();
    let mut issued = BTreeSet::new();

    for restart in RESTARTS.into_iter().chain([Broker::kill as fn(&mut Broker)]) {
        for id in (0..6).map(|_| broker.connect().new_producer_id()) {
            assert!(issued.insert(id), "{id} was issued before");
        }
        restart(&mut broker);
    }
}

#[test]
fn a_fetch_session_from_before_a_restart_is_unknown() {
    let mut broker = Broker::start();
    let mut client = broker.connect();
    let topic = client.create_topic(1);
    let request = requests::fetch(&topic, [(0, 0)]);
    let id = client.call(FETCH, &request.clone().with_session_epoch(0)).session_id;

    broker.restart();

    let response = broker.connect().call(FETCH, &request.with_session_id(id).with_session_epoch(1));
    assert_eq!(response.error_code.err(), Some(FetchSessionIdNotFound));
}

#[test]
fn a_sealed_segment_holds_exactly_its_batches() {
    let mut broker = Broker::start();
    let mut client = broker.connect();
    let topic = client.create_topic_with(1, &[("segment.bytes", "1048576")]);
    let batch = Batch::filler(400_001);
    for _ in 0..5 {
        client.produce(&topic, 0, &batch).unwrap();
    }

    broker.stop();

    let dir = broker.serve.data_dirs[0].join(format!("{}-0", topic.name));
    for base in [0, 2] {
        let segment = fs::read(dir.join(format!("{base:020}.log"))).unwrap();
        assert_eq!(segment.len(), 2 * batch.encode().len());
        let batches = StoredBatch::decode_all(segment.into());
        assert_eq!([batches[0].base_offset, batches[1].base_offset], [base, base + 1]);
    }
}

#[test]
fn the_port_refuses_connections_after_every_kill() {
    let mut broker = Broker::start();
    for _ in 0..5 {
        broker.kill();
        assert!(std::net::TcpStream::connect(broker.listeners[0]).is_err());
        broker.start_again();
    }
}
