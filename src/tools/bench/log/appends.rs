//! Appends to one core's partitions in turn.

use std::collections::VecDeque;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::{Duration, Instant};

use anyhow::Result;

use super::load::{Done, Source};
use crate::base::record::{Record, StoredRecord};
use crate::storage::engine::{Log, PendingAppend, Wait};
use crate::tools::bench::{Interrupt, random_bytes};

pub struct Appends<'a> {
    logs: std::iter::Cycle<std::slice::Iter<'a, Log>>,
    batch: [Record; 1],
    payload_bytes: usize,
    /// If this is set, each record's key holds the time from it until the record was sent.
    epoch: Option<Instant>,
    /// A core acknowledges in nearly this order, so only the oldest is watched.
    pending: VecDeque<(Instant, PendingAppend)>,
}

impl<'a> Appends<'a> {
    pub fn new(logs: &'a [Log], payload_bytes: usize, epoch: Option<Instant>) -> Appends<'a> {
        let (logs, batch) = (logs.iter().cycle(), [Record::new(random_bytes(payload_bytes))]);
        Appends { logs, batch, payload_bytes, epoch, pending: VecDeque::new() }
    }

    /// Appends `batches` in all, and waits until they are durable.
    pub fn fill(mut self, batches: u64, depth: usize, interrupt: &Interrupt) -> Result<()> {
        let now = Instant::now();
        for _ in 0..batches {
            interrupt.check()?;
            self.start(now)?;
            if self.pending.len() >= depth
                && let Some((_, append)) = self.pending.pop_front()
            {
                append.wait()?;
            }
        }
        self.pending.into_iter().try_for_each(|(_, append)| Ok(append.wait().map(drop)?))
    }
}

impl Source for Appends<'_> {
    fn start(&mut self, sent: Instant) -> Result<()> {
        if let Some(epoch) = self.epoch {
            let nanos = (sent - epoch).as_nanos() as u64;
            self.batch[0].key = Some(nanos.to_le_bytes().to_vec().into());
        }
        let log = self.logs.next().expect("a load thread has a partition");
        self.pending.push_back((sent, log.submit(&self.batch).wait()?));
        Ok(())
    }

    fn poll(&mut self, context: &mut Context<'_>) -> Poll<Result<Done>> {
        let Some((sent, append)) = self.pending.front_mut() else { return Poll::Pending };
        ready!(Pin::new(append).poll(context))?;
        let done = Done { sent: *sent, payload_bytes: self.payload_bytes };
        self.pending.pop_front();
        Poll::Ready(Ok(done))
    }
}

/// When a record was sent by [`Appends`] with this `epoch`.
pub fn sent_at(record: &StoredRecord, epoch: Instant) -> Option<Instant> {
    let nanos = u64::from_le_bytes(record.key.as_deref()?.try_into().ok()?);
    Some(epoch + Duration::from_nanos(nanos))
}
