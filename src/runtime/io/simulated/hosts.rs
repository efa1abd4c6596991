//! Several machines in one thread. Time passes for all alike, and each reads it on its own clock.

use std::cell::{Cell, RefCell};
use std::rc::{Rc, Weak};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use super::inode::Contents;
use super::storage::drive_of;
use super::{ARENA, Machine, START_OF_TIME};
use crate::base::types::Timestamp;
use crate::runtime::io::driver::{Driver, Event, Request};
use crate::runtime::io::executor::stepped::Stepped;

/// What a turn of the event loops takes.
const TURN: Duration = Duration::from_micros(20);
const MAIN_HOST: usize = 99;
/// Far more than any test needs.
const MAX_TURNS: u64 = 3_000_000;

/// The true time since the start, and whose turn it is.
#[derive(Clone, Default)]
pub struct Time(Arc<(AtomicU64, AtomicUsize)>);

impl Time {
    pub fn elapsed(&self) -> Duration {
        Duration::from_nanos(self.0.0.load(Relaxed))
    }

    /// The number of the host that is running.
    pub fn running(&self) -> usize {
        self.0.1.load(Relaxed)
    }
}

#[derive(Default)]
pub struct Hosts {
    pub time: Time,
    processes: RefCell<Vec<Weak<Process>>>,
    pub turns: Cell<u64>,
}

pub struct Host {
    number: usize,
    pub machine: Machine,
    time: Time,
    /// The seconds that its clock counts in a true one.
    rate: f64,
    /// How far its wall clock is ahead, in milliseconds.
    pub skew: Cell<i64>,
    /// Each request takes up to this much longer.
    pub slowness: Cell<Duration>,
    hung_drive: Cell<Option<&'static str>>,
    held: RefCell<Vec<(usize, Request)>>,
}

/// Dropping it is a kill.
pub struct Process {
    /// `None` only while it is dropped.
    runtime: Option<Stepped>,
    host: Rc<Host>,
    timer: Cell<Option<Duration>>,
    pub paused: Cell<bool>,
}

impl Hosts {
    pub fn add(&self, number: usize, seed: u64, rate: f64) -> Rc<Host> {
        let (machine, time) = (Machine::new(seed), self.time.clone());
        let (skew, slowness, hung_drive, held) = Default::default();
        Rc::new(Host { number, machine, time, rate, skew, slowness, hung_drive, held })
    }

    /// A host runs one process at a time.
    pub fn start(&self, host: &Rc<Host>, main: impl Future<Output = ()> + 'static) -> Rc<Process> {
        let runtime = Some(Stepped::new(Box::new(host.clone()), ARENA, main));
        let (timer, paused) = Default::default();
        let process = Rc::new(Process { runtime, host: host.clone(), timer, paused });
        let mut all = self.processes.borrow_mut();
        all.retain(|process| process.strong_count() > 0);
        all.push(Rc::downgrade(&process));
        process
    }

    /// Runs all processes until `main` ends. That has a host of its own, with a true clock.
    pub fn run(&self, seed: u64, main: impl Future<Output = ()> + 'static) {
        let ended = Rc::new(Cell::new(false));
        let end = ended.clone();
        let _main = self.start(&self.add(MAIN_HOST, seed, 1.0), async move {
            main.await;
            end.set(true);
        });
        while !ended.get() {
            assert!(self.turns.replace(self.turns.get() + 1) < MAX_TURNS, "a task never sleeps");
            let due = |process: &Weak<Process>| process.upgrade()?.due();
            let next = self.processes.borrow().iter().filter_map(due).min();
            let now = next.expect("every task waits for another").max(self.time.elapsed() + TURN);
            self.time.0.0.store(now.as_nanos() as u64, Relaxed);
            let all = self.processes.borrow().clone();
            for process in all.iter().filter_map(Weak::upgrade) {
                if process.due().is_some_and(|due| due <= now) {
                    self.time.0.1.store(process.host.number, Relaxed);
                    let wait = process.runtime().step();
                    process.timer.set(wait.map(|wait| now + wait.div_f64(process.host.rate)));
                }
            }
        }
    }
}

/// A copy of all of a host's files.
pub struct Backup(Vec<Contents>);

impl Host {
    pub fn back_up(&self) -> Backup {
        Backup(self.machine.state.borrow().storage.copy())
    }

    /// No process may be running.
    pub fn restore(&self, backup: &Backup) {
        self.machine.state.borrow_mut().storage.replace_with(&backup.0);
    }

    /// Leaves the requests to a directory in the root unanswered, or with `None` lets them go on.
    pub fn hang(self: &Rc<Self>, drive: Option<&'static str>) {
        self.hung_drive.set(drive);
        for (token, request) in self.held.take() {
            self.clone().submit(token, request);
        }
    }
}

impl Process {
    fn runtime(&self) -> &Stepped {
        self.runtime.as_ref().expect("it is running")
    }

    /// Stops one thread, or with `None` lets it go on. An engine's shards are the first.
    pub fn stick(&self, thread: Option<usize>) {
        self.runtime().stick(thread);
    }

    fn due(&self) -> Option<Duration> {
        if self.paused.get() {
            return None;
        }
        if self.runtime().has_work() {
            return Some(Duration::ZERO);
        }
        let request = self.host.machine.state.borrow().in_flight.keys().next().map(|key| key.0);
        request.into_iter().chain(self.timer.get()).min()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.runtime.take();
        self.host.held.take();
        self.host.machine.end_process();
    }
}

impl Driver for Rc<Host> {
    fn submit(&mut self, token: usize, request: Request) {
        if self.hung_drive.get().is_some_and(|hung| hung == drive_of(&request)) {
            return self.held.borrow_mut().push((token, request));
        }
        let state = &mut *self.machine.state.borrow_mut();
        let begins = self.time.elapsed() + self.slowness.get().mul_f64(state.random.f64());
        state.submit(begins, token, request);
    }

    fn turn(&mut self, _: Option<Duration>, events: &mut Vec<Event>) {
        self.machine.state.borrow_mut().complete_until(self.time.elapsed(), events);
    }

    fn clock(&self) -> (Instant, Timestamp) {
        let counted = self.time.elapsed().mul_f64(self.rate);
        let wall = START_OF_TIME.0 + counted.as_millis() as i64 + self.skew.get();
        (self.machine.state.borrow().start + counted, Timestamp(wall))
    }

    fn instant(&self) -> Instant {
        self.clock().0
    }

    fn random(&mut self) -> u64 {
        self.machine.state.borrow_mut().random.u64(..)
    }
}
