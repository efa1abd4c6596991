//! Counting a load's operations and CPU time in a window, from a thread that otherwise sleeps.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use crate::runtime::io::system::process_cpu_time;

/// Keeps a value out of the cache lines that other threads use.
#[derive(Default)]
#[repr(align(128))]
struct Padded<T>(T);

#[derive(Default)]
struct State {
    operations: Padded<AtomicU64>,
    stopped: Padded<AtomicBool>,
}

/// Tells a load when to stop, and counts its operations.
#[derive(Clone, Copy)]
pub struct Meter(&'static State);

impl Meter {
    pub fn is_running(self) -> bool {
        !self.0.stopped.0.load(Relaxed)
    }

    /// Only one thread of a load may count, which saves a locked instruction.
    pub fn count(self) {
        self.0.operations.0.store(self.operations() + 1, Relaxed);
    }

    fn operations(self) -> u64 {
        self.0.operations.0.load(Relaxed)
    }
}

pub struct Sample {
    pub per_second: f64,
    /// For each operation.
    pub cpu_seconds: f64,
}

/// Runs `load` on a new thread. The warm-up starts with its first operation.
pub fn measure(window: Duration, load: impl FnOnce(Meter) + Send) -> Sample {
    // It is leaked so that tasks and messages can hold it without a reference count.
    let meter = Meter(Box::leak(Box::default()));
    thread::scope(|scope| {
        let load = scope.spawn(move || load(meter));
        let wait_for_more_than = |operations| {
            while meter.operations() == operations && !load.is_finished() {
                thread::sleep(Duration::from_millis(1));
            }
        };
        wait_for_more_than(0);
        thread::sleep(window / 4);
        let (before, began, cpu) = (meter.operations(), Instant::now(), process_cpu_time());
        thread::sleep(window);
        wait_for_more_than(before);
        let (operations, elapsed) = ((meter.operations() - before) as f64, began.elapsed());
        let cpu = process_cpu_time() - cpu;
        meter.0.stopped.0.store(true, Relaxed);
        Sample {
            per_second: operations / elapsed.as_secs_f64(),
            cpu_seconds: cpu.as_secs_f64() / operations,
        }
    })
}
