//! Finding the live frames of a run that did not end cleanly.
//!
//! | what is found | meaning |
//! |---|---|
//! | a frame of another run, or of a file given up | dead |
//! | a bad frame with nothing of this run after it | a torn tail, never acknowledged |
//! | a bad frame with a later frame after it | damage |
//! | a needed generation that no file holds | damage |

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use super::frame::{self, FULL_FRAME, Generation, HEADER_LEN, Header, RunId};
use super::{DIRECTORY, files};
use crate::io::{Access, BLOCK, File, Slice};
use crate::types::{Error, Result, ShardId};

/// One shard's live files, oldest first, with the end of each one's frames.
pub struct Replay {
    run: RunId,
    files: Vec<(PathBuf, Generation, u64)>,
}

impl Replay {
    /// The journal of every shard that wrote to `drive` in `run`.
    pub async fn find(drive: &Path, run: RunId) -> Result<Vec<Replay>> {
        let mut paths: BTreeMap<ShardId, Vec<PathBuf>> = BTreeMap::new();
        let missing = || Error::damaged(&drive.join(DIRECTORY), "it is missing after a crash");
        for (shard, slot) in files::list(drive).await?.ok_or_else(missing)? {
            paths.entry(shard).or_default().push(files::path(drive, shard, slot));
        }
        let mut replays = Vec::new();
        for paths in paths.into_values() {
            replays.push(Replay { run, files: live_files(paths, run).await? });
        }
        Ok(replays)
    }

    /// Calls `visit` with each frame's file and payload, in the order written.
    pub async fn each_frame(
        &self,
        mut visit: impl AsyncFnMut(&Path, &[u8]) -> Result<()>,
    ) -> Result<()> {
        for (path, generation, end) in &self.files {
            let bytes = File::open(path, Access::Direct).await?.read(0, *end as usize).await?;
            let mut frames =
                Frames { bytes: &bytes, run: self.run, generation: *generation, at: 0 };
            for (_, payload) in &mut frames {
                visit(path, payload).await?;
            }
            if frames.at as u64 != *end {
                return Err(bad_frame(path, frames.at));
            }
        }
        Ok(())
    }
}

async fn live_files(paths: Vec<PathBuf>, run: RunId) -> Result<Vec<(PathBuf, Generation, u64)>> {
    let mut started = BTreeMap::new();
    let mut others = Vec::new();
    for path in paths {
        match Header::parse(&read(&path, BLOCK).await?, run, 0) {
            Some(header) => drop(started.insert(header.generation, (path, header))),
            None => others.push(path),
        }
    }
    // The newest file may be among the others, with a first frame that has rotted.
    let newest = started.last_key_value().map_or(Generation(0), |(generation, _)| *generation);
    for path in others {
        let start = read(&path, 2 * FULL_FRAME).await?;
        if headers(&start, run, 0).any(|header| header.generation > newest) {
            return Err(bad_frame(&path, 0));
        }
    }

    let Some((generation, (path, first))) = started.pop_last() else { return Ok(Vec::new()) };
    let (last, end) = scan(&path, run, generation).await?;
    let mut live = vec![(path, generation, end)];
    let (mut later, mut oldest_needed) = (first, last.map(|last| last.oldest_needed));
    while later.generation > oldest_needed.unwrap_or(Generation(1)) {
        let generation = Generation(later.generation.0 - 1);
        let Some((path, header)) = started.remove(&generation) else {
            return Err(Error::damaged(
                &live[0].0,
                "an earlier journal file is missing or damaged",
            ));
        };
        // The newest file has only a torn frame, so the one before it says what is needed.
        if oldest_needed.is_none() {
            let (last, _) = scan(&path, run, generation).await?;
            oldest_needed = Some(last.ok_or_else(|| bad_frame(&path, 0))?.oldest_needed);
        }
        live.push((path, generation, later.previous_end));
        later = header;
    }
    live.reverse();
    Ok(live)
}

/// The last whole frame of a file, and where it ends.
async fn scan(path: &Path, run: RunId, generation: Generation) -> Result<(Option<Header>, u64)> {
    // After a kill, the last frame can be readable and yet not durable. Recovery acts on it.
    File::open(path, Access::Direct).await?.sync().await?;
    let bytes = read(path, usize::MAX).await?;
    let mut frames = Frames { bytes: &bytes, run, generation, at: 0 };
    let last = frames.by_ref().last().map(|(header, _)| header);
    if headers(&bytes, run, frames.at + BLOCK).any(|header| header.generation == generation) {
        return Err(bad_frame(path, frames.at));
    }
    Ok((last, frames.at as u64))
}

async fn read(path: &Path, limit: usize) -> Result<Slice> {
    let file = File::open(path, Access::Direct).await?;
    let size = (file.size().await? as usize).next_multiple_of(BLOCK);
    Ok(file.read(0, size.min(limit)).await?)
}

fn headers(bytes: &[u8], run: RunId, from: usize) -> impl Iterator<Item = Header> {
    let positions = (from..bytes.len()).step_by(BLOCK);
    positions.filter_map(move |at| Header::parse(&bytes[at..], run, at as u64))
}

fn bad_frame(path: &Path, position: usize) -> Error {
    Error::damaged(path, format!("the frame at byte {position} was durable and is now unreadable"))
}

/// The whole frames at the start of a file.
struct Frames<'a> {
    bytes: &'a [u8],
    run: RunId,
    generation: Generation,
    at: usize,
}

impl<'a> Iterator for Frames<'a> {
    type Item = (Header, &'a [u8]);

    fn next(&mut self) -> Option<Self::Item> {
        let rest = self.bytes.get(self.at..)?;
        let header = Header::parse(rest, self.run, self.at as u64)
            .filter(|header| header.generation == self.generation)?;
        let payload = frame::payload(rest)?;
        self.at += (HEADER_LEN + payload.len()).next_multiple_of(BLOCK);
        Some((header, payload))
    }
}
