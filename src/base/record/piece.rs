//! Dividing stored batches into *pieces* of a few KiB, each of which can be read and checked alone.
//!
//! A piece starts at a batch, or at a record of an uncompressed batch. A list of pieces is stored
//! in postcard's encoding, so any change to their fields raises the version of its file.

use std::ops::{ControlFlow, Range};

use bytes::Bytes;
use crc_fast::{CrcAlgorithm, Digest};
use serde::{Deserialize, Serialize};

use super::walk::take_record;
use super::{Batch, BatchHeader, Compression, HEADER_LEN, StoredRecord};
use crate::base::types::{LeaderEpoch, Offset, Timestamp};

/// A longer piece is one record, or one compressed batch.
const USUAL_LEN: usize = if cfg!(test) { 300 } else { 2800 };

/// What a record needs from its batch's header.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
struct Context {
    base: Offset,
    time: i64,
    is_append_time: bool,
    /// Where the batch ends, from the start of the list's first piece.
    end: usize,
}

/// A piece, by its differences from the one before.
#[derive(Serialize, Deserialize)]
struct Entry {
    offset: u64,
    len: usize,
    crc: [u8; 4],
    start: Start,
}

#[derive(Serialize, Deserialize)]
enum Start {
    Batch,
    /// At a record of the batch that was described last.
    Same,
    Within {
        back: u64,
        time: i64,
        is_append_time: bool,
        left: usize,
    },
}

#[derive(Clone, Debug, Default)]
pub struct Piece {
    /// No record in it is before this, and none in an earlier piece is from it on.
    offset: Offset,
    /// From the start of the list's first piece.
    pub bytes: Range<usize>,
    crc: u32,
    context: Option<Context>,
}

/// Makes the list of the pieces of consecutive batches.
pub struct PieceList {
    encoded: Vec<u8>,
    max_bytes: usize,
    /// The offset and the context that the next entry differs from.
    last: (Offset, Context),
    open: Piece,
    digest: Digest,
}

impl Context {
    fn of(header: &BatchHeader, position: usize) -> Context {
        let is_append_time = header.is_log_append_time();
        let time = if is_append_time { header.max_timestamp() } else { header.base_timestamp() };
        let end = position + header.size();
        Context { base: header.base_offset(), time: time.0, is_append_time, end }
    }

    fn header(&self) -> BatchHeader {
        let time = Timestamp(self.time);
        let mut header = BatchHeader::new(&[], 0, Compression::None, time, time, None);
        header.assign(self.base, LeaderEpoch::UNKNOWN);
        header.set_max_timestamp(time, self.is_append_time, &[]);
        header
    }
}

impl PieceList {
    /// The pieces that do not fit in `max_bytes` are left out.
    pub fn new(max_bytes: usize) -> PieceList {
        let (encoded, last, open) = Default::default();
        PieceList { encoded, max_bytes, last, open, digest: Digest::new(CrcAlgorithm::Crc32Iscsi) }
    }

    pub fn push(&mut self, batch: &Batch) {
        let header = &batch.header;
        let is_whole =
            header.compression() != Ok(Compression::None) || header.size() < USUAL_LEN / 4;
        let len = if is_whole { header.size() } else { HEADER_LEN };
        if self.open.bytes.is_empty() || self.open.bytes.len() + len > USUAL_LEN {
            self.cut(header.base_offset(), None);
        }
        let (context, mut body) = (Context::of(header, self.open.bytes.end), &batch.body[..]);
        self.extend(header.as_bytes());
        if !is_whole {
            let mut pending = 0;
            // The log has checked that the batch can be read.
            let _ = batch.find(|record, encoded| {
                if self.open.bytes.len() + pending + encoded.len() > USUAL_LEN {
                    self.extend(&body[..pending]);
                    (body, pending) = (&body[pending..], 0);
                    self.cut(batch.locate(record).0, Some(context));
                }
                pending += encoded.len();
                ControlFlow::<()>::Continue(())
            });
        }
        self.extend(body);
    }

    fn extend(&mut self, bytes: &[u8]) {
        self.digest.update(bytes);
        self.open.bytes.end += bytes.len();
    }

    /// Ends the open piece, and begins one at `offset`.
    fn cut(&mut self, offset: Offset, context: Option<Context>) {
        let end = self.open.bytes.end;
        let next = Piece { offset, bytes: end..end, crc: 0, context };
        let (piece, crc) = (std::mem::replace(&mut self.open, next), self.digest.finalize_reset());
        let (last_offset, last) = self.last;
        let start = match piece.context {
            _ if piece.bytes.is_empty() => return,
            None => Start::Batch,
            Some(context) if context == last => Start::Same,
            Some(Context { base, time, is_append_time, end }) => Start::Within {
                back: (piece.offset - base) as u64,
                time: time.wrapping_sub(last.time),
                is_append_time,
                left: end - piece.bytes.start,
            },
        };
        let (offset, len) = ((piece.offset - last_offset) as u64, piece.bytes.len());
        let entry = Entry { offset, len, crc: (crc as u32).to_be_bytes(), start };
        let (before, encoded) = (self.encoded.len(), std::mem::take(&mut self.encoded));
        self.encoded = postcard::to_extend(&entry, encoded).expect("a vector can grow");
        self.last = (piece.offset, piece.context.unwrap_or(last));
        if self.encoded.len() > self.max_bytes {
            self.encoded.truncate(before);
            self.max_bytes = 0;
        }
    }

    pub fn finish(mut self) -> Vec<u8> {
        self.cut(Offset(0), None);
        self.encoded
    }
}

impl Piece {
    /// The one piece of a finished list that can have the record.
    pub fn find(mut list: &[u8], wanted: Offset) -> Option<Piece> {
        let (mut piece, mut last) = (Piece::default(), Context::default());
        while let Ok((entry, rest)) = postcard::take_from_bytes::<Entry>(list)
            && let offset = piece.offset + entry.offset as i64
            && offset <= wanted
        {
            let bytes = piece.bytes.end..piece.bytes.end + entry.len;
            if let Start::Within { back, time, is_append_time, left } = entry.start {
                let (base, time) = (offset + -(back as i64), last.time.wrapping_add(time));
                last = Context { base, time, is_append_time, end: bytes.start + left };
            }
            let context = (!matches!(entry.start, Start::Batch)).then_some(last);
            (piece, list) =
                (Piece { offset, bytes, crc: u32::from_be_bytes(entry.crc), context }, rest);
        }
        (!piece.bytes.is_empty()).then_some(piece)
    }

    pub fn has_checksum_of(&self, bytes: &[u8]) -> bool {
        crc_fast::crc32_iscsi(bytes) == self.crc
    }

    /// A copy of the record, from the piece's checked bytes.
    pub fn record(&self, mut bytes: &[u8], wanted: Offset) -> Option<StoredRecord> {
        let mut first = self.context.map(|it| (it.header(), it.end - self.bytes.start));
        loop {
            let (header, len) = first.take().or_else(|| {
                let header = BatchHeader::parse(bytes.split_off(..HEADER_LEN)?).ok()?;
                Some((header, header.size() - HEADER_LEN))
            })?;
            let mut body = bytes.split_off(..len.min(bytes.len()))?;
            if header.compression() != Ok(Compression::None) {
                if header.next_offset() <= wanted {
                    continue;
                }
                return Batch { header, body: Bytes::copy_from_slice(body) }
                    .record_at(wanted)
                    .ok()?;
            }
            let batch = Batch { header, body: Bytes::new() };
            while let Some(record) = take_record(&mut body) {
                if batch.locate(&record).0 == wanted {
                    return Some(batch.stored(&record, Bytes::copy_from_slice));
                }
            }
        }
    }
}

#[test]
fn every_record_is_found_in_a_short_piece() {
    use super::Record;

    let mut random = fastrand::Rng::with_seed(1);
    let (mut list, mut file, mut all) = (PieceList::new(usize::MAX), Vec::new(), Vec::new());
    for number in 0..200 {
        let time = |random: &mut fastrand::Rng| Timestamp(random.i64(..) >> 2);
        let count = random.usize(1..30);
        let record = |_| Record::new(vec![7; random.usize(..90)]).with_timestamp(time(&mut random));
        let codec = if number % 5 == 0 { Compression::Lz4 } else { Compression::None };
        let records = Vec::from_iter((0..count).map(record));
        let mut batch = Batch::build(&records, codec, Timestamp(0), None).unwrap();
        batch.header.assign(Offset(5 + 40 * number), LeaderEpoch(1));
        let mut batch = batch.retain(|_| random.u8(..4) > 0).unwrap();
        batch.header.set_max_timestamp(Timestamp(number), number % 3 == 0, &batch.body);
        list.push(&batch);
        file.extend(batch.to_bytes());
        all.extend(batch.records().unwrap().into_iter().map(|it| (it, codec)));
    }
    let list = list.finish();

    assert!(Piece::find(&list, Offset(4)).is_none());
    for (record, codec) in all {
        let piece = Piece::find(&list, record.offset).unwrap();
        let bytes = &file[piece.bytes.clone()];
        assert!(piece.has_checksum_of(bytes) && !piece.has_checksum_of(&bytes[1..]));
        assert!(bytes.len() <= USUAL_LEN || codec != Compression::None);
        assert_eq!(piece.record(bytes, record.offset), Some(record));
    }
}
