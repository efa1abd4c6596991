//! The handshake thread, which runs TLS handshakes and checks passwords.
//!
//! Both take milliseconds each, so they stay off the cores, on a thread of lower priority.

use anyhow::{Context, Result};
use tokio::sync::{mpsc, oneshot};

use crate::runtime::io::{self, Runtime, system};
use crate::settings::{SecuritySettings, Settings};
use crate::wire::security::Renewed;
use crate::wire::security::oauth::Tokens;
use crate::wire::security::tls::ListenerTls;

type Job = Box<dyn FnOnce() + Send>;

pub struct HandshakeThread {
    /// `None` if there is no TLS, login or authorizer, and so no thread.
    jobs: Option<mpsc::Sender<Job>>,
    pub tls: Option<Renewed<ListenerTls>>,
    pub tokens: Option<Tokens>,
}

impl HandshakeThread {
    pub fn open(settings: &Settings) -> Result<HandshakeThread> {
        let SecuritySettings { mechanisms, checks_acls, .. } = &settings.security;
        let (tls, tokens) = (ListenerTls::watch(settings)?, Tokens::watch(settings)?);
        let is_needed = tls.is_some() || !mechanisms.is_empty() || *checks_acls;
        Ok(HandshakeThread { jobs: is_needed.then(start_thread).transpose()?, tls, tokens })
    }

    pub fn is_running(&self) -> bool {
        self.jobs.is_some()
    }

    pub async fn spawn<F: Future<Output = ()> + 'static>(
        &self,
        task: impl FnOnce() -> F + Send + 'static,
    ) {
        if let Some(jobs) = &self.jobs {
            // The thread ends only with the process.
            let _ = jobs.send(Box::new(|| io::spawn(in_steps(task())))).await;
        }
    }

    /// Runs `task` on the thread, and returns its value, or `None` if there is no thread.
    pub async fn call<T: Send + 'static, F: Future<Output = T> + 'static>(
        &self,
        task: impl FnOnce() -> F + Send + 'static,
    ) -> Option<T> {
        let (reply, answer) = oneshot::channel();
        self.spawn(move || async move { drop(reply.send(task().await)) }).await;
        answer.await.ok()
    }
}

fn start_thread() -> Result<mpsc::Sender<Job>> {
    let ((jobs, mut inbox), (report, started)) =
        (mpsc::channel::<Job>(256), std::sync::mpsc::channel());
    let main = move || {
        system::lower_priority();
        let Ok(runtime) = Runtime::light().map_err(|error| report.send(error)) else { return };
        drop(report);
        runtime.run(async move {
            while let Some(job) = inbox.recv().await {
                job();
            }
        });
    };
    let builder = std::thread::Builder::new().name("corelog-login".into());
    builder.spawn(main).context("cannot start a thread; raise `ulimit -u`")?;
    started.recv().map_or(Ok(jobs), |error| Err(error.into()))
}

/// Yields the CPU after each step. Otherwise the shards wait for the kernel's next tick.
async fn in_steps<T>(work: impl Future<Output = T>) -> T {
    let mut work = std::pin::pin!(work);
    std::future::poll_fn(|context| {
        let step = work.as_mut().poll(context);
        std::thread::yield_now();
        step
    })
    .await
}
