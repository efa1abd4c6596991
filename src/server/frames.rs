//! Cutting a connection's bytes into requests.
//!
//! A connection with nothing half received holds no buffer. A large request gets its buffer only
//! once its memory is admitted, and a new client must send part of it first, so a false size costs
//! nothing.

use std::time::Duration;

use bytes::Bytes;
use tokio::sync::OwnedSemaphorePermit;

use super::connection::{Connection, Hangup};
use crate::io::{self, Buffer};
use crate::protocol::check_frame;

/// Requests up to this size share a buffer.
const SMALL: usize = 64 << 10;
/// What is read past a large request: enough to size the next one, and little to copy.
const PEEK: usize = 64;
/// A request below this size is copied out, so that it does not keep a whole buffer alive.
const TINY: usize = SMALL / 8;
/// A request that holds admitted memory has this long to arrive, and a second more for each MiB.
const GRACE: Duration = Duration::from_secs(15);
/// A busy connection lets the core's other work run after this many bytes.
const TURN: usize = 256 << 10;

#[derive(Default)]
pub struct Frames {
    buffer: Option<Buffer>,
    /// Where the unread part of the buffer starts.
    start: usize,
    has_sent_large: bool,
    since_yield: usize,
}

impl Frames {
    /// The next request, and its memory if that had to be admitted to receive it.
    pub async fn next(
        &mut self,
        connection: &Connection,
    ) -> Result<(Bytes, Option<OwnedSemaphorePermit>), Hangup> {
        let (core, settings) = (&connection.core, &connection.core.broker.settings);
        let mut admitted = None;
        let mut deadline = io::now() + settings.connections_max_idle;
        loop {
            let len = check_frame(self.unread(), settings.socket_request_max_bytes)?;
            if let Some(len) = len.filter(|len| *len <= self.unread().len()) {
                self.has_sent_large |= admitted.is_some();
                return Ok((self.take(len), admitted));
            }
            if self.since_yield >= TURN {
                self.since_yield = 0;
                io::yield_now().await;
            }
            if io::timeout_at(deadline, connection.stream.readable()).await.is_none() {
                return Err(if self.unread().is_empty() {
                    Hangup::Ended
                } else {
                    Hangup::HalfSent
                });
            }

            let earnest = self.has_sent_large || self.unread().len() >= SMALL / 2;
            let large = len.filter(|len| *len > SMALL && earnest);
            match large {
                Some(len) if admitted.is_none() => {
                    // One request takes half the budget at most, so that a slow one stops nobody.
                    let charge = len.min(core.node().options.transit_bytes() / 2);
                    admitted = Some(core.node().admit(core.shard.id, charge).await);
                    deadline = io::now() + GRACE + Duration::from_secs(len as u64 >> 20);
                    self.move_to(len + PEEK);
                }
                None if self.buffer.is_none() || self.start > 0 => self.move_to(SMALL),
                _ => {}
            }
            let buffer = self.buffer.as_mut().expect("it was just made");
            let room = large.map_or(buffer.capacity(), |len| len + PEEK) - buffer.len();
            match connection.stream.receive(&mut buffer.spare()[..room])? {
                Some(0) => return Err(Hangup::Ended),
                Some(received) => {
                    buffer.advance(received);
                    self.since_yield += received;
                }
                None if buffer.is_empty() => self.buffer = None,
                None => {}
            }
        }
    }

    fn unread(&self) -> &[u8] {
        self.buffer.as_ref().map_or(&[], |buffer| &buffer[self.start..])
    }

    fn take(&mut self, len: usize) -> Bytes {
        let buffer = self.buffer.as_ref().expect("it holds the request");
        let range = self.start..self.start + len;
        let frame = if len < TINY {
            Bytes::copy_from_slice(&buffer[range])
        } else {
            buffer.slice(range).into()
        };
        self.start += len;
        if self.start == buffer.len() {
            (self.buffer, self.start) = (None, 0);
        } else if len > SMALL {
            self.move_to(SMALL);
        }
        frame
    }

    fn move_to(&mut self, capacity: usize) {
        let mut buffer = Buffer::new(capacity);
        buffer.extend(self.unread());
        (self.buffer, self.start) = (Some(buffer), 0);
    }
}
