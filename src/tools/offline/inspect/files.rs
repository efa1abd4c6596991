//! One file, taken by itself.

use std::path::Path;

use super::items::{
    batch_item, damage_item, entry_item, identity_item, metadata_items, record_item, state_items,
};
use super::{Inspector, Item};
use crate::base::record::{Batch, BatchHeader};
use crate::base::types::{Document, Error, FilePosition, Offset, Result};
use crate::cluster::quorum::FORMAT;
use crate::storage::engine::files::{IDENTITY, Identity, METADATA};
use crate::storage::journal;
use crate::storage::log::check::{self, Boundary};
use crate::storage::log::{self, Entry, INDEX_ENTRY_LEN, IndexEntry, LogState, StateFile};
use crate::tools::offline::disk;
use crate::tools::offline::finding::Finding;
use crate::tools::offline::image::SegmentImage;

impl<E: From<Error>> Inspector<'_, E> {
    /// A segment whose name gives no `base` is taken to start at its first batch.
    pub fn lone_segment(&mut self, path: &Path, base: Option<Offset>) -> Result<(), E> {
        let (mut image, state) =
            (SegmentImage::new(path.into(), Offset(0), None)?, LogState::default());
        let first =
            image.reader(&state)?.bytes(FilePosition(0)..image.stored.min(FilePosition(4096)));
        let first = first.ok().and_then(|bytes| BatchHeader::parse(&bytes).ok());
        image.base = base.or(first.map(|header| header.base_offset())).unwrap_or_default();
        self.show(item!(0, "segment", first_offset = image.base.0, file_bytes = image.stored.0))?;
        self.batches(1, &image, &state, None)
    }

    pub fn batches(
        &mut self,
        depth: usize,
        image: &SegmentImage,
        state: &LogState,
        end: Option<Boundary>,
    ) -> Result<(), E> {
        let reader = image.reader(state)?;
        let visit = |finding| match finding {
            check::Finding::Good(position, header) => {
                self.show(batch_item(depth, position, &header))?;
                if !self.records {
                    return Ok(());
                }
                let bytes = reader.bytes(position..position + header.size())?;
                match Batch::parse(bytes.into()).and_then(|batch| batch.records()) {
                    Ok(all) => {
                        all.iter().try_for_each(|one| self.show(record_item(depth + 1, one)))
                    }
                    Err(error) => self.show(item!(depth + 1, "damage", detail = error.to_string())),
                }
            }
            check::Finding::Damaged(check::Damage { bytes, offsets, cause }) => self.show(item!(
                depth,
                "damage",
                position = bytes.start.0,
                bytes = bytes.end - bytes.start,
                first_offset = offsets.start.0,
                last_offset = offsets.end.0 - 1,
                detail = cause.to_string()
            )),
        };
        if let Some(end) = end {
            return image.check(state, end, visit);
        }
        let position = image.explore(state, visit)?.position;
        if position < image.end() {
            let detail = match reader.is_blank_from(position)? {
                true => "zeros, such as reserved space",
                false => "no whole batch: an unfinished write, or damage",
            };
            let bytes = image.end() - position;
            self.show(item!(depth, "rest", position = position.0, bytes = bytes, detail = detail))?;
        }
        Ok(())
    }

    pub fn index(&mut self, contents: &[u8]) -> Result<(), E> {
        self.show(item!(0, "index", file_bytes = contents.len()))?;
        for (at, bytes) in (0..).step_by(INDEX_ENTRY_LEN).zip(contents.chunks(INDEX_ENTRY_LEN)) {
            self.show(match IndexEntry::decode(bytes) {
                Some(entry) => item!(
                    1,
                    "entry",
                    offset = entry.offset.0,
                    position = entry.position.0,
                    earlier_max_timestamp = entry.earlier_max.0
                ),
                None => damage_item(1, at, "an entry does not match its checksum"),
            })?;
        }
        Ok(())
    }

    /// Every frame with a good header, including those of earlier runs and generations.
    pub fn journal(&mut self, path: &Path, contents: &[u8]) -> Result<(), E> {
        self.show(item!(0, "journal", file_bytes = contents.len()))?;
        let mut before = None;
        for frame in journal::all_frames(contents, 0) {
            let (header, start) = (frame.header, frame.range.start);
            let (end, place) = before.unwrap_or((0, (header.run, header.generation)));
            if end < start && place == (header.run, header.generation) {
                let (bytes, detail) = (start - end, "no frame starts here");
                self.show(item!(1, "damage", position = end, bytes = bytes, detail = detail))?;
            }
            before = Some((frame.range.end, (header.run, header.generation)));
            self.show(item!(
                1,
                "frame",
                position = start,
                bytes = frame.range.len(),
                run = format!("{:016x}", header.run.0),
                generation = header.generation.0,
                oldest_needed = header.oldest_needed.0
            ))?;
            let mut entries = Vec::new();
            let note = |entry: Entry| entry_item(&entry).map(|item| entries.push(item));
            let problem = match frame.payload() {
                Some(payload) => {
                    log::each_entry(path, payload, note).err().map(|_| "an entry is malformed")
                }
                None => {
                    Some("the frame does not match its checksum; if it is the last, it is torn")
                }
            };
            entries.extend(problem.map(|detail| damage_item(2, start, detail)));
            entries.into_iter().try_for_each(|item| self.show(item))?;
        }
        Ok(())
    }

    pub fn journal_listing(&mut self, path: &Path) -> Result<(), E> {
        let mut files = disk::load(path, journal::listing::parse)?.into_iter();
        files.try_for_each(|(slot, size)| {
            self.show(item!(0, "file", slot = slot, least_bytes = size))
        })
    }

    pub fn quorum_file(&mut self, path: &Path) -> Result<(), E> {
        match FORMAT.open_json::<serde_json::Value>(path, &disk::read(path)?) {
            Ok(contents) => self.show(item!(0, "quorum", contents = contents)),
            Err(error) => self.finding(&Finding::of(error)?),
        }
    }

    pub fn document(&mut self, path: &Path, name: &str) -> Result<(), E> {
        let contents = disk::read(path)?;
        let items = |contents: &[u8]| match name {
            IDENTITY => Identity::parse(path, contents).map(|it| vec![identity_item(&it)]),
            METADATA => {
                disk::parse_metadata(path, contents).map(|metadata| metadata_items(&metadata))
            }
            _ => StateFile::parse(path, contents).map(|file| state_items(&file)),
        };
        let items = match items(&contents) {
            Ok(items) => items,
            Err(error) => {
                self.finding(&Finding::of(error)?)?;
                // Most damage leaves the rest legible, which helps whoever has to set it up again.
                items(&Document::reseal(&contents)).unwrap_or_default()
            }
        };
        items.into_iter().try_for_each(|item| self.show(item))
    }
}
