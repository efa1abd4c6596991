//! Creating, growing, configuring and deleting topics.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use super::placement::Loads;
use super::{
    Assignment, Image, PendingChange, Record, Reply, Sessions, Target, Topic, TopicRequest,
};
use crate::base::types::{
    BROKER_SETTINGS, Error, FIXED_PARTITIONS, NodeId, RESTORED_REPLICAS, Refusal, Refused,
    TopicConfig, TopicId, TopicSettings,
};
use crate::storage::metadata::{NewTopic, check_count, check_new_topic};

/// How many are reserved at a time.
const PRODUCER_IDS: i64 = 1000;

pub(super) const USUAL_REPLICAS: usize = 3;
/// A node that returns from a backup needs the deletions since. It sets aside a topic whose
/// deletion is older than these.
const KEPT_DELETIONS: usize = 10_000;

impl Assignment {
    fn new(replicas: Vec<NodeId>, image: &Image) -> Assignment {
        let live: Vec<_> = replicas.iter().copied().filter(|node| image.is_live(*node)).collect();
        Assignment {
            leader: live.first().copied(),
            in_sync: if live.is_empty() { replicas.clone() } else { live },
            replicas,
            epoch: image.first_epoch(),
            ..Assignment::default()
        }
    }
}

impl PendingChange {
    pub(super) fn import(&mut self, topic: TopicRequest, holder: NodeId) {
        let TopicRequest { id, name, partitions, settings, .. } = topic;
        let partitions =
            vec![Assignment::new(vec![holder], &self.image).into(); partitions as usize];
        self.record(Record::Topic(Topic { id, name, settings, partitions }.into()));
    }

    pub(super) fn create_topics(
        &mut self,
        requests: Vec<TopicRequest>,
    ) -> Vec<Result<(), Refused>> {
        let mut loads = Loads::of(&self.image);
        let create = |request: TopicRequest| {
            let TopicRequest { id, name, partitions, replicas, assignments, settings } = request;
            if self.image.topics.contains_key(&id) || self.image.deleted.contains_key(&id) {
                return Ok(());
            }
            let topic = NewTopic { name, partitions, settings };
            let deleted = || self.names_in_use.iter().find(|name| **name == topic.name);
            let existing = self.image.topics.named(&topic.name).map(|it| &it.name).or_else(deleted);
            check_new_topic(&topic, existing, self.image.topics.partition_count())?;
            let NewTopic { name, settings, .. } = topic;
            self.image.check_supported(&settings)?;
            let replicas = replicas.map_or(USUAL_REPLICAS.min(loads.node_count()), usize::from);
            let partitions = self.assign(partitions, replicas, assignments, &mut loads)?;
            self.record(Record::Topic(Topic { id, name, settings, partitions }.into()));
            Ok(())
        };
        requests.into_iter().map(create).collect()
    }

    pub(super) fn add_partitions(
        &mut self,
        id: TopicId,
        total: u32,
        chosen: Option<Vec<Vec<NodeId>>>,
    ) -> Result<(), Refused> {
        let mut topic = Topic::clone(self.image.topic(id)?);
        let (count, replicas) = (topic.partitions.len() as u32, topic.partitions[0].target().len());
        check_count(&topic.name, count, total, self.image.topics.partition_count())?;
        if chosen.iter().flatten().any(|nodes| nodes.len() != replicas) {
            let message =
                format!("give each new partition as many replicas as the others have: {replicas}");
            return Err(Refusal::InvalidAssignment.because(message));
        }
        let mut loads = Loads::of(&self.image);
        topic.partitions.extend(self.assign(total - count, replicas, chosen, &mut loads)?);
        self.record(Record::Topic(Arc::new(topic)));
        Ok(())
    }

    fn assign(
        &self,
        count: u32,
        replicas: usize,
        chosen: Option<Vec<Vec<NodeId>>>,
        loads: &mut Loads,
    ) -> Result<Vec<Arc<Assignment>>, Refused> {
        let nodes = loads.node_count();
        let lists = match chosen {
            Some(lists)
                if lists.len() != count as usize
                    || lists.iter().any(|list| list.len() != lists[0].len()) =>
            {
                let message =
                    format!("assign {count} partitions, with the same number of replicas each");
                return Err(Refusal::InvalidAssignment.because(message));
            }
            Some(lists) => {
                lists.iter().try_for_each(|list| self.check_replicas(list)).map(|()| lists)?
            }
            None if (1..=nodes).contains(&replicas) => {
                (0..count).map(|_| loads.fill(Vec::new(), replicas)).collect()
            }
            None => {
                let message = match self.image.voters.is_empty() {
                    true => format!("one broker cannot hold {replicas} replicas; give 1"),
                    false => format!(
                        "{nodes} nodes cannot hold {replicas} replicas; give from 1 to {nodes}"
                    ),
                };
                return Err(Refusal::InvalidReplicationFactor.because(message));
            }
        };
        let mut distinct = BTreeMap::new();
        let new = |list: &Vec<NodeId>| Arc::new(Assignment::new(list.clone(), &self.image));
        Ok(lists
            .into_iter()
            .map(|list| distinct.entry(list).or_insert_with_key(new).clone())
            .collect())
    }

    pub(super) fn delete_topics(&mut self, ids: Vec<TopicId>) {
        for id in ids {
            if self.image.topics.contains_key(&id) {
                self.record(Record::Deleted(id));
            }
        }
    }

    pub(super) fn forget_deletions(&mut self, sessions: &Sessions) {
        let excess = self.image.deleted.len().saturating_sub(KEPT_DELETIONS);
        if excess == 0 {
            return;
        }
        let seen = self.image.members.keys().map(|node| sessions.applied(*node)).min().unwrap_or(0);
        let mut deletions = Vec::from_iter(self.image.deleted.iter().map(|(id, at)| (*at, *id)));
        deletions.sort();
        for (_, id) in deletions.into_iter().take(excess).filter(|(at, _)| *at <= seen) {
            self.record(Record::Forgotten(id));
        }
    }

    pub(super) fn configure(
        &mut self,
        target: Target,
        before: TopicSettings,
        after: TopicSettings,
    ) -> Result<Reply, Refused> {
        match self.image.settings(target)? {
            current if *current == after => return Ok(Reply::Done),
            current if *current != before => return Ok(Reply::Conflict),
            _ => target.check(&after)?,
        }
        self.image.check_supported(&after)?;
        match target {
            Target::Topic(id) => self.record(Record::Settings(id, after)),
            Target::Cluster => self.record(Record::Defaults(after)),
            Target::Node(node) => self.change_member(node, |member| member.settings = after),
        }
        Ok(Reply::Done)
    }

    pub(super) fn reserve_producer_ids(&mut self) -> Range<i64> {
        let ids = self.image.next_producer_id..self.image.next_producer_id + PRODUCER_IDS;
        self.record(Record::ProducerIds(ids.end));
        ids
    }
}

impl Target {
    pub fn check(self, settings: &TopicSettings) -> Result<(), Error> {
        match self {
            Target::Topic(_) => TopicConfig::check(settings),
            Target::Cluster | Target::Node(_) => TopicConfig::check_defaults(settings),
        }
    }
}

/// Whether the setting came with the cluster version that has Streams groups.
fn is_recent(key: &str) -> bool {
    let prefixes = ["max.decompressed.", "remote.copy.lag.", "errors.deadletterqueue."];
    prefixes.iter().any(|it| key.starts_with(it)) || BROKER_SETTINGS.iter().any(|it| it.key == key)
}

impl Image {
    /// A node of an older release cannot open a topic with a setting that it does not know.
    fn check_supported(&self, settings: &TopicSettings) -> Result<(), Refused> {
        for key in [FIXED_PARTITIONS, RESTORED_REPLICAS] {
            if settings.contains_key(key) && !self.is_guarded() {
                let message = format!("not every node knows {key}; upgrade them all first");
                return Err(Refusal::Invalid.because(message));
            }
        }
        if TopicConfig::check_untiered(settings).is_err() {
            self.check_version(super::WITH_TIER, "the object tier")?;
        }
        settings
            .keys()
            .filter(|key| is_recent(key))
            .try_for_each(|key| self.check_version(super::WITH_STREAMS, key))
    }

    /// The replicas of a topic that is created without a number of them.
    pub fn usual_replicas(&self) -> usize {
        self.members.len().clamp(1, USUAL_REPLICAS)
    }

    pub fn settings(&self, target: Target) -> Result<&TopicSettings, Refused> {
        match target {
            Target::Topic(id) => Ok(&self.topic(id)?.settings),
            Target::Cluster => Ok(&self.defaults),
            Target::Node(node) => (self.members.get(&node).map(|member| &member.settings))
                .ok_or_else(|| Refusal::Invalid.because(format!("the cluster has no node {node}"))),
        }
    }
}
