//! Turning errors into replies, and sending replies.

use std::collections::VecDeque;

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

/// The replies to commands that have arrived together, in their order.
pub struct Replies {
    version: Version,
    /// Those that need no table, each with the number of the table's replies that precede it.
    known: VecDeque<(usize, Reply)>,
    sent: usize,
}

impl Replies {
    pub fn new(version: Version) -> Replies {
        Replies { version, known: VecDeque::new(), sent: 0 }
    }

    pub fn add_known(&mut self, after: usize, reply: Reply) {
        self.known.push_back((after, reply));
    }

    pub fn known_count(&self) -> usize {
        self.known.len()
    }

    /// Sends the table's next replies, for `reserved` bytes of which memory is reserved already.
    pub async fn send(
        &mut self,
        connection: &Connection,
        replies: Vec<Reply>,
        reserved: usize,
    ) -> Result<(), CloseReason> {
        if replies.is_empty() && self.known.front().is_none_or(|it| it.0 > self.sent) {
            return Ok(());
        }
        let mut out =
            Encoded::with_capacity(USUAL_REPLY_BYTES * (replies.len() + self.known.len()));
        for reply in replies.into_iter().map(Some).chain([None]) {
            while let Some((_, known)) = self.known.front().filter(|it| it.0 <= self.sent) {
                known.encode(self.version, &mut out);
                self.known.pop_front();
            }
            self.sent += reply.inspect(|it| it.encode(self.version, &mut out)).iter().len();
        }
        let mut slices = out.finish();
        connection.client.meter.charge(Rate::Fetch, slices.iter().map(|slice| slice.len()).sum());
        send(&connection.core, &connection.stream, &mut slices, reserved, || 0).await
    }
}
