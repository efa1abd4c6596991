//! Starting a node that is the only voter by its files.
//!
//! It needs nobody to elect it. If the files are a copy from before the cluster grew, it would
//! become a second controller. So it first asks the nodes that were due to get a vote.

use std::collections::BTreeMap;

use super::Agent;
use super::membership::MemberFile;
use super::witness::RETRY;
use crate::controller::Image;
use crate::io;
use crate::quorum::{Quorum, Stored};
use crate::types::{NodeId, Result};

impl Agent {
    /// Lets the node stand for election, or found the quorum, once that is safe.
    pub(super) async fn prepare_to_stand(&self, quorum: &Quorum, file: &MemberFile) -> Result<()> {
        let is_founder = !file.get().founders.is_empty();
        let is_alone = || quorum.is_only_voter() || (is_founder && quorum.voters().is_empty());
        if is_alone() && self.cluster.node.was_member() {
            let stored = Stored::parse(&file.shelf.path(""), &file.shelf.files().await?)?;
            let mut due =
                due_to_vote(&stored.image.unwrap_or_default(), &self.cluster.config.peers);
            due.remove(&self.cluster.config.node);
            while is_alone() && !self.has_witnesses(quorum, &due).await {
                self.set_problem(Some(format!(
                    "it is the only voter by its files, which may be an old copy, so it waits for \
                     half of nodes {:?}; if they are lost, take them out of --peers and see \
                     `corelog cluster rebuild-quorum`",
                    Vec::from_iter(due.keys().map(|node| node.0))
                )));
                io::sleep(RETRY).await;
            }
        }
        if is_founder { quorum.found(&self.cluster.config.address).await } else { Ok(()) }
    }

    /// Whether this node and those of `due` that find nothing wrong with its files are a majority.
    async fn has_witnesses(&self, quorum: &Quorum, due: &BTreeMap<NodeId, String>) -> bool {
        let mut asked = due.clone();
        asked.extend(self.cluster.config.peers.clone());
        let mut count = 0;
        for (node, _, answer) in self.survey_of(&asked, false).await {
            let Ok(standing) = answer else { continue };
            let is_ours = standing.lineage == self.cluster.lineage();
            let memory = standing.memory.as_ref().filter(|_| is_ours);
            if memory.is_some_and(|memory| quorum.check_files(node, memory).is_err()) {
                return false;
            }
            // A member that has not opened its files yet may remember anything.
            count += usize::from(due.contains_key(&node) && (!is_ours || memory.is_some()));
        }
        count >= due.len().div_ceil(2)
    }
}

/// The image's voters, and those `listed` that it has never heard of, with their addresses.
fn due_to_vote(image: &Image, listed: &BTreeMap<NodeId, String>) -> BTreeMap<NodeId, String> {
    let registered = |node: &NodeId| Some((*node, image.registration(*node)?.address.clone()));
    let is_new = |node: &NodeId| !image.members.contains_key(node) && !image.removed.contains(node);
    let mut listed = listed.clone();
    listed.retain(|node, _| image.voters.contains(node) || is_new(node));
    image.voters.iter().filter_map(registered).chain(listed).collect()
}
