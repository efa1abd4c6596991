//! The things that have settings, and ListConfigResources, which names them.

use std::sync::Arc;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::list_config_resources_response::ConfigResource;
use kafka_protocol::messages::{ListConfigResourcesRequest, ListConfigResourcesResponse};

use crate::base::access::{self, Operation};
use crate::base::types::{Scope, check_topic_name};
use crate::broker::kafka::rejection::Rejection;
use crate::broker::state::{Caller, Core};
use crate::runtime::shard::Route;

const TOPIC: i8 = 2;
const BROKER: i8 = 4;
const GROUP: i8 = 32;
/// Loggers and client metrics. Kafka has settings for these too.
const WITHOUT_SETTINGS: [i8; 2] = [8, 16];

pub enum Configurable {
    Topic(Arc<Route>),
    Broker(Scope),
    /// It need not exist.
    Group(String),
}

impl Configurable {
    pub fn admit(
        who: &Caller,
        operation: Operation,
        kind: i8,
        name: &str,
    ) -> Result<(), Rejection> {
        let resource = match kind {
            TOPIC => access::Resource::Topic(name),
            GROUP => access::Resource::Group(name),
            _ => access::Resource::Cluster,
        };
        Ok(who.check(operation, resource)?)
    }

    pub fn find(core: &Core, kind: i8, name: &str) -> Result<Configurable, Rejection> {
        let node = core.broker.settings.node_id;
        match kind {
            TOPIC => {
                check_topic_name(name).map_err(|error| Rejection::of(core, &error))?;
                let route = core.node().routes.load().by_name(name).cloned();
                route.map(Configurable::Topic).ok_or_else(|| Rejection::unknown_topic(name))
            }
            GROUP if (1..=access::MAX_NAME_BYTES).contains(&name.len()) => {
                Ok(Configurable::Group(name.into()))
            }
            GROUP => Err(Rejection::invalid_request(format!(
                "a group with settings needs an id of 1 to {} bytes",
                access::MAX_NAME_BYTES
            ))),
            BROKER if name.is_empty() => Ok(Configurable::Broker(Scope::Cluster)),
            BROKER if name.parse() == Ok(node) => Ok(Configurable::Broker(Scope::Broker)),
            BROKER => Err(Rejection::invalid_request(format!(
                "this is broker {node}, not {name:?}; give {node}, or no name for every broker"
            ))),
            _ => Err(Rejection::invalid_request(format!(
                "resources of type {kind} have no settings in corelog; name a topic, a group or a \
                 broker"
            ))),
        }
    }
}

pub fn list_config_resources(
    core: &Core,
    who: &Caller,
    request: ListConfigResourcesRequest,
    version: i16,
) -> ListConfigResourcesResponse {
    let (response, kinds) = (ListConfigResourcesResponse::default(), &request.resource_types);
    if let Err(error) = who.check(Operation::DescribeConfigs, access::Resource::Cluster) {
        return response.with_error_code(error.code());
    }
    if !kinds
        .iter()
        .all(|kind| [TOPIC, BROKER, GROUP].contains(kind) || WITHOUT_SETTINGS.contains(kind))
    {
        return response.with_error_code(ResponseError::UnsupportedVersion.code());
    }
    // Version 0 lists only client metrics.
    let wanted = |kind| version > 0 && (kinds.is_empty() || kinds.contains(&kind));
    let resource = |kind, name: String| {
        ConfigResource::default().with_resource_type(kind).with_resource_name(name.into())
    };
    let mut resources = Vec::new();
    if wanted(BROKER) {
        resources.push(resource(BROKER, core.broker.settings.node_id.to_string()));
    }
    if wanted(TOPIC) {
        let routes = core.node().routes.load();
        resources.extend(routes.sorted().iter().map(|it| resource(TOPIC, it.name.to_string())));
    }
    if wanted(GROUP) {
        let routes = core.node().routes.load();
        resources.extend(routes.access.groups.keys().map(|id| resource(GROUP, id.clone())));
    }
    response.with_config_resources(resources)
}
