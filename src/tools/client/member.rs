//! A member of a classic group, which reads one topic.
//!
//! It gives up all its partitions at each rebalance. It acts only inside its methods, so its owner
//! calls `keep_alive` often, and `join` whenever `must_join` says so.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use kafka_protocol::ResponseError::{
    IllegalGeneration, MemberIdRequired, RebalanceInProgress, UnknownMemberId,
};
use kafka_protocol::messages::join_group_request::JoinGroupRequestProtocol;
use kafka_protocol::messages::sync_group_request::SyncGroupRequestAssignment;
use kafka_protocol::messages::{
    HeartbeatRequest, JoinGroupRequest, JoinGroupResponse, LeaveGroupRequest, SyncGroupRequest,
};

use super::assignment::{self, ASSIGNORS, CONSUMER, Subscription};
use super::cluster::{Cluster, millis};
use super::coordinator::{Positions, check, group_id};
use super::error::{ClientError, Result};

const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(1);
/// How often the leader looks for new partitions.
const METADATA_INTERVAL: Duration = Duration::from_secs(5);
const REBALANCE_TIMEOUT: Duration = Duration::from_secs(60);
/// A rebalance waits for its slowest member, which by Kafka's defaults may take five minutes.
const LONGEST_REBALANCE: Duration = Duration::from_secs(330);

pub struct Member {
    group: String,
    topic: String,
    session_timeout: Duration,
    /// Empty while the coordinator does not know this member.
    id: String,
    generation: i32,
    must_join: bool,
    last_heartbeat: Instant,
    /// On the leader: how many partitions it found in each of the group's topics.
    assigned_from: BTreeMap<String, i32>,
    last_metadata: Instant,
}

impl Member {
    pub fn new(group: &str, topic: &str, session_timeout: Duration) -> Member {
        Member {
            group: group.to_owned(),
            topic: topic.to_owned(),
            session_timeout,
            id: String::new(),
            generation: -1,
            must_join: true,
            last_heartbeat: Instant::now(),
            assigned_from: BTreeMap::new(),
            last_metadata: Instant::now(),
        }
    }

    pub fn must_join(&self) -> bool {
        self.must_join
    }

    /// Takes part in a rebalance. Returns this member's partitions, or `None` once `stop` says so.
    pub fn join(
        &mut self,
        cluster: &mut Cluster,
        stop: &dyn Fn() -> bool,
    ) -> Result<Option<Vec<i32>>> {
        let group = self.group.clone();
        while !stop() {
            match cluster.with_coordinator(&group, |it, node| self.join_once(it, node, stop)) {
                Ok(share) => return Ok(share),
                Err(error) => self.rejoin_or_fail(error)?,
            }
        }
        Ok(None)
    }

    /// Sends a heartbeat if one is due.
    pub fn keep_alive(&mut self, cluster: &mut Cluster) -> Result<()> {
        if self.id.is_empty()
            || self.last_heartbeat.elapsed() < HEARTBEAT_INTERVAL.min(self.session_timeout / 3)
        {
            return Ok(());
        }
        self.last_heartbeat = Instant::now();
        let request = HeartbeatRequest::default()
            .with_group_id(group_id(&self.group))
            .with_generation_id(self.generation)
            .with_member_id(self.id.clone().into());
        let outcome = cluster.with_coordinator(&self.group, |cluster, node| {
            check(cluster.call(node, &request)?.error_code, "stay in", &self.group)
        });
        outcome.or_else(|error| self.rejoin_or_fail(error))?;
        if self.last_metadata.elapsed() >= METADATA_INTERVAL {
            self.last_metadata = Instant::now();
            let counts = cluster.retry(|it| count_partitions(it, self.assigned_from.keys()))?;
            self.must_join |= counts != self.assigned_from;
        }
        Ok(())
    }

    /// Returns false if the group has moved on, and no longer takes this member's offsets.
    pub fn commit(&mut self, cluster: &mut Cluster, positions: &Positions) -> Result<bool> {
        if self.id.is_empty() {
            return Ok(false);
        }
        match cluster.commit(&self.group, (&self.id, self.generation), [(&self.topic, positions)]) {
            Ok(()) => Ok(true),
            Err(error) => self.rejoin_or_fail(error).map(|()| false),
        }
    }

    /// Lets the others take over at once, instead of after the session time-out.
    pub fn leave(mut self, cluster: &mut Cluster) -> Result<()> {
        if self.id.is_empty() {
            return Ok(());
        }
        let request = LeaveGroupRequest::default()
            .with_group_id(group_id(&self.group))
            .with_member_id(self.id.clone().into());
        let outcome = cluster.with_coordinator(&self.group, |cluster, node| {
            check(cluster.call(node, &request)?.error_code, "leave", &self.group)
        });
        outcome.or_else(|error| self.rejoin_or_fail(error))
    }

    /// Marks the member to join again if that resolves the error, and otherwise returns the error.
    fn rejoin_or_fail(&mut self, error: ClientError) -> Result<()> {
        match error.code() {
            Some(UnknownMemberId) => self.id.clear(),
            Some(RebalanceInProgress | IllegalGeneration | MemberIdRequired) => {}
            _ => return Err(error),
        }
        self.must_join = true;
        Ok(())
    }

    fn join_once(
        &mut self,
        cluster: &mut Cluster,
        node: i32,
        stop: &dyn Fn() -> bool,
    ) -> Result<Option<Vec<i32>>> {
        let protocols = ASSIGNORS.map(|name| {
            JoinGroupRequestProtocol::default()
                .with_name(name.into())
                .with_metadata(Subscription::encode(&self.topic))
        });
        let request = JoinGroupRequest::default()
            .with_group_id(group_id(&self.group))
            .with_member_id(self.id.clone().into())
            .with_session_timeout_ms(millis(self.session_timeout))
            .with_rebalance_timeout_ms(millis(REBALANCE_TIMEOUT))
            .with_protocol_type(CONSUMER.into())
            .with_protocols(protocols.into());
        let Some(joined) = cluster.call_interruptibly(node, &request, LONGEST_REBALANCE, stop)?
        else {
            return Ok(None);
        };
        if !joined.member_id.is_empty() {
            self.id = joined.member_id.to_string();
        }
        check(joined.error_code, "join", &self.group)?;
        self.generation = joined.generation_id;

        let request = SyncGroupRequest::default()
            .with_group_id(group_id(&self.group))
            .with_generation_id(self.generation)
            .with_member_id(self.id.clone().into())
            .with_protocol_type(Some(CONSUMER.into()))
            .with_protocol_name(joined.protocol_name.clone())
            .with_assignments(self.assign(cluster, joined)?);
        let Some(synced) = cluster.call_interruptibly(node, &request, LONGEST_REBALANCE, stop)?
        else {
            return Ok(None);
        };
        check(synced.error_code, "join", &self.group)?;
        (self.must_join, self.last_heartbeat) = (false, Instant::now());
        let mut share = assignment::decode_assignment(synced.assignment);
        Ok(Some(share.remove(&self.topic).unwrap_or_default()))
    }

    /// Computes the assignments. Only the leader is told the members, so others return none.
    fn assign(
        &mut self,
        cluster: &mut Cluster,
        joined: JoinGroupResponse,
    ) -> Result<Vec<SyncGroupRequestAssignment>> {
        let mut members = joined.members;
        // Static members come first, in an order that their restarts do not change.
        members.sort_by_key(|it| {
            (it.group_instance_id.is_none(), it.group_instance_id.clone(), it.member_id.clone())
        });
        let subscriptions: Vec<_> =
            members.iter().map(|member| Subscription::decode(member.metadata.clone())).collect();
        let topics: BTreeSet<_> = subscriptions.iter().flat_map(|it| &it.topics).collect();
        self.assigned_from = count_partitions(cluster, topics)?;
        let assignor = joined.protocol_name.unwrap_or_default();
        let shares = assignment::assign(&assignor, &subscriptions, &self.assigned_from);
        let assignments = members.into_iter().zip(shares).map(|(member, share)| {
            SyncGroupRequestAssignment::default()
                .with_member_id(member.member_id)
                .with_assignment(assignment::encode_assignment(share))
        });
        Ok(assignments.collect())
    }
}

/// A topic that does not exist, or that this client may not see, has none.
fn count_partitions<'a>(
    cluster: &mut Cluster,
    topics: impl IntoIterator<Item = &'a String>,
) -> Result<BTreeMap<String, i32>> {
    let count = |name: &String| match cluster.look_up(name, false) {
        Ok(topic) => Ok((name.clone(), topic.indexes().end)),
        Err(error) if error.is_retriable() => Err(error),
        Err(_) => Ok((name.clone(), 0)),
    };
    topics.into_iter().map(count).collect()
}
