//! All that is stored of a partition besides its records. There is no I/O here.
//!
//! The state changes by the same steps in a running broker and in replay, so both arrive at the
//! same state after the same batches.

mod appended;
mod codec;
mod epochs;
mod history;
mod policy;
mod producers;
mod segment;
mod transactions;
mod watermark;

pub use appended::Appended;
use bytes::BufMut;
pub use codec::{Fields, put_partition};
pub use epochs::Epochs;
pub use history::{History, Rewrites};
pub use policy::{Compacted, Pass};
pub use producers::{BYTES_EACH, Known, Pages, ProducerPage, Producers};
pub use segment::{Mark, Segment, SegmentKey};
pub use transactions::{AbortedPage, Isolation, Span, Transactions};
pub use watermark::Watermark;
#[cfg(feature = "broker")]
pub use {history::Horizon, producers::ProducerInfo};

use crate::base::record::BatchHeader;
use crate::base::types::{LeaderEpoch, Offset, Producer, Timestamp};

#[derive(Clone, Debug, PartialEq)]
pub struct LogState {
    /// Grows each time the state is saved, so that the latest of several copies can be told.
    pub version: u64,
    /// It lies before the first segment if the oldest records are only in the object tier.
    pub start: Offset,
    pub next: Offset,
    pub sealed: Vec<Segment>,
    pub active: Segment,
    /// Segments that have left the log, and whose files may still exist. No others are deleted.
    pub garbage: Vec<Offset>,
    pub compacted: Compacted,
    /// A sealed segment whose file may still have the name of the temporary segment.
    pub swapping: Option<Offset>,
    pub producers: Producers,
    /// They are encoded apart from the rest, after it.
    pub cold_producers: Pages,
    pub transactions: Transactions,
    pub epochs: Epochs,
    /// Whether an offline repair may have given up records that other replicas have.
    pub has_gaps: bool,
    /// Whether it has had a delayed record since it was last empty.
    pub has_delays: bool,
    pub history: History,
    /// As it was when the state was loaded. It is encoded apart from the rest, and only in a
    /// cluster.
    pub watermark: Watermark,
}

impl Default for LogState {
    fn default() -> LogState {
        LogState {
            version: 0,
            start: Offset(0),
            next: Offset(0),
            sealed: Vec::new(),
            active: Segment::empty(Offset(0)),
            garbage: Vec::new(),
            compacted: Compacted::default(),
            swapping: None,
            producers: Producers::default(),
            cold_producers: Pages::default(),
            transactions: Transactions::default(),
            epochs: Epochs::default(),
            has_gaps: false,
            has_delays: false,
            history: History::default(),
            watermark: Watermark::default(),
        }
    }
}

impl LogState {
    /// Where the log ends in this state.
    pub fn mark(&self) -> Mark {
        Mark { next: self.next, active: self.active, version: self.version }
    }

    /// The first offset that is on the drive.
    #[inline]
    pub fn local_start(&self) -> Offset {
        self.start.max(self.sealed.first().unwrap_or(&self.active).base)
    }

    /// Whether some of its records are only in the object tier.
    pub fn is_offloaded(&self) -> bool {
        self.start < self.local_start()
    }

    /// The leader epoch of the batch that holds `offset`.
    pub fn epoch_at(&self, offset: Offset) -> LeaderEpoch {
        self.epochs.at(offset)
    }

    /// Takes in a batch at the end of the active segment.
    pub fn apply(&mut self, header: &BatchHeader, now: Timestamp) {
        self.producers.record(header, now);
        self.apply_without_producer(header, now);
    }

    /// As [`LogState::apply`], for a copy of a log that its producers will not write to.
    #[inline]
    pub fn apply_without_producer(&mut self, header: &BatchHeader, now: Timestamp) {
        if self.active.is_empty() {
            self.active.first_append = now;
        }
        self.active.last_append = now;
        self.active.end = self.active.end + header.size();
        self.active.max_timestamp = self.active.max_timestamp.max(header.max_timestamp());
        self.next = header.next_offset();
        self.history.has_holes |= header.record_count() <= header.last_offset_delta();
        self.has_delays |= header.has_delays();
        self.transactions.record(header);
        self.epochs.record(header.leader_epoch(), header.base_offset());
    }

    pub fn roll(&mut self) {
        self.sealed.push(std::mem::replace(&mut self.active, Segment::empty(self.next)));
    }

    /// How many idempotent producers it has, apart from those in files.
    pub fn producer_count(&self) -> usize {
        self.producers.count()
    }

    /// The place of the segment that holds `offset` in `sealed`,
    /// or past its end for the active one.
    fn place(&self, offset: Offset) -> usize {
        match offset >= self.active.base {
            true => self.sealed.len(),
            false => self.sealed.partition_point(|sealed| sealed.base <= offset).saturating_sub(1),
        }
    }

    pub fn sealed_holding(&self, offset: Offset) -> Option<Segment> {
        self.sealed.get(self.place(offset)).copied()
    }

    /// The offset after the sealed segment that holds `offset`.
    pub fn after_sealed(&self, offset: Offset) -> Offset {
        self.sealed.get(self.place(offset) + 1).unwrap_or(&self.active).base
    }

    /// Drops the records before `start`, and the segments that hold nothing else.
    pub fn trim(&mut self, start: Offset) -> Vec<Segment> {
        self.start = start;
        self.has_delays &= start < self.next;
        self.drop_segments(start)
    }

    /// Drops the segments that end by `start`. Their records stay a part of the log.
    pub fn drop_segments(&mut self, start: Offset) -> Vec<Segment> {
        let dropped: Vec<_> = self.sealed.drain(..self.place(start)).collect();
        self.garbage.extend(dropped.iter().map(|segment| segment.base));
        self.transactions.trim(start);
        self.epochs.trim(self.sealed.first().unwrap_or(&self.active).base);
        dropped
    }

    /// Makes `kept`, the front of one of the segments, the active segment, and drops all after it.
    /// Returns each producer's first sequence among the batches that are dropped.
    pub fn truncate(&mut self, kept: Segment, next: Offset) -> Vec<(Producer, i32)> {
        let place = self.place(kept.base);
        self.sealed.push(std::mem::replace(&mut self.active, kept));
        self.garbage.extend(self.sealed.drain(place..).skip(1).map(|segment| segment.base));
        self.next = next;

        self.transactions.truncate(next);
        self.history.on_truncated(next);
        self.epochs.truncate(next);
        self.cold_producers.truncate(next);
        self.producers.forget_from(next, &self.cold_producers)
    }

    /// Drops everything, and becomes a log whose `offsets` are all in the object tier. There may
    /// be none. The `open` transactions began among them.
    #[cfg(feature = "broker")]
    pub fn restart_at(&mut self, offsets: std::ops::Range<Offset>, open: &[(Producer, Offset)]) {
        let garbage =
            self.spans().map(|(segment, _)| segment.base).chain(self.garbage.clone()).collect();
        let (version, active) = (self.version, Segment::empty(offsets.end));
        let mut history = History::default();
        history.rewrites.truncations = self.history.rewrites.truncations;
        history.on_truncated(Offset(0));
        *self = LogState {
            history,
            version,
            start: offsets.start,
            next: offsets.end,
            transactions: Transactions::with_open(open),
            active,
            garbage,
            ..LogState::default()
        };
    }

    /// Puts `segment` in the place of `count` sealed ones from its own base on, and returns those.
    pub fn swap_in(&mut self, segment: Segment, count: usize) -> Vec<Segment> {
        let place = self.place(segment.base);
        let replaced: Vec<_> = self.sealed.splice(place..place + count, [segment]).collect();
        self.garbage.extend(replaced[1..].iter().map(|old| old.base));
        self.swapping = Some(segment.base);
        replaced
    }

    pub fn encode(&self, out: &mut Vec<u8>) {
        out.put_u64(self.version);
        out.put_i64(self.start.0);
        out.put_i64(self.next.0);
        out.put_u32(self.sealed.len() as u32);
        self.sealed.iter().chain([&self.active]).for_each(|segment| segment.encode(out));
        out.put_u32(self.garbage.len() as u32);
        self.garbage.iter().for_each(|base| out.put_i64(base.0));
        self.compacted.encode(out);
        out.put_i64(self.swapping.map_or(-1, |base| base.0));
        self.producers.encode(out);
        self.transactions.encode(out);
        self.epochs.encode(out);
        let flags = [self.has_gaps, self.has_delays, self.is_offloaded()].map(u32::from);
        out.put_u32(flags[0] | flags[1] << 1 | flags[2] << 2);
        self.history.encode(out);
    }

    pub fn decode(fields: &mut Fields) -> Option<LogState> {
        let flags;
        let state = LogState {
            version: fields.u64()?,
            start: fields.offset()?,
            next: fields.offset()?,
            sealed: fields.list(Segment::decode)?,
            active: Segment::decode(fields)?,
            garbage: fields.list(Fields::offset)?,
            compacted: Compacted::decode(fields)?,
            swapping: Some(fields.offset()?).filter(|base| base.0 >= 0),
            producers: Producers::decode(fields)?,
            cold_producers: Pages::default(),
            transactions: Transactions::decode(fields)?,
            epochs: Epochs::decode(fields)?,
            has_gaps: {
                flags = fields.u32().filter(|flags| *flags <= 7)?;
                flags & 1 != 0
            },
            has_delays: flags & 2 != 0,
            history: History::decode(fields)?,
            watermark: Watermark::default(),
        };
        (state.is_possible() && state.is_offloaded() == (flags & 4 != 0)).then_some(state)
    }

    /// A checksum shows only that a state is as it was written. All else relies on this too.
    fn is_possible(&self) -> bool {
        let first = self.sealed.first().unwrap_or(&self.active).base;
        let in_order = |(segment, after): (&Segment, Offset)| segment.base <= after;
        [Offset(0), first.min(self.start), self.local_start(), self.next, Offset(i64::MAX / 2)]
            .is_sorted()
            && self.spans().all(in_order)
            && self.version < u64::MAX / 2
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::types::FilePosition;

    #[test]
    fn a_state_that_no_log_can_have_is_not_decoded() {
        let decodes = |change: fn(&mut LogState)| {
            let mut state = LogState { next: Offset(9), ..LogState::default() };
            state.roll();
            change(&mut state);
            let mut encoded = Vec::new();
            state.encode(&mut encoded);
            LogState::decode(&mut Fields(&encoded)) == Some(state)
        };

        assert!(decodes(|_| {}));
        assert!(!decodes(|state| state.start = Offset(10)));
        assert!(decodes(|state| state.sealed[0].base = Offset(1)));
        assert!(!decodes(|state| state.start = Offset(-1)));
        assert!(!decodes(|state| state.active.base = Offset(10)));
        assert!(!decodes(|state| state.active.end = FilePosition(u64::MAX)));
        assert!(!decodes(|state| state.version = u64::MAX));
    }
}
