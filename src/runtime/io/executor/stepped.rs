//! A runtime that shares its thread with others, and runs only when it is told to.
//!
//! Tasks that are woken together run oldest first, because tokio's `watch` wakes them in an order
//! that no seed decides. Each task that the first one spawns models a thread, together with all
//! the tasks that it spawns.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;
use std::task::Waker;
use std::time::Duration;

use super::{CURRENT, Driver, POLLS_PER_TURN, Reactor, Runtime, TaskWaker, spawn};

pub struct Stepped {
    /// `None` only while it is dropped.
    runtime: Option<Runtime>,
    spawns: RefCell<BTreeMap<usize, Spawned>>,
    spawn_count: Cell<usize>,
    threads: Cell<usize>,
    stuck: Cell<Option<usize>>,
    /// The tasks of the stuck thread that are ready.
    held: RefCell<Vec<usize>>,
}

struct Spawned {
    task: Arc<TaskWaker>,
    number: usize,
    /// `None` for the first task.
    thread: Option<usize>,
}

/// Gives the thread back to the runtime that had it.
struct Entered(Option<Rc<Reactor>>);

impl Drop for Entered {
    fn drop(&mut self) {
        CURRENT.replace(self.0.take());
    }
}

impl Stepped {
    pub fn new(
        driver: Box<dyn Driver>,
        memory: usize,
        main: impl Future<Output = ()> + 'static,
    ) -> Stepped {
        let _entered = Entered(CURRENT.take());
        let runtime = Some(Runtime::on(driver, Arc::default(), memory));
        let (spawns, spawn_count, threads, stuck, held) = Default::default();
        let stepped = Stepped { runtime, spawns, spawn_count, threads, stuck, held };
        spawn(main);
        stepped.put_in_order(0, || None);
        stepped
    }

    fn reactor(&self) -> &Rc<Reactor> {
        &self.runtime.as_ref().expect("it is running").reactor
    }

    fn enter(&self) -> Entered {
        Entered(CURRENT.replace(Some(self.reactor().clone())))
    }

    pub fn has_work(&self) -> bool {
        let Reactor { ready, settling, yielding, notifier, .. } = &**self.reactor();
        !(ready.borrow().is_empty()
            && settling.borrow().is_empty()
            && yielding.borrow().is_empty()
            && notifier.woken.is_empty())
    }

    /// One turn of the event loop. Returns the time until the next timer.
    pub fn step(&self) -> Option<Duration> {
        let (_entered, reactor) = (self.enter(), self.reactor());
        reactor.poll_driver(&mut Vec::new());
        self.poll_ready();
        reactor.settling.take().into_iter().for_each(Waker::wake);
        self.poll_ready();
        reactor.clock.until_next_timer()
    }

    /// Stops one thread, or with `None` lets it go on. They are counted from 0.
    pub fn stick(&self, thread: Option<usize>) {
        self.stuck.set(thread);
        self.reactor().ready.borrow_mut().extend(self.held.take());
    }

    fn poll_ready(&self) {
        let reactor = self.reactor();
        let limit = reactor.ready.borrow().len() + POLLS_PER_TURN;
        for _ in 0..limit {
            let Some(key) = reactor.ready.borrow_mut().pop_front() else { return };
            let thread = self.spawns.borrow()[&key].thread;
            let waiting = reactor.ready.borrow().len();
            if thread.is_some() && thread == self.stuck.get() {
                self.held.borrow_mut().push(key);
                continue;
            }
            reactor.poll_task(key);
            self.put_in_order(waiting, || {
                thread.or_else(|| Some(self.threads.replace(self.threads.get() + 1)))
            });
        }
    }

    /// Notes the new tasks among the ready ones from `first` on, and sorts those by age.
    fn put_in_order(&self, first: usize, thread: impl Fn() -> Option<usize>) {
        let (reactor, spawns) = (self.reactor(), &mut *self.spawns.borrow_mut());
        let (mut ready, tasks) = (reactor.ready.borrow_mut(), reactor.tasks.borrow());
        let woken = &mut ready.make_contiguous()[first..];
        for &key in &*woken {
            if let Some(Some(task)) = tasks.get(key)
                && !spawns.get(&key).is_some_and(|spawned| Arc::ptr_eq(&spawned.task, &task.state))
            {
                let number = self.spawn_count.replace(self.spawn_count.get() + 1);
                spawns.insert(key, Spawned { task: task.state.clone(), number, thread: thread() });
            }
        }
        woken.sort_by_key(|key| spawns[key].number);
    }
}

impl Drop for Stepped {
    fn drop(&mut self) {
        let _entered = self.enter();
        self.runtime.take();
    }
}
