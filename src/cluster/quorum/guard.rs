//! Keeping stale and diverged nodes out of Raft, which assumes that no node ever forgets.
//!
//! Each node introduces its [`Stamp`] to the voters, which remember it on disk. Every message of
//! the quorum then carries [`Proofs`], and is refused if
//!
//! - the receiver's files are older than the sender remembers them, or lack entries that they have
//!   acknowledged;
//! - the receiver is the only voter, and lacks a committed entry that it has written itself;
//! - the sender has restarted, and has not checked its files against what the receiver remembers;
//! - the sender's log lacks an entry that the receiver has applied.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;

use openraft::{LogId, Vote};
use serde::{Deserialize, Serialize};
use tokio::sync::{Mutex, SetOnce};

use super::Shelf;
use super::age::{Age, Stamp, Verdict};
use super::history::History;
use super::log::Log;
use super::machine::Progress;
use crate::base::types::{NodeId, Result};
use crate::cluster::controller::{GUARDED, Position, Seat, is_default};

pub(super) const STAMPS: &str = "stamps";

pub(super) type Stamps = BTreeMap<NodeId, Stamp>;

/// A leader's vote, and the last entry that a node has acknowledged to it.
pub(super) type Acknowledged = (Vote<Seat>, LogId<Seat>);

/// They are left out until every node understands them.
#[derive(Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Proofs {
    #[serde(default, skip_serializing_if = "is_default")]
    pub sender: Option<Stamp>,
    /// The receiver's stamp, as the sender remembers it.
    #[serde(default, skip_serializing_if = "is_default")]
    remembered: Option<Stamp>,
    /// The last entry that the receiver has acknowledged to this leader.
    #[serde(default, skip_serializing_if = "is_default")]
    pub acknowledged: Option<Acknowledged>,
    /// That of the sender's log. It is left out while calls to the receiver succeed.
    #[serde(default, skip_serializing_if = "is_default")]
    pub history: Option<History>,
    /// See [`Guard::written_by`]. It comes with the history.
    #[serde(default, skip_serializing_if = "is_default")]
    pub written: Option<Position>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Introduction {
    stamp: Stamp,
    /// The voter's memory that the node has checked its files against.
    checked: Option<Stamp>,
}

#[derive(Serialize, Deserialize)]
pub struct Recollection {
    pub remembered: Stamp,
    /// From a leader: the last entry that the node has acknowledged to it.
    pub acknowledged: Option<Acknowledged>,
}

pub(super) struct Guard {
    shelf: Shelf,
    pub log: Log,
    progress: Progress,
    pub age: RefCell<Age>,
    stamps: RefCell<Stamps>,
    is_unsaved: Cell<bool>,
    saving: Mutex<()>,
    /// How this node has learnt that its files are stale.
    pub stale: SetOnce<String>,
}

impl Guard {
    pub async fn open(shelf: Shelf, log: Log, progress: Progress, age: Age) -> Result<Guard> {
        let stamps = RefCell::new(shelf.get(STAMPS).await?.unwrap_or_default());
        let (is_unsaved, saving, stale) = Default::default();
        Ok(Guard { shelf, log, progress, age: age.into(), stamps, is_unsaved, saving, stale })
    }

    pub fn is_on(&self) -> bool {
        self.progress.reached().version >= GUARDED
    }

    pub fn stamp(&self) -> Stamp {
        self.age.borrow().stamp
    }

    pub fn remembered(&self, node: NodeId) -> Option<Stamp> {
        self.stamps.borrow().get(&node).copied().filter(|_| !self.age.borrow().is_diverged)
    }

    /// That of the whole log, committed or not.
    pub fn history(&self) -> History {
        let mut history = self.progress.history();
        self.log.extend(&mut history);
        history
    }

    /// The last entry that this node has applied of those that `node` wrote as the leader.
    pub fn written_by(&self, node: NodeId) -> Option<Position> {
        let (history, reached) = (self.history(), self.progress.reached().position?);
        let counts = self.is_on() && history.covers(reached) && !self.age.borrow().is_diverged;
        history.last_by(node, reached.index).filter(|_| counts)
    }

    pub fn proofs(&self, to: Seat, acknowledged: Option<Acknowledged>, in_full: bool) -> Proofs {
        if !self.is_on() {
            return Proofs::default();
        }
        let remembered = self.remembered(to.node());
        let history = in_full.then(|| self.history());
        let written = in_full.then(|| self.written_by(to.node())).flatten();
        Proofs { sender: Some(self.stamp()), remembered, acknowledged, history, written }
    }

    /// Why a message from `sender` is refused, if it is.
    pub fn check(&self, sender: Seat, proofs: &Proofs) -> Result<(), String> {
        let is_missing =
            |applied: Position| proofs.history.as_ref().is_some_and(|it| !it.covers(applied));
        if self.progress.reached().position.is_some_and(is_missing) {
            return Err("the sender lacks entries that this node has applied".into());
        }
        self.check_own_files(sender.node(), proofs.remembered, proofs.acknowledged)?;
        let known = self.remembered(sender.node());
        match known.is_none_or(|known| proofs.sender.is_some_and(|stamp| stamp.follows(known))) {
            true => Ok(()),
            false => Err("the sender has not introduced itself since it started".into()),
        }
    }

    pub fn check_own_files(
        &self,
        witness: NodeId,
        remembered: Option<Stamp>,
        acknowledged: Option<Acknowledged>,
    ) -> Result<(), String> {
        let is_old = remembered.is_some_and(|stamp| self.age.borrow().is_stale(stamp));
        // A snapshot is acknowledged before the log has made way for it.
        let applied = self.progress.applied().map(|last| last.index);
        let is_short = acknowledged.is_some_and(|(leader, last)| {
            applied < Some(last.index) && self.log.has_forgotten(last, leader)
        });
        self.conclude(witness, is_old || is_short)
    }

    pub fn check_own_entry(
        &self,
        witness: NodeId,
        written: Option<Position>,
    ) -> Result<(), String> {
        self.conclude(witness, written.is_some_and(|entry| !self.history().reaches(entry)))
    }

    fn conclude(&self, witness: NodeId, is_stale: bool) -> Result<(), String> {
        if is_stale {
            let _ = self.stale.set(format!("node {witness} has seen this node with later files"));
        }
        self.stale.get().cloned().map_or(Ok(()), Err)
    }

    /// `remembered` is the voter's last answer.
    pub fn introduction(&self, remembered: Option<Stamp>) -> Introduction {
        let checked = remembered.filter(|it| self.age.borrow().judge(*it) == Verdict::Current);
        Introduction { stamp: self.stamp(), checked }
    }

    /// Returns what this voter then remembers. A new run is durable by then.
    pub async fn remember(&self, Introduction { stamp, checked }: Introduction) -> Result<Stamp> {
        if self.age.borrow().is_diverged {
            return Ok(stamp);
        }
        let known = self.remembered(stamp.seat.node());
        let is_later = |known: Stamp| {
            let is_ahead = (stamp.incarnation, stamp.serial) > (known.incarnation, known.serial);
            checked == Some(known) || (stamp.follows(known) && is_ahead)
        };
        if let Some(known) = known.filter(|known| !is_later(*known)) {
            return Ok(known);
        }
        self.stamps.borrow_mut().insert(stamp.seat.node(), stamp);
        self.is_unsaved.set(true);
        if known.is_none_or(|known| Stamp { serial: stamp.serial, ..known } != stamp) {
            self.save().await?;
        }
        Ok(stamp)
    }

    pub async fn save(&self) -> Result<()> {
        let _saving = self.saving.lock().await;
        if self.is_unsaved.take() {
            let stamps = self.stamps.borrow().clone();
            self.shelf.put(STAMPS, &stamps).await.inspect_err(|_| self.is_unsaved.set(true))?;
        }
        Ok(())
    }
}
