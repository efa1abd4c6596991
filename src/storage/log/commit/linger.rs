//! Waiting a moment before a commit, for the writers that the last one has answered.
//!
//! Writers that send their next append as soon as they are answered fall into two groups, each of
//! which waits during the other's commit. One commit for both takes half the writes, and each
//! writer waits less. So after a short commit the core polls until as many appends have come as it
//! has answered. Each time that they do not come, it tries less often, so other loads seldom wait.

use std::cell::Cell;
use std::time::Duration;

use crate::runtime::io;

/// The wait is no longer than this, or than the last commit took.
const LONGEST: Duration = Duration::from_micros(150);
/// After a longer frame, the bytes cost more than the write does.
const SHORT_FRAME: usize = 64 << 10;
const MOST_SKIPPED: u32 = 1024;

#[derive(Default)]
pub struct Linger {
    /// The appends that are in no frame yet, and those in the last one.
    waiting: Cell<usize>,
    committing: Cell<usize>,
    to_skip: Cell<u32>,
    penalty: Cell<u32>,
}

impl Linger {
    pub fn on_append(&self) {
        self.waiting.set(self.waiting.get() + 1);
    }

    pub(super) fn on_frame(&self) {
        self.committing.set(self.waiting.take());
    }

    /// Follows the commit of a frame of `bytes`.
    pub(super) async fn wait(&self, bytes: usize, took: Duration) {
        let expected = self.committing.get() + self.waiting.get();
        if self.committing.get() == 0 || expected == 1 || bytes > SHORT_FRAME {
            return;
        }
        if self.to_skip.replace(self.to_skip.get().saturating_sub(1)) > 0 {
            return;
        }
        let deadline = io::now() + took.min(LONGEST);
        while self.waiting.get() < expected {
            if io::now() >= deadline {
                self.penalty.set((4 * self.penalty.get()).clamp(1, MOST_SKIPPED));
                return self.to_skip.set(self.penalty.get());
            }
            io::yield_now().await;
        }
        self.penalty.set(self.penalty.get() / 2);
    }
}

#[cfg(test)]
mod tests {
    use futures_lite::future::zip;

    use super::*;
    use crate::runtime::io::simulated::Machine;

    /// Of 1,000 commits of four appends, those after which it waits, if `back` writers return.
    fn waits(back: usize) -> usize {
        let scenario = async move {
            let (linger, mut waits) = (Linger::default(), 0);
            (0..4).for_each(|_| linger.on_append());
            for _ in 0..1000 {
                linger.on_frame();
                let wait = async {
                    let began = io::now();
                    linger.wait(4096, LONGEST).await;
                    io::now() > began
                };
                let answered = async { (0..back).for_each(|_| linger.on_append()) };
                waits += usize::from(zip(wait, answered).await.0);
                (back..4).for_each(|_| linger.on_append());
            }
            waits
        };
        Machine::new(1).run(scenario).unwrap()
    }

    #[test]
    fn it_goes_on_waiting_only_for_writers_that_come_back() {
        assert_eq!([waits(4), waits(3)], [1000, 6]);
    }
}
