//! Noticing that a data directory's drive is not mounted, or is mounted unsafely.
//!
//! Empty directories look like those of a new broker. So a file on another drive lists the ones
//! that are in use.

use std::fs::{self, File};
use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};

use crate::runtime::io::filesystem;
use crate::runtime::machine::Drive;
use crate::storage::engine::files::{IDENTITY, SET_ASIDE};

pub fn warn_if_syncs_are_skipped(dir: &Path) {
    if let Some(option) = Drive::detect(dir).option_that_skips_syncs() {
        tracing::warn!(
            "{} is mounted with {option}, so a power cut can lose acknowledged records; mount it \
             without that option, or in a container mount a volume there",
            dir.display()
        );
    }
}

fn lines(dirs: &[PathBuf]) -> Result<Vec<String>> {
    dirs.iter().map(|dir| Ok(std::path::absolute(dir)?.display().to_string())).collect()
}

/// Fails if the broker would start anew where `record` says that it has had data. If only some
/// directories are empty, the others know of them.
pub fn check(record: &Path, dirs: &[PathBuf]) -> Result<()> {
    let text = match fs::read_to_string(record) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(()),
        text => text.with_context(|| format!("cannot read {}", record.display()))?,
    };
    let has_data = |dir: &PathBuf| [IDENTITY, SET_ASIDE].iter().any(|it| dir.join(it).exists());
    let used = lines(dirs)?.into_iter().find(|dir| text.lines().any(|line| line == dir));
    match used.filter(|_| !dirs.iter().any(has_data)) {
        None => Ok(()),
        Some(dir) => bail!(
            "{dir} has held this broker's data, and is now missing or empty; mount its drive, or \
             delete {} to start with no data",
            record.display()
        ),
    }
}

pub fn record(record: &Path, dirs: &[PathBuf]) -> Result<()> {
    let text = lines(dirs)?.join("\n") + "\n";
    if fs::read_to_string(record).is_ok_and(|old| old == text) {
        return Ok(());
    }
    let write = || {
        let mut file = File::create(record)?;
        file.write_all(text.as_bytes())?;
        file.sync_all()?;
        filesystem::sync_directory(std::path::absolute(record)?.parent().unwrap_or(record))
    };
    write()
        .with_context(|| format!("cannot write {}; see corelog.data.dirs.record", record.display()))
}
