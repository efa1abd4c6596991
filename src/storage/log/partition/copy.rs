//! Copying a partition's directory to another drive.
//!
//! The segments are copied while the partition serves, as far as their bytes can no longer change.
//! The last pass, which copies all the rest, needs a partition that has stopped.

use std::collections::{BTreeMap, BTreeSet};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::Partition;
use crate::base::types::{Offset, Result};
use crate::runtime::io::{Access, BLOCK, Buffer, File, Slice, file};
use crate::storage::log::files::{block_start, segment_path, temp_segment_path};
use crate::storage::log::state::SegmentKey;
use crate::storage::volume::Volume;

const STEP_BYTES: u64 = 1 << 20;

pub struct DirectoryCopy {
    volume: Arc<Volume>,
    directory: PathBuf,
    /// For each segment, which of its versions has been copied, and how far.
    copied: BTreeMap<Offset, (SegmentKey, u64)>,
    /// What the drive counts for the copy, until the partition is counted there itself.
    reserved: u64,
}

impl DirectoryCopy {
    /// `directory` must not exist.
    pub fn new(volume: Arc<Volume>, directory: PathBuf) -> DirectoryCopy {
        DirectoryCopy { volume, directory, copied: BTreeMap::new(), reserved: 0 }
    }

    /// The segments with whole blocks that the copy lacks, and how far each can be copied.
    pub fn lacking(&self, partition: &Partition) -> Vec<(SegmentKey, std::ops::Range<u64>)> {
        let (segments, flushed) = (&partition.segments, partition.writer.flushed());
        let settled = segments.all().map(|it| {
            let end = if it.base == segments.active().base { it.end.min(flushed) } else { it.end };
            (segments.key(&it), self.done(segments.key(&it))..block_start(end).0)
        });
        settled.filter(|(_, range)| !range.is_empty()).collect()
    }

    fn done(&self, key: SegmentKey) -> u64 {
        self.copied.get(&key.base).filter(|(known, _)| *known == key).map_or(0, |(_, end)| *end)
    }

    /// Copies the next step of a segment that is [lacking](Self::lacking) up to `end`, and returns
    /// its size. That is 0 if the segment has left the log, or has no more.
    pub async fn advance(
        &mut self,
        partition: &Partition,
        key: SegmentKey,
        end: u64,
    ) -> Result<u64> {
        let (context, start) = (&partition.context, self.done(key));
        context.check_in_service()?;
        let _files = context.use_files();
        let (name, len) = (segment_path(Path::new(""), key.base), (end - start).min(STEP_BYTES));
        if len == 0 || partition.segments.check_holds(key).is_err() {
            return Ok(0);
        }
        file::create_directory(&self.directory).await?;
        let copied = self.copy(&context.directory, &name, start, Some(start + len)).await;
        // The file may have been replaced or cut meanwhile.
        let is_whole = partition.segments.check_holds(key).is_ok() && copied? == start + len;
        self.copied.insert(key.base, (key, if is_whole { start + len } else { start }));
        Ok(if is_whole { len } else { 0 })
    }

    /// Makes the copy equal to `source`, and durable. `keys` are the segments that it has now.
    pub(super) async fn finish(&mut self, source: &Path, keys: &[SegmentKey]) -> Result<()> {
        let name_of = |key: &SegmentKey| segment_path(Path::new(""), key.base);
        let done: BTreeMap<_, _> = keys.iter().map(|key| (name_of(key), self.done(*key))).collect();
        let names =
            file::list(source).await?.into_iter().flatten().filter(|it| !file::is_temporary(it));
        let mut names: BTreeSet<_> = names.map(PathBuf::from).collect();
        names.remove(&temp_segment_path(Path::new("")));

        file::create_directory(&self.directory).await?;
        for name in file::list(&self.directory).await?.into_iter().flatten() {
            if !names.contains(Path::new(&name)) {
                self.volume.remove(&self.directory.join(name)).await?;
            }
        }
        for name in names {
            self.copy(source, &name, done.get(&name).copied().unwrap_or(0), None).await?;
        }
        file::sync_directory(&self.directory).await?;
        Ok(file::sync_directory(&self.volume.path).await?)
    }

    /// Copies a file from `start` up to `end` or to its own end, durably. Returns where it stopped.
    async fn copy(
        &mut self,
        source: &Path,
        name: &Path,
        start: u64,
        end: Option<u64>,
    ) -> Result<u64> {
        let from = match File::open(&source.join(name), Access::Direct).await {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(start),
            opened => opened?,
        };
        let (size, mut at) = (from.size().await?, start);
        let to = File::create(&self.directory.join(name), Access::Direct).await?;
        let last = end.map_or(size, |end| end.min(size));
        while at < last {
            let len = (last - at).min(STEP_BYTES).next_multiple_of(BLOCK as u64);
            self.volume.check_room_for(len)?;
            self.volume.reserve_space(len, false)?;
            self.reserved += len;
            let bytes = from.read(at, len as usize).await?;
            let whole = if bytes.len() as u64 == len { bytes.clone() } else { padded(&bytes) };
            if !bytes.is_empty() {
                to.write_durably(at, vec![whole]).await?;
            }
            at += bytes.len() as u64;
            if (bytes.len() as u64) < len {
                break;
            }
        }
        if end.is_none() && to.size().await? != size {
            to.truncate(size).await?;
            to.sync().await?;
        }
        Ok(at)
    }
}

fn padded(bytes: &[u8]) -> Slice {
    let mut buffer = Buffer::copy_of(bytes);
    buffer.pad();
    buffer.freeze()
}

impl Drop for DirectoryCopy {
    fn drop(&mut self) {
        self.volume.count_used(-(self.reserved as i64));
    }
}
