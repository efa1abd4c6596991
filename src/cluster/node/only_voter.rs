//! A node that is the only voter by its files.
//!
//! It needs nobody to elect it. If the files are a copy from before the cluster grew, it would
//! become a second controller. So it first asks the nodes that were due to get a vote, and goes on
//! asking all the others for as long as it votes alone.

use std::collections::BTreeSet;
use std::convert::Infallible;

use super::discovery::{self, RETRY, WaitFor};
use super::formation::check_not_rebuilt;
use super::local::LocalNode;
use super::membership::MemberFile;
use crate::base::types::{NodeId, Result};
use crate::cluster::controller::Image;
use crate::cluster::quorum::{Quorum, Stored};
use crate::runtime::io;

/// Waits until it is safe for the node to start an election. A founder then founds the quorum.
pub async fn prepare_for_election(
    local: &LocalNode,
    quorum: &Quorum,
    file: &MemberFile,
) -> Result<()> {
    let (state, config) = (&local.state, &local.state.config);
    let is_founder = !file.get().founders.is_empty();
    let is_alone = || quorum.is_only_voter() || (is_founder && quorum.voters().is_empty());
    if is_alone() && state.node.was_member() {
        let image = Stored::read(&file.storage).await?.image.unwrap_or_default();
        let others = config.peers.keys().copied().filter(|node| *node != config.node);
        let due: BTreeSet<_> = others.filter(|node| is_due_to_vote(&image, *node)).collect();
        let is_majority = |it: BTreeSet<_>| (&it & &due).len() >= due.len().div_ceil(2);
        while is_alone() && !confirming_nodes(local, quorum, &image).await?.is_some_and(is_majority)
        {
            state.set_problem(Some(format!(
                "it is the only voter by its files, which may be an old copy, so it waits for \
                 half of nodes {:?}; if they are gone for good, take them out of --peers",
                Vec::from_iter(due.iter().map(|node| node.0))
            )));
            io::sleep(RETRY).await;
        }
    }
    if is_founder { quorum.found(&config.address).await } else { Ok(()) }
}

/// Keeps asking, as later voters may have no reason to call this node, or not know where it is.
pub async fn keep_checking(local: &LocalNode, quorum: &Quorum) -> Result<Infallible> {
    loop {
        io::sleep(local.state.config.timing.session).await;
        if quorum.is_only_voter() {
            let image = quorum.image.borrow().clone();
            confirming_nodes(local, quorum, &image).await?;
        }
    }
}

/// The nodes that find nothing wrong with this node's files. `None` if one knows them to be
/// stale, which the quorum then reports.
async fn confirming_nodes(
    local: &LocalNode,
    quorum: &Quorum,
    image: &Image,
) -> Result<Option<BTreeSet<NodeId>>> {
    let own = local.state.lineage().expect("it has found its cluster");
    let asked = discovery::addresses(local, image, image.members.keys());
    let replies = discovery::discover(local, &asked, WaitFor::Most).await;
    check_not_rebuilt(own, &replies)?;
    let (guard, mut confirming) = (&quorum.guard, BTreeSet::new());
    for (node, _, answer) in replies {
        let Ok(it) = answer else { continue };
        let is_ours = it.lineage == Some(own);
        let check_files = |()| guard.check_own_files(node, it.remembered, None);
        if is_ours && guard.check_own_entry(node, it.written).and_then(check_files).is_err() {
            return Ok(None);
        }
        confirming.extend((it.lineage.is_none() || (is_ours && !it.is_opening)).then_some(node));
    }
    Ok(Some(confirming))
}

/// Whether the image names it as a voter, or has never heard of it.
fn is_due_to_vote(image: &Image, node: NodeId) -> bool {
    let is_known = image.members.contains_key(&node) || image.removed.contains(&node);
    image.voters.contains(&node) || !is_known
}
