//! What all topics and clients of one seed share.

use std::cell::{Cell, RefCell};
use std::path::{Path, PathBuf};

use crate::Error;
use crate::testing::seeds::Tally;

#[derive(Default)]
pub struct World {
    /// Whether runs are short and full of trims and truncations, so that faults are close together.
    pub brief: bool,
    /// Whether appends may be refused for lack of free space.
    pub may_fill_disk: bool,
    /// The file in which a bit has flipped.
    pub corrupt: RefCell<Option<PathBuf>>,
    pub next_id: Cell<u64>,
    pub tally: RefCell<Tally>,
}

impl World {
    pub fn count(&self, what: &'static str, count: u64) {
        *self.tally.borrow_mut().entry(what).or_default() += count;
    }

    /// Whether the error names the file in which a bit has flipped.
    pub fn is_corruption(&self, error: &Error) -> bool {
        let (Error::Damaged { path, .. } | Error::NewerFormat { path, .. }) = error else {
            return false;
        };
        // A journal that has lost a file names the one after it.
        let alike = |corrupt: &Path| {
            corrupt == path || (corrupt.parent() == path.parent() && is_kind(path, ".journal"))
        };
        self.corrupt.borrow().as_deref().is_some_and(alike)
    }
}

pub fn is_kind(path: &Path, kind: &str) -> bool {
    path.to_string_lossy().trim_end_matches(".copy").ends_with(kind)
}
