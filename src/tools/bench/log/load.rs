//! A load thread's loop: keep operations in flight, and time them.
//!
//! One reading of the clock both ends an operation and starts the next.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::{Context, Poll, Wake, Waker};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use anyhow::Result;

use crate::base::metrics::Counter;
use crate::runtime::io::system;
use crate::tools::bench::{Latency, Pacer};

/// An idle thread looks this often at whether the run has ended.
const MAX_SLEEP: Duration = Duration::from_millis(20);

/// A finished operation.
pub struct Done {
    pub sent: Instant,
    pub payload_bytes: usize,
}

/// A kind of operation.
pub trait Source {
    /// Starts one, whose latency counts from `sent`.
    fn start(&mut self, sent: Instant) -> Result<()>;

    /// Takes a finished one. With none in flight it is pending.
    fn poll(&mut self, context: &mut Context<'_>) -> Poll<Result<Done>>;
}

/// Where the run is, for all load threads to see.
#[derive(Default)]
pub struct Phase {
    pub measuring: AtomicBool,
    pub stopped: AtomicBool,
}

/// What one thread has finished so far, on cache lines of its own.
#[derive(Default)]
#[repr(align(128))]
pub struct Finished {
    pub operations: Counter,
    pub payload_bytes: Counter,
}

pub struct Load<'a> {
    pub depth: usize,
    pub pacer: Option<Pacer>,
    pub phase: &'a Phase,
    pub finished: &'a Finished,
}

impl Load<'_> {
    /// Runs until the stop. Returns the latencies and this thread's CPU time while measuring.
    pub fn drive(mut self, mut source: impl Source) -> Result<(Latency, Duration)> {
        let waker = Waker::from(Arc::new(Unpark(thread::current())));
        let mut context = Context::from_waker(&waker);
        let (mut latency, mut cpu_at_start, mut in_flight) = (Latency::default(), None, 0);
        while !self.phase.stopped.load(Relaxed) {
            let polled = source.poll(&mut context)?;
            let now = Instant::now();
            if let Poll::Ready(done) = &polled {
                in_flight -= 1;
                self.finished.operations.add(1);
                self.finished.payload_bytes.add(done.payload_bytes);
                if self.phase.measuring.load(Relaxed) {
                    cpu_at_start.get_or_insert_with(system::thread_cpu_time);
                    latency.record(now.saturating_duration_since(done.sent));
                }
                if self.pacer.is_some() {
                    // What has finished must not wait to be timed behind what is overdue.
                    continue;
                }
            }
            let can_start = in_flight < self.depth;
            let sent = match &mut self.pacer {
                Some(pacer) if can_start => pacer.take(now),
                _ => can_start.then_some(now),
            };
            if let Some(sent) = sent {
                source.start(sent)?;
                in_flight += 1;
            } else if polled.is_pending() {
                let due = self.pacer.as_ref().filter(|_| can_start).map(Pacer::due);
                thread::park_timeout(due.map_or(MAX_SLEEP, |due| (due - now).min(MAX_SLEEP)));
            }
        }
        let cpu = cpu_at_start.map(|start| system::thread_cpu_time() - start);
        Ok((latency, cpu.unwrap_or_default()))
    }
}

struct Unpark(Thread);

impl Wake for Unpark {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}
