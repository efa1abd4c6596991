//! A bounded pool of threads that make one event loop's blocking file calls.
//!
//! A thread starts only when a call finds all others busy. Dropping the pool waits for every call
//! that it has been given.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Condvar, Mutex, MutexGuard};
use std::thread::{self, JoinHandle};

use crossbeam_queue::SegQueue;

use super::driver::{Event, Request};
use super::notifier::Notifier;
use super::{calls, system};

/// With fewer, commits would queue behind checkpoints, whose writes wait there for the drive.
const MOST: usize = 128;
const STACK_BYTES: usize = 256 << 10;

static LIMIT: AtomicUsize = AtomicUsize::new(MOST);

/// Bounds the threads of each event loop that is made from now on, the kernel's included.
#[cfg(feature = "broker")]
pub fn limit_workers(count: usize) {
    LIMIT.store(count.clamp(1, MOST), Relaxed);
}

pub(super) fn limit() -> usize {
    LIMIT.load(Relaxed)
}

/// A request, and its token.
type Job = (usize, Request);

#[derive(Default)]
struct Queue {
    /// The engine bounds its own requests.
    jobs: VecDeque<Job>,
    idle: usize,
    is_closed: bool,
}

struct Shared {
    queue: Mutex<Queue>,
    changed: Condvar,
    done: SegQueue<Event>,
    notifier: Arc<Notifier>,
}

pub(super) struct Workers {
    shared: Arc<Shared>,
    threads: Vec<JoinHandle<()>>,
    most: usize,
}

impl Workers {
    /// `notifier` interrupts the event loop's sleep when a call has ended.
    pub fn new(most: usize, notifier: Arc<Notifier>) -> Workers {
        let (queue, changed, done) = Default::default();
        let shared = Arc::new(Shared { queue, changed, done, notifier });
        Workers { shared, threads: Vec::new(), most }
    }

    pub fn submit(&mut self, token: usize, request: Request) {
        match calls::is_instant(&request) {
            true => self.shared.run((token, request)),
            false => self.start((token, request)),
        }
    }

    pub fn has_events(&self) -> bool {
        !self.shared.done.is_empty()
    }

    pub fn collect(&self, events: &mut Vec<Event>) {
        events.extend(std::iter::from_fn(|| self.shared.done.pop()));
    }

    fn start(&mut self, job: Job) {
        let mut queue = self.shared.lock();
        queue.jobs.push_back(job);
        let has_idle = queue.idle >= queue.jobs.len();
        drop(queue);
        if has_idle {
            return self.shared.changed.notify_one();
        }
        if self.threads.len() < self.most {
            let shared = self.shared.clone();
            let builder = thread::Builder::new().name("corelog-io".into()).stack_size(STACK_BYTES);
            self.threads.extend(builder.spawn(move || shared.work()).ok());
        }
        if self.threads.is_empty() {
            // The process may start no thread. A stall is better than a failed drive.
            let job = self.shared.lock().jobs.pop_front();
            job.into_iter().for_each(|job| self.shared.run(job));
        }
    }
}

impl Drop for Workers {
    fn drop(&mut self) {
        self.shared.lock().is_closed = true;
        self.shared.changed.notify_all();
        self.threads.drain(..).for_each(|thread| drop(thread.join()));
    }
}

impl Shared {
    fn lock(&self) -> MutexGuard<'_, Queue> {
        self.queue.lock().expect("no holder panics")
    }

    fn work(&self) {
        // On the shard's own CPU, a call would wait for the shard to pause.
        system::unpin();
        while let Some(job) = self.next() {
            self.run(job);
        }
    }

    fn next(&self) -> Option<Job> {
        let mut queue = self.lock();
        queue.idle += 1;
        let is_idle = |queue: &mut Queue| queue.jobs.is_empty() && !queue.is_closed;
        let mut queue = self.changed.wait_while(queue, is_idle).expect("no holder panics");
        queue.idle -= 1;
        queue.jobs.pop_front()
    }

    fn run(&self, (token, request): Job) {
        self.done.push(Event::Completed { token, outcome: calls::perform(request) });
        self.notifier.interrupt();
    }
}

#[test]
fn a_full_pool_queues_calls_and_ends_them_all_before_it_is_dropped() {
    use super::driver::PathOp;

    let dir = tempfile::tempdir_in(".").unwrap();
    let mut workers = Workers::new(3, Arc::default());
    for token in 0..200 {
        let path = dir.path().join(token.to_string());
        workers.submit(token, Request::Path(path, PathOp::CreateDirectory));
    }
    assert!((1..=3).contains(&workers.threads.len()));
    let shared = workers.shared.clone();

    drop(workers);

    assert_eq!((shared.done.len(), dir.path().read_dir().unwrap().count()), (200, 200));
}
