//! Which parts of a journal's files may hold records that have been deleted since. There is no I/O
//! here.
//!
//! Later frames write over most of that under load, so only the rest needs erasing.

use std::collections::BTreeMap;
use std::ops::Range;

#[derive(Default)]
pub(super) struct Residue {
    /// For each slot, how far its file may be other than zeros.
    used: BTreeMap<usize, u64>,
    stale: BTreeMap<usize, Range<u64>>,
}

impl Residue {
    pub fn on_written(&mut self, slot: usize, written: Range<u64>) {
        let used = self.used.entry(slot).or_default();
        *used = written.end.max(*used);
        if let Some(stale) = self.stale.get_mut(&slot).filter(|it| it.start == written.start) {
            stale.start = written.end;
            if stale.is_empty() {
                self.stale.remove(&slot);
            }
        }
    }

    /// Takes all that has been written so far for stale.
    pub fn mark(&mut self) {
        self.stale = self.used.iter().map(|(slot, used)| (*slot, 0..*used)).collect();
    }

    pub fn stale(&self, slot: usize) -> Option<Range<u64>> {
        self.stale.get(&slot).cloned()
    }

    pub fn has_stale(&self) -> bool {
        !self.stale.is_empty()
    }

    pub fn on_erased(&mut self, slot: usize) {
        let Some(erased) = self.stale.remove(&slot) else { return };
        if erased.start == 0 && self.used[&slot] == erased.end {
            self.used.remove(&slot);
        }
    }

    pub fn on_removed(&mut self, slot: usize) {
        self.used.remove(&slot);
        self.stale.remove(&slot);
    }
}

#[test]
fn only_what_later_frames_have_not_written_over_is_stale() {
    let mut residue = Residue::default();
    residue.on_written(0, 0..8);
    residue.on_written(1, 0..4);
    residue.mark();

    residue.on_written(1, 4..6);
    residue.on_written(0, 0..5);
    assert_eq!([0, 1].map(|slot| residue.stale(slot)), [Some(5..8), Some(0..4)]);

    [0, 1].into_iter().for_each(|slot| residue.on_erased(slot));
    assert!(!residue.has_stale());
    residue.mark();
    assert_eq!([0, 1].map(|slot| residue.stale(slot)), [Some(0..8), Some(0..6)]);
}
