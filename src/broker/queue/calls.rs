//! Calls from a queue to its group's coordinator, and to the leaders of other partitions.

use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use kafka_protocol::ResponseError;
use serde::{Deserialize, Serialize};

use crate::base::record::Batch;
use crate::base::types::{Error, NodeId, PartitionId, Refusal, Refused, Result};
use crate::broker::coordinator::Coordinator;
use crate::broker::group::share::{Opened, Save};
use crate::broker::group::{GroupId, Groups};
use crate::cluster::node::{Catalog, Service};
use crate::runtime::io;
use crate::storage::engine::Shard;
use crate::storage::log::awaited;
use crate::wire::protocol::queues::QueueCounts;

/// For one attempt, and for all of them, which is long enough for an election.
const ATTEMPT_TIMEOUT: Duration = Duration::from_secs(5);
const TIMEOUT: Duration = Duration::from_secs(15);
/// For all attempts of a call on which no record depends.
const ASKING_TIMEOUT: Duration = Duration::from_secs(1);
const RETRY: Duration = Duration::from_millis(20);

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct QueueId {
    pub group: GroupId,
    pub partition: PartitionId,
}

/// Append only: nodes send these by position.
#[derive(Clone, Serialize, Deserialize)]
pub enum Call {
    Open {
        queue: QueueId,
        token: u64,
        creates: bool,
    },
    Save(QueueId, Save),
    Append(PartitionId, Bytes),
    Count(QueueId),
    /// Has the leader load the queue, unless it has done so.
    Load(QueueId),
}

/// Append only: nodes send these by position.
#[derive(Serialize, Deserialize)]
pub enum Answer {
    Opened(Opened),
    /// With the number of members that share the partition.
    Saved(usize),
    Done,
    Counted(QueueCounts),
}

pub struct Calls {
    pub catalog: Catalog,
    pub groups: Arc<Coordinator<Groups>>,
}

impl Calls {
    /// Makes a call, again while its node is not found. Only an append may then take effect twice.
    pub async fn call(&self, call: &Call) -> Result<Answer> {
        self.call_with(call, async || self.answer(call.clone()).await).await
    }

    /// As [`Calls::call`], where `locally` answers if the call is for this node.
    pub async fn call_with(
        &self,
        call: &Call,
        locally: impl AsyncFn() -> Result<Answer>,
    ) -> Result<Answer> {
        let only_asks = matches!(call, Call::Count(_) | Call::Load(_));
        let deadline = io::now() + if only_asks { ASKING_TIMEOUT } else { TIMEOUT };
        loop {
            let outcome = match self.node_for(call) {
                None => Err(Error::not_leader()),
                // A slow drive is no reason to give up, but a cut-off node may never answer.
                Some(_) if self.catalog.cluster().is_none() => locally().await,
                Some(node) if node == self.catalog.id => {
                    let answer = io::timeout_at(io::now() + ATTEMPT_TIMEOUT, locally()).await;
                    answer.unwrap_or_else(|| Err(Error::not_leader()))
                }
                Some(node) => Box::pin(self.relay(node, call)).await,
            };
            match outcome {
                Err(error) if error.is_transient() && io::now() < deadline => {
                    io::sleep(RETRY).await
                }
                outcome => return outcome,
            }
        }
    }

    fn node_for(&self, call: &Call) -> Option<NodeId> {
        self.catalog.leader_of(match call {
            Call::Open { queue, .. } | Call::Save(queue, _) => {
                self.groups.partition_for(&queue.group)?
            }
            Call::Append(partition, _) => *partition,
            Call::Count(queue) | Call::Load(queue) => queue.partition,
        })
    }

    async fn relay(&self, node: NodeId, call: &Call) -> Result<Answer> {
        let cluster = self.catalog.cluster().ok_or_else(Error::not_leader)?;
        let request = postcard::to_allocvec(call).expect("a call is plain data");
        let answer = async {
            let answer = cluster.relay((node, Service::Queues), &request, ATTEMPT_TIMEOUT).await;
            postcard::from_bytes::<Result<Answer, Refused>>(&answer.ok()?).ok()
        };
        let replaced = async {
            let _ = cluster.views().wait_for(|view| !view.image.is_live(node)).await;
            None
        };
        Ok(futures_lite::future::or(answer, replaced).await.ok_or_else(Error::not_leader)??)
    }

    /// Answers a call for this node, other than one that needs a running queue.
    pub async fn answer(&self, call: Call) -> Result<Answer> {
        let (Call::Open { queue, .. } | Call::Save(queue, _)) = &call else {
            let Call::Append(partition, batch) = call else { return Err(unexpected()) };
            return Box::pin(self.append(partition, batch)).await;
        };
        let group = queue.group.clone();
        let answer = self.groups.call(&group, move |groups, context| match call {
            Call::Open { queue, token, creates } => groups
                .open_queue(&queue.group, (queue.partition, token), creates, context)
                .map(Answer::Opened),
            Call::Save(queue, save) => {
                groups.save_queue(&queue.group, queue.partition, save, context).map(Answer::Saved)
            }
            Call::Append(..) | Call::Count(_) | Call::Load(_) => {
                unreachable!("they are not for the coordinator")
            }
        });
        let answer = answer.await.map_err(|cause| Refusal::NotLeader.because(cause.to_string()))?;
        Ok(answer.map_err(refusal)?)
    }

    async fn append(&self, id: PartitionId, mut batch: Bytes) -> Result<Answer> {
        let batch = Batch::split_from(&mut batch).map_err(Error::invalid_records)?;
        let append = async move |shard: Rc<Shard>| {
            let (done, appended) = awaited();
            shard.partition(id)?.append(batch, done);
            appended.await.map(|_| Answer::Done)
        };
        let node = &self.catalog.node;
        let owner = node.routes.load().placement(id)?.shard;
        node.mailbox(owner).call(append).await
    }
}

fn refusal(of_coordinator: ResponseError) -> Refused {
    match of_coordinator {
        ResponseError::FencedStateEpoch => {
            Refusal::OldEpoch.because("the group's offsets were reset, or have another leader")
        }
        ResponseError::PolicyViolation => Refusal::Invalid.because(
            "the groups' memory is used up; delete unused groups, or raise \
             corelog.groups.max.bytes",
        ),
        _ => Refusal::UnknownTopic
            .because("the share group does not exist, or has no offset there; list the groups"),
    }
}

pub fn unexpected() -> Error {
    Refusal::Invalid.because("a node gave an answer to another call; report this as a bug").into()
}
