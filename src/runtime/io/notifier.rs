//! Waking a runtime's tasks from other threads.

use std::fs;
use std::io::Write;
use std::sync::atomic::{AtomicBool, Ordering, fence};

use crossbeam_queue::SegQueue;

/// The part of a runtime that other threads touch.
#[derive(Default)]
pub(super) struct Notifier {
    /// Tasks woken from elsewhere. A task is here at most once.
    pub woken: SegQueue<usize>,
    asleep: AtomicBool,
    eventfd: Option<fs::File>,
}

impl Notifier {
    pub fn new(eventfd: fs::File) -> Notifier {
        Notifier { eventfd: Some(eventfd), ..Notifier::default() }
    }

    /// Only the first call after the runtime fell asleep costs a system call.
    pub fn notify(&self, task: usize) {
        self.woken.push(task);
        fence(Ordering::SeqCst);
        if self.asleep.swap(false, Ordering::SeqCst)
            && let Some(mut eventfd) = self.eventfd.as_ref()
        {
            // The only failure is a counter at 2^64.
            let _ = eventfd.write(&1u64.to_ne_bytes());
        }
    }

    /// Announces a sleep, and tells whether it is safe: a later notification will interrupt it.
    pub fn fall_asleep(&self) -> bool {
        self.asleep.store(true, Ordering::SeqCst);
        fence(Ordering::SeqCst);
        self.woken.is_empty()
    }

    pub fn wake_up(&self) {
        self.asleep.store(false, Ordering::Relaxed);
    }
}
