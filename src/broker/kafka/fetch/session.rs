//! Fetch sessions (KIP-227): a request names only the partitions whose position has changed, and a
//! response only those with new records, offsets or errors.
//!
//! A session ends with its connection. A client that reconnects is told so, and opens another.

use hashlink::LinkedHashMap;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::{FetchRequest, TopicName};
use tokio::sync::OwnedSemaphorePermit;
use uuid::Uuid;

use crate::base::types::{LeaderEpoch, NodeId, Offset, TopicId};
use crate::broker::kafka::target;
use crate::broker::state::Core;
use crate::runtime::io;
use crate::storage::log::{Fetched, Isolation};
use crate::wire::protocol::{DEBUGGING_REPLICA, FetchedPartition, TopicRef};

const SESSIONS_PER_CONNECTION: usize = 8;
/// What a partition takes in a session, apart from its topic's name.
const PARTITION_BYTES: usize = 160;
/// The epochs of a full fetch that opens a session, and of one that does not.
const OPEN: i32 = 0;
const CLOSE: i32 = -1;

const FIRST_VERSION_FOR_FOLLOWERS: i16 = 11;

pub struct Position {
    pub offset: Offset,
    pub max_bytes: usize,
    pub leader_epoch: LeaderEpoch,
    /// A follower in the client's rack, which the next response names in place of records.
    pub nearer: Option<NodeId>,
    /// The log's start, last stable offset and end, as the client last heard them.
    reported: Option<[Offset; 3]>,
}

pub fn isolation(level: i8) -> Isolation {
    if level == 1 { Isolation::Committed } else { Isolation::Uncommitted }
}

/// What a client may be shown.
#[derive(Clone, Copy, Default)]
pub struct View {
    /// Whether it can be served by a replica that does not lead.
    pub from_followers: bool,
    /// From the client's latest request.
    pub isolation: Isolation,
    /// Whether it gets the log as it is stored, with the empty batches that fill gaps.
    pub as_stored: bool,
}

/// A fetch without a session has one with id 0, which is not kept.
#[derive(Default)]
pub struct Session {
    pub id: i32,
    /// Those that have waited longest for records are first, so none is starved.
    pub partitions: LinkedHashMap<(TopicRef, i32), Position>,
    pub view: View,
    next_epoch: i32,
    uses_ids: bool,
    /// Its slot, and its share of the memory that all sessions may hold.
    permits: Option<(OwnedSemaphorePermit, OwnedSemaphorePermit)>,
}

/// The sessions of one connection, the longest unused first.
#[derive(Default)]
pub struct Sessions(Vec<Session>);

impl Sessions {
    /// Takes out the request's session, or makes one, and brings it up to date.
    pub fn open(
        &mut self,
        core: &Core,
        request: &FetchRequest,
        version: i16,
    ) -> Result<Session, ResponseError> {
        let uses_ids = version >= TopicRef::FIRST_VERSION_WITH_IDS;
        let known = self.0.iter().position(|session| session.id == request.session_id);
        if [OPEN, CLOSE].contains(&request.session_epoch) {
            known.map(|place| self.0.remove(place));
            let mut session = Session { uses_ids, next_epoch: 1, ..Session::default() };
            session.view.from_followers = version >= FIRST_VERSION_FOR_FOLLOWERS;
            session.update(request);
            if request.session_epoch == OPEN && session.reserve_cache(core) {
                session.id = (io::random() % i32::MAX as u64) as i32 + 1;
            }
            return Ok(session);
        }
        let place = known.ok_or(ResponseError::FetchSessionIdNotFound)?;
        if self.0[place].next_epoch != request.session_epoch {
            return Err(ResponseError::InvalidFetchSessionEpoch);
        }
        if self.0[place].uses_ids != uses_ids {
            return Err(ResponseError::FetchSessionTopicIdError);
        }
        let mut session = self.0.remove(place);
        session.next_epoch = session.next_epoch.checked_add(1).unwrap_or(1);
        session.update(request);
        if !session.reserve_cache(core) {
            return Err(ResponseError::FetchSessionIdNotFound);
        }
        if session.partitions.is_empty() {
            session.id = 0;
        }
        Ok(session)
    }

    pub fn keep(&mut self, session: Session) {
        if session.id != 0 {
            self.0.drain(..usize::from(self.0.len() == SESSIONS_PER_CONNECTION));
            self.0.push(session);
        }
    }
}

impl Session {
    fn topic(&self, name: &TopicName, id: Uuid) -> TopicRef {
        match self.uses_ids {
            true => TopicRef::Id(TopicId(id)),
            false => target::detach(&TopicRef::Name(name.0.clone())),
        }
    }

    fn update(&mut self, request: &FetchRequest) {
        self.view.isolation = isolation(request.isolation_level);
        self.view.as_stored = [request.replica_id, request.replica_state.replica_id]
            .contains(&DEBUGGING_REPLICA.into());
        for wanted in &request.topics {
            let topic = self.topic(&wanted.topic, wanted.topic_id);
            for partition in &wanted.partitions {
                let key = (topic.clone(), partition.partition);
                let position = Position {
                    offset: Offset(partition.fetch_offset),
                    max_bytes: partition.partition_max_bytes.max(0) as usize,
                    leader_epoch: LeaderEpoch(partition.current_leader_epoch),
                    nearer: None,
                    reported: self.partitions.get(&key).and_then(|known| known.reported),
                };
                self.partitions.replace(key, position);
            }
        }
        for forgotten in &request.forgotten_topics_data {
            let topic = self.topic(&forgotten.topic, forgotten.topic_id);
            for index in &forgotten.partitions {
                self.partitions.remove(&(topic.clone(), *index));
            }
        }
    }

    /// Reserves a slot and memory for the session's present size, and returns whether it has them.
    fn reserve_cache(&mut self, core: &Core) -> bool {
        let broker = &core.broker;
        let name_len = |topic: &TopicRef| match topic {
            TopicRef::Name(name) => name.len(),
            TopicRef::Id(_) => 0,
        };
        let sizes = self.partitions.keys().map(|(topic, _)| PARTITION_BYTES + name_len(topic));
        let bytes = u32::try_from(sizes.sum::<usize>()).unwrap_or(u32::MAX);
        if self.permits.as_ref().is_none_or(|(_, held)| held.num_permits() != bytes as usize) {
            let slot = self.permits.take().map(|(slot, _)| slot);
            let slot = slot.or_else(|| broker.session_slots.clone().try_acquire_owned().ok());
            self.permits =
                slot.zip(broker.session_bytes.clone().try_acquire_many_owned(bytes).ok());
            if self.permits.is_none() && broker.settings.fetch_session_slots > 0 {
                core.warn(format_args!(
                    "no capacity for a fetch session, so its client sends full fetches; raise \
                     max.incremental.fetch.session.cache.slots, or --memory"
                ));
            }
        }
        self.permits.is_some()
    }

    /// The partitions that the response must name, given an outcome for each in order.
    pub fn report(
        &mut self,
        outcomes: Vec<Result<Fetched, ResponseError>>,
    ) -> Vec<FetchedPartition> {
        let mut changed = Vec::new();
        for (((topic, index), position), outcome) in self.partitions.iter_mut().zip(outcomes) {
            let bounds =
                outcome.as_ref().ok().map(|it| [it.bounds.start, it.stable, it.bounds.end]);
            let unchanged = std::mem::replace(&mut position.reported, bounds) == bounds;
            let nearer = position.nearer.take();
            match outcome {
                Ok(fetched) if unchanged && nearer.is_none() && fetched.len == 0 => {}
                Ok(Fetched { pieces, bounds, stable, aborted, .. }) => {
                    changed.push(FetchedPartition {
                        topic: topic.clone(),
                        index: *index,
                        error: None,
                        high_watermark: bounds.end,
                        last_stable_offset: stable,
                        aborted: aborted.iter().map(|span| (span.producer, span.first)).collect(),
                        log_start_offset: bounds.start,
                        preferred_replica: nearer,
                        leader: None,
                        records: pieces,
                    })
                }
                Err(error) => changed.push(FetchedPartition::failed(topic.clone(), *index, error)),
            }
        }
        for served in changed.iter().filter(|it| self.id != 0 && !it.records.is_empty()) {
            self.partitions.to_back(&(served.topic.clone(), served.index));
        }
        changed
    }
}
