//! Where recent reads have stopped, so that the next read from there needs no search.

use std::cell::RefCell;
use std::collections::VecDeque;

use crate::base::types::{FilePosition, Offset};

/// The readers of one partition whose places are remembered.
const MAX_CURSORS: usize = 16;

/// Where the batch that starts at an offset is, or will be.
#[derive(Clone, Copy, PartialEq)]
pub struct Cursor {
    pub offset: Offset,
    pub(super) segment: Offset,
    pub(super) position: FilePosition,
}

#[derive(Default)]
pub struct Cursors(RefCell<VecDeque<Cursor>>);

impl Cursors {
    pub fn remember(&self, offset: Offset, segment: Offset, position: FilePosition) {
        let (cursors, cursor) = (&mut *self.0.borrow_mut(), Cursor { offset, segment, position });
        if !cursors.iter().rev().any(|known| *known == cursor) {
            if cursors.len() == MAX_CURSORS {
                cursors.pop_front();
            }
            cursors.push_back(cursor);
        }
    }

    /// The latest that is `wanted`.
    pub fn find(&self, wanted: impl Fn(&Cursor) -> bool) -> Option<Cursor> {
        self.0.borrow().iter().rev().copied().find(wanted)
    }

    /// Forgets all but those in the segment `kept`.
    pub fn forget(&self, kept: Option<Offset>) {
        self.0.borrow_mut().retain(|cursor| Some(cursor.segment) == kept);
    }
}
