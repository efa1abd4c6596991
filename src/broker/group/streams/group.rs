//! One Streams group: its members, its topology, and what its members report.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

use super::assignor::Sticky;
use super::layout::Layout;
use super::tasks::{Role, task};
use super::{Assignment, Endpoints, InternalTopic, Status, TaskOffsets, Topology};
use crate::base::types::PartitionId;
use crate::broker::group::budget::NAME_BYTES;
use crate::broker::group::consumer::{ConsumerGroup, Epoch, GroupError, Heartbeat, Kind, Limits};
use crate::broker::group::{Config, Context, Record, Subscribed, TopicPartition};

/// How much more memory a topology takes, with its layout, than its record.
const EXPANSION: usize = 8;

/// A heartbeat. A field that is `None` has not changed since the member's last one.
#[derive(Clone, Debug, Default)]
pub struct Beat {
    pub common: Heartbeat,
    pub topology: Option<Arc<Topology>>,
    pub owned: Option<Assignment>,
    pub process_id: Option<String>,
    pub endpoint: Option<(String, u16)>,
    pub tags: Option<BTreeMap<String, String>>,
    /// How far its tasks' state has come, and where their changelogs end.
    pub offsets: [Option<TaskOffsets>; 2],
    pub shuts_down: bool,
}

#[derive(Debug, Default)]
pub struct Outcome {
    pub epoch: Epoch,
    pub statuses: Vec<(Status, String)>,
    /// `None` if the member knows it already.
    pub assignment: Option<Assignment>,
    pub endpoints: Arc<Endpoints>,
    /// The internal topics that the caller is to create.
    pub missing: BTreeMap<String, InternalTopic>,
}

pub struct StreamsGroup {
    pub membership: ConsumerGroup,
    topology: Arc<Topology>,
    topology_bytes: usize,
    /// For each topic, the place of the subtopology that consumes it.
    readers: BTreeMap<String, usize>,
    /// With the version of the topics that it was made for.
    layout: Option<(u64, Layout)>,
    /// A new group waits for more members until then.
    assigns_from: Option<Instant>,
    /// The member that has asked all to shut down. That holds until they have.
    shut_down_by: Option<String>,
    reported: BTreeMap<String, [TaskOffsets; 2]>,
    reported_bytes: usize,
    /// With the revision of the members that they were made for.
    endpoints: Option<(u64, Arc<Endpoints>)>,
}

fn offsets_bytes(offsets: &TaskOffsets) -> usize {
    offsets.keys().map(|(id, _)| NAME_BYTES + id.len()).sum()
}

impl Beat {
    pub(super) fn topology_bytes(&self) -> usize {
        self.topology.as_ref().map_or(0, |it| EXPANSION * it.encode().len())
    }

    pub(super) fn report_bytes(&self) -> usize {
        self.offsets.iter().flatten().map(offsets_bytes).sum()
    }

    /// The most memory that it adds for its member's process.
    pub(super) fn process_bytes(&self) -> usize {
        let tags =
            self.tags.iter().flatten().map(|(key, value)| 2 * NAME_BYTES + key.len() + value.len());
        let names = self.process_id.iter().chain(self.endpoint.iter().map(|it| &it.0));
        tags.chain(names.map(String::len)).sum()
    }
}

impl StreamsGroup {
    pub fn new(membership: ConsumerGroup, topology: Arc<Topology>) -> StreamsGroup {
        let topology_bytes = EXPANSION * topology.encode().len();
        let (layout, assigns_from, shut_down_by, reported, reported_bytes, endpoints) =
            Default::default();
        let parts = topology.parts.iter().enumerate().rev();
        let readers = parts.flat_map(|(at, part)| part.inputs().map(move |it| (it.clone(), at)));
        StreamsGroup {
            readers: readers.collect(),
            membership,
            topology,
            topology_bytes,
            layout,
            assigns_from,
            shut_down_by,
            reported,
            reported_bytes,
            endpoints,
        }
    }

    pub fn topology(&self) -> &Arc<Topology> {
        &self.topology
    }

    pub(super) fn layout(&self) -> Option<&Layout> {
        self.layout.as_ref().map(|(_, layout)| layout)
    }

    pub(super) fn is_delayed(&self) -> bool {
        self.assigns_from.is_some()
    }

    pub(super) fn reported(&self) -> &BTreeMap<String, [TaskOffsets; 2]> {
        &self.reported
    }

    pub fn bytes(&self) -> usize {
        self.membership.bytes() + self.topology_bytes + self.reported_bytes
    }

    pub fn subscribed(&self) -> Subscribed {
        let parts = self.topology.parts.iter().filter(|_| !self.membership.members().is_empty());
        Subscribed::Topics(parts.flat_map(|part| part.inputs().cloned()).collect())
    }

    /// The task that consumes a partition.
    pub fn task_of(&self, partition: &TopicPartition) -> Option<PartitionId> {
        let place = *self.readers.get(&*partition.topic)?;
        Some(task(Role::Active, place, partition.index as u32))
    }

    pub fn resume(&mut self, config: &Config, context: &Context) {
        let config = config.with_own(context.topics.group_settings(&self.membership.id));
        self.membership.resume(limits(&config), context.now);
        self.refresh_layout(context);
    }

    pub fn on_deadline(&mut self, context: &mut Context) {
        self.membership.on_deadline(context);
        self.forget_departed();
    }

    pub(super) fn record(&self) -> Record {
        Record::Topology {
            group: self.membership.id.clone(),
            topology: Some(self.topology.clone()),
        }
    }

    pub fn write_tombstones(&self, context: &mut Context) {
        context.write(Record::Topology { group: self.membership.id.clone(), topology: None });
        self.membership.write_tombstones(context);
    }

    /// `on_accepted` writes whatever must precede the member's records. A refusal changes nothing.
    pub(super) fn heartbeat(
        &mut self,
        mut beat: Beat,
        config: &Config,
        context: &mut Context,
        on_accepted: impl FnOnce(&mut Context),
    ) -> Result<Outcome, GroupError> {
        let config = config.with_own(context.topics.group_settings(&self.membership.id));
        let common = self.complete(&mut beat)?;
        if self.membership.members().is_empty() {
            self.assigns_from = Some(context.now + config.streams_initial_rebalance_delay);
        }
        self.assigns_from.take_if(|from| *from <= context.now);
        self.refresh_layout(context);
        self.take_report(&common.member_id, beat.offsets);

        let (version, layout) = self.layout.as_ref().expect("it was just refreshed");
        let planner = Sticky {
            version: 2 * version + u64::from(self.is_delayed()),
            topology: &self.topology,
            tasks: if self.is_delayed() { &[] } else { &layout.tasks },
            standbys: config.streams_standbys,
            reported: &self.reported,
        };
        let outcome = self.membership.heartbeat(&common, &planner, limits(&config), context.now);
        let outcome = outcome.and_then(|outcome| {
            on_accepted(context);
            self.membership.store_and_answer(&common, outcome, context)
        });
        if beat.shuts_down && outcome.is_ok() {
            self.shut_down_by.get_or_insert(common.member_id);
        }
        self.forget_departed();
        let outcome = outcome?;
        if outcome.epoch < Epoch::JOIN {
            return Ok(Outcome { epoch: outcome.epoch, ..Outcome::default() });
        }
        Ok(Outcome {
            epoch: outcome.epoch,
            statuses: self.statuses(),
            assignment: outcome.assignment.map(|tasks| Assignment::of(&tasks, &self.topology)),
            endpoints: self.endpoints(context),
            missing: self.missing_topics(context),
        })
    }

    /// The heartbeat of a consumer that `beat` amounts to.
    fn complete(&self, beat: &mut Beat) -> Result<Heartbeat, GroupError> {
        let mut common = std::mem::take(&mut beat.common);
        let unknown = || GroupError::InvalidRequest("it names a task that the topology lacks");
        common.owned = beat
            .owned
            .as_ref()
            .map(|it| it.tasks(&self.topology).ok_or_else(unknown))
            .transpose()?;
        let known =
            self.membership.members().get(&common.member_id).and_then(|it| it.kind.process());
        let mut process =
            known.filter(|_| common.epoch != Epoch::JOIN).cloned().unwrap_or_default();
        process.id = beat.process_id.take().unwrap_or(process.id);
        process.endpoint = beat.endpoint.take().or(process.endpoint);
        process.tags = beat.tags.take().unwrap_or(process.tags);
        Ok(Heartbeat { kind: Some(Kind::Streams(process)), ..common })
    }

    fn refresh_layout(&mut self, context: &Context) {
        let version = context.topics.version();
        self.layout.take_if(|(known, _)| *known != version);
        self.layout.get_or_insert_with(|| (version, Layout::of(&self.topology, context.topics)));
    }

    fn take_report(&mut self, member: &str, offsets: [Option<TaskOffsets>; 2]) {
        for (kind, new) in offsets.into_iter().enumerate().filter_map(|(at, it)| Some((at, it?))) {
            let known = &mut self.reported.entry(member.into()).or_default()[kind];
            self.reported_bytes = self.reported_bytes + offsets_bytes(&new) - offsets_bytes(known);
            *known = new;
        }
    }

    fn forget_departed(&mut self) {
        let (members, bytes) = (self.membership.members(), &mut self.reported_bytes);
        self.reported.retain(|id, offsets| {
            let stays = members.contains_key(id);
            *bytes -= if stays { 0 } else { offsets.iter().map(offsets_bytes).sum() };
            stays
        });
        self.shut_down_by.take_if(|_| members.values().all(|member| member.epoch == Epoch::AWAY));
    }

    fn statuses(&self) -> Vec<(Status, String)> {
        let problem = self.layout().and_then(|layout| layout.problem.clone());
        let waiting = "the group waits for more members before it assigns";
        let delay = self.is_delayed().then(|| (Status::Delayed, waiting.to_owned()));
        let asked = |id| format!("member {id} has failed, and asks the application to shut down");
        let shutdown = self.shut_down_by.as_ref().map(|id| (Status::Shutdown, asked(id)));
        problem.into_iter().chain(delay).chain(shutdown).collect()
    }

    fn endpoints(&mut self, context: &Context) -> Arc<Endpoints> {
        let revision = self.membership.revision();
        self.endpoints.take_if(|(known, _)| *known != revision);
        let new =
            || (revision, Endpoints::of(&self.membership, &self.topology, context.topics).into());
        self.endpoints.get_or_insert_with(new).1.clone()
    }

    fn missing_topics(&self, context: &Context) -> BTreeMap<String, InternalTopic> {
        let Some(Layout { sizes, problem: Some(_), .. }) = self.layout() else {
            return BTreeMap::new();
        };
        let all = self.topology.parts.iter().flat_map(|part| part.internal_topics());
        let missing = all.filter(|(name, _)| context.topics.named(name).is_none());
        let sized = |(name, it): (&String, &InternalTopic)| {
            Some((name.clone(), InternalTopic { partitions: *sizes.get(name)?, ..it.clone() }))
        };
        missing.filter_map(sized).collect()
    }
}

fn limits(config: &Config) -> Limits {
    Limits { session_timeout: config.streams_session_timeout, max_size: config.streams_max_size }
}
