//! The brokers of a cluster, the leaders of its partitions, and connections to them.

use std::collections::{BTreeMap, HashMap};
use std::time::{Duration, Instant};

use kafka_protocol::ResponseError;
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::metadata_response::MetadataResponseTopic;
use kafka_protocol::messages::{BrokerId, MetadataRequest, SaslHandshakeRequest, TopicName};
use kafka_protocol::protocol::Request;
use uuid::Uuid;

use super::connection::{Connection, Pending};
use super::dialing::{Attempts, STAGGER};
use super::error::{Backoff, ClientError, Rejection, Result};
use crate::settings::HostPort;
use crate::wire::security::client::Security;

/// Kafka reports a topic as unknown both while it is creating it and when it will not create it.
/// The client assumes the former for this long.
const CREATION_GRACE: Duration = Duration::from_secs(5);
const STOP_CHECK_INTERVAL: Duration = Duration::from_millis(100);

pub struct Cluster {
    bootstrap: Vec<HostPort>,
    timeout: Duration,
    pub security: Security,
    pub(super) brokers: HashMap<i32, HostPort>,
    controller: i32,
    /// Whether logs end at their first open transaction, and aborted records are left out.
    pub committed_only: bool,
    /// The group that was last dealt with, and the broker that coordinates it.
    pub(super) coordinator: Option<(String, i32)>,
    /// For requests that any broker can answer. It never has one in flight between calls.
    any: Option<Connection>,
    connections: HashMap<i32, Connection>,
}

pub struct Topic {
    pub name: String,
    /// `None` from brokers that are older than topic ids.
    pub id: Option<Uuid>,
    pub internal: bool,
    /// By index.
    pub partitions: Vec<Partition>,
}

#[derive(serde::Serialize)]
pub struct Partition {
    pub leader: Option<i32>,
    pub replicas: Vec<i32>,
    pub in_sync: Vec<i32>,
}

impl Cluster {
    /// Connects to the first of `bootstrap` that answers, and does not try again if none does.
    ///
    /// `timeout` bounds each later wait, and how long a failing operation is tried again.
    pub fn connect(
        bootstrap: &[HostPort],
        timeout: Duration,
        security: Security,
    ) -> Result<Cluster> {
        let any = Attempts::new(timeout, &security).race(bootstrap)?;
        Ok(Cluster::over(any, bootstrap.to_vec(), timeout, security))
    }

    pub(super) fn over(
        any: Connection,
        bootstrap: Vec<HostPort>,
        timeout: Duration,
        security: Security,
    ) -> Cluster {
        Cluster {
            bootstrap,
            timeout,
            security,
            brokers: HashMap::new(),
            controller: -1,
            committed_only: false,
            coordinator: None,
            any: Some(any),
            connections: HashMap::new(),
        }
    }

    /// Every topic, by name.
    pub fn topics(&mut self) -> Result<Vec<Topic>> {
        let all = MetadataRequest::default().with_topics(None);
        let mut topics = self.retry(|cluster| cluster.metadata(&all))?;
        topics.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(topics.into_iter().map(Topic::from).collect())
    }

    /// A topic that must exist.
    pub fn topic(&mut self, name: &str) -> Result<Topic> {
        self.retry(|cluster| cluster.look_up(name, false))
    }

    /// A topic that is being created, or, with `create`, that the broker may create on demand.
    pub fn await_topic(&mut self, name: &str, create: bool) -> Result<Topic> {
        let (started, grace) = (Instant::now(), CREATION_GRACE.min(self.timeout / 2));
        self.retry(|cluster| match cluster.look_up(name, create) {
            Err(ClientError::UnknownTopic(_)) if started.elapsed() < grace => {
                Err(Rejection::from(ResponseError::LeaderNotAvailable).of(format!("find {name:?}")))
            }
            outcome => outcome,
        })
    }

    /// Asks once which brokers there are, and where.
    pub fn addresses(&mut self) -> Result<BTreeMap<i32, HostPort>> {
        self.nodes().map(|_| self.brokers.clone().into_iter().collect())
    }

    /// Where a broker that the last metadata listed can be reached.
    pub fn address(&self, node: i32) -> Result<&HostPort> {
        self.brokers.get(&node).ok_or_else(|| unavailable(node))
    }

    pub fn timeout(&self) -> Duration {
        self.timeout
    }

    /// Repeats `attempt` while it fails in a way that may pass, until the time-out.
    pub(super) fn retry<T>(
        &mut self,
        mut attempt: impl FnMut(&mut Self) -> Result<T>,
    ) -> Result<T> {
        let mut backoff = Backoff::new(self.timeout);
        loop {
            match attempt(self) {
                Ok(value) => return Ok(value),
                Err(error) => backoff.after(error)?,
            }
        }
    }

    /// Asks once for a topic's present state.
    pub(super) fn look_up(&mut self, name: &str, create: bool) -> Result<Topic> {
        let wanted = MetadataRequestTopic::default().with_name(Some(topic_name(name)));
        let request = MetadataRequest::default()
            .with_topics(Some(vec![wanted]))
            .with_allow_auto_topic_creation(create);
        let unknown = || ClientError::UnknownTopic(name.to_owned());
        let topic = self.metadata(&request)?.pop().ok_or_else(unknown)?;
        match ResponseError::try_from_code(topic.error_code) {
            Some(ResponseError::UnknownTopicOrPartition) => Err(unknown()),
            Some(code) => Err(Rejection::from(code).of(format!("use topic {name:?}"))),
            None if topic.partitions.is_empty() => Err(unknown()),
            None => Ok(topic.into()),
        }
    }

    /// Updates the leaders of the partitions that `topic` has. If that fails they stay as they
    /// were, and the next request to them shows what is wrong.
    pub(super) fn refresh(&mut self, topic: &mut Topic) {
        match self.look_up(&topic.name, false) {
            Ok(fresh) => {
                topic.partitions.iter_mut().zip(fresh.partitions).for_each(|(old, new)| *old = new)
            }
            Err(error) => tracing::debug!("cannot look up the leaders: {error}"),
        }
    }

    /// The connection to the bootstrap broker that answered.
    pub(super) fn take_connection(&mut self) -> Result<Connection> {
        self.any.take().map_or_else(|| self.open_any(), Ok)
    }

    pub(super) fn call_any<R: Request>(&mut self, request: &R) -> Result<R::Response> {
        let mut connection = self.take_connection()?;
        let response = connection
            .call(request)
            .map_err(|error| self.missing_login(&error).unwrap_or(error))?;
        self.any = Some(connection);
        Ok(response)
    }

    /// Finds out whether the broker closed the connection because it requires a login.
    pub(super) fn missing_login(&self, error: &ClientError) -> Option<ClientError> {
        let is_possible =
            matches!(error, ClientError::Disconnected { .. }) && self.security.login.is_none();
        let mut connection = is_possible.then(|| self.open_any())?.ok()?;
        let code = connection.call(&SaslHandshakeRequest::default()).ok()?.error_code;
        (code == ResponseError::UnsupportedSaslMechanism.code())
            .then(|| connection.access_error("it needs a login; give --user, or --command-config"))
    }

    pub(super) fn call_controller<R: Request>(&mut self, request: &R) -> Result<R::Response> {
        self.nodes()?;
        self.call(self.controller, request)
    }

    /// Asks once which brokers there are.
    pub(super) fn nodes(&mut self) -> Result<Vec<i32>> {
        self.metadata(&MetadataRequest::default().with_topics(Some(Vec::new())))?;
        Ok(self.brokers.keys().copied().collect())
    }

    /// A call that the broker may hold for up to `longest`. `None` if `stop` said to give it up.
    pub(super) fn call_interruptibly<R: Request>(
        &mut self,
        node: i32,
        request: &R,
        longest: Duration,
        stop: &dyn Fn() -> bool,
    ) -> Result<Option<R::Response>> {
        let (started, pending) = (Instant::now(), self.send(node, request)?);
        // The connection is put back only once the response has been read.
        let mut connection = self.connections.remove(&node).ok_or_else(|| unavailable(node))?;
        while !connection.is_answered(STOP_CHECK_INTERVAL)? && started.elapsed() < longest {
            if stop() {
                return Ok(None);
            }
        }
        let response = connection.receive(pending)?;
        self.connections.insert(node, connection);
        Ok(Some(response))
    }

    pub(super) fn call<R: Request>(&mut self, node: i32, request: &R) -> Result<R::Response> {
        let pending = self.send(node, request)?;
        self.receive(node, pending)
    }

    /// After an error here or in `receive`, read the node's other responses before sending again.
    pub(super) fn send<R: Request>(&mut self, node: i32, request: &R) -> Result<Pending<R>> {
        let connection = self.connection(node, Duration::MAX)?;
        connection.send(request).inspect_err(|_| drop(self.connections.remove(&node)))
    }

    /// The connection to `node`. If there is none yet, it waits for one for `longest` at most.
    pub(super) fn connection(&mut self, node: i32, longest: Duration) -> Result<&mut Connection> {
        if !self.connections.contains_key(&node) {
            let connection = self.open(node, longest)?;
            self.connections.insert(node, connection);
        }
        self.connections.get_mut(&node).ok_or_else(|| unavailable(node))
    }

    /// Gives up early on a broker that leaves the metadata, as a hung one does once it is fenced.
    pub(super) fn open(&mut self, node: i32, longest: Duration) -> Result<Connection> {
        let (started, mut attempts) = (Instant::now(), Attempts::new(self.timeout, &self.security));
        let unreachable = move |address, cause| ClientError::Unreachable { node, address, cause };
        attempts.start(self.address(node)?, false, unreachable);
        loop {
            if let Some((_, outcome, _)) = attempts.next(STAGGER) {
                return outcome;
            }
            // If the broker that gives the metadata is the hung one, there is no use in asking it.
            let asked = self.any.as_ref().map(|any| &any.address);
            let can_ask = asked.is_some() && asked != self.brokers.get(&node);
            if started.elapsed() >= longest
                || (can_ask && self.nodes().is_ok_and(|nodes| !nodes.contains(&node)))
            {
                return Err(unavailable(node));
            }
        }
    }

    pub(super) fn receive<R: Request>(
        &mut self,
        node: i32,
        pending: Pending<R>,
    ) -> Result<R::Response> {
        let connection = self.connections.get_mut(&node).ok_or_else(|| unavailable(node))?;
        connection.receive(pending).inspect_err(|_| drop(self.connections.remove(&node)))
    }

    fn metadata(&mut self, request: &MetadataRequest) -> Result<Vec<MetadataResponseTopic>> {
        let mut response = self.call_any(request);
        if let Err(ClientError::Disconnected { hint, .. }) = &mut response {
            *hint = "the broker; `corelog cluster status` shows if it has not joined";
        }
        let response = response?;
        self.controller = response.controller_id.0;
        self.brokers = (response.brokers.iter())
            .map(|b| (b.node_id.0, HostPort { host: b.host.to_string(), port: b.port as u16 }))
            .collect();
        Ok(response.topics)
    }

    fn open_any(&self) -> Result<Connection> {
        let others = self.brokers.values().filter(|it| !self.bootstrap.contains(it));
        Attempts::new(self.timeout, &self.security).race(self.bootstrap.iter().chain(others))
    }
}

impl Topic {
    /// Fails unless the topic has this partition.
    pub fn partition(&self, index: i32) -> Result<&Partition> {
        let partition = usize::try_from(index).ok().and_then(|index| self.partitions.get(index));
        partition.ok_or_else(|| ClientError::UnknownPartition {
            topic: self.name.clone(),
            partition: index,
            count: self.partitions.len() as i64,
        })
    }

    pub fn indexes(&self) -> std::ops::Range<i32> {
        0..self.partitions.len() as i32
    }

    pub fn leader(&self, index: i32) -> Result<i32> {
        self.partition(index)?.leader.ok_or_else(|| {
            Rejection::from(ResponseError::LeaderNotAvailable).of(self.action("reach", index))
        })
    }

    /// Fails unless `code` is Kafka's code for success. `verb` is what was done to the partition.
    pub(super) fn check(&self, code: i16, verb: &str, index: i32) -> Result<()> {
        Rejection::check(code, None).map_err(|refusal| refusal.of(self.action(verb, index)))
    }

    /// Words for an error: `verb` applied to one partition.
    pub(super) fn action(&self, verb: &str, index: i32) -> String {
        format!("{verb} partition {index} of {:?}", self.name)
    }
}

impl From<MetadataResponseTopic> for Topic {
    fn from(mut topic: MetadataResponseTopic) -> Topic {
        let ids = |brokers: &[BrokerId]| brokers.iter().map(|broker| broker.0).collect();
        topic.partitions.sort_by_key(|partition| partition.partition_index);
        let partitions = topic.partitions.iter().map(|partition| Partition {
            leader: Some(partition.leader_id.0).filter(|&node| node >= 0),
            replicas: ids(&partition.replica_nodes),
            in_sync: ids(&partition.isr_nodes),
        });
        Topic {
            name: topic.name.map(|name| name.to_string()).unwrap_or_default(),
            id: Some(topic.topic_id).filter(|id| !id.is_nil()),
            internal: topic.is_internal,
            partitions: partitions.collect(),
        }
    }
}

/// A duration, as requests carry it.
pub fn millis(duration: Duration) -> i32 {
    duration.as_millis().try_into().unwrap_or(i32::MAX)
}

pub fn topic_name(name: &str) -> TopicName {
    TopicName(name.to_owned().into())
}

pub(super) fn unavailable(node: i32) -> ClientError {
    Rejection::from(ResponseError::NetworkException).of(format!("reach broker {node}"))
}
