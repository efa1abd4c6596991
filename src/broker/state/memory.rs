//! The memory budgets of one core's connections.
//!
//! A response waits for memory before it is built. A request is in memory already, so if it exceeds
//! its budget, the connection is closed. A pool grants any size while it is below its limit, so a
//! single large item always passes.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::rc::Rc;
use std::sync::Arc;

use tokio::sync::{Semaphore, oneshot};

/// Requests up to this size share a buffer of this size.
pub const SHARED_BUFFER: usize = 64 << 10;
/// A request or a response this small is part of what any connection costs, and never waits.
pub const ALLOWANCE: usize = 4 << 10;

pub struct Memory {
    /// Responses that are being read or sent.
    pub responses: Rc<Pool>,
    /// Requests that arrive slowly. They take their bytes from the responses' share.
    pub arriving: Rc<Pool>,
    /// Requests other than Produce, until they are answered.
    pub waiting: Rc<Pool>,
    /// Batches that have grown by being stored with another codec, until they are acknowledged.
    pub grown: Arc<Semaphore>,
    pub most_grown: usize,
    /// Has one more owner for each shared buffer that is alive, on whichever core.
    buffers: Arc<()>,
    most_buffers: usize,
}

impl Memory {
    /// `transit` is the core's share for responses.
    pub fn new(transit: usize) -> Memory {
        let arriving = Pool::new(transit, None);
        Memory {
            responses: Pool::new(transit, Some(arriving.clone())),
            arriving,
            waiting: Pool::new(transit * 2 / 3, None),
            grown: Semaphore::new(transit / 2).into(),
            most_grown: transit / 2,
            buffers: Arc::default(),
            most_buffers: transit / 3 / SHARED_BUFFER,
        }
    }

    /// A permit for one shared buffer. It counts until its last clone is dropped.
    pub fn lease_buffer(&self) -> Option<Lease> {
        let is_allowed = Arc::strong_count(&self.buffers) <= self.most_buffers;
        is_allowed.then(|| Arc::new(self.buffers.clone()))
    }
}

pub type Lease = Arc<Arc<()>>;

pub struct Pool {
    share: usize,
    /// A pool whose bytes come out of this one's share, up to two thirds of it.
    borrower: Option<Rc<Pool>>,
    used: Cell<usize>,
    /// At most one for each connection.
    waiters: RefCell<VecDeque<(usize, oneshot::Sender<Reservation>)>>,
    serves_newest: Cell<bool>,
}

impl Pool {
    fn new(share: usize, borrower: Option<Rc<Pool>>) -> Rc<Pool> {
        let (used, waiters, serves_newest) = Default::default();
        Rc::new(Pool { share, borrower, used, waiters, serves_newest })
    }

    pub fn limit(&self) -> usize {
        let lent = self.borrower.as_ref().map_or(0, |pool| pool.used.get());
        self.share.saturating_sub(lent).max(self.share / 3)
    }

    pub fn used(&self) -> usize {
        self.used.get()
    }

    pub fn is_full(&self) -> bool {
        self.used() >= self.limit() || self.is_awaited()
    }

    pub fn is_awaited(&self) -> bool {
        !self.waiters.borrow().is_empty()
    }

    /// Whether bytes that could not wait have taken it well past its limit.
    pub fn is_overdrawn(&self) -> bool {
        self.used() >= self.share * 3 / 2
    }

    /// Counts bytes that exist already, even beyond the limit.
    pub fn hold(self: &Rc<Self>, bytes: usize) -> Reservation {
        self.used.set(self.used() + bytes);
        Reservation { pool: self.clone(), bytes }
    }

    pub fn try_reserve(self: &Rc<Self>, bytes: usize) -> Option<Reservation> {
        (!self.is_full()).then(|| self.hold(bytes))
    }

    pub async fn reserve(self: &Rc<Self>, bytes: usize) -> Reservation {
        if let Some(held) = self.try_reserve(bytes) {
            return held;
        }
        let (grant, granted) = oneshot::channel();
        self.waiters.borrow_mut().push_back((bytes, grant));
        granted.await.expect("a waiter leaves the queue only with a grant")
    }

    /// Serves the oldest and the newest waiter alternately. So none starves, and an active client
    /// does not wait until many stalled ones have each timed out.
    fn serve_waiters(self: &Rc<Self>) {
        while self.used() < self.limit() {
            let next = match self.serves_newest.get() {
                true => self.waiters.borrow_mut().pop_back(),
                false => self.waiters.borrow_mut().pop_front(),
            };
            let Some((bytes, grant)) = next else { return };
            if !grant.is_closed() {
                self.serves_newest.set(!self.serves_newest.get());
                drop(grant.send(self.hold(bytes)));
            }
        }
    }
}

/// Bytes of a pool, given back when dropped.
pub struct Reservation {
    pool: Rc<Pool>,
    bytes: usize,
}

impl Reservation {
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn resize(&mut self, bytes: usize) {
        self.pool.used.set(self.pool.used() - self.bytes + bytes);
        if std::mem::replace(&mut self.bytes, bytes) > bytes {
            self.pool.serve_waiters();
        }
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.resize(0);
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[test]
    fn the_oldest_and_the_newest_waiter_are_served_alternately() {
        let pool = Pool::new(10, None);
        let mut held = pool.hold(10);
        let mut waiters: Vec<_> = (0..4).map(|n| Box::pin(pool.reserve(10 + n))).collect();
        assert!(waiters.iter_mut().all(|it| it.now_or_never().is_none()));

        let mut order = Vec::new();
        while !waiters.is_empty() {
            drop(held);
            let ready = |(place, it): (_, &mut _)| Some((place, FutureExt::now_or_never(it)?));
            let (place, next): (usize, Reservation) =
                waiters.iter_mut().enumerate().find_map(ready).unwrap();
            drop(waiters.remove(place));
            order.push(next.bytes() - 10);
            held = next;
        }

        assert_eq!(order, [0, 3, 1, 2]);
    }

    #[test]
    fn slow_requests_leave_a_third_for_responses() {
        let memory = Memory::new(90);
        let mut slow = memory.arriving.hold(20);
        assert_eq!(memory.responses.limit(), 70);
        slow.resize(500);
        assert_eq!(memory.responses.limit(), 30);
    }
}
