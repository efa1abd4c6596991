//! The unfinished records of each key, in the log's order.
//!
//! Keys are told apart by a 64-bit hash. Two that share one only wait for each other.

use std::collections::HashMap;

use foldhash::fast::FixedState;

use crate::base::types::Offset;

struct Link {
    key: u64,
    earlier: Option<Offset>,
    later: Option<Offset>,
}

#[derive(Default)]
pub struct Keys {
    links: HashMap<Offset, Link, FixedState>,
    last: HashMap<u64, Offset, FixedState>,
}

impl Keys {
    pub fn len(&self) -> usize {
        self.links.len()
    }

    pub fn bytes(&self) -> usize {
        self.links.capacity() * size_of::<(Offset, Link)>()
            + self.last.capacity() * size_of::<(u64, Offset)>()
    }

    pub fn hash(key: &[u8]) -> u64 {
        twox_hash::XxHash3_128::oneshot(key) as u64
    }

    /// Adds a record that comes after all others.
    pub fn push(&mut self, key: u64, offset: Offset) {
        let earlier = self.last.insert(key, offset);
        if let Some(link) = earlier.and_then(|it| self.links.get_mut(&it)) {
            link.later = Some(offset);
        }
        self.links.insert(offset, Link { key, earlier, later: None });
    }

    pub fn is_blocked(&self, offset: Offset) -> bool {
        self.links.get(&offset).is_some_and(|link| link.earlier.is_some())
    }

    /// Returns the record that this one was the last to hold up.
    pub fn remove(&mut self, offset: Offset) -> Option<Offset> {
        let Link { key, earlier, later } = self.links.remove(&offset)?;
        if let Some(link) = earlier.and_then(|it| self.links.get_mut(&it)) {
            link.later = later;
        }
        match (later.and_then(|it| self.links.get_mut(&it)), earlier) {
            (Some(link), _) => link.earlier = earlier,
            (None, Some(earlier)) => drop(self.last.insert(key, earlier)),
            (None, None) => drop(self.last.remove(&key)),
        }
        if self.links.len() < self.links.capacity() / 64 {
            self.links.shrink_to_fit();
            self.last.shrink_to_fit();
        }
        later.filter(|_| earlier.is_none())
    }
}
