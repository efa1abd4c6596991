//! Going through all layers of the index together, in order.

use std::rc::Rc;

use super::index::{Layers, Recent};
use super::run::Run;
use super::version::{Entry, Place, is_from};
use crate::types::Result;

struct Window {
    run: Rc<Run>,
    entries: Vec<Entry>,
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
    /// `in_bulk` is for a walk over much of the index.
    pub fn new(layers: &Layers, in_bulk: bool) -> Cursor {
        let frozen = layers.frozen.iter().map(|(frozen, _)| frozen);
        let recent = frozen.chain([&layers.recent]).cloned().collect();
        let window =
            |run: &Rc<Run>| Window { run: run.clone(), entries: Vec::new(), at: 0, is_done: false };
        Cursor { recent, windows: layers.runs.iter().map(window).collect(), in_bulk }
    }

    /// The first entry from `place` on. Places must not go back.
    pub async fn first_from(&mut self, place: &Place) -> Result<Option<Entry>> {
        for window in &mut self.windows {
            while !window.advance(place) {
                window.entries = Box::pin(window.run.entries_near(place, self.in_bulk)).await?;
                window.at = 0;
                window.is_done =
                    window.entries.last().is_none_or(|(key, last)| !is_from(key, last, place));
            }
        }
        let recent: [_; 2] = std::array::from_fn(|at| self.recent.get(at)?.first_from(place));
        let stored = self.windows.iter().filter_map(|window| window.entries.get(window.at));
        let all = stored.chain(recent.iter().flatten());
        Ok(all.min_by_key(|(key, version)| (key, std::cmp::Reverse(version.offset))).cloned())
    }
}

impl Window {
    /// Returns whether the window has the run's first entry from `place` on, or the run has none.
    fn advance(&mut self, place: &Place) -> bool {
        let is_passed = |(key, version): &Entry| !is_from(key, version, place);
        // Most steps are to the next entry.
        for _ in 0..2 {
            match self.entries.get(self.at) {
                Some(entry) if is_passed(entry) => self.at += 1,
                Some(_) => return true,
                None => return self.is_done,
            }
        }
        self.at += self.entries[self.at..].partition_point(is_passed);
        self.at < self.entries.len() || self.is_done
    }
}
