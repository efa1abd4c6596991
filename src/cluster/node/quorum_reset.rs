//! Drops a node's damaged or stale quorum files, so that it joins again under a new Raft id.
//!
//! The files stay until a controller shows that the quorum works without them, as they may be the
//! best that are left to rebuild it from.

use std::time::Duration;

use super::discovery::{self, CONTROLLER_TIMEOUT, RETRY};
use super::local::LocalNode;
use super::membership::{MemberFile, Membership};
use crate::base::types::{Error, Refusal, Result};
use crate::cluster::controller::RaftId;
use crate::cluster::peer::Lineage;
use crate::cluster::quorum::{REACHED, RaftStorage, Reached, Stored};
use crate::runtime::io;
use crate::storage::engine::MEMBERSHIP;

pub(super) const OLD_COPY: &str = "this node has started from an old copy of its files";

/// Describes damage without the remedies that suit only a broker on its own.
pub fn describe_damage(error: &Error) -> String {
    match error {
        Error::Damaged { path, detail } => format!("{} is damaged: {detail}", path.display()),
        other => other.to_string(),
    }
}

/// Whether this node's part of the quorum is damaged and may be dropped. If it may not, the
/// node stops, and the files stay for a rebuild.
pub async fn is_needed(local: &LocalNode, storage: &RaftStorage, own: Lineage) -> Result<bool> {
    let stored = Stored::read(storage).await?;
    let Some(damage) = stored.damage.first().map(describe_damage) else { return Ok(false) };
    let problem = format!("it is asking whether the quorum works without it: {damage}");
    local.state.set_problem(Some(problem));
    let deadline = io::now() + CONTROLLER_TIMEOUT;
    if io::timeout_at(deadline, until_controlled(local, own)).await.is_some() {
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

/// Waits for a controller, for however long, and then resets the files.
pub async fn reset_stale(local: &LocalNode, file: &MemberFile) -> Result<()> {
    local.state.set_problem(Some(
        "its files are an old copy, so it does not vote, and waits for the other voters to \
         elect a controller; list them in --peers, or see `corelog cluster rebuild-quorum` if \
         they are lost"
            .into(),
    ));
    until_controlled(local, file.get().lineage).await;
    reset(file).await
}

async fn until_controlled(local: &LocalNode, own: Lineage) {
    let session = local.state.config.timing.session;
    // By then a controller no longer counts on answers from this node's Raft id.
    io::sleep(session.max(Duration::from_secs(2))).await;
    loop {
        // `--peers` may list only nodes that have left.
        let image = local.quorum().map(|it| it.image.borrow().clone()).unwrap_or_default();
        let peers = discovery::addresses(local, &image, image.voters.iter());
        let answer = discovery::ask_controller(local.dialer(), peers, session).await;
        if answer.is_some_and(|(lineage, _)| lineage == own) {
            return;
        }
        io::sleep(RETRY).await;
    }
}

/// Drops the node's part of the quorum, and begins a run under a new Raft id. An id is never used
/// again once one of its files has gone.
pub async fn reset(file: &MemberFile) -> Result<()> {
    let storage = &file.storage;
    file.change(|identity| identity.resetting = true).await?;
    let is_damaged = match storage.get::<Reached>(REACHED).await {
        Err(Error::Damaged { .. }) => true,
        Err(Error::Disk(error)) if error.is_unreadable() => true,
        read => read.map(|_| false)?,
    };
    let goes = |name: &String| name != MEMBERSHIP && (name != REACHED || is_damaged);
    storage.remove(storage.names().await?.into_iter().filter(goes)).await?;
    let renew = |it: &mut Membership| {
        if std::mem::take(&mut it.stale) {
            it.forget_runs();
        }
        it.raft_id = RaftId::new(it.node, io::random());
        (it.new_raft_id, it.resetting) = (true, false);
        it.founders.clear();
        it.begin_run();
    };
    file.change(renew).await.map(drop)
}
