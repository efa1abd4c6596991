//! A bounded queue from any number of threads to one.
//!
//! A sender takes no lock unless the queue is full, and wakes the receiver only if that sleeps.
//! Senders that wait for space get it in their order of arrival. The receiver spins if it meets
//! a slot that a sender is still filling, which takes a few instructions.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicUsize, fence};
use std::task::Poll;

use crossbeam_queue::ArrayQueue;
use crossbeam_utils::CachePadded;
use futures_util::task::AtomicWaker;
use tokio::sync::Semaphore;

/// The receiver hands free slots back this many at a time, since each time costs the senders a
/// cache miss. The queue has as many extra slots.
const SLOTS_AT_A_TIME: usize = if cfg!(test) { 2 } else { 256 };

pub struct Queue<T> {
    items: ArrayQueue<T>,
    receiver: AtomicWaker,
    is_receiver_waiting: AtomicBool,
    /// A permit for each free slot that has been handed back.
    space: CachePadded<Semaphore>,
    freed: CachePadded<AtomicUsize>,
    has_senders: AtomicBool,
    is_closed: AtomicBool,
}

impl<T> Queue<T> {
    pub fn new(capacity: usize) -> Queue<T> {
        let slots = capacity + SLOTS_AT_A_TIME - 1;
        let (items, space) = (ArrayQueue::new(slots), Semaphore::new(slots).into());
        let (receiver, is_receiver_waiting, freed, is_closed) = Default::default();
        let has_senders = true.into();
        Queue { items, receiver, is_receiver_waiting, space, freed, has_senders, is_closed }
    }

    /// Returns whether the receiver was still there. If it was not, the item has been dropped.
    pub async fn send(&self, item: T) -> bool {
        let slot = match self.space.try_acquire() {
            Ok(slot) => Ok(slot),
            Err(_) => self.space.acquire().await,
        };
        let Ok(slot) = slot else { return false };
        slot.forget();
        assert!(self.items.push(item).is_ok(), "a permit stands for a free slot");
        // A push is sequentially consistent: either these see a flag, or its setter sees the item.
        if self.is_closed.load(SeqCst) {
            self.close();
            return false;
        }
        if self.is_receiver_waiting.load(SeqCst) && self.is_receiver_waiting.swap(false, SeqCst) {
            self.receiver.wake();
        }
        true
    }

    /// Waits for items, and moves up to `most` to the empty `into`. Returns false once no more can
    /// come.
    pub async fn receive(&self, into: &mut Vec<T>, most: usize) -> bool {
        std::future::poll_fn(|context| {
            let has_senders = self.has_senders.load(SeqCst);
            into.extend(std::iter::from_fn(|| self.items.pop()).take(most));
            if !into.is_empty() || !has_senders {
                if self.freed.fetch_add(into.len(), Relaxed) + into.len() >= SLOTS_AT_A_TIME {
                    self.space.add_permits(self.freed.swap(0, Relaxed));
                }
                return Poll::Ready(!into.is_empty());
            }
            self.receiver.register(context.waker());
            self.is_receiver_waiting.store(true, SeqCst);
            fence(SeqCst);
            if !self.items.is_empty() || !self.has_senders.load(SeqCst) {
                context.waker().wake_by_ref();
            }
            Poll::Pending
        })
        .await
    }

    #[cfg(feature = "broker")]
    pub fn len(&self) -> usize {
        self.items.len()
    }

    pub fn end_sending(&self) {
        self.has_senders.store(false, SeqCst);
        self.receiver.wake();
    }

    /// Drops all items, and those that are sent later.
    pub fn close(&self) {
        self.space.close();
        self.is_closed.store(true, SeqCst);
        fence(SeqCst);
        while self.items.pop().is_some() {}
    }
}

#[cfg(test)]
mod tests {
    use futures_lite::future::{block_on, poll_once};

    use super::*;

    #[test]
    fn items_of_many_senders_all_arrive_in_order_through_a_short_queue() {
        let (queue, mut received) = (&Queue::new(2), [const { Vec::new() }; 4]);
        std::thread::scope(|scope| {
            for sender in 0..4 {
                scope.spawn(move || (0..2000).all(|item| block_on(queue.send((sender, item)))));
            }
            let mut burst = Vec::new();
            while received.iter().any(|it| it.len() < 2000)
                && block_on(queue.receive(&mut burst, 3))
            {
                burst.drain(..).for_each(|(sender, item): (usize, _)| received[sender].push(item));
            }
        });
        assert_eq!(received, [(); 4].map(|()| Vec::from_iter(0..2000)));
    }

    #[test]
    fn a_sender_that_waits_keeps_its_slot_and_holds_up_no_other() {
        let (queue, mut burst) = (Queue::new(1), Vec::new());
        let mut sends = [0, 1, 2, 3, 4].map(|item| Box::pin(queue.send(item)));
        let mut poll = |index: usize| block_on(poll_once(&mut sends[index]));
        assert_eq!([0, 1, 2].map(&mut poll), [Some(true), Some(true), None]);
        block_on(queue.receive(&mut burst, 2));
        assert_eq!([3, 4, 2].map(&mut poll), [Some(true), None, Some(true)]);
        queue.close();
        assert_eq!((poll(4), queue.items.len(), burst), (Some(false), 0, vec![0, 1]));
    }
}
