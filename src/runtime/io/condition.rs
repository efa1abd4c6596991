//! A condition variable for the tasks of one thread.

use std::cell::RefCell;
use std::task::{Poll, Waker};

/// Lets tasks of one thread wait for a condition on state that they share.
#[derive(Default)]
pub struct Signal {
    waiting: RefCell<Vec<Waker>>,
}

/// Most lists are empty most of the time, and draining one is not free.
#[inline]
pub(super) fn wake_all(wakers: &RefCell<Vec<Waker>>) {
    if !wakers.borrow().is_empty() {
        wakers.borrow_mut().drain(..).for_each(Waker::wake);
    }
}

impl Signal {
    /// Makes every waiting task check its condition again.
    pub fn notify(&self) {
        wake_all(&self.waiting);
    }

    pub async fn until(&self, mut condition: impl FnMut() -> bool) {
        std::future::poll_fn(|context| {
            if condition() {
                return Poll::Ready(());
            }
            let mut waiting = self.waiting.borrow_mut();
            if !waiting.iter().any(|waker| waker.will_wake(context.waker())) {
                waiting.push(context.waker().clone());
            }
            Poll::Pending
        })
        .await
    }
}
