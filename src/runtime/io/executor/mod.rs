//! One thread's event loop: it polls ready tasks, then trades requests for events with its driver.
//!
//! Tasks never leave their thread, but their wakers may, so ordinary channels work between cores.

#[cfg(all(test, feature = "broker"))]
pub(super) mod stepped;

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::io;
use std::pin::Pin;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll, Wake, Waker};
use std::time::{Duration, Instant};

use slab::Slab;

use super::backend::{self, Choice, IoBackend};
use super::clock::Clock;
use super::condition::wake_all;
use super::driver::{Driver, Event, FileOp, Outcome, Request};
use super::notifier::Notifier;
use super::spin::Spin;
use crate::base::metrics::Metrics;
use crate::base::types::Error;

/// Tasks that keep waking each other get this many polls before I/O has its turn.
const POLLS_PER_TURN: usize = 256;
#[cfg(feature = "broker")]
const STALL: Duration = Duration::from_millis(50);

thread_local! {
    static CURRENT: RefCell<Option<Rc<Reactor>>> = const { RefCell::new(None) };
}

struct Task {
    future: Pin<Box<dyn Future<Output = ()>>>,
    state: Arc<TaskWaker>,
    waker: Waker,
}

struct TaskWaker {
    task: usize,
    queued: AtomicBool,
    notifier: Arc<Notifier>,
}

impl Wake for TaskWaker {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        let wake_locally = |reactor: &Reactor| {
            let local = Arc::ptr_eq(&reactor.notifier, &self.notifier);
            if local {
                reactor.ready.borrow_mut().push_back(self.task);
            }
            local
        };
        if !self.queued.swap(true, Ordering::AcqRel) && !try_with(wake_locally).unwrap_or(false) {
            self.notifier.notify(self.task);
        }
    }
}

enum Operation {
    Running(Option<Waker>),
    Abandoned,
    Done(io::Result<Outcome>),
}

pub(super) struct Reactor {
    /// A slot is empty while its task is being polled.
    tasks: RefCell<Slab<Option<Task>>>,
    ready: RefCell<VecDeque<usize>>,
    settling: RefCell<Vec<Waker>>,
    yielding: RefCell<Vec<Waker>>,
    operations: RefCell<Slab<Operation>>,
    notifier: Arc<Notifier>,
    spin: RefCell<Spin>,
    /// The start of a window of about a second, and how long the thread has slept within it.
    slept: Cell<(Instant, Duration)>,
    idle_time: Cell<Duration>,
    metrics: RefCell<Arc<Metrics>>,
    discards_writes: Cell<bool>,
    /// The completions of discarded writes, which come in the next turn.
    discarded: RefCell<Vec<Event>>,
    pub clock: Clock,
    pub driver: RefCell<Box<dyn Driver>>,
    #[cfg(feature = "broker")]
    pub sockets: super::readiness::Sockets,
}

pub(super) fn with<T>(action: impl FnOnce(&Reactor) -> T) -> T {
    try_with(action).expect("I/O needs a runtime on this thread")
}

/// As [`with`], for destructors, which may outlive the runtime.
pub(super) fn try_with<T>(action: impl FnOnce(&Reactor) -> T) -> Option<T> {
    CURRENT.try_with(|current| current.borrow().as_deref().map(action)).ok().flatten()
}

/// The current thread's event loop. Dropping it drops every task and waits for I/O in flight.
pub struct Runtime {
    reactor: Rc<Reactor>,
}

impl Runtime {
    /// A runtime with an arena of `memory` bytes for buffers. Unless a back end is `wanted`, it
    /// takes the best that works.
    pub fn new(memory: usize, wanted: Option<IoBackend>) -> Result<(Runtime, Choice), Error> {
        let notifier = Arc::new(Notifier::new().map_err(backend::no_event_loop)?);
        let (driver, choice) = backend::open(wanted, &notifier)?;
        let runtime = Runtime::on(driver, notifier, memory);
        runtime.reactor.spin.borrow_mut().sleeps_for_io = choice.backend == IoBackend::Epoll;
        Ok((runtime, choice))
    }

    /// A runtime for light work. It is on epoll, which no sandbox refuses.
    #[cfg(feature = "broker")]
    pub fn light() -> Result<Runtime, Error> {
        Ok(Runtime::new(0, Some(IoBackend::Epoll))?.0)
    }

    pub(super) fn on(driver: Box<dyn Driver>, notifier: Arc<Notifier>, memory: usize) -> Runtime {
        super::buffer::install(memory);
        let reactor = Rc::new(Reactor {
            tasks: RefCell::default(),
            ready: RefCell::default(),
            settling: RefCell::default(),
            yielding: RefCell::default(),
            operations: RefCell::default(),
            notifier,
            spin: RefCell::default(),
            slept: Cell::new((driver.clock().0, Duration::ZERO)),
            idle_time: Cell::default(),
            metrics: RefCell::default(),
            discards_writes: Cell::new(false),
            discarded: RefCell::default(),
            clock: Clock::new(driver.clock()),
            driver: RefCell::new(driver),
            #[cfg(feature = "broker")]
            sockets: Default::default(),
        });
        assert!(CURRENT.replace(Some(reactor.clone())).is_none(), "one runtime for each thread");
        Runtime { reactor }
    }

    /// Polls for at least this long before sleeping, and for longer while requests keep coming.
    pub fn spin_before_sleep(&self, spin: Duration) {
        self.reactor.spin.borrow_mut().always = Some(spin);
    }

    /// Runs all tasks until `future` ends.
    pub fn run<T: 'static>(&self, future: impl Future<Output = T> + 'static) -> T {
        let result = Rc::new(Cell::new(None));
        let slot = result.clone();
        spawn(async move { slot.set(Some(future.await)) });
        let mut events = Vec::new();
        loop {
            self.reactor.poll_tasks();
            if let Some(value) = result.take() {
                return value;
            }
            self.reactor.poll_driver(&mut events);
        }
    }
}

impl Drop for Runtime {
    fn drop(&mut self) {
        // Dropping a task may spawn another.
        while !self.reactor.tasks.take().is_empty() {}
        CURRENT.take();
    }
}

impl Reactor {
    fn poll_tasks(&self) {
        self.poll_ready();
        if !self.settling.borrow().is_empty() {
            wake_all(&self.settling);
            self.poll_ready();
        }
    }

    fn poll_ready(&self) {
        let limit = self.ready.borrow().len() + POLLS_PER_TURN;
        for _ in 0..limit {
            let Some(key) = self.ready.borrow_mut().pop_front() else { return };
            self.poll_task(key);
        }
    }

    fn poll_task(&self, key: usize) {
        let Some(mut task) = self.tasks.borrow_mut().get_mut(key).and_then(Option::take) else {
            return;
        };
        task.state.queued.swap(false, Ordering::AcqRel);
        if task.future.as_mut().poll(&mut Context::from_waker(&task.waker)).is_pending() {
            self.tasks.borrow_mut()[key] = Some(task);
        } else {
            task.state.queued.store(true, Ordering::Release);
            self.tasks.borrow_mut().remove(key);
        }
    }

    fn poll_driver(&self, events: &mut Vec<Event>) {
        let began = self.clock.now();
        events.append(&mut self.discarded.borrow_mut());
        let has_no_work = events.is_empty()
            && self.ready.borrow().is_empty()
            && self.settling.borrow().is_empty()
            && self.yielding.borrow().is_empty();
        let idle = has_no_work
            && !self.spin.borrow_mut().should_poll(began, self.operations.borrow().is_empty())
            && self.notifier.fall_asleep();
        let wait = if idle { self.clock.until_next_timer() } else { Some(Duration::ZERO) };
        let asleep = idle.then(|| self.driver.borrow().instant());
        self.driver.borrow_mut().turn(wait, events);
        self.notifier.wake_up();

        self.clock.advance(self.driver.borrow().clock());
        let now = self.clock.now();
        let waited = if has_no_work { now - asleep.unwrap_or(began) } else { Duration::ZERO };
        self.idle_time.set(self.idle_time.get() + waited);
        self.note_sleep(now, if idle { waited } else { Duration::ZERO });
        #[cfg(feature = "broker")]
        if asleep.unwrap_or(now) >= began + STALL {
            self.metrics.borrow().event_loop_stalls.add(1);
        }
        for event in events.drain(..) {
            match event {
                Event::Completed { token, outcome } => self.complete(token, outcome),
                #[cfg(feature = "broker")]
                Event::Ready { watch, flags } => self.sockets.on_ready(watch, flags),
                #[cfg(not(feature = "broker"))]
                Event::Ready { watch, flags } => unreachable!("socket {watch} reported {flags}"),
            }
        }
        while let Some(task) = self.notifier.woken.pop() {
            self.ready.borrow_mut().push_back(task);
        }
        wake_all(&self.yielding);
        if !self.ready.borrow().is_empty() {
            self.spin.borrow_mut().on_work();
        }
    }

    fn note_sleep(&self, now: Instant, sleep: Duration) {
        let (since, slept) = self.slept.get();
        let (is_long, slept) = (now > since + Duration::from_secs(1), slept + sleep);
        self.slept.set(if is_long {
            (since + (now - since) / 2, slept / 2)
        } else {
            (since, slept)
        });
    }

    fn complete(&self, token: usize, outcome: io::Result<Outcome>) {
        let mut operations = self.operations.borrow_mut();
        match std::mem::replace(&mut operations[token], Operation::Done(outcome)) {
            Operation::Running(waker) => waker.into_iter().for_each(Waker::wake),
            Operation::Abandoned => drop(operations.remove(token)),
            Operation::Done(_) => unreachable!("a request completes once"),
        }
    }
}

/// Starts a task on this thread.
pub fn spawn(future: impl Future<Output = ()> + 'static) {
    with(|reactor| {
        let mut tasks = reactor.tasks.borrow_mut();
        let slot = tasks.vacant_entry();
        let task = slot.key();
        let notifier = reactor.notifier.clone();
        let state = Arc::new(TaskWaker { task, queued: AtomicBool::new(true), notifier });
        slot.insert(Some(Task { future: Box::pin(future), waker: state.clone().into(), state }));
        reactor.ready.borrow_mut().push_back(task);
    });
}

/// Lets the other ready tasks run, and resumes before the thread turns to I/O.
pub async fn settle() {
    pause_in(|reactor| &reactor.settling).await;
}

/// Resumes after the thread has turned to I/O. Long work calls it between steps.
pub async fn yield_now() {
    pause_in(|reactor| &reactor.yielding).await;
}

/// Yields once in every 512 steps of a long loop.
pub async fn pace(step: usize) {
    if step % 512 == 511 {
        yield_now().await;
    }
}

async fn pause_in(list: fn(&Reactor) -> &RefCell<Vec<Waker>>) {
    let mut paused = false;
    std::future::poll_fn(|context| {
        if std::mem::replace(&mut paused, true) {
            return Poll::Ready(());
        }
        with(|reactor| list(reactor).borrow_mut().push(context.waker().clone()));
        Poll::Pending
    })
    .await
}

/// Starts the queued requests now, and not after the other ready tasks have run.
pub fn submit_now() {
    with(|reactor| reactor.driver.borrow_mut().flush());
}

/// From now on this thread's writes and syncs succeed without being made, so nothing is stored.
/// It is for measuring the engine without a device.
#[cfg(feature = "broker")]
pub fn discard_writes() {
    with(|reactor| reactor.discards_writes.set(true));
}

/// The part of the last second or so that this thread was not asleep.
#[cfg(feature = "broker")]
pub fn busy_share() -> f64 {
    let ((since, slept), now) = with(|reactor| (reactor.slept.get(), reactor.clock.now()));
    1.0 - slept.as_secs_f64() / (now - since).as_secs_f64().max(1e-6)
}

/// How long this thread has slept or polled, in all, with no task ready.
pub fn idle_time() -> Duration {
    with(|reactor| reactor.idle_time.get())
}

/// Says where this thread counts the turns of its loop that take too long.
pub fn count_stalls_in(metrics: Arc<Metrics>) {
    with(|reactor| reactor.metrics.replace(metrics));
}

/// A random number, which a simulation derives from its seed.
pub fn random() -> u64 {
    with(|reactor| reactor.driver.borrow_mut().random())
}

/// A queued request. Dropping it discards the outcome, but does not stop the request.
pub(super) struct Submitted(Option<usize>);

pub(super) fn submit(request: Request) -> Submitted {
    with(|reactor| {
        let token = reactor.operations.borrow_mut().insert(Operation::Running(None));
        match reactor.discards_writes.get().then(|| discarded_bytes(&request)).flatten() {
            Some(count) => {
                let outcome = Ok(Outcome::Count(count));
                reactor.discarded.borrow_mut().push(Event::Completed { token, outcome });
            }
            None => reactor.driver.borrow_mut().submit(token, request),
        }
        Submitted(Some(token))
    })
}

/// The count that a request returns, if it is one that stores something.
fn discarded_bytes(request: &Request) -> Option<u64> {
    match request {
        Request::File(_, FileOp::Write { slices, .. }) => {
            Some(slices.iter().map(|slice| slice.len() as u64).sum())
        }
        Request::File(_, FileOp::Sync | FileOp::Allocate(_)) => Some(0),
        _ => None,
    }
}

impl Future for Submitted {
    type Output = io::Result<Outcome>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        let token = self.0.expect("the request has not returned yet");
        with(|reactor| {
            let mut operations = reactor.operations.borrow_mut();
            if let Operation::Running(waker) = &mut operations[token] {
                *waker = Some(context.waker().clone());
                return Poll::Pending;
            }
            self.0 = None;
            match operations.remove(token) {
                Operation::Done(outcome) => Poll::Ready(outcome),
                _ => unreachable!("only a dropped request is abandoned"),
            }
        })
    }
}

impl Drop for Submitted {
    fn drop(&mut self) {
        let Some(token) = self.0 else { return };
        try_with(|reactor| {
            let mut operations = reactor.operations.borrow_mut();
            match &mut operations[token] {
                running @ Operation::Running(_) => *running = Operation::Abandoned,
                _ => drop(operations.remove(token)),
            }
        });
    }
}
