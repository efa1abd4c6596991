//! Choosing the size from which a run of appends bypasses the journal.
//!
//! A run that bypasses the journal is written once, but costs one more durable write, and that one
//! also changes file-system metadata. It pays only if the drive would take longer to write the run
//! a second time. So the threshold follows the drive's measured latency and bandwidth.

use std::cell::Cell;
use std::ops::RangeInclusive;
use std::time::Duration;

/// The threshold stays in this range, unless it is set.
pub const AUTOMATIC: RangeInclusive<usize> = (128 << 10)..=(512 << 10);
/// A durable write to a segment takes about as long as this many short journal writes.
const SEGMENT_WRITE_COST: f64 = 4.0;
/// Journal writes from this size on measure the bandwidth.
const LONG_WRITE: usize = 64 << 10;
/// What is left of the earlier measurements after another one.
const KEPT: f64 = 0.9;

pub struct Bypass {
    fixed: Option<usize>,
    /// About the least time that a recent journal write has taken, in seconds.
    latency: Cell<f64>,
    /// The bytes of recent long writes, and the seconds for which the core was idle meanwhile.
    long_writes: Cell<(f64, f64)>,
    threshold: Cell<usize>,
}

impl Bypass {
    pub fn new(fixed: Option<usize>) -> Bypass {
        let threshold = fixed.unwrap_or(*AUTOMATIC.end()).into();
        Bypass { fixed, latency: f64::MAX.into(), long_writes: Cell::default(), threshold }
    }

    pub fn threshold(&self) -> usize {
        self.threshold.get()
    }

    /// Takes in a journal write. Time in which the core was busy says nothing about the drive.
    pub fn on_write(&self, bytes: usize, took: Duration, idle: Duration) {
        self.latency.set(took.as_secs_f64().min(self.latency.get() * 1.001));
        if bytes >= LONG_WRITE {
            let (written, waited) = self.long_writes.get();
            self.update(KEPT * written + bytes as f64, KEPT * waited + idle.as_secs_f64());
        }
    }

    /// Called every second. While all long runs bypass the journal, nothing measures the drive, and
    /// one slow spell must not decide for ever.
    pub fn age(&self) {
        let (written, waited) = self.long_writes.get();
        self.update(KEPT * written, KEPT * KEPT * waited);
    }

    fn update(&self, written: f64, waited: f64) {
        self.long_writes.set((written, waited));
        let even = SEGMENT_WRITE_COST * self.latency.get() * written / waited;
        // It is not a number while nothing has been measured, and `min` then ignores it.
        let automatic = (even.min(*AUTOMATIC.end() as f64) as usize).max(*AUTOMATIC.start());
        self.threshold.set(self.fixed.unwrap_or(automatic));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// After writes to a drive with this latency and bandwidth, by a core that waits for them.
    fn measured(fixed: Option<usize>, micros: u64, bytes_per_micro: u64) -> Bypass {
        let bypass = Bypass::new(fixed);
        for bytes in [0, 1 << 20].repeat(10) {
            let took = Duration::from_micros(micros + bytes / bytes_per_micro);
            bypass.on_write(bytes as usize, took, took);
        }
        bypass
    }

    #[test]
    fn the_threshold_follows_the_drive_unless_it_is_set() {
        assert_eq!(measured(None, 100, 200).threshold(), 128 << 10);
        assert_eq!(measured(None, 25, 2500).threshold() / 10_000, 23);
        assert_eq!(measured(None, 100, 4000).threshold(), 512 << 10);
        assert_eq!(measured(Some(8 << 10), 100, 4000).threshold(), 8 << 10);
    }

    #[test]
    fn a_drive_that_was_slow_is_tried_again() {
        let bypass = measured(None, 100, 200);
        (0..30).for_each(|_| bypass.age());
        assert_eq!(bypass.threshold(), 512 << 10);
    }
}
