//! Listing the pieces of a part of a segment, and reading one record by such a list.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::Reader;
use super::seek::entry_before;
use crate::base::record::{Piece, PieceList, StoredRecord};
use crate::base::types::{FilePosition, Offset, Result};

const READ_BYTES: usize = 256 << 10;

/// The pieces of the batches that start in a part of a segment. The fields are stored by position.
#[derive(Default, Serialize, Deserialize)]
pub struct Pieces {
    /// Where the first of the batches is, and the offset after the last.
    pub position: u64,
    pub next: Offset,
    pub list: bytes::Bytes,
}

impl Reader {
    /// For the durable batches that start at `positions` of the segment at `base`.
    pub async fn list_pieces(
        &self,
        base: Offset,
        positions: Range<FilePosition>,
        max_bytes: usize,
    ) -> Result<Pieces> {
        self.segments().swapped().await?;
        let (mut scan, mut list) = (self.scan(base), PieceList::new(max_bytes));
        let near = self.sources.index.look_up(scan.key, |it| it.position <= positions.start).await;
        let (mut at, mut first) = (near.boundary(), None);
        while at.position < positions.end.min(scan.end.position) {
            let header = scan.cover_header(at, READ_BYTES).await?;
            if at.position >= positions.start {
                first.get_or_insert(at.position.0);
                list.push(&scan.batch(at, READ_BYTES).await?);
            }
            at = at.after(&header);
        }
        let next = first.map_or(Offset(0), |_| at.offset);
        Ok(Pieces { position: first.unwrap_or(0), next, list: list.finish().into() })
    }

    /// The start of a batch that is shortly before the record, in the segment that holds it.
    pub async fn position_before(&self, offset: Offset) -> FilePosition {
        entry_before(&self.scan(offset), offset).await.position
    }

    /// The record, if the piece has it. The piece's list starts at `first` in the record's segment.
    pub async fn record_in(
        &self,
        (first, piece): (u64, &Piece),
        offset: Offset,
    ) -> Result<Option<StoredRecord>> {
        let (mut scan, len) = (self.scan(offset), piece.bytes.len());
        let start = FilePosition(first) + piece.bytes.start;
        let _memory = self.sources.context.resources.lookup_memory(2 * len).await;
        scan.cover(start, len, 0).await?;
        let slices = Vec::from_iter(scan.slices(start..start + len));
        let bytes = Vec::from_iter(slices.iter().map(|it| &it[..])).concat();
        match piece.has_checksum_of(&bytes) {
            true => Ok(piece.record(&bytes, offset)),
            false => Err(scan.damaged(start, "a piece does not match its checksum")),
        }
    }
}
