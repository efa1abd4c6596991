//! The clock and timers. The time is read once in each turn of the event loop.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::pin::Pin;
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};

use super::runtime;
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

    pub fn until_next_timer(&self) -> Option<Duration> {
        let timers = self.timers.borrow();
        timers
            .first_key_value()
            .map(|((due, _), _)| due.saturating_duration_since(self.time.get().0))
    }

    pub fn advance(&self, time: (Instant, Timestamp)) {
        self.time.set(time);
        let mut timers = self.timers.borrow_mut();
        while let Some(timer) = timers.first_entry().filter(|timer| timer.key().0 <= time.0) {
            timer.remove().wake();
        }
    }
}

pub fn now() -> Instant {
    runtime::with(|reactor| reactor.clock.time.get().0)
}

pub fn wall_time() -> Timestamp {
    runtime::with(|reactor| reactor.clock.time.get().1)
}

pub async fn sleep(duration: Duration) {
    Timer { due: now() + duration, id: None }.await
}

pub async fn sleep_until(due: Instant) {
    Timer { due, id: None }.await
}

/// The future's value, or `None` if `deadline` comes first.
pub async fn timeout_at<T>(deadline: Instant, future: impl Future<Output = T>) -> Option<T> {
    let expiry = async {
        Timer { due: deadline, id: None }.await;
        None
    };
    futures_lite::future::or(async { Some(future.await) }, expiry).await
}

struct Timer {
    due: Instant,
    id: Option<u64>,
}

impl Future for Timer {
    type Output = ();

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<()> {
        runtime::with(|reactor| {
            let clock = &reactor.clock;
            if self.due <= clock.time.get().0 {
                return Poll::Ready(());
            }
            let id = *self
                .id
                .get_or_insert_with(|| clock.next_timer.replace(clock.next_timer.get() + 1));
            clock.timers.borrow_mut().insert((self.due, id), context.waker().clone());
            Poll::Pending
        })
    }
}

impl Drop for Timer {
    fn drop(&mut self) {
        if let Some(id) = self.id {
            runtime::try_with(|reactor| reactor.clock.timers.borrow_mut().remove(&(self.due, id)));
        }
    }
}
