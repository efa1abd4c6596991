//! The kinds of metric that only the broker has, and the definitions that it exports.
//!
//! The event loop's clock stands still during a turn, so timing a request's stages needs the
//! system's clock. Only a sample of the requests reads it.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::{Arc, Mutex};
use std::time::Instant;

use arc_swap::ArcSwap;

use super::counter::{Counter, Histogram};

/// A counter for each API key. Those beyond Kafka's range share the last one.
pub struct ByApi([Counter; 128]);

impl ByApi {
    pub fn of(&self, key: usize) -> &Counter {
        &self.0[key.min(self.0.len() - 1)]
    }
}

impl Default for ByApi {
    fn default() -> ByApi {
        ByApi(std::array::from_fn(|_| Counter::default()))
    }
}

/// A counter for each API key and error code that has occurred.
#[derive(Default)]
pub struct ByError(Mutex<BTreeMap<(i16, i16), u64>>);

impl ByError {
    /// Code 0 is a success.
    #[inline]
    pub fn count(&self, key: i16, code: i16) {
        if code != 0 {
            *self.0.lock().expect("no holder panics").entry((key, code)).or_default() += 1;
        }
    }

    pub fn all(&self) -> BTreeMap<(i16, i16), u64> {
        self.0.lock().expect("no holder panics").clone()
    }
}

pub struct DamagedRange {
    pub file: String,
    pub offsets: Range<i64>,
}

/// A list that one thread replaces and any thread reads.
#[derive(Default)]
pub struct DamagedRanges(ArcSwap<Vec<DamagedRange>>);

impl DamagedRanges {
    pub fn set(&self, ranges: Vec<DamagedRange>) {
        self.0.store(Arc::new(ranges));
    }

    pub fn get(&self) -> Arc<Vec<DamagedRange>> {
        self.0.load_full()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Counter,
    Gauge,
    Histogram,
}

/// One row of the table.
pub struct Definition {
    pub name: &'static str,
    pub kind: Kind,
    pub help: &'static str,
}

/// A prime, so that it does not keep step with a client's pattern of requests.
const SAMPLE_EVERY: u64 = 31;

#[derive(Clone, Copy)]
pub enum Stage {
    Check,
    Dispatch,
    Commit,
    Read,
    Send,
}

/// In the order of [`Stage`].
pub const STAGE_NAMES: [&str; 5] = ["check", "dispatch", "commit", "read", "send"];

/// When the stage under way began, if its request is in the sample.
pub struct Stopwatch(Option<Instant>);

#[derive(Default)]
pub struct ByStage {
    started: [Counter; STAGE_NAMES.len()],
    pub times: [Histogram; STAGE_NAMES.len()],
}

impl ByStage {
    #[inline]
    pub fn start(&self, first: Stage) -> Stopwatch {
        let started = &self.started[first as usize];
        started.add(1);
        Stopwatch((started.get() % SAMPLE_EVERY == 1).then(Instant::now))
    }

    /// Ends `stage`, and begins the next.
    #[inline]
    pub fn lap(&self, stage: Stage, stopwatch: &mut Stopwatch) {
        if let Some(began) = &mut stopwatch.0 {
            let now = Instant::now();
            self.times[stage as usize].record(now - std::mem::replace(began, now));
        }
    }
}
