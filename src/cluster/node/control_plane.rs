//! Builds the parts of the control plane, and runs their tasks in the order of a node's life: it
//! finds its cluster, starts replication, opens the quorum, and registers.

use std::cell::OnceCell;
use std::convert::Infallible;
use std::rc::Rc;
use std::sync::Arc;

use futures_lite::future;
use futures_util::future::{join4, try_join};
use tokio::sync::mpsc;
use uuid::Uuid;

use super::active_controller::ActiveController;
use super::controller_client::ControllerClient;
use super::listener::PeerListener;
use super::local::LocalNode;
use super::membership::MemberFile;
use super::session::{self, Session};
use super::state::NodeState;
use super::{formation, health, metadata_follower, metrics, only_voter, quorum_reset, surplus};
use crate::base::types::{Refusal, Result};
use crate::cluster::controller::Report;
use crate::cluster::peer::{Multiplexer, Network};
use crate::cluster::replication::{Context, Throttle};
use crate::runtime::io;

/// Reports that wait for the controller. More are dropped, and made again later.
const MAX_REPORTS: usize = 65_536;

pub struct ControlPlane {
    pub local: Rc<LocalNode>,
    pub controller: Rc<ActiveController>,
    pub client: Rc<ControllerClient>,
    relay: OnceCell<Multiplexer>,
}

impl ControlPlane {
    pub fn start(state: Arc<NodeState>, network: Arc<dyn Network>, own_cluster: Uuid) -> Rc<Self> {
        let local = Rc::new(LocalNode::new(state, network));
        let controller = Rc::<ActiveController>::default();
        let client = Rc::new(ControllerClient::new(local.clone(), controller.clone()));
        let listener = PeerListener::start(local.clone(), controller.clone());
        let control_plane = Rc::new(Self { local, controller, client, relay: OnceCell::new() });
        let running = control_plane.clone();
        io::spawn(async move {
            if let Err(error) = running.run(&listener, own_cluster).await {
                let _ = running.local.state.rejection.set(error);
            }
        });
        control_plane
    }

    /// Only for a node that has found its cluster, which the handshake names.
    pub fn relay(&self) -> &Multiplexer {
        self.relay.get_or_init(|| Multiplexer::new(self.local.dialer()))
    }

    async fn run(&self, listener: &PeerListener, own_cluster: Uuid) -> Result<()> {
        let (local, state) = (&self.local, &self.local.state);
        let file = formation::find_cluster(local, own_cluster).await?;
        state.lineage.get_or_init(|| file.get().lineage);
        surplus::remove_unfinished_copies(state).await;
        io::spawn(surplus::count_forever(state.clone()));

        let (reports, outgoing) = mpsc::channel(MAX_REPORTS);
        let throttle = Arc::new(Throttle::new(state.config.reassignment_rate));
        let (dialer, view, max_lag) = (local.dialer(), state.views(), state.config.max_lag);
        let context = Context { dialer, view, reports, max_lag, throttle };
        listener.start_replication(&context).await?;

        let member = async {
            let Err(error) = self.take_part(&file, &context, outgoing).await;
            if error.refusal() == Some(Refusal::Removed) {
                file.change(|identity| identity.removed = true).await?;
                return Err::<(), _>(formation::removal(state.config.node));
            }
            Err(error)
        };
        try_join(member, formation::watch_for_rebuilds(local)).await.map(drop)
    }

    /// Opens the quorum and registers, again under a new Raft id if the files turn out to be stale.
    async fn take_part(
        &self,
        file: &MemberFile,
        context: &Context,
        reports: mpsc::Receiver<Report>,
    ) -> Result<Infallible> {
        let (local, state, client) = (&self.local, &self.local.state, &self.client);
        let mut unclaimed_reports = Some(reports);
        loop {
            if file.get().stale {
                quorum_reset::reset_stale(local, file).await?;
            }
            let quorum = local.open_quorum(file).await?;
            let member = async {
                quorum.guard.until_checked().await;
                let session = Session { state, client, quorum: &quorum, file };
                let incarnation = session.register().await?;
                local.incarnation.set(incarnation);
                let reports = unclaimed_reports.take().expect("a run registers once");
                io::spawn(session::publish_images(state.clone(), quorum.clone(), incarnation));
                io::spawn(metadata_follower::run(state.clone(), incarnation));
                io::spawn(client.clone().forward_reports(incarnation, reports));
                io::spawn(health::watch(state.clone(), quorum.clone(), context.reports.clone()));
                future::or(session.send_heartbeats(incarnation), session.advance_generation()).await
            };
            let control = async {
                let observe = metrics::observe(state, &quorum, &context.throttle);
                let maintain = self.controller.maintain(&quorum, &state.config);
                let probe = self.controller.probe(&self.local, &quorum);
                join4(self.controller.run(&quorum, &state.config), maintain, probe, observe).await;
                future::pending().await
            };
            let vote = async {
                only_voter::prepare_for_election(local, &quorum, file).await?;
                let run = async { Ok(quorum.run().await) };
                future::or(run, only_voter::keep_checking(local, &quorum)).await
            };
            let tasks = future::or(vote, future::or(member, control));
            let stale = async { Ok(quorum.guard.until_stale().await) };
            let evidence = future::or(stale, async { tasks.await.map(|it| match it {}) }).await?;
            quorum.close().await;
            self.controller.close();
            tracing::warn!("{}: {evidence}", quorum_reset::OLD_COPY);
            file.change(|identity| identity.stale = true).await?;
            if unclaimed_reports.is_none() {
                let message =
                    "this node's files are an old copy; start it again, and it catches up";
                return Err(Refusal::Invalid.because(message).into());
            }
        }
    }
}
