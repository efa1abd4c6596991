//! What a partition has yet to put in the journal, and the entries that it makes of that.
//!
//! A long run is left out until the segment holds its whole blocks. Only its batch headers and its
//! last, partial block are then journaled, so its bytes are written once.

use std::collections::VecDeque;

use crate::base::record::{BatchHeader, HEADER_LEN};
use crate::base::types::{FilePosition, PartitionId};
use crate::runtime::io;
use crate::storage::journal::Frame;
use crate::storage::log::cache::Tail;
use crate::storage::log::commit::{EntryKind, Prefix};
use crate::storage::log::files::block_start;
use crate::storage::log::state::{Mark, Watermark};

pub enum Staged {
    Batch(BatchHeader),
    State(Vec<u8>),
    Watermark,
}

pub struct Staging {
    id: PartitionId,
    queue: VecDeque<Staged>,
    /// What has been put in journal frames.
    pub journaled: Mark,
    /// The last one that was put in a frame.
    watermark: Watermark,
    /// Whether the journal writer will ask for entries for its next frame.
    is_offered: bool,
}

/// The active segment, as it is when a frame is filled.
pub struct Source<'a> {
    pub tail: Option<&'a Tail>,
    pub flushed: FilePosition,
    /// Whether what is staged is a long run.
    pub is_bypassing: bool,
    /// Only a replica has one to store.
    pub watermark: Option<Watermark>,
}

impl Staging {
    pub fn new(id: PartitionId, journaled: Mark, watermark: Watermark) -> Staging {
        Staging { id, queue: VecDeque::new(), journaled, watermark, is_offered: false }
    }

    pub fn push(&mut self, staged: Staged) {
        self.queue.push_back(staged);
    }

    pub fn lacks(&self, watermark: Watermark) -> bool {
        watermark != self.watermark && !self.queue.iter().any(|it| matches!(it, Staged::Watermark))
    }

    /// After [`Staging::fill`]: whether a long run is left, which waits for the segment.
    pub fn is_waiting(&self) -> bool {
        !self.queue.is_empty()
    }

    pub fn free(&mut self) {
        self.queue = VecDeque::new();
    }

    /// Returns whether the journal writer must be told that there are entries.
    pub fn offer(&mut self) -> bool {
        !self.queue.is_empty() && !std::mem::replace(&mut self.is_offered, true)
    }

    /// Puts what is ready in `frame`. Returns the point that the frame makes durable, and the size
    /// of the last state in it. A watermark alone makes no point durable: nothing waits for it, so
    /// the log may be truncated or rolled meanwhile.
    pub fn fill(&mut self, frame: &mut Frame, source: &Source) -> (Option<Mark>, Option<usize>) {
        let (before, mut state_size) = ((self.journaled.next, self.journaled.version), None);
        self.is_offered = false;
        while !self.queue.is_empty() {
            self.put_batches(frame, source);
            match self.queue.front() {
                Some(Staged::State(state)) => {
                    let end = self.journaled.active.end;
                    let flushed = source.flushed.min(end);
                    self.prefix(EntryKind::State, flushed).put(frame, state.len(), end - flushed);
                    frame.put(state);
                    source.put_tail(frame, flushed, end);
                    state_size = Some(state.len() + (end - flushed));
                    self.journaled.version += 1;
                }
                Some(Staged::Watermark) => {}
                Some(Staged::Batch(_)) | None => break,
            }
            self.queue.pop_front();
            source.watermark.inspect(|watermark| self.put_watermark(frame, *watermark));
        }
        (Some(self.journaled).filter(|it| (it.next, it.version) != before), state_size)
    }

    fn put_watermark(&mut self, frame: &mut Frame, watermark: Watermark) {
        assert!(watermark.committed <= self.journaled.next, "what is committed is journaled");
        self.watermark = watermark;
        self.prefix(EntryKind::Watermark, FilePosition(0)).put(frame, Watermark::LEN, 0);
        frame.put(&watermark.to_bytes());
    }

    /// Journals, as one entry, the leading batches that are ready.
    fn put_batches(&mut self, frame: &mut Frame, source: &Source) {
        let start = self.journaled.active.end;
        let (mut count, mut begun) = (0, 0);
        let Mark { next, active, .. } = &mut self.journaled;
        for staged in &self.queue {
            let Staged::Batch(header) = staged else { break };
            if source.is_bypassing && block_start(active.end + header.size()) > source.flushed {
                break;
            }
            count += 1;
            begun += usize::from(active.end < source.flushed);
            active.end = active.end + header.size();
            active.max_timestamp = active.max_timestamp.max(header.max_timestamp());
            *next = header.next_offset();
        }
        if count == 0 {
            return;
        }
        let (end, flushed) = (active.end, source.flushed.min(active.end));
        let from = start.max(flushed);
        self.prefix(EntryKind::Append, flushed).put(frame, begun * HEADER_LEN, end - from);
        for place in 0..count {
            if let Some(Staged::Batch(header)) = self.queue.pop_front().filter(|_| place < begun) {
                frame.put(header.as_bytes());
            }
        }
        source.put_tail(frame, from, end);
    }

    fn prefix(&self, kind: EntryKind, flushed: FilePosition) -> Prefix {
        Prefix { kind, partition: self.id, time: io::wall_time(), flushed }
    }
}

impl Source<'_> {
    fn put_tail(&self, frame: &mut Frame, from: FilePosition, to: FilePosition) {
        if from < to {
            let tail = self.tail.expect("an inactive partition has flushed everything");
            tail.each_part(from..to, |part| frame.put(part));
        }
    }
}
