//! Bounded queues of work for a shard.
//!
//! A job is a closure that runs on the shard's thread with its state. Jobs from one sender run in
//! the order sent. A sender waits while the mailbox is full, and a burst costs one wake-up.

use std::rc::Rc;
use std::sync::Arc;

use tokio::sync::{SetOnce, oneshot};

use super::queue::Queue;
use crate::base::types::{Error, Result};
use crate::runtime::io;

const CAPACITY: usize = 4096;
/// The jobs run before other tasks get a turn.
const BURST: usize = 256;

type Job<S> = Box<dyn FnOnce(&Rc<S>) + Send>;

/// Sends jobs to the shard whose state is `S`.
pub struct Mailbox<S> {
    /// `None` stops the shard.
    jobs: Arc<Queue<Option<Job<S>>>>,
    end: Arc<SetOnce<Error>>,
}

pub struct Inbox<S> {
    jobs: Arc<Queue<Option<Job<S>>>>,
    pub(super) end: Arc<SetOnce<Error>>,
}

pub fn mailbox<S>() -> (Mailbox<S>, Inbox<S>) {
    let (jobs, end) = (Arc::new(Queue::new(CAPACITY)), Arc::<SetOnce<Error>>::default());
    (Mailbox { jobs: jobs.clone(), end: end.clone() }, Inbox { jobs, end })
}

impl<S> Drop for Mailbox<S> {
    fn drop(&mut self) {
        self.jobs.end_sending();
    }
}

impl<S> Drop for Inbox<S> {
    fn drop(&mut self) {
        self.jobs.close();
    }
}

impl<S: 'static> Mailbox<S> {
    pub async fn send(&self, job: impl FnOnce(&Rc<S>) + Send + 'static) -> Result<()> {
        if self.jobs.send(Some(Box::new(job))).await { Ok(()) } else { Err(self.stopped().await) }
    }

    /// Runs a task on the shard, and returns its result. The task goes on if the caller gives up.
    pub async fn call<T: Send + 'static, F: Future<Output = Result<T>> + 'static>(
        &self,
        task: impl FnOnce(Rc<S>) -> F + Send + 'static,
    ) -> Result<T> {
        let (reply, answer) = oneshot::channel();
        self.send(|shard| {
            let task = task(shard.clone());
            io::spawn(async move { drop(reply.send(task.await)) });
        })
        .await?;
        self.answer(answer).await
    }

    /// A job's reply, or the reason why it will never come.
    pub fn answer<T>(
        &self,
        reply: oneshot::Receiver<Result<T>>,
    ) -> impl Future<Output = Result<T>> + use<T, S> {
        let end = self.end.clone();
        async move {
            match reply.await {
                Ok(result) => result,
                Err(_) => Err(end.wait().await.clone()),
            }
        }
    }

    /// The number of queued jobs.
    #[cfg(feature = "broker")]
    pub fn depth(&self) -> usize {
        self.jobs.len()
    }

    /// Stops the shard after the jobs sent so far. Its tasks are dropped unfinished.
    pub async fn stop(&self) {
        // A shard that has stopped already needs no message.
        self.jobs.send(None).await;
    }

    /// Waits until the shard has stopped, and tells why.
    pub async fn stopped(&self) -> Error {
        self.end.wait().await.clone()
    }
}

impl<S> Inbox<S> {
    /// Runs jobs until the shard is told to stop.
    pub async fn serve(&mut self, shard: &Rc<S>) {
        let mut burst = Vec::with_capacity(BURST);
        while self.jobs.receive(&mut burst, BURST).await {
            let full = burst.len() == BURST;
            for job in burst.drain(..) {
                let Some(job) = job else { return drop(self.end.set(Error::Closed)) };
                job(shard);
            }
            if full {
                io::yield_now().await;
            }
        }
    }
}
