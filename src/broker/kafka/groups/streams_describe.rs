//! StreamsGroupDescribe.

use std::collections::{BTreeMap, BTreeSet};

use kafka_protocol::ResponseError;
use kafka_protocol::messages::streams_group_describe_response::{self as told, DescribedGroup};
use kafka_protocol::messages::{
    StreamsGroupDescribeRequest, StreamsGroupDescribeResponse, TopicName,
};

use super::allowed;
use super::consumer_describe::HIDDEN_TOPIC;
use crate::base::access::{Operation, Resource};
use crate::broker::group::consumer::{Member, Partitions};
use crate::broker::group::streams::{
    Assignment, Description, InternalTopic, Subtopology, TaskLists, TaskOffsets, Topology,
};
use crate::broker::kafka::rejection::{Rejection, once, with_outcome};
use crate::broker::state::{Caller, Core};

/// The status of a topology's full description, which no plug-in stores here.
const NOT_STORED: i8 = 1;

pub async fn streams_describe(
    core: &Core,
    who: &Caller,
    request: StreamsGroupDescribeRequest,
) -> StreamsGroupDescribeResponse {
    let mut groups = Vec::new();
    for id in once(&request.group_ids, |id| *id) {
        let found = find(core, who, id).await;
        let mut group = found.as_ref().map(describe).unwrap_or_default();
        if found.is_ok() && request.include_authorized_operations {
            group.authorized_operations = who.listed(Resource::Group(id));
        }
        if found.is_ok() && request.include_topology_description {
            group.topology_description_status = NOT_STORED;
        }
        groups.push(with_outcome!(group.with_group_id(id.clone()), found));
    }
    StreamsGroupDescribeResponse::default().with_groups(groups)
}

async fn find(core: &Core, who: &Caller, id: &str) -> Result<Description, Rejection> {
    let group = allowed(core, who, Operation::Describe, id)?;
    if id.is_empty() {
        return Err(Rejection::new(ResponseError::InvalidGroupId, "the group's id is empty"));
    }
    let found = group.call(|groups, id, _| Ok(groups.describe_streams(id))).await;
    let found = found.map_err(|code| Rejection::new(code, code.to_string()))?;
    let group = found.map_err(|refusal| Rejection::new(refusal.code(), refusal.to_string()))?;
    let checked = group
        .topology
        .topics()
        .try_for_each(|it| who.check(Operation::Describe, Resource::Topic(it)));
    checked.map(|()| group).map_err(|error| Rejection::new(error, HIDDEN_TOPIC))
}

fn describe(group: &Description) -> DescribedGroup {
    let parts = group.topology.parts.iter().map(|part| subtopology(part, &group.sizes));
    let topology = told::Topology::default()
        .with_epoch(group.topology.epoch)
        .with_subtopologies(Some(parts.collect()));
    let members = group.members.iter().map(|(id, it)| {
        let [offsets, ends] =
            group.reported.get(id).map(|it| it.each_ref().map(task_offsets)).unwrap_or_default();
        member(it, &group.topology)
            .with_member_id(id.clone().into())
            .with_task_offsets(offsets)
            .with_task_end_offsets(ends)
    });
    DescribedGroup::default()
        .with_group_state(group.state.into())
        .with_group_epoch(group.epochs.group.0)
        .with_assignment_epoch(group.epochs.assignment.0)
        .with_topology(Some(topology))
        .with_assignor_name(Some("sticky".into()))
        .with_members(members.collect())
}

fn subtopology(part: &Subtopology, sizes: &BTreeMap<String, u32>) -> told::Subtopology {
    let names =
        |names: &BTreeSet<String>| names.iter().map(|it| TopicName(it.clone().into())).collect();
    let topic = |(name, topic): (&String, &InternalTopic)| {
        told::TopicInfo::default()
            .with_name(TopicName(name.clone().into()))
            .with_partitions(*sizes.get(name).unwrap_or(&topic.partitions) as i32)
            .with_replication_factor(topic.replicas as i16)
            .with_topic_configs(pairs(&topic.settings))
    };
    told::Subtopology::default()
        .with_subtopology_id(part.id.clone().into())
        .with_source_topics(names(&part.sources))
        .with_repartition_sink_topics(names(&part.repartition_sinks))
        .with_repartition_source_topics(part.repartition_sources.iter().map(topic).collect())
        .with_state_changelog_topics(part.changelogs.iter().map(topic).collect())
}

fn member(member: &Member, topology: &Topology) -> told::Member {
    let process = member.kind.process().cloned().unwrap_or_default();
    let endpoint = |(host, port): (String, u16)| {
        told::Endpoint::default().with_host(host.into()).with_port(port)
    };
    told::Member::default()
        .with_member_epoch(member.epoch.0)
        .with_instance_id(member.instance_id.clone().map(Into::into))
        .with_rack_id(member.rack_id.clone().map(Into::into))
        .with_client_id(member.client_id.clone().into())
        .with_client_host(member.client_host.clone().into())
        .with_topology_epoch(topology.epoch)
        .with_process_id(process.id.into())
        .with_user_endpoint(process.endpoint.map(endpoint))
        .with_client_tags(pairs(&process.tags))
        .with_assignment(assignment(&member.assigned, topology))
        .with_target_assignment(assignment(&member.target, topology))
}

fn assignment(tasks: &Partitions, topology: &Topology) -> told::Assignment {
    let ids = |lists: TaskLists| {
        let ids = |(id, indexes): (String, _)| {
            told::TaskIds::default().with_subtopology_id(id.into()).with_partitions(indexes)
        };
        lists.into_iter().map(ids).collect()
    };
    let Assignment { active, standby } = Assignment::of(tasks, topology);
    told::Assignment::default().with_active_tasks(ids(active)).with_standby_tasks(ids(standby))
}

fn task_offsets(offsets: &TaskOffsets) -> Vec<told::TaskOffset> {
    let offset = |((id, partition), offset): (&(String, i32), &i64)| {
        told::TaskOffset::default()
            .with_subtopology_id(id.clone().into())
            .with_partition(*partition)
            .with_offset(*offset)
    };
    offsets.iter().map(offset).collect()
}

fn pairs(pairs: &BTreeMap<String, String>) -> Vec<told::KeyValue> {
    let pair = |(key, value): (String, String)| {
        told::KeyValue::default().with_key(key.into()).with_value(value.into())
    };
    pairs.clone().into_iter().map(pair).collect()
}
