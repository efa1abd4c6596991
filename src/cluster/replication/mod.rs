//! Copies each partition from its leader to its followers.
//!
//! A leader's shard has one connection to each follower node, and sends a batch as soon as it has
//! offsets, so that all copies are written at the same time. What must stay true:
//!
//! 1. A record is committed only when it is durable on every replica that is in sync, or that the
//!    leader has proposed to be.
//! 2. A follower takes records only in the epoch that it knows, and only after it has truncated
//!    what that epoch's leader does not have.
//! 3. A node takes no role until its image includes its own registration, so it never acts on an
//!    epoch that an earlier run had seen pass.
//! 4. A follower erases no record that may have been acknowledged, unless its leader was forced.

mod candidacy;
mod context;
mod follower;
mod leader;
mod led;
mod message;
mod receiver;
mod repair;
mod roles;
mod sender;
mod throttle;

use std::rc::Rc;

use tokio::sync::mpsc;

pub use context::{Context, View};
pub use repair::read_for_repair;
pub use throttle::Throttle;

use crate::cluster::peer::Detached;
use crate::runtime::io;
use crate::storage::engine::Shard;

/// Starts replicating on this shard, for as long as it runs. `leaders` brings their connections.
pub fn start(shard: Rc<Shard>, context: Context, mut leaders: mpsc::Receiver<Detached>) {
    roles::Roles::start(shard.clone(), context.clone());
    io::spawn(repair::repair_forever(shard.clone(), context));
    let receiver = Rc::new(receiver::Receiver::new(shard));
    io::spawn(async move {
        while let Some(connection) = leaders.recv().await {
            io::spawn(receiver.clone().serve(connection));
        }
    });
}
