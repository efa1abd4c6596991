//! Reading the batches that a node holds of a partition, in order and around any damage.

use std::ops::Range;
use std::path::Path;

use super::disk;
use super::finding::Finding;
use super::image::SegmentImage;
use super::inventory::Partition;
use crate::base::record::{Batch, BatchHeader, HEADER_LEN};
use crate::base::types::{Error, Offset, Result};
use crate::storage::log::check::{self, Boundary};
use crate::storage::log::{LogState, SetAside};

pub const NO_END: Offset = Offset(i64::MAX);

/// A partition's segments, or one file of batches that were set aside.
pub struct LocalLog {
    /// Records before this have been deleted, or are not part of what was set aside.
    pub start: Offset,
    /// Each with its end, if that is certain.
    segments: Vec<(SegmentImage, Option<Boundary>)>,
    state: LogState,
    /// Where the last segment must end, if only its offset is known.
    end: Option<Offset>,
}

pub enum Piece {
    Batch(Batch),
    Damaged(Finding),
}

impl LocalLog {
    pub(super) fn of_partition(partition: &Partition) -> Result<LocalLog> {
        let state = partition.log.map(|log| log.state.clone()).unwrap_or_default();
        let segments = partition.images()?;
        let start = segments.first().map_or(state.start, |(first, _)| first.base.max(state.start));
        Ok(LocalLog { start, segments, state, end: None })
    }

    pub(super) fn of_file(path: &Path, description: &SetAside) -> Result<LocalLog> {
        let mut header = [0; HEADER_LEN];
        let read = |mut file| std::io::Read::read_exact(&mut file, &mut header).ok();
        let header = disk::open(path)?.and_then(read).and(BatchHeader::parse(&header).ok());
        let base = header.map_or(description.first, |header| header.base_offset());
        Ok(LocalLog {
            start: description.first,
            segments: vec![(SegmentImage::new(path.into(), base, None)?, None)],
            state: LogState::default(),
            end: Some(description.next),
        })
    }

    /// The offsets of each segment. The last has no end.
    pub fn spans(&self) -> Vec<Range<Offset>> {
        let bases = || self.segments.iter().map(|(image, _)| image.base);
        bases().zip(bases().skip(1).chain([NO_END])).map(|(base, next)| base..next).collect()
    }

    /// Visits the batches that have any of `offsets`, and the damage among them.
    pub fn read<E: From<Error>>(
        &self,
        offsets: Range<Offset>,
        mut visit: impl FnMut(Piece) -> Result<(), E>,
    ) -> Result<(), E> {
        let is_wanted = |some: &Range<Offset>| some.start < offsets.end && offsets.start < some.end;
        for ((image, end), _) in
            self.segments.iter().zip(self.spans()).filter(|it| is_wanted(&it.1))
        {
            let reader = image.reader(&self.state)?;
            let on_finding = |finding| match finding {
                check::Finding::Good(at, header)
                    if is_wanted(&(header.base_offset()..header.next_offset())) =>
                {
                    let body = reader.bytes(at + HEADER_LEN..at + header.size())?;
                    let batch = Batch { header, body: body.into() };
                    batch.verify().map_err(|cause| Error::damaged(&image.path, cause))?;
                    visit(Piece::Batch(batch))
                }
                check::Finding::Damaged(damage) if is_wanted(&damage.offsets) => {
                    visit(Piece::Damaged(Finding::of_batches(&image.path, &damage)))
                }
                _ => Ok(()),
            };
            let reached = match end {
                Some(end) => image.check(&self.state, *end, on_finding).map(|()| *end)?,
                None => image.explore(&self.state, on_finding)?,
            };
            if let Some(end) = self.end.filter(|end| reached.offset < *end) {
                let detail = format!("offsets {} to {} cannot be read", reached.offset, end + -1);
                visit(Piece::Damaged(Finding::of(Error::damaged(&image.path, detail))?))?;
            }
        }
        Ok(())
    }
}
