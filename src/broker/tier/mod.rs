//! The object tier: a copy of every topic in an object store, which also holds their history.
//!
//! The bucket has a chain of numbered manifests. One node, the publisher, has each leader upload
//! its new records, and then writes the next manifest. The cluster's own metadata knows nothing of
//! objects. All of this runs on a thread of its own.
//!
//! | file | its job; it imports only from the rows above |
//! |---|---|
//! | `metrics`, `store` | requests to S3 or to a directory |
//! | `bucket` | the formats of objects, pages and manifests, and their names |
//! | `partitions` | looking at this node's replicas |
//! | `binding`, `session` | which bucket a node uses, and the latest manifest that it knows |
//! | `cache`, `reader`, `search` | reading offloaded records, by offset and by time |
//! | `upload`, `retention`, `mirror` | a leader's uploads; what leaves the drive and the log; read replicas |
//! | `calls`, `round`, `sweep` | a node's part in a round; the round; deleting objects |
//! | `publisher` | when rounds and sweeps run |
//! | `service` | the thread, and the way to it |
//!
//! What must stay true:
//!
//! 1. A manifest is written only if its number is free, and counts only if no later one was there.
//!    So there is one chain, however many nodes take themselves for the publisher.
//! 2. A manifest names only objects of the one before it, and objects that were written for its
//!    own number. So an object with that number or a lower one that no kept manifest names is
//!    never needed again, and whoever deletes it needs no fencing.
//! 3. A replica drops a segment only when a manifest has its records, and ends with a batch that
//!    the replica has too.
//! 4. Records leave the chain only when the log's start has passed them, their topic is deleted,
//!    or a confirmed leader replaces them.

mod binding;
pub mod bucket;
mod cache;
mod calls;
mod metrics;
mod mirror;
mod partitions;
mod publisher;
mod reader;
mod retention;
mod round;
mod search;
mod service;
mod session;
pub mod store;
mod sweep;
mod upload;

pub use binding::{Binding, Role};
pub use metrics::TierMetrics;
pub use service::Tier;
pub use session::Config;
