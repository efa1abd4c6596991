//! Reading the time, sleeping and time-outs, for tasks.

use std::pin::Pin;
use std::task::{Context, Poll};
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
    Timer { due: now() + duration, id: None }.await
}

#[cfg(feature = "broker")]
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

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<()> {
        let Timer { due, id } = self.get_mut();
        executor::with(|reactor| reactor.clock.poll_timer(*due, id, context.waker()))
    }
}

impl Drop for Timer {
    fn drop(&mut self) {
        if let Some(id) = self.id {
            executor::try_with(|reactor| reactor.clock.cancel(self.due, id));
        }
    }
}
