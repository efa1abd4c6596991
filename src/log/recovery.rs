//! Bringing a drive's partitions to rest after a crash, whichever shards wrote them.
//!
//! The journals are read twice. The first pass finds each partition's last state and applies the
//! appends after it. The second copies the bytes that its segment lacks. Nothing is changed before
//! the first pass has found the journals whole, and recovery can be cut short and repeated.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use futures_util::{StreamExt, TryStreamExt, stream};

use super::codec::Fields;
use super::entry::{Entry, Kind};
use super::flush::create_segment;
use super::lifecycle::remove_segments;
use super::state::LogState;
use super::swap::{draft_path, finish_swap};
use super::tail::Tail;
use super::{StateFile, block_end, block_start, segment_path};
use crate::io::{Access, File, file};
use crate::journal::Replay;
use crate::record::{BatchHeader, HEADER_LEN};
use crate::types::{Error, FilePosition, PartitionId, Result};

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

/// The state of every partition on `drive`. `directory` names the partitions that still exist, and
/// `memory` bounds the bytes held between the journals and the segments.
pub async fn recover(
    drive: &Path,
    directory: impl Fn(PartitionId) -> Option<PathBuf>,
    memory: usize,
) -> Result<BTreeMap<PartitionId, LogState>> {
    let StateFile { run, mut states } = StateFile::load(drive).await?;
    states.retain(|id, _| directory(*id).is_some());
    let Some(run) = run else { return Ok(states) };

    let journals = Replay::find(drive, run).await?;
    let mut recovered = BTreeMap::new();
    for (number, journal) in journals.iter().enumerate() {
        let visit = async |path: &Path, payload: &[u8]| {
            each_entry(path, payload, |entry| follow(&mut recovered, number, &entry, &directory))
        };
        journal.each_frame(visit).await?;
    }

    for (number, journal) in journals.iter().enumerate() {
        if !recovered.values().any(|r| r.journal == number && r.flushed < r.state.active.end) {
            continue;
        }
        let mut held = 0;
        let visit = async |path: &Path, payload: &[u8]| {
            each_entry(path, payload, |entry| {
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
        journal.each_frame(visit).await?;
        each(recovered.values_mut().filter(|r| r.journal == number), Recovered::write_tail).await?;
    }
    each(recovered.values_mut(), Recovered::tidy).await?;
    states.extend(recovered.into_iter().map(|(id, recovered)| (id, recovered.state)));
    Ok(states)
}

async fn each<'a>(
    partitions: impl Iterator<Item = &'a mut Recovered>,
    step: impl AsyncFn(&mut Recovered) -> Result<()>,
) -> Result<()> {
    stream::iter(partitions).map(|r| step(r)).buffer_unordered(CONCURRENCY).try_collect().await
}

fn each_entry(
    path: &Path,
    payload: &[u8],
    mut visit: impl FnMut(Entry) -> Option<()>,
) -> Result<()> {
    let mut fields = Fields(payload);
    while !fields.0.is_empty() {
        Entry::decode(&mut fields)
            .and_then(&mut visit)
            .ok_or_else(|| Error::damaged(path, "an entry does not follow from those before it"))?;
    }
    Ok(())
}

fn follow(
    recovered: &mut BTreeMap<PartitionId, Recovered>,
    journal: usize,
    entry: &Entry,
    directory: impl Fn(PartitionId) -> Option<PathBuf>,
) -> Option<()> {
    let (id, flushed) = (entry.prefix.partition, entry.prefix.flushed);
    match (entry.prefix.kind, recovered.get_mut(&id)) {
        (Kind::State, known) => {
            let state = LogState::decode(&mut Fields(entry.described))?;
            let latest = known.is_none_or(|known| known.state.version < state.version);
            if let Some(directory) = directory(id).filter(|_| latest) {
                let (tail, replayed) = Default::default();
                recovered
                    .insert(id, Recovered { state, directory, journal, flushed, tail, replayed });
            }
        }
        (Kind::Append, Some(known)) if known.journal == journal => {
            let state = &mut known.state;
            let bytes_start = state.active.end.max(flushed);
            let mut described = entry.described.chunks(HEADER_LEN);
            while state.active.end < bytes_start + entry.bytes.len() {
                let rest = || entry.bytes.get(state.active.end - bytes_start..);
                let header = BatchHeader::parse(described.next().or_else(rest)?).ok()?;
                (header.base_offset() == state.next)
                    .then(|| state.apply(&header, entry.prefix.time))?;
            }
            known.flushed = flushed;
        }
        // The state before this append is in a file that was given up, so a later one replaces it.
        (Kind::Append, _) => {}
    }
    Some(())
}

impl Recovered {
    fn gather(&mut self, entry: &Entry, held: &mut usize) -> Option<()> {
        let is_last_state = || Fields(entry.described).u64() == Some(self.state.version);
        if entry.prefix.kind == Kind::State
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
        Ok(match self.flushed == FilePosition(0) {
            true => create_segment(&path).await?,
            false => File::open(&path, Access::Direct).await?,
        })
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
        assert_eq!(tail.end(), self.state.active.end, "both passes read the same entries");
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
            None => file::remove(&draft_path(&self.directory)).await?,
        }
        remove_segments(&self.directory, &std::mem::take(garbage)).await?;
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
