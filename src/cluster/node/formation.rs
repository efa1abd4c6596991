//! Finds the cluster that this node belongs to, or founds one.
//!
//! | this node | the peers | what happens |
//! |---|---|---|
//! | is new | one is in a cluster | it joins that, unless it has topics of its own |
//! | is new | all answer, are new and list the same nodes | the one with topics, or else the lowest id, founds a cluster |
//! | is a member | most are in another cluster | it stops |
//! | is a member | one is in a rebuilt quorum | it drops its part of the old one, and keeps its records |
//! | has damaged or stale files of the quorum | one is the controller | the same |
//! | has been removed | | it stops |
//!
//! Founding needs every peer. A majority of wiped nodes would otherwise start a second cluster.

use std::collections::BTreeSet;
use std::time::Duration;

use uuid::Uuid;

use super::discovery::{PeerInfo, Replies, WaitFor, discover};
use super::local::LocalNode;
use super::membership::{MemberFile, Membership};
use super::quorum_reset::{self, OLD_COPY};
use super::state::NodeState;
use crate::base::types::{Error, NodeId, Refusal, Result};
use crate::cluster::peer::{Failure, Lineage};
use crate::cluster::quorum::{REACHED, RaftStorage};
use crate::cluster::replication::View;
use crate::runtime::io;
use crate::storage::engine::MEMBERSHIP;

fn rejected(message: String) -> Error {
    Refusal::Invalid.because(message).into()
}

/// The node's identity, with this run durably added to it.
pub async fn find_cluster(local: &LocalNode, own_cluster: Uuid) -> Result<MemberFile> {
    let state = &local.state;
    let (home, me) = (state.node.home(), state.config.node);
    let find_first = || find_first_cluster(local, own_cluster);
    let mut found = if state.node.was_member() { None } else { Some(find_first().await?) };
    let storage = RaftStorage::open(home.clone()).await?;
    if found.is_none() {
        found = storage.get(MEMBERSHIP).await?.ok_or(Error::Closed)?;
    }
    let mut identity = if let Some(identity) = found { identity } else { find_first().await? };
    if identity.node != me {
        let (dir, node) = (home.path.display(), identity.node);
        return Err(rejected(format!(
            "{dir} is node {node}'s; start with --node-id {node}, or with an empty directory"
        )));
    }
    if identity.removed {
        return Err(removal(me));
    }
    let replies = discover(local, &state.config.peers, WaitFor::Most).await;
    identity.begin_run();
    // The quorum's own check may miss this, as old files may name none of the current voters.
    let answers = replies.iter().filter_map(|(.., answer)| answer.as_ref().ok());
    let mut members = answers.filter(|it| it.lineage == Some(identity.lineage));
    let age = identity.age();
    if let Some(it) = members.find(|it| it.remembered.is_some_and(|it| age.is_stale(it))) {
        tracing::warn!("{OLD_COPY}: node {} has seen this node with later files", it.node);
        identity.stale = true;
    }
    check_peers(state, identity.lineage, &replies)?;
    if let Some(rebuilt) = rebuilt(identity.lineage, &replies) {
        tracing::warn!("the quorum has been rebuilt, and this node joins the new one");
        (identity.lineage, identity.resetting) = (rebuilt, true);
        if !identity.diverged {
            storage.remove([REACHED.into()]).await?;
        }
    }
    identity.resetting =
        identity.resetting || quorum_reset::is_needed(local, &storage, identity.lineage).await?;
    let file = MemberFile::new(storage, identity);
    match file.get().resetting {
        true => quorum_reset::reset(&file).await?,
        false => drop(file.change(|_| {}).await?),
    }
    Ok(file)
}

pub fn removal(node: NodeId) -> Error {
    let message = format!(
        "node {node} has been removed from the cluster; to let it join again, empty its data \
         directories"
    );
    Refusal::Removed.because(message).into()
}

async fn find_first_cluster(local: &LocalNode, own_cluster: Uuid) -> Result<Membership> {
    let (state, me) = (&local.state, PeerInfo::of(local, local.state.config.node));
    let identity = |lineage, founders| Membership::new(me.node, lineage, founders);
    let mut wait = WaitFor::Most;
    loop {
        let replies = discover(local, &state.config.peers, wait).await;
        wait = WaitFor::All;
        let count = |cluster| lineages(&replies).filter(|(_, it)| it.cluster == cluster).count();
        let most_common = lineages(&replies).max_by_key(|(_, it)| (count(it.cluster), it.rebuilds));
        if let Some((_, lineage)) = most_common {
            return match me.has_topics && !state.node.was_member() {
                false => Ok(identity(lineage, BTreeSet::new())),
                true => Err(rejected(format!(
                    "{} holds the topics of another cluster, or of a node on its own; a node \
                     joins a running cluster with an empty directory",
                    state.node.home().path.display()
                ))),
            };
        }
        check_refusals(&replies)?;
        match founder(&me, &replies) {
            Ok(node) if node == me.node => {
                let lineage = Lineage { cluster: own_cluster, rebuilds: 0 };
                return Ok(identity(lineage, me.peers.clone()));
            }
            Ok(node) => state.set_problem(Some(format!("node {node} is founding the cluster"))),
            Err(problem) => state.set_problem(Some(problem)),
        }
        io::sleep(Duration::from_millis(50)).await;
    }
}

/// A peer refuses discovery only if the two nodes share no version of the protocol.
fn check_refusals(replies: &Replies) -> Result<()> {
    let refusal = |(.., answer): &(_, _, _)| match answer {
        Err(Failure::Refused(reason)) => Some(reason.clone()),
        _ => None,
    };
    let refusals: Vec<_> = replies.iter().filter_map(refusal).collect();
    if refusals.len() * 2 > replies.len() { Err(rejected(refusals[0].clone())) } else { Ok(()) }
}

fn check_peers(state: &NodeState, own: Lineage, replies: &Replies) -> Result<()> {
    check_refusals(replies)?;
    let foreign: Vec<_> = lineages(replies).filter(|(_, it)| it.cluster != own.cluster).collect();
    if foreign.len() * 2 > replies.len() {
        return Err(rejected(format!(
            "{} belongs to another cluster than node {}; correct --peers, or start with an \
             empty directory",
            state.node.home().path.display(),
            foreign[0].0
        )));
    }
    Ok(())
}

/// While the node has no controller, looks for a permanent reason, and fails if there is one.
pub async fn watch_for_rebuilds(local: &LocalNode) -> Result<()> {
    let (state, own) = (&local.state, local.state.lineage().expect("it has found its cluster"));
    let has_no_controller = |view: &View| view.isolated || view.incarnation.is_none();
    loop {
        io::sleep(state.config.timing.session).await;
        if has_no_controller(&state.view.borrow()) {
            let replies = discover(local, &state.config.peers, WaitFor::Most).await;
            check_peers(state, own, &replies)?;
            check_not_rebuilt(own, &replies)?;
        }
    }
}

pub fn check_not_rebuilt(own: Lineage, replies: &Replies) -> Result<()> {
    let message = "the quorum has been rebuilt; start this node again to join it";
    rebuilt(own, replies).map_or(Ok(()), |_| Err(rejected(message.into())))
}

fn lineages(replies: &Replies) -> impl Iterator<Item = (NodeId, Lineage)> {
    replies.iter().filter_map(|(node, _, answer)| Some((*node, answer.as_ref().ok()?.lineage?)))
}

/// The quorum that has replaced the node's `own`, if one has.
fn rebuilt(own: Lineage, replies: &Replies) -> Option<Lineage> {
    let ours = lineages(replies).map(|(_, it)| it).filter(|it| it.cluster == own.cluster);
    ours.filter(|it| it.rebuilds > own.rebuilds).max_by_key(|it| it.rebuilds)
}

/// The node that founds the cluster, or why none can yet.
fn founder(me: &PeerInfo, replies: &Replies) -> Result<NodeId, String> {
    if !me.peers.contains(&me.node) {
        let problem = "no peer is in a cluster yet; to found one, list this node in --peers too";
        return Err(problem.into());
    }
    let mut all = vec![me];
    for (node, address, answer) in replies {
        all.push(match answer {
            Err(_) => Err(format!(
                "a new cluster needs all of --peers, and node {node} does not answer at {address}"
            )),
            Ok(it) if it.node != *node => Err(format!(
                "node {} is at {address}, where --peers has node {node}; correct one of them",
                it.node
            )),
            Ok(it) if it.peers != me.peers => {
                Err(format!("node {node} lists other --peers; give all founders the same"))
            }
            Ok(it) => Ok(it),
        }?);
    }
    match all.iter().filter(|it| it.has_topics).collect::<Vec<_>>()[..] {
        [] => Ok(*me.peers.first().expect("it lists itself")),
        [only] => Ok(only.node),
        [a, b, ..] => Err(format!(
            "nodes {} and {} both have topics; give all but one an empty directory",
            a.node, b.node
        )),
    }
}
