//! One runtime's clock and timers. The time is read once in each turn of the event loop.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::task::Waker;
use std::time::{Duration, Instant};

use crate::base::types::Timestamp;

pub(super) struct Clock {
    time: Cell<(Instant, Timestamp)>,
    timers: RefCell<BTreeMap<(Instant, u64), Waker>>,
    next_timer: Cell<u64>,
}

impl Clock {
    pub fn new(time: (Instant, Timestamp)) -> Clock {
        Clock { time: Cell::new(time), timers: RefCell::default(), next_timer: Cell::new(0) }
    }

    pub fn now(&self) -> Instant {
        self.time.get().0
    }

    pub fn wall_time(&self) -> Timestamp {
        self.time.get().1
    }

    /// Registers a timer, or gives it another waker. It gets an `id` the first time.
    pub fn set_timer(&self, due: Instant, id: &mut Option<u64>, waker: Waker) {
        let id = *id.get_or_insert_with(|| self.next_timer.replace(self.next_timer.get() + 1));
        self.timers.borrow_mut().insert((due, id), waker);
    }

    pub fn cancel(&self, due: Instant, id: u64) -> Option<Waker> {
        self.timers.borrow_mut().remove(&(due, id))
    }

    pub fn until_next_timer(&self) -> Option<Duration> {
        self.timers.borrow().keys().next().map(|(due, _)| due.saturating_duration_since(self.now()))
    }

    pub fn advance(&self, time: (Instant, Timestamp)) {
        self.time.set(time);
        let mut timers = self.timers.borrow_mut();
        while let Some(timer) = timers.first_entry().filter(|timer| timer.key().0 <= time.0) {
            timer.remove().wake();
        }
    }
}
