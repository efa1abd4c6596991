//! Moving a partition's staged work into a journal frame, and acknowledging it once it is durable.
//!
//! A long run is left out until the segment holds its whole blocks. Only its batch headers and its
//! last, partial block are then journaled, so its bytes are written once.

use std::rc::Rc;

use super::block_start;
use super::entry::{Kind, Prefix};
use super::partition::{Inner, Mark, Partition, Staged};
use super::watermark::Watermark;
use crate::base::record::HEADER_LEN;
use crate::base::types::{FilePosition, Result};
use crate::runtime::io;
use crate::storage::journal::Frame;

impl Partition {
    /// Asks the lane for a place in its next frame.
    pub(super) fn offer(self: &Rc<Self>, inner: &mut Inner) {
        if !inner.staged.is_empty() && !std::mem::replace(&mut inner.offered, true) {
            self.lane.offer(self.clone());
        }
    }

    /// Journals the state, and waits until it is durable.
    pub(super) async fn save_state(self: &Rc<Self>) -> Result<()> {
        let version = {
            let inner = &mut *self.inner.borrow_mut();
            inner.state.version += 1;
            self.recount(inner);
            let expired = self.store().producer_horizon(io::wall_time());
            inner.state.producers.expire(expired, &inner.state.transactions);
            let mut encoded = Vec::new();
            inner.state.encode(&mut encoded);
            if !inner.state.cold_producers.is_empty() {
                inner.state.cold_producers.encode(&mut encoded);
            }
            inner.staged.push_back(Staged::State(encoded));
            self.offer(inner);
            inner.state.version
        };
        self.until(|inner| inner.durable.version >= version).await
    }

    /// Puts what is ready in `frame`, and returns the point that the frame makes durable. A
    /// watermark alone has none: nothing waits for it, so the log may be cut or rolled meanwhile.
    pub(super) fn contribute(self: &Rc<Self>, frame: &mut Frame) -> Option<Mark> {
        let inner = &mut *self.inner.borrow_mut();
        let before = (inner.journaled.next, inner.journaled.version);
        inner.offered = false;
        let flushed = inner.flusher.flushed;
        let run = inner.end() - flushed.max(inner.journaled.active.end);
        let bypassing = run >= self.store().limits.bypass_bytes;
        loop {
            self.put_batches(inner, frame, |end| !bypassing || block_start(end) <= flushed);
            let state = match inner.staged.front() {
                Some(Staged::State(state)) => state,
                Some(Staged::Watermark) => {
                    inner.staged.pop_front();
                    self.put_watermark(inner, frame);
                    continue;
                }
                Some(Staged::Batch(_)) | None => {
                    return Some(inner.journaled).filter(|it| (it.next, it.version) != before);
                }
            };
            let end = inner.journaled.active.end;
            let flushed = flushed.min(end);
            self.prefix(Kind::State, flushed).put(frame, state.len(), end - flushed);
            frame.put(state);
            put_tail(inner, frame, flushed, end);
            let size = state.len() + (end - flushed);
            inner.staged.pop_front();
            inner.journaled.version += 1;
            self.lane.pin(self, inner, frame.generation(), size);
            if self.store().limits.replicated {
                self.put_watermark(inner, frame);
            }
        }
    }

    fn put_watermark(&self, inner: &mut Inner, frame: &mut Frame) {
        inner.state.watermark = inner.replica.stored_form();
        assert!(inner.replica.watermark <= inner.journaled.next, "what is committed is journaled");
        self.prefix(Kind::Watermark, FilePosition(0)).put(frame, Watermark::LEN, 0);
        frame.put(&inner.state.watermark.to_bytes());
    }

    /// Journals, as one entry, the leading batches whose ends are `ready`.
    fn put_batches(
        &self,
        inner: &mut Inner,
        frame: &mut Frame,
        ready: impl Fn(FilePosition) -> bool,
    ) {
        let start = inner.journaled.active.end;
        let (mut count, mut begun) = (0, 0);
        let Mark { next, active, .. } = &mut inner.journaled;
        for staged in &inner.staged {
            let Staged::Batch(header) = staged else { break };
            if !ready(active.end + header.size()) {
                break;
            }
            count += 1;
            begun += usize::from(active.end < inner.flusher.flushed);
            active.end = active.end + header.size();
            active.max_timestamp = active.max_timestamp.max(header.max_timestamp());
            *next = header.next_offset();
        }
        if count == 0 {
            return;
        }
        let end = active.end;
        let flushed = inner.flusher.flushed.min(end);
        let from = start.max(flushed);
        self.prefix(Kind::Append, flushed).put(frame, begun * HEADER_LEN, end - from);
        for staged in inner.staged.drain(..count).take(begun) {
            let Staged::Batch(header) = staged else { unreachable!("only batches were counted") };
            frame.put(header.as_bytes());
        }
        put_tail(inner, frame, from, end);
    }

    fn prefix(&self, kind: Kind, flushed: FilePosition) -> Prefix {
        Prefix { kind, partition: self.id, time: io::wall_time(), flushed }
    }

    /// Takes in that everything up to `mark` is durable, and returns how many bytes that adds.
    pub(super) fn on_journaled(self: &Rc<Self>, mark: Mark) -> usize {
        let inner = &mut *self.inner.borrow_mut();
        assert!(mark.version >= inner.durable.version, "frames become durable in their order");
        assert!(mark.next <= inner.state.next, "what becomes durable is still in the log");
        assert_eq!(mark.active.base, inner.state.active.base, "and in its active segment");
        let bytes = mark.active.end - inner.durable.active.end;
        inner.durable = mark;
        if bytes > 0 {
            inner.on_durable(bytes);
            self.store().metrics.appended_bytes.add(bytes);
            self.save_index_if_due(inner);
        }
        self.progress.notify();
        bytes
    }
}

fn put_tail(inner: &Inner, frame: &mut Frame, from: FilePosition, to: FilePosition) {
    if from < to {
        let tail = inner.tail.as_ref().expect("a partition at rest has flushed everything");
        tail.each_part(from..to, |part| frame.put(part));
    }
}
