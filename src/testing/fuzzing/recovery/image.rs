//! The files of a small, real run, which has some of everything that the engine stores.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use crate::runtime::io::simulated::Machine;
use crate::runtime::io::{self, Access, Buffer, File, file};
use crate::{Engine, Offset, Options, Record, Result, Timestamp};

const ROOT: &str = "/data";
pub const PLAIN: &str = "plain";
const COMPACTED: &str = "compacted";
/// In each topic.
pub const RECORDS: i64 = 24;
pub const CLEANING_INTERVAL: Duration = Duration::from_secs(1);
/// The byte that long values consist of.
const FILLER: u8 = b'~';

#[derive(Clone)]
pub struct Image {
    pub files: Vec<Stored>,
}

#[derive(Clone)]
pub struct Stored {
    pub path: PathBuf,
    /// `None` once it is removed.
    pub contents: Option<Vec<u8>>,
    /// The positions that are not deep in padding or in a value.
    pub landmarks: Arc<[usize]>,
}

pub fn options() -> Options {
    let mut options = Options::new(ROOT).memory(2 << 20);
    options.retention_interval = CLEANING_INTERVAL;
    options.compaction_backoff = CLEANING_INTERVAL;
    options.journal_max_bytes(256 << 10).bypass_bytes(8 << 10)
}

/// What is appended at `offset`. Some records are long enough to bypass the journal.
pub fn record(offset: Offset) -> Record {
    let mut value = offset.to_string().into_bytes();
    value.resize(if offset.0 % 4 == 1 { 17_000 } else { 20 }, FILLER);
    Record::new(value).with_key((offset.0 % 3).to_string()).with_timestamp(Timestamp(offset.0))
}

impl Image {
    /// The run ends with a close, or with appends that only the journal has.
    pub fn record(closed: bool) -> Image {
        let machine = Machine::new(0);
        machine.run(fill(closed)).unwrap().unwrap();
        Image { files: machine.run(gather()).unwrap().unwrap() }
    }

    pub async fn restore(self) -> Result<()> {
        for Stored { path, contents, .. } in self.files {
            for directory in [Path::new(ROOT), path.parent().expect("it is under the root")] {
                if file::list(directory).await?.is_none() {
                    file::create_directory(directory).await?;
                }
            }
            let Some(contents) = contents else { continue };
            let file = File::create(&path, Access::Buffered).await?;
            if !contents.is_empty() {
                file.write(0, vec![Buffer::copy_of(&contents).freeze()]).await?;
            }
        }
        Ok(())
    }
}

async fn fill(closed: bool) -> Result<()> {
    let engine = Engine::simulate(options()).await?;
    engine.create_topic_with(PLAIN, 1, &[("segment.bytes", "60000")]).await?;
    let settings = [("cleanup.policy", "compact"), ("segment.bytes", "18000")];
    engine.create_topic_with(COMPACTED, 1, &settings).await?;
    let logs = [engine.log(PLAIN, 0)?, engine.log(COMPACTED, 0)?];
    for offset in (0..RECORDS).map(Offset) {
        if offset.0 == RECORDS - 4 {
            logs[0].trim(Offset(1)).await?;
            io::sleep(5 * CLEANING_INTERVAL).await;
        }
        for log in &logs {
            log.append(&[record(offset)]).await?;
        }
    }
    if closed { engine.close().await } else { Ok(()) }
}

async fn gather() -> Result<Vec<Stored>> {
    let (mut files, mut paths) = (Vec::new(), vec![PathBuf::from(ROOT)]);
    while let Some(path) = paths.pop() {
        match file::list(&path).await.ok().flatten().filter(|names| !names.is_empty()) {
            Some(names) => paths.extend(names.iter().map(|name| path.join(name))),
            // The process's id would make one run differ from the next.
            None if path.ends_with("corelog.pid") => {}
            None => {
                let contents = file::read_all(&path).await?.expect("it was listed").to_vec();
                let landmarks = landmarks(&contents);
                files.push(Stored { path, contents: Some(contents), landmarks });
            }
        }
    }
    Ok(files)
}

fn landmarks(contents: &[u8]) -> Arc<[usize]> {
    const REACH: usize = 32;
    let stretches = contents.chunks(REACH).map(|it| it.iter().any(|b| ![0, FILLER].contains(b)));
    let is_marked: Vec<_> = stretches.chain([false]).collect();
    let is_near = |at: &usize| is_marked[at / REACH] || is_marked[at / REACH + 1];
    (0..contents.len()).filter(is_near).collect()
}
