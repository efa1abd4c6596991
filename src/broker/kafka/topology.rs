//! The brokers and the replicas, as responses describe them. A node on its own has every replica.

use std::borrow::Cow;
use std::cell::OnceCell;
use std::sync::Arc;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::BrokerId;

use crate::base::types::NodeId;
use crate::broker::connection::Connection;
use crate::cluster::controller::{Assignment, Image, Registration};
use crate::runtime::shard::Route;

pub struct Topology<'a> {
    connection: &'a Connection,
    image: Option<Arc<Image>>,
    reachable: OnceCell<Vec<NodeId>>,
}

/// A broker, at the listener that has the name of the client's own.
pub struct Endpoint {
    pub id: BrokerId,
    pub host: String,
    pub port: i32,
    pub rack: Option<String>,
}

pub struct Placed<'a> {
    pub assignment: Cow<'a, Assignment>,
    pub offline: Vec<BrokerId>,
    /// There is a leader, and it has the client's listener.
    is_reachable: bool,
}

pub fn broker_ids(nodes: &[NodeId]) -> Vec<BrokerId> {
    nodes.iter().map(|node| BrokerId(node.0)).collect()
}

impl Placed<'_> {
    pub fn leader(&self) -> BrokerId {
        BrokerId(self.assignment.leader.filter(|_| self.is_reachable).map_or(-1, |it| it.0))
    }

    /// `knows_listeners` is whether the client understands LISTENER_NOT_FOUND.
    pub fn error_code(&self, knows_listeners: bool) -> i16 {
        match self.assignment.leader {
            Some(_) if self.is_reachable => 0,
            Some(_) if knows_listeners => ResponseError::ListenerNotFound.code(),
            _ => ResponseError::LeaderNotAvailable.code(),
        }
    }
}

impl<'a> Topology<'a> {
    pub fn of(connection: &'a Connection) -> Topology<'a> {
        let cluster = connection.core.broker.catalog.cluster.as_ref();
        let image = cluster.map(|cluster| cluster.image());
        Topology { connection, image, reachable: OnceCell::new() }
    }

    /// Any node takes admin requests, so each names itself as the controller.
    pub fn me(&self) -> Endpoint {
        let (broker, advertised) =
            (&self.connection.core.broker, &self.connection.client.advertised);
        let (id, rack) = (BrokerId(broker.settings.node_id), broker.settings.cluster.rack.clone());
        Endpoint { id, host: advertised.host.clone(), port: advertised.port.into(), rack }
    }

    /// The live brokers, or this one alone if it knows of none.
    pub fn brokers(&self) -> Vec<Endpoint> {
        let nodes = self.image.iter().flat_map(|image| image.members.keys());
        let live: Vec<_> = nodes.filter_map(|node| self.broker(*node)).collect();
        if live.is_empty() { vec![self.me()] } else { live }
    }

    /// The brokers that have registered, and send no heartbeats.
    pub fn fenced_brokers(&self) -> Vec<Endpoint> {
        let members = self.image.iter().flat_map(|image| &image.members);
        members.filter(|(_, it)| !it.live).filter_map(|(node, _)| self.endpoint(*node)).collect()
    }

    pub fn broker(&self, node: NodeId) -> Option<Endpoint> {
        self.endpoint(node).filter(|_| self.image.as_ref().is_none_or(|image| image.is_live(node)))
    }

    /// Whether the node has the client's listener.
    pub fn reaches(&self, node: NodeId) -> bool {
        let Some(image) = &self.image else { return true };
        let nodes = image.members.keys().copied().filter(|node| self.endpoint(*node).is_some());
        self.reachable.get_or_init(|| nodes.collect()).contains(&node)
    }

    fn endpoint(&self, node: NodeId) -> Option<Endpoint> {
        let (Some(image), me) = (&self.image, self.me()) else { return Some(self.me()) };
        let Registration { listeners, rack, .. } = image.registration(node)?;
        if node.0 == me.id.0 {
            return Some(me);
        }
        let own = &image.registration(NodeId(me.id.0))?.listeners;
        let (name, ..) = own
            .iter()
            .max_by_key(|(_, host, port)| (i32::from(*port) == me.port, *host == me.host))?;
        let (_, host, port) = listeners.iter().find(|(other, ..)| other == name)?;
        Some(Endpoint {
            id: BrokerId(node.0),
            host: host.clone(),
            port: (*port).into(),
            rack: rack.clone(),
        })
    }

    /// 0 for a topic that the cluster no longer has.
    pub fn partition_count(&self, route: &Route) -> usize {
        let known = |image: &Arc<Image>| {
            image.topics.get(&route.id).map_or(0, |topic| topic.partitions.len())
        };
        self.image.as_ref().map_or(usize::MAX, known).min(route.partitions.len())
    }

    /// `index` is below the [count](Topology::partition_count).
    pub fn partition(&self, route: &Route, index: usize) -> Placed<'_> {
        if let Some(image) = &self.image {
            let assignment = &image.topics[&route.id].partitions[index];
            let offline = assignment.replicas.iter().filter(|node| !image.is_live(**node));
            return Placed {
                offline: offline.map(|node| BrokerId(node.0)).collect(),
                is_reachable: assignment.leader.is_some_and(|leader| self.reaches(leader)),
                assignment: Cow::Borrowed(assignment),
            };
        }
        let core = &self.connection.core;
        let me = core.broker.catalog.id;
        let leader =
            core.node().volumes()[route.partitions[index].drive].check_online().ok().map(|()| me);
        let (replicas, in_sync) = (vec![me], leader.into_iter().collect());
        let assignment = Assignment { replicas, in_sync, leader, ..Assignment::default() };
        Placed {
            is_reachable: leader.is_some(),
            assignment: Cow::Owned(assignment),
            offline: if leader.is_none() { vec![BrokerId(me.0)] } else { Vec::new() },
        }
    }
}
