//! Accepts the connections of other nodes, and hands each to the part that its purpose names.
//!
//! A connection for a part that has not started is closed, and the caller tries again.

use std::cell::{OnceCell, RefCell};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{Semaphore, mpsc};

use super::active_controller::ActiveController;
use super::discovery::PeerInfo;
use super::local::LocalNode;
use crate::base::types::Result;
use crate::cluster::peer::{Detached, Failure, Link, Purpose, answer_calls, answer_multiplexed};
use crate::cluster::replication::{self, Context, read_for_repair};
use crate::runtime::io;

/// Each node has about four to the controller. Those from leaders move to a shard, and don't count.
const MAX_CONNECTIONS: usize = 8192;

pub struct PeerListener {
    local: Rc<LocalNode>,
    controller: Rc<ActiveController>,
    /// Where connections from leaders go. It is set once every shard replicates.
    shards: OnceCell<Vec<mpsc::Sender<Detached>>>,
    /// A peer that keeps calling is logged only once.
    last_refusal: RefCell<String>,
}

impl PeerListener {
    pub fn start(local: Rc<LocalNode>, controller: Rc<ActiveController>) -> Rc<PeerListener> {
        let (shards, last_refusal) = Default::default();
        let listener = Rc::new(PeerListener { local, controller, shards, last_refusal });
        io::spawn(listener.clone().accept_forever());
        listener
    }

    pub async fn start_replication(&self, context: &Context) -> Result<()> {
        let (node, mut shards) = (&self.local.state.node, Vec::new());
        for shard in node.shards() {
            let ((sender, leaders), context) = (mpsc::channel(1024), context.clone());
            node.mailbox(shard).send(|it| replication::start(it.clone(), context, leaders)).await?;
            shards.push(sender);
        }
        self.shards.get_or_init(|| shards);
        Ok(())
    }

    async fn accept_forever(self: Rc<Self>) {
        let acceptor = self.local.dialer().network.acceptor();
        let permits = Arc::new(Semaphore::new(MAX_CONNECTIONS));
        loop {
            let permit = permits.clone().acquire_owned().await.expect("it stays open");
            let Ok(link) = acceptor.accept().await else {
                io::sleep(Duration::from_millis(10)).await;
                continue;
            };
            let listener = self.clone();
            io::spawn(async move {
                if let Err(Failure::Refused(reason)) = listener.serve(link).await
                    && listener.last_refusal.replace(reason.clone()) != reason
                {
                    tracing::warn!("refused a peer: {reason}");
                }
                drop(permit);
            });
        }
    }

    async fn serve(&self, link: Link) -> Result<(), Failure> {
        let (local, state) = (&self.local, &self.local.state);
        let (dialer, registered) = (local.dialer(), local.incarnation.get());
        // Until it has read its directory, a member would pass for a new node.
        if dialer.lineage.is_none() && state.node.was_member() {
            return Ok(());
        }
        let (caller, purpose) = dialer.read_hello(&link).await?;
        match (purpose, local.quorum(), self.shards.get()) {
            (Purpose::Discovery, ..) => {
                answer_calls(&link, async |()| PeerInfo::of(local, caller)).await?
            }
            (Purpose::Quorum, Some(_), _) => {
                let latest = || local.quorum().expect("it has been opened");
                answer_calls(&link, async |envelope| latest().answer(envelope).await).await?
            }
            (Purpose::Controller, Some(_), _) => {
                answer_calls(&link, async |request| self.controller.serve(local, request).await)
                    .await?
            }
            (Purpose::Repair, ..) => {
                answer_calls(&link, async |at| read_for_repair(&state.node, at).await).await?
            }
            (Purpose::Relay, ..) => {
                answer_multiplexed(&link, |it| state.services.answer(it)).await?
            }
            // Nodes with as many cores place partitions alike, so the records seldom change cores.
            // A fenced caller is refused, as it may lead in a history that the cluster has lost.
            (Purpose::Replication { shard, incarnation, .. }, _, Some(shards))
                if incarnation == registered.0 && state.image().is_live(caller) =>
            {
                drop(shards[shard % shards.len()].try_send(link.detach()));
            }
            _ => {}
        }
        Ok(())
    }
}
