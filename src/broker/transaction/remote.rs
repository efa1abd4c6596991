//! What a coordinator and a partition's leader ask of each other, on one node or between two.

use std::sync::Arc;

use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::LocalBoxFuture;
use kafka_protocol::ResponseError;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::service::TIMEOUT;
use super::{AddPartitions, Answer, Transactions};
use crate::base::record::{Marker, Serial};
use crate::base::types::{NodeId, PartitionId};
use crate::cluster::node::{Answers, Service};

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Call {
    #[serde(rename = "enlist")]
    AddPartitions(String, AddPartitions),
    Mark(Marker, Vec<PartitionId>),
}

impl Transactions {
    /// For a partition's leader: asks the id's coordinator, on any node, to verify the partitions.
    pub async fn verify(&self, id: &str, add_partitions: AddPartitions) -> Answer<Serial> {
        let unavailable = ResponseError::CoordinatorNotAvailable;
        let partition = self.coordinator.partition_for(id).ok_or(unavailable)?;
        let node = self.catalog.leader_of(partition).ok_or(unavailable)?;
        if node == self.catalog.id {
            return self.add_partitions(id, add_partitions).await;
        }
        let call = Call::AddPartitions(id.into(), add_partitions);
        let answer: Result<Serial, i16> = self.relay(node, call).await.ok_or(unavailable)?;
        answer.map_err(|code| ResponseError::try_from_code(code).unwrap_or(unavailable))
    }

    /// Has their leader write a marker to the partitions, and returns those that have committed it.
    pub(super) async fn mark_at(
        &self,
        node: NodeId,
        marker: Marker,
        partitions: Vec<PartitionId>,
    ) -> Vec<PartitionId> {
        match node == self.catalog.id {
            true => self.mark_all(marker, partitions).await,
            false => self.relay(node, Call::Mark(marker, partitions)).await.unwrap_or_default(),
        }
    }

    async fn relay<A: DeserializeOwned>(&self, node: NodeId, call: Call) -> Option<A> {
        let (cluster, call) = (self.catalog.cluster()?, serde_json::to_vec(&call).ok()?);
        let answer =
            cluster.relay((node, Service::Transactions), &call, TIMEOUT * 3 / 2).await.ok()?;
        serde_json::from_slice(&answer).ok()
    }
}

impl Answers for Transactions {
    fn answer(self: Arc<Self>, request: Bytes) -> LocalBoxFuture<'static, Bytes> {
        let answer = async move {
            match serde_json::from_slice(&request)? {
                Call::AddPartitions(id, add_partitions) => serde_json::to_vec(
                    &self.add_partitions(&id, add_partitions).await.map_err(|error| error.code()),
                ),
                Call::Mark(marker, partitions) => {
                    serde_json::to_vec(&self.mark_all(marker, partitions).await)
                }
            }
        };
        answer.map(|answer| answer.unwrap_or_default().into()).boxed_local()
    }
}

#[test]
fn calls_keep_their_forms() {
    use serde_json::json;

    use crate::base::types::pinned::{self, ID};

    let (producer, partitions) = (json!({"id": 1, "epoch": 2}), json!([{"topic": ID, "index": 0}]));
    pinned::json::<Call>(json!([
        {"enlist": ["t", {"producer": producer, "partitions": partitions, "adds": true}]},
        {"mark": [{"producer": producer, "serial": 3, "outcome": "commit"}, partitions]},
        {"mark": [{"producer": producer, "serial": 3, "outcome": "abort"}, []]},
    ]));
}
