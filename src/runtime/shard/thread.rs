//! A shard's thread: pinned, with its own event loop, and with its panics turned into errors.

use std::any::Any;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::rc::Rc;
use std::sync::mpsc;
use std::thread::JoinHandle;

use super::Inbox;
use crate::base::types::units::format_cpu_list;
use crate::base::types::{Error, Result, ShardId};
use crate::runtime::io::{Choice, IoBackend, Runtime, system};

/// A running shard.
pub struct Thread {
    handle: JoinHandle<()>,
    pub io: Choice,
}

impl Thread {
    /// Starts a thread that builds its state and serves `inbox`. Returns once its loop exists.
    pub fn start<S: 'static>(
        shard: ShardId,
        cpu: Option<usize>,
        memory: usize,
        spin: std::time::Duration,
        backend: Option<IoBackend>,
        mut inbox: Inbox<S>,
        state: impl FnOnce() -> Rc<S> + Send + 'static,
    ) -> Result<Thread> {
        let (report, started) = mpsc::sync_channel(1);
        let main = move || {
            let (runtime, choice) = match set_up(cpu, memory, backend) {
                Ok(started) => started,
                Err(error) => return drop(report.send(Err(error))),
            };
            let _ = report.send(Ok(choice));
            runtime.spin_before_sleep(spin);
            let end = inbox.end.clone();
            let serve = async move { inbox.serve(&state()).await };
            if let Err(panic) = catch_unwind(AssertUnwindSafe(|| runtime.run(serve))) {
                let _ = end.set(Error::ShardFailed { shard: shard.0, reason: describe(&*panic) });
            }
        };
        let refused = |error| {
            Error::unsupported(format!("cannot start a thread: {error}; raise `ulimit -u`"))
        };
        let builder = std::thread::Builder::new().name(format!("corelog-{}", shard.0));
        let handle = builder.spawn(main).map_err(refused)?;
        Ok(Thread { handle, io: started.recv().unwrap_or(Err(Error::Closed))? })
    }

    /// Waits for the thread, and so for all its I/O, to end.
    pub fn join(self) {
        // The mailbox reports a panic.
        let _ = self.handle.join();
    }
}

/// Refuses a CPU that does not exist or that this process may not use.
pub fn check_cpus(cpus: &[usize]) -> Result<()> {
    let allowed = system::allowed_cpus().unwrap_or_default();
    match cpus.iter().find(|cpu| !allowed.contains(cpu)) {
        None => Ok(()),
        Some(cpu) => Err(Error::invalid_setting(format!(
            "CPU {cpu} does not exist, or this process may not use it; choose cores from {}",
            format_cpu_list(&allowed)
        ))),
    }
}

fn set_up(
    cpu: Option<usize>,
    memory: usize,
    backend: Option<IoBackend>,
) -> Result<(Runtime, Choice)> {
    if let Some(cpu) = cpu {
        system::pin(cpu).map_err(|error| {
            Error::unsupported(format!("cannot run on CPU {cpu}: {error}; choose other cores"))
        })?;
        // Before the ring and the arena exist, so that their pages are near this CPU.
        system::allocate_locally();
    }
    Runtime::new(memory, backend)
}

fn describe(panic: &(dyn Any + Send)) -> String {
    let text = panic.downcast_ref::<String>().map(String::as_str);
    text.or(panic.downcast_ref::<&str>().copied()).unwrap_or("it panicked").to_owned()
}
