//! This run of the node, as the controller knows it: registering, heartbeats, reports and leaving.

use std::rc::Rc;
use std::time::{Duration, Instant};

use tokio::sync::mpsc;

use super::Agent;
use super::formation::Membership;
use crate::access::Access;
use crate::controller::{
    Application, Genesis, Incarnation, Registration, Reply, Report, Request, Run, TopicRequest,
};
use crate::engine::MEMBERSHIP;
use crate::io;
use crate::peer::PROTOCOL;
use crate::quorum::Shelf;
use crate::types::{Refusal, Result, Scope};

const HEARTBEATS_PER_SESSION: u32 = 8;
/// After this many sessions without a controller, a leader takes no more records.
const SESSIONS_UNTIL_ADRIFT: u32 = 3;
const PATIENCE: Duration = Duration::from_secs(4);
const REPORTS_PER_REQUEST: usize = 16_384;

impl Agent {
    pub(super) async fn register(
        &self,
        shelf: &Shelf,
        mut identity: Membership,
    ) -> Result<Incarnation> {
        let config = &self.cluster.config;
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
        };
        self.set_problem(Some("it is registering with the controller".into()));
        let mut contested_since = None;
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
                    contested_since = None;
                    self.set_problem(Some(refused.to_string()));
                }
                // The other process may be dead, and not fenced yet.
                Err(refused) if refused.kind == Refusal::DuplicateNode => {
                    if io::now() - *contested_since.get_or_insert(io::now())
                        > 3 * config.timing.session
                    {
                        return Err(refused.into());
                    }
                    io::sleep(config.timing.session / HEARTBEATS_PER_SESSION).await;
                }
                Err(refused) => return Err(refused.into()),
            }
        };
        (identity.runs, identity.founders) = (vec![run], Default::default());
        shelf.put(MEMBERSHIP, &identity).await?;
        self.dialer.borrow_mut().incarnation = incarnation.0;
        Ok(incarnation)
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

    /// Ends only if another process has taken this node's place.
    pub(super) async fn send_heartbeats(&self, incarnation: Incarnation) -> Result<()> {
        let (cluster, session) = (&self.cluster, self.cluster.config.timing.session);
        let (mut mirrored, mut answered) = (cluster.mirrored.subscribe(), io::now());
        // A revision that the node has not acted on, and since when.
        let mut owed: Option<(u64, Instant)> = None;
        loop {
            let (began, applied) = (io::now(), *mirrored.borrow_and_update());
            owed.take_if(|(revision, _)| *revision <= applied);
            // A node that cannot follow the image lets itself be fenced, so that it is not elected.
            let stuck =
                owed.is_some_and(|(_, since)| began - since > cluster.node.options.stall_deadline);
            if !stuck && self.quorum().check().is_ok() {
                let heartbeat =
                    Request::Heartbeat { node: cluster.config.node, incarnation, applied };
                match self.ask(&heartbeat, session / 4, began + session / 2).await {
                    Ok((revision, _)) => {
                        (answered, owed) = (began, owed.or(Some((revision, began))))
                    }
                    Err(refused) if refused.kind == Refusal::NoQuorum => {}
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
