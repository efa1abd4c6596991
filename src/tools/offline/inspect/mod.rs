//! Describing a data directory, or any one file of it, as a stream of items.
//!
//! Damage is an item like any other, and what comes after it is still described.

use std::fs;
use std::path::Path;

use serde_json::Value;

use super::disk::{self, failed};
use super::finding::{Finding, Severity};
use super::locked::is_data_directory;
use crate::base::types::{Error, Result};
use crate::storage::engine::files::{IDENTITY, METADATA, QUORUM_DIRECTORY};
use crate::storage::journal;
use crate::storage::log::{STATE_FILES, base_of};

/// One thing that was found. It belongs to the last item of a lesser `depth`.
pub struct Item {
    pub depth: usize,
    pub kind: &'static str,
    pub fields: Vec<(&'static str, Value)>,
}

macro_rules! item {
    ($depth:expr, $kind:expr $(, $name:ident = $value:expr)*) => {
        Item {
            depth: $depth,
            kind: $kind,
            fields: vec![$((stringify!($name), serde_json::json!($value))),*],
        }
    };
}

mod directory;
mod files;
mod items;

/// Calls `show` with each item of `path`, and with those of its `records` too if that is set.
pub fn inspect<E: From<Error>>(
    path: &Path,
    records: bool,
    show: &mut dyn FnMut(Item) -> Result<(), E>,
) -> Result<(), E> {
    let full = fs::canonicalize(path).map_err(failed("open", path))?;
    let name = full.file_name().unwrap_or_default().to_string_lossy();
    let mut inspector = Inspector { records, show };
    if full.is_dir() {
        return match is_data_directory(path) {
            true => inspector.drive(path),
            false if name == QUORUM_DIRECTORY => inspector.quorum_directory(&full),
            false => inspector.partition_directory(&full, path),
        };
    }
    match full.extension().and_then(|extension| extension.to_str()) {
        _ if !full.is_file() => Err(Error::unusable(path, UNKNOWN).into()),
        _ if full.parent().is_some_and(|it| it.ends_with(QUORUM_DIRECTORY)) => {
            inspector.quorum_file(path)
        }
        Some("log" | "tmp") => inspector.lone_segment(path, base_of(&name, "log")),
        Some(journal::listing::EXTENSION) => inspector.journal_listing(path),
        Some(METADATA) => inspector.document(path, METADATA),
        Some("index") => inspector.index(&disk::read(path)?),
        Some("journal") => inspector.journal(path, &disk::read(path)?),
        _ if name == IDENTITY || name == METADATA || STATE_FILES.contains(&&*name) => {
            inspector.document(path, &name)
        }
        _ => Err(Error::unusable(path, UNKNOWN).into()),
    }
}

const UNKNOWN: &str = "is none of corelog's files; give a data directory, a partition's directory, \
                       or a segment, index, journal, state, metadata, identity or quorum file";

struct Inspector<'a, E> {
    records: bool,
    show: &'a mut dyn FnMut(Item) -> Result<(), E>,
}

impl<E: From<Error>> Inspector<'_, E> {
    fn show(&mut self, item: Item) -> Result<(), E> {
        (self.show)(item)
    }

    fn finding(&mut self, Finding { severity, path, detail, .. }: &Finding) -> Result<(), E> {
        let kind = if *severity == Severity::Damaged { "damage" } else { "note" };
        self.show(item!(0, kind, path = path.to_string_lossy(), detail = detail))
    }
}
