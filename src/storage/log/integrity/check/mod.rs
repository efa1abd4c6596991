//! Telling a segment's good batches from its damage. The caller supplies the bytes.
//!
//! Every byte of a good batch is accounted for. The checksum covers most; the base offset must
//! follow on from the batch before, the leader epoch must be the log's, the format version is
//! fixed, and a wrong length changes what the checksum is taken of.
//!
//! The findings tile the segment, by position and by offset. Two chunks are held at a time, and
//! the work is linear in the segment's size whatever it contains.

mod resync;
#[cfg(test)]
mod tests;

use std::fmt;
use std::ops::Range;

use bytes::Bytes;
use crc_fast::{CrcAlgorithm, Digest};

use crate::base::record::{BatchHeader, CRC_FROM, HEADER_LEN, HeaderParts};
use crate::base::types::{FilePosition, LeaderEpoch, Offset};

/// Where a batch starts, or a segment ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Boundary {
    pub position: FilePosition,
    pub offset: Offset,
}

impl Boundary {
    pub fn start_of(base: Offset) -> Boundary {
        Boundary { position: FilePosition(0), offset: base }
    }

    /// The end of a batch that starts here.
    pub fn after(self, header: &BatchHeader) -> Boundary {
        let offset = self.offset + (i64::from(header.last_offset_delta()) + 1);
        Boundary { position: self.position + header.size(), offset }
    }

    /// Whether `next` can be a later boundary of a segment that ends at `end`.
    fn leads_to(self, next: Boundary, end: Boundary) -> bool {
        let inside = next.position < end.position && next.offset < end.offset;
        next.position >= self.position + HEADER_LEN
            && next.offset > self.offset
            && (inside || next == end)
    }

    /// Checks all that the checksum leaves out, of a batch that should start here.
    pub fn check(
        self,
        header: &BatchHeader,
        epoch: LeaderEpoch,
        end: Boundary,
    ) -> Result<(), Cause> {
        if !header.has_known_format() {
            Err(Cause::Header)
        } else if header.base_offset() != self.offset {
            Err(Cause::Offset)
        } else if header.leader_epoch() != epoch {
            Err(Cause::Epoch)
        } else if !self.leads_to(self.after(header), end) {
            Err(Cause::Extent)
        } else {
            Ok(())
        }
    }
}

/// What is wrong with the first batch of a damaged stretch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    Header,
    Offset,
    Epoch,
    Extent,
    Checksum,
    Unreadable,
    Missing,
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Cause::Header => "a batch has no valid header",
            Cause::Offset => "a batch has the wrong offset",
            Cause::Epoch => "a batch has the wrong leader epoch",
            Cause::Extent => "a batch does not fit in the segment",
            Cause::Checksum => "a batch does not match its checksum",
            Cause::Unreadable => "the drive cannot read them",
            Cause::Missing => "the file is missing or too short",
        })
    }
}

/// All that lies between two good batches.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Damage {
    pub bytes: Range<FilePosition>,
    pub offsets: Range<Offset>,
    pub cause: Cause,
}

impl fmt::Display for Damage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Damage { bytes, offsets, cause } = self;
        write!(f, "offsets {} to {} ", offsets.start, offsets.end + -1)?;
        write!(f, "(bytes {} to {}): {cause}", bytes.start.0, bytes.end.0.saturating_sub(1))
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Finding {
    Good(FilePosition, BatchHeader),
    Damaged(Damage),
}

/// What a segment has from some position on.
#[derive(Clone, Debug)]
pub enum Chunk {
    /// Any number of bytes. None means that the file has ended, or does not exist.
    Bytes(Bytes),
    /// This many bytes cannot be read.
    Unreadable(usize),
}

/// The segment under check.
pub trait Source {
    /// A failure that says nothing about the segment, and ends the check.
    type Error;

    /// The chunk that starts at `position`. Around damage, positions go back as well as forth.
    async fn read(&mut self, position: FilePosition) -> Result<Chunk, Self::Error>;

    /// See `LogState::epoch_at`.
    fn epoch_at(&self, offset: Offset) -> LeaderEpoch;

    /// The epoch that `header` must have at `offset`. A source that knows none takes the header's.
    fn epoch_for(&self, _header: &BatchHeader, offset: Offset) -> LeaderEpoch {
        self.epoch_at(offset)
    }
}

/// The bytes asked for, or why they cannot be had.
type Checked<T, S> = Result<Result<T, Cause>, <S as Source>::Error>;

/// Goes through a segment. It waits only for its source, so `block_on` runs it over blocking reads.
pub struct SegmentCheck<S> {
    pub source: S,
    at: Boundary,
    end: Boundary,
    /// The good batch that ended the last damage.
    pending: Option<Finding>,
    /// The latest first. A header can lie across the two.
    chunks: [(Range<FilePosition>, Chunk); 2],
    /// Bytes that were checksummed in vain, and that were searched for the end of a batch.
    wasted: usize,
    searched: usize,
}

impl<S: Source> SegmentCheck<S> {
    /// Checks from one true boundary to another, which are usually the segment's ends.
    pub fn new(source: S, span: Range<Boundary>) -> SegmentCheck<S> {
        let chunks = std::array::from_fn(|_| (Range::default(), Chunk::Unreadable(0)));
        let (at, end) = (span.start, span.end);
        SegmentCheck { source, at, end, pending: None, chunks, wasted: 0, searched: 0 }
    }

    pub async fn next(&mut self) -> Result<Option<Finding>, S::Error> {
        if let Some(good) = self.pending.take() {
            return Ok(Some(good));
        }
        let (start, mut damage) = (self.at, None);
        while self.pending.is_none() && self.at.position < self.end.position {
            match self.batch(self.at, true).await? {
                Ok(header) => {
                    self.pending = Some(Finding::Good(self.at.position, header));
                    self.at = self.at.after(&header);
                }
                Err(cause) => {
                    self.at = self.resume_after(self.at).await?;
                    damage = Some(Damage {
                        bytes: start.position..self.at.position,
                        offsets: start.offset..self.at.offset,
                        cause: damage.map_or(cause, |first: Damage| first.cause),
                    });
                }
            }
        }
        Ok(damage.map(Finding::Damaged).or_else(|| self.pending.take()))
    }

    /// The next batch if it is good. Otherwise the check stays where it is.
    pub async fn next_if_good(&mut self) -> Result<Option<Finding>, S::Error> {
        if self.pending.is_none()
            && let Ok(header) = self.batch(self.at, true).await?
        {
            self.pending = Some(Finding::Good(self.at.position, header));
            self.at = self.at.after(&header);
        }
        Ok(self.pending.take())
    }

    /// Checks the batch at `at`, which is `certain` to be a boundary or only may be one.
    async fn batch(&mut self, at: Boundary, certain: bool) -> Checked<BatchHeader, S> {
        let header = match self.header(at.position).await? {
            Ok(header) => header,
            failed => return Ok(failed),
        };
        if let Err(cause) = at.check(&header, self.source.epoch_for(&header, at.offset), self.end) {
            return Ok(Err(cause));
        }
        // False lengths could have the same bytes checksummed again and again.
        let allowance = 4 * self.end.position.0 + 8 * at.position.0;
        let affordable = (self.wasted + header.size()) as u64 <= allowance;
        if !(affordable || certain && self.is_boundary(at.after(&header)).await?) {
            return Ok(Err(Cause::Extent));
        }
        let mut crc = Digest::new(CrcAlgorithm::Crc32Iscsi);
        crc.update(&header.as_bytes()[CRC_FROM..]);
        let body = at.position + HEADER_LEN..at.position + header.size();
        let checked = self
            .each_part(body, |part| crc.update(part))
            .await?
            .and_then(|()| header.check_crc(crc.finalize() as u32).map_err(|_| Cause::Checksum));
        if checked.is_err() && affordable {
            self.wasted += header.size();
        }
        Ok(checked.map(|()| header))
    }

    /// Whatever lies at `position`, taken as a header.
    async fn header(&mut self, position: FilePosition) -> Checked<BatchHeader, S> {
        if position + HEADER_LEN > self.end.position {
            return Ok(Err(Cause::Extent));
        }
        let mut header = HeaderParts::NONE;
        let copy = |part: &[u8]| header.push(part);
        let copied = self.each_part(position..position + HEADER_LEN, copy).await?;
        Ok(copied.map(|()| header.finish()))
    }

    async fn each_part(
        &mut self,
        mut range: Range<FilePosition>,
        mut visit: impl FnMut(&[u8]),
    ) -> Checked<(), S> {
        while !range.is_empty() {
            let (held, chunk) = self.chunk(range.start).await?;
            let end = held.end.min(range.end);
            match chunk {
                Chunk::Unreadable(_) => return Ok(Err(Cause::Unreadable)),
                Chunk::Bytes(bytes) if bytes.is_empty() => return Ok(Err(Cause::Missing)),
                Chunk::Bytes(bytes) => visit(&bytes[range.start - held.start..end - held.start]),
            }
            range.start = end;
        }
        Ok(Ok(()))
    }

    /// The chunk that holds `position`, which is before the end,
    /// and the positions that it stands for.
    async fn chunk(
        &mut self,
        position: FilePosition,
    ) -> Result<&(Range<FilePosition>, Chunk), S::Error> {
        if !self.chunks[0].0.contains(&position) {
            self.chunks.swap(0, 1);
        }
        if !self.chunks[0].0.contains(&position) {
            let chunk = self.source.read(position).await?;
            let end = match &chunk {
                Chunk::Bytes(bytes) if bytes.is_empty() => self.end.position,
                Chunk::Bytes(bytes) => position + bytes.len(),
                Chunk::Unreadable(len) => position + *len.max(&1),
            };
            self.chunks[0] = (position..end, chunk);
        }
        Ok(&self.chunks[0])
    }
}
