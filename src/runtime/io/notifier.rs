//! Waking a runtime's tasks from other threads.

use std::fs;
use std::io::{self, Write};
use std::os::fd::{AsRawFd, RawFd};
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
    pub fn new() -> io::Result<Notifier> {
        Ok(Notifier { eventfd: Some(super::system::eventfd()?.into()), ..Notifier::default() })
    }

    /// What a driver watches while it sleeps.
    pub fn eventfd(&self) -> RawFd {
        self.eventfd.as_ref().expect("a real runtime has one").as_raw_fd()
    }

    pub fn notify(&self, task: usize) {
        self.woken.push(task);
        self.interrupt();
    }

    /// Ends the runtime's sleep. Only the first call after it fell asleep costs a system call.
    pub fn interrupt(&self) {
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
