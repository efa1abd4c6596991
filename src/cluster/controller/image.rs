//! The cluster's state: its nodes, its topics and who leads each partition.
//!
//! It changes only by applying records, which cannot fail. A clone shares the topics.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::topic_set::TopicSet;
use crate::base::access::{Access, Edit};
use crate::base::types::{
    LeaderEpoch, NodeId, PartitionId, Refusal, Refused, TopicId, TopicSettings,
};

/// The cluster version from which nodes prove the age of their files, and logs are compared.
pub const GUARDED: u32 = 2;
/// The one that has the settings of groups, Streams groups, and more settings of topics and
/// brokers.
pub const WITH_STREAMS: u32 = 3;
/// The one that has share groups.
pub const WITH_QUEUES: u32 = 4;
/// The one whose replicas know that a log may start in the object tier.
pub const WITH_TIER: u32 = 5;
/// The one whose Redis port has hashes, databases, transactions and scripts.
pub const WITH_HASHES: u32 = 5;
pub const LATEST: u32 = WITH_TIER;

/// A field that a later version has added is not serialized while it has its default value.
pub fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// One run of a node's process: the revision at which it registered. 0 is none.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Incarnation(pub u64);

/// A random number for one run of a node's process, which the node keeps with its data.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Run(pub u64);

impl Run {
    /// An unknown run. A directory whose list of runs starts with it is new, or has lost data.
    pub const NONE: Run = Run(0);
}

/// A node's identity in the quorum. A node that has lost its votes or its log takes a new one.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
#[serde(transparent)]
pub struct RaftId(u64);

impl RaftId {
    pub fn new(node: NodeId, random: u64) -> RaftId {
        RaftId((node.0 as u64) << 32 | random >> 32)
    }

    pub fn node(self) -> NodeId {
        NodeId((self.0 >> 32) as i32)
    }
}

impl std::fmt::Display for RaftId {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.0.fmt(f)
    }
}

/// openraft's test suite numbers its nodes.
#[cfg(test)]
impl From<u64> for RaftId {
    fn from(number: u64) -> RaftId {
        RaftId(number)
    }
}

/// What a node says of itself when it starts.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Registration {
    pub run: Run,
    #[serde(rename = "seat")]
    pub raft_id: RaftId,
    /// Where other nodes reach it.
    pub address: String,
    /// Each listener's name, host and port, as clients are told them.
    pub listeners: Vec<(String, String, u16)>,
    pub rack: Option<String>,
    /// The newest version of the peer protocol that it speaks.
    #[serde(default)]
    pub protocol: u32,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Member {
    /// `None` for a founding node that has not started yet.
    pub registration: Option<Registration>,
    pub incarnation: Incarnation,
    /// Whether it sends heartbeats. A node that does not is fenced, and nobody waits for it.
    pub live: bool,
    /// Whether this run has said that it is ending.
    pub left: bool,
    /// Whether it is to hold no replicas.
    pub draining: bool,
    /// The defaults that were set for this node alone.
    pub settings: TopicSettings,
    #[serde(default, skip_serializing_if = "is_default")]
    pub surplus: Surplus,
}

/// What a node holds that the cluster lacks, as it last said.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Surplus {
    /// Whether it has applied metadata that the cluster has lost, and so stays out.
    pub diverged: bool,
    /// The records that it has set aside: those known to be committed, and those that may be.
    pub committed: u64,
    pub uncertain: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Topic {
    pub id: TopicId,
    pub name: String,
    pub settings: TopicSettings,
    /// Equal ones may be shared, so that a topic with many partitions is small and quick to copy.
    pub partitions: Vec<Arc<Assignment>>,
}

impl Topic {
    pub fn assignments(&self) -> impl Iterator<Item = (PartitionId, &Assignment)> {
        let ids = (0..).map(|index| PartitionId { topic: self.id, index });
        ids.zip(self.partitions.iter().map(Arc::as_ref))
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Assignment {
    /// The first is the preferred leader.
    pub replicas: Vec<NodeId>,
    pub in_sync: Vec<NodeId>,
    pub leader: Option<NodeId>,
    pub epoch: LeaderEpoch,
    /// Counts the changes of any of this.
    pub version: u32,
    /// The last epoch whose leader was forced, and so may lack committed records.
    pub forced: LeaderEpoch,
    pub reassignment: Option<Box<Reassignment>>,
    /// The members of `in_sync` that have restarted since a leader last saw their logs. Their files
    /// may be older than they were, so they are elected only by comparing logs.
    #[serde(default, skip_serializing_if = "is_default")]
    pub unproven: Vec<NodeId>,
    /// The last epoch whose leader was elected in that way.
    #[serde(default, skip_serializing_if = "is_default")]
    pub compared: LeaderEpoch,
    /// The epoch in which each replica was added, apart from the partition's first ones.
    #[serde(default, skip_serializing_if = "is_default")]
    pub joined: BTreeMap<NodeId, LeaderEpoch>,
    /// The epochs whose records the leaders may lack: those that a rebuilt quorum has skipped, and
    /// all before an unchecked election.
    #[serde(default, skip_serializing_if = "is_default")]
    pub forgotten: Range<LeaderEpoch>,
}

/// While it lasts, the replicas are those of both lists.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Reassignment {
    pub from: Vec<NodeId>,
    pub to: Vec<NodeId>,
}

impl Assignment {
    /// The replicas that it will have once any reassignment under way is done.
    pub fn target(&self) -> &[NodeId] {
        self.reassignment.as_ref().map_or(&self.replicas, |moving| &moving.to)
    }

    /// Replicas that a reassignment is still adding do not count as missing.
    pub fn is_under_replicated(&self) -> bool {
        self.in_sync.len() < self.origin().len()
    }

    /// The replicas that it had before any reassignment under way.
    pub fn origin(&self) -> &[NodeId] {
        self.reassignment.as_ref().map_or(&self.replicas, |moving| &moving.from)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Record {
    Member(NodeId, Box<Member>),
    Removed(NodeId),
    Voters(BTreeSet<NodeId>),
    Topic(Arc<Topic>),
    Settings(TopicId, TopicSettings),
    Partition(PartitionId, Assignment),
    Deleted(TopicId),
    /// Every node has seen the deletion, and many have followed it.
    Forgotten(TopicId),
    Defaults(TopicSettings),
    /// Producer ids below this one may have been issued.
    ProducerIds(i64),
    Access(Vec<Edit>),
    /// Every node speaks this version of the peer protocol.
    Version(u32),
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Image {
    /// Counts the records applied.
    pub revision: u64,
    pub members: BTreeMap<NodeId, Member>,
    /// The nodes that are to vote. The quorum follows this as they catch up.
    pub voters: BTreeSet<NodeId>,
    pub topics: TopicSet,
    /// Topics whose files some node may still have, each with the revision of its deletion.
    pub deleted: Arc<BTreeMap<TopicId, u64>>,
    pub defaults: TopicSettings,
    pub next_producer_id: i64,
    pub access: Arc<Access>,
    /// The revision that last changed it.
    pub access_revision: u64,
    /// The cluster version, which is 0 until it first rises. No record or message of a later one
    /// is made, and no node of an earlier one gets in.
    #[serde(default, skip_serializing_if = "is_default")]
    pub version: u32,
    /// The nodes that have been removed, and have not joined again as empty ones.
    #[serde(default, skip_serializing_if = "is_default")]
    pub removed: BTreeSet<NodeId>,
}

impl Image {
    pub fn apply(&mut self, record: Record) {
        self.revision += 1;
        match record {
            Record::Member(node, member) => {
                self.removed.remove(&node);
                self.members.insert(node, *member);
            }
            Record::Removed(node) => {
                self.removed.extend(self.is_guarded().then_some(node));
                self.members.remove(&node);
            }
            Record::Version(version) => self.version = version,
            Record::Voters(voters) => self.voters = voters,
            Record::Topic(topic) => self.topics.insert(topic),
            Record::Settings(id, settings) => {
                if let Some(slot) = self.topics.settings_mut(id) {
                    *slot = settings;
                }
            }
            Record::Partition(id, assignment) => {
                if let Some(slot) = self.topics.partitions_mut(id.topic).get_mut(id.index as usize)
                {
                    *slot = assignment.into();
                }
            }
            Record::Deleted(id) => {
                self.topics.remove(id);
                Arc::make_mut(&mut self.deleted).insert(id, self.revision);
            }
            Record::Forgotten(id) => drop(Arc::make_mut(&mut self.deleted).remove(&id)),
            Record::Defaults(settings) => self.defaults = settings,
            Record::ProducerIds(next) => self.next_producer_id = next,
            Record::Access(edits) => {
                Arc::make_mut(&mut self.access).apply(edits);
                self.access_revision = self.revision;
            }
        }
    }

    pub fn is_guarded(&self) -> bool {
        self.version >= GUARDED
    }

    /// Refuses `what`, which came with `version`, while a node of an older release may run.
    pub fn check_version(&self, version: u32, what: &str) -> Result<(), Refused> {
        let message = || format!("not every node knows {what}; upgrade them all first");
        if self.version >= version { Ok(()) } else { Err(Refusal::Invalid.because(message())) }
    }

    pub fn is_live(&self, node: NodeId) -> bool {
        self.members.get(&node).is_some_and(|member| member.live)
    }

    /// The live nodes that are not being drained, and so can take replicas and votes.
    pub(super) fn available_nodes(&self) -> impl Iterator<Item = NodeId> {
        self.members.iter().filter(|(_, it)| it.live && !it.draining).map(|(node, _)| *node)
    }

    pub fn registration(&self, node: NodeId) -> Option<&Registration> {
        self.members.get(&node)?.registration.as_ref()
    }

    pub fn rack(&self, node: NodeId) -> Option<&str> {
        self.registration(node)?.rack.as_deref()
    }

    pub fn topic(&self, id: TopicId) -> Result<&Arc<Topic>, Refused> {
        self.topics.get(&id).ok_or_else(|| {
            Refusal::UnknownTopic.because("the topic does not exist; create it first")
        })
    }

    pub fn assignment(&self, id: PartitionId) -> Result<&Assignment, Refused> {
        let topic = self.topic(id.topic)?;
        topic.partitions.get(id.index as usize).map(Arc::as_ref).ok_or_else(|| {
            Refusal::UnknownTopic
                .because(format!("topic {:?} has no partition {}", topic.name, id.index))
        })
    }

    pub fn assignments(&self) -> impl Iterator<Item = (PartitionId, &Assignment)> {
        self.topics.values().flat_map(|topic| topic.assignments())
    }

    /// Refuses a run of a node that is not the latest.
    pub fn check_run(&self, node: NodeId, incarnation: Incarnation) -> Result<(), Refused> {
        match self.members.get(&node) {
            Some(member) if member.incarnation == incarnation => Ok(()),
            // This controller has yet to apply the registration.
            _ if self.revision < incarnation.0 => {
                Err(Refusal::NoQuorum.because("the controller is catching up"))
            }
            Some(_) => Err(Refusal::DuplicateNode.because(format!(
                "another process has registered as node {node}; give each node its own --node-id"
            ))),
            None => Err(self.removal_of(node)),
        }
    }

    pub(super) fn removal_of(&self, node: NodeId) -> Refused {
        let kind = if self.is_guarded() { Refusal::Removed } else { Refusal::DuplicateNode };
        kind.because(format!("node {node} has been removed from the cluster"))
    }
}
