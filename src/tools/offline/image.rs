//! A segment as recovery would leave it: its file, with the bytes from the journal laid over it.

use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use bytes::Bytes;
use futures_lite::future::block_on;

use super::disk::{self, failed};
use crate::base::record::{BatchHeader, HEADER_LEN};
use crate::base::types::{Error, FilePosition, LeaderEpoch, Offset, Result, is_unreadable};
use crate::runtime::io::BLOCK;
use crate::storage::log::check::{Boundary, Cause, Chunk, Finding, SegmentCheck, Source};
use crate::storage::log::{Epochs, LogState};

const CHUNK: usize = 1 << 20;

/// Bytes of a segment that the journal holds.
#[derive(Clone, Default)]
pub struct Patch {
    pub position: FilePosition,
    pub bytes: Bytes,
}

impl Patch {
    pub fn end(&self) -> FilePosition {
        self.position + self.bytes.len()
    }
}

#[derive(Clone)]
pub struct SegmentImage {
    pub path: PathBuf,
    pub base: Offset,
    /// The file's size, which is 0 if it is missing.
    pub stored: FilePosition,
    pub patch: Patch,
}

impl SegmentImage {
    pub fn new(path: PathBuf, base: Offset, patch: Option<Patch>) -> Result<SegmentImage> {
        let stored = FilePosition(disk::size(&path)?.unwrap_or(0));
        let patch = patch.filter(|patch| !patch.bytes.is_empty()).unwrap_or_default();
        Ok(SegmentImage { path, base, stored, patch })
    }

    pub fn end(&self) -> FilePosition {
        self.stored.max(self.patch.end())
    }

    pub fn reader<'a>(&'a self, state: &'a LogState) -> Result<Reader<'a>> {
        Ok(Reader { image: self, state, file: disk::open(&self.path)?, any_epoch: false })
    }

    /// Goes through a segment of `state` that is known to end at `end`.
    pub fn check<E: From<Error>>(
        &self,
        state: &LogState,
        end: Boundary,
        mut visit: impl FnMut(Finding) -> Result<(), E>,
    ) -> Result<(), E> {
        let mut check = SegmentCheck::new(self.reader(state)?, Boundary::start_of(self.base)..end);
        while let Some(mut finding) = block_on(check.next())? {
            if let Finding::Damaged(damage) = &mut finding
                && damage.cause == Cause::Unreadable
                && self.stored < self.patch.position.min(damage.bytes.end)
            {
                damage.cause = Cause::Missing;
            }
            visit(finding)?;
        }
        Ok(())
    }

    /// Goes through a segment whose end is not known, and returns where its last good batch ends.
    /// What follows that may be reserved space, an unfinished write or damage.
    pub fn explore<E: From<Error>>(
        &self,
        state: &LogState,
        mut visit: impl FnMut(Finding) -> Result<(), E>,
    ) -> Result<Boundary, E> {
        let beyond = Boundary { position: self.end() + HEADER_LEN, offset: Offset(i64::MAX) };
        let mut end = Boundary::start_of(self.base);
        let mut state = state.clone();
        state.epochs = self.learn_epochs(&state, beyond)?;
        self.check(&state, beyond, |finding| match &finding {
            Finding::Damaged(damage) if damage.bytes.end == beyond.position => Ok(()),
            Finding::Damaged(_) => visit(finding),
            Finding::Good(position, header) => {
                end =
                    Boundary { position: *position + header.size(), offset: header.next_offset() };
                visit(finding)
            }
        })?;
        Ok(end)
    }

    /// The epochs that the batches have. No checksum covers them, but they never go back, so a
    /// single batch that is out of step with both its neighbours is not believed.
    fn learn_epochs(&self, state: &LogState, end: Boundary) -> Result<Epochs> {
        let reader = Reader { any_epoch: true, ..self.reader(state)? };
        let mut check = SegmentCheck::new(reader, Boundary::start_of(self.base)..end);
        // Each with its first offset, and whether it is a single batch.
        let mut runs: Vec<(LeaderEpoch, Offset, bool)> = Vec::new();
        while let Some(finding) = block_on(check.next())? {
            let Finding::Good(_, header) = finding else { continue };
            match runs.last_mut() {
                Some((epoch, _, single)) if *epoch == header.leader_epoch() => *single = false,
                _ => runs.push((header.leader_epoch(), header.base_offset(), true)),
            }
        }
        let mut epochs = Epochs::default();
        for (place, &(epoch, offset, single)) in runs.iter().enumerate() {
            let last = epochs.last().unwrap_or_default();
            let is_above = |next: &(_, _, _)| (last..epoch).contains(&next.0);
            if epoch >= last && !(single && runs.get(place + 1).is_some_and(is_above)) {
                epochs.record(epoch, offset);
            }
        }
        Ok(epochs)
    }
}

pub struct Reader<'a> {
    image: &'a SegmentImage,
    state: &'a LogState,
    file: Option<File>,
    any_epoch: bool,
}

impl Reader<'_> {
    /// Calls `visit` with each part of `range`, which an earlier check has read.
    pub fn each_part(
        &self,
        mut range: Range<FilePosition>,
        mut visit: impl FnMut(&[u8]) -> Result<()>,
    ) -> Result<()> {
        while !range.is_empty() {
            match self.chunk(range.start, CHUNK.min(range.end - range.start))? {
                Chunk::Bytes(bytes) if !bytes.is_empty() => {
                    visit(&bytes)?;
                    range.start = range.start + bytes.len();
                }
                _ => {
                    let detail = format!("byte {} can no longer be read", range.start.0);
                    return Err(Error::damaged(&self.image.path, detail));
                }
            }
        }
        Ok(())
    }

    pub fn bytes(&self, range: Range<FilePosition>) -> Result<Vec<u8>> {
        let mut bytes = Vec::with_capacity(range.end - range.start);
        self.each_part(range, |part| {
            bytes.extend_from_slice(part);
            Ok(())
        })?;
        Ok(bytes)
    }

    /// Whether there is nothing but zeros from `position` on.
    pub fn is_blank_from(&self, mut position: FilePosition) -> Result<bool> {
        loop {
            match self.chunk(position, CHUNK)? {
                Chunk::Bytes(bytes) if bytes.is_empty() => return Ok(true),
                Chunk::Bytes(bytes) if bytes.iter().all(|byte| *byte == 0) => {
                    position = position + bytes.len();
                }
                _ => return Ok(false),
            }
        }
    }

    fn chunk(&self, position: FilePosition, most: usize) -> Result<Chunk> {
        let SegmentImage { path, stored, patch, .. } = self.image;
        if (patch.position..patch.end()).contains(&position) {
            let rest = patch.bytes.slice(position - patch.position..);
            return Ok(Chunk::Bytes(rest.slice(..most.min(rest.len()))));
        }
        let before_patch = Some(patch.position - position).filter(|len| *len > 0);
        let Some(file) = self.file.as_ref().filter(|_| position < *stored) else {
            return Ok(before_patch.map_or(Chunk::Bytes(Bytes::new()), Chunk::Unreadable));
        };
        let len = most.min(*stored - position).min(before_patch.unwrap_or(usize::MAX));
        let in_block = len.min(BLOCK - position.0 as usize % BLOCK);
        // One bad sector fails a long read, so the first block is then tried alone.
        for len in [len, in_block] {
            let mut bytes = vec![0; len];
            match file.read_exact_at(&mut bytes, position.0) {
                Ok(()) => return Ok(Chunk::Bytes(bytes.into())),
                Err(error) if is_unreadable(&error) => {}
                Err(error) => return Err(failed("read", path)(error)),
            }
        }
        Ok(Chunk::Unreadable(in_block))
    }
}

impl Source for Reader<'_> {
    type Error = Error;

    async fn read(&mut self, position: FilePosition) -> Result<Chunk> {
        self.chunk(position, CHUNK)
    }

    fn epoch_at(&self, offset: Offset) -> LeaderEpoch {
        self.state.epoch_at(offset)
    }

    fn epoch_for(&self, header: &BatchHeader, offset: Offset) -> LeaderEpoch {
        if self.any_epoch { header.leader_epoch() } else { self.epoch_at(offset) }
    }
}
