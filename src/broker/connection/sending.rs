//! Writing responses to a socket, and giving up on a client that holds memory and does not read.

use std::collections::VecDeque;
use std::io::IoSlice;
use std::time::Duration;

use bytes::{Buf, Bytes};
use smallvec::SmallVec;

use super::CloseReason;
use crate::broker::state::{ALLOWANCE, Core};
use crate::runtime::io::net::Stream;
use crate::runtime::io::{self, Buffer, MAX_SLICES};

/// How long responses may keep whole cache buffers alive while the socket takes nothing.
const GRACE: Duration = Duration::from_millis(200);
/// While others wait for memory, a client must read `LEAST_PROGRESS` bytes in this time.
const STALL: Duration = Duration::from_secs(1);
const LEAST_PROGRESS: usize = 16 << 10;
const LARGE_SLICE: usize = 2 << 20;
const COPY_BYTES: usize = 64 << 10;

/// Sends `slices`. Memory is reserved already for `reserved` of their bytes. `backlog` gives the
/// memory of the replies that are queued behind them.
pub async fn send(
    core: &Core,
    stream: &Stream,
    slices: &mut VecDeque<Bytes>,
    reserved: usize,
    backlog: impl Fn() -> usize,
) -> Result<(), CloseReason> {
    let (pool, settings) = (&core.memory.responses, &core.broker.settings);
    let unreserved = slices.iter().map(Bytes::len).sum::<usize>().saturating_sub(reserved);
    let may_wait = unreserved <= ALLOWANCE || !pool.is_overdrawn();
    let mut memory = pool.hold(unreserved);
    let (mut last_sent, mut since, mut progress) = (io::now(), io::now(), 0);
    let mut timeout = if may_wait { GRACE } else { Duration::ZERO };
    while !slices.is_empty() {
        let views: SmallVec<[_; 2]> =
            slices.iter().take(MAX_SLICES).map(|slice| IoSlice::new(slice)).collect();
        let sent = io::timeout_at(io::now() + timeout, stream.send(&views)).await;
        drop(views);
        match sent {
            Some(sent) => {
                let sent = sent?;
                (last_sent, progress) = (io::now(), progress + sent);
                if progress >= LEAST_PROGRESS {
                    (since, progress) = (last_sent, 0);
                }
                if advance(slices, sent) {
                    io::yield_now().await;
                }
            }
            None if !may_wait => return Err(CloseReason::NotReading),
            None => {
                if std::mem::replace(&mut timeout, STALL) == GRACE {
                    *slices = copy_small(std::mem::take(slices));
                }
                memory.resize(unreserved + backlog());
            }
        }
        let now = io::now();
        if now - last_sent >= settings.connections_max_idle {
            return Err(CloseReason::Idle);
        }
        let blocks_others = pool.is_awaited() || pool.is_overdrawn();
        if now - since >= STALL && blocks_others && !slices.is_empty() {
            return Err(CloseReason::NotReading);
        }
    }
    Ok(())
}

/// Drops what has been sent, and tells whether any is left.
fn advance(slices: &mut VecDeque<Bytes>, mut sent: usize) -> bool {
    while let Some(first) = slices.front_mut() {
        if sent < first.len() {
            first.advance(sent);
            return true;
        }
        sent -= first.len();
        slices.pop_front();
    }
    false
}

/// Copies the small slices, because each keeps a far larger cache buffer alive.
fn copy_small(slices: VecDeque<Bytes>) -> VecDeque<Bytes> {
    let (mut all, mut small) = (VecDeque::new(), Vec::new());
    for slice in slices {
        match slice.len() >= LARGE_SLICE {
            true => all.extend(copy(std::mem::take(&mut small)).into_iter().chain([slice])),
            false => small.push(slice),
        }
    }
    all.extend(copy(small));
    all
}

/// The same bytes in buffers of their own.
fn copy(slices: Vec<Bytes>) -> Vec<Bytes> {
    let mut left: usize = slices.iter().map(Bytes::len).sum();
    let mut buffers = Vec::<Buffer>::new();
    for mut slice in slices {
        while !slice.is_empty() {
            if buffers.last().is_none_or(|last| last.len() == last.capacity()) {
                buffers.push(Buffer::new(left.min(COPY_BYTES)));
            }
            let last = buffers.last_mut().expect("there is one now");
            let part = slice.split_to(slice.len().min(last.capacity() - last.len()));
            last.extend(&part);
            left -= part.len();
        }
    }
    buffers.into_iter().map(|buffer| buffer.freeze().into()).collect()
}
