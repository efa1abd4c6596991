//! Recovering a drive's partitions after a crash, whichever shards wrote them.
//!
//! The journals are read twice. The first pass finds each partition's last state and applies the
//! appends after it. The second copies the bytes that its segment lacks. Nothing is changed before
//! the first pass has found the journals whole, and recovery can be interrupted and repeated.

#[cfg(feature = "broker")]
mod repair;
mod replay;
mod state_file;

use std::collections::{BTreeMap, BTreeSet};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use futures_util::{StreamExt, TryStreamExt, stream};
pub use replay::{Replayed, each_entry, replay_entry};
pub use state_file::StateFile;
#[cfg(feature = "broker")]
pub use {
    repair::{SourceReplica, repair},
    replay::Effect,
    state_file::NAMES as STATE_FILES,
};

use super::cache::Tail;
use super::commit::{Entry, EntryKind};
use super::files::{
    base_of, block_end, block_start, create_segment, finish_swap, remove_segments, segment_path,
    temp_segment_path,
};
use super::state::{Fields, LogState};
use crate::base::types::{Error, FilePosition, Offset, PartitionId, Result};
use crate::runtime::io::{Access, File, file};
use crate::storage::journal::{Gap, Replay, RuntimeSource};

/// The segments written at a time.
const CONCURRENCY: usize = 32;

struct Recovered {
    state: LogState,
    directory: PathBuf,
    /// The journal with the last state.
    journal: usize,
    /// The segment is durable up to here.
    flushed: FilePosition,
    /// The bytes after `flushed`, gathered from the last state on.
    tail: Option<Tail>,
    /// Where the entries that the second pass has seen end.
    replayed: FilePosition,
}

/// The state of every partition on `drive`. `directory` names the partitions that still exist,
/// `placed` are those of this drive, and `memory` bounds the bytes held between the journals and
/// the segments.
pub async fn recover(
    drive: &Path,
    directory: impl Fn(PartitionId) -> Option<PathBuf>,
    placed: impl Iterator<Item = PartitionId>,
    memory: usize,
) -> Result<BTreeMap<PartitionId, LogState>> {
    let StateFile { run, shards, mut states } = StateFile::load(drive).await?;
    states.retain(|id, _| directory(*id).is_some());
    let Some(run) = run else { return Ok(states) };

    let journals = Replay::find(&RuntimeSource, drive, run, shards).await?;
    let mut replayed = BTreeMap::new();
    for (number, journal) in journals.iter().enumerate() {
        let visit = async |path: &Path, frame: Result<&[u8], Gap<'_>>| {
            let payload = frame.map_err(Gap::into_error)?;
            each_entry(path, payload, |entry| replay_entry(&mut replayed, number, &entry).map(drop))
        };
        journal.each_frame(&RuntimeSource, visit).await?;
    }
    let existing = |(id, Replayed { state, journal, flushed })| {
        let (directory, (tail, replayed)) = (directory(id)?, Default::default());
        Some((id, Recovered { state, directory, journal, flushed, tail, replayed }))
    };
    let mut recovered: BTreeMap<_, _> = replayed.into_iter().filter_map(existing).collect();
    let present: BTreeSet<_> =
        file::list(drive).await?.into_iter().flatten().map(|name| drive.join(name)).collect();
    for id in placed {
        let Some(directory) = directory(id).filter(|it| present.contains(it)) else { continue };
        let names = file::list(&directory).await?.unwrap_or_default();
        let bases = names.iter().filter_map(|name| base_of(name, "log"));
        check_known(&directory, bases, recovered.get(&id).map(|it| &it.state).or(states.get(&id)))?;
    }

    for (number, journal) in journals.iter().enumerate() {
        if !recovered.values().any(|r| r.journal == number && r.flushed < r.state.active.end) {
            continue;
        }
        let mut held = 0;
        let visit = async |path: &Path, frame: Result<&[u8], Gap<'_>>| {
            each_entry(path, frame.map_err(Gap::into_error)?, |entry| {
                let partition = recovered.get_mut(&entry.prefix.partition);
                partition
                    .filter(|r| r.journal == number)
                    .map_or(Some(()), |r| r.gather(&entry, &mut held))
            })?;
            if held > memory {
                held = 0;
                each(recovered.values_mut(), Recovered::write_whole_blocks).await?;
            }
            Ok(())
        };
        journal.each_frame(&RuntimeSource, visit).await?;
        each(recovered.values_mut().filter(|r| r.journal == number), Recovered::write_tail).await?;
    }
    each(recovered.values_mut(), Recovered::tidy).await?;
    states.extend(recovered.into_iter().map(|(id, recovered)| (id, recovered.state)));
    Ok(states)
}

/// A segment is journaled before its file is made. One that a state does not know of therefore
/// shows that the end of the journal is gone, which would otherwise pass for a torn write.
pub fn check_known(
    directory: &Path,
    mut segments: impl Iterator<Item = Offset>,
    state: Option<&LogState>,
) -> Result<()> {
    let is_unknown =
        |base: &Offset| state.is_none_or(|it| *base > it.active.base && !it.garbage.contains(base));
    let Some(base) = segments.find(is_unknown) else { return Ok(()) };
    let detail = format!(
        "its end is missing, as it does not lead to {}",
        segment_path(directory, base).display()
    );
    Err(Error::damaged(&directory.with_file_name(crate::storage::journal::DIRECTORY), detail))
}

async fn each<'a>(
    partitions: impl Iterator<Item = &'a mut Recovered>,
    step: impl AsyncFn(&mut Recovered) -> Result<()>,
) -> Result<()> {
    stream::iter(partitions).map(|r| step(r)).buffer_unordered(CONCURRENCY).try_collect().await
}

impl Recovered {
    fn gather(&mut self, entry: &Entry, held: &mut usize) -> Option<()> {
        if entry.prefix.kind == EntryKind::Watermark {
            return Some(());
        }
        let is_last_state = || Fields(entry.described).u64() == Some(self.state.version);
        if entry.prefix.kind == EntryKind::State
            && self.flushed < self.state.active.end
            && is_last_state()
        {
            (self.flushed == block_start(self.flushed)).then_some(())?;
            self.tail = Some(Tail::at(self.flushed));
            self.replayed = entry.prefix.flushed;
        }
        let Some(tail) = &mut self.tail else { return Some(()) };
        let start = self.replayed.max(entry.prefix.flushed);
        self.replayed = start + entry.bytes.len();
        if self.replayed > tail.end() {
            let missing = entry.bytes.get(tail.end() - start..).filter(|_| start <= tail.end())?;
            let before = tail.dirty_bytes();
            tail.push(missing);
            *held += tail.dirty_bytes() - before;
        }
        Some(())
    }

    async fn open(&self) -> Result<File> {
        let path = segment_path(&self.directory, self.state.active.base);
        match File::open(&path, Access::Direct).await {
            Ok(file) if self.flushed > FilePosition(0) => Ok(file),
            Err(error) if error.kind() != ErrorKind::NotFound => Err(error.into()),
            // If the segment has been lost, its readers are told. What the journal holds is kept.
            Ok(_) | Err(_) => Ok(create_segment(&path).await?),
        }
    }

    async fn write_whole_blocks(&mut self) -> Result<()> {
        let end = self.tail.as_ref().map_or(self.flushed, |tail| block_start(tail.end()));
        if end > self.flushed {
            let file = self.open().await?;
            let tail = self.tail.as_mut().expect("it has bytes");
            file.write(self.flushed.0, tail.slices(self.flushed..end)).await?;
            self.flushed = end;
            tail.discard(end);
        }
        Ok(())
    }

    async fn write_tail(&mut self) -> Result<()> {
        let Some(tail) = self.tail.take() else { return Ok(()) };
        if tail.end() != self.state.active.end {
            let path = segment_path(&self.directory, self.state.active.base);
            return Err(Error::damaged(&path, "the journal's batches and its bytes disagree"));
        }
        let file = self.open().await?;
        file.write(self.flushed.0, tail.padded(self.flushed)).await?;
        file.truncate(tail.end().0).await?;
        Ok(file.sync().await?)
    }

    /// Removes dropped segments, and space that was reserved or written past the end of the log.
    async fn tidy(&mut self) -> Result<()> {
        let LogState { garbage, active, swapping, .. } = &mut self.state;
        match swapping.take() {
            Some(base) => finish_swap(&self.directory, base).await?,
            None => file::remove(&temp_segment_path(&self.directory)).await?,
        }
        remove_segments(&self.directory, &std::mem::take(garbage), file::remove).await?;
        // The journal may not hold the last block, so that block is left as it is.
        let end = block_end(active.end).0;
        match File::open(&segment_path(&self.directory, active.base), Access::Direct).await {
            Ok(file) if file.size().await? > end => {
                file.truncate(end).await?;
                Ok(file.sync().await?)
            }
            // A missing segment is reported to whoever reads it.
            Ok(_) | Err(_) => Ok(()),
        }
    }
}
