//! Read-ahead: segments in fixed extents, for readers that are catching up.
//!
//! This memory is apart from the tail cache, so a backlog cannot evict what tailing readers need.
//! An extent that has been read stays a little longer, for others on the same backlog.

use std::cell::{OnceCell, RefCell};
use std::rc::Rc;
use std::time::{Duration, Instant};

use hashlink::LinkedHashMap;

use crate::base::types::{FilePosition, Result};
use crate::runtime::io::{self, Signal, Slice};
use crate::storage::log::limits::Hasher;
use crate::storage::log::state::SegmentKey;

pub const EXTENT: usize = 1 << 20;
const LIFETIME: Duration = Duration::from_secs(3);

type Key = (SegmentKey, FilePosition);

pub struct Extent {
    pub len: usize,
    created: Instant,
    bytes: OnceCell<Result<Slice>>,
    loaded: Signal,
}

impl Extent {
    pub fn fill(&self, bytes: Result<Slice>) {
        self.bytes.get_or_init(|| bytes);
        self.loaded.notify();
    }

    pub async fn bytes(&self) -> Result<Slice> {
        self.loaded.until(|| self.bytes.get().is_some()).await;
        self.bytes.get().expect("it has been filled").clone()
    }
}

pub struct ReadAhead {
    /// No reader has reached the end of these. They leave only by age, so read-ahead cannot thrash.
    ahead: RefCell<LinkedHashMap<Key, Rc<Extent>, Hasher>>,
    behind: RefCell<LinkedHashMap<Key, Rc<Extent>, Hasher>>,
    capacity: usize,
}

impl ReadAhead {
    pub fn new(bytes: usize) -> ReadAhead {
        ReadAhead {
            ahead: RefCell::default(),
            behind: RefCell::default(),
            capacity: bytes / EXTENT,
        }
    }

    /// The extent at `key`, if it has at least `len` bytes.
    pub fn get(&self, key: Key, len: usize) -> Option<Rc<Extent>> {
        let (ahead, behind) = (self.ahead.borrow(), self.behind.borrow());
        let usable = |e: &&Rc<Extent>| e.len >= len && !matches!(e.bytes.get(), Some(Err(_)));
        ahead.get(&key).filter(usable).or_else(|| behind.get(&key).filter(usable)).cloned()
    }

    /// An empty extent for the caller to fill, if there is memory for it.
    ///
    /// One that is `lead` extents before its reader leaves as many free. Scarce memory thus goes to
    /// the readers with the shortest lead, and all of them keep the drive busy.
    pub fn reserve(&self, key: Key, len: usize, lead: usize) -> Option<Rc<Extent>> {
        let (mut ahead, mut behind) = (self.ahead.borrow_mut(), self.behind.borrow_mut());
        if ahead.len() + lead >= self.capacity {
            return None;
        }
        if ahead.len() + behind.len() >= self.capacity {
            behind.pop_front();
        }
        let (bytes, loaded) = Default::default();
        let extent = Rc::new(Extent { len, created: io::now(), bytes, loaded });
        ahead.insert(key, extent.clone());
        Some(extent)
    }

    /// Notes that a reader has reached the end of an extent.
    pub fn pass(&self, key: Key) {
        if let Some(extent) = self.ahead.borrow_mut().remove(&key) {
            let mut behind = self.behind.borrow_mut();
            behind.insert(key, extent);
            if behind.len() > self.capacity / 2 {
                behind.pop_front();
            }
        }
    }

    pub fn expire(&self) {
        for extents in [&self.ahead, &self.behind] {
            extents.borrow_mut().retain(|_, extent| io::now() - extent.created < LIFETIME);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::types::Offset;
    use crate::runtime::io::simulated::Machine;

    fn key(reader: u64, index: usize) -> Key {
        let segment = SegmentKey { layout: reader, base: Offset(0), rewrites: 0 };
        (segment, FilePosition((index * EXTENT) as u64))
    }

    /// Reads one extent as a scan does, and gives how many of the next eight it could reserve.
    fn read(extents: &ReadAhead, reader: u64, index: usize) -> usize {
        let has = |index, lead| {
            let key = key(reader, index);
            extents.get(key, EXTENT).or_else(|| extents.reserve(key, EXTENT, lead)).is_some()
        };
        has(index, 0);
        let lead = (0..8).take_while(|lead| has(index + 1 + lead, *lead)).count();
        extents.pass(key(reader, index));
        lead
    }

    #[test]
    fn readers_that_start_late_get_an_equal_share_of_scarce_memory() {
        let scenario = async {
            let extents = ReadAhead::new(51 * EXTENT);
            let round = |index| Vec::from_iter((0..16).map(|it| read(&extents, it, index)));
            let rounds = Vec::from_iter((0..20).map(round));
            assert_eq!(rounds[0][0], 8);
            assert!(rounds[19].iter().all(|lead| (2..=4).contains(lead)), "{rounds:?}");
        };
        Machine::new(1).run(scenario).unwrap();
    }
}
