//! The writes of one upload, which run side by side.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::Duration;

use crate::broker::tier::store::{Cause, Fault, Reply};
use crate::runtime::io::{self, Signal};

const ATTEMPTS: u32 = 3;
const BACKOFF: Duration = Duration::from_millis(100);

#[derive(Default)]
pub struct Puts {
    running: Cell<usize>,
    failure: RefCell<Option<Fault>>,
    ended: Signal,
}

impl Puts {
    pub fn start(self: &Rc<Self>, put: impl Future<Output = Result<(), Fault>> + 'static) {
        self.running.set(self.running.get() + 1);
        let this = self.clone();
        io::spawn(async move {
            if let Err(fault) = put.await {
                this.failure.replace(Some(fault));
            }
            this.running.set(this.running.get() - 1);
            this.ended.notify();
        });
    }

    /// Fails if any write has.
    pub fn check(&self) -> Result<(), Fault> {
        self.failure.borrow().clone().map_or(Ok(()), Err)
    }

    pub async fn finish(&self) -> Result<(), Fault> {
        self.ended.until(|| self.running.get() == 0).await;
        self.check()
    }
}

/// One failed write makes a whole upload worthless, so each has several attempts.
pub async fn retried(put: impl Fn() -> Reply<()>) -> Result<(), Fault> {
    for attempt in 1..ATTEMPTS {
        match put().await {
            Err(fault) if fault.cause == Cause::Unavailable => io::sleep(BACKOFF * attempt).await,
            outcome => return outcome,
        }
    }
    put().await
}
