//! What operators rely on: starting, stopping, recovering, and bounds on what a client can cost.

<<<<<<< HEAD
mod administering;
mod compaction;
=======
mod coordinators;
>>>>>>> 0d4811e (Test classic groups, offsets and their coordinator)
mod drives;
mod kills;
mod listeners;
mod many_shards;
mod memory;
mod monitoring;
mod moving;
mod placement;
mod preparing;
mod restarting;
mod retention;
mod sandboxes;
mod settings;
mod starting;
mod strict_batches;
mod top;
