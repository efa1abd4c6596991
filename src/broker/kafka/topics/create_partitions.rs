//! CreatePartitions. Each topic of a request grows or fails by itself.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::create_partitions_request::{
    CreatePartitionsAssignment, CreatePartitionsTopic,
};
use kafka_protocol::messages::create_partitions_response::CreatePartitionsTopicResult;
use kafka_protocol::messages::{CreatePartitionsRequest, CreatePartitionsResponse};

use crate::base::access::{Operation, Resource};
use crate::base::types::{FIXED_PARTITIONS, NodeId, TopicId, is_internal};
use crate::broker::kafka::rejection::{Rejection, distinct, with_outcome};
use crate::broker::state::{Caller, Core};

pub async fn create_partitions(
    core: &Core,
    who: &Caller,
    request: CreatePartitionsRequest,
) -> CreatePartitionsResponse {
    let mut results = Vec::new();
    for (topic, repeated) in distinct(request.topics, |topic| topic.name.clone()) {
        let outcome = match repeated {
            true => Err(Rejection::repeated(&topic.name)),
            false => grow(core, who, &topic, request.validate_only).await,
        };
        let result = CreatePartitionsTopicResult::default().with_name(topic.name);
        results.push(with_outcome!(result, outcome));
    }
    CreatePartitionsResponse::default().with_results(results)
}

async fn grow(
    core: &Core,
    who: &Caller,
    topic: &CreatePartitionsTopic,
    dry_run: bool,
) -> Result<(), Rejection> {
    who.check(Operation::Alter, Resource::Topic(&topic.name))?;
    let id = check(core, topic)?;
    let nodes =
        |it: &CreatePartitionsAssignment| it.broker_ids.iter().map(|id| NodeId(id.0)).collect();
    let chosen = topic.assignments.as_ref().map(|all| all.iter().map(nodes).collect());
    let grown = super::growth::add_partitions(core, id, topic.count as u32, chosen, dry_run).await;
    grown.map_err(|error| Rejection::of(core, &error))
}

fn check(core: &Core, topic: &CreatePartitionsTopic) -> Result<TopicId, Rejection> {
    let name = topic.name.as_str();
    let routes = core.node().routes.load();
    let route = routes.by_name(name).ok_or_else(|| Rejection::unknown_topic(name))?;
    if is_internal(name) {
        return Err(Rejection::internal_topic(name, "given more partitions"));
    }
    let settings = &core.broker.settings;
    let is_served = settings.redis_listen.is_some() && settings.redis_topic == name;
    if route.config.fixed_partitions || is_served {
        let message = format!(
            "topic {name:?} has {FIXED_PARTITIONS} or serves the Redis port, so its keys would be \
             looked for in other partitions; copy it to a larger topic instead"
        );
        return Err(Rejection::new(ResponseError::InvalidPartitions, message));
    }
    let (present, wanted) = (route.partitions.len(), topic.count);
    let added = usize::try_from(wanted).unwrap_or(0).saturating_sub(present);
    if added == 0 {
        let message = format!(
            "topic {name:?} has {present} partitions, and {wanted} is not more; give a higher total"
        );
        return Err(Rejection::new(ResponseError::InvalidPartitions, message));
    }
    if topic.assignments.as_ref().is_some_and(|assignments| assignments.len() != added) {
        let message = format!("assign each of the {added} new partitions, and no others");
        return Err(Rejection::new(ResponseError::InvalidReplicaAssignment, message));
    }
    Ok(route.id)
}
