//! Stopping on a signal: the first starts a graceful stop, and a later one ends the process.

use std::io;
use std::time::{Duration, Instant};

use signal_hook::iterator::Signals;

/// One request can arrive twice: `timeout` signals its child, and then the child's whole group.
const DUPLICATE_WINDOW: Duration = Duration::from_millis(200);

/// Calls `stop` at the first of `signals`. Another one, unless it is a duplicate, ends the process.
pub fn on_stop(signals: &[i32], stop: impl FnOnce() + Send + 'static) -> io::Result<()> {
    let mut signals = Signals::new(signals)?;
    let watch = move || {
        let mut signals = signals.forever();
        signals.next();
        let asked = Instant::now();
        stop();
        if let Some(signal) = signals.find(|_| asked.elapsed() > DUPLICATE_WINDOW) {
            std::process::exit(128 + signal);
        }
    };
    std::thread::Builder::new().name("corelog-signals".into()).spawn(watch).map(drop)
}
