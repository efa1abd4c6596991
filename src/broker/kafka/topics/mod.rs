//! The handlers that create, describe, grow and delete topics, and delete their records.
//!
//! Every new partition passes [`growth`], which checks that the broker has the memory for it.

pub mod create;
pub mod create_partitions;
pub mod delete;
pub mod delete_records;
pub mod describe_partitions;
pub mod growth;
