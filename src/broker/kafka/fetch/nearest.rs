//! Sending a consumer to a follower in its own rack (KIP-392).

use super::session::Session;
use crate::base::types::NodeId;
use crate::broker::connection::Connection;
use crate::broker::kafka::target;
use crate::broker::kafka::topology::Topology;

/// Notes a follower for each partition that this node leads from another rack than the consumer's.
/// Returns whether there is any.
pub fn redirect(connection: &Connection, session: &mut Session, rack: &str) -> bool {
    let (core, catalog) = (&connection.core, &connection.core.broker.catalog);

    if rack.is_empty() || core.broker.settings.cluster.rack.as_deref() == Some(rack) {
        return false;
    }
    let (image, routes, mut any) = (catalog.image(), core.node().routes.load(), false);
    let topology = Topology::of(connection);
    let is_near = |node: &NodeId| {
        image.is_live(*node) && image.rack(*node) == Some(rack) && topology.reaches(*node)
    };
    for ((topic, index), position) in session.partitions.iter_mut() {
        let located = target::find(&routes, topic).and_then(|route| target::locate(route, *index));
        let assignment = located.ok().and_then(|(id, _)| image.assignment(id).ok());
        position.nearer = assignment
            .filter(|it| it.leader == Some(catalog.id))
            .and_then(|it| it.in_sync.iter().copied().find(is_near));
        any |= position.nearer.is_some();
    }
    any
}
