//! Finding the first true batch after a damaged one.
//!
//! A record's value can hold whole, valid batches, as a mirror of a log does. So the evidence is
//! taken in order of its strength, and a batch that is merely valid is never enough:
//!
//! | the damage spared | the next boundary is |
//! |---|---|
//! | the length and the count of offsets | where both say, if a batch with that offset is there |
//! | all but the length | where the checksum comes out right |
//! | the length | where it says, if a good batch with a later offset is there |
//! | nothing | the start of a run of good batches that does not end as a value would |
//!
//! When in doubt, good batches count as damaged. The opposite would serve records never appended.

use std::ops::Range;

use crc_fast::{CrcAlgorithm, Digest};

use super::{Boundary, Cause, Chunk, SegmentCheck, Source};
use crate::base::record::{BatchHeader, CRC_FROM, HEADER_LEN};
use crate::base::types::FilePosition;

/// A run of batches this long is taken not to lie within a record. It is eight times the default
/// limit on a batch.
const LONG_RUN: usize = 8 << 20;

/// How a run of good batches ends.
enum Run {
    /// With the segment, or too late for it to be a value.
    Certain,
    /// At what looks like more damage.
    Damaged(FilePosition),
    /// At what may be the rest of a record, or at once.
    Doubtful(FilePosition),
}

impl<S: Source> SegmentCheck<S> {
    /// The boundary after the damaged batch at `at`, or a later one.
    pub(super) async fn resume_after(&mut self, at: Boundary) -> Result<Boundary, S::Error> {
        let mut claimed_end = at.position;
        if let Ok(header) = self.header(at.position).await? {
            let claimed = at.after(&header);
            if at.leads_to(claimed, self.end) && self.is_boundary(claimed).await? {
                return Ok(claimed);
            }
            if self.resembles(&header, at) {
                if let Some(next) = self.end_by_checksum(at, &header).await? {
                    return Ok(next);
                }
                if let Some(next) = self.candidate(at, claimed.position).await?
                    && self.batch(next, false).await?.is_ok()
                {
                    return Ok(next);
                }
                claimed_end = claimed.position;
            }
        }
        let mut from = at.position + HEADER_LEN;
        while let Some(next) = self.next_candidate(at, from..self.end.position).await? {
            from = match self.run(next).await? {
                Run::Certain => return Ok(next),
                Run::Damaged(_) if next.position >= claimed_end => return Ok(next),
                Run::Damaged(end) | Run::Doubtful(end) => end.max(next.position + 1),
            };
        }
        Ok(self.end)
    }

    /// Whether `header` is that of a batch at `at`, but for one field at most.
    fn resembles(&self, header: &BatchHeader, at: Boundary) -> bool {
        let signs = [
            header.has_known_format(),
            header.base_offset() == at.offset,
            header.leader_epoch() == self.source.epoch_for(header, at.offset),
        ];
        signs.into_iter().filter(|sign| *sign).count() >= 2
    }

    /// Whether the segment ends at `at`, or a header there has its offset.
    pub(super) async fn is_boundary(&mut self, at: Boundary) -> Result<bool, S::Error> {
        Ok(at == self.end
            || self.header(at.position).await?.is_ok_and(|next| next.base_offset() == at.offset))
    }

    /// Where the batch at `at` ends, if only its length is wrong.
    async fn end_by_checksum(
        &mut self,
        at: Boundary,
        header: &BatchHeader,
    ) -> Result<Option<Boundary>, S::Error> {
        let allowance = (16 * self.end.position.0 as usize).saturating_sub(self.searched);
        let limit = self.end.position.min(at.position + LONG_RUN.min(allowance));
        let mut crc = Digest::new(CrcAlgorithm::Crc32Iscsi);
        crc.update(&header.as_bytes()[CRC_FROM..]);
        let (mut summed, mut from) = (at.position + HEADER_LEN, at.position + HEADER_LEN);
        let mut found = None;
        while found.is_none() && from <= limit {
            let next = self.next_candidate(at, from..limit).await?.unwrap_or(self.end);
            from = next.position + 1;
            if next.offset == at.after(header).offset && next.position <= limit {
                if self.each_part(summed..next.position, |part| crc.update(part)).await?.is_err() {
                    break;
                }
                summed = next.position;
                found = header.check_crc(crc.finalize() as u32).is_ok().then_some(next);
            }
        }
        self.searched += from.min(limit) - at.position;
        Ok(found)
    }

    /// The boundary at `position`, if the header there could be of a batch after that at `damaged`.
    async fn candidate(
        &mut self,
        damaged: Boundary,
        position: FilePosition,
    ) -> Result<Option<Boundary>, S::Error> {
        let Ok(header) = self.header(position).await? else { return Ok(None) };
        let at = Boundary { position, offset: header.base_offset() };
        let plausible = damaged.leads_to(at, self.end)
            && at.check(&header, self.source.epoch_for(&header, at.offset), self.end).is_ok();
        Ok(plausible.then_some(at))
    }

    async fn next_candidate(
        &mut self,
        damaged: Boundary,
        starts: Range<FilePosition>,
    ) -> Result<Option<Boundary>, S::Error> {
        let (place, mark) = BatchHeader::FORMAT_MARK;
        let (mut from, end) = (starts.start + place, self.end.position.min(starts.end + place));
        while from < end {
            let (held, chunk) = self.chunk(from).await?;
            let rest = match chunk {
                Chunk::Bytes(bytes) => bytes.get(from - held.start..).unwrap_or_default(),
                Chunk::Unreadable(_) => &[],
            };
            let Some(skipped) = rest.iter().take(end - from).position(|byte| *byte == mark) else {
                from = held.end;
                continue;
            };
            let start = FilePosition(from.0 - place as u64) + skipped;
            if let Some(found) = self.candidate(damaged, start).await? {
                return Ok(Some(found));
            }
            from = from + skipped + 1;
        }
        Ok(None)
    }

    async fn run(&mut self, start: Boundary) -> Result<Run, S::Error> {
        let mut at = start;
        let cause = loop {
            match self.batch(at, false).await? {
                Ok(header) => at = at.after(&header),
                Err(cause) => break cause,
            }
            if at == self.end || at.position - start.position >= LONG_RUN {
                return Ok(Run::Certain);
            }
        };
        let looks_damaged = match (cause, self.header(at.position).await?) {
            _ if at == start => false,
            (Cause::Unreadable | Cause::Missing, _) => true,
            // A value can end with part of a batch, but then nothing fitting comes after that.
            (Cause::Checksum, Ok(header)) => {
                let next = at.after(&header);
                self.is_boundary(next).await? || self.is_wiped(next.position).await?
            }
            _ => self.is_wiped(at.position).await?,
        };
        Ok(if looks_damaged { Run::Damaged(at.position) } else { Run::Doubtful(at.position) })
    }

    async fn is_wiped(&mut self, position: FilePosition) -> Result<bool, S::Error> {
        Ok(match self.header(position).await? {
            Ok(header) => header.as_bytes() == &[0; HEADER_LEN],
            Err(cause) => matches!(cause, Cause::Unreadable | Cause::Missing),
        })
    }
}
