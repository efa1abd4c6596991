//! What an operator asks of a running engine: its drives, and whether they take appends.

use std::path::PathBuf;

use super::control::CONTROLLER;
use super::{Node, Shard};
use crate::types::Result;

impl Node {
    /// The data directories, in the order by which placements refer to them.
    pub async fn drives(&self) -> Result<Vec<PathBuf>> {
        let list = |shard: &Shard| shard.control.get().expect("it has started").drives.clone();
        self.mailbox(CONTROLLER).call(async move |shard| Ok(list(&shard))).await
    }
}

impl Shard {
    /// The error that stopped one of the shard's lanes, if one has stopped.
    pub fn check_lanes(&self) -> Result<()> {
        self.lanes.get().into_iter().flatten().try_for_each(|lane| lane.check())
    }
}
