//! The transactions that a partition holds: which are open, and which were aborted.
//!
//! All of it follows from the batches' headers. A marker that is not committed yet may still be
//! truncated off, so its transaction holds readers back as an open one does, and can be opened
//! again.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ops::Range;

use bytes::BufMut;

use super::codec::Fields;
use crate::base::record::{BatchHeader, Outcome};
use crate::base::types::{Offset, Producer, ProducerId};

/// The aborted transactions that leave the state together, for a file of their own.
pub const PAGE_LEN: usize = if cfg!(test) { 4 } else { 1024 };

/// What a reader is shown.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Isolation {
    #[default]
    Uncommitted,
    /// It stops at the first open transaction, and is told of the aborted ones.
    Committed,
}

/// Where one transaction is in the log.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Span {
    pub producer: ProducerId,
    pub first: Offset,
    pub marker: Offset,
}

impl Span {
    pub fn overlaps(&self, offsets: &Range<Offset>) -> bool {
        self.first < offsets.end && self.marker >= offsets.start
    }

    pub fn holds(&self, header: &BatchHeader) -> bool {
        header.is_transactional()
            && header.producer().is_some_and(|batch| batch.id == self.producer)
            && (self.first..=self.marker).contains(&header.base_offset())
    }

    pub fn sort(spans: &mut [Span]) {
        spans.sort_by_key(|span| (span.producer, span.marker));
    }

    /// The producer's transaction at `offset`, among [sorted](Span::sort) ones.
    pub fn find(spans: &[Span], producer: ProducerId, offset: Offset) -> Option<Span> {
        let place = spans.partition_point(|span| (span.producer, span.marker) < (producer, offset));
        spans.get(place).copied().filter(|span| span.producer == producer && span.first <= offset)
    }

    pub fn holding(spans: &[Span], header: &BatchHeader) -> Option<Span> {
        Span::find(spans, header.producer()?.id, header.base_offset())
            .filter(|_| header.is_transactional())
    }

    pub fn encode(&self, out: &mut Vec<u8>) {
        [self.producer.0, self.first.0, self.marker.0].into_iter().for_each(|it| out.put_i64(it));
    }

    pub fn decode(f: &mut Fields) -> Option<Span> {
        Some(Span { producer: ProducerId(f.i64()?), first: f.offset()?, marker: f.offset()? })
    }
}

/// Stands for all aborted transactions whose markers are from `first_marker` to `last_marker`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct AbortedPage {
    /// None of them begins before this.
    pub start: Offset,
    pub first_marker: Offset,
    pub last_marker: Offset,
    /// Tells its file from one that an earlier log has left under the same name.
    pub id: u64,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Transactions {
    /// Each with its first offset and its producer's epoch.
    open: BTreeMap<ProducerId, (Offset, i16)>,
    /// Those whose markers are not known to be committed. These three are in the markers' order.
    ending: VecDeque<(Span, i16, Outcome)>,
    aborted: VecDeque<Span>,
    pub pages: Vec<AbortedPage>,
    /// The first offsets of the open and the ending ones.
    unstable: BTreeSet<Offset>,
    /// The offset after the last marker that has left `ending`.
    decided: Offset,
}

impl Transactions {
    /// For a log that is followed from a point at which these were open.
    #[cfg(feature = "broker")]
    pub fn with_open(open: &[(Producer, Offset)]) -> Transactions {
        Transactions {
            open: open.iter().map(|(it, first)| (it.id, (*first, it.epoch))).collect(),
            unstable: open.iter().map(|(_, first)| *first).collect(),
            ..Transactions::default()
        }
    }

    #[inline]
    pub fn record(&mut self, header: &BatchHeader) {
        if header.is_transactional() {
            self.record_transactional(header);
        }
    }

    fn record_transactional(&mut self, header: &BatchHeader) {
        let (Some(batch), offset) = (header.producer(), header.base_offset()) else { return };
        let Some(marker) = header.marker() else {
            self.unstable.insert(self.open.entry(batch.id).or_insert((offset, batch.epoch)).0);
            return;
        };
        let span = |first| Span { producer: batch.id, first, marker: offset };
        self.ending.extend(
            self.open.remove(&batch.id).map(|(first, epoch)| (span(first), epoch, marker.outcome)),
        );
    }

    /// Where the producer's open transaction begins, and in which epoch.
    #[inline]
    pub fn open(&self, producer: ProducerId) -> Option<(Offset, i16)> {
        self.open.get(&producer).copied()
    }

    pub fn all_open(&self) -> impl Iterator<Item = (Producer, Offset)> {
        self.open.iter().map(|(&id, &(first, epoch))| (Producer { id, epoch }, first))
    }

    /// Where each transaction begins whose marker is missing or not committed.
    pub fn undecided(&self) -> Vec<(ProducerId, Offset)> {
        let ending = self.ending.iter().map(|(span, ..)| (span.producer, span.first));
        self.all_open().map(|(producer, first)| (producer.id, first)).chain(ending).collect()
    }

    /// Takes in that everything before `watermark` is committed.
    #[inline]
    pub fn decide(&mut self, watermark: Offset) {
        while let Some(&(span, _, outcome)) =
            self.ending.front().filter(|it| it.0.marker < watermark)
        {
            self.ending.pop_front();
            self.unstable.remove(&span.first);
            self.aborted.extend((outcome == Outcome::Abort).then_some(span));
            self.decided = span.marker + 1;
        }
    }

    /// The last stable offset: every transaction before it has been decided.
    #[inline]
    pub fn stable(&self, watermark: Offset) -> Offset {
        self.unstable.first().map_or(watermark, |first| watermark.min(*first))
    }

    /// Whether the transactions that a truncation at `end` would open again are known.
    pub fn can_truncate(&self, end: Offset) -> bool {
        end >= self.decided
    }

    pub fn truncate(&mut self, end: Offset) {
        self.open.retain(|_, (first, _)| *first < end);
        let kept = self.ending.partition_point(|(span, ..)| span.marker < end);
        let reopened = self.ending.drain(kept..).filter(|(span, ..)| span.first < end);
        self.open.extend(reopened.map(|(span, epoch, _)| (span.producer, (span.first, epoch))));
        self.unstable.retain(|first| *first < end);
    }

    /// Forgets the aborted transactions that lie wholly before `start`.
    pub fn trim(&mut self, start: Offset) {
        self.aborted.drain(..self.aborted.partition_point(|span| span.marker < start));
        self.pages.retain(|page| page.last_marker >= start);
    }

    /// The aborted transactions that overlap `offsets`, and the pages that may have more.
    pub fn aborted_in(&self, offsets: &Range<Offset>) -> (Vec<AbortedPage>, Vec<Span>) {
        let pages = &self.pages[self.pages.partition_point(|it| it.last_marker < offsets.start)..];
        let spans = self.aborted.partition_point(|span| span.marker < offsets.start);
        (
            pages.iter().filter(|page| page.start < offsets.end).copied().collect(),
            self.aborted.range(spans..).filter(|span| span.overlaps(offsets)).copied().collect(),
        )
    }

    pub fn may_have_pages(&self) -> bool {
        self.decided > Offset(0)
    }

    /// The latest stay in the state, for readers near the end.
    pub fn is_due_to_page(&self) -> bool {
        self.aborted.len() >= 2 * PAGE_LEN
    }

    /// The oldest aborted transactions, and the page that would stand for them.
    pub fn next_page(&self, id: u64) -> Option<(AbortedPage, Vec<Span>)> {
        let spans: Vec<_> = self.aborted.iter().take(PAGE_LEN).copied().collect();
        let start = spans.iter().map(|span| span.first).min().filter(|_| self.is_due_to_page())?;
        let (first_marker, last_marker) = (spans[0].marker, spans[PAGE_LEN - 1].marker);
        Some((AbortedPage { start, first_marker, last_marker, id }, spans))
    }

    pub fn page_out(&mut self, page: AbortedPage) {
        self.aborted.drain(..self.aborted.partition_point(|span| span.marker <= page.last_marker));
        self.pages.push(page);
    }

    pub fn encode(&self, out: &mut Vec<u8>) {
        out.put_i64(self.decided.0);
        out.put_u32(self.open.len() as u32);
        for (producer, (first, epoch)) in &self.open {
            out.put_i64(producer.0);
            out.put_i64(first.0);
            out.put_i16(*epoch);
        }
        out.put_u32(self.ending.len() as u32);
        for (span, epoch, outcome) in &self.ending {
            span.encode(out);
            out.put_i16(*epoch);
            out.put_u32(*outcome as u32);
        }
        out.put_u32(self.aborted.len() as u32);
        self.aborted.iter().for_each(|span| span.encode(out));
        out.put_u32(self.pages.len() as u32);
        for page in &self.pages {
            [page.start, page.first_marker, page.last_marker]
                .iter()
                .for_each(|it| out.put_i64(it.0));
            out.put_u64(page.id);
        }
    }

    pub fn decode(fields: &mut Fields) -> Option<Transactions> {
        let outcome =
            |f: &mut Fields| [Outcome::Abort, Outcome::Commit].get(f.u32()? as usize).copied();
        let page = |f: &mut Fields| {
            let (start, first_marker, last_marker) = (f.offset()?, f.offset()?, f.offset()?);
            Some(AbortedPage { start, first_marker, last_marker, id: f.u64()? })
        };
        let mut all = Transactions {
            decided: fields.offset()?,
            open: fields.list(|f| Some((ProducerId(f.i64()?), (f.offset()?, f.i16()?))))?,
            ending: fields.list(|f| Some((Span::decode(f)?, f.i16()?, outcome(f)?)))?,
            aborted: fields.list(Span::decode)?,
            pages: fields.list(page)?,
            unstable: BTreeSet::new(),
        };
        all.unstable
            .extend(all.open.values().map(|it| it.0).chain(all.ending.iter().map(|it| it.0.first)));
        Some(all)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::record::{Batch, Compression, Marker, Record, Serial};
    use crate::base::types::{LeaderEpoch, Timestamp};

    /// One batch for each word: a producer's number, and then `c` or `a` for its marker.
    fn log(words: &str) -> Transactions {
        let mut transactions = Transactions::default();
        for (offset, word) in (0..).zip(words.split(' ')) {
            let producer = Producer { id: ProducerId(word[..1].parse().unwrap()), epoch: 0 };
            let marker = |outcome| Marker { producer, serial: Serial::default(), outcome };
            let Batch { mut header, body } = match &word[1..] {
                "c" => marker(Outcome::Commit).batch(Timestamp(0)),
                "a" => marker(Outcome::Abort).batch(Timestamp(0)),
                _ => {
                    let producer = Some((producer.id, 0, 0));
                    Batch::build(&[Record::new("")], Compression::None, Timestamp(0), producer)
                        .unwrap()
                }
            };
            header.set_transactional(true, header.is_control(), &body);
            header.assign(Offset(offset), LeaderEpoch(0));
            transactions.record(&header);
        }
        transactions
    }

    #[test]
    fn a_transaction_holds_readers_back_until_its_marker_is_committed() {
        let mut log = log("1 2 1a 3 2c");
        let stable = [2, 3, 5].map(|watermark| {
            log.decide(Offset(watermark));
            log.stable(Offset(watermark)).0
        });
        assert_eq!(stable, [0, 1, 3]);
        let aborted = Span { producer: ProducerId(1), first: Offset(0), marker: Offset(2) };
        assert_eq!(log.aborted_in(&(Offset(2)..Offset(3))).1, [aborted]);
        assert_eq!(log.aborted_in(&(Offset(3)..Offset(5))).1, []);
    }

    #[test]
    fn a_truncation_leaves_what_the_shorter_log_would_have_had() {
        let words: Vec<_> = "1 2 1a 1 2c 1c 2 1".split(' ').collect();
        for end in 1..words.len() {
            let mut shorter = log(&words.join(" "));
            shorter.truncate(Offset(end as i64));
            assert_eq!(shorter, log(&words[..end].join(" ")), "at {end}");
        }
    }

    #[test]
    fn it_is_decoded_as_it_was_encoded() {
        let mut log = log(&["1 1a ".repeat(2 * PAGE_LEN), "2 3 3c".into()].concat());
        log.decide(Offset(4 * PAGE_LEN as i64));
        log.page_out(log.next_page(9).unwrap().0);
        let mut encoded = Vec::new();
        log.encode(&mut encoded);
        assert_eq!(Transactions::decode(&mut Fields(&encoded)), Some(log));
    }
}
