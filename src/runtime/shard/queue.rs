//! A bounded queue from any number of threads to one.
//!
//! A sender takes no lock unless the queue is full, and wakes the receiver only if that sleeps.
//! Senders that wait for space get it in their order of arrival.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, fence};
use std::task::Poll;

use crossbeam_queue::ArrayQueue;
use futures_util::task::AtomicWaker;
use tokio::sync::{Mutex, Notify};

pub struct Queue<T> {
    items: ArrayQueue<T>,
    receiver: AtomicWaker,
    is_receiver_waiting: AtomicBool,
    /// Held by the sender whose turn it is to wait for space.
    turn: Mutex<()>,
    /// Set while a sender waits, so that others queue up behind it.
    is_congested: AtomicBool,
    space: Notify,
    has_senders: AtomicBool,
    is_closed: AtomicBool,
}

impl<T> Queue<T> {
    pub fn new(capacity: usize) -> Queue<T> {
        Queue {
            items: ArrayQueue::new(capacity),
            receiver: AtomicWaker::new(),
            is_receiver_waiting: false.into(),
            turn: Mutex::new(()),
            is_congested: false.into(),
            space: Notify::new(),
            has_senders: true.into(),
            is_closed: false.into(),
        }
    }

    /// Returns whether the receiver was still there. If it was not, the item has been dropped.
    pub async fn send(&self, item: T) -> bool {
        let pushed =
            if self.is_congested.load(Relaxed) { Err(item) } else { self.items.push(item) };
        if let Err(item) = pushed {
            Box::pin(self.send_in_turn(item)).await;
        }
        // A push is sequentially consistent, so either these see the flag or its setter sees the
        // item.
        if self.is_closed.load(SeqCst) {
            self.close();
            return false;
        }
        if self.is_receiver_waiting.load(SeqCst) && self.is_receiver_waiting.swap(false, SeqCst) {
            self.receiver.wake();
        }
        true
    }

    async fn send_in_turn(&self, mut item: T) {
        let _turn = self.turn.lock().await;
        loop {
            let space = self.space.notified();
            let Err(refused) = self.items.push(item) else { break };
            self.is_congested.store(true, Relaxed);
            item = refused;
            space.await;
        }
        self.is_congested.store(false, Relaxed);
    }

    /// Waits for items, and moves up to `most` to `into`. Returns false once no more can come.
    pub async fn receive(&self, into: &mut Vec<T>, most: usize) -> bool {
        std::future::poll_fn(|context| {
            let has_senders = self.has_senders.load(SeqCst);
            into.extend(std::iter::from_fn(|| self.items.pop()).take(most));
            if !into.is_empty() || !has_senders {
                self.space.notify_waiters();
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
        self.is_closed.store(true, SeqCst);
        fence(SeqCst);
        while self.items.pop().is_some() {}
        self.space.notify_waiters();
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
    fn a_sender_that_waits_is_not_overtaken_and_fails_when_the_queue_closes() {
        let (queue, mut burst) = (Queue::new(1), Vec::new());
        let [mut first, mut second, mut third] = [1, 2, 3].map(|item| Box::pin(queue.send(item)));
        let poll = |send: &mut _| block_on(poll_once(send));
        assert_eq!([poll(&mut first), poll(&mut second)], [Some(true), None]);
        block_on(queue.receive(&mut burst, 1));
        let polled = [poll(&mut third), poll(&mut second), poll(&mut third)];
        assert_eq!(polled, [None, Some(true), None]);
        queue.close();
        assert_eq!((poll(&mut third), queue.items.len(), burst), (Some(false), 0, vec![1]));
    }
}
