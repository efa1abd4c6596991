//! openraft's tasks, timers and random numbers, on this thread's event loop. It therefore runs in
//! the simulation as it does on a real machine.

use std::ops::{Add, AddAssign, Sub, SubAssign};
use std::time::{Duration, Instant};

use futures_lite::future::{Or, or};
use futures_util::future::{FutureExt, LocalBoxFuture, Map};
use openraft::async_runtime::TokioOneShotSender;
use rand::SeedableRng;
use tokio::sync::oneshot;

use crate::runtime::io;

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Runtime;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Moment(Instant);

#[derive(Debug, thiserror::Error)]
#[error("the time is up")]
pub struct Elapsed;

type Sleep = LocalBoxFuture<'static, ()>;
type Timeout<R, F> =
    Or<Map<F, fn(R) -> Result<R, Elapsed>>, Map<Sleep, fn(()) -> Result<R, Elapsed>>>;

impl openraft::AsyncRuntime for Runtime {
    type JoinError = oneshot::error::RecvError;
    type JoinHandle<T: 'static> = oneshot::Receiver<T>;
    type Sleep = Sleep;
    type Instant = Moment;
    type TimeoutError = Elapsed;
    type Timeout<R, T: Future<Output = R>> = Timeout<R, T>;
    type ThreadLocalRng = rand::rngs::StdRng;
    type OneshotSender<T> = TokioOneShotSender<T>;
    type OneshotReceiverError = oneshot::error::RecvError;
    type OneshotReceiver<T> = oneshot::Receiver<T>;

    fn spawn<T: Future<Output: 'static> + 'static>(future: T) -> Self::JoinHandle<T::Output> {
        let (done, outcome) = oneshot::channel();
        io::spawn(async move { drop(done.send(future.await)) });
        outcome
    }

    fn sleep(duration: Duration) -> Self::Sleep {
        Box::pin(io::sleep(duration))
    }

    fn sleep_until(deadline: Moment) -> Self::Sleep {
        Box::pin(io::sleep_until(deadline.0))
    }

    fn timeout<R, F: Future<Output = R>>(duration: Duration, future: F) -> Timeout<R, F> {
        Self::timeout_at(Moment(io::now() + duration), future)
    }

    fn timeout_at<R, F: Future<Output = R>>(deadline: Moment, future: F) -> Timeout<R, F> {
        let elapsed: fn(()) -> _ = |()| Err(Elapsed);
        or(future.map(Ok as fn(R) -> _), Self::sleep_until(deadline).map(elapsed))
    }

    /// A panic ends the whole thread.
    fn is_panic(_: &Self::JoinError) -> bool {
        false
    }

    fn thread_rng() -> Self::ThreadLocalRng {
        SeedableRng::seed_from_u64(io::random())
    }

    fn oneshot<T>() -> (TokioOneShotSender<T>, oneshot::Receiver<T>) {
        let (sender, receiver) = oneshot::channel();
        (TokioOneShotSender(sender), receiver)
    }
}

impl openraft::Instant for Moment {
    fn now() -> Moment {
        Moment(io::now())
    }
}

impl Add<Duration> for Moment {
    type Output = Moment;

    fn add(self, duration: Duration) -> Moment {
        Moment(self.0 + duration)
    }
}

impl AddAssign<Duration> for Moment {
    fn add_assign(&mut self, duration: Duration) {
        self.0 += duration;
    }
}

impl Sub<Duration> for Moment {
    type Output = Moment;

    fn sub(self, duration: Duration) -> Moment {
        Moment(self.0 - duration)
    }
}

impl SubAssign<Duration> for Moment {
    fn sub_assign(&mut self, duration: Duration) {
        self.0 -= duration;
    }
}

impl Sub for Moment {
    type Output = Duration;

    fn sub(self, earlier: Moment) -> Duration {
        self.0 - earlier.0
    }
}
