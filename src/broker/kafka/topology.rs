//! The brokers and the replicas, as responses describe them.

use std::borrow::Cow;
use std::cell::OnceCell;
use std::sync::Arc;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::BrokerId;

use super::target;
use crate::base::types::NodeId;
use crate::broker::connection::Connection;
use crate::broker::state::Core;
use crate::cluster::controller::{Assignment, Image, Registration};
use crate::runtime::shard::Route;
use crate::settings::HostPort;
use crate::wire::protocol::{Endpoint, Leader, TopicRef};

pub struct Topology<'a> {
    core: &'a Core,
    /// The address that the client knows this broker by.
    advertised: &'a HostPort,
    image: Arc<Image>,
    reachable: OnceCell<Vec<NodeId>>,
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
        Topology::at(&connection.core, &connection.client.advertised)
    }

    pub fn at(core: &'a Core, advertised: &'a HostPort) -> Topology<'a> {
        let image = core.broker.catalog.image();
        Topology { core, advertised, image, reachable: OnceCell::new() }
    }

    /// The node that leads a partition, if `error` says that the client has the wrong one.
    pub fn new_leader(
        &self,
        (topic, index): (&TopicRef, i32),
        error: Option<ResponseError>,
    ) -> Option<Box<Leader>> {
        let (ResponseError::NotLeaderOrFollower | ResponseError::FencedLeaderEpoch) = error? else {
            return None;
        };
        let routes = self.core.node().routes.load();
        let (id, _) = target::find(&routes, topic).and_then(|it| target::locate(it, index)).ok()?;
        let Assignment { leader, epoch, .. } = *self.image.assignment(id).ok()?;
        let is_stale = error == Some(ResponseError::FencedLeaderEpoch);
        let leader = leader.filter(|leader| is_stale || *leader != self.core.broker.catalog.id)?;
        Some(Box::new(Leader { endpoint: self.broker(leader)?, epoch }))
    }

    /// Any node takes admin requests, so each names itself as the controller.
    pub fn me(&self) -> Endpoint {
        let (broker, advertised) = (&self.core.broker, self.advertised);
        let (id, rack) = (BrokerId(broker.settings.node_id), broker.settings.cluster.rack.clone());
        Endpoint { id, host: advertised.host.clone(), port: advertised.port.into(), rack }
    }

    /// The live brokers, or this one alone if it knows of none.
    pub fn brokers(&self) -> Vec<Endpoint> {
        let nodes = self.image.members.keys();
        let live: Vec<_> = nodes.filter_map(|node| self.broker(*node)).collect();
        if live.is_empty() { vec![self.me()] } else { live }
    }

    /// The brokers that have registered, and send no heartbeats.
    pub fn fenced_brokers(&self) -> Vec<Endpoint> {
        let members = self.image.members.iter();
        members.filter(|(_, it)| !it.live).filter_map(|(node, _)| self.endpoint(*node)).collect()
    }

    pub fn broker(&self, node: NodeId) -> Option<Endpoint> {
        self.endpoint(node).filter(|_| self.image.is_live(node))
    }

    /// Whether the node has the client's listener.
    pub fn reaches(&self, node: NodeId) -> bool {
        let nodes =
            self.image.members.keys().copied().filter(|node| self.endpoint(*node).is_some());
        self.reachable.get_or_init(|| nodes.collect()).contains(&node)
    }

    fn endpoint(&self, node: NodeId) -> Option<Endpoint> {
        let (image, me) = (&self.image, self.me());
        if node.0 == me.id.0 {
            return Some(me);
        }
        let Registration { listeners, rack, .. } = image.registration(node)?;
        let own = &image.registration(NodeId(me.id.0))?.listeners;
        let (name, ..) = own
            .iter()
            .max_by_key(|(_, host, port)| (i32::from(*port) == me.port, *host == me.host))?;
        let (_, host, port) = listeners.iter().find(|(other, ..)| other == name)?;
        let (id, port) = (BrokerId(node.0), i32::from(*port));
        Some(Endpoint { id, host: host.clone(), port, rack: rack.clone() })
    }

    /// 0 for a topic that the cluster no longer has.
    pub fn partition_count(&self, route: &Route) -> usize {
        let known = self.image.topics.get(&route.id).map_or(0, |topic| topic.partitions.len());
        known.min(route.partitions.len())
    }

    /// `index` is below the [count](Topology::partition_count).
    pub fn partition(&self, route: &Route, index: usize) -> Placed<'_> {
        let (core, place) = (self.core, route.partitions[index]);
        let mut assignment = Cow::Borrowed(&*self.image.topics[&route.id].partitions[index]);
        // In a cluster, the controller takes such a replica out of the in-sync set.
        let has_lost_drive = core.broker.catalog.cluster().is_none()
            && core.node().volumes()[place.drive].check_online().is_err();
        if has_lost_drive {
            assignment.to_mut().leader = None;
            assignment.to_mut().in_sync.clear();
        }
        let is_offline = |node: &&NodeId| !self.image.is_live(**node) || has_lost_drive;
        let offline =
            assignment.replicas.iter().filter(is_offline).map(|it| BrokerId(it.0)).collect();
        let is_reachable = assignment.leader.is_some_and(|leader| self.reaches(leader));
        Placed { assignment, offline, is_reachable }
    }
}
