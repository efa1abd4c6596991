//! Giving up a seat in the quorum whose files are damaged or stale.
//!
//! The files stay until a controller shows that the quorum works without them, as they may be the
//! best that are left to rebuild it from.

use std::time::Duration;

use super::Agent;
use super::membership::{MemberFile, Membership};
use super::witness::{self, PATIENCE, RETRY};
use crate::base::types::{Error, NodeId, Refusal, Result};
use crate::cluster::controller::Seat;
use crate::cluster::peer::Lineage;
use crate::cluster::quorum::{REACHED, Reached, Shelf, Stored};
use crate::runtime::io;
use crate::storage::engine::MEMBERSHIP;

pub(super) const OLD_COPY: &str = "this node has started from an old copy of its files";

impl Agent {
    /// Whether this node's part of the quorum is damaged and may be dropped. If it may not, the
    /// node stops, and the files stay for a rebuild.
    pub(super) async fn must_vacate(&self, shelf: &Shelf, identity: &Membership) -> Result<bool> {
        let stored = Stored::parse(&shelf.path(""), &shelf.files().await?)?;
        let Some(damage) = stored.damage.first().map(witness::describe) else { return Ok(false) };
        self.set_problem(Some(format!(
            "it is asking whether the quorum works without it: {damage}"
        )));
        let deadline = io::now() + PATIENCE;
        if io::timeout_at(deadline, self.until_controlled(identity.lineage)).await.is_some() {
            tracing::warn!(
                "this node drops its damaged part of the quorum, and gets it again from the \
                 others; its records stay"
            );
            return Ok(true);
        }
        let message = format!(
            "{damage}. No quorum works without this node, so `corelog repair` would not bring it \
             back; start the other voters and then this node, or see `corelog cluster \
             rebuild-quorum` if they are lost"
        );
        Err(Refusal::NoQuorum.because(message).into())
    }

    /// Waits for a controller, for however long, and then takes a new seat.
    pub(super) async fn vacate_stale(&self, file: &MemberFile) -> Result<()> {
        self.set_problem(Some(
            "its files are an old copy, so it does not vote, and waits for the other voters to \
             elect a controller; list them in --peers, or see `corelog cluster rebuild-quorum` if \
             they are lost"
                .into(),
        ));
        self.until_controlled(file.get().lineage).await;
        file.vacate().await
    }

    async fn until_controlled(&self, own: Lineage) {
        let config = &self.cluster.config;
        // By then a controller no longer counts on answers from this node's seat.
        io::sleep(config.timing.session.max(Duration::from_secs(2))).await;
        loop {
            let dialer = self.dialer.borrow().clone();
            // `--peers` may list only nodes that have left.
            let image = self.quorum.get().map(|it| it.image.borrow().clone()).unwrap_or_default();
            let address = |node: &NodeId| Some((*node, image.registration(*node)?.address.clone()));
            let peers = image.voters.iter().filter_map(address).chain(config.peers.clone());
            let heard = witness::hear(dialer, peers.collect(), config.timing.session).await;
            if heard.is_some_and(|(lineage, _)| lineage == own) {
                return;
            }
            io::sleep(RETRY).await;
        }
    }
}

impl MemberFile {
    /// Drops the node's part of the quorum, and begins a run on a new seat. A seat is never used
    /// again once a file of it has gone.
    pub(super) async fn vacate(&self) -> Result<()> {
        let shelf = &self.shelf;
        self.change(|identity| identity.vacating = true).await?;
        let is_damaged = match shelf.get::<Reached>(REACHED).await {
            Err(Error::Damaged { .. }) => true,
            Err(Error::Disk(error)) if error.is_unreadable() => true,
            read => read.map(|_| false)?,
        };
        let goes = |name: &String| name != MEMBERSHIP && (name != REACHED || is_damaged);
        shelf.remove(shelf.names().await?.into_iter().filter(goes)).await?;
        let reseat = |it: &mut Membership| {
            if std::mem::take(&mut it.stale) {
                it.forget_runs();
            }
            (it.seat, it.new_seat, it.vacating) = (Seat::new(it.node, io::random()), true, false);
            it.founders.clear();
            it.begin_run();
        };
        self.change(reseat).await.map(drop)
    }
}
