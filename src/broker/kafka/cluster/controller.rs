//! Changes to single partitions, which go to the controller together and fail one by one.

use kafka_protocol::ResponseError;

use crate::base::types::{PartitionId, Refused};
use crate::broker::kafka::codes::refusal_code;
use crate::broker::kafka::rejection::{Rejection, merge};
use crate::broker::kafka::target;
use crate::broker::state::Core;
use crate::cluster::controller::Request;

pub fn find(core: &Core, topic: &str, index: i32) -> Result<PartitionId, Rejection> {
    let routes = core.node().routes.load();
    // The name is not quoted, as it would be again for each partition.
    let unknown = |what| Rejection::new(ResponseError::UnknownTopicOrPartition, what);
    let route = routes.by_name(topic).ok_or_else(|| unknown("no such topic; check its name"))?;
    let located = target::locate(route, index).map(|(id, _)| id);
    located.map_err(|_| unknown("no such partition; check its number"))
}

/// Returns an outcome for each change.
pub async fn submit<T: Clone>(
    core: &Core,
    changes: Vec<Result<T, Rejection>>,
    request: impl FnOnce(Vec<T>) -> Request,
) -> Vec<Result<(), Rejection>> {
    let valid: Vec<_> = changes.iter().flatten().cloned().collect();
    let count = valid.len();
    if count == 0 {
        return merge(changes, Vec::new());
    }
    let rejection = |refused: Refused| Rejection::new(refusal_code(refused.kind), refused.message);
    let outcomes = match core.broker.catalog.request_each(request(valid), count).await {
        Ok(outcomes) => outcomes.into_iter().map(|it| it.map_err(rejection)).collect(),
        Err(error) => vec![Err(Rejection::of(core, &error)); count],
    };
    merge(changes, outcomes)
}
