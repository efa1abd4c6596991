//! A drive's `partitions.state`: every partition's state at the start or the clean end of a run.
//!
//! It is kept twice, so that a damaged file is rebuilt from the other. A crash can leave either one
//! save behind, which is as good: no journal changes until both are saved.

use std::collections::BTreeMap;
use std::path::Path;

use bytes::BufMut;
use futures_util::future::join;

use crate::base::types::{Document, Error, PartitionId, Result};
use crate::runtime::io::file;
use crate::storage::journal::RunId;
use crate::storage::log::state::{Fields, LogState, Pages, Watermark, put_partition};

pub const NAMES: [&str; 2] = ["partitions.state", "partitions.state.copy"];
const FORMAT: Document = Document { kind: "partitions", oldest: 1, version: 3 };

#[derive(Default)]
pub struct StateFile {
    /// The run whose journals hold the later changes, or `None` after a clean end.
    pub run: Option<RunId>,
    /// How many shards list their journal files in that run.
    pub shards: usize,
    pub states: BTreeMap<PartitionId, LogState>,
}

impl StateFile {
    /// As a clean end leaves it.
    pub fn clean(states: BTreeMap<PartitionId, LogState>) -> StateFile {
        StateFile { run: None, shards: 0, states }
    }

    pub async fn load(drive: &Path) -> Result<StateFile> {
        let [first, copy] = NAMES.map(|name| drive.join(name));
        let error = match StateFile::read(&first).await {
            Ok(file) => return Ok(file),
            Err(error) => error,
        };
        let file = StateFile::read(&copy).await.map_err(|_| error)?;
        tracing::warn!(
            "{} cannot be read, and is rebuilt from {}",
            first.display(),
            copy.display()
        );
        Ok(file)
    }

    pub async fn read(path: &Path) -> Result<StateFile> {
        let contents = file::read_all(path).await?;
        let contents = contents.ok_or_else(|| Error::damaged(path, "it is missing"))?;
        StateFile::parse(path, &contents)
    }

    pub fn parse(path: &Path, contents: &[u8]) -> Result<StateFile> {
        StateFile::decode(&mut Fields(FORMAT.open(path, contents)?))
            .ok_or_else(|| Error::damaged(path, "a state in it is cut short or impossible"))
    }

    fn decode(fields: &mut Fields) -> Option<StateFile> {
        let runs: Vec<_> = fields.list(Fields::u64)?;
        let mut states: BTreeMap<_, _> =
            fields.list(|fields| Some((fields.partition()?, LogState::decode(fields)?)))?;
        // Version 1 ends here.
        if !fields.0.is_empty() {
            let watermarks: Vec<_> =
                fields.list(|fields| Some((fields.partition()?, Watermark::decode(fields)?)))?;
            for (id, watermark) in watermarks {
                states.get_mut(&id)?.watermark = watermark;
            }
        }
        // And version 2 here.
        let mut shards = 0;
        if !fields.0.is_empty() {
            shards = fields.u32().filter(|shards| *shards <= u16::MAX.into())? as usize;
            let pages: Vec<_> =
                fields.list(|fields| Some((fields.partition()?, Pages::decode(fields)?)))?;
            for (id, pages) in pages {
                states.get_mut(&id)?.cold_producers = pages;
            }
        }
        Some(StateFile { run: runs.first().copied().map(RunId), shards, states })
    }

    /// Replaces both files. Every journal frame of another run is dead from then on.
    pub async fn save(&self, drive: &Path) -> Result<()> {
        let (sealed, [first, copy]) = (self.to_bytes(), NAMES.map(|name| drive.join(name)));
        // Neither is abandoned when the other fails, or its rename could meet the
        // next attempt's temporary file.
        let (first, copy) =
            join(file::replace(&first, &sealed), file::replace(&copy, &sealed)).await;
        Ok(first.and(copy)?)
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        let mut body = Vec::new();
        body.put_u32(self.run.iter().count() as u32);
        self.run.iter().for_each(|run| body.put_u64(run.0));
        body.put_u32(self.states.len() as u32);
        for (id, state) in &self.states {
            put_partition(&mut body, *id);
            state.encode(&mut body);
        }
        let marked = self.states.iter().filter(|(_, it)| it.watermark != Watermark::default());
        body.put_u32(marked.clone().count() as u32);
        for (id, state) in marked {
            put_partition(&mut body, *id);
            body.put_slice(&state.watermark.to_bytes());
        }
        body.put_u32(self.shards as u32);
        let paged = self.states.iter().filter(|(_, it)| !it.cold_producers.is_empty());
        body.put_u32(paged.clone().count() as u32);
        for (id, state) in paged {
            put_partition(&mut body, *id);
            state.cold_producers.encode(&mut body);
        }
        FORMAT.seal(&body)
    }
}
