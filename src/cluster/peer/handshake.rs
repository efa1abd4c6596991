//! The first frame each way, which keeps apart nodes of other clusters or incompatible versions.

use std::io::{ErrorKind, Result as IoResult};
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::transport::{Link, Network, receive_json, send_json};
use crate::base::types::NodeId;
use crate::runtime::io;

/// The versions that this release speaks, of everything that nodes send each other. `newest` rises
/// with any change to that. `oldest` stays while a cluster can be upgraded from it node by node.
pub const PROTOCOL: Versions = Versions { oldest: 1, newest: 5 };
const MAX_HELLO: usize = 4096;
/// Connecting, TLS and this handshake take three round trips.
const TIMEOUT: Duration = Duration::from_secs(3);

/// Which cluster a node is in, and how often that cluster's quorum has been rebuilt.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Lineage {
    pub cluster: Uuid,
    pub rebuilds: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Purpose {
    /// To learn what the other node belongs to. Any node may ask.
    #[serde(rename = "survey")]
    Discovery,
    Quorum,
    Controller,
    /// Batches for a replica that is damaged.
    #[serde(rename = "mending")]
    Repair,
    /// Requests between the services above the cluster.
    Relay,
    /// Records from one shard of a leader, for one incarnation of the node `to`.
    Replication {
        shard: usize,
        to: NodeId,
        incarnation: u64,
    },
}

/// Every release has these fields in both frames of the handshake.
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
    Unreachable(#[from] std::io::Error),
    #[error("{0}")]
    Refused(String),
}

impl Failure {
    pub fn timed_out() -> Failure {
        Failure::Unreachable(ErrorKind::TimedOut.into())
    }
}

/// This node, as it presents itself to others.
#[derive(Clone)]
pub struct Dialer {
    pub network: Arc<dyn Network>,
    pub node: NodeId,
    /// `None` until it has found its cluster.
    pub lineage: Option<Lineage>,
}

impl Dialer {
    pub async fn dial(&self, address: &str, purpose: Purpose) -> Result<Link, Failure> {
        self.dial_with(PROTOCOL, address, purpose).await
    }

    /// Whether the host at `address` answers that nothing listens there.
    pub async fn is_refused_at(&self, address: &str) -> bool {
        let failure = self.dial(address, Purpose::Discovery).await.err();
        let Some(Failure::Unreachable(cause)) = failure else { return false };
        cause.kind() == ErrorKind::ConnectionRefused
    }

    pub(super) async fn dial_with(
        &self,
        versions: Versions,
        address: &str,
        purpose: Purpose,
    ) -> Result<Link, Failure> {
        let hello = Hello { versions, node: self.node, lineage: self.lineage, purpose };
        let handshake = async {
            let link = self.network.connect(address).await?;
            send_json(&link, &hello).await?;
            let reply: Result<Versions, String> = receive_json(&link, MAX_HELLO).await?;
            let refused = |reason: String| Failure::Refused(reason.escape_debug().to_string());
            reply.and_then(|theirs| versions.agree(theirs)).map(|_| link).map_err(refused)
        };
        within(TIMEOUT, handshake).await
    }

    /// Reads a caller's first frame. If this succeeds, the caller waits for [`accept`].
    pub async fn read_hello(&self, link: &Link) -> Result<(NodeId, Purpose), Failure> {
        let read = async {
            let verdict = check_hello(self.node, self.lineage, &link.receive(MAX_HELLO).await?)?;
            if let Err(reason) = &verdict {
                send_json(link, &Err::<(), _>(reason)).await?;
            }
            verdict.map_err(Failure::Refused)
        };
        within(TIMEOUT, read).await
    }
}

/// Completes the handshake with a caller.
pub async fn accept(link: &Link) -> IoResult<()> {
    send_json(link, &Ok::<_, String>(PROTOCOL)).await
}

/// The inner error is the reason that the caller is told.
fn check_hello(
    me: NodeId,
    own: Option<Lineage>,
    hello: &[u8],
) -> IoResult<Result<(NodeId, Purpose), String>> {
    if let Err(reason) = PROTOCOL.agree(serde_json::from_slice(hello)?) {
        return Ok(Err(format!("node {me} cannot talk to its caller: {reason}")));
    }
    let Hello { node, lineage, purpose, .. } = serde_json::from_slice(hello)?;
    Ok(match (purpose, lineage, own) {
        (Purpose::Discovery, ..) => Ok((node, purpose)),
        // While a cluster is founded, some nodes learn of it before others. The caller finds
        // this one unreachable, and tries again.
        (_, None, _) | (_, _, None) => return Err(ErrorKind::NotConnected.into()),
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

pub(super) async fn within<T>(
    timeout: Duration,
    step: impl Future<Output = Result<T, Failure>>,
) -> Result<T, Failure> {
    io::timeout_at(io::now() + timeout, step).await.unwrap_or(Err(Failure::timed_out()))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn check(hello: serde_json::Value) -> Result<Purpose, String> {
        let verdict = check_hello(NodeId(1), None, hello.to_string().as_bytes());
        verdict.unwrap().map(|(_, purpose)| purpose)
    }

    #[test]
    fn a_hello_keeps_its_form() {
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
        let hello = json!({"oldest": 1, "newest": 99, "node": 2, "purpose": "survey", "new": 0});
        assert_eq!(check(hello), Ok(Purpose::Discovery));

        let reason = check(json!({"oldest": 98, "newest": 99, "node": "any form"})).unwrap_err();
        assert!(reason.contains("the other 98 to 99"), "{reason}");
    }
}
