//! Replaying a partition's journal entries to its last state. Decisions only, without I/O.

use std::collections::BTreeMap;
use std::path::Path;

use crate::base::record::{BatchHeader, HEADER_LEN};
use crate::base::types::{Error, FilePosition, PartitionId, Result};
use crate::storage::log::commit::{Entry, EntryKind};
use crate::storage::log::state::{Fields, LogState, Pages, Watermark};

/// A partition, as the entries so far leave it.
pub struct Replayed {
    pub state: LogState,
    /// The journal with the last state.
    pub journal: usize,
    /// The active segment is durable up to here.
    pub flushed: FilePosition,
}

/// What an entry did to its partition's records. Unless it was ignored, its bytes end the active
/// segment.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Effect {
    Replaced,
    Appended,
    Ignored,
}

/// Calls `visit` with each entry of a frame. It returns `None` for one that makes no sense.
pub fn each_entry<'a>(
    path: &Path,
    payload: &'a [u8],
    mut visit: impl FnMut(Entry<'a>) -> Option<()>,
) -> Result<()> {
    let mut fields = Fields(payload);
    while !fields.0.is_empty() {
        Entry::decode(&mut fields)
            .and_then(&mut visit)
            .ok_or_else(|| Error::damaged(path, "an entry does not follow from those before it"))?;
    }
    Ok(())
}

/// Takes in the next entry of `journal`, or returns `None` if it does not follow.
pub fn replay_entry(
    replayed: &mut BTreeMap<PartitionId, Replayed>,
    journal: usize,
    entry: &Entry,
) -> Option<Effect> {
    let (id, flushed) = (entry.prefix.partition, entry.prefix.flushed);
    match (entry.prefix.kind, replayed.get_mut(&id)) {
        (EntryKind::State, known) => {
            let state = entry.state()?;
            if known.is_some_and(|known| known.state.version >= state.version) {
                return Some(Effect::Ignored);
            }
            replayed.insert(id, Replayed { state, journal, flushed });
            Some(Effect::Replaced)
        }
        (EntryKind::Append, Some(known)) if known.journal == journal => {
            let state = &mut known.state;
            let bytes_start = state.active.end.max(flushed);
            let mut described = entry.described.chunks(HEADER_LEN);
            while state.active.end < bytes_start + entry.bytes.len() {
                let rest = || entry.bytes.get(state.active.end - bytes_start..);
                let header = BatchHeader::parse(described.next().or_else(rest)?).ok()?;
                (header.base_offset() == state.next)
                    .then(|| state.apply(&header, entry.prefix.time))?;
            }
            known.flushed = flushed;
            Some(Effect::Appended)
        }
        (EntryKind::Watermark, Some(known)) if known.journal == journal => {
            known.state.watermark = entry.watermark()?;
            Some(Effect::Ignored)
        }
        // The state before this entry is in a file that was given up, so a later one replaces it.
        (EntryKind::Append | EntryKind::Watermark, _) => Some(Effect::Ignored),
    }
}

impl Entry<'_> {
    /// The watermark that an entry of that kind holds.
    pub fn watermark(&self) -> Option<Watermark> {
        let watermark = Watermark::decode(&mut Fields(self.described));
        watermark.filter(|_| self.prefix.kind == EntryKind::Watermark)
    }

    /// The state that an entry of that kind holds.
    pub fn state(&self) -> Option<LogState> {
        let mut fields = Fields(self.described);
        let mut state =
            LogState::decode(&mut fields).filter(|_| self.prefix.kind == EntryKind::State)?;
        if !fields.0.is_empty() {
            state.cold_producers = Pages::decode(&mut fields)?;
        }
        Some(state)
    }
}
