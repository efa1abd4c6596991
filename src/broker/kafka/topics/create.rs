//! CreateTopics. Each topic of a request succeeds or fails by itself.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::create_topics_request::CreatableTopic;
use kafka_protocol::messages::create_topics_response::{
    CreatableTopicConfigs, CreatableTopicResult,
};
use kafka_protocol::messages::{CreateTopicsRequest, CreateTopicsResponse};
use kafka_protocol::protocol::StrBytes;

use crate::base::access::{Operation, Resource};
use crate::base::types::{
    NodeId, TOPIC_SETTINGS, TopicId, TopicSetting, TopicSettings, is_internal,
};
use crate::broker::kafka::configs::Layers;
use crate::broker::kafka::rejection::{Rejection, distinct, with_outcome};
use crate::broker::state::{Caller, Core};
use crate::cluster::node::Replicas;
use crate::settings::Settings;
use crate::storage::metadata::NewTopic;

/// Stands for the broker's default in a count of partitions or of replicas.
const DEFAULT: i32 = -1;

pub async fn create_topics(
    core: &Core,
    who: &Caller,
    request: CreateTopicsRequest,
) -> CreateTopicsResponse {
    let settings = &core.broker.settings;
    let topics = distinct(request.topics, |topic| topic.name.clone());
    let read_once = |(topic, repeated): &(CreatableTopic, bool)| match repeated {
        true => Err(Rejection::repeated(&topic.name)),
        false if !may_create(who, &topic.name) => {
            let denial = who.demand(Operation::Create, Resource::Topic(&topic.name)).err();
            Err(Rejection::new(ResponseError::TopicAuthorizationFailed, denial.unwrap_or_default()))
        }
        false => {
            who.audit(true, Operation::Create, Resource::Topic(&topic.name));
            read(topic, settings)
        }
    };
    let requests: Vec<_> = topics.iter().map(read_once).collect();

    let valid = requests.iter().flatten().cloned().collect();
    let mut created =
        super::growth::create_topics(core, valid, request.validate_only).await.into_iter();

    let layers = Layers::of(core.node());
    let result = |(topic, read): (&CreatableTopic, Result<(NewTopic, Replicas), Rejection>)| {
        let result = CreatableTopicResult::default().with_name(topic.name.clone());
        let outcome = read.and_then(|new| {
            let id = created.next().expect("each request has an outcome");
            Ok((id.map_err(|error| Rejection::of(core, &error))?, new))
        });
        let result = with_outcome!(result, outcome);
        let Ok((id, (new, replicas))) = outcome else { return result };
        let result = if request.validate_only { result } else { result.with_topic_id(id.0) };
        if !who.may(Operation::DescribeConfigs, Resource::Topic(&topic.name)) {
            let denied = ResponseError::TopicAuthorizationFailed.code();
            return result.with_topic_config_error_code(denied);
        }
        describe(result, &new, replica_count(core, id, &replicas), &layers)
    };
    let topics = topics.iter().map(|(topic, _)| topic);
    CreateTopicsResponse::default().with_topics(topics.zip(requests).map(result).collect())
}

pub fn may_create(who: &Caller, name: &str) -> bool {
    [Resource::Cluster, Resource::Topic(name)].into_iter().any(|it| who.may(Operation::Create, it))
}

fn read(topic: &CreatableTopic, settings: &Settings) -> Result<(NewTopic, Replicas), Rejection> {
    if is_internal(&topic.name) {
        let message = "the broker creates this topic on first use; see the offsets.topic.* and \
             transaction.state.log.* settings";
        return Err(Rejection::invalid_request(message));
    }
    let replicas = i32::from(topic.replication_factor);
    let (mut chosen, count) = (None, u16::try_from(replicas).ok());
    let partitions = match (topic.num_partitions, replicas) {
        (DEFAULT, DEFAULT) if !topic.assignments.is_empty() => {
            chosen.insert(assignments(topic)?).len() as u32
        }
        _ if !topic.assignments.is_empty() => {
            let message = "with an assignment, give -1 for the partitions and for the replicas";
            return Err(Rejection::invalid_request(message));
        }
        (DEFAULT, DEFAULT | 1..) => settings.num_partitions,
        (count @ 1.., DEFAULT | 1..) => count as u32,
        (count, DEFAULT | 1..) => {
            let message = format!("a topic cannot have {count} partitions; give at least 1");
            return Err(Rejection::new(ResponseError::InvalidPartitions, message));
        }
        _ => {
            let message = format!("a topic cannot have {replicas} replicas; give at least 1");
            return Err(Rejection::new(ResponseError::InvalidReplicationFactor, message));
        }
    };
    let mut settings = TopicSettings::new();
    for config in &topic.configs {
        let Some(value) = &config.value else {
            let message = format!("{:?} has no value; give one", &*config.name);
            return Err(Rejection::new(ResponseError::InvalidConfig, message));
        };
        settings.insert(config.name.to_string(), value.to_string());
    }
    let new = NewTopic { name: topic.name.to_string(), partitions, settings };
    Ok((new, Replicas { count, chosen }))
}

/// Each partition's replicas, in the order of the partitions.
fn assignments(topic: &CreatableTopic) -> Result<Vec<Vec<NodeId>>, Rejection> {
    let mut sorted: Vec<_> = topic.assignments.iter().collect();
    sorted.sort_by_key(|it| it.partition_index);
    if !sorted.iter().map(|it| it.partition_index).eq(0..sorted.len() as i32) {
        let message = "assign partitions from 0 up, each once";
        return Err(Rejection::new(ResponseError::InvalidReplicaAssignment, message));
    }
    Ok(sorted.iter().map(|it| it.broker_ids.iter().map(|id| NodeId(id.0)).collect()).collect())
}

fn replica_count(core: &Core, id: TopicId, asked: &Replicas) -> i16 {
    let image = core.broker.catalog.image();
    let created = image.topics.get(&id).map(|topic| topic.partitions[0].replicas.len());
    let asked = asked.count.or(core.broker.settings.cluster.replicas).map(usize::from);
    created.or(asked).unwrap_or(image.usual_replicas()) as i16
}

fn describe(
    result: CreatableTopicResult,
    topic: &NewTopic,
    replicas: i16,
    layers: &Layers,
) -> CreatableTopicResult {
    let config = |setting: &TopicSetting| {
        let strongest = layers.values(setting, Some(&topic.settings))[0];
        CreatableTopicConfigs::default()
            .with_name(StrBytes::from_static_str(setting.key))
            .with_value(Some(strongest.value.to_owned().into()))
            .with_config_source(strongest.source as i8)
    };
    result
        .with_num_partitions(topic.partitions as i32)
        .with_replication_factor(replicas)
        .with_configs(Some(TOPIC_SETTINGS.iter().map(config).collect()))
}
