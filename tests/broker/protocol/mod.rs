//! What clients rely on. Every test here also passes against real Kafka:
//!
//! ```text
//! KAFKA_PEER=$(scripts/kafka-peer start) cargo test --test broker protocol::
//! ```

pub mod bad_batches;
pub mod bad_frames;
mod changing_topics;
mod compressing;
mod configs;
mod consumer_groups;
mod describing;
mod fetch_sessions;
mod fetching;
mod group_consumers;
mod group_offsets;
mod groups;
mod idempotence;
mod librdkafka;
mod long_polling;
mod offsets;
mod pipelining;
mod producing;
mod topics;
mod transactions;
mod versions;
