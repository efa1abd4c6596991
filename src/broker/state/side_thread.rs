//! A thread beside a core's own, for a computation that would hold up its other requests.
//!
//! It starts when it is first needed, and shares the core's CPU. A connection waits for its job, so
//! there is at most one for each connection.

use std::cell::OnceCell;
use std::sync::mpsc::{self, Sender};
use std::thread;

use tokio::sync::oneshot;

type Job = Box<dyn FnOnce() + Send>;

#[derive(Default)]
pub struct SideThread(OnceCell<Sender<Job>>);

impl SideThread {
    pub async fn run<T: Send + 'static>(&self, work: impl FnOnce() -> T + Send + 'static) -> T {
        let jobs = self.0.get_or_init(|| {
            let (jobs, queue) = mpsc::channel::<Job>();
            let serve = move || queue.into_iter().for_each(|job| job());
            drop(thread::Builder::new().name("corelog-side".into()).spawn(serve));
            jobs
        });
        let (reply, result) = oneshot::channel();
        // If the process may start no thread, the core does the work itself.
        if let Err(unsent) = jobs.send(Box::new(move || drop(reply.send(work())))) {
            unsent.0();
        }
        result.await.expect("a panic on any thread ends the process")
    }
}
