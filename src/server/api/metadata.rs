//! Metadata: where the broker is, and which topics it has. Asking for a topic can create it.

use std::collections::HashSet;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::metadata_response::{
    MetadataResponseBroker, MetadataResponsePartition, MetadataResponseTopic,
};
use kafka_protocol::messages::{BrokerId, MetadataRequest, MetadataResponse, TopicName};
use kafka_protocol::protocol::StrBytes;

use super::target::LEADER_EPOCH;
use crate::coordinator::is_internal;
use crate::metadata::{NewTopic, TopicSettings};
use crate::server::broker::Core;
use crate::server::connection::Connection;
use crate::shard::{Route, Routes};
use crate::types::{Error, TopicId, check_topic_name};

/// Every operation that Kafka has on a topic and on a cluster, as bits. Nothing is forbidden.
pub const TOPIC_OPERATIONS: i32 = 0b1101_1111_1000;
pub const CLUSTER_OPERATIONS: i32 = 0b1_1111_1010_0000;

pub async fn metadata(
    connection: &Connection,
    request: MetadataRequest,
    version: i16,
) -> MetadataResponse {
    let (core, broker) = (&connection.core, &connection.core.broker);
    let node = BrokerId(broker.settings.node_id);
    // Version 0 cannot say null, so there an empty list means all.
    let mut wanted = request.topics.filter(|topics| version > 0 || !topics.is_empty());
    if let Some(wanted) = &mut wanted {
        let mut seen = HashSet::new();
        wanted.retain(|topic| seen.insert((topic.name.clone(), topic.topic_id)));
        if request.allow_auto_topic_creation && broker.settings.auto_create_topics {
            create_missing(core, wanted).await;
        }
    }
    let routes = core.node().routes.load();
    let mut topics: Vec<_> = match wanted {
        None => routes.sorted().into_iter().map(|route| describe(core, route)).collect(),
        Some(wanted) => {
            wanted.into_iter().map(|topic| look_up(core, &routes, topic, version)).collect()
        }
    };
    if request.include_topic_authorized_operations {
        topics.iter_mut().for_each(|topic| topic.topic_authorized_operations = TOPIC_OPERATIONS);
    }
    let address = MetadataResponseBroker::default()
        .with_node_id(node)
        .with_host(StrBytes::from_string(connection.advertised.host.clone()))
        .with_port(connection.advertised.port.into());
    let mut response = MetadataResponse::default()
        .with_brokers(vec![address])
        .with_cluster_id(Some(StrBytes::from_string(broker.cluster_id.clone())))
        .with_controller_id(node)
        .with_topics(topics);
    if request.include_cluster_authorized_operations {
        response.cluster_authorized_operations = CLUSTER_OPERATIONS;
    }
    response
}

async fn create_missing(core: &Core, wanted: &[MetadataRequestTopic]) {
    if wanted.iter().filter_map(|topic| topic.name.as_ref()).any(|name| is_internal(name))
        && let Err(cause) = core.broker.groups.open().await
    {
        return core.warn(format_args!("{cause}"));
    }
    let routes = core.node().routes.load_full();
    let names = wanted
        .iter()
        .filter(|topic| topic.topic_id.is_nil())
        .filter_map(|topic| topic.name.as_ref());
    let missing =
        names.filter(|name| routes.by_name(name).is_none() && check_topic_name(name).is_ok());
    let partitions = core.broker.settings.num_partitions;
    let request = |name: &TopicName| NewTopic {
        name: name.to_string(),
        partitions,
        settings: TopicSettings::new(),
    };
    let requests: Vec<_> = missing.map(request).collect();
    drop(routes);
    if requests.is_empty() {
        return;
    }
    let outcomes = super::growth::create_topics(core, requests, false).await;
    for error in outcomes.into_iter().filter_map(Result::err) {
        if !matches!(error, Error::TopicExists(_)) {
            core.warn(format_args!("a topic was not created: {error}"));
        }
    }
}

fn look_up(
    core: &Core,
    routes: &Routes,
    topic: MetadataRequestTopic,
    version: i16,
) -> MetadataResponseTopic {
    let found = match &topic.name {
        Some(name) if topic.topic_id.is_nil() => {
            routes.by_name(name).ok_or(match check_topic_name(name) {
                Ok(()) => ResponseError::UnknownTopicOrPartition,
                Err(_) => ResponseError::InvalidTopicException,
            })
        }
        // Versions 10 and 11 have the field, but may not use it.
        _ if version < 12 => Err(ResponseError::InvalidRequest),
        _ => routes.by_id(TopicId(topic.topic_id)).ok_or(ResponseError::UnknownTopicId),
    };
    found.map(|route| describe(core, route)).unwrap_or_else(|error| {
        let name = topic.name.or_else(|| (version < 12).then(TopicName::default));
        MetadataResponseTopic::default()
            .with_error_code(error.code())
            .with_name(name)
            .with_topic_id(topic.topic_id)
    })
}

fn describe(core: &Core, route: &Route) -> MetadataResponseTopic {
    let node = BrokerId(core.broker.settings.node_id);
    let partition = |index| {
        let partition = MetadataResponsePartition::default()
            .with_partition_index(index)
            .with_leader_epoch(LEADER_EPOCH.0)
            .with_replica_nodes(vec![node]);
        match core.node().volumes()[route.partitions[index as usize].drive].check_online() {
            Ok(()) => partition.with_leader_id(node).with_isr_nodes(vec![node]),
            Err(_) => partition
                .with_error_code(ResponseError::LeaderNotAvailable.code())
                .with_leader_id(BrokerId(-1))
                .with_offline_replicas(vec![node]),
        }
    };
    MetadataResponseTopic::default()
        .with_name(Some(TopicName(StrBytes::from_string(route.name.to_string()))))
        .with_topic_id(route.id.0)
        .with_is_internal(is_internal(&route.name))
        .with_partitions((0..route.partitions.len() as i32).map(partition).collect())
}
