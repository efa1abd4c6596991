//! Metadata: where the brokers are, and who leads each partition.
//!
//! Asking for a topic can create it. As in Kafka, that response still calls the topic unknown,
//! which clients rely on to see that a deletion has worked.

use std::collections::HashSet;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::metadata_response::{
    MetadataResponseBroker, MetadataResponsePartition, MetadataResponseTopic,
};
use kafka_protocol::messages::{MetadataRequest, MetadataResponse, TopicName};
use kafka_protocol::protocol::StrBytes;

use super::cluster::describe::cluster_operations;
use super::rejection::once;
use super::topics::create::may_create;
use super::topology::{Topology, broker_ids};
use crate::base::access::{Operation, Resource};
use crate::base::types::{
    OFFSETS_TOPIC, Refusal, Refused, TRANSACTIONS_TOPIC, TopicId, TopicSettings, check_topic_name,
    is_internal,
};
use crate::broker::connection::Connection;
use crate::broker::state::{Caller, Core};
use crate::cluster::node::Replicas;
use crate::runtime::shard::{Route, Routes};
use crate::storage::metadata::NewTopic;
use crate::wire::protocol::{Endpoint, TopicRef};

const FIRST_VERSION_WITH_LISTENER_NOT_FOUND: i16 = 6;

pub async fn metadata(
    connection: &Connection,
    request: MetadataRequest,
    version: i16,
) -> MetadataResponse {
    let (core, broker) = (&connection.core, &connection.core.broker);
    let who = connection.who();
    let creates = request.allow_auto_topic_creation && broker.settings.auto_create_topics;
    // Version 0 cannot say null, so there an empty list means all.
    let wanted = request.topics.filter(|topics| version > 0 || !topics.is_empty());
    let wanted = wanted.map(|it| Vec::from_iter(once(it, |it| (it.name.clone(), it.topic_id))));
    let mut created = HashSet::new();
    if let Some(wanted) = wanted.as_ref().filter(|_| creates) {
        let is_allowed = |name: &TopicName| {
            who.sees(name) && may_create(who, name) && check_topic_name(name).is_ok()
        };
        let names =
            wanted.iter().filter(|it| it.topic_id.is_nil()).filter_map(|it| it.name.clone());
        let routes = core.node().routes.load_full();
        created.extend(names.filter(|name| routes.by_name(name).is_none() && is_allowed(name)));
        drop(routes);
        created.iter().for_each(|name| who.audit(true, Operation::Create, Resource::Topic(name)));
        create(core, &created).await;
    }
    let (routes, topology) = (core.node().routes.load(), Topology::of(connection));
    let mut topics: Vec<_> = match wanted {
        None => {
            who.visible(&routes).filter_map(|route| describe(&topology, route, version)).collect()
        }
        Some(wanted) => wanted
            .into_iter()
            .map(|topic| match topic.name.as_ref().filter(|name| created.contains(*name)) {
                Some(_) => refuse(topic, ResponseError::UnknownTopicOrPartition, version),
                None => look_up(&topology, &routes, (who, creates), topic, version),
            })
            .collect(),
    };
    if request.include_topic_authorized_operations {
        let denied = ResponseError::TopicAuthorizationFailed.code();
        for topic in topics.iter_mut().filter(|it| it.error_code != denied) {
            let name = topic.name.as_ref().map_or("", |name| name.as_str());
            topic.topic_authorized_operations = who.listed(Resource::Topic(name));
        }
    }
    let address = |Endpoint { id, host, port, rack }| {
        MetadataResponseBroker::default()
            .with_node_id(id)
            .with_host(host.into())
            .with_port(port)
            .with_rack(rack.map(Into::into))
    };
    let mut response = MetadataResponse::default()
        .with_brokers(topology.brokers().into_iter().map(address).collect())
        .with_cluster_id(broker.cluster_id().map(Into::into))
        .with_controller_id(topology.me().id)
        .with_topics(topics);
    if request.include_cluster_authorized_operations {
        response.cluster_authorized_operations = cluster_operations(who);
    }
    response
}

async fn create(core: &Core, names: &HashSet<TopicName>) {
    for name in names {
        let opened = match name.as_str() {
            OFFSETS_TOPIC => core.broker.groups.open().await,
            TRANSACTIONS_TOPIC => core.broker.transactions.coordinator.open().await,
            _ => Ok(()),
        };
        if let Err(cause) = opened {
            return core.warn(format_args!("{cause}"));
        }
    }
    let missing = names.iter().filter(|name| !is_internal(name));
    let partitions = core.broker.settings.num_partitions;
    let new = |name| NewTopic { name, partitions, settings: TopicSettings::new() };
    let requests: Vec<_> = missing.map(|it| (new(it.to_string()), Replicas::default())).collect();
    if requests.is_empty() {
        return;
    }
    let outcomes = super::topics::growth::create_topics(core, requests, false).await;
    for error in outcomes.into_iter().filter_map(Result::err) {
        if Refused::from(error.clone()).kind != Refusal::TopicExists {
            core.warn(format_args!("a topic was not created: {error}"));
        }
    }
}

fn look_up(
    topology: &Topology,
    routes: &Routes,
    (who, creates): (&Caller, bool),
    topic: MetadataRequestTopic,
    version: i16,
) -> MetadataResponseTopic {
    let found = match &topic.name {
        Some(name) if topic.topic_id.is_nil() => {
            let found = who.named(Operation::Describe, routes, name);
            found.map_err(|error| match error {
                ResponseError::TopicAuthorizationFailed => error,
                _ if creates && !may_create(who, name) => {
                    who.check(Operation::Create, Resource::Topic(name)).err().unwrap_or(error)
                }
                _ if check_topic_name(name).is_err() => ResponseError::InvalidTopicException,
                _ => error,
            })
        }
        // Versions 10 and 11 have the field, but may not use it.
        _ if version < 12 => Err(ResponseError::InvalidRequest),
        _ => who.find(Operation::Describe, routes, &TopicRef::Id(TopicId(topic.topic_id))),
    };
    let unknown = ResponseError::UnknownTopicOrPartition;
    let described = found.and_then(|route| describe(topology, route, version).ok_or(unknown));
    described.unwrap_or_else(|error| refuse(topic, error, version))
}

fn refuse(
    topic: MetadataRequestTopic,
    error: ResponseError,
    version: i16,
) -> MetadataResponseTopic {
    let name = topic.name.or_else(|| (version < 12).then(TopicName::default));
    MetadataResponseTopic::default()
        .with_error_code(error.code())
        .with_name(name)
        .with_topic_id(topic.topic_id)
}

fn describe(topology: &Topology, route: &Route, version: i16) -> Option<MetadataResponseTopic> {
    let partition = |index| {
        let placed = topology.partition(route, index);
        MetadataResponsePartition::default()
            .with_partition_index(index as i32)
            .with_error_code(placed.error_code(version >= FIRST_VERSION_WITH_LISTENER_NOT_FOUND))
            .with_leader_id(placed.leader())
            .with_leader_epoch(placed.assignment.epoch.0)
            .with_replica_nodes(broker_ids(&placed.assignment.replicas))
            .with_isr_nodes(broker_ids(&placed.assignment.in_sync))
            .with_offline_replicas(placed.offline)
    };
    let count = Some(topology.partition_count(route)).filter(|count| *count > 0)?;
    let topic = MetadataResponseTopic::default()
        .with_name(Some(TopicName(StrBytes::from_string(route.name.to_string()))))
        .with_topic_id(route.id.0)
        .with_is_internal(is_internal(&route.name));
    Some(topic.with_partitions((0..count).map(partition).collect()))
}
