//! DeleteTopics, by name or by id. All that may go are deleted in one durable step.

use std::collections::HashSet;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::delete_topics_request::DeleteTopicState;
use kafka_protocol::messages::delete_topics_response::DeletableTopicResult;
use kafka_protocol::messages::{DeleteTopicsRequest, DeleteTopicsResponse, TopicName};

use crate::base::access::{Operation, Resource};
use crate::base::types::{TopicId, is_internal};
use crate::broker::kafka::rejection::{Rejection, distinct, with_outcome};
use crate::broker::state::{Caller, Core};
use crate::cluster::controller::Request;
use crate::runtime::shard::Routes;
use crate::wire::protocol::TopicRef;

const FIRST_VERSION_WITH_DISABLED_CODE: i16 = 3;

pub async fn delete_topics(
    core: &Core,
    who: &Caller,
    request: DeleteTopicsRequest,
    version: i16,
) -> DeleteTopicsResponse {
    let by_name = |name| DeleteTopicState::default().with_name(Some(name));
    let named = request.topic_names.into_iter().map(by_name).chain(request.topics).collect();
    let mut topics = distinct(named, |topic| (topic.name.clone(), topic.topic_id));

    core.broker.catalog.is_current().await;
    let routes = core.node().routes.load_full();
    let mut seen = HashSet::new();
    let check = |(topic, repeated): &mut (DeleteTopicState, bool)| {
        check_enabled(core, version)?;
        admit(who, &routes, topic)?;
        let id = resolve(&routes, topic, *repeated)?;
        match seen.insert(id) {
            true => Ok(id),
            false => Err(Rejection::repeated(&label(topic))),
        }
    };
    let outcomes: Vec<_> = topics.iter_mut().map(check).collect();
    drop(routes);

    let deletable: Vec<_> = outcomes.iter().flatten().copied().collect();
    let deleted = match deletable.is_empty() {
        true => Ok(()),
        false => core.broker.catalog.request(Request::DeleteTopics(deletable)).await.map(drop),
    };
    let deleted = deleted.map_err(|error| Rejection::of(core, &error));
    let results = topics.into_iter().zip(outcomes).map(|((topic, _), outcome)| {
        let result = DeletableTopicResult::default().with_name(topic.name);
        with_outcome!(result.with_topic_id(topic.topic_id), outcome.and_then(|_| deleted.clone()))
    });
    DeleteTopicsResponse::default().with_responses(results.collect())
}

/// Only a caller who may describe a topic learns its name, or that it does not exist.
fn admit(who: &Caller, routes: &Routes, topic: &mut DeleteTopicState) -> Result<(), ResponseError> {
    let named = topic.name.as_ref().map(|name| TopicRef::Name(name.0.clone()));
    let topic_ref = named.unwrap_or(TopicRef::Id(TopicId(topic.topic_id)));
    match who.find(Operation::Describe, routes, &topic_ref) {
        Ok(route) => who
            .check(Operation::Delete, Resource::Topic(&route.name))
            .inspect_err(|_| topic.name = Some(TopicName(route.name.to_string().into()))),
        Err(error @ ResponseError::TopicAuthorizationFailed) => Err(error),
        Err(_) => Ok(()),
    }
}

fn check_enabled(core: &Core, version: i16) -> Result<(), Rejection> {
    core.broker.check_writable().map_err(|error| Rejection::of(core, &error))?;
    let message = "delete.topic.enable is false; set it to true, and restart the broker";
    match (core.broker.settings.delete_topics, version) {
        (true, _) => Ok(()),
        (false, ..FIRST_VERSION_WITH_DISABLED_CODE) => Err(Rejection::invalid_request(message)),
        (false, _) => Err(Rejection::new(ResponseError::TopicDeletionDisabled, message)),
    }
}

/// Finds the topic, and fills in whichever of its name and its id the request left out.
fn resolve(
    routes: &Routes,
    topic: &mut DeleteTopicState,
    repeated: bool,
) -> Result<TopicId, Rejection> {
    let route = match (&topic.name, topic.topic_id.is_nil()) {
        (None, true) | (Some(_), false) => {
            return Err(Rejection::invalid_request("give a topic's name or its id, and not both"));
        }
        _ if repeated => return Err(Rejection::repeated(&label(topic))),
        (Some(name), true) => routes.by_name(name).ok_or_else(|| Rejection::unknown_topic(name))?,
        (None, false) => routes.by_id(TopicId(topic.topic_id)).ok_or_else(|| {
            let message = format!("no topic has the id {}; check it", topic.topic_id);
            Rejection::new(ResponseError::UnknownTopicId, message)
        })?,
    };
    topic.name = Some(TopicName(route.name.to_string().into()));
    topic.topic_id = route.id.0;
    match is_internal(&route.name) {
        true => Err(Rejection::internal_topic(&route.name, "deleted")),
        false => Ok(route.id),
    }
}

fn label(topic: &DeleteTopicState) -> String {
    topic.name.as_ref().map_or_else(|| topic.topic_id.to_string(), |name| name.to_string())
}
