//! Quotas: whom they hold for, and what a client that is over one is told.

use kafka_protocol::messages::alter_client_quotas_request::{EntityData, EntryData, OpData};
use kafka_protocol::messages::{AlterClientQuotasRequest, DescribeClientQuotasRequest};

use crate::support::requests::{self, FETCH, METADATA, PRODUCE};
use crate::support::{Batch, Connection, Serve, wait_until};

fn set(
    client: &mut Connection,
    (kind, name): (&'static str, Option<&'static str>),
    key: &'static str,
    value: f64,
) -> i16 {
    let entity =
        EntityData::default().with_entity_type(kind.into()).with_entity_name(name.map(Into::into));
    let op = OpData::default().with_key(key.into()).with_value(value).with_remove(value == 0.0);
    let entry = EntryData::default().with_entity(vec![entity]).with_ops(vec![op]);
    client.call(1, &AlterClientQuotasRequest::default().with_entries(vec![entry])).entries[0]
        .error_code
}

#[test]
fn a_client_over_its_quota_is_told_to_pause_and_is_not_read() {
    let mut broker = Serve::new().guarded().start();
    broker.try_run("acl add ada --producer --consumer --topic * --user admin").unwrap();
    let mut admin = broker.connect_as("admin");
    let topic = admin.create_topic(1);
    for key in ["producer_byte_rate", "consumer_byte_rate"] {
        assert_eq!(set(&mut admin, ("user", None), key, 100.0), 0);
        assert_eq!(set(&mut admin, ("user", Some("admin")), key, 1e9), 0);
        assert_eq!(set(&mut admin, ("user", None), key, -1.0), 42);
    }
    assert_eq!(set(&mut admin, ("ip", None), "connection_creation_rate", 1.0), 42);
    broker.kill_and_restart();
    let mut admin = broker.connect_as("admin");
    assert_eq!(admin.call(1, &DescribeClientQuotasRequest::default()).entries.unwrap().len(), 2);
    let write = requests::produce(&topic, [(0, Batch::of(["x".repeat(30_000)]).encode())]);
    let read = requests::fetch(&topic, [(0, 0)]);

    let mut ada = broker.connect_as("ada");
    let pause = ada.call(PRODUCE, &write).throttle_time_ms;
    assert!((250_000..310_000).contains(&pause), "{pause}");
    let _unanswered = ada.send(PRODUCE, &write);
    ada.stream.shutdown(std::net::Shutdown::Write).unwrap();
    assert!(broker.connect_as("ada").call(PRODUCE, &write).throttle_time_ms > pause);
    assert!(broker.connect_as("ada").call(FETCH, &read).throttle_time_ms > 250_000);

    assert_eq!(admin.call(PRODUCE, &write).throttle_time_ms, 0);
    assert_eq!(admin.call(FETCH, &read).throttle_time_ms, 0);
    assert_eq!((admin.end_offset(&topic, 0), ada.is_readable()), (3, false));
}

#[test]
fn a_client_id_is_held_to_its_share_of_a_core() {
    let broker = Serve::new().start();
    let mut client = broker.connect();
    assert_eq!(set(&mut client, ("client-id", Some("test")), "request_percentage", 0.1), 0);

    wait_until("a pause", || client.call(METADATA, &requests::metadata(&[])).throttle_time_ms > 0);

    assert_eq!(set(&mut client, ("client-id", Some("test")), "request_percentage", 0.0), 0);
    assert_eq!(client.call(METADATA, &requests::metadata(&[])).throttle_time_ms, 0);
}
