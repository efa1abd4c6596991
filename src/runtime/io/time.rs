//! Reading the time, sleeping and time-outs, for tasks.

use std::pin::Pin;
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};

use super::executor;
use crate::base::types::Timestamp;

pub fn now() -> Instant {
    executor::with(|reactor| reactor.clock.now())
}

pub fn wall_time() -> Timestamp {
    executor::with(|reactor| reactor.clock.wall_time())
}

pub async fn sleep(duration: Duration) {
    Timer::at(now() + duration).await
}

#[cfg(feature = "broker")]
pub async fn sleep_until(due: Instant) {
    Timer::at(due).await
}

/// The future's value, or `None` if `deadline` comes first.
pub async fn timeout_at<T>(deadline: Instant, future: impl Future<Output = T>) -> Option<T> {
    let expiry = async {
        Timer::at(deadline).await;
        None
    };
    futures_lite::future::or(async { Some(future.await) }, expiry).await
}

/// Ends at a given time. One that is kept from wait to wait is registered only once.
pub struct Timer {
    due: Instant,
    id: Option<u64>,
    waker: Option<Waker>,
}

impl Timer {
    pub fn at(due: Instant) -> Timer {
        Timer { due, id: None, waker: None }
    }

    #[cfg(feature = "broker")]
    pub fn due(&self) -> Instant {
        self.due
    }
}

impl Future for Timer {
    type Output = ();

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<()> {
        let Timer { due, id, waker } = self.get_mut();
        if *due <= now() {
            return Poll::Ready(());
        }
        if !waker.as_ref().is_some_and(|waker| waker.will_wake(context.waker())) {
            let waker = waker.insert(context.waker().clone()).clone();
            executor::with(|reactor| reactor.clock.set_timer(*due, id, waker));
        }
        Poll::Pending
    }
}

impl Drop for Timer {
    fn drop(&mut self) {
        if let Some(id) = self.id {
            executor::try_with(|reactor| reactor.clock.cancel(self.due, id));
        }
    }
}
