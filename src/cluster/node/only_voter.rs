//! A node that is the only voter by its files.
//!
//! It needs nobody to elect it. If the files are a copy from before the cluster grew, it would
//! become a second controller. So it first asks the nodes that were due to get a vote, and goes on
//! asking all the others for as long as it votes alone.

use std::collections::BTreeSet;
use std::convert::Infallible;

use super::Agent;
use super::membership::MemberFile;
use super::witness::RETRY;
use crate::base::types::{NodeId, Result};
use crate::cluster::controller::Image;
use crate::cluster::quorum::{Quorum, Stored};
use crate::runtime::io;

impl Agent {
    /// Lets the node stand for election, or found the quorum, once that is safe.
    pub(super) async fn prepare_to_stand(&self, quorum: &Quorum, file: &MemberFile) -> Result<()> {
        let (config, is_founder) = (&self.cluster.config, !file.get().founders.is_empty());
        let is_alone = || quorum.is_only_voter() || (is_founder && quorum.voters().is_empty());
        if is_alone() && self.cluster.node.was_member() {
            let stored = Stored::parse(&file.shelf.path(""), &file.shelf.files().await?)?;
            let image = stored.image.unwrap_or_default();
            let others = config.peers.keys().copied().filter(|node| *node != config.node);
            let due: BTreeSet<_> = others.filter(|node| is_due_to_vote(&image, *node)).collect();
            let is_majority = |it: BTreeSet<_>| (&it & &due).len() >= due.len().div_ceil(2);
            while is_alone() && !self.witnesses(quorum, &image).await?.is_some_and(is_majority) {
                self.set_problem(Some(format!(
                    "it is the only voter by its files, which may be an old copy, so it waits for \
                     half of nodes {:?}; if they are gone for good, take them out of --peers",
                    Vec::from_iter(due.iter().map(|node| node.0))
                )));
                io::sleep(RETRY).await;
            }
        }
        if is_founder { quorum.found(&config.address).await } else { Ok(()) }
    }

    /// The later voters may have no reason to call this node, or not know where it is.
    pub(super) async fn doubt_while_alone(&self, quorum: &Quorum) -> Result<Infallible> {
        loop {
            io::sleep(self.cluster.config.timing.session).await;
            if quorum.is_only_voter() {
                let image = quorum.image.borrow().clone();
                self.witnesses(quorum, &image).await?;
            }
        }
    }

    /// The nodes that find nothing wrong with this node's files. `None` if one knows them to be
    /// stale, which the quorum then reports.
    async fn witnesses(&self, quorum: &Quorum, image: &Image) -> Result<Option<BTreeSet<NodeId>>> {
        let address = |node: &NodeId| Some((*node, image.registration(*node)?.address.clone()));
        let known = image.members.keys().filter_map(address);
        let asked = known.chain(self.cluster.config.peers.clone()).collect();
        let survey = self.survey_of(&asked, false).await;
        self.check_not_rebuilt(&survey)?;
        let mut witnesses = BTreeSet::new();
        for (node, _, answer) in survey {
            let Ok(it) = answer else { continue };
            let is_ours = it.lineage == self.cluster.lineage();
            if is_ours && quorum.check_files(node, it.remembered, it.written).is_err() {
                return Ok(None);
            }
            witnesses.extend((it.lineage.is_none() || (is_ours && !it.is_opening)).then_some(node));
        }
        Ok(Some(witnesses))
    }
}

/// Whether the image names it as a voter, or has never heard of it.
fn is_due_to_vote(image: &Image, node: NodeId) -> bool {
    let is_known = image.members.contains_key(&node) || image.removed.contains(&node);
    image.voters.contains(&node) || !is_known
}
