//! What the members of a Streams group see of each other.

use twox_hash::XxHash32;

use super::{Assignment, TaskLists, Topology};
use crate::broker::coordinator::Topics;
use crate::broker::group::consumer::{ConsumerGroup, Member};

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
