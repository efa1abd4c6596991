//! A non-blocking connection to a broker, on which no wait outlasts the time-out.

use std::io::IoSlice;
use std::ops::Range;
use std::time::Duration;

use anyhow::{Result, ensure};

use crate::runtime::io::net::Stream;
use crate::runtime::io::{MAX_SLICES, now, timeout_at, yield_now};
use crate::settings::HostPort;
use crate::tools::client::{ClientError, Connection};
use crate::wire::security::client::Security;

const MAX_RESPONSE_BYTES: usize = 1 << 30;
/// One connection reads this much before the others get a turn, which bounds what a large fetch
/// adds to their latencies.
const RECEIVE_STEP: usize = 256 << 10;

pub struct Link {
    stream: Stream,
    address: HostPort,
    timeout: Duration,
}

/// Bytes that have arrived on a link.
#[derive(Default)]
pub struct ReceiveBuffer {
    buffer: Vec<u8>,
    unread: Range<usize>,
}

impl Link {
    pub fn open(
        node: i32,
        address: &HostPort,
        timeout: Duration,
        security: &Security,
    ) -> Result<Link> {
        let unreachable =
            |cause| ClientError::Unreachable { node, address: address.clone(), cause };
        let socket = Connection::open(address, timeout, security, unreachable)?.into_socket();
        let stream = Stream::new(socket).map_err(unreachable)?;
        Ok(Link { stream, address: address.clone(), timeout })
    }

    pub async fn send(&self, mut slices: &mut [IoSlice<'_>]) -> Result<()> {
        while !slices.is_empty() {
            let some = &slices[..slices.len().min(MAX_SLICES)];
            let sent = self.in_time(self.stream.send(some)).await?;
            IoSlice::advance_slices(&mut slices, sent.map_err(|cause| self.lost(cause))?);
        }
        Ok(())
    }

    /// The next response, without its length.
    pub async fn receive<'a>(&self, input: &'a mut ReceiveBuffer) -> Result<&'a [u8]> {
        self.fill(input, 4).await?;
        let length = input.buffer[input.unread.start..][..4].try_into()?;
        let length = u32::from_be_bytes(length) as usize;
        ensure!(length <= MAX_RESPONSE_BYTES, {
            let detail = format!("it announces a response of {length} bytes");
            ClientError::NotKafka { address: self.address.clone(), detail }
        });
        self.fill(input, 4 + length).await?;
        let start = input.unread.start + 4;
        input.unread.start = start + length;
        Ok(&input.buffer[start..start + length])
    }

    async fn fill(&self, input: &mut ReceiveBuffer, wanted: usize) -> Result<()> {
        let ReceiveBuffer { buffer, unread } = input;
        if unread.len() >= wanted {
            return Ok(());
        }
        buffer.copy_within(unread.clone(), 0);
        *unread = 0..unread.len();
        // The spare capacity makes the last read a short one, which shows that the socket is empty.
        buffer.resize(buffer.len().max(wanted + 4096), 0);
        while unread.end < wanted {
            self.in_time(self.stream.readable()).await?;
            let limit = buffer.len().min(unread.end + RECEIVE_STEP);
            match self.stream.receive(&mut buffer[unread.end..limit]) {
                Ok(Some(0)) => Err(self.lost(std::io::Error::other("it was closed")))?,
                Ok(Some(received)) => {
                    unread.end += received;
                    if received == RECEIVE_STEP {
                        yield_now().await;
                    }
                }
                Ok(None) => {}
                Err(cause) => Err(self.lost(cause))?,
            }
        }
        Ok(())
    }

    async fn in_time<T>(&self, future: impl Future<Output = T>) -> Result<T, ClientError> {
        let silent =
            || ClientError::Silent { address: self.address.clone(), timeout: self.timeout };
        timeout_at(now() + self.timeout, future).await.ok_or_else(silent)
    }

    fn lost(&self, cause: std::io::Error) -> ClientError {
        let hint = "that the broker is still running, and its log";
        ClientError::Disconnected { address: self.address.clone(), cause, hint }
    }
}
