//! StreamsGroupHeartbeat: joining, staying in and leaving a Streams group. It also creates the
//! application's internal topics.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::streams_group_heartbeat_request as asked;
use kafka_protocol::messages::streams_group_heartbeat_response::{
    self as told, EndpointToPartitions,
};
use kafka_protocol::messages::{
    StreamsGroupHeartbeatRequest as Request, StreamsGroupHeartbeatResponse as Response, TopicName,
};

use super::consumer_heartbeat::{check_member, interval_ms};
use super::{allowed, log_limit, owned};
use crate::base::access::{Operation, Resource};
use crate::base::types::{Refusal, Refused};
use crate::broker::connection::Connection;
use crate::broker::group::consumer::{Epoch, GroupError, Heartbeat};
use crate::broker::group::streams::{
    Assignment, Beat, Endpoints, InternalTopic, Outcome, Subtopology, TaskLists, Topology,
};
use crate::broker::kafka::rejection::{Rejection, with_outcome};
use crate::broker::kafka::topics::{create::may_create, growth};
use crate::cluster::controller::WITH_STREAMS;
use crate::cluster::node::Replicas;
use crate::storage::metadata::NewTopic;

/// Kafka's defaults. They matter only for warm-up tasks, which are never assigned.
const TASK_OFFSET_INTERVAL_MS: i32 = 60_000;
const ACCEPTABLE_RECOVERY_LAG: i64 = 10_000;
/// How many times the size of its topics' names a subtopology's copartition groups may take.
const MAX_COPIES: usize = 64;

pub async fn streams_heartbeat(
    connection: &Connection,
    request: Request,
    client_id: &str,
) -> Response {
    let answer = answer(connection, &request, client_id).await;
    log_limit(&connection.core, &request.group_id, answer.as_ref().err().map(|it| it.error));
    let refusal = with_outcome!(Response::default(), answer);
    answer.unwrap_or(refusal)
}

async fn answer(
    connection: &Connection,
    request: &Request,
    client_id: &str,
) -> Result<Response, Rejection> {
    let (core, who) = (&connection.core, connection.who());
    let refuse = |refusal: GroupError| Rejection::new(refusal.code(), refusal.to_string());
    let group = allowed(core, who, Operation::Read, &request.group_id)?;
    let mut beat = parse(request).map_err(refuse)?;
    for name in beat.topology.iter().flat_map(|topology| topology.topics()) {
        who.check(Operation::Describe, Resource::Topic(name))?;
    }
    let known = core.broker.catalog.image().check_version(WITH_STREAMS, "Streams groups");
    known.map_err(|it| Rejection::new(ResponseError::CoordinatorNotAvailable, it.message))?;
    (beat.common.client_id, beat.common.client_host) = (client_id.into(), connection.client_host());

    let called =
        group.call(move |groups, id, context| Ok(groups.streams_heartbeat(id, beat, context)));
    let outcome = called.await.map_err(Rejection::bare)?;
    let Outcome { epoch, mut statuses, assignment, endpoints, missing } =
        outcome.map_err(refuse)?;
    if let Err(problem) = create(connection, missing).await {
        core.warn(format_args!("an internal topic of a Streams group was not created: {problem}"));
        statuses[0].1 += &format!("; {problem}");
    }
    let status = |(code, detail): (_, String)| {
        told::Status::default().with_status_code(code as i8).with_status_detail(detail.into())
    };
    let mut response = Response::default()
        .with_member_id(request.member_id.clone())
        .with_member_epoch(epoch.0)
        .with_status(Some(statuses.into_iter().map(status).collect()));
    if epoch < Epoch::JOIN {
        return Ok(response);
    }
    if let Some(Assignment { active, standby }) = assignment {
        (response.active_tasks, response.standby_tasks) =
            (Some(task_ids(active)), Some(task_ids(standby)));
        response.warmup_tasks = Some(Vec::new());
    }
    if endpoints.epoch != request.endpoint_information_epoch {
        response.partitions_by_user_endpoint = Some(hosts(&endpoints));
    }
    let routes = core.node().routes.load();
    let settings =
        core.broker.settings.groups.with_own(routes.access.groups.get(request.group_id.as_str()));
    let (interval, session) =
        (settings.streams_heartbeat_interval, settings.streams_session_timeout);
    Ok(response
        .with_endpoint_information_epoch(endpoints.epoch)
        .with_heartbeat_interval_ms(interval_ms(epoch, interval, session))
        .with_task_offset_interval_ms(TASK_OFFSET_INTERVAL_MS)
        .with_acceptable_recovery_lag(ACCEPTABLE_RECOVERY_LAG))
}

async fn create(
    connection: &Connection,
    missing: BTreeMap<String, InternalTopic>,
) -> Result<(), String> {
    let who = connection.who();
    for name in missing.keys() {
        match may_create(who, name) {
            true => who.audit(true, Operation::Create, Resource::Topic(name)),
            false => who.demand(Operation::Create, Resource::Topic(name))?,
        }
    }
    let request = |(name, InternalTopic { partitions, replicas, settings })| {
        let count = Some(replicas).filter(|count| *count > 0);
        (NewTopic { name, partitions, settings }, Replicas { count, chosen: None })
    };
    if missing.is_empty() {
        return Ok(());
    }
    let created =
        growth::create_topics(&connection.core, missing.into_iter().map(request).collect(), false)
            .await;
    let mut refusals = created.into_iter().filter_map(Result::err).map(Refused::from);
    refusals.find(|it| it.kind != Refusal::TopicExists).map_or(Ok(()), |it| Err(it.message.into()))
}

fn parse(request: &Request) -> Result<Beat, GroupError> {
    check(request).map_err(GroupError::InvalidRequest)?;
    let topology = request.topology.as_ref().map(|topology| {
        let parts = topology.subtopologies.iter().map(subtopology).collect::<Result<_, _>>()?;
        Topology::new(topology.epoch, parts).map(Arc::new).map_err(GroupError::InvalidTopology)
    });
    let lists = |tasks: &Vec<asked::TaskIds>| {
        tasks.iter().map(|it| (it.subtopology_id.to_string(), it.partitions.clone())).collect()
    };
    let offsets = |offsets: &Vec<asked::TaskOffset>| {
        offsets
            .iter()
            .map(|it| ((it.subtopology_id.to_string(), it.partition), it.offset))
            .collect()
    };
    let tasks = request.active_tasks.as_ref().zip(request.standby_tasks.as_ref());
    Ok(Beat {
        common: Heartbeat {
            member_id: request.member_id.to_string(),
            epoch: Epoch(request.member_epoch),
            instance_id: owned(&request.instance_id),
            rack_id: owned(&request.rack_id),
            rebalance_timeout_ms: request.rebalance_timeout_ms.try_into().ok(),
            ..Heartbeat::default()
        },
        topology: topology.transpose()?,
        owned: tasks
            .map(|(active, standby)| Assignment { active: lists(active), standby: lists(standby) }),
        process_id: owned(&request.process_id),
        endpoint: request.user_endpoint.as_ref().map(|it| (it.host.to_string(), it.port)),
        tags: request.client_tags.as_deref().map(pairs),
        offsets: [&request.task_offsets, &request.task_end_offsets]
            .map(|it| it.as_ref().map(offsets)),
        shuts_down: request.shutdown_application,
    })
}

fn check(request: &Request) -> Result<(), &'static str> {
    let Request { group_id, member_id, instance_id, rack_id, .. } = request;
    let ids = [Some(&group_id.0), Some(member_id), instance_id.as_ref(), rack_id.as_ref()];
    let epoch = Epoch(request.member_epoch);
    check_member(ids, epoch, instance_id.is_some(), request.rebalance_timeout_ms)?;
    let lists = [&request.active_tasks, &request.standby_tasks, &request.warmup_tasks];
    if epoch == Epoch::JOIN && !lists.iter().all(|it| it.as_ref().is_some_and(Vec::is_empty)) {
        Err("a member that joins must give three empty lists of tasks")
    } else if lists.iter().any(|it| it.is_some() != lists[0].is_some()) {
        Err("a member must give all three lists of tasks, or none")
    } else if (epoch == Epoch::JOIN) != request.topology.is_some() {
        Err("a member must give its topology when it joins, and only then")
    } else {
        Ok(())
    }
}

fn subtopology(part: &asked::Subtopology) -> Result<Subtopology, GroupError> {
    if !part.source_topic_regex.is_empty() {
        let problem = "a Streams group cannot read topics by a pattern; use group.protocol=classic";
        return Err(GroupError::InvalidRequest(problem));
    }
    let names = |names: &[TopicName]| names.iter().map(|name| name.to_string()).collect();
    let internal = |topics: &[asked::TopicInfo]| {
        let topic = |it: &asked::TopicInfo| InternalTopic {
            partitions: it.partitions.max(0) as u32,
            replicas: it.replication_factor.max(0) as u16,
            settings: pairs(&it.topic_configs),
        };
        topics.iter().map(|it| (it.name.to_string(), topic(it))).collect()
    };
    let copartitioned = |group: &asked::CopartitionGroup| {
        let sources = group.source_topics.iter().map(|at| part.source_topics.get(*at as usize));
        let shuffled = group.repartition_source_topics.iter();
        let shuffled =
            shuffled.map(|at| Some(&part.repartition_source_topics.get(*at as usize)?.name));
        let names = BTreeSet::from_iter(sources.chain(shuffled));
        names.into_iter().map(|name| Some(name?.to_string())).collect()
    };
    let unknown =
        || GroupError::InvalidTopology("it copartitions a topic that it does not read".into());
    // A topic may be in several groups, and each gets a copy of its name.
    let listed = part.copartition_groups.iter();
    let listed = listed.map(|it| it.source_topics.len() + it.repartition_source_topics.len());
    let names_of = part.repartition_source_topics.iter().map(|it| &it.name);
    let lengths = Vec::from_iter(part.source_topics.iter().chain(names_of).map(|it| it.len()));
    let longest = lengths.iter().max().unwrap_or(&0);
    if listed.sum::<usize>() * longest > MAX_COPIES * lengths.iter().sum::<usize>() {
        return Err(GroupError::InvalidTopology("it copartitions its topics too often".into()));
    }
    Ok(Subtopology {
        id: part.subtopology_id.to_string(),
        sources: names(&part.source_topics),
        repartition_sources: internal(&part.repartition_source_topics),
        repartition_sinks: names(&part.repartition_sink_topics),
        changelogs: internal(&part.state_changelog_topics),
        copartitioned: part
            .copartition_groups
            .iter()
            .map(copartitioned)
            .collect::<Option<_>>()
            .ok_or_else(unknown)?,
    })
}

fn pairs(pairs: &[asked::KeyValue]) -> BTreeMap<String, String> {
    pairs.iter().map(|it| (it.key.to_string(), it.value.to_string())).collect()
}

fn task_ids(lists: TaskLists) -> Vec<told::TaskIds> {
    let ids = |(id, partitions): (String, _)| {
        told::TaskIds::default().with_subtopology_id(id.into()).with_partitions(partitions)
    };
    lists.into_iter().map(ids).collect()
}

fn hosts(endpoints: &Endpoints) -> Vec<EndpointToPartitions> {
    let partitions = |lists: &TaskLists| {
        let topic = |(name, indexes): (String, _)| {
            told::TopicPartition::default()
                .with_topic(TopicName(name.into()))
                .with_partitions(indexes)
        };
        lists.iter().cloned().map(topic).collect()
    };
    let host = |((host, port), tasks): &((String, u16), Assignment)| {
        EndpointToPartitions::default()
            .with_user_endpoint(
                told::Endpoint::default().with_host(host.clone().into()).with_port(*port),
            )
            .with_active_partitions(partitions(&tasks.active))
            .with_standby_partitions(partitions(&tasks.standby))
    };
    endpoints.hosts.iter().map(host).collect()
}
