//! Fetch: read, and if that gave too little, wait for more or for the deadline and read again.

mod gather;
mod nearest;
mod session;

use std::time::Duration;

use futures_lite::future;
use kafka_protocol::messages::FetchRequest;

use crate::base::access::Rate;
use crate::base::metrics::Stage;
use crate::broker::connection::{CloseReason, Connection};
use crate::broker::kafka::replies::Response;
use crate::runtime::io;
use crate::storage::log::{Isolation, Watch};
use crate::wire::protocol::{FetchResponse, Request};
use gather::{LongPoll, gather};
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
            let slices =
                FetchResponse { error: Some(error), ..FetchResponse::default() }.encode(&header)?;
            return Ok(Response { slices, memory: None });
        }
    };
    let most = core.broker.settings.fetch_max_bytes.min(meter.fetch_limit());
    let [max_bytes, min_bytes] =
        [body.max_bytes, body.min_bytes].map(|bytes| (bytes.max(0) as usize).min(most));
    let wait = Duration::from_millis(body.max_wait_ms.max(0) as u64);
    let deadline = io::now() + wait.min(core.broker.settings.connections_max_idle);
    let deadline = connection.client.login.ends().map_or(deadline, |end| end.min(deadline));
    let redirected = nearest::redirect(connection, &mut session, &body.rack_id);
    // The request's buffer is not held during the wait.
    drop((body, request));

    let may_wait =
        !redirected && min_bytes > 0 && !wait.is_zero() && !session.partitions.is_empty();
    let long_poll = may_wait.then(|| LongPoll { min_bytes, watch: Watch::new(min_bytes) });
    let mut stopwatch = core.metrics().request_stage_seconds.start(Stage::Read);
    let mut found = gather(connection, &session, max_bytes, long_poll.clone()).await;
    core.metrics().request_stage_seconds.lap(Stage::Read, &mut stopwatch);
    if let Some(LongPoll { watch, .. }) =
        long_poll.filter(|_| !found.is_final && found.bytes < min_bytes)
    {
        watch.count(found.bytes);
        drop(found);
        io::timeout_at(deadline, future::or(watch.fired(), connection.stream.closed())).await;
        found = gather(connection, &session, max_bytes, None).await;
    }

    meter.charge(Rate::Fetch, found.bytes);
    header.throttle_ms = meter.throttle_ms();
    let partitions = session.report(found.outcomes);
    let read_committed = session.view.isolation == Isolation::Committed;
    let response =
        FetchResponse { error: None, session_id: session.id, read_committed, partitions };
    sessions.keep(session);
    Ok(Response { slices: response.encode(&header)?, memory: Some(found.memory) })
}
