//! The first frame each way, which keeps apart nodes that do not belong together.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::{Link, Network, receive_json, send_json};
use crate::types::NodeId;

/// Of everything that nodes send each other.
const VERSION: u32 = 1;
const MAX_GREETING: usize = 4096;
const PATIENCE: Duration = Duration::from_secs(2);

/// Which cluster a node is in, and how often that cluster's quorum has been rebuilt.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Lineage {
    pub cluster: Uuid,
    pub rebuilds: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Purpose {
    /// To learn what the other node belongs to. Any node may ask.
    Survey,
    Quorum,
    Controller,
    /// Batches for a replica that is damaged.
    Mending,
    /// Requests between the services above the cluster.
    Relay,
    /// Records from one shard of a leader, for one incarnation of the node `to`.
    Replication {
        shard: usize,
        to: NodeId,
        incarnation: u64,
    },
}

/// Every version starts its greeting so.
#[derive(Deserialize)]
struct Versioned {
    version: u32,
}

#[derive(Serialize, Deserialize)]
struct Hello {
    version: u32,
    node: NodeId,
    lineage: Option<Lineage>,
    purpose: Purpose,
}

#[derive(Debug, thiserror::Error)]
pub enum Failure {
    #[error(transparent)]
    Unreachable(#[from] io::Error),
    #[error("{0}")]
    Refused(String),
}

/// This node, as it presents itself to others.
#[derive(Clone)]
pub struct Dialer {
    pub network: Arc<dyn Network>,
    pub node: NodeId,
    /// `None` until it has found its cluster.
    pub lineage: Option<Lineage>,
    /// 0 until the node has registered.
    pub incarnation: u64,
}

impl Dialer {
    pub async fn dial(&self, address: &str, purpose: Purpose) -> Result<Link, Failure> {
        let hello = Hello { version: VERSION, node: self.node, lineage: self.lineage, purpose };
        let greet = async {
            let link = self.network.connect(address).await?;
            send_json(&link, &hello).await?;
            let welcome: Result<(), String> = receive_json(&link, MAX_GREETING).await?;
            welcome
                .map(|()| link)
                .map_err(|reason| Failure::Refused(reason.escape_debug().to_string()))
        };
        in_time(greet).await
    }

    /// Reads a caller's greeting. One that is let in must then be [welcomed](Dialer::welcome).
    pub async fn hear(&self, link: &Link) -> Result<Purpose, Failure> {
        let hear = async {
            let verdict = self.judge(&link.receive(MAX_GREETING).await?)?;
            if let Err(reason) = &verdict {
                send_json(link, &Err::<(), _>(reason)).await?;
            }
            verdict.map_err(Failure::Refused)
        };
        in_time(hear).await
    }

    pub async fn welcome(link: &Link) -> io::Result<()> {
        send_json(link, &Ok::<(), String>(())).await
    }

    fn judge(&self, greeting: &[u8]) -> io::Result<Result<Purpose, String>> {
        let (me, Versioned { version }) = (self.node, serde_json::from_slice(greeting)?);
        if version != VERSION {
            return Ok(Err(format!(
                "node {me} speaks version {VERSION} of the peer protocol, and its caller version \
                 {version}; run the same release of corelog on both"
            )));
        }
        let Hello { node, lineage, purpose, .. } = serde_json::from_slice(greeting)?;
        Ok(match (purpose, lineage, self.lineage) {
            (Purpose::Survey, ..) => Ok(purpose),
            (_, None, _) | (_, _, None) => {
                Err(format!("node {me} or node {node} has no cluster yet"))
            }
            (_, Some(theirs), Some(mine)) if theirs.cluster != mine.cluster => Err(format!(
                "node {node} belongs to another cluster than node {me}; correct --peers, or give one \
                 of them an empty data directory"
            )),
            (_, theirs, mine) if theirs != mine => Err(format!(
                "the quorum was rebuilt with only one of nodes {me} and {node}; restart the other"
            )),
            (Purpose::Replication { to, .. }, ..) if to != me => {
                Err(format!("node {me} has the address at which node {node} expects node {to}"))
            }
            _ => Ok(purpose),
        })
    }
}

async fn in_time<T>(step: impl Future<Output = Result<T, Failure>>) -> Result<T, Failure> {
    let outcome = crate::io::timeout_at(crate::io::now() + PATIENCE, step).await;
    outcome.unwrap_or(Err(Failure::Unreachable(io::ErrorKind::TimedOut.into())))
}
