//! Metadata, consensus and replication: what makes several brokers one cluster.
//!
//! A record is committed when every in-sync replica has it on disk, and only those replicas are
//! elected. No node erases a committed record because a leader or the controller lacks it.
//!
//! It may import from `base`, `runtime`, `storage`, `settings` and `wire`.

pub(crate) mod controller;
pub(crate) mod node;
pub(crate) mod peer;
pub(crate) mod quorum;
pub(crate) mod replication;
