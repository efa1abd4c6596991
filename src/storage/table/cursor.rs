//! The layers of an index, and a cursor that iterates over all of them in key order.

use std::cmp::Reverse;
use std::rc::Rc;

use bytes::Bytes;

use super::block::Entries;
use super::recent::Recent;
use super::run::Run;
use super::version::{Entry, Place};
use crate::base::types::{Offset, Result};

/// All entries, from the latest to the oldest. Only `recent` grows, so a copy is a snapshot.
#[derive(Clone, Default)]
pub(super) struct Layers {
    pub recent: Rc<Recent>,
    /// The entries that are being written as a run, and the offset after them.
    pub frozen: Option<(Rc<Recent>, Offset)>,
    pub runs: Rc<[Rc<Run>]>,
}

impl Layers {
    pub fn of(runs: Rc<[Rc<Run>]>) -> Layers {
        Layers { runs, ..Layers::default() }
    }

    /// The older is first.
    pub fn in_memory(&self) -> impl Iterator<Item = &Rc<Recent>> {
        self.frozen.iter().map(|(frozen, _)| frozen).chain([&self.recent])
    }

    /// Whether the key has a version from `offset` on, which must not be within the runs.
    pub fn has_changed(&self, key: &[u8], offset: Offset) -> bool {
        let later = self.in_memory().filter(|it| it.offsets().end > offset);
        later.filter_map(|it| it.versions(key).next()).any(|it| it.offset >= offset)
    }
}

struct Window {
    run: Rc<Run>,
    entries: Entries,
    /// The entries before this have been passed.
    at: usize,
    is_done: bool,
}

pub(super) struct Cursor {
    recent: Vec<Rc<Recent>>,
    windows: Vec<Window>,
    in_bulk: bool,
}

impl Cursor {
    /// With `in_bulk`, runs are read a section at a time, and the caches are bypassed.
    pub async fn new(layers: &Layers, in_bulk: bool) -> Cursor {
        let recent: Vec<_> = layers.in_memory().cloned().collect();
        for recent in &recent {
            recent.sort().await;
        }
        let window = |run: &Rc<Run>| Window {
            run: run.clone(),
            entries: Entries::default(),
            at: 0,
            is_done: false,
        };
        Cursor { recent, windows: layers.runs.iter().map(window).collect(), in_bulk }
    }

    /// The first entry from `place` on. Places must not go back.
    pub async fn first_from(&mut self, place: &Place) -> Result<Option<Entry>> {
        // Layers hold ranges of offsets, so no other has a version between two of one run's.
        for window in &mut self.windows {
            if let Some(version) = window.entries.step_to(window.at, place) {
                window.at += 1;
                return Ok(Some((place.0.clone(), version)));
            }
        }
        for window in &mut self.windows {
            if !window.advance(place) && !window.is_done {
                window.entries = Box::pin(window.run.entries_near(place, self.in_bulk)).await?;
                window.at = 0;
                window.is_done = !window.advance(place);
            }
        }
        let recent: [_; 2] = std::array::from_fn(|at| self.recent.get(at)?.first_from(place));
        let stored = self.windows.iter().filter_map(|window| window.entries.get(window.at));
        let all = stored.chain(recent.iter().flatten().map(|(key, version)| (&key[..], *version)));
        let first = all.min_by_key(|(key, version)| (*key, Reverse(version.offset)));
        let own = |key| if place.0 == key { place.0.clone() } else { Bytes::copy_from_slice(key) };
        Ok(first.map(|(key, version)| (own(key), version)))
    }
}

impl Window {
    /// Returns whether the window has the run's first entry from `place` on.
    fn advance(&mut self, place: &Place) -> bool {
        self.at = self.entries.search(self.at, place);
        self.entries.get(self.at).is_some()
    }
}
