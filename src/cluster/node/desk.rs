//! Being the controller, while this node leads the quorum: plan, commit, and only then answer.

use std::cell::RefCell;
use std::rc::Rc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::sync::oneshot;

use super::Agent;
use crate::base::types::{Refusal, Refused};
use crate::cluster::controller::{Draft, Image, Record, Reply, Request, Sessions, Surplus};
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
pub struct Desk {
    /// With the term in which they were begun.
    sessions: RefCell<Option<(u64, Sessions)>>,
    waiting: RefCell<Vec<(Request, oneshot::Sender<Answer>)>>,
    work: Signal,
}

impl Desk {
    /// Sends away whoever waits.
    pub fn close(&self) {
        self.sessions.take();
        self.waiting.take();
    }
}

impl Agent {
    /// Refuses a node that has applied an entry which the cluster lacks.
    async fn check_history(&self, request: &Request) -> Result<(), Refused> {
        let (node, position) = match request {
            Request::Register(application) => (application.node, application.position),
            Request::Heartbeat { node, position, .. } => (*node, *position),
            _ => return Ok(()),
        };
        let quorum = self.quorum();
        if !position.is_some_and(|it| self.desk.sessions.borrow().is_some() && quorum.lacks(it)) {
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
        self.desk.sessions.borrow_mut().iter_mut().for_each(|(_, it)| it.note(node, surplus));
        Err(Refusal::Diverged.because(format!("node {node} has metadata that the cluster lacks")))
    }

    pub(super) async fn serve_request(&self, request: Request) -> Answer {
        let (desk, quorum) = (&self.desk, self.quorum());
        let other = || quorum.leader().filter(|(node, _)| *node != self.cluster.config.node);
        let elsewhere = || Answer::Elsewhere(other().map(|(_, address)| address));
        // `control` cannot drop the sessions while its commit hangs, and a node whose heartbeats
        // are answered here does not look for the next controller.
        desk.sessions.borrow_mut().take_if(|_| quorum.term_in_control().is_none());
        if let Err(refused) = self.check_history(&request).await {
            return Answer::Refused(refused);
        }
        let (reply, answer) = oneshot::channel();
        match (&mut *desk.sessions.borrow_mut(), request) {
            (None, _) => return elsewhere(),
            // A heartbeat changes nothing that is stored, so it waits for no disk.
            (
                Some((_, sessions)),
                Request::Heartbeat { node, incarnation, applied, surplus, .. },
            ) => {
                let image = quorum.image.borrow();
                let heard = sessions.hear(&image, node, incarnation, applied, io::now());
                if heard.is_ok() && image.members[&node].surplus != surplus {
                    sessions.note(node, surplus);
                }
                return heard
                    .map_or_else(Answer::Refused, |()| Answer::Reply(image.revision, Reply::Done));
            }
            _ if desk.waiting.borrow().len() >= MAX_WAITING => {
                return Answer::Refused(Refusal::NoQuorum.because("the controller is overloaded"));
            }
            (_, request) => desk.waiting.borrow_mut().push((request, reply)),
        }
        desk.work.notify();
        answer.await.unwrap_or_else(|_| elsewhere())
    }

    pub(super) async fn control(self: Rc<Self>) {
        let (desk, quorum, config) = (&self.desk, self.quorum(), &self.cluster.config);
        let (mut predecessor, mut has_stood_aside) = (None, false);
        loop {
            io::timeout_at(io::now() + TICK, desk.work.until(|| !desk.waiting.borrow().is_empty()))
                .await;
            let (waiting, image) = (desk.waiting.take(), quorum.image.borrow().clone());
            let Some(term) = quorum.term_in_control() else {
                predecessor = quorum
                    .leader()
                    .map(|(node, _)| node)
                    .filter(|node| *node != config.node)
                    .or(predecessor);
                desk.sessions.take();
                continue;
            };
            let (mut draft, now) = (Draft::new(&image), io::now());
            let answers: Vec<_> = {
                let mut sessions = desk.sessions.borrow_mut();
                sessions.take_if(|(begun, _)| *begun != term);
                let (_, sessions) = sessions.get_or_insert_with(|| {
                    tracing::info!("this node is now the controller");
                    (term, Sessions::new(config.timing, predecessor.take(), now))
                });
                sessions.on_awake(now);
                // Voters that answer its calls and make none of their own probably cannot reach it,
                // and to fence them would stop every partition. If control comes back to this
                // node, they are no better, so it does not stand aside again.
                match sessions.hears_most_of(&quorum.voters(), config.node, now) {
                    Some(false) if !has_stood_aside => {
                        tracing::warn!(
                            "most voters send no heartbeats, so this node lets another be the \
                             controller; check that they can connect to {}",
                            config.address
                        );
                        has_stood_aside = true;
                        quorum.stand_aside();
                        continue;
                    }
                    heard => has_stood_aside &= heard != Some(true),
                }
                draft.tick(sessions, now);
                waiting
                    .into_iter()
                    .map(|(request, reply)| (draft.handle(request, sessions, now), reply))
                    .collect()
            };
            let (warnings, records) = (std::mem::take(&mut draft.warnings), draft.into_records());
            let (revision, news) =
                (image.revision + records.len() as u64, describe(&image, &records));
            if !records.is_empty() {
                let commit = quorum.commit(image.revision, records);
                drop(image);
                if !matches!(
                    io::timeout_at(now + config.call_timeout(), commit).await,
                    Some(Ok(true))
                ) {
                    continue;
                }
            }
            news.iter().for_each(|line| tracing::info!("{line}"));
            warnings.iter().take(MAX_WARNINGS).for_each(|line| tracing::warn!("{line}"));
            for (outcome, reply) in answers {
                drop(reply.send(
                    outcome.map_or_else(Answer::Refused, |reply| Answer::Reply(revision, reply)),
                ));
            }
        }
    }

    pub(super) async fn keep_seats(self: Rc<Self>) {
        let quorum = self.quorum();
        let stay_awake = async {
            loop {
                io::sleep(TICK).await;
                quorum.keep_quiet_if_cut_off();
                self.desk
                    .sessions
                    .borrow_mut()
                    .iter_mut()
                    .for_each(|(_, sessions)| sessions.on_awake(io::now()));
            }
        };
        let adjust = async {
            loop {
                io::sleep(TICK / 2).await;
                if quorum.term_in_control().is_some()
                    && let Some(Err(error)) = io::timeout_at(
                        io::now() + self.cluster.config.call_timeout(),
                        quorum.adjust_seats(),
                    )
                    .await
                {
                    tracing::debug!("the voters stay as they are for now: {error}");
                }
            }
        };
        futures_lite::future::or(stay_awake, adjust).await
    }
}

/// What an operator wants to read of these records.
fn describe(image: &Image, records: &[Record]) -> Vec<String> {
    let line = |record: &Record| match record {
        Record::Member(node, member) if member.live != image.is_live(*node) => {
            Some(match (member.live, member.left) {
                (true, _) => format!("node {node} is live"),
                (false, true) => format!("node {node} has left"),
                (false, false) => format!("node {node} is fenced, as its heartbeats have stopped"),
            })
        }
        Record::Version(version) => Some(format!("the cluster version is now {version}")),
        _ => None,
    };
    records.iter().filter_map(line).collect()
}
