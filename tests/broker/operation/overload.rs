//! Many clients that send too much, or read too little, stay within `--memory` plus 15%, and
//! others are still served.

use std::thread;

use kafka_protocol::messages::MetadataRequest;

use super::memory::assert_others_are_served;
use crate::support::pressure::raise_open_file_limit;
use crate::support::requests::{self, FETCH, METADATA, PRODUCE};
use crate::support::{Batch, Broker, Connection, Serve, wait_until};

fn small_broker() -> Broker {
    raise_open_file_limit();
    Serve::new().args(&["--memory", "128MiB"]).start()
}

fn wait_for_log(broker: &Broker, text: &str) {
    wait_until(text, || broker.process.stderr().contains(text));
}

#[test]
fn five_thousand_half_sent_requests_fit_and_can_still_finish() {
    raise_open_file_limit();
    let broker = Broker::start();
    let topic = broker.connect().create_topic(1);
    let request = requests::produce(&topic, [(0, Batch::filler(500).encode())]);
    let half_send = |_| {
        let mut client = broker.connect();
        let (frame, pending) = client.frame(PRODUCE, &request);
        client.write(&frame[..300]);
        (client, frame, pending)
    };

    let mut clients: Vec<_> = (0..5000).map(half_send).collect();

    assert_others_are_served(&broker);
    clients.iter_mut().for_each(|(client, frame, _)| client.write(&frame[300..]));
    for (mut client, _, pending) in clients {
        assert_eq!(client.receive(pending).responses[0].partition_responses[0].error_code, 0);
    }
    broker.assert_peak_fits(256);
}

#[test]
fn half_sent_requests_beyond_their_memory_are_closed() {
    let broker = small_broker();
    let mut client = broker.connect();
    let request = requests::produce(&client.create_topic(1), [(0, Batch::filler(60_000).encode())]);
    let (frame, _) = client.frame(PRODUCE, &request);

    let stalled: Vec<_> = (0..3000).map(|_| broker.send_and_stall(&frame[..59_000])).collect();

    wait_for_log(&broker, "the memory for half-sent requests is used up");
    assert_others_are_served(&broker);
    wait_until("most to be closed", || stalled.iter().filter(|it| it.is_readable()).count() > 2000);
    broker.assert_peak_fits(128);
}

#[test]
fn many_producers_are_slowed_down_and_lose_nothing() {
    const PRODUCERS: i64 = 2000;
    const REQUESTS: i64 = 4;
    let broker = small_broker();
    let topic = broker.connect().create_topic(1);
    let request = requests::produce(&topic, [(0, Batch::filler(30_000).encode())]);
    let mut clients: Vec<_> = (0..PRODUCERS).map(|_| broker.connect()).collect();

    thread::scope(|scope| {
        for some in clients.chunks_mut(250) {
            scope.spawn(|| {
                let send = |it: &mut Connection| {
                    Vec::from_iter((0..REQUESTS).map(|_| it.send(PRODUCE, &request)))
                };
                let pending: Vec<_> = some.iter_mut().map(send).collect();
                for (client, pending) in some.iter_mut().zip(pending) {
                    for response in pending.into_iter().map(|it| client.receive(it)) {
                        assert_eq!(response.responses[0].partition_responses[0].error_code, 0);
                    }
                }
            });
        }
    });

    assert_eq!(broker.connect().end_offset(&topic, 0), PRODUCERS * REQUESTS);
    broker.assert_peak_fits(128);
}

#[test]
fn many_consumers_that_never_read_are_dropped() {
    let mut broker = small_broker();
    let mut client = broker.connect();
    let (topic, batch) = (client.create_topic(2), Batch::filler(1_000_000));
    for partition in [0, 1].repeat(20) {
        client.produce(&topic, partition, &batch).unwrap();
    }
    // So that the replies cannot all share what is cached.
    broker.restart();
    let stall = |n| {
        let fetch = requests::fetch(&topic, [(n % 2, fastrand::i64(0..20))]);
        broker.send_and_stall(&client.frame(FETCH, &fetch).0.repeat(8))
    };

    let _stalled: Vec<_> = (0..200).map(stall).collect();

    wait_for_log(&broker, "it does not read its responses");
    assert_eq!(broker.connect().read_all(&topic, 0).len(), 20);
    broker.assert_peak_fits(128);
}

#[test]
fn large_metadata_that_is_never_read_is_dropped() {
    let broker = small_broker();
    let mut client = broker.connect();
    // Long names make a large answer with little work, so a busy machine still fills the sockets.
    let names = Vec::from_iter((0..2500).map(|number| format!("{number:0240}")));
    client.call(
        7,
        &requests::create_topics(Vec::from_iter(
            names.iter().map(|name| requests::new_topic(name, 1, &[])),
        )),
    );
    let everything = MetadataRequest::default().with_topics(None);
    let requests = client.frame(METADATA, &everything).0.repeat(12);

    let _stalled: Vec<_> = (0..48).map(|_| broker.send_and_stall(&requests)).collect();

    wait_for_log(&broker, "it does not read its responses");
    assert_eq!(client.call(METADATA, &everything).topics.len(), names.len());
    broker.assert_peak_fits(128);
}

#[test]
fn large_fetches_that_wait_are_closed_beyond_their_memory() {
    let broker = small_broker();
    let mut client = broker.connect();
    let topic = client.create_topic(1);
    let fetch = requests::fetch(&topic, [(0, 0)].repeat(30_000)).with_max_wait_ms(60_000);
    let (frame, _) = client.frame(FETCH, &fetch);

    let _waiting: Vec<_> = (0..20).map(|_| broker.send_and_stall(&frame)).collect();

    wait_for_log(&broker, "the memory for requests that wait is used up");
    assert_others_are_served(&broker);
    broker.assert_peak_fits(128);
}
