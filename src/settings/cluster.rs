//! The settings of a node in a cluster.

use std::collections::BTreeMap;
use std::time::Duration;

use super::HostPort;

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
