//! What the publisher asks of each node, its own included. A call may arrive twice, or late.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use futures_lite::future;
use futures_util::{StreamExt, stream};
use serde::{Deserialize, Serialize};
use tokio::sync::{Semaphore, SetOnce};

use super::bucket::Manifest;
use super::session::{Session, name_of};
use super::store::{Cause, Fault};
use super::upload::{Outcome, Round, object_bytes};
use crate::base::types::{LeaderEpoch, NodeId, Offset, PartitionId};
use crate::cluster::node::Service;
use crate::runtime::io::{self, Signal};

/// How long a call waits for uploads, before the publisher has to ask again.
pub const UPLOAD_WAIT: Duration = Duration::from_secs(1);
const ROUND_TIME: Duration = Duration::from_secs(if cfg!(test) { 1 } else { 30 });
const CONCURRENCY: usize = 64;

/// A manifest's number and id.
pub type Version = (u64, u64);

/// Append only: nodes send these by position. An `attempt` is a random number for one round.
#[derive(Clone, Serialize, Deserialize)]
pub enum Call {
    /// Tells of the latest manifest, and how long ago the bucket had everything.
    Poll {
        latest: Version,
        lag: Duration,
    },
    /// The two steps of a snapshot point, as for a backup.
    Pause {
        attempt: u64,
    },
    Cut {
        attempt: u64,
    },
    Upload {
        attempt: u64,
        base: Version,
        is_full: bool,
    },
}

/// Append only: nodes send these by position.
#[derive(Clone, Serialize, Deserialize)]
pub enum Answer {
    Done,
    /// All that the node has appended since it started.
    Appended(u64),
    Uploading,
    Uploaded(Arc<Vec<(PartitionId, Outcome)>>),
}

type Cut = BTreeMap<PartitionId, (LeaderEpoch, Offset)>;
type Job = Rc<SetOnce<Answer>>;

pub struct Calls {
    session: Rc<Session>,
    memory: Arc<Semaphore>,
    pub object_bytes: usize,
    /// The latest attempt for which a cut was asked, and what that found.
    cut: RefCell<(u64, Rc<Cut>)>,
    /// The latest attempt for which uploads were asked. Those of any other stop.
    attempt: Cell<u64>,
    job: RefCell<Job>,
    replaced: Signal,
}

impl Calls {
    pub fn new(session: Rc<Session>, memory: usize) -> Rc<Calls> {
        let ((cut, attempt, job, replaced), object_bytes) =
            (Default::default(), object_bytes(memory));
        let memory = Arc::new(Semaphore::new(memory.max(object_bytes)));
        Rc::new(Calls { session, memory, object_bytes, cut, attempt, job, replaced })
    }

    pub async fn ask(
        self: &Rc<Self>,
        node: NodeId,
        call: Call,
        timeout: Duration,
    ) -> Result<Answer, Fault> {
        let silent = || {
            Cause::Unavailable
                .because(format!("node {node} does not answer; check that it runs, with --tier"))
        };
        let Some(cluster) =
            self.session.catalog.cluster().filter(|_| node != self.session.catalog.id)
        else {
            return io::timeout_at(io::now() + timeout, self.answer(call))
                .await
                .ok_or_else(silent)?;
        };
        let request = postcard::to_allocvec(&call).expect("a call is plain data");
        let answer = io::timeout_at(
            io::now() + timeout,
            cluster.relay((node, Service::Tier), &request, timeout),
        )
        .await;
        let answer =
            answer.and_then(|it| postcard::from_bytes::<Result<Answer, String>>(&it.ok()?).ok());
        answer
            .ok_or_else(silent)?
            .map_err(|problem| Cause::Unavailable.because(format!("on node {node}, {problem}")))
    }

    pub async fn answer(self: &Rc<Self>, call: Call) -> Result<Answer, Fault> {
        let (session, node) = (&self.session, &self.session.catalog.node);
        match call {
            Call::Poll { latest: (number, id), lag } => {
                io::now().checked_sub(lag).inspect(|at| session.on_complete(*at));
                session.reach(number, Some(id)).await?;
                Ok(Answer::Appended(
                    node.ports.iter().map(|it| it.metrics.appended_bytes.get()).sum(),
                ))
            }
            Call::Pause { attempt } if attempt == self.cut.borrow().0 => {
                Err(Cause::Unavailable.because("it is too late"))
            }
            Call::Pause { attempt } => {
                Ok(node.pause_commits(attempt).await.map(|()| Answer::Done)?)
            }
            Call::Cut { attempt } => {
                let (earlier, _) = self.cut.replace((attempt, Rc::default()));
                if earlier != attempt {
                    node.leases.release(earlier);
                }
                let ends = node.snapshot(attempt).await?.into_iter();
                self.cut.replace((
                    attempt,
                    Rc::new(ends.map(|(id, epoch, end)| (id, (epoch, end))).collect()),
                ));
                Ok(Answer::Done)
            }
            Call::Upload { attempt, base: (number, id), is_full } => {
                let base = session
                    .reach(number, Some(id))
                    .await
                    .inspect_err(|_| node.leases.release(attempt))?;
                if (base.number, base.id) != (number, id) {
                    node.leases.release(attempt);
                    return Err(Cause::Exists.because("another node has written a later manifest"));
                } else if self.attempt.replace(attempt) != attempt {
                    self.job.take();
                    self.replaced.notify();
                    io::spawn(self.clone().run_job(
                        attempt,
                        base,
                        is_full,
                        self.job.borrow().clone(),
                    ));
                }
                node.leases.renew(attempt);
                let job = self.job.borrow().clone();
                Ok(io::timeout_at(io::now() + UPLOAD_WAIT, job.wait())
                    .await
                    .cloned()
                    .unwrap_or(Answer::Uploading))
            }
        }
    }

    async fn run_job(self: Rc<Self>, attempt: u64, base: Arc<Manifest>, is_full: bool, job: Job) {
        let uploads = async {
            drop(job.set(Answer::Uploaded(self.upload_all(attempt, &base, is_full).await.into())))
        };
        future::or(self.replaced.until(|| self.attempt.get() != attempt), uploads).await;
        self.session.catalog.node.leases.release(attempt);
    }

    async fn upload_all(
        &self,
        attempt: u64,
        base: &Manifest,
        is_full: bool,
    ) -> Vec<(PartitionId, Outcome)> {
        let (session, catalog, memory) =
            (self.session.clone(), &self.session.catalog, self.memory.clone());
        let (number, deadline) = (base.number + 1, io::now() + ROUND_TIME);
        let round = Rc::new(Round {
            session,
            number,
            is_full,
            deadline,
            memory,
            object_bytes: self.object_bytes,
        });
        let cut =
            Some(self.cut.borrow().clone()).filter(|it| it.0 == attempt).unwrap_or_default().1;
        let (image, empty) = (catalog.image(), Arc::default());
        let led =
            image.assignments().filter(|(_, it)| it.leader == Some(catalog.id)).map(|(id, _)| id);
        let upload = async |id: PartitionId| {
            let uploaded = round
                .upload(id, base.contents.log(id).unwrap_or(&empty), cut.get(&id).copied())
                .await;
            let mut outcome = uploaded.unwrap_or_else(|fault| Outcome {
                problem: Some(fault.to_string()),
                ..Outcome::default()
            });
            outcome.problem =
                outcome.problem.map(|it| format!("for {}, {it}", name_of(&catalog.node, id)));
            (id, outcome)
        };
        stream::iter(led).map(&upload).buffer_unordered(CONCURRENCY).collect().await
    }
}
