//! The readiness that the driver has reported for each socket.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::rc::Rc;

use super::Signal;

#[derive(Default)]
pub(super) struct Readiness {
    /// As in poll(2).
    pub flags: Cell<i16>,
    pub changed: Signal,
}

/// The readiness of every socket of one runtime.
#[derive(Default)]
pub(super) struct Sockets {
    watched: RefCell<HashMap<u64, Rc<Readiness>, foldhash::fast::FixedState>>,
    next: Cell<u64>,
}

impl Sockets {
    pub fn add(&self) -> (u64, Rc<Readiness>) {
        let (id, readiness) = (self.next.replace(self.next.get() + 1), Rc::<Readiness>::default());
        self.watched.borrow_mut().insert(id, readiness.clone());
        (id, readiness)
    }

    pub fn remove(&self, watch: u64) {
        self.watched.borrow_mut().remove(&watch);
    }

    pub fn on_ready(&self, watch: u64, flags: i16) {
        if let Some(readiness) = self.watched.borrow().get(&watch) {
            readiness.flags.set(readiness.flags.get() | flags);
            readiness.changed.notify();
        }
    }
}
