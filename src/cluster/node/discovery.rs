//! Peer discovery: asking other nodes which cluster they are in, and what they know of this node.
//!
//! Any node may ask any other, even before either has a cluster.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use futures_lite::future;
use futures_util::future::join_all;
use serde::{Deserialize, Serialize};
use tokio::sync::watch;

use super::local::LocalNode;
use super::summary::ClusterSummary;
use crate::base::types::NodeId;
use crate::cluster::controller::{Image, Position, is_default};
use crate::cluster::peer::{Caller, Dialer, Failure, Lineage, Purpose};
use crate::cluster::quorum::{Generation, Timeouts};
use crate::runtime::io;

/// How long a damaged node waits for a controller that it can rely on.
pub const CONTROLLER_TIMEOUT: Duration = Duration::from_secs(30);
pub const RETRY: Duration = Duration::from_millis(250);
/// How long the other peers are waited for, once most have answered.
const GRACE: Duration = Duration::from_millis(250);

/// A node's answer to a discovery request.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PeerInfo {
    pub node: NodeId,
    pub lineage: Option<Lineage>,
    pub peers: BTreeSet<NodeId>,
    pub has_topics: bool,
    /// The node that it takes for the controller, and its address.
    controller: Option<(NodeId, String)>,
    /// Only the controller gives one.
    #[serde(rename = "testimony")]
    summary: Option<ClusterSummary>,
    /// The generation that it remembers of the node that asks.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub remembered: Option<Generation>,
    /// The last entry that it has applied of those that the asking node wrote as the leader.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub written: Option<Position>,
    /// Whether it has yet to open its files of the quorum, which hold those two.
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_opening: bool,
}

impl PeerInfo {
    pub fn of(local: &LocalNode, caller: NodeId) -> PeerInfo {
        let (state, quorum) = (&local.state, local.quorum());
        let quorum = quorum.as_deref();
        let in_control = quorum.filter(|it| it.term_in_control().is_some());
        PeerInfo {
            node: state.config.node,
            lineage: state.lineage(),
            peers: state.config.peers.keys().copied().collect(),
            has_topics: state.node.routes.load().partition_count() > 0,
            controller: quorum.and_then(|it| it.leader()),
            summary: in_control.map(|it| ClusterSummary::of(&it.image.borrow())),
            remembered: quorum.and_then(|it| it.guard.remembered(caller)),
            written: quorum.and_then(|it| it.guard.written_by(caller)),
            is_opening: quorum.is_none(),
        }
    }
}

/// Each node that was asked, with its address and its answer.
pub type Replies = Vec<(NodeId, String, Result<PeerInfo, Failure>)>;

#[derive(Clone, Copy, PartialEq)]
pub enum WaitFor {
    /// Half of the peers, and a little longer for the rest.
    Most,
    All,
}

pub async fn discover(
    local: &LocalNode,
    peers: &BTreeMap<NodeId, String>,
    wait: WaitFor,
) -> Replies {
    let (config, caller) = (&local.state.config, Caller::new(local.dialer(), Purpose::Discovery));
    let others = || peers.iter().filter(|(node, _)| **node != config.node);
    let (answered, most) = (watch::Sender::new(0), others().count().div_ceil(2));
    let ask = async |(node, address): (&NodeId, &String)| {
        let late = async {
            let _ = answered.subscribe().wait_for(|it| wait == WaitFor::Most && *it >= most).await;
            io::sleep(GRACE).await;
            Err(Failure::timed_out())
        };
        let answer = future::or(caller.call(address, &(), config.call_timeout()), late).await;
        answered.send_modify(|count| *count += usize::from(answer.is_ok()));
        (*node, address.clone(), answer)
    };
    join_all(others().map(ask)).await
}

/// The registered addresses of `nodes`, with those in `--peers` added or taking their place.
pub fn addresses<'a>(
    local: &LocalNode,
    image: &Image,
    nodes: impl Iterator<Item = &'a NodeId>,
) -> BTreeMap<NodeId, String> {
    let address = |node: &NodeId| Some((*node, image.registration(*node)?.address.clone()));
    nodes.filter_map(address).chain(local.state.config.peers.clone()).collect()
}

/// The controller's summary, if it is one of `peers` or they know where it is.
pub async fn ask_controller(
    dialer: Dialer,
    peers: BTreeMap<NodeId, String>,
    session: Duration,
) -> Option<(Lineage, ClusterSummary)> {
    let (me, caller) = (dialer.node, Caller::new(dialer, Purpose::Discovery));
    let timeout = Timeouts::new(session).call;
    let ask = async |addresses: &BTreeSet<String>| -> Vec<PeerInfo> {
        let calls = addresses.iter().map(|address| caller.call(address, &(), timeout));
        join_all(calls).await.into_iter().flatten().collect()
    };
    let listed = peers.into_iter().filter(|(node, _)| *node != me).map(|(_, it)| it).collect();
    let mut answers = ask(&listed).await;
    let named = answers.iter().filter_map(|it| it.controller.clone());
    let unlisted = named.filter(|(node, it)| *node != me && !listed.contains(it));
    let unlisted = unlisted.map(|(_, address)| address).collect();
    answers.extend(ask(&unlisted).await);
    answers.into_iter().find_map(|it| it.lineage.zip(it.summary))
}
