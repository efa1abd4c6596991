//! The plan of a repaired segment: ranges of the old one's bytes, and batches to put between them.

use std::collections::HashSet;
use std::ops::Range;

use crate::base::record::{Batch, BatchHeader};
use crate::base::types::{FilePosition, Offset, ProducerId, Timestamp};
use crate::storage::log::check::Finding;
use crate::storage::log::{Epochs, Segment};
use crate::tools::offline::image::SegmentImage;
use crate::tools::offline::journals::Orphans;

pub enum Part {
    Kept(Range<FilePosition>),
    Added(Batch),
}

pub struct SegmentPlan {
    pub image: SegmentImage,
    pub parts: Vec<Part>,
    pub segment: Segment,
    pub next: Offset,
    /// The offsets that are lost, and covered by empty filler batches.
    pub lost: Vec<Range<Offset>>,
    /// The log's epochs as far as they are known, for fillers.
    pub known: Epochs,
    /// The epochs of the batches in `parts`.
    pub epochs: Epochs,
    /// The headers that open and end transactions.
    pub transactional: Vec<BatchHeader>,
    open: HashSet<ProducerId>,
}

impl SegmentPlan {
    pub fn new(image: SegmentImage, known: &Epochs) -> SegmentPlan {
        let (next, now) = (image.base, Timestamp::now());
        let segment = Segment { first_append: now, last_append: now, ..Segment::empty(next) };
        SegmentPlan {
            image,
            parts: Vec::new(),
            segment,
            next,
            lost: Vec::new(),
            known: known.clone(),
            epochs: Epochs::default(),
            transactional: Vec::new(),
            open: HashSet::new(),
        }
    }

    /// Takes in the next finding of the old segment.
    pub fn take(&mut self, finding: Finding, orphans: Option<&Orphans>) {
        match finding {
            Finding::Damaged(damage) => self.reach(damage.offsets.end, orphans),
            Finding::Good(position, header) => {
                let end = position + header.size();
                match self.parts.last_mut() {
                    Some(Part::Kept(run)) if run.end == position => run.end = end,
                    _ => self.parts.push(Part::Kept(position..end)),
                }
                self.count(&header);
            }
        }
    }

    /// Goes on to `end`, with batches from the journal where it has them and fillers where not.
    pub fn reach(&mut self, end: Offset, orphans: Option<&Orphans>) {
        let from = self.next;
        for (base, batch) in orphans.iter().flat_map(|orphans| orphans.batches.range(from..)) {
            if batch.header.next_offset() > end {
                break;
            }
            if *base >= self.next {
                self.lose(*base);
                self.add(batch.clone());
            }
        }
        self.lose(end);
    }

    fn lose(&mut self, end: Offset) {
        if self.next < end {
            self.lost.push(self.next..end);
            self.skip(end);
        }
    }

    /// Goes on to `end` without any record.
    pub fn skip(&mut self, end: Offset) {
        self.known.fillers(self.next..end).into_iter().for_each(|filler| self.add(filler));
    }

    fn add(&mut self, batch: Batch) {
        self.count(&batch.header);
        self.parts.push(Part::Added(batch));
    }

    fn count(&mut self, header: &BatchHeader) {
        self.segment.end = self.segment.end + header.size();
        self.segment.max_timestamp = self.segment.max_timestamp.max(header.max_timestamp());
        self.next = header.next_offset();
        self.epochs.record(header.leader_epoch(), header.base_offset());
        if let Some(batch) = header.producer().filter(|_| header.is_transactional()) {
            if header.is_control() {
                self.open.remove(&batch.id);
            }
            if header.is_control() || self.open.insert(batch.id) {
                self.transactional.push(*header);
            }
        }
        if Some(header.leader_epoch()) > self.known.last() {
            self.known.record(header.leader_epoch(), header.base_offset());
        }
    }

    /// Whether the old file starts with all that the new one would hold.
    pub fn is_unchanged(&self) -> bool {
        self.image.patch.bytes.is_empty() && matches!(self.parts[..], [] | [Part::Kept(_)])
    }
}
