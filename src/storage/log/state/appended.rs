//! The result of an append.

use crate::base::types::Offset;

/// Where an append's records are.
///
/// ```
/// # use corelog::{Engine, Offset, Record, Wait};
/// # let dir = tempfile::tempdir_in(".")?;
/// # let engine = Engine::open(&dir).wait()?;
/// # engine.create_topic("events", 1).wait()?;
/// # let log = engine.log("events", 0)?;
/// let appended = log.append(&[Record::new("a"), Record::new("b")]).wait()?;
/// assert_eq!((appended.first, appended.next), (Offset(0), Offset(2)));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Appended {
    /// The offset of the first record.
    pub first: Offset,
    /// The offset after the last record.
    pub next: Offset,
}
