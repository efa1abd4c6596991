//! This run of the node, as the controller knows it: registration, heartbeats and leaving.
//!
//! The view gets no image until that includes this run's registration. It loses its incarnation,
//! and the shards their roles, when another run replaces this one or the node has diverged.

use std::convert::Infallible;
use std::mem::replace;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use super::controller_client::{ControllerClient, unexpected};
use super::membership::{MemberFile, Membership};
use super::state::NodeState;
use crate::base::access::Access;
use crate::base::types::{Refusal, Result};
use crate::cluster::controller::{
    Application, Genesis, Incarnation, Registration, Reply, Request, Run,
};
use crate::cluster::peer::PROTOCOL;
use crate::cluster::quorum::Quorum;
use crate::runtime::io;

const HEARTBEATS_PER_SESSION: u32 = 8;
/// After this many sessions without a controller, a leader takes no more records.
const SESSIONS_UNTIL_ISOLATED: u32 = 3;
const TIMEOUT: Duration = Duration::from_secs(4);
pub(super) const DIVERGED: &str = "the cluster has gone on without changes that this node knows \
    to be committed, so the node keeps its files and stays out; stop it, and run `corelog cluster \
    recover` on its data directories";

pub struct Session<'a> {
    pub state: &'a NodeState,
    pub client: &'a ControllerClient,
    pub quorum: &'a Quorum,
    pub file: &'a MemberFile,
}

impl Session<'_> {
    /// Changes the membership file, and lets the quorum show the new age once it is durable.
    async fn save(&self, change: impl FnOnce(&mut Membership)) -> Result<()> {
        self.file.change(change).await.map(|age| self.quorum.guard.set_age(age))
    }

    pub async fn register(&self) -> Result<Incarnation> {
        let (config, identity) = (&self.state.config, self.file.get());
        let (&run, earlier) = identity.runs.split_last().expect("this run is listed");
        let access = match earlier.first() {
            None | Some(&Run::NONE) => Access::clone(&self.state.node.routes.load().access).into(),
            Some(_) => Vec::new(),
        };
        let mut application = Application {
            node: config.node,
            registration: Registration {
                run,
                raft_id: identity.raft_id,
                address: config.address.clone(),
                listeners: config.listeners.clone(),
                rack: config.rack.clone(),
                protocol: PROTOCOL.newest,
            },
            replaces: Incarnation(0),
            earlier_runs: earlier.to_vec(),
            genesis: self.genesis(&identity).await?,
            access,
            position: self.quorum.position(),
            was_member: identity.has_registered(),
            lost: identity.lost.clone(),
        };
        // A controller of an earlier version knows only of nodes that have lost everything.
        if !identity.lost.is_empty() && application.position.is_none() {
            application.earlier_runs = vec![Run::NONE];
        }
        self.state.set_problem(Some("it is registering with the controller".into()));
        let mut contested = 0;
        let incarnation = loop {
            let request = Request::Register(application.clone().into());
            match self.client.ask(&request, TIMEOUT, io::now() + 2 * TIMEOUT).await {
                Ok((_, Reply::Registered(incarnation))) => break incarnation,
                Ok((_, Reply::Replace(latest))) => application.replaces = latest,
                Ok((_, reply)) => return Err(unexpected(reply)),
                Err(refused) if refused.kind == Refusal::NoQuorum => {
                    contested = 0;
                    self.state.set_problem(Some(refused.to_string()));
                }
                Err(refused) if refused.kind == Refusal::Diverged => self.stay_out().await?,
                // The other process may be dead, and not fenced yet. Refusals are counted, and not
                // time, because nobody is fenced while there is no controller.
                Err(refused) if refused.kind == Refusal::DuplicateNode => {
                    contested += 1;
                    if contested > 3 * HEARTBEATS_PER_SESSION + 1 {
                        return Err(refused.into());
                    }
                    io::sleep(config.timing.session / HEARTBEATS_PER_SESSION).await;
                }
                Err(refused) => return Err(refused.into()),
            }
        };
        self.save(|identity| identity.on_registered(incarnation)).await?;
        self.state.observed.diverged.store(false, Relaxed);
        Ok(incarnation)
    }

    /// Gives up all roles, as this node has diverged. The caller keeps sending its request, so that
    /// each new controller learns of the divergence.
    async fn stay_out(&self) -> Result<()> {
        self.state.view.send_if_modified(|view| view.incarnation.take().is_some());
        if !self.state.surplus().diverged {
            self.save(|identity| identity.diverged = true).await?;
            self.state.observed.diverged.store(true, Relaxed);
            tracing::error!("{DIVERGED}");
        }
        self.state.set_problem(Some(DIVERGED.into()));
        io::sleep(self.state.config.timing.session / 2).await;
        Ok(())
    }

    /// Makes every earlier copy of the node's files out of date, for as long as those change.
    pub async fn advance_generation(&self) -> Result<Infallible> {
        let (ports, mut last) = (&self.state.node.ports, None);
        loop {
            io::sleep(self.state.config.timing.session).await;
            let writes: u64 = ports.iter().map(|port| port.metrics.journal_writes.get()).sum();
            let now = self.quorum.position().map(|position| (position, writes));
            // A drive that has failed shows in the node's health.
            if now != last && self.save(|identity| identity.serial += 1).await.is_ok() {
                last = now;
            }
        }
    }

    async fn genesis(&self, identity: &Membership) -> Result<Option<Genesis>> {
        if identity.founders.is_empty() {
            return Ok(None);
        }
        let metadata = self.state.node.metadata().await?;
        Ok(Some(Genesis::of(&metadata, identity.founders.clone())))
    }

    /// Ends only if the node has been removed, or another process has taken its place.
    pub async fn send_heartbeats(&self, incarnation: Incarnation) -> Result<Infallible> {
        let (state, session) = (self.state, self.state.config.timing.session);
        let (mut applied_revision, mut answered) = (state.applied_revision.subscribe(), io::now());
        // A revision that the node has not acted on, and since when.
        let mut unapplied: Option<(u64, Instant)> = None;
        // Short, so that a dead connection does not use up the session. It grows on a slow network.
        let mut timeout = session / 4;
        loop {
            let (began, applied) = (io::now(), *applied_revision.borrow_and_update());
            unapplied.take_if(|(revision, _)| *revision <= applied);
            // A node that cannot follow the image lets itself be fenced, so that it is not elected.
            let stuck = unapplied
                .is_some_and(|(_, since)| began - since > state.node.options.stall_deadline);
            if !stuck && self.quorum.check().is_ok() {
                let (node, surplus) = (state.config.node, state.surplus());
                let position = self.quorum.position();
                let heartbeat =
                    Request::Heartbeat { node, incarnation, applied, position, surplus };
                match self.client.ask(&heartbeat, timeout, began + 2 * timeout).await {
                    Ok((revision, _)) => {
                        (answered, unapplied) = (began, unapplied.or(Some((revision, began))));
                        // A call to a new controller takes three round trips, with its dial.
                        timeout = (4 * (io::now() - began)).clamp(session / 4, session);
                        if surplus.diverged {
                            self.save(|identity| identity.diverged = false).await?;
                            state.observed.diverged.store(false, Relaxed);
                            state.view.send_modify(|view| view.incarnation = Some(incarnation));
                        }
                    }
                    Err(refused) if refused.kind == Refusal::NoQuorum => {
                        timeout = session.min(2 * timeout)
                    }
                    // A node from a backup may take itself for the controller, beside the real one.
                    Err(refused) if refused.kind == Refusal::Diverged => {
                        if state.view.borrow().isolated {
                            self.stay_out().await?
                        }
                    }
                    Err(refused) => return Err(refused.into()),
                }
            }
            let isolated = io::now() - answered > session * SESSIONS_UNTIL_ISOLATED;
            state.view.send_if_modified(|it| replace(&mut it.isolated, isolated) != isolated);
            let joined = async {
                if applied >= incarnation.0 || applied_revision.changed().await.is_err() {
                    std::future::pending().await
                }
            };
            io::timeout_at(began + session / HEARTBEATS_PER_SESSION, joined).await;
        }
    }
}

pub async fn publish_images(state: Arc<NodeState>, quorum: Rc<Quorum>, incarnation: Incarnation) {
    let mut images = quorum.image.clone();
    loop {
        let image = images.borrow_and_update().clone();
        if image.revision >= incarnation.0 {
            let is_latest = image.check_run(state.config.node, incarnation).is_ok();
            state.view.send_modify(|view| {
                (view.image, view.incarnation) = (image, is_latest.then_some(incarnation))
            });
        }
        if images.changed().await.is_err() {
            // The quorum has stopped here, so the image will never be brought up to date.
            return state.view.send_modify(|view| view.incarnation = None);
        }
    }
}

pub async fn leave(state: &NodeState, client: &ControllerClient) -> Result<()> {
    let (view, node) = (state.view.borrow().clone(), state.config.node);
    let Some(incarnation) = view.incarnation.filter(|_| !view.isolated) else { return Ok(()) };
    let deadline = io::now() + TIMEOUT;
    let (revision, _) =
        client.ask(&Request::Leave { node, incarnation }, TIMEOUT, deadline).await?;
    let mut views = state.views();
    io::timeout_at(deadline, views.wait_for(|view| view.image.revision >= revision)).await;
    // The other nodes learn that it is committed from this one, if it is the controller.
    if view.image.members.len() > 1 {
        io::sleep(Duration::from_millis(300)).await;
    }
    Ok(())
}
