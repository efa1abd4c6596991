//! DescribeClientQuotas and AlterClientQuotas.

use std::collections::{BTreeMap, BTreeSet};

use kafka_protocol::messages::alter_client_quotas_request::{EntryData as Change, OpData};
use kafka_protocol::messages::describe_client_quotas_response::{EntityData, EntryData, ValueData};
use kafka_protocol::messages::{
    AlterClientQuotasRequest, AlterClientQuotasResponse, DescribeClientQuotasRequest,
    DescribeClientQuotasResponse, alter_client_quotas_response as altered,
};

use super::{check_name, commit};
use crate::base::access::{Edit, Entity, Limit, Name, Operation, Rate, Resource};
use crate::broker::kafka::rejection::{Rejection, with_outcome};
use crate::broker::state::{Caller, Core};

const USER: &str = "user";
const CLIENT: &str = "client-id";
/// Kafka limits the rate of connections by it.
const ADDRESS: &str = "ip";

// How a filter picks names.
const EXACT: i8 = 0;
const DEFAULT: i8 = 1;
const EVERY: i8 = 2;

fn parts(Entity { user, client }: &Entity) -> impl Iterator<Item = (&'static str, &Name)> {
    [(CLIENT, client), (USER, user)]
        .into_iter()
        .filter_map(|(kind, name)| Some((kind, name.as_ref()?)))
}

fn selector(request: &DescribeClientQuotasRequest) -> Result<impl Fn(&Entity) -> bool, Rejection> {
    let mut wanted = BTreeMap::new();
    for it in &request.components {
        let name = match (it.match_type, &it._match) {
            (EXACT, Some(name)) => Some(Name::Is(name.to_string())),
            (DEFAULT, None) => Some(Name::Default),
            (EVERY, None) => None,
            _ => {
                let message = "only an exact match has a name, and it must";
                return Err(Rejection::invalid_request(message));
            }
        };
        let kind = it.entity_type.as_str();
        if ![USER, CLIENT, ADDRESS].contains(&kind) || wanted.insert(kind, name).is_some() {
            let message = "filter by user and by client-id, at most once each";
            return Err(Rejection::invalid_request(message));
        }
    }
    Ok(move |entity: &Entity| {
        let is_wanted = |(kind, name): &(_, &Name)| {
            wanted.get(kind).is_some_and(|it| it.as_ref().is_none_or(|it| it == *name))
        };
        parts(entity).filter(is_wanted).count() == wanted.len()
            && (!request.strict || parts(entity).count() == wanted.len())
    })
}

pub async fn describe(
    core: &Core,
    who: &Caller,
    request: DescribeClientQuotasRequest,
) -> DescribeClientQuotasResponse {
    let admitted =
        who.check(Operation::DescribeConfigs, Resource::Cluster).map_err(Rejection::from);
    let selects = admitted.and_then(|()| selector(&request));
    let response = with_outcome!(DescribeClientQuotasResponse::default(), selects);
    let Ok(selects) = selects else { return response.with_entries(None) };
    let (access, mut found) =
        (core.broker.catalog.latest_access().await, BTreeMap::<_, Vec<_>>::new());
    for ((entity, rate), limit) in access.quotas.iter().filter(|((entity, _), _)| selects(entity)) {
        let value = ValueData::default().with_key(rate.key().into()).with_value(limit.0);
        found.entry(entity).or_default().push(value);
    }
    let part = |(kind, name): (&'static str, &Name)| {
        EntityData::default().with_entity_type(kind.into()).with_entity_name(match name {
            Name::Is(name) => Some(name.clone().into()),
            Name::Default => None,
        })
    };
    let entry = |(entity, values)| {
        EntryData::default().with_entity(parts(entity).map(part).collect()).with_values(values)
    };
    response.with_entries(Some(found.into_iter().map(entry).collect()))
}

pub async fn alter(
    core: &Core,
    who: &Caller,
    request: AlterClientQuotasRequest,
) -> AlterClientQuotasResponse {
    let admitted = who.check(Operation::AlterConfigs, Resource::Cluster);
    let edits = request.entries.iter().map(|change| {
        admitted?;
        read(change).map(|edits| if request.validate_only { Vec::new() } else { edits })
    });
    let outcomes = commit(core, edits.collect()).await;
    let entries = request.entries.into_iter().zip(outcomes).map(|(change, outcome)| {
        let entity = change.entity.into_iter().map(|it| {
            let part = altered::EntityData::default().with_entity_type(it.entity_type);
            part.with_entity_name(it.entity_name)
        });
        with_outcome!(altered::EntryData::default(), outcome).with_entity(entity.collect())
    });
    AlterClientQuotasResponse::default().with_entries(entries.collect())
}

fn read(change: &Change) -> Result<Vec<Edit>, Rejection> {
    let (mut entity, mut seen) = (Entity::default(), BTreeSet::new());
    let unfit = || Rejection::invalid_request("a quota is for a user, a client-id, or one of each");
    for it in &change.entity {
        let name = it.entity_name.as_ref().map(|name| check_name("a name", name)).transpose()?;
        let slot = match it.entity_type.as_str() {
            USER => &mut entity.user,
            CLIENT => &mut entity.client,
            _ => return Err(unfit()),
        };
        if slot.replace(name.map_or(Name::Default, Name::Is)).is_some() {
            return Err(unfit());
        }
    }
    parts(&entity).next().ok_or_else(unfit)?;
    let edit = |OpData { key, value, remove, .. }: &OpData| {
        let Some(rate) = Rate::ALL.into_iter().find(|rate| rate.key() == key.as_str()) else {
            let known = Rate::ALL.map(Rate::key).join(", ");
            let message = format!("corelog has no quota {:?}; use {known}", key.as_str());
            return Err(Rejection::invalid_request(message));
        };
        let is_fit =
            value.is_normal() && *value > 0.0 && (rate == Rate::Request || value.fract() == 0.0);
        match (seen.insert(rate), *remove || is_fit) {
            (false, _) => Err(Rejection::repeated(key)),
            (_, false) => {
                Err(Rejection::invalid_request("a quota is above 0, and one of bytes is whole"))
            }
            _ => Ok(Edit::Quota(entity.clone(), rate, (!remove).then_some(Limit(*value)))),
        }
    };
    change.ops.iter().map(edit).collect()
}
