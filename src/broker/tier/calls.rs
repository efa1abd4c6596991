//! What the publisher asks of each node, its own included. A call may arrive twice, or late.

use std::cell::RefCell;
use std::collections::{BTreeMap, VecDeque};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use futures_lite::future;
use futures_util::future::join_all;
use futures_util::{FutureExt, StreamExt, stream};
use serde::{Deserialize, Serialize};
use tokio::sync::{Semaphore, SetOnce};

use super::bucket::Manifest;
use super::partitions::name_of;
use super::session::Session;
use super::store::{Cause, Fault};
use super::upload::{Outcome, Uploader, object_bytes};
use crate::base::types::{LeaderEpoch, NodeId, Offset, PartitionId};
use crate::cluster::node::Service;
use crate::runtime::io::{self, Signal};

/// How long a call waits for uploads, before the publisher has to ask again.
const UPLOAD_WAIT: Duration = Duration::from_secs(1);
const ROUND_TIME: Duration = Duration::from_secs(if cfg!(test) { 1 } else { 30 });
const CONCURRENCY: usize = 64;
const REMEMBERED_ATTEMPTS: usize = 64;

/// A manifest's number and id.
pub type Version = (u64, u64);

/// Append only: nodes send these by position. An `attempt` is a random number for one round.
#[derive(Clone, Serialize, Deserialize)]
pub enum Call {
    /// Tells of the latest manifest, and how long ago the bucket had everything.
    Poll {
        latest: Version,
        lag: Option<Duration>,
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
    /// Asks which store the node has a manifest of.
    Address,
}

/// Append only: nodes send these by position.
#[derive(Clone, Serialize, Deserialize)]
pub enum Answer {
    Done,
    /// All that the node has appended since it started.
    Appended(u64),
    Uploading,
    Uploaded(Arc<Vec<(PartitionId, Outcome)>>),
    Address(String),
}

type Cut = BTreeMap<PartitionId, (LeaderEpoch, Offset)>;
type Job = Rc<SetOnce<Answer>>;

pub struct Calls {
    session: Rc<Session>,
    memory: Arc<Semaphore>,
    pub object_bytes: usize,
    /// The latest attempt for which a cut was asked, and what that found.
    cut: RefCell<(u64, Rc<Cut>)>,
    /// The attempts for which uploads were asked, the latest first. Those of the others have
    /// stopped.
    attempts: RefCell<VecDeque<u64>>,
    job: RefCell<Job>,
    replaced: Signal,
}

impl Calls {
    pub fn new(session: Rc<Session>, memory: usize) -> Rc<Calls> {
        let ((cut, attempts, job, replaced), object_bytes) =
            (Default::default(), object_bytes(memory));
        let memory = Arc::new(Semaphore::new(memory.max(object_bytes)));
        Rc::new(Calls { session, memory, object_bytes, cut, attempts, job, replaced })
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

    pub async fn ask_all(
        self: &Rc<Self>,
        nodes: &[NodeId],
        call: Call,
        timeout: Duration,
    ) -> Vec<Result<Answer, Fault>> {
        join_all(nodes.iter().map(|node| self.ask(*node, call.clone(), timeout))).await
    }

    /// The store that any other node of the cluster has used. It is `None` only if all say so.
    pub async fn address_in_use(self: &Rc<Self>) -> Result<Option<String>, Fault> {
        let image = self.session.catalog.image();
        let nodes = Vec::from_iter(image.members.keys().copied().filter(|it| image.is_live(*it)));
        let mut outcome = Ok(None);
        for answer in self.ask_all(&nodes, Call::Address, UPLOAD_WAIT).await {
            match answer {
                Ok(Answer::Address(url)) => return Ok(Some(url)),
                answer => outcome = answer.and(outcome),
            }
        }
        outcome
    }

    pub async fn answer(self: &Rc<Self>, call: Call) -> Result<Answer, Fault> {
        let (session, node) = (&self.session, &self.session.catalog.node);
        match call {
            Call::Poll { latest: (number, id), lag } => {
                lag.and_then(|lag| io::now().checked_sub(lag))
                    .inspect(|at| session.on_complete(*at));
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
            Call::Upload { attempt, base, is_full } => {
                let job = self
                    .job(attempt, base, is_full)
                    .await
                    .inspect_err(|_| node.leases.release(attempt))?;
                node.leases.renew(attempt);
                let answer = io::timeout_at(io::now() + UPLOAD_WAIT, job.wait()).await;
                Ok(answer.cloned().unwrap_or(Answer::Uploading))
            }
            Call::Address if session.is_established() || session.manifest().is_ok() => {
                Ok(Answer::Address(session.config.bucket.url.to_string()))
            }
            Call::Address => Ok(Answer::Done),
        }
    }

    /// Starts the attempt's uploads, unless that has been done.
    async fn job(
        self: &Rc<Self>,
        attempt: u64,
        version: Version,
        is_full: bool,
    ) -> Result<Job, Fault> {
        let base = self.session.reach(version.0, Some(version.1)).await?;
        let place = self.attempts.borrow().iter().position(|it| *it == attempt);
        if (base.number, base.id) != version || place > Some(0) {
            return Err(Cause::Exists.because("another node has taken the uploads over"));
        } else if place.is_none() {
            self.attempts.borrow_mut().push_front(attempt);
            self.attempts.borrow_mut().truncate(REMEMBERED_ATTEMPTS);
            let (this, job) = (self.clone(), Job::default());
            self.job.replace(job.clone());
            self.replaced.notify();
            io::spawn(async move {
                let uploads = async {
                    drop(job.set(Answer::Uploaded(
                        this.upload_all(attempt, &base, is_full).await.into(),
                    )))
                };
                future::or(this.replaced.until(|| this.attempts.borrow()[0] != attempt), uploads)
                    .await;
                this.session.catalog.node.leases.release(attempt);
            });
        }
        Ok(self.job.borrow().clone())
    }

    async fn upload_all(
        &self,
        attempt: u64,
        base: &Arc<Manifest>,
        is_full: bool,
    ) -> Vec<(PartitionId, Outcome)> {
        let (catalog, node) = (&self.session.catalog, &self.session.catalog.node);
        let uploader = Rc::new(Uploader {
            session: self.session.clone(),
            base: base.clone(),
            is_full,
            deadline: io::now() + ROUND_TIME,
            memory: self.memory.clone(),
            reads: Semaphore::new(node.ports.len()),
            object_bytes: self.object_bytes,
        });
        let cut =
            Some(self.cut.borrow().clone()).filter(|it| it.0 == attempt).unwrap_or_default().1;
        let upload = async |id: PartitionId| {
            let failed =
                |fault: Fault| Outcome { problem: Some(fault.to_string()), ..Outcome::default() };
            let mut outcome =
                uploader.upload(id, cut.get(&id).copied()).await.unwrap_or_else(failed);
            outcome.problem = outcome.problem.map(|it| format!("for {}, {it}", name_of(node, id)));
            (id, outcome)
        };
        let all = |ids: Vec<_>| {
            stream::iter(ids).map(&upload).buffer_unordered(CONCURRENCY).collect::<Vec<_>>()
        };
        let is_compacted = |id: &PartitionId| {
            node.routes.load().by_id(id.topic).is_some_and(|it| it.config.compact)
        };
        let image = catalog.image();
        let led = image.assignments().filter(|(_, it)| it.leader == Some(catalog.id));
        let (compacted, others) = led.map(|(id, _)| id).partition(is_compacted);
        // No compaction begins on this node until then.
        let compacted = all(compacted).inspect(|_| node.leases.release(attempt));
        <[_; 2]>::from(future::zip(compacted, all(others)).await).concat()
    }
}
