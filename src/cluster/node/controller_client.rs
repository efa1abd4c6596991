//! Routes a request to the controller, wherever that is now, and retries it until a deadline.

use std::cell::{OnceCell, RefCell};
use std::rc::Rc;
use std::time::{Duration, Instant};

use futures_lite::future;
use tokio::sync::mpsc;

use super::active_controller::{ActiveController, Answer};
use super::local::LocalNode;
use crate::base::types::{Error, Refusal, Refused};
use crate::cluster::controller::{Image, Incarnation, Reply, Report, Request};
use crate::cluster::peer::{Caller, Purpose};
use crate::runtime::io;

const RETRY: Duration = Duration::from_millis(30);
const REPORT_TIMEOUT: Duration = Duration::from_secs(2);
const REPORTS_PER_REQUEST: usize = 16_384;

pub struct ControllerClient {
    local: Rc<LocalNode>,
    controller: Rc<ActiveController>,
    /// Made once the node has found its cluster, which the handshake names.
    caller: OnceCell<Caller>,
    /// The address that last answered as the controller, or that another node referred to.
    hint: RefCell<Option<String>>,
}

impl ControllerClient {
    pub fn new(local: Rc<LocalNode>, controller: Rc<ActiveController>) -> ControllerClient {
        ControllerClient { local, controller, caller: OnceCell::new(), hint: RefCell::default() }
    }

    /// Tries until `deadline`, with `timeout` for each call. Returns the reply with the revision in
    /// which it holds. After `NoQuorum`, the request may still take effect.
    pub async fn ask(
        &self,
        request: &Request,
        timeout: Duration,
        deadline: Instant,
    ) -> Result<(u64, Reply), Refused> {
        let mut cause = "no majority of the voters is running and in touch".into();
        let tries = async {
            let mut asks_any = false;
            loop {
                match self.try_once(request, timeout, asks_any).await {
                    Some(Answer::Reply(revision, reply)) => return Ok((revision, reply)),
                    Some(Answer::Refused(refused)) if refused.kind != Refusal::NoQuorum => {
                        return Err(refused);
                    }
                    Some(Answer::Refused(refused)) => cause = refused.message,
                    Some(Answer::Elsewhere(address)) => drop(self.hint.replace(address)),
                    None => drop(self.hint.take()),
                }
                // A node that the quorum does not write to any more knows an old leader.
                asks_any = io::random().is_multiple_of(2);
                io::sleep(RETRY).await;
            }
        };
        let outcome = io::timeout_at(deadline, tries).await;
        let message = || format!("the cluster has no controller: {cause}; try again");
        outcome.unwrap_or_else(|| Err(Refusal::NoQuorum.because(message())))
    }

    /// With `asks_any`, it does not rely on the leader that this node knows.
    async fn try_once(
        &self,
        request: &Request,
        timeout: Duration,
        asks_any: bool,
    ) -> Option<Answer> {
        let (quorum, me) = (self.local.quorum()?, self.local.state.config.node);
        let leader = quorum.leader();
        if quorum.term_in_control().is_some() {
            return Some(self.controller.serve(&self.local, request.clone()).await);
        }
        let known = leader.clone().filter(|(node, _)| *node != me && !asks_any);
        let likely = self.hint.borrow().clone().or(known.map(|(_, address)| address));
        let address = likely.or_else(|| self.any_peer(&quorum.image.borrow()))?;
        let replaced = async {
            while quorum.leader().is_none_or(|it| Some(&it) == leader.as_ref() || it.1 == address) {
                io::sleep(RETRY).await;
            }
            None
        };
        let caller =
            self.caller.get_or_init(|| Caller::new(self.local.dialer(), Purpose::Controller));
        let call = async { caller.call(&address, request, timeout).await.ok() };
        let answer = future::or(call, replaced).await;
        if matches!(answer, Some(Answer::Reply(..))) {
            self.hint.replace(Some(address));
        }
        answer
    }

    fn any_peer(&self, image: &Image) -> Option<String> {
        let config = &self.local.state.config;
        let voters =
            image.voters.iter().filter_map(|node| Some(&image.registration(*node)?.address));
        let all: Vec<_> =
            config.peers.values().chain(voters).filter(|it| **it != config.address).collect();
        all.get(io::random() as usize % all.len().max(1)).map(|address| address.to_string())
    }

    pub async fn forward_reports(
        self: Rc<Self>,
        incarnation: Incarnation,
        mut queue: mpsc::Receiver<Report>,
    ) {
        let (node, mut batch) = (self.local.state.config.node, Vec::new());
        while queue.recv_many(&mut batch, REPORTS_PER_REQUEST).await > 0 {
            let reports = std::mem::take(&mut batch);
            let request = Request::Report { node, incarnation, reports };
            let deadline = io::now() + REPORT_TIMEOUT;
            if let Err(refused) = self.ask(&request, REPORT_TIMEOUT, deadline).await {
                tracing::debug!("reports will be made again: {refused}");
            }
        }
    }
}

pub fn unexpected(reply: Reply) -> Error {
    Refusal::Invalid.because(format!("the controller answered {reply:?}")).into()
}
