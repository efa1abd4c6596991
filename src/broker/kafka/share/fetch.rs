//! ShareFetch, and ShareAcknowledge, which is the same without the fetch.

use std::collections::BTreeMap;
use std::time::Duration;

use futures_lite::future;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::{ShareAcknowledgeRequest, ShareFetchRequest};
use kafka_protocol::protocol::StrBytes;
use uuid::Uuid;

use super::acknowledgements;
use super::exchange::Exchange;
use crate::base::access::{Operation, Rate, Resource};
use crate::base::types::{PartitionId, TopicId};
use crate::broker::connection::{CloseReason, Connection};
use crate::broker::kafka::codes::count_errors;
use crate::broker::kafka::fetch::{deadline_after, most_bytes, reserve};
use crate::broker::kafka::replies::Response;
use crate::broker::queue::{Acknowledgement, Departure, MemberKey, Visit, Wanted};
use crate::broker::state::{Part, Reservation, SessionKey, ShareSessions, Step};
use crate::runtime::io;
use crate::storage::log::Watch;
use crate::wire::protocol::queues::{ShareResponse, SharedPartition};
use crate::wire::protocol::{Api, ProtocolError, Request};

const NOTHING: Wanted =
    Wanted { records: 0, bytes: 0, min_bytes: 0, whole_batches: false, is_first: true };

/// Either request.
struct Asked {
    group: Option<StrBytes>,
    member: Option<StrBytes>,
    epoch: i32,
    /// Every partition that is named, with its acknowledgements or what is wrong with them.
    named: BTreeMap<PartitionId, Result<Vec<Acknowledgement>, &'static str>>,
    /// These are empty in ShareAcknowledge.
    added: Vec<PartitionId>,
    forgotten: Vec<PartitionId>,
    wanted: Wanted,
    wait: Duration,
    /// A reason to refuse all of it.
    problem: Option<(ResponseError, &'static str)>,
}

fn partition(topic: Uuid, index: i32) -> PartitionId {
    PartitionId { topic: TopicId(topic), index: index as u32 }
}

/// The fields that both requests have, under the same names.
macro_rules! asked {
    ($body:ident) => {{
        let (mut named, mut problem) = (BTreeMap::new(), None);
        for topic in &$body.topics {
            for it in &topic.partitions {
                let batches = it.acknowledgement_batches.iter();
                let sent =
                    batches.map(|it| (it.first_offset, it.last_offset, &it.acknowledge_types[..]));
                let parsed = acknowledgements::parse(sent, $body.is_renew_ack);
                if named.insert(partition(topic.topic_id, it.partition_index), parsed).is_some() {
                    problem = Some((ResponseError::InvalidRequest, "a partition is named twice"));
                }
            }
        }
        let (added, forgotten, wait) = Default::default();
        let (group, member) = ($body.group_id.clone().map(|it| it.0), $body.member_id.clone());
        let (epoch, wanted) = ($body.share_session_epoch, NOTHING);
        Asked { group, member, epoch, named, added, forgotten, wanted, wait, problem }
    }};
}

impl Asked {
    fn of_acknowledge(body: ShareAcknowledgeRequest) -> Asked {
        let asked = asked!(body);
        let opens = (ResponseError::InvalidShareSessionEpoch, "only a fetch opens a session");
        Asked {
            problem: (asked.epoch == ShareSessions::OPEN).then_some(opens).or(asked.problem),
            ..asked
        }
    }

    fn of_fetch(body: ShareFetchRequest) -> Asked {
        let asked = asked!(body);
        let limits = [body.max_records, body.max_bytes, body.min_bytes, body.max_wait_ms];
        let [records, bytes, min_bytes, wait_ms] = limits.map(|it| it.max(0) as usize);
        let acknowledges = asked.named.values().any(|it| !it.as_ref().is_ok_and(Vec::is_empty));
        let problem = match body.share_acquire_mode {
            _ if body.is_renew_ack && limits != [0; 4] => {
                Some("a fetch that renews must have 0 for all of its limits")
            }
            _ if asked.epoch == ShareSessions::OPEN && acknowledges => {
                Some("a fetch that opens a session cannot acknowledge")
            }
            0 | 1 => None,
            _ => Some("the acquire mode must be 0 or 1"),
        };
        let forgotten = body.forgotten_topics_data.iter();
        let forgotten = forgotten
            .flat_map(|it| it.partitions.iter().map(|index| partition(it.topic_id, *index)));
        let whole_batches = body.share_acquire_mode == 0;
        let records = if asked.epoch == ShareSessions::CLOSE { 0 } else { records as i64 };
        Asked {
            added: asked.named.keys().copied().collect(),
            forgotten: forgotten.collect(),
            wanted: Wanted { records, bytes, min_bytes, whole_batches, is_first: true },
            wait: Duration::from_millis(wait_ms as u64),
            problem: problem.map(|it| (ResponseError::InvalidRequest, it)).or(asked.problem),
            ..asked
        }
    }

    fn decode(request: &Request) -> Result<Asked, ProtocolError> {
        Ok(match request.header.api {
            Api::ShareFetch => Asked::of_fetch(request.decode()?),
            _ => Asked::of_acknowledge(request.decode()?),
        })
    }

    /// Moves the member's session on, and returns its partitions.
    fn admit(
        &mut self,
        connection: &Connection,
    ) -> Result<(SessionKey, Vec<Part>), (ResponseError, Option<String>)> {
        let is_id = |id: &StrBytes| (1..=i16::MAX as usize).contains(&id.len());
        let invalid = |message: &str| (ResponseError::InvalidRequest, Some(message.into()));
        // They are taken, so that they do not keep the request's buffer alive during the wait.
        let (group, member) = (self.group.take().filter(is_id), self.member.take().filter(is_id));
        let group =
            group.ok_or_else(|| invalid("a group's id must have from 1 to 32,767 bytes"))?;
        connection
            .who()
            .check(Operation::Read, Resource::Group(&group))
            .map_err(|it| (it, None))?;
        let member =
            member.ok_or_else(|| invalid("a member's id must have from 1 to 32,767 bytes"))?;
        if let Some((error, message)) = self.problem {
            return Err((error, Some(message.into())));
        }
        let (broker, key) =
            (&connection.core.broker, (group.as_str().into(), MemberKey::of(&member)));
        let (epoch, peer) = (self.epoch, connection.client.peer);
        let step = Step { epoch, peer, added: &self.added, forgotten: &self.forgotten };
        let parts = broker.share_sessions.advance(&key, step);
        if let Err(ResponseError::ShareSessionLimitReached) = parts {
            connection.core.warn(format_args!(
                "a share consumer was refused; raise group.share.max.share.sessions or --memory"
            ));
        }
        Ok((key, parts.map_err(|error| (error, None))?))
    }
}

pub async fn fetch(connection: &Connection, request: Request) -> Result<Response, CloseReason> {
    let (mut header, mut asked) = (request.header, Asked::decode(&request)?);
    drop(request);
    let (response, memory) = match asked.admit(connection) {
        Ok((key, parts)) => {
            let (partitions, memory) = exchange(connection, &key, asked, parts).await;
            let lock_ms = connection.core.broker.queues.settings_of(&key.0).lock.as_millis() as i32;
            (ShareResponse { failure: None, lock_ms, partitions }, memory)
        }
        Err(failure) => {
            (ShareResponse { failure: Some(failure), ..ShareResponse::default() }, None)
        }
    };
    connection.client.meter.charge(Rate::Fetch, memory.as_ref().map_or(0, Reservation::bytes));
    header.throttle_ms = connection.client.meter.throttle_ms();
    let failures = response.partitions.iter().flat_map(|it| [&it.failure, &it.acknowledge_failure]);
    let errors = failures.chain([&response.failure]).flatten().map(|it| it.0);
    count_errors(&connection.core, header.api, errors);
    let slices = response.encode(&header)?;
    let mut memory = memory.unwrap_or_else(|| connection.core.memory.responses.hold(0));
    memory.resize(slices.iter().map(|it| it.len()).sum());
    Ok(Response { slices: slices.into(), memory: Some(memory) })
}

async fn exchange(
    connection: &Connection,
    key: &SessionKey,
    asked: Asked,
    mut parts: Vec<Part>,
) -> (Vec<SharedPartition>, Option<Reservation>) {
    let (core, mut exchange) = (&connection.core, Exchange::new(connection, key));
    let departure = (asked.epoch == ShareSessions::CLOSE).then_some(Departure::Closed);
    let fetches = asked.wanted.records > 0;
    // Each partition has its turn at being the first.
    let turn = asked.epoch.max(0) as usize % parts.len().max(1);
    parts.rotate_left(turn);
    let (mut named, expected) = (BTreeMap::new(), Vec::from_iter(asked.named.keys().copied()));
    for (id, parsed) in asked.named {
        let refuse = |message: &str| Some((ResponseError::InvalidRequest, Some(message.into())));
        exchange.answer(id).acknowledge_failure = parsed.as_ref().err().and_then(|it| refuse(it));
        named.insert(id, parsed.unwrap_or_default());
    }
    let visit = |part: &Part| {
        let (acknowledgements, fetches) =
            (named.remove(&part.id).unwrap_or_default(), fetches && part.is_fetched);
        (part.id, Visit { acknowledgements, is_new: part.is_new, fetches, departure })
    };
    let mut visits = Vec::from_iter(parts.iter().map(visit));
    visits.extend(
        named
            .into_iter()
            .map(|(id, acknowledgements)| (id, Visit { acknowledgements, ..Visit::default() })),
    );
    visits.retain(|(_, it)| {
        it.is_new || it.fetches || it.departure.is_some() || !it.acknowledgements.is_empty()
    });
    if !fetches {
        exchange.visit(visits, NOTHING, None).await;
        // librdkafka crashes on an answer for a partition that it has not named.
        let mut answers = exchange.finish().await;
        answers.retain(|it| expected.binary_search(&it.id).is_ok());
        return (answers, None);
    }

    let (mut deadline, most) = (deadline_after(connection, asked.wait), most_bytes(connection));
    // A large batch could throttle the member for longer than its locks last.
    let whole_batches = asked.wanted.whole_batches && !connection.client.meter.is_on();
    loop {
        let (mut memory, bytes) =
            reserve(&core.memory.responses, asked.wanted.bytes.min(most)).await;
        let watch = (io::now() < deadline).then(|| Watch::new(1));
        let min_bytes = if watch.is_some() { asked.wanted.min_bytes } else { 0 };
        exchange
            .visit(
                visits,
                Wanted { bytes, min_bytes, whole_batches, ..asked.wanted },
                watch.as_ref(),
            )
            .await;
        memory.resize(exchange.bytes);
        let Some(watch) = watch.filter(|_| !exchange.is_final()) else {
            return (exchange.finish().await, Some(memory));
        };
        deadline = exchange.longest_wait.map_or(deadline, |wait| deadline.min(io::now() + wait));
        let has_gone = future::or(
            async {
                watch.fired().await;
                false
            },
            async {
                connection.stream.closed().await;
                true
            },
        );
        if io::timeout_at(deadline, has_gone).await == Some(true)
            || !core.broker.share_sessions.is_open(key)
        {
            return (exchange.finish().await, None);
        }
        let again = parts.iter().filter(|it| it.is_fetched);
        visits = again.map(|it| (it.id, Visit { fetches: true, ..Visit::default() })).collect();
    }
}

/// Releases the records of the members whose connection has closed.
pub async fn close_sessions(connection: &Connection) {
    for (key, session) in connection.core.broker.share_sessions.close_all_of(connection.client.peer)
    {
        let leave =
            |id| (id, Visit { departure: Some(Departure::Disconnected), ..Visit::default() });
        let visits = session.partitions.into_keys().map(leave).collect();
        Exchange::new(connection, &key).visit(visits, NOTHING, None).await;
    }
}
