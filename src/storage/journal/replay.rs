//! Finding the live frames of a run that did not end cleanly.
//!
//! | what is found | meaning |
//! |---|---|
//! | a frame of another run, or of a file given up | dead |
//! | a bad frame with nothing of this run after it | a torn tail, never acknowledged |
//! | a bad frame with a later frame after it | damage |
//! | a needed generation that no file holds | damage |
//! | a listed file that is missing or short | damage |
//!
//! Damage is handed to the caller in its place among the frames. Start-up stops there, and a repair
//! goes on.

use std::collections::BTreeMap;
use std::ops::{Deref, Range};
use std::path::{Path, PathBuf};

use super::frame::{self, FULL_FRAME, Generation, HEADER_LEN, Header, RunId};
use super::{DIRECTORY, files, listing};
use crate::base::types::{Error, Result, ShardId};
use crate::runtime::io::{Access, BLOCK, File, Slice, file};

const EARLIER: &str = "an earlier journal file is missing or damaged";

/// How journal files are read.
pub trait Source {
    type Bytes: Deref<Target = [u8]>;

    /// The names in a directory, or `None` if it is missing.
    async fn list(&self, directory: &Path) -> Result<Option<Vec<String>>>;

    /// The start of a file, up to `limit`, which is a multiple of a block.
    async fn read(&self, path: &Path, limit: usize) -> Result<Self::Bytes>;

    async fn size(&self, path: &Path) -> Result<u64>;

    /// Makes a file durable, if the reader is going to act on what it holds.
    async fn sync(&self, path: &Path) -> Result<()>;
}

/// Reads through the thread's runtime, for a start-up.
pub struct RuntimeSource;

impl Source for RuntimeSource {
    type Bytes = Slice;

    async fn list(&self, directory: &Path) -> Result<Option<Vec<String>>> {
        Ok(file::list(directory).await?)
    }

    async fn read(&self, path: &Path, limit: usize) -> Result<Slice> {
        let file = File::open(path, Access::Direct).await?;
        let size = (file.size().await? as usize).next_multiple_of(BLOCK);
        Ok(file.read(0, size.min(limit)).await?)
    }

    async fn size(&self, path: &Path) -> Result<u64> {
        Ok(File::open(path, Access::Direct).await?.size().await?)
    }

    async fn sync(&self, path: &Path) -> Result<()> {
        Ok(File::open(path, Access::Direct).await?.sync().await?)
    }
}

/// Frames that were durable, and cannot be read.
pub struct Gap<'a> {
    pub error: Error,
    /// How many bytes they took, if that is known.
    pub len: Option<usize>,
    /// The payload that fails its checksum, if the gap is one frame with a good header.
    pub remains: Option<&'a [u8]>,
}

impl Gap<'_> {
    /// For a caller that cannot go on past it.
    pub fn into_error(self) -> Error {
        let has_header = self.remains.is_some();
        tracing::debug!(bytes = self.len, has_header, "replay stops at a gap in the journal");
        self.error
    }
}

/// A file that is needed, or a run of them that cannot be found.
enum Live {
    File { path: PathBuf, generation: Generation, end: u64 },
    Missing { path: PathBuf, detail: &'static str },
}

/// One shard's live files, oldest first.
pub struct Replay {
    #[cfg(feature = "broker")]
    pub shard: ShardId,
    run: RunId,
    files: Vec<Live>,
}

impl Replay {
    /// The journal of every shard that wrote to `drive` in `run`. That many `shards` have listed
    /// their files.
    pub async fn find(
        source: &impl Source,
        drive: &Path,
        run: RunId,
        shards: usize,
    ) -> Result<Vec<Replay>> {
        let directory = drive.join(DIRECTORY);
        let missing = || Error::damaged(&directory, "it is missing after a crash");
        let names = source.list(&directory).await?.ok_or_else(missing)?;
        let mut paths: BTreeMap<_, _> = (0..shards).map(|it| (ShardId(it), Vec::new())).collect();
        for (shard, slot) in names.iter().filter_map(|name| files::parse_name(name)) {
            paths.entry(shard).or_default().push(files::path(drive, shard, slot));
        }
        let mut replays = Vec::new();
        for (shard, paths) in paths {
            let mut files = live_files(source, paths, run).await?;
            if shard.0 < shards {
                let loss = listing::find_loss(source, drive, shard, &names).await?;
                files.extend(loss.map(|(path, detail)| Live::Missing { path, detail }));
            }
            replays.push(Replay {
                #[cfg(feature = "broker")]
                shard,
                run,
                files,
            });
        }
        Ok(replays)
    }

    /// Calls `visit` with each frame's file and payload, or with a gap, in the order written.
    pub async fn each_frame(
        &self,
        source: &impl Source,
        mut visit: impl AsyncFnMut(&Path, Result<&[u8], Gap>) -> Result<()>,
    ) -> Result<()> {
        for live in &self.files {
            let (path, generation, end) = match live {
                Live::File { path, generation, end } => (path, *generation, *end as usize),
                Live::Missing { path, detail } => {
                    let error = Error::damaged(path, detail);
                    visit(path, Err(Gap { error, len: None, remains: None })).await?;
                    continue;
                }
            };
            let bytes = source.read(path, end).await?;
            let mut at = 0;
            while at < end {
                let mut rest = frames(&bytes, self.run, generation, at);
                let Some(next) = rest.next().filter(|frame| frame.range.start == at) else {
                    let until = frames(&bytes, self.run, generation, at).next();
                    let lost = at..until.map_or(end, |frame| frame.range.start);
                    at = lost.end;
                    visit(path, Err(gap(path, lost, None))).await?;
                    continue;
                };
                at = next.range.end;
                let payload = next.payload().ok_or_else(|| gap(path, next.range, next.unchecked));
                visit(path, payload).await?;
            }
        }
        Ok(())
    }
}

async fn live_files(source: &impl Source, paths: Vec<PathBuf>, run: RunId) -> Result<Vec<Live>> {
    let mut started = BTreeMap::new();
    for path in paths {
        let first = source.read(&path, BLOCK).await?;
        frame::check_version(&path, &first, run)?;
        let mut header = Header::parse(&first, run, 0);
        if header.is_none() {
            // The first frame may have rotted. A recycled file also has frames of dead generations.
            let start = source.read(&path, 2 * FULL_FRAME).await?;
            let own = headers(&start, 0).filter(|header| header.run == run);
            header = own.max_by_key(|header| header.generation);
        }
        started.extend(header.map(|header| (header.generation, (path, header))));
    }

    let Some((generation, (path, mut later))) = started.pop_last() else { return Ok(Vec::new()) };
    let (mut oldest_needed, end) = scan(source, &path, run, generation).await?;
    let mut before = path.clone();
    let mut live = vec![Live::File { path, generation, end }];
    while later.generation > oldest_needed.unwrap_or(Generation(1)) {
        let needed = |(generation, _): &(Generation, _)| Some(*generation) >= oldest_needed;
        let Some((generation, (path, header))) = started.pop_last().filter(needed) else {
            live.push(Live::Missing { path: before, detail: EARLIER });
            break;
        };
        let mut end = later.previous_end;
        if generation.0 + 1 < later.generation.0 {
            live.push(Live::Missing { path: before, detail: EARLIER });
            (_, end) = scan(source, &path, run, generation).await?;
        }
        // The newest file has only a torn frame, so the one before it says what is needed.
        if oldest_needed.is_none() {
            (oldest_needed, _) = scan(source, &path, run, generation).await?;
        }
        live.push(Live::File { path: path.clone(), generation, end });
        (later, before) = (header, path);
    }
    live.reverse();
    Ok(live)
}

/// The oldest file that a file's last whole frame needs, and where its durable frames end.
async fn scan(
    source: &impl Source,
    path: &Path,
    run: RunId,
    generation: Generation,
) -> Result<(Option<Generation>, u64)> {
    // After a kill, the last frame can be readable and yet not durable. Recovery acts on it.
    source.sync(path).await?;
    let bytes = source.read(path, usize::MAX).await?;
    let frames: Vec<_> = frames(&bytes, run, generation, 0).collect();
    let whole = frames.iter().rfind(|frame| frame.payload().is_some());
    let last_start = frames.last().map_or(0, |frame| frame.range.start);
    let end = whole.map_or(0, |frame| frame.range.end).max(last_start);
    Ok((whole.map(|frame| frame.header.oldest_needed), end as u64))
}

fn gap<'a>(path: &Path, lost: Range<usize>, remains: Option<&'a [u8]>) -> Gap<'a> {
    let detail = format!("the frame at byte {} was durable and is now unreadable", lost.start);
    Gap { error: Error::damaged(path, detail), len: Some(lost.len()), remains }
}

fn headers(bytes: &[u8], from: usize) -> impl Iterator<Item = Header> {
    let positions = (from..bytes.len()).step_by(BLOCK);
    positions.filter_map(move |at| Header::parse_any(&bytes[at..], at as u64))
}

/// A frame whose header is good.
pub struct Found<'a> {
    pub header: Header,
    /// Where it is in its file, with its padding.
    pub range: Range<usize>,
    /// The payload, unless the file ends in it.
    pub unchecked: Option<&'a [u8]>,
    crc: u32,
}

impl<'a> Found<'a> {
    /// The payload, if it is whole.
    pub fn payload(&self) -> Option<&'a [u8]> {
        self.unchecked.filter(|payload| crc_fast::crc32_iscsi(payload) == self.crc)
    }
}

/// The frames of a file from the block at `from` on, of any run and generation.
pub fn all_frames(bytes: &[u8], from: usize) -> impl Iterator<Item = Found<'_>> {
    headers(bytes, from).map(|header| {
        let start = header.position as usize;
        let (len, crc) = frame::payload_fields(&bytes[start..]);
        let range = start..start + (HEADER_LEN + len).next_multiple_of(BLOCK);
        Found { header, range, unchecked: bytes[start + HEADER_LEN..].get(..len), crc }
    })
}

fn frames(
    bytes: &[u8],
    run: RunId,
    generation: Generation,
    from: usize,
) -> impl Iterator<Item = Found<'_>> {
    all_frames(bytes, from)
        .filter(move |frame| frame.header.run == run && frame.header.generation == generation)
}
