//! The controller's work while this node leads the quorum: plan, commit, and only then answer.
//!
//! Sessions belong to one term. They are dropped as soon as the node is seen to have lost control.

use std::cell::RefCell;
use std::time::Duration;

use futures_util::future::join_all;
use serde::{Deserialize, Serialize};
use tokio::sync::oneshot;

use super::local::LocalNode;
use super::state::Config;
use crate::base::types::{NodeId, Refusal, Refused};
use crate::cluster::controller::{Image, PendingChange, Record, Reply, Request, Sessions, Surplus};
use crate::cluster::quorum::Quorum;
use crate::runtime::io::{self, Signal};

const TICK: Duration = Duration::from_millis(50);
/// The requests that wait for a commit. More are told to try again.
const MAX_WAITING: usize = 4096;
/// The warnings of one commit that are logged.
const MAX_WARNINGS: usize = 100;

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Answer {
    /// With the revision of the image in which it holds.
    Reply(u64, Reply),
    Refused(Refused),
    /// This node is not the controller. The one at this address may be.
    Elsewhere(Option<String>),
}

#[derive(Default)]
pub struct ActiveController {
    /// `None` while this node is not the controller.
    term: RefCell<Option<Term>>,
    waiting: RefCell<Vec<(Request, oneshot::Sender<Answer>)>>,
    work: Signal,
}

struct Term {
    number: u64,
    sessions: Sessions,
}

impl ActiveController {
    /// Ends the term. The requests that wait are told to ask elsewhere.
    pub fn close(&self) {
        self.term.take();
        self.waiting.take();
    }

    /// Refuses a node that has applied an entry which the cluster lacks.
    async fn check_history(&self, quorum: &Quorum, request: &Request) -> Result<(), Refused> {
        let (node, position) = match request {
            Request::Register(application) => (application.node, application.position),
            Request::Heartbeat { node, position, .. } => (*node, *position),
            _ => return Ok(()),
        };
        if !position.is_some_and(|it| self.term.borrow().is_some() && quorum.guard.lacks(it)) {
            return Ok(());
        }
        // A controller that has been replaced lacks entries too.
        if !quorum.confirm_control().await {
            return Err(Refusal::NoQuorum.because("the controller is being replaced"));
        }
        let known = quorum.image.borrow().members.get(&node).map(|it| it.surplus);
        // The only voter may be the old copy, unless the other has itself led without it.
        let has_led = position.is_some_and(|it| it.leader.node() == node);
        if !known.is_some_and(|it| it.diverged || has_led) && quorum.is_only_voter() {
            let message = format!("the only voter lacks metadata that node {node} has");
            return Err(Refusal::NoQuorum.because(message));
        }
        let surplus = Surplus { diverged: true, ..known.unwrap_or_default() };
        self.term.borrow_mut().iter_mut().for_each(|it| it.sessions.note(node, surplus));
        Err(Refusal::Diverged.because(format!("node {node} has metadata that the cluster lacks")))
    }

    /// The quorum must have been opened.
    pub async fn serve(&self, local: &LocalNode, request: Request) -> Answer {
        let quorum = local.quorum().expect("the quorum has been opened");
        let other = || quorum.leader().filter(|(node, _)| *node != local.state.config.node);
        let elsewhere = || Answer::Elsewhere(other().map(|(_, address)| address));
        // `run` cannot drop the sessions while its commit hangs, and a node whose heartbeats
        // are answered here does not look for the next controller.
        self.term.borrow_mut().take_if(|_| quorum.term_in_control().is_none());
        if let Err(refused) = self.check_history(&quorum, &request).await {
            return Answer::Refused(refused);
        }
        let (reply, answer) = oneshot::channel();
        match (self.term.borrow_mut().as_mut().map(|it| &mut it.sessions), request) {
            (None, _) => return elsewhere(),
            // A heartbeat changes nothing that is stored, so it waits for no disk.
            (Some(sessions), Request::Heartbeat { node, incarnation, applied, surplus, .. }) => {
                let image = quorum.image.borrow();
                let heard = sessions.hear(&image, node, incarnation, applied, io::now());
                if heard.is_ok() && image.members[&node].surplus != surplus {
                    sessions.note(node, surplus);
                }
                return heard
                    .map_or_else(Answer::Refused, |()| Answer::Reply(image.revision, Reply::Done));
            }
            _ if self.waiting.borrow().len() >= MAX_WAITING => {
                return Answer::Refused(Refusal::NoQuorum.because("the controller is overloaded"));
            }
            (_, request) => self.waiting.borrow_mut().push((request, reply)),
        }
        self.work.notify();
        answer.await.unwrap_or_else(|_| elsewhere())
    }

    /// Plans each round of requests as one batch, and commits it.
    pub async fn run(&self, quorum: &Quorum, config: &Config) {
        let (mut predecessor, mut has_resigned) = (None, false);
        loop {
            let has_work = self.work.until(|| !self.waiting.borrow().is_empty());
            io::timeout_at(io::now() + TICK, has_work).await;
            let (waiting, image) = (self.waiting.take(), quorum.image.borrow().clone());
            let Some(number) = quorum.term_in_control() else {
                let leader = quorum.leader().map(|(node, _)| node);
                predecessor = leader.filter(|node| *node != config.node).or(predecessor);
                self.term.take();
                continue;
            };
            let (mut pending, now) = (PendingChange::new(&image), io::now());
            let answers: Vec<_> = {
                let mut term = self.term.borrow_mut();
                term.take_if(|it| it.number != number);
                let Term { sessions, .. } = term.get_or_insert_with(|| {
                    tracing::info!("this node is now the controller");
                    Term { number, sessions: Sessions::new(config.timing, predecessor.take(), now) }
                });
                sessions.detect_pause(now);
                // Voters that answer this node's calls and make none probably cannot reach it, and
                // fencing them would stop every partition. So it resigns, but only once: if control
                // comes back to this node, the others did no better.
                match sessions.hears_most_of(&quorum.voters(), config.node, now) {
                    Some(false) if !has_resigned => {
                        tracing::warn!(
                            "most voters send no heartbeats, so this node lets another be the \
                             controller; check that they can connect to {}",
                            config.address
                        );
                        has_resigned = true;
                        quorum.resign();
                        continue;
                    }
                    heard => has_resigned &= heard != Some(true),
                }
                pending.tick(sessions, now);
                let plan = |(request, reply)| (pending.handle(request, sessions, now), reply);
                waiting.into_iter().map(plan).collect()
            };
            let warnings = std::mem::take(&mut pending.warnings);
            let records = pending.into_records();
            let revision = image.revision + records.len() as u64;
            let events = describe(&image, &records);
            if !records.is_empty() {
                let commit = quorum.commit(image.revision, records);
                drop(image);
                let outcome = io::timeout_at(now + config.call_timeout(), commit).await;
                let Some(Ok(true)) = outcome else { continue };
            }
            events.iter().for_each(|line| tracing::info!("{line}"));
            warnings.iter().take(MAX_WARNINGS).for_each(|line| tracing::warn!("{line}"));
            for (outcome, reply) in answers {
                let answer = outcome.map_or_else(Answer::Refused, |it| Answer::Reply(revision, it));
                drop(reply.send(answer));
            }
        }
    }

    /// Calls each live node that has missed a heartbeat, to learn whether its process has ended.
    pub async fn probe(&self, local: &LocalNode, quorum: &Quorum) {
        let config = &local.state.config;
        loop {
            io::sleep(TICK / 2).await;
            let (image, called) = (quorum.image.borrow().clone(), io::now());
            let is_late = |node: &&NodeId| {
                let term = self.term.borrow();
                let sessions = term.as_ref().map(|it| &it.sessions);
                **node != config.node
                    && image.is_live(**node)
                    && sessions.is_some_and(|it| it.is_late(**node, called))
            };
            let call = async |node: &NodeId| {
                let address = &image.registration(*node)?.address;
                let (dialer, deadline) = (local.dialer(), called + config.timing.session / 8);
                io::timeout_at(deadline, dialer.is_refused_at(address)).await?.then_some(())?;
                self.term.borrow_mut().as_mut().map(|it| it.sessions.on_refused(*node, called))
            };
            if !join_all(image.members.keys().filter(is_late).map(&call)).await.is_empty() {
                io::sleep(2 * TICK).await;
            }
        }
    }

    /// Does what must go on while a commit hangs, and keeps the voters as the image has them.
    pub async fn maintain(&self, quorum: &Quorum, config: &Config) {
        let tick = async {
            loop {
                io::sleep(TICK).await;
                quorum.mute_if_isolated();
                if let Some(term) = &mut *self.term.borrow_mut() {
                    term.sessions.detect_pause(io::now());
                }
            }
        };
        let adjust = async {
            loop {
                io::sleep(TICK / 2).await;
                let deadline = io::now() + config.call_timeout();
                if quorum.term_in_control().is_some()
                    && let Some(Err(error)) = io::timeout_at(deadline, quorum.adjust_voters()).await
                {
                    tracing::debug!("the voters stay as they are for now: {error}");
                }
            }
        };
        futures_lite::future::or(tick, adjust).await
    }
}

/// The lines that are logged for an operator once these records are committed.
fn describe(image: &Image, records: &[Record]) -> Vec<String> {
    let line = |record: &Record| match record {
        Record::Member(node, member) if member.live != image.is_live(*node) => {
            Some(match (member.live, member.left) {
                (true, _) => format!("node {node} is live"),
                (false, true) => format!("node {node} has left"),
                (false, false) => format!(
                    "node {node} is fenced, as it sends no heartbeats or refuses connections"
                ),
            })
        }
        Record::Version(version) => Some(format!("the cluster version is now {version}")),
        _ => None,
    };
    records.iter().filter_map(line).collect()
}
