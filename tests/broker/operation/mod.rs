//! What operators rely on: starting, stopping, recovering, and bounds on what a client can cost.

mod administering;
mod compaction;
mod consumer_groups;
mod coordinators;
mod damage;
mod drives;
mod full_disk;
mod kills;
mod limits;
mod listeners;
mod many_shards;
mod memory;
mod monitoring;
mod moving;
mod overload;
mod placement;
mod preparing;
mod redis;
mod restarting;
mod retention;
mod sandboxes;
mod settings;
mod starting;
mod strict_batches;
mod top;
mod transactions;
