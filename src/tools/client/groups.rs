//! Listing, describing, resetting and deleting groups of any protocol, from outside them.

use std::collections::{BTreeMap, BTreeSet};

use kafka_protocol::ResponseError::{
    GroupIdNotFound, NonEmptyGroup, UnknownMemberId, UnsupportedVersion,
};
use kafka_protocol::messages::{
    ConsumerGroupDescribeRequest, DeleteGroupsRequest, DescribeGroupsRequest, ListGroupsRequest,
    ShareGroupDescribeRequest, StreamsGroupDescribeRequest,
};
use serde::Serialize;

use super::assignment::{CONSUMER, Partitions, decode_assignment};
use super::cluster::{Cluster, unavailable};
use super::coordinator::{Positions, check, group_id, offset_fetch, positions};
use super::error::{self, ClientError, Result};

const SHARE: &str = "share";
const CLASSIC: &str = "classic";
const PIPELINED: usize = 100;
const NOT_A_MEMBER: (&str, i32) = ("", -1);

#[derive(Serialize)]
pub struct ListedGroup {
    pub group: String,
    /// `classic`, `consumer`, `share` or `streams`.
    #[serde(rename = "type")]
    pub kind: String,
    /// `None` from brokers that are too old to say.
    pub state: Option<String>,
    #[serde(skip)]
    pub(super) coordinator: i32,
}

impl ListedGroup {
    pub fn is_shared(&self) -> bool {
        self.kind == SHARE
    }
}

#[derive(Serialize)]
pub struct Group {
    pub group: String,
    #[serde(rename = "type")]
    pub kind: &'static str,
    pub state: String,
    pub assignor: Option<String>,
    pub members: Vec<GroupMember>,
}

#[derive(Serialize)]
pub struct GroupMember {
    pub member_id: String,
    pub instance_id: Option<String>,
    pub client_id: String,
    pub host: String,
    pub assignment: Partitions,
}

impl Group {
    pub fn is_shared(&self) -> bool {
        self.kind == SHARE
    }
}

impl Cluster {
    /// The groups of every broker, by id.
    pub fn groups(&mut self) -> Result<Vec<ListedGroup>> {
        self.retry(|cluster| {
            let mut groups = BTreeMap::new();
            for node in cluster.nodes()? {
                let response = cluster.call(node, &ListGroupsRequest::default())?;
                error::check(response.error_code, &None, "list the groups")?;
                groups.extend(response.groups.into_iter().map(|it| {
                    let group = it.group_id.to_string();
                    let kind = present(&it.group_type).unwrap_or(CLASSIC.into()).to_lowercase();
                    let state = present(&it.group_state);
                    (group.clone(), ListedGroup { group, kind, state, coordinator: node })
                }));
            }
            Ok(groups.into_values().collect())
        })
    }

    /// What each has committed, or `None` where that cannot be read at the first attempt.
    pub fn committed_of_all(
        &mut self,
        groups: &[ListedGroup],
    ) -> Vec<Option<BTreeMap<String, Positions>>> {
        let (mut all, mut failed) = (Vec::new(), BTreeSet::new());
        for some in groups.chunks(PIPELINED) {
            let mut asked = Vec::new();
            for it in some {
                let is_asked = !it.is_shared() && !failed.contains(&it.coordinator);
                let sent = is_asked.then(|| self.send(it.coordinator, &offset_fetch(&it.group)));
                failed.extend(matches!(sent, Some(Err(_))).then_some(it.coordinator));
                asked.push(sent.and_then(Result::ok));
            }
            for (it, pending) in some.iter().zip(asked) {
                let response = pending.map(|pending| self.receive(it.coordinator, pending));
                failed.extend(matches!(response, Some(Err(_))).then_some(it.coordinator));
                all.push(response.and_then(|response| positions(response.ok()?, &it.group).ok()));
            }
        }
        all
    }

    /// A group that must exist.
    pub fn group(&mut self, group: &str) -> Result<Group> {
        let mut found = self.with_coordinator(group, |cluster, node| {
            for describe in [
                Cluster::describe_consumer_group,
                Cluster::describe_streams_group,
                Cluster::describe_share_group,
            ] {
                match describe(cluster, node, group) {
                    Err(ClientError::Unsupported { .. }) => {}
                    Err(e) if matches!(e.code(), Some(GroupIdNotFound | UnsupportedVersion)) => {}
                    described => return described,
                }
            }
            cluster.describe_classic_group(node, group).map_err(|error| reworded(error, group))
        })?;
        found.members.sort_by(|a, b| a.member_id.cmp(&b.member_id));
        Ok(found)
    }

    /// Sets offsets of a group that has no members, and creates it if there is none.
    pub fn reset_group(&mut self, group: &str, to: &BTreeMap<String, Positions>) -> Result<()> {
        self.commit(group, NOT_A_MEMBER, to).map_err(|error| reworded(error, group))
    }

    /// Deletes a group that has no members, with its offsets.
    pub fn delete_group(&mut self, group: &str) -> Result<()> {
        let request = DeleteGroupsRequest::default().with_groups_names(vec![group_id(group)]);
        self.with_coordinator(group, |cluster, node| {
            (cluster.call(node, &request)?.results.iter())
                .try_for_each(|result| check(result.error_code, "delete", group))
                .map_err(|error| reworded(error, group))
        })
    }

    fn describe_consumer_group(&mut self, node: i32, group: &str) -> Result<Group> {
        let request = ConsumerGroupDescribeRequest::default().with_group_ids(vec![group_id(group)]);
        let found = self.call(node, &request)?.groups.pop().ok_or_else(|| unavailable(node))?;
        check(found.error_code, "describe", group)?;
        let members = found.members.into_iter().map(|member| GroupMember {
            member_id: member.member_id.to_string(),
            instance_id: member.instance_id.map(|id| id.to_string()),
            client_id: member.client_id.to_string(),
            host: member.client_host.to_string(),
            assignment: (member.assignment.topic_partitions.into_iter())
                .map(|mut topic| {
                    topic.partitions.sort_unstable();
                    (topic.topic_name.to_string(), topic.partitions)
                })
                .collect(),
        });
        Ok(Group {
            group: group.to_owned(),
            kind: CONSUMER,
            state: found.group_state.to_string(),
            assignor: present(&found.assignor_name),
            members: members.collect(),
        })
    }

    /// A member's assignment is the partitions that its active tasks consume.
    fn describe_streams_group(&mut self, node: i32, group: &str) -> Result<Group> {
        let request = StreamsGroupDescribeRequest::default().with_group_ids(vec![group_id(group)]);
        let found = self.call(node, &request)?.groups.pop().ok_or_else(|| unavailable(node))?;
        check(found.error_code, "describe", group)?;
        let parts = found.topology.and_then(|it| it.subtopologies).unwrap_or_default();
        let inputs = BTreeMap::from_iter(parts.into_iter().map(|part| {
            let shuffled = part.repartition_source_topics.into_iter().map(|it| it.name);
            (part.subtopology_id, Vec::from_iter(part.source_topics.into_iter().chain(shuffled)))
        }));
        let members = found.members.into_iter().map(|member| GroupMember {
            member_id: member.member_id.to_string(),
            instance_id: member.instance_id.map(|id| id.to_string()),
            client_id: member.client_id.to_string(),
            host: member.client_host.to_string(),
            assignment: (member.assignment.active_tasks.into_iter())
                .flat_map(|mut tasks| {
                    tasks.partitions.sort_unstable();
                    let topics = inputs.get(&tasks.subtopology_id).into_iter().flatten();
                    topics.map(move |topic| (topic.to_string(), tasks.partitions.clone()))
                })
                .collect(),
        });
        Ok(Group {
            group: group.to_owned(),
            kind: "streams",
            state: found.group_state.to_string(),
            assignor: None,
            members: members.collect(),
        })
    }

    fn describe_share_group(&mut self, node: i32, group: &str) -> Result<Group> {
        let request = ShareGroupDescribeRequest::default().with_group_ids(vec![group_id(group)]);
        let found = self.call(node, &request)?.groups.pop().ok_or_else(|| unavailable(node))?;
        check(found.error_code, "describe", group)?;
        let members = found.members.into_iter().map(|member| {
            let topics = member.assignment.topic_partitions.into_iter();
            GroupMember {
                member_id: member.member_id.to_string(),
                instance_id: None,
                client_id: member.client_id.to_string(),
                host: member.client_host.to_string(),
                assignment: topics.map(|it| (it.topic_name.to_string(), it.partitions)).collect(),
            }
        });
        let (state, assignor) = (found.group_state.to_string(), present(&found.assignor_name));
        Ok(Group {
            group: group.to_owned(),
            kind: SHARE,
            state,
            assignor,
            members: members.collect(),
        })
    }

    fn describe_classic_group(&mut self, node: i32, group: &str) -> Result<Group> {
        let request = DescribeGroupsRequest::default().with_groups(vec![group_id(group)]);
        let found = self.call(node, &request)?.groups.pop().ok_or_else(|| unavailable(node))?;
        check(found.error_code, "describe", group)?;
        // Before version 6, this is how a broker says that there is no such group.
        if found.group_state.as_str() == "Dead" {
            return Err(ClientError::UnknownGroup(group.to_owned()));
        }
        // Connect's workers, for one, are assigned something other than partitions.
        let reads_topics = found.protocol_type.as_str() == CONSUMER;
        let members = found.members.into_iter().map(|member| GroupMember {
            member_id: member.member_id.to_string(),
            instance_id: member.group_instance_id.map(|id| id.to_string()),
            client_id: member.client_id.to_string(),
            host: member.client_host.to_string(),
            assignment: match reads_topics {
                true => decode_assignment(member.member_assignment),
                false => Partitions::new(),
            },
        });
        Ok(Group {
            group: group.to_owned(),
            kind: CLASSIC,
            state: found.group_state.to_string(),
            assignor: present(&found.protocol_data),
            members: members.collect(),
        })
    }
}

fn present(text: &str) -> Option<String> {
    (!text.is_empty()).then(|| text.to_owned())
}

pub fn reworded(error: ClientError, group: &str) -> ClientError {
    match error.code() {
        Some(GroupIdNotFound) => ClientError::UnknownGroup(group.to_owned()),
        Some(NonEmptyGroup | UnknownMemberId) => ClientError::ActiveGroup(group.to_owned()),
        _ => error,
    }
}
