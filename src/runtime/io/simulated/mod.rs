//! A simulated disk and clock, on which the real engine runs deterministically from a seed.
//!
//! Requests take random times and so complete out of order, and one in 256 is interrupted. A power
//! cut keeps what was made durable, and treats everything else as badly as a real drive may: see
//! [`inode`].

#[cfg(all(test, feature = "broker"))]
mod hosts;
mod inode;
mod storage;
#[cfg(test)]
mod tests;

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_lite::future;

use super::driver::{Driver, Event, FileOp, INTERRUPTIONS, Outcome, PathOp, Request};
use super::{Runtime, Signal};
use crate::base::types::Timestamp;
#[cfg(all(test, feature = "broker"))]
pub use hosts::{Backup, Host, Hosts, Process, Time};
use storage::{Drive, Storage, drive_of};

const START_OF_TIME: Timestamp = Timestamp(1_800_000_000_000);
const ARENA: usize = 256 << 20;

/// A machine whose disk outlives the processes that run on it.
#[derive(Clone)]
pub struct Machine {
    state: Rc<RefCell<State>>,
    stopped: Rc<Signal>,
}

struct State {
    storage: Storage,
    random: fastrand::Rng,
    start: Instant,
    elapsed: Duration,
    /// By the time of completion, then the order of submission.
    in_flight: BTreeMap<(Duration, u64), (usize, Request)>,
    submitted: u64,
    faults: Faults,
    /// How many of the next requests are interrupted, besides those that chance picks.
    interruptions: u64,
    /// How many more turns of the event loop a process has before it counts as hung.
    turns: u64,
}

/// The faults that are planned for the current or next process. They end with it.
#[derive(Default)]
struct Faults {
    /// How many more requests complete before the process stops.
    until_kill: Option<u64>,
    /// How many more changes of names complete before the countdown starts, and its length.
    trigger: Option<(u64, u64)>,
    /// How many more writes succeed before one fails.
    good_writes: Option<u64>,
    /// How many more requests succeed before one fails, and whether its drive then stays dead.
    good_requests: Option<(u64, bool)>,
    dead_drive: Option<Drive>,
}

impl Machine {
    pub fn new(seed: u64) -> Machine {
        let mut random = fastrand::Rng::with_seed(seed);
        let state = State {
            storage: Storage::new(random.fork()),
            random,
            start: Instant::now(),
            elapsed: Duration::ZERO,
            in_flight: BTreeMap::new(),
            submitted: 0,
            faults: Faults::default(),
            interruptions: 0,
            turns: u64::MAX,
        };
        Machine { state: Rc::new(RefCell::new(state)), stopped: Rc::default() }
    }

    /// Runs a process until `main` ends, or until [`Machine::stop_after`] kills it.
    pub fn run<T: 'static>(&self, main: impl Future<Output = T> + 'static) -> Option<T> {
        let machine = self.clone();
        let killed = async move {
            machine.stopped.until(|| machine.state.borrow().faults.until_kill == Some(0)).await;
            None
        };
        let runtime = Runtime::on(Box::new(self.clone()), Arc::default(), ARENA);
        let result = runtime.run(future::or(killed, async { Some(main.await) }));
        drop(runtime);
        self.end_process();
        result
    }

    fn end_process(&self) {
        let state = &mut *self.state.borrow_mut();
        state.faults = Faults::default();
        for (_, request) in std::mem::take(&mut state.in_flight).into_values() {
            state.storage.interrupt(request);
        }
        state.storage.unlock_all();
    }

    /// Kills the current or next process once `requests` more requests have completed.
    pub fn stop_after(&self, requests: u64) {
        self.state.borrow_mut().faults.until_kill = Some(requests);
        self.stopped.notify();
    }

    /// Kills the next process `requests` after it has made, renamed or removed `names` more names.
    /// Those moments are few, and the hardest to get right.
    pub fn stop_near_name(&self, names: u64, requests: u64) {
        self.state.borrow_mut().faults.trigger = Some((names, requests));
    }

    /// Makes one write fail with EIO, after `writes` more have succeeded.
    pub fn fail_write_after(&self, writes: u64) {
        self.state.borrow_mut().faults.good_writes = Some(writes);
    }

    /// Makes one request of any kind fail with EIO, after `requests` more have succeeded. With
    /// `lasting`, so do all later ones to its drive.
    pub fn fail_request_after(&self, requests: u64, lasting: bool) {
        self.state.borrow_mut().faults.good_requests = Some((requests, lasting));
    }

    #[cfg(test)]
    pub fn interrupt_next(&self, requests: u64) {
        self.state.borrow_mut().interruptions = requests;
    }

    /// Makes the drives refuse `O_DIRECT`, and store a write only when its file is synced.
    pub fn refuse_direct_io(&self) {
        self.state.borrow_mut().storage.has_direct_io = false;
    }

    /// Makes every request to a directory in the root fail with EIO, until the process ends.
    pub fn fail_drive(&self, name: &str) {
        self.state.borrow_mut().faults.dead_drive = Some(name.into());
    }

    /// Leaves this much free on every drive, or with `None` more than is ever needed.
    pub fn leave_free(&self, bytes: Option<usize>) {
        self.state.borrow_mut().storage.leave_free(bytes);
    }

    /// Whether [`Machine::leave_free`] has limited the drives.
    #[cfg(all(test, feature = "broker"))]
    pub fn is_small(&self) -> bool {
        self.state.borrow().storage.is_small()
    }

    /// Panics if the event loop takes more turns than this, so that a hang ends as a failure.
    pub fn limit_turns(&self, turns: u64) {
        self.state.borrow_mut().turns = turns;
    }

    /// Flips one bit of a file, after a power cut.
    pub fn flip_bit(&self, path: &Path) {
        self.state.borrow_mut().storage.flip_bit(path);
    }

    /// Flips back the bits that have not been written over.
    pub fn restore(&self) {
        self.state.borrow_mut().storage.restore();
    }

    /// Every file under `path` that is not empty, with its size.
    pub fn files(&self, path: impl AsRef<Path>) -> Vec<(PathBuf, usize)> {
        self.state.borrow().storage.files(path.as_ref())
    }

    /// Loses, reorders and tears what the stopped process had not made durable.
    pub fn cut_power(&self) {
        self.state.borrow_mut().storage.cut_power();
    }

    /// Changes a file as silent corruption would: without a write, and permanently.
    pub fn damage(&self, path: impl AsRef<Path>, change: impl FnOnce(&mut Vec<u8>)) {
        self.state.borrow_mut().storage.damage(path.as_ref(), change);
    }

    /// The number of requests submitted so far.
    pub fn requests(&self) -> u64 {
        self.state.borrow().submitted
    }
}

impl State {
    fn submit(&mut self, begins: Duration, token: usize, request: Request) {
        let slowest = if self.random.u8(..16) == 0 { 20_000 } else { 300 };
        let due = begins + Duration::from_micros(self.random.u64(10..slowest));
        self.submitted += 1;
        self.in_flight.insert((due, self.submitted), (token, request));
    }

    fn complete_until(&mut self, next: Duration, events: &mut Vec<Event>) {
        while self.faults.until_kill != Some(0)
            && let Some(first) = self.in_flight.first_entry().filter(|e| e.key().0 <= next)
        {
            let (token, request) = first.remove();

            let is_naming = matches!(&request, Request::Path(_, op) if changes_a_name(op));
            events.push(self.complete(token, request));
            self.faults.until_kill = self.faults.until_kill.map(|left| left - 1);
            if let Some((names, requests)) = self.faults.trigger.filter(|_| is_naming) {
                self.faults.trigger = names.checked_sub(1).map(|left| (left, requests));
                self.faults.until_kill = (names == 0).then_some(requests);
            }
        }
    }

    fn complete(&mut self, token: usize, request: Request) -> Event {
        if self.interruptions > 0 || self.random.u8(..) == 0 {
            self.interruptions = self.interruptions.saturating_sub(1);
            let cause = INTERRUPTIONS[self.random.usize(..INTERRUPTIONS.len())];
            let outcome = Outcome::Interrupted(request.into(), io::Error::from_raw_os_error(cause));
            return Event::Completed { token, outcome: Ok(outcome) };
        }
        if !self.fails(&request) {
            return Event::Completed { token, outcome: self.storage.perform(request) };
        }
        // A request that fails may have been carried out in part, but a sync never counts.
        if !matches!(request, Request::File(_, FileOp::Sync | FileOp::Lock)) {
            self.storage.interrupt(request);
        }
        Event::Completed { token, outcome: Err(io::Error::from_raw_os_error(libc::EIO)) }
    }

    fn fails(&mut self, request: &Request) -> bool {
        let mut fails =
            self.faults.dead_drive.as_ref().is_some_and(|dead| *dead == drive_of(request));
        let is_write = matches!(request, Request::File(_, FileOp::Write { .. }));
        if let Some(good) = self.faults.good_writes.filter(|_| is_write) {
            self.faults.good_writes = good.checked_sub(1);
            fails |= good == 0;
        }
        if let Some((good, lasting)) = self.faults.good_requests {
            self.faults.good_requests = good.checked_sub(1).map(|left| (left, lasting));
            if good == 0 && lasting {
                self.faults.dead_drive = Some(drive_of(request));
            }
            fails |= good == 0;
        }
        fails
    }
}

fn changes_a_name(op: &PathOp) -> bool {
    matches!(op, PathOp::Open { create: true, .. } | PathOp::RenameTo(_) | PathOp::Remove)
}

impl Driver for Machine {
    fn submit(&mut self, token: usize, request: Request) {
        let state = &mut *self.state.borrow_mut();
        state.submit(state.elapsed, token, request);
    }

    fn turn(&mut self, wait: Option<Duration>, events: &mut Vec<Event>) {
        let state = &mut *self.state.borrow_mut();
        state.turns = state.turns.checked_sub(1).expect("the process hangs");
        let timer = wait.map(|wait| state.elapsed + wait.max(Duration::from_micros(1)));
        let request = state.in_flight.first_key_value().map(|((due, _), _)| *due);
        let next = timer.into_iter().chain(request).min().expect("every task waits for another");
        state.elapsed = state.elapsed.max(next);
        state.complete_until(next, events);
        if state.faults.until_kill == Some(0) {
            self.stopped.notify();
        }
    }

    fn clock(&self) -> (Instant, Timestamp) {
        let state = self.state.borrow();
        (state.start + state.elapsed, Timestamp(START_OF_TIME.0 + state.elapsed.as_millis() as i64))
    }

    fn instant(&self) -> Instant {
        self.clock().0
    }

    fn random(&mut self) -> u64 {
        self.state.borrow_mut().random.u64(..)
    }
}
