//! This run of the node, as the controller knows it: registering, heartbeats, reports and leaving.

use std::convert::Infallible;
use std::rc::Rc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use tokio::sync::mpsc;

use super::Agent;
use super::membership::{MemberFile, Membership};
use crate::base::access::Access;
use crate::base::types::{Refusal, Result, Scope};
use crate::cluster::controller::{
    Application, Genesis, Incarnation, Registration, Reply, Report, Request, Run, TopicRequest,
};
use crate::cluster::peer::PROTOCOL;
use crate::runtime::io;

const HEARTBEATS_PER_SESSION: u32 = 8;
/// After this many sessions without a controller, a leader takes no more records.
const SESSIONS_UNTIL_ADRIFT: u32 = 3;
const PATIENCE: Duration = Duration::from_secs(4);
const REPORTS_PER_REQUEST: usize = 16_384;
pub(super) const DIVERGED: &str = "the cluster has gone on without changes that this node knows \
    to be committed, so the node keeps its files and stays out; stop it, and run `corelog cluster \
    recover` on its data directories";

impl Agent {
    pub(super) async fn register(&self, file: &MemberFile) -> Result<Incarnation> {
        let (config, identity) = (&self.cluster.config, file.get());
        let (&run, earlier) = identity.runs.split_last().expect("this run is listed");
        let (address, listeners, rack) =
            (config.address.clone(), config.listeners.clone(), config.rack.clone());
        let access = match earlier.first() {
            None | Some(&Run::NONE) => {
                Access::clone(&self.cluster.node.routes.load().access).into()
            }
            Some(_) => Vec::new(),
        };
        let mut application = Application {
            node: config.node,
            registration: Registration {
                run,
                seat: identity.seat,
                address,
                listeners,
                rack,
                protocol: PROTOCOL.newest,
            },
            replaces: Incarnation(0),
            earlier_runs: earlier.to_vec(),
            genesis: self.genesis(&identity).await?,
            access,
            position: self.quorum().position(),
            was_member: identity.has_registered(),
            lost: identity.lost.clone(),
        };
        // A controller of an earlier version knows only of nodes that have lost everything.
        if !identity.lost.is_empty() && application.position.is_none() {
            application.earlier_runs = vec![Run::NONE];
        }
        self.set_problem(Some("it is registering with the controller".into()));
        let mut contested = 0;
        let incarnation = loop {
            match self
                .ask(
                    &Request::Register(application.clone().into()),
                    PATIENCE,
                    io::now() + 2 * PATIENCE,
                )
                .await
            {
                Ok((_, Reply::Registered(incarnation))) => break incarnation,
                Ok((_, Reply::Replace(latest))) => application.replaces = latest,
                Ok((_, reply)) => {
                    return Err(Refusal::Invalid
                        .because(format!("the controller answered {reply:?}"))
                        .into());
                }
                Err(refused) if refused.kind == Refusal::NoQuorum => {
                    contested = 0;
                    self.set_problem(Some(refused.to_string()));
                }
                Err(refused) if refused.kind == Refusal::Diverged => self.stay_out(file).await?,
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
        self.quorum().set_age(file.change(|identity| identity.on_registered(incarnation)).await?);
        self.cluster.observed.diverged.store(false, Relaxed);
        self.dialer.borrow_mut().incarnation = incarnation.0;
        Ok(incarnation)
    }

    /// The caller goes on asking, so that each controller learns of it.
    async fn stay_out(&self, file: &MemberFile) -> Result<()> {
        self.cluster.view.send_if_modified(|view| view.incarnation.take().is_some());
        if !self.cluster.surplus().diverged {
            self.quorum().set_age(file.change(|identity| identity.diverged = true).await?);
            self.cluster.observed.diverged.store(true, Relaxed);
            tracing::error!("{DIVERGED}");
        }
        self.set_problem(Some(DIVERGED.into()));
        io::sleep(self.cluster.config.timing.session / 2).await;
        Ok(())
    }

    /// Makes every earlier copy of the node's files out of date, for as long as those change.
    pub(super) async fn advance_stamp(&self, file: &MemberFile) -> Result<Infallible> {
        let (ports, mut last) = (&self.cluster.node.ports, None);
        loop {
            io::sleep(self.cluster.config.timing.session).await;
            let writes: u64 = ports.iter().map(|port| port.metrics.journal_writes.get()).sum();
            let now = self.quorum().position().map(|position| (position, writes));
            // A drive that has failed shows in the node's health.
            if now != last
                && let Ok(age) = file.change(|identity| identity.serial += 1).await
            {
                self.quorum().set_age(age);
                last = now;
            }
        }
    }

    async fn genesis(&self, identity: &Membership) -> Result<Option<Genesis>> {
        if identity.founders.is_empty() {
            return Ok(None);
        }
        let metadata = self.cluster.node.metadata().await?;
        let topics = metadata.topics().map(|topic| TopicRequest {
            id: topic.id,
            name: topic.name.clone(),
            partitions: topic.drives.len() as u32,
            replicas: None,
            assignments: None,
            settings: topic.settings.clone(),
        });
        Ok(Some(Genesis {
            founders: identity.founders.clone(),
            topics: topics.collect(),
            defaults: metadata.defaults(Scope::Cluster).clone(),
            own_settings: metadata.defaults(Scope::Broker).clone(),
            next_producer_id: metadata.next_producer_id(),
        }))
    }

    pub(super) async fn publish_images(self: Rc<Self>, incarnation: Incarnation) {
        let mut images = self.quorum().image.clone();
        loop {
            let image = images.borrow_and_update().clone();
            if image.revision >= incarnation.0 {
                let is_latest = image.check_run(self.cluster.config.node, incarnation).is_ok();
                self.cluster.view.send_modify(|view| {
                    (view.image, view.incarnation) = (image, is_latest.then_some(incarnation))
                });
            }
            if images.changed().await.is_err() {
                // The quorum has stopped here, so what the node knows will never be
                // brought up to date.
                return self.cluster.view.send_modify(|view| view.incarnation = None);
            }
        }
    }

    /// Ends only if the node has been removed, or another process has taken its place.
    pub(super) async fn send_heartbeats(
        &self,
        file: &MemberFile,
        incarnation: Incarnation,
    ) -> Result<Infallible> {
        let (cluster, session) = (&self.cluster, self.cluster.config.timing.session);
        let (mut mirrored, mut answered) = (cluster.mirrored.subscribe(), io::now());
        // A revision that the node has not acted on, and since when.
        let mut owed: Option<(u64, Instant)> = None;
        // Short, so that a dead connection costs no session. It grows on a slow network.
        let mut patience = session / 4;
        loop {
            let (began, applied) = (io::now(), *mirrored.borrow_and_update());
            owed.take_if(|(revision, _)| *revision <= applied);
            // A node that cannot follow the image lets itself be fenced, so that it is not elected.
            let stuck =
                owed.is_some_and(|(_, since)| began - since > cluster.node.options.stall_deadline);
            if !stuck && self.quorum().check().is_ok() {
                let (node, surplus) = (cluster.config.node, cluster.surplus());
                let position = self.quorum().position();
                let heartbeat =
                    Request::Heartbeat { node, incarnation, applied, position, surplus };
                match self.ask(&heartbeat, patience, began + 2 * patience).await {
                    Ok((revision, _)) => {
                        (answered, owed) = (began, owed.or(Some((revision, began))));
                        // A call to a new controller takes three round trips, with its dial.
                        patience = (4 * (io::now() - began)).clamp(session / 4, session);
                        if surplus.diverged {
                            self.quorum().set_age(file.change(|it| it.diverged = false).await?);
                            cluster.observed.diverged.store(false, Relaxed);
                            cluster.view.send_modify(|view| view.incarnation = Some(incarnation));
                        }
                    }
                    Err(refused) if refused.kind == Refusal::NoQuorum => {
                        patience = session.min(2 * patience)
                    }
                    // A node from a backup may take itself for the controller, beside the real one.
                    Err(refused) if refused.kind == Refusal::Diverged => {
                        if cluster.view.borrow().adrift {
                            self.stay_out(file).await?
                        }
                    }
                    Err(refused) => return Err(refused.into()),
                }
            }
            let adrift = io::now() - answered > session * SESSIONS_UNTIL_ADRIFT;
            cluster
                .view
                .send_if_modified(|view| std::mem::replace(&mut view.adrift, adrift) != adrift);
            let joined = async {
                if applied >= incarnation.0 || mirrored.changed().await.is_err() {
                    std::future::pending().await
                }
            };
            io::timeout_at(began + session / HEARTBEATS_PER_SESSION, joined).await;
        }
    }

    pub(super) async fn forward_reports(
        self: Rc<Self>,
        incarnation: Incarnation,
        mut outgoing: mpsc::Receiver<Report>,
    ) {
        let mut reports = Vec::new();
        while outgoing.recv_many(&mut reports, REPORTS_PER_REQUEST).await > 0 {
            let request = Request::Report {
                node: self.cluster.config.node,
                incarnation,
                reports: std::mem::take(&mut reports),
            };
            if let Err(refused) = self.ask(&request, PATIENCE / 2, io::now() + PATIENCE / 2).await {
                tracing::debug!("reports will be made again: {refused}");
            }
        }
    }

    pub(super) async fn leave(self: Rc<Self>) -> Result<()> {
        let (view, node) = (self.cluster.view.borrow().clone(), self.cluster.config.node);
        let Some(incarnation) = view.incarnation.filter(|_| !view.adrift) else { return Ok(()) };
        let deadline = io::now() + PATIENCE;
        let (revision, _) =
            self.ask(&Request::Leave { node, incarnation }, PATIENCE, deadline).await?;
        let mut views = self.cluster.views();
        io::timeout_at(deadline, views.wait_for(|view| view.image.revision >= revision)).await;
        // The other nodes learn that it is committed from this one, if it is the controller.
        if view.image.members.len() > 1 {
            io::sleep(Duration::from_millis(300)).await;
        }
        Ok(())
    }
}
