//! Splitting a connection's bytes into requests.
//!
//! A connection with nothing half received holds no buffer. Small requests are read into a shared
//! buffer, while the core has one to spare. Any other request gets its own buffer, once the engine
//! has admitted that memory. A request that arrives slowly gives up either buffer and holds only
//! the bytes received so far, so it delays no other client.

use std::time::{Duration, Instant};

use bytes::Bytes;
use futures_lite::future::or;
use futures_util::FutureExt;
use tokio::sync::OwnedSemaphorePermit;

use crate::broker::connection::{CloseReason, Connection};
use crate::broker::state::{Core, Lease, Reservation, SHARED_BUFFER};
use crate::runtime::io::{self, Buffer, Slice, Timer};
use crate::wire::protocol::check_frame;

/// What a connection may hold with no buffer.
const FRAGMENT: usize = 1 << 10;
/// What is read past a large request: enough to size the next one, and little to copy.
const PEEK: usize = 64;
/// A request below this size is copied out, so that it does not keep a whole buffer alive.
const TINY: usize = SHARED_BUFFER / 8;
/// How long a request may take to arrive and keep its admitted memory, or pause and keep a shared
/// buffer.
const GRACE: Duration = Duration::from_millis(200);
/// How long a slow request may pause while the core is short of memory.
const STALL: Duration = Duration::from_secs(5);
/// A busy connection lets the core's other work run after this many bytes.
const BYTES_PER_YIELD: usize = 256 << 10;

#[derive(Default)]
pub struct Frames {
    received: Received,
    has_sent_large: bool,
    since_yield: usize,
    /// Left from an earlier wait. It may be due before the present deadline, and never after it.
    timer: Option<Timer>,
}

/// The unread bytes, and the budget that they count against.
enum Received {
    Fragment(Vec<u8>),
    /// Any number of requests, from `start` on.
    Shared {
        buffer: Buffer,
        start: usize,
        lease: Lease,
    },
    /// One request, in a buffer for all of it.
    Admitted {
        buffer: Buffer,
        permit: OwnedSemaphorePermit,
        until: Instant,
    },
    /// One request, in a buffer that grows as it arrives.
    Slow {
        buffer: Buffer,
        memory: Reservation,
    },
}

impl Default for Received {
    fn default() -> Received {
        Received::Fragment(Vec::new())
    }
}

/// A request that keeps a shared buffer alive.
struct Leased(Slice, #[expect(dead_code, reason = "it counts until it is dropped")] Lease);

impl AsRef<[u8]> for Leased {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

impl Frames {
    /// Goes on from bytes that another core has received.
    pub fn resume(unread: Vec<u8>) -> Frames {
        Frames { received: Received::Fragment(unread), ..Frames::default() }
    }

    /// The next request, and its memory if that was admitted to receive it.
    pub async fn next(
        &mut self,
        connection: &Connection,
    ) -> Result<(Bytes, Option<OwnedSemaphorePermit>), CloseReason> {
        let (core, settings) = (&connection.core, &connection.core.broker.settings);
        let mut last_received = io::now();
        loop {
            let len = check_frame(self.unread(), settings.socket_request_max_bytes)?;
            if let Some(len) = len.filter(|len| *len <= self.unread().len()) {
                if let Received::Slow { .. } = self.received {
                    // It stays counted as slow until its memory is admitted.
                    let permit = core.admit(len).await;
                    return Ok((self.take(len).0, Some(permit)));
                }
                return Ok(self.take(len));
            }
            if self.since_yield >= BYTES_PER_YIELD {
                self.since_yield = 0;
                io::yield_now().await;
            }
            let idle = last_received + settings.connections_max_idle;
            let deadline = match self.received {
                Received::Fragment(_) => idle,
                Received::Shared { .. } => idle.min(last_received + GRACE),
                Received::Admitted { until, .. } => until,
                Received::Slow { .. } => idle.min(io::now() + STALL),
            };
            if !self.is_readable_by(deadline, connection).await {
                match self.received {
                    Received::Shared { .. } | Received::Admitted { .. } => self.slow_down(core)?,
                    _ if self.unread().is_empty() => return Err(CloseReason::Ended),
                    _ if io::now() >= idle => return Err(CloseReason::Incomplete),
                    _ if core.memory.arriving.is_full() => return Err(CloseReason::TooSlow),
                    _ => {}
                }
                continue;
            }
            self.prepare_buffer(core, len).await?;
            match self.receive(connection, len)? {
                Some(0) => return Err(CloseReason::Ended),
                Some(received) => {
                    self.since_yield += received;
                    last_received = io::now();
                }
                None if self.unread().is_empty() => self.received = Received::default(),
                None => {}
            }
        }
    }

    async fn is_readable_by(&mut self, deadline: Instant, connection: &Connection) -> bool {
        loop {
            self.timer.take_if(|timer| timer.due() > deadline);
            let timer = self.timer.get_or_insert_with(|| Timer::at(deadline));
            if or(connection.stream.readable().map(|()| true), timer.map(|()| false)).await {
                return true;
            }
            self.timer = None;
            if io::now() >= deadline {
                return false;
            }
        }
    }

    /// Makes sure that a buffer can take more of a request of `len` bytes.
    async fn prepare_buffer(&mut self, core: &Core, len: Option<usize>) -> Result<(), CloseReason> {
        // A new client sends part of a large request before it is given the memory for it.
        let is_trusted = self.has_sent_large || self.unread().len() >= SHARED_BUFFER / 2;
        let mut own_buffer = len.filter(|len| *len > SHARED_BUFFER && is_trusted);
        match &self.received {
            Received::Admitted { .. } => return Ok(()),
            Received::Slow { buffer, .. } if buffer.len() < buffer.capacity() => return Ok(()),
            Received::Slow { buffer, .. } => {
                let whole = len.expect("more than a header is there") + PEEK;
                return self.move_to_slow(core, (2 * buffer.capacity()).min(whole));
            }
            _ if own_buffer.is_some() => {}
            Received::Shared { start: 0, .. } => return Ok(()),
            Received::Shared { .. } | Received::Fragment(_) => match core.memory.lease_buffer() {
                Some(lease) => {
                    let buffer = self.copy(SHARED_BUFFER);
                    self.received = Received::Shared { buffer, start: 0, lease };
                    return Ok(());
                }
                None if self.unread().len() < FRAGMENT => self.keep_as_fragment(),
                None => own_buffer = len,
            },
        }
        if let Some(len) = own_buffer {
            let permit = core.admit(len).await;
            let (buffer, until) = (self.copy(len + PEEK), io::now() + GRACE);
            self.received = Received::Admitted { buffer, permit, until };
        }
        Ok(())
    }

    fn receive(
        &mut self,
        connection: &Connection,
        len: Option<usize>,
    ) -> std::io::Result<Option<usize>> {
        let (buffer, most) = match &mut self.received {
            Received::Fragment(fragment) => {
                let mut space = [0; FRAGMENT];
                let received =
                    connection.stream.receive(&mut space[..FRAGMENT - fragment.len()])?;
                fragment.extend_from_slice(&space[..received.unwrap_or(0)]);
                return Ok(received);
            }
            Received::Shared { buffer, .. } => (buffer, SHARED_BUFFER),
            Received::Admitted { buffer, .. } | Received::Slow { buffer, .. } => {
                (buffer, len.expect("more than a header is there") + PEEK)
            }
        };
        let space = most.min(buffer.capacity()) - buffer.len();
        let received = connection.stream.receive(&mut buffer.spare()[..space])?;
        buffer.advance(received.unwrap_or(0));
        Ok(received)
    }

    /// Keeps only what has been sent of a request.
    fn slow_down(&mut self, core: &Core) -> Result<(), CloseReason> {
        match self.unread().len() {
            ..FRAGMENT if matches!(self.received, Received::Shared { .. }) => {
                self.keep_as_fragment()
            }
            len => self.move_to_slow(core, len)?,
        }
        Ok(())
    }

    fn move_to_slow(&mut self, core: &Core, capacity: usize) -> Result<(), CloseReason> {
        if let Received::Slow { memory, .. } = &mut self.received {
            memory.resize(0);
        }
        let mut memory = core.memory.arriving.try_reserve(0).ok_or(CloseReason::TooSlow)?;
        let buffer = self.copy(capacity);
        memory.resize(buffer.capacity());
        self.received = Received::Slow { buffer, memory };
        Ok(())
    }

    pub fn unread(&self) -> &[u8] {
        match &self.received {
            Received::Fragment(fragment) => fragment,
            Received::Shared { buffer, start, .. } => &buffer[*start..],
            Received::Admitted { buffer, .. } | Received::Slow { buffer, .. } => buffer,
        }
    }

    fn take(&mut self, len: usize) -> (Bytes, Option<OwnedSemaphorePermit>) {
        let frame = match &self.received {
            Received::Shared { buffer, start, lease } if len >= TINY => {
                Bytes::from_owner(Leased(buffer.slice(*start..start + len), lease.clone()))
            }
            Received::Admitted { buffer, .. } | Received::Slow { buffer, .. } if len >= TINY => {
                buffer.slice(0..len).into()
            }
            _ => Bytes::copy_from_slice(&self.unread()[..len]),
        };
        if let Received::Shared { buffer, start, .. } = &mut self.received
            && *start + len < buffer.len()
        {
            *start += len;
            return (frame, None);
        }
        let rest = Received::Fragment(self.unread()[len..].to_vec());
        match std::mem::replace(&mut self.received, rest) {
            Received::Admitted { permit, .. } => {
                self.has_sent_large |= len > SHARED_BUFFER;
                (frame, Some(permit))
            }
            _ => (frame, None),
        }
    }

    fn keep_as_fragment(&mut self) {
        self.received = Received::Fragment(self.unread().to_vec());
    }

    fn copy(&self, capacity: usize) -> Buffer {
        let mut buffer = Buffer::new(capacity);
        buffer.extend(self.unread());
        buffer
    }
}
