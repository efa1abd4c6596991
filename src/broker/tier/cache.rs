//! What has been downloaded, or is on its way, within a budget. Readers of one thing share its
//! request.

use std::cell::{Cell, RefCell};
use std::hash::Hash;
use std::rc::Rc;
use std::time::Duration;

use foldhash::fast::FixedState;
use hashlink::LinkedHashMap;
use tokio::sync::SetOnce;

use super::store::Fault;
use crate::runtime::io;

/// A failure is kept this long, as clients ask again at once.
const FAILURE_KEPT: Duration = Duration::from_millis(250);

pub type Slot<T> = Rc<SetOnce<Result<Rc<T>, Fault>>>;

pub struct Cache<K, T> {
    /// Each with its size. The first is evicted first.
    slots: RefCell<LinkedHashMap<K, (Slot<T>, usize), FixedState>>,
    bytes: Cell<usize>,
    pub max_bytes: usize,
}

impl<K: Hash + Eq + Copy, T> Cache<K, T> {
    pub fn new(max_bytes: usize) -> Self {
        Cache { slots: RefCell::default(), bytes: Cell::new(0), max_bytes }
    }

    pub fn get(&self, key: K) -> Option<Slot<T>> {
        self.slots.borrow_mut().to_back(&key).map(|(slot, _)| slot.clone())
    }

    /// Makes a slot for something that is not there. The caller must [fill](Cache::fill) it.
    pub fn reserve(&self, key: K, bytes: usize) -> Slot<T> {
        let (slots, slot) = (&mut *self.slots.borrow_mut(), Slot::default());
        self.bytes.set(self.bytes.get() + bytes);
        while self.bytes.get() > self.max_bytes
            && let Some((_, (_, freed))) = slots.pop_front()
        {
            self.bytes.set(self.bytes.get() - freed);
        }
        slots.insert(key, (slot.clone(), bytes));
        slot
    }

    /// Hands the outcome to those who wait. After a failure, it returns when that is forgotten.
    pub async fn fill(&self, key: K, slot: Slot<T>, outcome: Result<T, Fault>) {
        let has_failed = outcome.is_err();
        let _ = slot.set(outcome.map(Rc::new));
        if has_failed {
            io::sleep(FAILURE_KEPT).await;
            let slots = &mut *self.slots.borrow_mut();
            if let Some((_, bytes)) = slots.get(&key).filter(|it| Rc::ptr_eq(&it.0, &slot)) {
                self.bytes.set(self.bytes.get() - bytes);
                slots.remove(&key);
            }
        }
    }

    /// Makes it the next to be evicted, so that it does not push out what has been read ahead.
    pub fn demote(&self, key: K) {
        self.slots.borrow_mut().to_front(&key);
    }
}
