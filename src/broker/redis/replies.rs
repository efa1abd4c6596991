//! Turning errors into replies, and sending replies.

use crate::base::access::Rate;
use crate::base::types::{Error, Refusal};
use crate::broker::connection::{CloseReason, Connection, send};
use crate::wire::redis::{Encoded, Reply, Version};

const USUAL_REPLY_BYTES: usize = 64;

/// After `TRYAGAIN`, nothing has been written.
pub fn failure(error: &Error) -> Reply {
    match error.refusal() {
        Some(
            Refusal::NotLeader | Refusal::NoQuorum | Refusal::Overtaken | Refusal::TooFewReplicas,
        ) => Reply::failure("TRYAGAIN", error),
        _ => Reply::error(error),
    }
}

/// Sends replies, for `reserved` bytes of which memory is reserved already.
pub async fn reply(
    connection: &Connection,
    version: Version,
    replies: Vec<Reply>,
    reserved: usize,
) -> Result<(), CloseReason> {
    if replies.is_empty() {
        return Ok(());
    }
    let mut out = Encoded::with_capacity(USUAL_REPLY_BYTES * replies.len());
    replies.into_iter().for_each(|reply| reply.encode(version, &mut out));
    let mut slices = out.finish();
    connection.client.meter.charge(Rate::Fetch, slices.iter().map(|slice| slice.len()).sum());
    send(&connection.core, &connection.stream, &mut slices, reserved, || 0).await
}
