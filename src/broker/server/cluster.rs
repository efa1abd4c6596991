//! Starting the broker as a node of a cluster.

use std::sync::Arc;

use anyhow::Result;

use super::listen::BoundListener;
use crate::base::types::NodeId;
use crate::cluster::controller::Timing;
use crate::cluster::node::{Cluster, Config};
use crate::cluster::peer::Tcp;
use crate::runtime::shard::Thread;
use crate::settings::Settings;
use crate::storage::engine::Engine;

/// `peers` accepts other nodes, and `bound` clients.
pub fn start(
    settings: &Settings,
    engine: &Engine,
    peers: Arc<Tcp>,
    bound: &[BoundListener],
) -> Result<(Arc<Cluster>, Thread)> {
    let (own, address) = (&settings.cluster, settings.peer_address().expect("it is in a cluster"));
    let unclean = settings.topic_defaults.get("unclean.leader.election.enable");
    let listeners = bound.iter().map(|bound| bound.describe(&address.host));
    let config = Config {
        node: NodeId(settings.node_id),
        address: address.to_string(),
        peers: own.peers.iter().map(|(id, address)| (NodeId(*id), address.to_string())).collect(),
        listeners: listeners.collect::<Result<_>>()?,
        rack: own.rack.clone(),
        timing: Timing {
            session: own.session_timeout,
            preferred_after: own.return_leadership.then_some(own.return_leadership_after),
            unclean_by_default: unclean.is_some_and(|value| value.eq_ignore_ascii_case("true")),
        },
        max_lag: own.max_lag,
        reassignment_rate: own.reassignment_rate,
    };
    tracing::info!("other nodes connect to {}", peers.socket.local_addr()?);
    Ok(Cluster::start(config, engine, peers)?)
}
