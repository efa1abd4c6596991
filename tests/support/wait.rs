//! Waiting for a condition.

use std::thread;
use std::time::{Duration, Instant};

/// How long anything may take before its test fails. Generous, because machines are shared.
pub const TIMEOUT: Duration = Duration::from_secs(30);

/// Polls until `attempt` gives a value. `what` completes "gave up waiting for ...".
#[track_caller]
pub fn wait_for<T>(what: &str, mut attempt: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + TIMEOUT;
    loop {
        if let Some(value) = attempt() {
            return value;
        }
        assert!(Instant::now() < deadline, "gave up waiting for {what}");
        thread::sleep(Duration::from_millis(2));
    }
}

/// Polls until `condition` holds.
#[track_caller]
pub fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    wait_for(what, || condition().then_some(()));
}
