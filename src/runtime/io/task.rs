//! Waking tasks, from their own thread or from any other.

use std::cell::RefCell;
use std::fs;
use std::io::Write;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering, fence};
use std::task::{Poll, Wake, Waker};

use crossbeam_queue::SegQueue;

/// The part of a runtime that other threads touch.
#[derive(Default)]
pub(super) struct Doorbell {
    /// Tasks woken from elsewhere. A task is here at most once.
    pub woken: SegQueue<usize>,
    asleep: AtomicBool,
    eventfd: Option<fs::File>,
}

impl Doorbell {
    pub fn new(eventfd: fs::File) -> Doorbell {
        Doorbell { eventfd: Some(eventfd), ..Doorbell::default() }
    }

    /// Only the first ring after the runtime fell asleep costs a system call.
    fn ring(&self, task: usize) {
        self.woken.push(task);
        fence(Ordering::SeqCst);
        if self.asleep.swap(false, Ordering::SeqCst)
            && let Some(mut eventfd) = self.eventfd.as_ref()
        {
            // The only failure is a counter at 2^64.
            let _ = eventfd.write(&1u64.to_ne_bytes());
        }
    }

    /// Announces a sleep, and tells whether it is safe: a later ring will interrupt it.
    pub fn fall_asleep(&self) -> bool {
        self.asleep.store(true, Ordering::SeqCst);
        fence(Ordering::SeqCst);
        self.woken.is_empty()
    }

    pub fn wake_up(&self) {
        self.asleep.store(false, Ordering::Relaxed);
    }
}

pub(super) struct TaskWaker {
    pub task: usize,
    pub queued: AtomicBool,
    pub doorbell: Arc<Doorbell>,
}

impl Wake for TaskWaker {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        if !self.queued.swap(true, Ordering::AcqRel)
            && !super::runtime::wake_locally(&self.doorbell, self.task)
        {
            self.doorbell.ring(self.task);
        }
    }
}

/// Lets tasks of one thread wait for a condition on state that they share.
#[derive(Default)]
pub struct Signal {
    waiting: RefCell<Vec<Waker>>,
}

impl Signal {
    /// Makes every waiting task check its condition again.
    pub fn notify(&self) {
        self.waiting.borrow_mut().drain(..).for_each(Waker::wake);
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
