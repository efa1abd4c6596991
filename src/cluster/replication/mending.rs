//! Repairing the damage that a shard has found from other replicas, and lending batches to them.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::{Duration, Instant};

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD as BASE64;
use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::Replicator;
use crate::base::types::{Error, Offset, PartitionId};
use crate::cluster::controller::{Assignment, Image};
use crate::cluster::peer::{Caller, Purpose};
use crate::runtime::io;
use crate::storage::engine::{Node, Shard};
use crate::storage::log::{Lender, Partition};

const INTERVAL: Duration = Duration::from_millis(500);
/// The pause after a failure doubles up to this.
const LONGEST_PAUSE: Duration = Duration::from_secs(30);
const PATIENCE: Duration = Duration::from_secs(10);
const LOAN_BYTES: usize = 512 << 10;

/// The answer to a partition and an offset.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Loan {
    /// In base64.
    Batches(String),
    /// This replica does not have that offset, or is damaged there too.
    Lacking,
    Later,
}

/// Reads batches for another replica, from any thread.
pub async fn lend(node: &Node, (id, offset): (PartitionId, i64)) -> Loan {
    let Ok(owner) = node.routes.load().placement(id).map(|it| it.shard) else { return Loan::Later };
    let read = async move |shard: Rc<Shard>| {
        let partition = shard.readable(id).await?;
        Ok(partition.read_for_follower(Offset(offset), LOAN_BYTES).await?.1.pieces.concat())
    };
    match node.mailbox(owner).call(read).await {
        Ok(bytes) if !bytes.is_empty() => Loan::Batches(BASE64.encode(bytes)),
        Ok(_) | Err(Error::Damaged { .. } | Error::OffsetOutOfRange { .. }) => Loan::Lacking,
        Err(_) => Loan::Later,
    }
}

struct Peer<'a> {
    caller: &'a Caller,
    id: PartitionId,
    /// `None` while it is fenced.
    address: Option<&'a str>,
    /// Whether it has left a question open.
    silent: Cell<bool>,
}

impl Lender for Peer<'_> {
    async fn lend(&self, offset: Offset) -> Option<Bytes> {
        let loan = match self.address.filter(|_| !self.silent.get()) {
            Some(address) => self.caller.call(address, &(self.id, offset.0), PATIENCE).await.ok(),
            None => None,
        };
        self.silent.set(matches!(loan, None | Some(Loan::Later)));
        let Loan::Batches(text) = loan? else { return None };
        BASE64.decode(text).ok().map(Bytes::from)
    }
}

impl Replicator {
    pub(super) async fn mend_forever(self: Rc<Self>) {
        // When each partition that could not be mended is tried again, and after what pause.
        let mut put_off: BTreeMap<PartitionId, (Instant, Duration)> = BTreeMap::new();
        loop {
            io::sleep(INTERVAL).await;
            if self.shard.metrics().damaged_segments.get() == 0 {
                put_off.clear();
                continue;
            }
            let (image, me) = (self.context.view.borrow().image.clone(), self.context.dialer.node);
            let shared = |it: &Assignment| it.replicas.len() > 1 && it.replicas.contains(&me);
            for (id, assignment) in image.assignments().filter(|(_, it)| shared(it)) {
                let (due, pause) = put_off.get(&id).copied().unwrap_or((io::now(), INTERVAL));
                let Ok(partition) = self.shard.partition(id) else { continue };
                if due > io::now() {
                    continue;
                }
                let Some(error) = self.mend(id, &partition, assignment, &image).await else {
                    put_off.remove(&id);
                    continue;
                };
                let next = (io::now() + pause, LONGEST_PAUSE.min(2 * pause));
                if put_off.insert(id, next).is_none() {
                    tracing::warn!("a repair has failed, and will be tried again: {error}");
                }
            }
        }
    }

    /// Returns the last failure, if there was one.
    async fn mend(
        &self,
        id: PartitionId,
        partition: &Rc<Partition>,
        assignment: &Assignment,
        image: &Image,
    ) -> Option<Error> {
        let (dialer, mut failure) = (&self.context.dialer, None);
        for segment in partition.damaged_segments() {
            // Mending a compacted log can replace its other segments too.
            if !partition.damaged_segments().iter().any(|(base, _)| *base == segment.0) {
                continue;
            }
            let caller = Caller::new(dialer.clone(), Purpose::Mending);
            let others = assignment.replicas.iter().filter(|node| **node != dialer.node);
            let peers: Vec<_> = others
                .map(|node| {
                    let live = image.registration(*node).filter(|_| image.is_live(*node));
                    let address = live.map(|it| it.address.as_str());
                    Peer { caller: &caller, id, address, silent: Cell::new(false) }
                })
                .collect();
            match partition.mend(segment, &peers).await {
                Ok(()) | Err(Error::Closed) => {}
                Err(error) => {
                    let all_answered = !peers.iter().any(|peer| peer.silent.get());
                    let is_lost = all_answered && matches!(error, Error::Damaged { .. });
                    partition.set_beyond_mending(segment.0, is_lost);
                    failure = Some(error);
                }
            }
        }
        failure
    }
}

#[test]
fn a_loan_keeps_its_form() {
    use serde_json::json;

    use crate::base::types::pinned;

    pinned::json::<Loan>(json!([{"batches": "AA=="}, "lacking", "later"]));
}
