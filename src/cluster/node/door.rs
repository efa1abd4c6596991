//! The connections that other nodes make to this one.

use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Semaphore;

use super::Agent;
use crate::cluster::peer::{Dialer, Failure, Link, Purpose, answer_calls, answer_line};
use crate::runtime::io;

/// On the agent's thread. A node has about four to the controller, and a leader's move to a shard.
const MAX_CONNECTIONS: usize = 8192;

impl Agent {
    pub(super) async fn open_door(self: Rc<Self>) {
        let (acceptor, places) =
            (self.dialer.borrow().network.acceptor(), Arc::new(Semaphore::new(MAX_CONNECTIONS)));
        let last_refusal = Rc::new(std::cell::RefCell::new(String::new()));
        loop {
            let place = places.clone().acquire_owned().await.expect("it stays open");
            let Ok(link) = acceptor.accept().await else {
                io::sleep(Duration::from_millis(10)).await;
                continue;
            };
            let (agent, last_refusal) = (self.clone(), last_refusal.clone());
            io::spawn(async move {
                if let Err(Failure::Refused(reason)) = agent.serve(link).await
                    && last_refusal.replace(reason.clone()) != reason
                {
                    tracing::warn!("refused a peer: {reason}");
                }
                drop(place);
            });
        }
    }

    async fn serve(&self, link: Link) -> Result<(), Failure> {
        let dialer = self.dialer.borrow().clone();
        // Until it has read its directory, a member would pass for a new node.
        if dialer.lineage.is_none() && self.cluster.node.was_member() {
            return Ok(());
        }
        let (caller, purpose) = dialer.hear(&link).await?;
        match (purpose, self.quorum.get(), self.doors.get()) {
            (Purpose::Survey, ..) => {
                Dialer::welcome(&link).await?;
                answer_calls(&link, async |()| self.standing(caller)).await?;
            }
            (Purpose::Quorum, Some(_), _) => {
                Dialer::welcome(&link).await?;
                answer_calls(&link, async |envelope| self.quorum().answer(envelope).await).await?;
            }
            (Purpose::Controller, Some(_), _) => {
                Dialer::welcome(&link).await?;
                answer_calls(&link, async |request| self.serve_request(request).await).await?;
            }
            (Purpose::Mending, ..) => {
                Dialer::welcome(&link).await?;
                let node = &self.cluster.node;
                answer_calls(&link, async |place| {
                    crate::cluster::replication::lend(node, place).await
                })
                .await?;
            }
            (Purpose::Relay, ..) => {
                Dialer::welcome(&link).await?;
                answer_line(&link, |request| self.cluster.answer_relayed(request)).await?;
            }
            // Nodes with as many cores place alike, so the records seldom change cores.
            // A fenced node may lead in a history that the cluster has lost.
            (Purpose::Replication { shard, incarnation, .. }, _, Some(doors))
                if incarnation == dialer.incarnation && self.cluster.image().is_live(caller) =>
            {
                drop(doors[shard % doors.len()].try_send(link.park()));
            }
            _ => {}
        }
        Ok(())
    }
}
