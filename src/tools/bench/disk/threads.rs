//! A job's operations where io_uring is blocked: a thread for each one in flight.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::sync::{Arc, Mutex, mpsc};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use super::job::{Durability, Job};
use super::transport::{Operation, Transport};

pub struct Threads {
    /// `None` only while the threads are ending.
    operations: Option<mpsc::Sender<Operation>>,
    results: mpsc::Receiver<io::Result<Operation>>,
    /// The result that ended the last wait.
    received: Option<io::Result<Operation>>,
    threads: Vec<JoinHandle<()>>,
}

impl Threads {
    /// The threads share the caller's CPU.
    pub fn start(file: &File, job: Job) -> io::Result<Threads> {
        let ((operations, inbox), (outbox, results)) = (mpsc::channel(), mpsc::channel());
        let shared = Arc::new((file.try_clone()?, Mutex::new(inbox)));
        let spawn = |_| {
            let (shared, outbox) = (shared.clone(), outbox.clone());
            thread::Builder::new().spawn(move || {
                let next = || shared.1.lock().expect("no holder panics").recv().ok();
                for operation in std::iter::from_fn(next) {
                    drop(outbox.send(perform(&shared.0, job, operation)));
                }
            })
        };
        let threads = (0..job.depth).map(spawn).collect::<io::Result<_>>()?;
        Ok(Threads { operations: Some(operations), results, received: None, threads })
    }
}

fn perform(file: &File, job: Job, mut operation: Operation) -> io::Result<Operation> {
    match job.pattern.is_write() {
        true => file.write_all_at(&operation.buffer, operation.position)?,
        false => file.read_exact_at(operation.buffer.unshared(), operation.position)?,
    }
    match job.durability {
        Durability::Fdatasync => file.sync_data()?,
        Durability::Fsync => file.sync_all()?,
        _ => {}
    }
    Ok(operation)
}

impl Transport for Threads {
    fn start(&mut self, operation: Operation) -> io::Result<()> {
        let operations = self.operations.as_ref().expect("the threads are running");
        operations.send(operation).map_err(|_| io::ErrorKind::BrokenPipe.into())
    }

    fn finished(&mut self) -> io::Result<Option<Operation>> {
        self.received.take().or_else(|| self.results.try_recv().ok()).transpose()
    }

    fn wait(&mut self, timeout: Option<Duration>) -> io::Result<()> {
        if self.received.is_none() {
            self.received = self.results.recv_timeout(timeout.unwrap_or(Duration::MAX)).ok();
        }
        Ok(())
    }
}

impl Drop for Threads {
    fn drop(&mut self) {
        self.operations = None;
        self.threads.drain(..).for_each(|thread| drop(thread.join()));
    }
}
