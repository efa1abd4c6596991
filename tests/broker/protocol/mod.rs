//! What clients rely on. Every test here also passes against real Kafka:
//!
//! ```text
//! KAFKA_PEER=$(scripts/kafka-peer start) cargo test --test broker protocol::
//! ```

mod producing;
