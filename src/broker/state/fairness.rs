//! Keeping requests that take a core for long from holding up all others.
//!
//! A core runs its tasks in turn, so 500 requests of 20 ms each would make the next one wait for
//! 10 s. A kind of request that has been seen to take long therefore runs one step at a time, and
//! the core runs its other work after each step. The costly kinds alternate.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::future::poll_fn;
use std::pin::Pin;
use std::rc::Rc;
use std::task::Poll;
use std::time::{Duration, Instant};

use tokio::sync::Mutex;

use crate::runtime::io;
use crate::wire::protocol::Api;

/// A step that takes longer makes its kind of request a costly one.
const COSTLY: Duration = Duration::from_millis(2);
/// Reading and checking a fetch's records can take a few milliseconds, and is the core's job.
const COSTLY_FETCH: Duration = Duration::from_millis(10);
/// Long enough for an append to be received, written and answered.
const LONGEST_PAUSE: Duration = Duration::from_millis(5);

/// An API, and roughly how long the request is. The shortest are those that ask for everything.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Kind(i16, u32);

impl Kind {
    pub fn of(api: Api, body_bytes: usize) -> Kind {
        Kind(api as i16, if body_bytes < 16 { body_bytes as u32 } else { 16 + body_bytes.ilog2() })
    }
}

#[derive(Default)]
pub struct Fairness {
    /// Each costly kind, with the queue of its requests.
    costly: RefCell<HashMap<Kind, Rc<Mutex<()>>, foldhash::fast::FixedState>>,
    turn: Mutex<()>,
    paused_until: Cell<Option<Instant>>,
}

impl Fairness {
    pub async fn run<T>(&self, kind: Kind, mut work: Pin<&mut impl Future<Output = T>>) -> T {
        let is_fetch = [Api::Fetch as i16, Api::ShareFetch as i16].contains(&kind.0);
        let limit = if is_fetch { COSTLY_FETCH } else { COSTLY };
        let mut is_costly = false;
        loop {
            let queue = self.costly.borrow().get(&kind).cloned();
            let turn = match &queue {
                Some(queue) => Some(Box::pin(self.wait_in_queue(queue)).await),
                None => None,
            };
            let began = Instant::now();
            let step = poll_fn(|context| Poll::Ready(work.as_mut().poll(context))).await;
            let took = began.elapsed();
            if took > limit {
                is_costly = true;
                self.costly.borrow_mut().entry(kind).or_default();
                self.paused_until.set(Some(began + took + LONGEST_PAUSE.min(took / 2)));
            }
            drop(turn);
            if let Poll::Ready(outcome) = step {
                if !is_costly && queue.is_some() {
                    self.costly.borrow_mut().remove(&kind);
                }
                return outcome;
            }
            // Waits once, without a wake-up of its own: the work wakes this task.
            let mut polls = [Poll::Pending].into_iter();
            poll_fn(|_| polls.next().unwrap_or(Poll::Ready(()))).await;
        }
    }

    async fn wait_in_queue<'a>(&'a self, queue: &'a Mutex<()>) -> impl Sized + 'a {
        let turn = (queue.lock().await, self.turn.lock().await);
        if let Some(until) = self.paused_until.take().filter(|until| *until > Instant::now()) {
            io::sleep_until(until).await;
        }
        turn
    }
}
