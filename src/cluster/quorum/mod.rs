//! The metadata quorum: openraft, with its storage, its network and its timers.
//!
//! Every node is a member, as a voter or a learner, under its [`Seat`]. An entry is a batch of
//! records with the revision that they were planned on, and has no effect on any other. A
//! controller that was deposed without knowing it can therefore do no harm.

mod age;
mod answering;
mod guard;
mod history;
mod introducing;
mod log;
mod machine;
mod network;
mod runtime;
mod seats;
mod shelf;
mod standing;
mod stored;
#[cfg(test)]
mod tests;
mod timeouts;

use std::cell::Cell;
use std::collections::BTreeMap;
use std::convert::Infallible;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_lite::future;
use openraft::{BasicNode, Raft, RaftMetrics, ServerState, SnapshotPolicy};
use serde::{Deserialize, Serialize};
use tokio::sync::watch;

pub use age::{Age, Stamp};

#[cfg(test)]
pub use guard::Recollection;
pub use machine::{REACHED, Reached};
#[cfg(test)]
pub use network::Envelope;
pub use shelf::{FORMAT, Shelf};
pub use stored::Stored;
pub use timeouts::Timeouts;

use crate::base::types::{Error, NodeId, Refusal, Result};
use crate::cluster::controller::{Image, Position, Record, Run, Seat, is_default};
use crate::cluster::peer::{Caller, Dialer, Purpose};
use crate::runtime::io;
use guard::Guard;
use network::{Factory, Network};

/// Each entry is a file, so the log is kept short.
const ENTRIES_PER_SNAPSHOT: u64 = if cfg!(test) { 16 } else { 256 };

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Batch {
    planned_on: u64,
    records: Vec<Record>,
    /// The controller's run.
    #[serde(default, skip_serializing_if = "is_default")]
    run: Option<Run>,
}

openraft::declare_raft_types!(
    pub Types:
        D = Batch,
        R = bool,
        NodeId = Seat,
        Node = BasicNode,
        Entry = openraft::Entry<Types>,
        SnapshotData = machine::Contents,
        AsyncRuntime = runtime::Runtime,
);

pub struct Quorum {
    raft: Rc<Raft<Types>>,
    seat: Seat,
    /// The image as this node has applied it, which may be old.
    pub image: watch::Receiver<Arc<Image>>,
    pub metrics: watch::Receiver<RaftMetrics<Seat, BasicNode>>,
    /// When the metrics last came. They stand still while openraft waits for the disk.
    reported: Rc<Cell<Instant>>,
    /// Until then it leaves the lead to others.
    aside_until: Cell<Option<Instant>>,
    /// The last term in which it was seen to lead, and when that was first seen.
    led_since: Cell<Option<(u64, Instant)>>,
    network: Rc<Network>,
    shelf: Shelf,
    progress: machine::Progress,
}

impl Quorum {
    /// `listed` are the addresses of `--peers`, for voters that have left their registered ones.
    pub async fn open(
        shelf: &Shelf,
        age: Age,
        dialer: Dialer,
        listed: BTreeMap<NodeId, String>,
        session: Duration,
    ) -> Result<Quorum> {
        let (shelf, seat, timeouts) = (shelf.lend(), age.stamp.seat, Timeouts::new(session));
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
        let mut log = log::Log::open(shelf.clone()).await?;
        log.forget_own_election(seat);
        let (machine, image) = machine::Machine::open(shelf.clone()).await?;
        log.covered = Some(machine.covered.subscribe());
        let progress = machine.progress.clone();
        let guard = Guard::open(shelf.clone(), log.clone(), progress.clone(), age).await?;
        let network = Network::new(Caller::new(dialer, Purpose::Quorum), listed, guard, timeouts);
        let raft = Raft::new(seat, config.into(), Factory(network.clone()), log, machine).await;
        let raft = Rc::new(raft.map_err(no_quorum)?);
        network.raft.get_or_init(|| Rc::downgrade(&raft));
        // Until openraft has run once, its metrics list no voters.
        raft.with_raft_state(|_| ()).await.map_err(no_quorum)?;
        let (mut metrics, reported) = (raft.metrics(), Rc::new(Cell::new(io::now())));
        let shared = reported.clone();
        io::spawn(async move {
            while metrics.changed().await.is_ok() {
                shared.set(io::now());
            }
        });
        Ok(Quorum {
            metrics: raft.metrics(),
            reported,
            aside_until: Cell::default(),
            led_since: Cell::default(),
            network,
            shelf,
            progress,
            raft,
            seat,
            image,
        })
    }

    /// Stands for election, and shows this node's age to the voters.
    pub async fn run(&self) -> Infallible {
        future::zip(self.stand_when_due(), self.introduce_forever()).await;
        future::pending().await
    }

    /// Waits until the node's files turn out to be stale, and tells how.
    pub async fn until_stale(&self) -> String {
        self.network.guard.stale.wait().await.clone()
    }

    /// Waits until the voters that can be reached have found nothing wrong with this node's files.
    pub async fn until_checked(&self) {
        self.network.checked.wait().await;
    }

    pub fn remembered(&self, node: NodeId) -> Option<Stamp> {
        self.network.guard.remembered(node)
    }

    pub fn written_by(&self, node: NodeId) -> Option<Position> {
        self.network.guard.written_by(node)
    }

    /// For the only voter. Fails, and ends [`Self::until_stale`], if its files are stale.
    pub fn check_files(
        &self,
        witness: NodeId,
        remembered: Option<Stamp>,
        written: Option<Position>,
    ) -> Result<(), String> {
        self.network.guard.check_own_entry(witness, written)?;
        self.network.guard.check_own_files(witness, remembered, None)
    }

    /// To be called once the age is durable.
    pub fn set_age(&self, age: Age) {
        self.network.guard.age.replace(age);
    }

    /// Ends this node's part. It changes no file after that.
    pub async fn close(&self) {
        // It has stopped already if this fails.
        let _ = self.raft.shutdown().await;
        self.shelf.close().await;
    }

    /// The furthest entry that this node has ever applied, once all nodes can check that.
    pub fn position(&self) -> Option<Position> {
        self.progress.reached().position.filter(|_| self.network.guard.is_on())
    }

    /// Whether this node's log lacks an entry that another has applied.
    pub fn lacks(&self, position: Position) -> bool {
        !self.network.guard.history().covers(position)
    }

    /// Whether a majority still follows this node.
    pub async fn confirm_control(&self) -> bool {
        self.raft.ensure_linearizable().await.is_ok()
    }

    fn is_leading(&self) -> bool {
        self.metrics.borrow().state == ServerState::Leader
    }

    /// Makes this node the only voter of a new quorum, unless it is in one.
    pub async fn found(&self, address: &str) -> Result<()> {
        if self.raft.is_initialized().await.map_err(no_quorum)? {
            return Ok(());
        }
        self.raft
            .initialize(BTreeMap::from([(self.seat, BasicNode::new(address))]))
            .await
            .map_err(no_quorum)
    }

    /// The node that leads the quorum, and its address, as far as this node knows.
    pub fn leader(&self) -> Option<(NodeId, String)> {
        let metrics = self.metrics.borrow();
        let seat = metrics.current_leader?;
        Some((seat.node(), metrics.membership_config.membership().get_node(&seat)?.addr.clone()))
    }

    /// The term in which this node leads, if it does, has applied an entry of its own, and is in
    /// touch with a majority.
    pub fn term_in_control(&self) -> Option<u64> {
        let metrics = self.metrics.borrow();
        let term = metrics
            .last_applied
            .map(|applied| applied.leader_id)
            .filter(|by| *by == *metrics.vote.leader_id())?
            .term;

        let age = (io::now() - self.reported.get()).as_millis() as u64;
        let in_touch = self.is_only_voter()
            || metrics
                .millis_since_quorum_ack
                .is_some_and(|silence| silence + age < self.cut_off_ms());
        let leads = metrics.state == ServerState::Leader && metrics.running_state.is_ok();
        // One that has given up its vote leads for a moment longer, and must change nothing.
        let votes = metrics.membership_config.voter_ids().any(|seat| seat == self.seat);
        (leads && votes && in_touch && !self.is_aside()).then_some(term)
    }

    /// Gives up control, and keeps quiet for long enough that other voters can elect one of them.
    pub fn stand_aside(&self) {
        self.aside_until.set(Some(io::now() + self.network.timeouts.aside));
    }

    fn is_aside(&self) -> bool {
        self.aside_until.get().is_some_and(|until| io::now() < until)
    }

    /// A leader that cannot commit goes quiet, or a majority that only hears it would never replace
    /// it. openraft's switch for heartbeats is not enough, as it goes on sending entries.
    pub fn keep_quiet_if_cut_off(&self) {
        // It takes turns: it calls, and it keeps quiet for an election.
        let turn = 2 * self.cut_off_ms();
        let is_cut_off = self.silence_ms().is_some_and(|silence| silence / turn % 2 == 1);
        self.network.quiet.set(is_cut_off || self.is_aside());
    }

    fn cut_off_ms(&self) -> u64 {
        self.network.timeouts.cut_off.as_millis() as u64
    }

    /// For how long this node has led without an answer from a majority. `None` unless it leads.
    fn silence_ms(&self) -> Option<u64> {
        let metrics = self.metrics.borrow();
        let term = (metrics.state == ServerState::Leader).then_some(metrics.current_term)?;
        let known = self.led_since.get().filter(|(led, _)| *led == term);
        let (_, since) = known.unwrap_or((term, io::now()));
        self.led_since.set(Some((term, since)));
        // openraft has no figure until the term's first answer.
        Some(metrics.millis_since_quorum_ack.unwrap_or((io::now() - since).as_millis() as u64))
    }

    /// The nodes that vote now.
    pub fn voters(&self) -> Vec<NodeId> {
        self.metrics.borrow().membership_config.voter_ids().map(Seat::node).collect()
    }

    pub fn is_only_voter(&self) -> bool {
        self.metrics.borrow().membership_config.voter_ids().eq([self.seat])
    }

    pub fn has_vote(&self) -> bool {
        self.metrics.borrow().membership_config.voter_ids().any(|seat| seat == self.seat)
    }

    /// The failure that has stopped this node's part in the quorum, if one has.
    pub fn check(&self) -> Result<()> {
        self.metrics.borrow().running_state.clone().map_err(no_quorum)
    }

    /// Commits records. Returns whether they took effect; after an error, they still may.
    pub async fn commit(&self, planned_on: u64, records: Vec<Record>) -> Result<bool> {
        let run = self.image.borrow().is_guarded().then(|| self.network.guard.stamp().run);
        Ok(self
            .raft
            .client_write(Batch { planned_on, records, run })
            .await
            .map_err(no_quorum)?
            .data)
    }
}

fn no_quorum(cause: impl std::fmt::Display) -> Error {
    Refusal::NoQuorum.because(format!("the quorum did not go on: {cause}")).into()
}
