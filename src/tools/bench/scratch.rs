//! A benchmark's own directory, with a bound on its size.
//!
//! It is always new, so nothing that was there before is ever read, changed or removed.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use crate::base::types::units::format_size;
use crate::runtime::io::filesystem;

/// No benchmark takes more, unless the user names a size.
const DEFAULT_BOUND: u64 = 20_000_000_000;

/// Removed with all that it holds when dropped. With an [`Interrupt`](super::Interrupt) installed,
/// that includes Ctrl-C.
pub struct Scratch {
    pub path: PathBuf,
    /// The parents that had to be created, deepest first.
    created: Vec<PathBuf>,
    /// The bytes that the benchmark may keep here: 20 GB or half of the free space, whichever is
    /// less, and at least what it said it needed.
    pub budget: u64,
}

impl Scratch {
    /// Makes a directory in `parent`, if `needed` bytes are at most half of the free space there.
    pub fn create(parent: &Path, needed: u64) -> Result<Scratch> {
        let unusable = || format!("cannot work in {}; choose another --dir", parent.display());
        let parent = std::path::absolute(parent).with_context(unusable)?;
        let created: Vec<_> =
            parent.ancestors().take_while(|dir| !dir.exists()).map(Path::to_owned).collect();
        let existing = parent.ancestors().nth(created.len()).unwrap_or(&parent);
        let free = filesystem::space(existing).with_context(unusable)?.free;
        ensure!(
            needed <= free / 2,
            "the benchmark needs {} in {}, and takes at most half of the {} free there; \
             ask for less, free some space, or choose another --dir",
            format_size(needed),
            parent.display(),
            format_size(free),
        );
        let path = parent.join(format!("corelog-bench-{}", uuid::Uuid::new_v4().simple()));
        let scratch = Scratch { path, created, budget: DEFAULT_BOUND.min(free / 2).max(needed) };
        fs::create_dir_all(&scratch.path).with_context(unusable)?;
        Ok(scratch)
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        if let Err(error) = fs::remove_dir_all(&self.path)
            && self.path.exists()
        {
            tracing::warn!("cannot remove {}: {error}; remove it by hand", self.path.display());
        }
        // This fails, as it should, where something else has been put in meanwhile.
        self.created.iter().for_each(|dir| _ = fs::remove_dir(dir));
    }
}
