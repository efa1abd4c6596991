//! Fetch: read, and if that gave too little, wait for more or for the deadline and read again.

mod gather;
mod session;

use std::time::{Duration, Instant};

use futures_lite::future;
use kafka_protocol::messages::FetchRequest;

use crate::base::access::Rate;
use crate::base::metrics::Stage;
use crate::base::types::NodeId;
use crate::broker::connection::{CloseReason, Connection};
use crate::broker::kafka::codes::count_errors;
use crate::broker::kafka::replies::Response;
use crate::broker::kafka::target;
use crate::broker::kafka::topology::Topology;
use crate::runtime::io;
use crate::storage::log::{Isolation, Watch};
use crate::wire::protocol::{FetchResponse, Request};
pub use gather::reserve;
use gather::{LongPoll, gather};
use session::Session;
pub use session::{Sessions, isolation};

pub async fn fetch(
    connection: &Connection,
    sessions: &mut Sessions,
    request: Request,
) -> Result<Response, CloseReason> {
    let (core, mut header, meter) = (&connection.core, request.header, &connection.client.meter);
    let body: FetchRequest = request.decode()?;
    let mut session = match sessions.open(core, &body, header.version) {
        Ok(session) => session,
        Err(error) => {
            count_errors(core, header.api, [error]);
            let slices =
                FetchResponse { error: Some(error), ..FetchResponse::default() }.encode(&header)?;
            return Ok(Response { slices: slices.into(), memory: None });
        }
    };
    let most = most_bytes(connection);
    let [max_bytes, min_bytes] =
        [body.max_bytes, body.min_bytes].map(|bytes| (bytes.max(0) as usize).min(most));
    let wait = Duration::from_millis(body.max_wait_ms.max(0) as u64);
    let deadline = deadline_after(connection, wait);
    let redirected = redirect(connection, &mut session, &body.rack_id);
    // The request's buffer is not held during the wait.
    drop((body, request));

    let may_wait =
        !redirected && min_bytes > 0 && !wait.is_zero() && !session.partitions.is_empty();
    let long_poll = may_wait.then(|| LongPoll { min_bytes, watch: Watch::new(min_bytes) });
    let mut stopwatch = core.metrics().request_stage_seconds.start(Stage::Read);
    // The event loop's clock stands still during a read from memory.
    let mut began = Instant::now();
    let mut found = gather(connection, &session, max_bytes, long_poll.clone()).await;
    core.metrics().request_stage_seconds.lap(Stage::Read, &mut stopwatch);
    let is_short = !found.is_final && found.bytes < min_bytes;
    if let Some(LongPoll { watch, .. }) = long_poll.filter(|_| is_short) {
        watch.count(found.bytes);
        drop(found);
        io::timeout_at(deadline, future::or(watch.fired(), connection.stream.closed())).await;
        began = Instant::now();
        found = gather(connection, &session, max_bytes, None).await;
    }
    core.metrics().fetch_seconds.record(began.elapsed());

    meter.charge(Rate::Fetch, found.bytes);
    header.throttle_ms = meter.throttle_ms();
    let mut partitions = session.report(found.outcomes);
    if partitions.iter().any(|it| it.error.is_some()) {
        count_errors(core, header.api, partitions.iter().filter_map(|it| it.error));
        let topology = Topology::of(connection);
        for it in &mut partitions {
            it.leader = topology.new_leader((&it.topic, it.index), it.error);
        }
    }
    let read_committed = session.view.isolation == Isolation::Committed;
    let response =
        FetchResponse { error: None, session_id: session.id, read_committed, partitions };
    sessions.keep(session);
    Ok(Response { slices: response.encode(&header)?.into(), memory: Some(found.memory) })
}

/// The most bytes of records that one response may have.
pub fn most_bytes(connection: &Connection) -> usize {
    connection.core.broker.settings.fetch_max_bytes.min(connection.client.meter.fetch_limit())
}

/// When a fetch must be answered that may `wait`.
pub fn deadline_after(connection: &Connection, wait: Duration) -> Instant {
    let deadline = io::now() + wait.min(connection.core.broker.settings.connections_max_idle);
    connection.client.login.ends().map_or(deadline, |end| end.min(deadline))
}

/// Notes a follower for each partition that this node leads from another rack than the consumer's.
/// The consumer is sent there (KIP-392). Returns whether there is any such follower.
fn redirect(connection: &Connection, session: &mut Session, rack: &str) -> bool {
    let (core, catalog) = (&connection.core, &connection.core.broker.catalog);
    let own_rack = core.broker.settings.cluster.rack.as_deref();
    if rack.is_empty() || own_rack == Some(rack) || catalog.image().members.len() == 1 {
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
