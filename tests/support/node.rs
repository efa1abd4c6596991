//! The broker that a protocol test talks to: corelog, or real Kafka to check the test itself.
//!
//! ```text
//! KAFKA_PEER=$(scripts/kafka-peer start) cargo test --test broker protocol::
//! ```

use std::env;
use std::net::SocketAddr;

use super::{Broker, Connection};

pub enum Node {
    Corelog(Box<Broker>),
    /// Shared by all tests, so each must use topics of its own.
    Kafka(SocketAddr),
}

impl Node {
    #[track_caller]
    pub fn start() -> Self {
        match env::var("KAFKA_PEER") {
            Ok(address) => Self::Kafka(address.parse().expect("KAFKA_PEER is IP:PORT")),
            Err(_) => Self::Corelog(Box::new(Broker::start())),
        }
    }

    pub fn address(&self) -> SocketAddr {
        match self {
            Self::Corelog(broker) => broker.listeners[0],
            Self::Kafka(address) => *address,
        }
    }

    pub fn connect(&self) -> Connection {
        Connection::open(self.address())
    }
}
