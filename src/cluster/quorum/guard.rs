//! Keeps stale and diverged nodes out of Raft, which assumes that no node ever forgets.
//!
//! Each node introduces its [`Generation`] to the voters, which remember it on disk. Every message
//! of the quorum then carries [`Proofs`], and is refused if
//!
//! - the receiver's files are older than the sender remembers them, or lack entries that they have
//!   acknowledged;
//! - the receiver is the only voter, and lacks a committed entry that it has written itself;
//! - the sender has restarted, and has not checked its files against what the receiver remembers;
//! - the sender's log lacks an entry that the receiver has applied.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;

use openraft::{LogId, Vote};
use serde::{Deserialize, Serialize};
use tokio::sync::{Mutex, SetOnce};

use super::history::History;
use super::log::Log;
use super::staleness::{Age, Freshness, Generation};
use super::state_machine::Progress;
use super::storage::RaftStorage;
use crate::base::types::{NodeId, Result};
use crate::cluster::controller::{GUARDED, Position, RaftId, is_default};

pub(super) const GENERATIONS: &str = "stamps";

pub(super) type Generations = BTreeMap<NodeId, Generation>;

/// A leader's vote, and the last entry that a node has acknowledged to it.
pub(super) type Acknowledged = (Vote<RaftId>, LogId<RaftId>);

/// What the guard checks a message by. All fields are left out until every node understands them.
#[derive(Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Proofs {
    #[serde(default, skip_serializing_if = "is_default")]
    pub sender: Option<Generation>,
    /// The receiver's generation, as the sender remembers it.
    #[serde(default, skip_serializing_if = "is_default")]
    remembered: Option<Generation>,
    /// The last entry that the receiver has acknowledged to this leader.
    #[serde(default, skip_serializing_if = "is_default")]
    pub acknowledged: Option<Acknowledged>,
    /// The history of the sender's log. It is left out while calls to the receiver succeed.
    #[serde(default, skip_serializing_if = "is_default")]
    pub history: Option<History>,
    /// See [`Guard::written_by`]. It comes with the history.
    #[serde(default, skip_serializing_if = "is_default")]
    pub written: Option<Position>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Introduction {
    #[serde(rename = "stamp")]
    generation: Generation,
    /// The generation that the voter remembers, once the node has checked its files against it.
    checked: Option<Generation>,
}

#[derive(Serialize, Deserialize)]
pub struct IntroductionReply {
    pub remembered: Generation,
    /// From a leader: the last entry that the node has acknowledged to it.
    pub acknowledged: Option<Acknowledged>,
}

pub struct Guard {
    storage: RaftStorage,
    log: Log,
    progress: Rc<Progress>,
    age: RefCell<Age>,
    /// What each other node last introduced itself with.
    generations: RefCell<Generations>,
    is_unsaved: Cell<bool>,
    saving: Mutex<()>,
    /// How this node has learnt that its files are stale.
    stale: SetOnce<String>,
    checked: SetOnce<()>,
}

impl Guard {
    pub(super) async fn open(
        storage: RaftStorage,
        log: Log,
        progress: Rc<Progress>,
        age: Age,
    ) -> Result<Guard> {
        let generations = RefCell::new(storage.get(GENERATIONS).await?.unwrap_or_default());
        let (age, (is_unsaved, saving, stale, checked)) = (age.into(), Default::default());
        Ok(Guard { storage, log, progress, age, generations, is_unsaved, saving, stale, checked })
    }

    /// Waits until the node's files turn out to be stale, and returns the evidence.
    pub async fn until_stale(&self) -> String {
        self.stale.wait().await.clone()
    }

    /// Waits until the voters that can be reached have found nothing wrong with this node's files.
    pub async fn until_checked(&self) {
        self.checked.wait().await;
    }

    pub(super) fn on_checked(&self) {
        let _ = self.checked.set(());
    }

    /// To be called once the age is durable.
    pub fn set_age(&self, age: Age) {
        self.age.replace(age);
    }

    /// The furthest entry that this node has ever applied.
    pub(super) fn reached(&self) -> Option<Position> {
        self.progress.reached.get().position
    }

    pub(super) fn last_entry(&self) -> Option<LogId<RaftId>> {
        self.log.last()
    }

    /// Whether this node's log lacks an entry that another node has applied.
    pub fn lacks(&self, position: Position) -> bool {
        !self.history().covers(position)
    }

    /// Whether every node of the cluster understands proofs.
    pub(super) fn is_on(&self) -> bool {
        self.progress.reached.get().version >= GUARDED
    }

    pub fn generation(&self) -> Generation {
        self.age.borrow().generation
    }

    pub fn remembered(&self, node: NodeId) -> Option<Generation> {
        self.generations.borrow().get(&node).copied().filter(|_| !self.age.borrow().is_diverged)
    }

    /// The history of the whole log, committed or not.
    fn history(&self) -> History {
        let mut history = self.progress.history.borrow().clone();
        self.log.extend(&mut history);
        history
    }

    /// The last entry that this node has applied of those that `node` wrote as the leader.
    pub fn written_by(&self, node: NodeId) -> Option<Position> {
        let (history, reached) = (self.history(), self.reached()?);
        let counts = self.is_on() && history.covers(reached) && !self.age.borrow().is_diverged;
        history.last_by(node, reached.index).filter(|_| counts)
    }

    pub(super) fn proofs(
        &self,
        to: RaftId,
        acknowledged: Option<Acknowledged>,
        full: bool,
    ) -> Proofs {
        if !self.is_on() {
            return Proofs::default();
        }
        let remembered = self.remembered(to.node());
        let history = full.then(|| self.history());
        let written = full.then(|| self.written_by(to.node())).flatten();
        Proofs { sender: Some(self.generation()), remembered, acknowledged, history, written }
    }

    /// Why a message from `sender` is refused, if it is.
    pub(super) fn check(&self, sender: RaftId, proofs: &Proofs) -> Result<(), String> {
        let is_missing =
            |applied: Position| proofs.history.as_ref().is_some_and(|it| !it.covers(applied));
        if self.reached().is_some_and(is_missing) {
            return Err("the sender lacks entries that this node has applied".into());
        }
        self.check_own_files(sender.node(), proofs.remembered, proofs.acknowledged)?;
        let known = self.remembered(sender.node());
        match known.is_none_or(|known| proofs.sender.is_some_and(|it| it.follows(known))) {
            true => Ok(()),
            false => Err("the sender has not introduced itself since it started".into()),
        }
    }

    /// Fails, and ends [`Self::until_stale`], if `peer` knows of a later state of this node.
    pub fn check_own_files(
        &self,
        peer: NodeId,
        remembered: Option<Generation>,
        acknowledged: Option<Acknowledged>,
    ) -> Result<(), String> {
        let is_old = remembered.is_some_and(|it| self.age.borrow().is_stale(it));
        // A snapshot is acknowledged before the log has made way for it.
        let applied = self.progress.history.borrow().last().map(|last| last.index);
        let is_short = acknowledged.is_some_and(|(leader, last)| {
            applied < Some(last.index) && self.log.has_forgotten(last, leader)
        });
        self.conclude(peer, is_old || is_short)
    }

    /// For the only voter. Fails likewise if the log lacks an entry that this node has `written`.
    pub fn check_own_entry(&self, peer: NodeId, written: Option<Position>) -> Result<(), String> {
        self.conclude(peer, written.is_some_and(|entry| !self.history().reaches(entry)))
    }

    fn conclude(&self, peer: NodeId, is_stale: bool) -> Result<(), String> {
        if is_stale {
            let _ = self.stale.set(format!("node {peer} has seen this node with later files"));
        }
        self.stale.get().cloned().map_or(Ok(()), Err)
    }

    /// `remembered` is the voter's last answer.
    pub(super) fn introduction(&self, remembered: Option<Generation>) -> Introduction {
        let checked = remembered.filter(|it| self.age.borrow().compare(*it) == Freshness::Current);
        Introduction { generation: self.generation(), checked }
    }

    /// Returns what this voter then remembers. A new run is durable by then.
    pub(super) async fn remember(&self, introduction: Introduction) -> Result<Generation> {
        let Introduction { generation: new, checked } = introduction;
        if self.age.borrow().is_diverged {
            return Ok(new);
        }
        let known = self.remembered(new.raft_id.node());
        let is_later = |known: Generation| {
            let is_ahead = (new.incarnation, new.serial) > (known.incarnation, known.serial);
            checked == Some(known) || (new.follows(known) && is_ahead)
        };
        if let Some(known) = known.filter(|known| !is_later(*known)) {
            return Ok(known);
        }
        self.generations.borrow_mut().insert(new.raft_id.node(), new);
        self.is_unsaved.set(true);
        if known.is_none_or(|known| Generation { serial: new.serial, ..known } != new) {
            self.save().await?;
        }
        Ok(new)
    }

    pub(super) async fn save(&self) -> Result<()> {
        let _saving = self.saving.lock().await;
        if self.is_unsaved.take() {
            let all = self.generations.borrow().clone();
            self.storage.put(GENERATIONS, &all).await.inspect_err(|_| self.is_unsaved.set(true))?;
        }
        Ok(())
    }
}
