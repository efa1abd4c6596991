//! The contents of the file that lists an index's runs, and says which log they belong to.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::run::RunInfo;
use super::tally::Tally;
use crate::base::types::{Document, Offset, PartitionId, Timestamp};

pub(super) const NAME: &str = "table";
pub(super) const FORMAT: Document = Document { kind: "table", oldest: 1, version: 1 };

/// The offsets up to which a log has removed all records, tombstones, and replaced or aborted
/// records, in that order.
pub(super) type Removed = [Offset; 3];

#[derive(Serialize, Deserialize)]
pub(super) struct Manifest {
    pub partition: PartitionId,
    pub end: Offset,
    #[serde(rename = "cuts")]
    pub truncations: u32,
    pub swept: Offset,
    pub soonest_expiry: Option<Timestamp>,
    pub runs: Vec<RunInfo>,
    #[serde(default)]
    pub erased: Removed,
    /// `None` in an index of an earlier release, which may lack tombstones that its log has.
    #[serde(default)]
    pub tombstones_end: Option<Offset>,
    #[serde(default)]
    pub spaces: u64,
    #[serde(default)]
    pub markers: Range<Offset>,
    #[serde(default)]
    pub tally: Option<Tally>,
}

#[test]
fn a_manifest_keeps_its_form() {
    use serde_json::json;

    use crate::base::types::pinned::{self, ID};

    let run =
        json!({"id": 1, "offsets": {"start": 2, "end": 3}, "sections": {"start": 4, "end": 5}});
    pinned::json::<Manifest>(json!([{
        "partition": {"topic": ID, "index": 0},
        "end": 3, "cuts": 1, "swept": 2, "soonest_expiry": 9, "runs": [run],
        "erased": [1, 2, 3], "tombstones_end": 3,
        "spaces": 5, "markers": {"start": 1, "end": 2},
        "tally": {"offsets": {"start": 0, "end": 3}, "keys": vec![1; 16], "flushed": vec![2; 16],
            "expiries": [[9, 2, 0]]},
    }]));
}
