//! Repairs a shard's damaged segments from other replicas, and serves batches for their repairs.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::{Duration, Instant};

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD as BASE64;
use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::context::Context;
use crate::base::types::{Error, Offset, PartitionId};
use crate::cluster::controller::{Assignment, Image};
use crate::cluster::peer::{Caller, Dialer, Purpose};
use crate::runtime::io;
use crate::storage::engine::{Node, Shard};
use crate::storage::log::{self, Partition, SourceReplica};

const INTERVAL: Duration = Duration::from_millis(500);
/// The pause after a failure doubles up to this.
const LONGEST_PAUSE: Duration = Duration::from_secs(30);
const TIMEOUT: Duration = Duration::from_secs(10);
const READ_BYTES: usize = 512 << 10;

/// The answer to a partition and an offset.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RepairReply {
    /// In base64.
    Batches(String),
    /// This replica does not have that offset, or is damaged there too.
    Lacking,
    Later,
}

/// Reads batches for another replica, from any thread.
pub async fn read_for_repair(node: &Node, (id, offset): (PartitionId, i64)) -> RepairReply {
    let owner = node.routes.load().placement(id).map(|it| it.shard);
    let Ok(owner) = owner else { return RepairReply::Later };
    let read = async move |shard: Rc<Shard>| {
        let partition = shard.readable(id).await?;
        Ok(partition.reader.read_for_follower(Offset(offset), READ_BYTES).await?.1.pieces.concat())
    };
    match node.mailbox(owner).call(read).await {
        Ok(bytes) if !bytes.is_empty() => RepairReply::Batches(BASE64.encode(bytes)),
        Ok(_) | Err(Error::Damaged { .. } | Error::OffsetOutOfRange { .. }) => RepairReply::Lacking,
        Err(_) => RepairReply::Later,
    }
}

struct Peer<'a> {
    caller: &'a Caller,
    id: PartitionId,
    /// `None` while it is fenced.
    address: Option<&'a str>,
    /// Whether the last request got no definite answer, so that it may still have the batches.
    silent: Cell<bool>,
}

impl SourceReplica for Peer<'_> {
    async fn fetch(&self, offset: Offset) -> Option<Bytes> {
        let reply = match self.address.filter(|_| !self.silent.get()) {
            Some(address) => self.caller.call(address, &(self.id, offset.0), TIMEOUT).await.ok(),
            None => None,
        };
        self.silent.set(matches!(reply, None | Some(RepairReply::Later)));
        let RepairReply::Batches(text) = reply? else { return None };
        BASE64.decode(text).ok().map(Bytes::from)
    }
}

pub async fn repair_forever(shard: Rc<Shard>, context: Context) {
    // When each partition that could not be repaired is tried again, and after what pause.
    let mut retries: BTreeMap<PartitionId, (Instant, Duration)> = BTreeMap::new();
    loop {
        io::sleep(INTERVAL).await;
        if shard.metrics().damaged_segments.get() == 0 {
            retries.clear();
            continue;
        }
        let (image, me) = (context.view.borrow().image.clone(), context.dialer.node);
        let shared = |it: &Assignment| it.replicas.len() > 1 && it.replicas.contains(&me);
        for (id, assignment) in image.assignments().filter(|(_, it)| shared(it)) {
            let (due, pause) = retries.get(&id).copied().unwrap_or((io::now(), INTERVAL));
            let Ok(partition) = shard.partition(id) else { continue };
            if due > io::now() {
                continue;
            }
            let Some(error) = repair(&context.dialer, id, &partition, assignment, &image).await
            else {
                retries.remove(&id);
                continue;
            };
            let next = (io::now() + pause, LONGEST_PAUSE.min(2 * pause));
            if retries.insert(id, next).is_none() {
                tracing::warn!("a repair has failed, and will be tried again: {error}");
            }
        }
    }
}

/// Returns the last failure, if there was one.
async fn repair(
    dialer: &Dialer,
    id: PartitionId,
    partition: &Rc<Partition>,
    assignment: &Assignment,
    image: &Image,
) -> Option<Error> {
    let mut failure = None;
    for segment in partition.segments.known_damage() {
        // Repairing a compacted log can replace its other segments too.
        if !partition.segments.known_damage().iter().any(|(base, _)| *base == segment.0) {
            continue;
        }
        let caller = Caller::new(dialer.clone(), Purpose::Repair);
        let others = assignment.replicas.iter().filter(|node| **node != dialer.node);
        let sources: Vec<_> = others
            .map(|node| {
                let live = image.registration(*node).filter(|_| image.is_live(*node));
                let address = live.map(|it| it.address.as_str());
                Peer { caller: &caller, id, address, silent: Cell::new(false) }
            })
            .collect();
        match log::repair(partition, segment, &sources).await {
            Ok(()) | Err(Error::Closed) => {}
            Err(error) => {
                let all_answered = !sources.iter().any(|source| source.silent.get());
                let is_lost = all_answered && matches!(error, Error::Damaged { .. });
                partition.segments.set_irreparable(segment.0, is_lost);
                failure = Some(error);
            }
        }
    }
    failure
}

#[test]
fn a_repair_reply_keeps_its_form() {
    use serde_json::json;

    use crate::base::types::pinned;

    pinned::json::<RepairReply>(json!([{"batches": "AA=="}, "lacking", "later"]));
}
