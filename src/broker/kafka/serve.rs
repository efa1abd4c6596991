//! The request loop of one Kafka connection.
//!
//! Produce requests are pipelined: each starts as it arrives, and its reply keeps its place in the
//! queue. Any other request waits until the earlier replies are sent, so it sees their effects, as
//! in Kafka, and a client that does not read holds one fetch at most.

use std::pin::pin;

use futures_lite::future;

use super::dispatch;
use super::fetch::Sessions;
use super::frames::Frames;
use super::produce::produce;
use super::replies::{Replies, Response};
use super::sasl::log_in_again;
use super::share::fetch::close_sessions;
use crate::base::access::Rate;
use crate::base::types::ShardId;
use crate::broker::connection::{CloseReason, Connection};
use crate::broker::state::fairness::Kind;
use crate::broker::state::{ALLOWANCE, Via};
use crate::wire::protocol::{Api, Request};

/// What a request usually takes once it is decoded, as a multiple of its size.
const DECODED: usize = 3;

/// What a connection takes along when it moves to another core.
#[derive(Default)]
pub struct Resumable {
    unread: Vec<u8>,
    sessions: Sessions,
}

/// Serves the connection until it ends, or until it should move to the shard that is returned.
pub async fn serve(
    connection: &Connection,
    resumable: &mut Resumable,
) -> Result<ShardId, CloseReason> {
    let replies = Replies::default();
    let mut frames = Frames::resume(std::mem::take(&mut resumable.unread));
    let reading = async {
        let outcome = read(connection, &replies, &mut frames, &mut resumable.sessions).await;
        replies.finish();
        outcome
    };
    let revoked = || async {
        let (cause, peer) = (Box::pin(connection.until_revoked()).await, connection.client.peer);
        connection.core.warn(format_args!("closed the connection from {peer}: {cause}"));
        // A request that is under way runs to its end, and is not answered.
        connection.stream.shut_down();
        future::pending().await
    };
    let serving = future::zip(reading, replies.send_all(connection));
    let (read, sent) = match connection.client.login.can_be_revoked() {
        true => future::or(revoked(), serving).await,
        false => serving.await,
    };
    let outcome = sent.and(read);
    match outcome {
        Ok(_) => resumable.unread = frames.unread().to_vec(),
        Err(_) => Box::pin(close_sessions(connection)).await,
    }
    outcome
}

async fn read(
    connection: &Connection,
    replies: &Replies,
    frames: &mut Frames,
    sessions: &mut Sessions,
) -> Result<ShardId, CloseReason> {
    let (core, meter) = (&connection.core, &connection.client.meter);
    loop {
        replies.until_not_full().await;
        let (frame, admitted) = frames.next(connection).await?;
        let (len, mut request) = (frame.len(), Request::parse(frame)?);
        let api = request.header.api;
        connection.begin_request(Via::Kafka(api), || request.client_id())?;
        core.metrics().requests.of(api as usize).add(1);
        if matches!(api, Api::SaslHandshake | Api::SaslAuthenticate) {
            drop(admitted);
            replies.all_sent().await?;
            let (answer, end) = Box::pin(log_in_again(connection, request)).await?;
            replies.push(Response::from(answer).into());
            end.map_or(Ok(()), Err)?;
            continue;
        }
        connection.check_not_expired()?;
        if api == Api::Produce {
            meter.charge(Rate::Produce, len);
            request.header.throttle_ms = meter.throttle_ms();
            let admitted = match admitted {
                Some(admitted) => admitted,
                None => core.admit(len).await,
            };
            replies.push(meter.timed(pin!(produce(connection, request, admitted))).await?);
        } else {
            request.header.throttle_ms = meter.throttle_ms();
            let reserve = || core.memory.waiting.try_reserve(DECODED * len);
            let memory = (len > ALLOWANCE)
                .then(|| reserve().ok_or(CloseReason::RequestMemoryFull))
                .transpose()?;
            drop(admitted);
            replies.all_sent().await?;
            // These two can wait for minutes, and count against the groups' budget meanwhile.
            let _memory = memory.filter(|_| !matches!(api, Api::JoinGroup | Api::SyncGroup));
            let kind = Kind::of(api, request.body_len());
            let answer = pin!(dispatch::answer(connection, sessions, request));
            let response = meter.timed(pin!(core.fairness.run(kind, answer))).await?;
            replies.push(response.into());
        }
        connection.end_request().await;
        if let Some(shard) = connection.better_core().await {
            return replies.all_sent().await.map(|()| shard);
        }
    }
}
