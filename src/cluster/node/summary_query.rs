//! Gets the controller's summary for a node that has not started.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use super::discovery::{CONTROLLER_TIMEOUT as TIMEOUT, RETRY, ask_controller};
use super::membership::Membership;
use super::summary::ClusterSummary;
use crate::base::types::NodeId;
use crate::cluster::peer::{Dialer, Lineage, Network};
use crate::runtime::io::Runtime;

pub struct SummaryQuery<'a> {
    pub node: NodeId,
    pub peers: BTreeMap<NodeId, String>,
    pub network: Arc<dyn Network>,
    pub session: Duration,
    /// Tells whether the process has been asked to stop.
    pub is_stopping: &'a dyn Fn() -> bool,
}

impl SummaryQuery<'_> {
    /// Waits for a controller of this node's cluster that has fenced the node, or says why there is
    /// none. A fenced node joins no in-sync set, so the answer holds until it registers.
    pub fn fetch(&self, identity: Option<&Membership>) -> Result<ClusterSummary, String> {
        let (me, began) = (self.node, Instant::now());
        if let Some(owner) = identity.map(|it| it.node).filter(|owner| *owner != me) {
            return Err(format!("its files are node {owner}'s"));
        }
        loop {
            let reason = match self.ask() {
                None => "no controller answers".to_owned(),
                Some((lineage, summary))
                    if !summary.members.contains(&me)
                        || identity.is_some_and(|it| it.lineage.cluster != lineage.cluster) =>
                {
                    return Err("--peers are not of its cluster".into());
                }
                Some((_, summary)) if summary.live.contains(&me) => {
                    format!("the controller takes node {me} to be running")
                }
                Some((_, it)) if it.leaving.contains(&me) && began.elapsed() < TIMEOUT / 2 => {
                    format!("node {me} has yet to leave its in-sync sets")
                }
                Some((_, summary)) => return Ok(summary),
            };
            if began.elapsed() > TIMEOUT || (self.is_stopping)() {
                return Err(reason);
            }
            thread::sleep(RETRY);
        }
    }

    fn ask(&self) -> Option<(Lineage, ClusterSummary)> {
        let (network, node, peers) = (self.network.clone(), self.node, self.peers.clone());
        let dialer = Dialer { network, node, lineage: None };
        let session = self.session;
        let ask = move || Runtime::light().ok()?.run(ask_controller(dialer, peers, session));
        thread::Builder::new().name("corelog-rescue".into()).spawn(ask).ok()?.join().ok()?
    }
}
