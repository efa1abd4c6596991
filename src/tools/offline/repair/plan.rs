//! A repair plan: the files to write and to remove, and the steps that the operator is shown.

use std::collections::BTreeSet;
use std::ops::Range;
use std::path::{Path, PathBuf};

use serde::Serialize;

use super::segment::SegmentPlan;
use crate::base::types::Offset;
use crate::storage::log;
use crate::tools::offline::finding::{Span, lossy};
use crate::tools::offline::journals::Log;

/// One thing that a repair does, as it is shown before it is agreed to.
#[derive(Serialize)]
pub struct Step {
    #[serde(serialize_with = "lossy")]
    pub path: PathBuf,
    pub detail: String,
    /// The offsets whose records are given up.
    pub lost: Option<Span>,
}

#[derive(Default)]
pub struct Plan {
    pub steps: Vec<Step>,
    /// The home drive is last, because states can be matched to their topics again after an
    /// interruption, but topics not to their states.
    pub(super) drives: Vec<Changes>,
}

/// What a repair does to one drive.
#[derive(Default)]
pub struct Changes {
    pub drive: PathBuf,
    pub files: Vec<(PathBuf, Vec<u8>)>,
    pub segments: Vec<(PathBuf, SegmentPlan)>,
    pub removed: BTreeSet<PathBuf>,
    /// The partitions to recover in place, as start-up would, because the journals are given up.
    pub recovered: Vec<(PathBuf, Log)>,
    /// Whether other nodes may have replicas of its logs.
    pub replicated: bool,
    /// Whether the logs may begin in an object store.
    pub is_tiered: bool,
    /// Whether any log may lose records.
    pub gives_up: bool,
}

impl Plan {
    pub(super) fn note(&mut self, path: &Path, detail: impl ToString) {
        self.steps.push(Step { path: path.into(), detail: detail.to_string(), lost: None });
    }

    fn lose(&mut self, path: &Path, offsets: Range<Offset>) {
        let Span { first, last } = offsets.clone().into();
        let detail = format!("the records at offsets {first} to {last} are given up");
        self.steps.push(Step { path: path.into(), detail, lost: Some(offsets.into()) });
    }
}

impl Changes {
    /// Replaces a segment of a log that begins at `start`.
    pub fn replace_segment(
        &mut self,
        directory: &Path,
        planned: SegmentPlan,
        start: Offset,
        plan: &mut Plan,
    ) {
        let path = log::segment_path(directory, planned.segment.base);
        for lost in &planned.lost {
            match lost.end > start {
                true => plan.lose(&path, lost.start.max(start)..lost.end),
                false => plan.note(&path, "rewritten; the damaged records were deleted already"),
            }
        }
        self.removed.insert(log::index_path(directory, planned.segment.base));
        self.segments.push((path, planned));
    }
}
