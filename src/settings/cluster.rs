//! The settings of a node in a cluster.

use std::collections::BTreeMap;
use std::time::Duration;

use super::assignment::SettingsError;
use super::{HostPort, Settings};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct ClusterSettings {
    /// `None` for a node on its own.
    pub listen: Option<HostPort>,
    pub peers: BTreeMap<i32, HostPort>,
    pub rack: Option<String>,
    pub session_timeout: Duration,
    pub max_lag: Duration,
    pub return_leadership: bool,
    pub return_leadership_after: Duration,
    /// `None` for three, or one on each node if there are fewer.
    pub replicas: Option<u16>,
    pub reassignment_rate: u64,
}

pub fn parse_peers(items: &[&str]) -> Result<BTreeMap<i32, HostPort>, String> {
    let mut peers: BTreeMap<i32, HostPort> = BTreeMap::new();
    for item in items {
        let split = item.split_once('@').and_then(|(id, address)| {
            Some((id.trim().parse().ok().filter(|id| *id >= 0)?, address))
        });
        let (id, address) = split.ok_or_else(|| {
            format!("{item:?} has no node id; write ID@HOST:PORT, such as 1@10.0.0.1:9093")
        })?;
        let address: HostPort = address.parse()?;
        if address.is_wildcard() || address.port == 0 {
            return Err(format!(
                "no node can connect to {address}; write the host and the port that reach node {id}"
            ));
        }
        if peers.values().any(|other| *other == address) {
            return Err(format!("{address} is listed twice; give each node its own address"));
        }
        if peers.insert(id, address).is_some() {
            return Err(format!("node {id} is listed twice; give each node its own id"));
        }
    }
    Ok(peers)
}

impl Settings {
    /// Where other nodes reach this one, if it is in a cluster.
    pub fn peer_address(&self) -> Option<&HostPort> {
        self.cluster.peers.get(&self.node_id).or(self.cluster.listen.as_ref())
    }

    /// Refuses half a cluster, and fills in the defaults that a cluster has.
    pub(super) fn complete_cluster(&mut self) -> Result<(), SettingsError> {
        let fail = |flag, problem: &str| Err(SettingsError::new(flag, problem));
        match (&self.cluster.listen, self.cluster.peers.is_empty(), self.peer_address()) {
            (None, true, _) if self.cluster.replicas.is_some_and(|count| count > 1) => fail(
                "default.replication.factor",
                "a node on its own keeps one copy; write 1, or form a cluster with --peers",
            ),
            (None, true, _) => Ok(()),
            (None, false, _) => fail(
                "--peers",
                "it needs --cluster-listen, the address at which this node accepts the others",
            ),
            (Some(_), true, _) => fail(
                "--cluster-listen",
                "it needs --peers, such as 1@10.0.0.1:9093,2@10.0.0.2:9093,3@10.0.0.3:9093",
            ),
            (Some(_), false, Some(own)) if own.is_wildcard() || own.port == 0 => fail(
                "--peers",
                "other nodes cannot connect to --cluster-listen as it is; list this node, with an \
                 address that reaches it",
            ),
            (Some(_), false, _) => {
                self.topic_defaults.entry("min.insync.replicas".into()).or_insert("2".into());
                Ok(())
            }
        }
    }
}
