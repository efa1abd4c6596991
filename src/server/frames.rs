//! Cutting a connection's bytes into requests.
//!
//! A connection with nothing half received holds no buffer. A large request gets its buffer only
//! once its memory is admitted, and a new client must send part of it first. If it then comes
//! slowly it gives that memory back, and holds only what it has sent, so it delays nobody.

use std::time::{Duration, Instant};

use bytes::Bytes;
use tokio::sync::OwnedSemaphorePermit;

use super::broker::{Core, Outgoing};
use super::connection::{Connection, Hangup};
use crate::io::{self, Buffer};
use crate::protocol::check_frame;

/// Requests up to this size share a buffer.
const SMALL: usize = 64 << 10;
/// What is read past a large request: enough to size the next one, and little to copy.
const PEEK: usize = 64;
/// A request below this size is copied out, so that it does not keep a whole buffer alive.
const TINY: usize = SMALL / 8;
/// How long a request may take to arrive and keep its admitted memory.
const PROMPT: Duration = Duration::from_millis(200);
/// How long a slow request may pause while the core is short of memory.
const STALL: Duration = Duration::from_secs(5);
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

/// What pays for the buffer of the request that is being received.
enum Funding {
    /// Nothing: the buffer is small.
    None,
    Admitted {
        permit: OwnedSemaphorePermit,
        until: Instant,
    },
    Slow(Outgoing),
}

impl Frames {
    /// Goes on from bytes that another core has received.
    pub fn resume(unread: &[u8]) -> Frames {
        let mut frames = Frames::default();
        if !unread.is_empty() {
            frames.buffer.insert(Buffer::new(SMALL.max(unread.len()))).extend(unread);
        }
        frames
    }

    /// The next request, and its memory if that was admitted to receive it.
    pub async fn next(
        &mut self,
        connection: &Connection,
    ) -> Result<(Bytes, Option<OwnedSemaphorePermit>), Hangup> {
        let (core, settings) = (&connection.core, &connection.core.broker.settings);
        let (mut funding, mut heard) = (Funding::None, io::now());
        loop {
            let len = check_frame(self.unread(), settings.socket_request_max_bytes)?;
            if let Some(len) = len.filter(|len| *len <= self.unread().len()) {
                let permit = if let Funding::Admitted { permit, .. } = funding {
                    Some(permit)
                } else {
                    None
                };
                self.has_sent_large |= permit.is_some();
                return Ok((self.take(len), permit));
            }
            if self.since_yield >= TURN {
                self.since_yield = 0;
                io::yield_now().await;
            }
            let deadline = match funding {
                Funding::None => heard + settings.connections_max_idle,
                Funding::Admitted { until, .. } => until,
                Funding::Slow(_) => io::now() + STALL,
            };
            if io::timeout_at(deadline, connection.stream.readable()).await.is_none() {
                let patient = io::now() - heard < settings.connections_max_idle;
                match funding {
                    Funding::Admitted { .. } => {
                        self.move_to(self.unread().len().max(SMALL));
                        funding = Funding::Slow(core.reserve_outgoing(0));
                    }
                    Funding::Slow(_) if patient && !core.is_short_of_memory() => {}
                    _ if self.unread().is_empty() => return Err(Hangup::Ended),
                    _ => return Err(Hangup::HalfSent),
                }
                self.make_room(core, len, &mut funding).await?;
                continue;
            }
            let room = self.make_room(core, len, &mut funding).await?;
            let buffer = self.buffer.as_mut().expect("it has room");
            match connection.stream.receive(&mut buffer.spare()[..room])? {
                Some(0) => return Err(Hangup::Ended),
                Some(received) => {
                    buffer.advance(received);
                    self.since_yield += received;
                    heard = io::now();
                }
                None if buffer.is_empty() => self.buffer = None,
                None => {}
            }
        }
    }

    /// Readies the buffer for more of a request of `len`, and returns how much to receive.
    async fn make_room(
        &mut self,
        core: &Core,
        len: Option<usize>,
        funding: &mut Funding,
    ) -> Result<usize, Hangup> {
        let earnest = self.has_sent_large || self.unread().len() >= SMALL / 2;
        let large = len.filter(|len| *len > SMALL && earnest);
        let capacity = |frames: &Frames| frames.buffer.as_ref().map_or(0, Buffer::capacity);
        match (large, &mut *funding) {
            (Some(len), Funding::Slow(memory)) => {
                if self.unread().len() == capacity(self) {
                    memory.resize(0);
                    if core.is_short_of_memory() {
                        return Err(Hangup::HalfSent);
                    }
                    self.move_to((2 * capacity(self)).min(len + PEEK));
                }
                memory.resize(capacity(self));
            }
            (Some(len), Funding::None) => {
                let permit = core.node().admit(core.shard.id, len).await;
                *funding = Funding::Admitted { permit, until: io::now() + PROMPT };
                self.move_to(len + PEEK);
            }
            (None, _) if self.buffer.is_none() || self.start > 0 => self.move_to(SMALL),
            _ => {}
        }
        Ok(large.map_or(usize::MAX, |len| len + PEEK).min(capacity(self)) - self.unread().len())
    }

    pub fn unread(&self) -> &[u8] {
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
