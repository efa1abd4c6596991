//! The first frame each way, which keeps apart nodes that do not belong together.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::{Link, Network, receive_json, send_json};
use crate::base::types::NodeId;

/// The versions that this release speaks, of everything that nodes send each other. `newest` rises
/// with any change to that. `oldest` stays while a cluster can be upgraded from it node by node.
pub const PROTOCOL: Versions = Versions { oldest: 1, newest: 2 };
const MAX_GREETING: usize = 4096;
/// Connecting with TLS and greeting take three round trips.
const PATIENCE: Duration = Duration::from_secs(3);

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

/// Every release has these fields in its greeting and in its welcome.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Versions {
    pub oldest: u32,
    pub newest: u32,
}

impl Versions {
    /// The version of a connection: the newest that both ends speak. Each end works it out.
    fn agree(self, theirs: Versions) -> Result<u32, String> {
        let newest = self.newest.min(theirs.newest);
        if newest >= self.oldest.max(theirs.oldest) {
            return Ok(newest);
        }
        Err(format!(
            "one node speaks versions {} to {} of the peer protocol, and the other {} to {}; \
             upgrade the older one",
            self.oldest, self.newest, theirs.oldest, theirs.newest
        ))
    }
}

#[derive(Serialize, Deserialize)]
struct Hello {
    #[serde(flatten)]
    versions: Versions,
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
        self.dial_in(PROTOCOL, address, purpose).await
    }

    pub(super) async fn dial_in(
        &self,
        versions: Versions,
        address: &str,
        purpose: Purpose,
    ) -> Result<Link, Failure> {
        let hello = Hello { versions, node: self.node, lineage: self.lineage, purpose };
        let greet = async {
            let link = self.network.connect(address).await?;
            send_json(&link, &hello).await?;
            let welcome: Result<Versions, String> = receive_json(&link, MAX_GREETING).await?;
            welcome
                .and_then(|theirs| versions.agree(theirs))
                .map(|_| link)
                .map_err(|reason| Failure::Refused(reason.escape_debug().to_string()))
        };
        in_time(greet).await
    }

    /// Reads a caller's greeting. One that is let in must then be [welcomed](Dialer::welcome).
    pub async fn hear(&self, link: &Link) -> Result<(NodeId, Purpose), Failure> {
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
        send_json(link, &Ok::<_, String>(PROTOCOL)).await
    }

    fn judge(&self, greeting: &[u8]) -> io::Result<Result<(NodeId, Purpose), String>> {
        let me = self.node;
        if let Err(reason) = PROTOCOL.agree(serde_json::from_slice(greeting)?) {
            return Ok(Err(format!("node {me} cannot talk to its caller: {reason}")));
        }
        let Hello { node, lineage, purpose, .. } = serde_json::from_slice(greeting)?;
        Ok(match (purpose, lineage, self.lineage) {
            (Purpose::Survey, ..) => Ok((node, purpose)),
            // While a cluster is founded, some nodes learn of it before others. The caller finds
            // this one unreachable, and tries again.
            (_, None, _) | (_, _, None) => return Err(io::ErrorKind::NotConnected.into()),
            (_, Some(theirs), Some(mine)) if theirs.cluster != mine.cluster => Err(format!(
                "node {node} belongs to another cluster than node {me}; correct --peers, or give \
                 one of them an empty data directory"
            )),
            (_, theirs, mine) if theirs != mine => Err(format!(
                "the quorum was rebuilt with only one of nodes {me} and {node}; restart the other"
            )),
            (Purpose::Replication { to, .. }, ..) if to != me => {
                Err(format!("node {me} has the address at which node {node} expects node {to}"))
            }
            _ => Ok((node, purpose)),
        })
    }
}

async fn in_time<T>(step: impl Future<Output = Result<T, Failure>>) -> Result<T, Failure> {
    let outcome = crate::runtime::io::timeout_at(crate::runtime::io::now() + PATIENCE, step).await;
    outcome.unwrap_or(Err(Failure::Unreachable(io::ErrorKind::TimedOut.into())))
}

#[cfg(test)]
mod tests {
    use futures_util::future::LocalBoxFuture;
    use serde_json::json;

    use super::*;
    use crate::cluster::peer::Acceptor;

    struct Unplugged;

    impl Network for Unplugged {
        fn connect<'a>(&'a self, _: &'a str) -> LocalBoxFuture<'a, io::Result<Link>> {
            unreachable!("judging needs no network")
        }

        fn acceptor(&self) -> Box<dyn Acceptor> {
            unreachable!("judging needs no network")
        }
    }

    fn judge(greeting: serde_json::Value) -> Result<Purpose, String> {
        let network = Arc::new(Unplugged);
        let dialer = Dialer { network, node: NodeId(1), lineage: None, incarnation: 0 };
        dialer.judge(greeting.to_string().as_bytes()).unwrap().map(|(_, purpose)| purpose)
    }

    #[test]
    fn a_greeting_keeps_its_form() {
        crate::base::types::pinned::json::<Hello>(json!([
            {"oldest": 1, "newest": 2, "node": 3, "lineage": null, "purpose": "survey"},
        ]));
    }

    #[test]
    fn both_ends_choose_the_newest_version_that_they_share() {
        let speaks = |oldest, newest| Versions { oldest, newest };
        assert_eq!(speaks(1, 3).agree(speaks(2, 5)), Ok(3));
        assert_eq!(speaks(2, 5).agree(speaks(1, 3)), Ok(3));
        assert!(speaks(1, 2).agree(speaks(3, 4)).is_err());
        assert!(speaks(3, 4).agree(speaks(1, 2)).is_err());
    }

    #[test]
    fn a_later_release_is_let_in_while_it_speaks_this_version() {
        let greeting = json!({"oldest": 1, "newest": 99, "node": 2, "purpose": "survey", "new": 0});
        assert_eq!(judge(greeting), Ok(Purpose::Survey));

        let reason = judge(json!({"oldest": 98, "newest": 99, "node": "any form"})).unwrap_err();
        assert!(reason.contains("the other 98 to 99"), "{reason}");
    }
}
