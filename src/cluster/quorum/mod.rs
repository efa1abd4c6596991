//! The metadata quorum: openraft, with its storage, its network and its timers.
//!
//! Every node is a member, as a voter or a learner, under its Raft id. What must stay true:
//!
//! 1. An entry is a batch of records with the revision that they were planned on, and has no effect
//!    on any other revision. A controller that was deposed without knowing it can do no harm.
//! 2. Files that have forgotten a vote or an entry never vote again under the same Raft id.

mod election;
mod guard;
mod handler;
mod history;
mod introduction;
mod log;
mod network;
mod progress;
mod runtime;
mod staleness;
mod state_machine;
mod storage;
mod stored;
#[cfg(test)]
mod tests;
mod timeouts;
mod types;
mod voters;

use std::cell::Cell;
use std::collections::BTreeMap;
use std::convert::Infallible;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_lite::future;
use openraft::{BasicNode, Raft, SnapshotPolicy};
use tokio::sync::watch;

#[cfg(test)]
pub use guard::IntroductionReply;
pub use network::Envelope;
pub use progress::{QuorumProgress, ReplicaProgress};
pub use staleness::{Age, Generation};
pub use state_machine::{REACHED, Reached};
pub use storage::{FORMAT, RaftStorage};
pub use stored::Stored;
pub use timeouts::Timeouts;
pub use types::Types;

use crate::base::types::{Error, NodeId, Refusal, Result};
use crate::cluster::controller::{Image, Position, RaftId, Record};
use crate::cluster::peer::{Caller, Dialer, Purpose};
use crate::runtime::io;
use guard::Guard;
use network::Network;
use types::{Batch, Metrics};

/// Each entry is a file, so the log is kept short.
const ENTRIES_PER_SNAPSHOT: u64 = if cfg!(test) { 16 } else { 256 };

pub struct Quorum {
    /// The image as this node has applied it, which may be old.
    pub image: watch::Receiver<Arc<Image>>,
    pub guard: Rc<Guard>,
    raft: Rc<Raft<Types>>,
    network: Rc<Network>,
    storage: RaftStorage,
    metrics: watch::Receiver<Metrics>,
    /// When the metrics last came. They are not updated while openraft waits for the disk.
    reported: Rc<Cell<Instant>>,
    leadership: Leadership,
}

#[derive(Default)]
struct Leadership {
    /// Until then, this node leaves the lead to others.
    resigned_until: Cell<Option<Instant>>,
    /// The last term in which this node was seen to lead, and when that was first seen.
    led_since: Cell<Option<(u64, Instant)>>,
}

impl Quorum {
    /// `listed` are the addresses of `--peers`, for voters that have left their registered ones.
    pub async fn open(
        storage: &RaftStorage,
        age: Age,
        dialer: Dialer,
        listed: BTreeMap<NodeId, String>,
        session: Duration,
    ) -> Result<Quorum> {
        let (storage, raft_id) = (storage.separate_handle(), age.generation.raft_id);
        let timeouts = Timeouts::new(session);
        let lease = timeouts.lease.as_millis() as u64;
        let config = openraft::Config {
            heartbeat_interval: timeouts.heartbeat.as_millis() as u64,
            election_timeout_min: lease - 1,
            election_timeout_max: lease,
            enable_elect: false,
            snapshot_policy: SnapshotPolicy::LogsSinceLast(ENTRIES_PER_SNAPSHOT),
            max_in_snapshot_log_to_keep: ENTRIES_PER_SNAPSHOT / 4,
            max_payload_entries: 16,
            ..Default::default()
        };
        let config = config.validate().map_err(no_quorum)?;
        let mut log = log::Log::open(storage.clone()).await?;
        log.forget_own_election(raft_id);
        let (machine, image) = state_machine::StateMachine::open(storage.clone()).await?;
        log.covered = Some(machine.covered.subscribe());
        let progress = machine.progress.clone();
        let guard = Rc::new(Guard::open(storage.clone(), log.clone(), progress, age).await?);
        let caller = Caller::new(dialer, Purpose::Quorum);
        let network = Network::new(caller, listed, guard.clone(), timeouts);
        let raft = Raft::new(raft_id, config.into(), network.clone(), log, machine).await;
        let raft = Rc::new(raft.map_err(no_quorum)?);
        network.attach(&raft);
        // Until openraft has run once, its metrics list no voters.
        raft.with_raft_state(|_| ()).await.map_err(no_quorum)?;
        let (mut metrics, reported) = (raft.metrics(), Rc::new(Cell::new(io::now())));
        let shared = reported.clone();
        io::spawn(async move {
            while metrics.changed().await.is_ok() {
                shared.set(io::now());
            }
        });
        let (metrics, leadership) = (raft.metrics(), Leadership::default());
        Ok(Quorum { image, guard, raft, network, storage, metrics, reported, leadership })
    }

    /// Runs the election timer, and introduces this node to the voters.
    pub async fn run(&self) -> Infallible {
        let elect = self.network.election.run(&self.raft, self.network.timeouts);
        future::zip(elect, introduction::introduce_forever(&self.network, &self.metrics)).await;
        future::pending().await
    }

    pub async fn answer(&self, envelope: Envelope) -> Result<serde_json::Value, String> {
        handler::answer(&self.raft, &self.network, envelope).await
    }

    /// Ends this node's part. It changes no file after that.
    pub async fn close(&self) {
        // It has stopped already if this fails.
        let _ = self.raft.shutdown().await;
        self.storage.close().await;
    }

    /// The furthest entry that this node has ever applied, once all nodes can check that.
    pub fn position(&self) -> Option<Position> {
        self.guard.reached().filter(|_| self.guard.is_on())
    }

    /// Whether a majority still follows this node.
    pub async fn confirm_control(&self) -> bool {
        self.raft.ensure_linearizable().await.is_ok()
    }

    /// Makes this node the only voter of a new quorum, unless it is in one.
    pub async fn found(&self, address: &str) -> Result<()> {
        if self.raft.is_initialized().await.map_err(no_quorum)? {
            return Ok(());
        }
        let members = BTreeMap::from([(self.metrics.borrow().id, BasicNode::new(address))]);
        self.raft.initialize(members).await.map_err(no_quorum)
    }

    /// Takes the next step towards the image's membership, if any. Only the controller calls it.
    pub async fn adjust_voters(&self) -> Result<()> {
        let change = voters::next_change(&self.image.borrow(), &self.metrics.borrow());
        let Some(change) = change else { return Ok(()) };
        self.raft.change_membership(change, false).await.map(drop).map_err(no_quorum)
    }

    /// The node that leads the quorum, and its address, as far as this node knows.
    pub fn leader(&self) -> Option<(NodeId, String)> {
        let metrics = self.metrics.borrow();
        let id = metrics.current_leader?;
        Some((id.node(), metrics.membership_config.membership().get_node(&id)?.addr.clone()))
    }

    /// The term in which this node leads, if it does, has applied an entry of its own, and is in
    /// touch with a majority.
    pub fn term_in_control(&self) -> Option<u64> {
        let metrics = self.metrics.borrow();
        let applied =
            metrics.last_applied.filter(|it| it.leader_id == *metrics.vote.leader_id())?;
        let age = (io::now() - self.reported.get()).as_millis() as u64;
        let is_recent = |silence| silence + age < self.quorum_loss_ms();
        let in_touch =
            self.is_only_voter() || metrics.millis_since_quorum_ack.is_some_and(is_recent);
        let leads = types::is_leading(&metrics) && metrics.running_state.is_ok();
        // One that has given up its vote leads for a moment longer, and must change nothing.
        (leads && self.has_vote() && in_touch && !self.has_resigned())
            .then_some(applied.leader_id.term)
    }

    /// Gives up control, and sends nothing for long enough that other voters can elect one of them.
    pub fn resign(&self) {
        self.leadership.resigned_until.set(Some(io::now() + self.network.timeouts.resignation));
    }

    fn has_resigned(&self) -> bool {
        self.leadership.resigned_until.get().is_some_and(|until| io::now() < until)
    }

    /// Mutes a leader that cannot commit. A majority that hears it but cannot answer would never
    /// replace it otherwise. openraft's switch for heartbeats is not enough, as entries still go.
    pub fn mute_if_isolated(&self) {
        // The leader alternates between calling and staying muted for long enough for an election.
        let turn = 2 * self.quorum_loss_ms();
        let is_isolated = self.silence_ms().is_some_and(|silence| silence / turn % 2 == 1);
        self.network.muted.set(is_isolated || self.has_resigned());
    }

    fn quorum_loss_ms(&self) -> u64 {
        self.network.timeouts.quorum_loss.as_millis() as u64
    }

    /// For how long this node has led without an answer from a majority. `None` unless it leads.
    fn silence_ms(&self) -> Option<u64> {
        let metrics = self.metrics.borrow();
        let term = types::is_leading(&metrics).then_some(metrics.current_term)?;
        let known = self.leadership.led_since.get().filter(|(led, _)| *led == term);
        let (_, since) = known.unwrap_or((term, io::now()));
        self.leadership.led_since.set(Some((term, since)));
        // openraft has no figure until the term's first answer.
        Some(metrics.millis_since_quorum_ack.unwrap_or((io::now() - since).as_millis() as u64))
    }

    /// The nodes that vote now.
    pub fn voters(&self) -> Vec<NodeId> {
        self.metrics.borrow().membership_config.voter_ids().map(RaftId::node).collect()
    }

    /// `None` unless this node is in control.
    pub fn progress(&self) -> Option<QuorumProgress> {
        self.term_in_control().and_then(|_| QuorumProgress::of(&self.metrics.borrow()))
    }

    pub fn is_only_voter(&self) -> bool {
        types::is_only_voter(&self.metrics.borrow())
    }

    pub fn has_vote(&self) -> bool {
        types::has_vote(&self.metrics.borrow())
    }

    /// The failure that has stopped this node's part in the quorum, if one has.
    pub fn check(&self) -> Result<()> {
        self.metrics.borrow().running_state.clone().map_err(no_quorum)
    }

    /// Commits records. Returns whether they took effect; after an error, they still may.
    pub async fn commit(&self, planned_on: u64, records: Vec<Record>) -> Result<bool> {
        let run = self.image.borrow().is_guarded().then(|| self.guard.generation().run);
        let written = self.raft.client_write(Batch { planned_on, records, run }).await;
        Ok(written.map_err(no_quorum)?.data)
    }
}

fn no_quorum(cause: impl std::fmt::Display) -> Error {
    Refusal::NoQuorum.because(format!("the quorum did not go on: {cause}")).into()
}
