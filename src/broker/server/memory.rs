//! What one core's connections may hold, and who waits or is turned away when that is used up.
//!
//! Responses wait for room before they are built, because their clients are still there to ask.
//! Requests cannot wait once they are in memory, so past their bounds the connection is closed.
//! Each pool admits while it is below its limit, so anything passes when it is alone.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::rc::Rc;
use std::sync::Arc;

use tokio::sync::oneshot;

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
            buffers: Arc::default(),
            most_buffers: transit / 3 / SHARED_BUFFER,
        }
    }

    /// Leave to make a shared buffer, which lasts until its last clone is dropped.
    pub fn lease_buffer(&self) -> Option<Lease> {
        let has_room = Arc::strong_count(&self.buffers) <= self.most_buffers;
        has_room.then(|| Arc::new(self.buffers.clone()))
    }
}

pub type Lease = Arc<Arc<()>>;

pub struct Pool {
    share: usize,
    /// A pool whose bytes come out of this one's share, up to two thirds of it.
    borrower: Option<Rc<Pool>>,
    used: Cell<usize>,
    /// At most one for each connection.
    line: RefCell<VecDeque<(usize, oneshot::Sender<Held>)>>,
    serves_newest: Cell<bool>,
}

impl Pool {
    fn new(share: usize, borrower: Option<Rc<Pool>>) -> Rc<Pool> {
        let (used, line, serves_newest) = Default::default();
        Rc::new(Pool { share, borrower, used, line, serves_newest })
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
        !self.line.borrow().is_empty()
    }

    /// Whether bytes that could not wait have taken it well past its limit.
    pub fn is_overdrawn(&self) -> bool {
        self.used() >= self.share * 3 / 2
    }

    /// Counts bytes that exist already, whether or not there is room.
    pub fn hold(self: &Rc<Self>, bytes: usize) -> Held {
        self.used.set(self.used() + bytes);
        Held { pool: self.clone(), bytes }
    }

    pub fn try_reserve(self: &Rc<Self>, bytes: usize) -> Option<Held> {
        (!self.is_full()).then(|| self.hold(bytes))
    }

    pub async fn reserve(self: &Rc<Self>, bytes: usize) -> Held {
        if let Some(held) = self.try_reserve(bytes) {
            return held;
        }
        let (grant, granted) = oneshot::channel();
        self.line.borrow_mut().push_back((bytes, grant));
        granted.await.expect("the line is only left with a grant")
    }

    /// The oldest and the newest take turns. So nobody starves, and a client that keeps asking is
    /// not stuck behind a crowd that must each be found out as not reading.
    fn serve_line(self: &Rc<Self>) {
        while self.used() < self.limit() {
            let next = match self.serves_newest.get() {
                true => self.line.borrow_mut().pop_back(),
                false => self.line.borrow_mut().pop_front(),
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
pub struct Held {
    pool: Rc<Pool>,
    bytes: usize,
}

impl Held {
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn resize(&mut self, bytes: usize) {
        self.pool.used.set(self.pool.used() - self.bytes + bytes);
        if std::mem::replace(&mut self.bytes, bytes) > bytes {
            self.pool.serve_line();
        }
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        self.resize(0);
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[test]
    fn the_oldest_and_the_newest_in_line_take_turns() {
        let pool = Pool::new(10, None);
        let mut held = pool.hold(10);
        let mut line: Vec<_> = (0..4).map(|n| Box::pin(pool.reserve(10 + n))).collect();
        assert!(line.iter_mut().all(|it| it.now_or_never().is_none()));

        let mut order = Vec::new();
        while !line.is_empty() {
            drop(held);
            let ready = |(place, it): (_, &mut _)| Some((place, FutureExt::now_or_never(it)?));
            let (place, next): (usize, Held) = line.iter_mut().enumerate().find_map(ready).unwrap();
            drop(line.remove(place));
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
