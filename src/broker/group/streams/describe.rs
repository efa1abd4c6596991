//! What operators see of a Streams group, and what its members see of each other.

use std::collections::BTreeMap;
use std::sync::Arc;

use twox_hash::XxHash32;

use super::{Assignment, StreamsGroup, TaskLists, TaskOffsets, Topology};
use crate::broker::coordinator::Topics;
use crate::broker::group::consumer::{ConsumerGroup, Epochs, GroupError, Member};
use crate::broker::group::{Group, Groups, Listing};

pub struct Description {
    pub state: &'static str,
    pub epochs: Epochs,
    pub topology: Arc<Topology>,
    /// The partitions of each internal topic, once they are known.
    pub sizes: BTreeMap<String, u32>,
    pub members: BTreeMap<String, Member>,
    pub reported: BTreeMap<String, [TaskOffsets; 2]>,
}

/// Where interactive queries find each partition's state.
#[derive(Debug, Default)]
pub struct Endpoints {
    /// A hash of the hosts, so it also holds on another coordinator. It is 0 if there are none.
    pub epoch: i32,
    /// Each member's host and port, with the topics' partitions in the place of its tasks.
    pub hosts: Vec<((String, u16), Assignment)>,
}

impl Endpoints {
    pub(super) fn of(group: &ConsumerGroup, topology: &Topology, topics: &dyn Topics) -> Endpoints {
        let inputs = |tasks: TaskLists| {
            let mut partitions = TaskLists::new();
            for (id, indexes) in tasks {
                let part = topology.place_of(&id).map(|place| &topology.parts[place]);
                for topic in
                    part.iter().flat_map(|it| it.inputs()).filter_map(|it| topics.named(it))
                {
                    let indexes =
                        indexes.iter().copied().filter(|it| (*it as u32) < topic.partitions);
                    partitions.push((topic.name.to_owned(), indexes.collect()));
                }
            }
            partitions.retain(|(_, indexes)| !indexes.is_empty());
            partitions
        };
        let host = |member: &Member| {
            let endpoint = member.kind.process()?.endpoint.clone()?;
            let Assignment { active, standby } = Assignment::of(&member.assigned, topology);
            Some((endpoint, Assignment { active: inputs(active), standby: inputs(standby) }))
        };
        let hosts = Vec::from_iter(group.members().values().filter_map(host));
        let hash = XxHash32::oneshot(0, format!("{hosts:?}").as_bytes());
        Endpoints { epoch: if hosts.is_empty() { 0 } else { (hash >> 1).max(1) as i32 }, hosts }
    }
}

impl Groups {
    pub fn describe_streams(&self, id: &str) -> Result<Description, GroupError> {
        match self.get(id) {
            Some(Group::Streams(group)) => Ok(Description {
                state: group.state(),
                epochs: group.membership.epochs(),
                topology: group.topology().clone(),
                sizes: group.layout().map(|layout| layout.sizes.clone()).unwrap_or_default(),
                members: group.membership.members().clone(),
                reported: group.reported().clone(),
            }),
            Some(_) => Err(GroupError::DescribedElsewhere(id.into())),
            None => Err(GroupError::UnknownGroup(id.into())),
        }
    }
}

impl StreamsGroup {
    /// Kafka's name for the state.
    fn state(&self) -> &'static str {
        if self.membership.members().is_empty() {
            "Empty"
        } else if self.layout().is_none_or(|layout| layout.problem.is_some()) {
            "NotReady"
        } else if self.is_delayed() {
            "Assigning"
        } else {
            self.membership.state()
        }
    }

    pub fn listing(&self) -> Listing {
        let (id, state) = (self.membership.id.clone(), self.state());
        Listing { id, protocol_type: "streams".into(), state, kind: "streams" }
    }
}
