//! What a check has to say about one file.

use std::ops::Range;
use std::path::{Path, PathBuf};

use serde::{Serialize, Serializer};

use crate::base::types::{Error, Offset, Result};
use crate::storage::log::check::Damage;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Severity {
    Damaged,
    /// Only a cache is damaged.
    Rebuildable,
    Unchecked,
    Note,
}

/// Offsets, with both ends included.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Span {
    pub first: i64,
    pub last: i64,
}

impl From<Range<Offset>> for Span {
    fn from(offsets: Range<Offset>) -> Span {
        Span { first: offsets.start.0, last: (offsets.end + -1).0 }
    }
}

#[derive(Clone, Debug, Serialize)]
pub struct Finding {
    pub severity: Severity,
    #[serde(serialize_with = "lossy")]
    pub path: PathBuf,
    pub detail: String,
    pub offsets: Option<Span>,
}

impl Finding {
    pub fn new(severity: Severity, path: &Path, detail: impl ToString) -> Finding {
        Finding { severity, path: path.into(), detail: detail.to_string(), offsets: None }
    }

    pub fn of_batches(path: &Path, damage: &Damage) -> Finding {
        let offsets = Some(damage.offsets.clone().into());
        Finding { offsets, ..Finding::new(Severity::Damaged, path, damage) }
    }

    /// Passes on an error that is not damage.
    pub fn of(error: Error) -> Result<Finding> {
        match error {
            Error::Damaged { path, detail } => Ok(Finding::new(Severity::Damaged, &path, detail)),
            other => Err(other),
        }
    }
}

/// The value, or else `None` and one more finding if the error is damage.
pub fn unless_damaged<T>(result: Result<T>, findings: &mut Vec<Finding>) -> Result<Option<T>> {
    match result {
        Ok(value) => Ok(Some(value)),
        Err(error) => Finding::of(error).map(|finding| findings.push(finding)).map(|()| None),
    }
}

pub fn lossy<S: Serializer>(path: &Path, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(&path.to_string_lossy())
}
