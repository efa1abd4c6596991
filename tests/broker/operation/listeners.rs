//! Where the broker listens, and where it tells clients to connect.

use std::net::{IpAddr, Ipv4Addr, SocketAddr, TcpListener};

use kafka_protocol::messages::FindCoordinatorRequest;

use crate::support::requests::{self, METADATA};
use crate::support::{Batch, Connection, Serve};

/// The address that a client of this listener is sent to.
fn advertised(listener: SocketAddr) -> (String, u16) {
    let mut client = Connection::open(listener);
    let broker = client.call(METADATA, &requests::metadata(&[])).brokers.remove(0);
    let coordinator = client.call(3, &FindCoordinatorRequest::default().with_key("group".into()));
    assert_eq!((&coordinator.host, coordinator.port), (&broker.host, broker.port));
    (broker.host.to_string(), broker.port as u16)
}

#[test]
fn a_wildcard_address_is_never_advertised() {
    let broker = Serve::new().listen("0.0.0.0:0").start();
    let port = broker.listeners[0].port();

    let (host, advertised_port) = advertised((Ipv4Addr::LOCALHOST, port).into());

    assert_eq!(advertised_port, port);
    assert!(
        !host.is_empty() && !host.parse().is_ok_and(|ip: IpAddr| ip.is_unspecified()),
        "{host}"
    );
}

#[test]
fn ipv6_is_served_and_advertised_without_brackets() {
    let remedy = "the test needs ::1; run `sysctl net.ipv6.conf.lo.disable_ipv6=0`";
    TcpListener::bind("[::1]:0").expect(remedy);
    let broker = Serve::new().listen("[::1]:0").start();
    let mut client = broker.connect();
    let topic = client.create_topic(1);

    assert_eq!(advertised(broker.listeners[0]), ("::1".to_owned(), broker.listeners[0].port()));
    assert_eq!(client.produce(&topic, 0, &Batch::of(["a"])), Ok(0));
    let group = client.new_group();
    client.join_alone(&group);
    assert_eq!(&*client.describe_group(5, &group).members[0].client_host, "/0:0:0:0:0:0:0:1");
}

#[test]
fn each_named_listener_advertises_its_own_address() {
    let broker = Serve::new()
        .listen("INSIDE://127.0.0.1:0")
        .args(&["--listen", "OUTSIDE://127.0.0.1:0"])
        .args(&["--advertise", "OUTSIDE://broker.example:9999"])
        .start();
    let [inside, outside] = broker.listeners[..] else { panic!("{:?}", broker.listeners) };

    assert_eq!(advertised(inside), ("127.0.0.1".to_owned(), inside.port()));
    assert_eq!(advertised(outside), ("broker.example".to_owned(), 9999));

    let topic = Connection::open(inside).create_topic(1);
    Connection::open(outside).produce(&topic, 0, &Batch::of(["a"])).unwrap();
    assert_eq!(Connection::open(inside).read_values(&topic, 0), ["a"]);
}
