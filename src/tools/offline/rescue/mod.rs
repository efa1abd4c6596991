//! Replacing the damaged or adopted drives of a cluster's node before it joins, deleting nothing.
//!
//! | what is lost | what the node gives up | it does so by itself if |
//! |---|---|---|
//! | a drive's journal, states or identity | that drive's replicas | each has another in sync |
//! | the metadata | nothing: the controller names the topics | the drives have all that is needed |
//! | `quorum/member` | its vote and its in-sync sets | no partition needs the node |
//! | all of a drive | as above, for what was on it | never, as it may only be unmounted |

mod adoption;
mod commit;
mod inventory;
mod plan;
mod unrecovered;

use std::path::PathBuf;

pub use self::adoption::{Adoption, Fate, LostReplica};
use self::inventory::{NodeInventory, read_membership};
use self::plan::Action;
use crate::base::types::{Error, Refusal, Result};
use crate::cluster::node::{
    ClusterSummary, SummaryQuery, describe_damage, is_half_set_aside, set_aside_node,
};
use crate::storage::engine::{Engine, QUORUM_DIRECTORY};

pub struct Rescue<'a> {
    pub dirs: &'a [PathBuf],
    pub query: SummaryQuery<'a>,
}

impl Rescue<'_> {
    /// Calls `open`. If it finds damage that other replicas cover, heals that and calls it again.
    pub fn open(&self, open: impl Fn() -> Result<Engine>) -> Result<Engine> {
        if self.dirs.iter().any(|dir| is_half_set_aside(dir)) {
            self.start_empty()?;
        }
        report_kept(commit::resume(self.dirs)?);
        if self.dirs.iter().any(|dir| adoption::is_marked(dir)) {
            self.take_adopted()?;
        }
        let open = || open().map_err(|error| self.suggest_adoption(error));
        // One round for each drive, and one each for the metadata and the membership.
        for _ in 0..self.dirs.len() + 2 {
            let Some(home) = self.dirs.iter().find(|dir| dir.join(QUORUM_DIRECTORY).is_dir())
            else {
                break;
            };
            let (membership, opened) = match read_membership(home) {
                Ok(membership) => (membership, open()),
                Err(error) => (None, Err(error)),
            };
            let damage = damage_of(&opened);
            let Some(first) = damage.first().map(describe_damage) else { return opened };
            tracing::warn!("asking whether the cluster has what this node has lost: {first}");
            let summary = match self.query.fetch(membership.as_ref()) {
                Ok(summary) => summary,
                Err(reason) => return serve_degraded(opened.ok(), &first, &reason),
            };
            let was_open = opened.map(Engine::abandon).is_ok();
            if let Err(reason) = self.heal(&damage, &summary)? {
                return serve_degraded(was_open.then(open).transpose()?, &first, &reason);
            }
        }
        open()
    }

    /// Heals the first damage that the cluster covers, or says why it covers none.
    fn heal(&self, damage: &[Error], summary: &ClusterSummary) -> Result<Result<(), String>> {
        let mut reasons = Vec::new();
        for damage in damage {
            let Error::Damaged { path, .. } = damage else { continue };
            let inventory = NodeInventory::take(self.dirs, Some(path))?;
            let action = plan::choose(&inventory, self.query.node, Some(summary));
            match action.map_err(|error| self.suggest_adoption(error))? {
                Action::Refuse(reason) => reasons.push(reason),
                action => return self.apply(action, inventory).map(Ok),
            }
        }
        Ok(Err(reasons.join(", and ")))
    }

    /// Formats the empty directories that `corelog cluster adopt-drive` has marked.
    fn take_adopted(&self) -> Result<()> {
        let inventory = NodeInventory::take(self.dirs, None)?;
        if inventory.adopted().next().is_none() {
            return Ok(());
        }
        let ask = || self.query.fetch(inventory.membership.as_ref());
        let summary = inventory.needs_controller().then(ask).transpose();
        let summary = summary.map_err(|reason| cannot_adopt(&reason))?;
        let action = plan::choose(&inventory, self.query.node, summary.as_ref());
        self.apply(action.map_err(|error| self.suggest_adoption(error))?, inventory)
    }

    fn apply(&self, action: Action, inventory: NodeInventory) -> Result<()> {
        match action {
            Action::Refuse(reason) => Err(cannot_adopt(&reason)),
            Action::StartEmpty => {
                drop(inventory);
                self.start_empty()
            }
            Action::Replace(plan) => {
                plan.notes.iter().for_each(|note| tracing::warn!("{note}"));
                commit::apply(&plan.changes).map(report_kept)
            }
        }
    }

    fn start_empty(&self) -> Result<()> {
        let kept = set_aside_node(self.dirs)?;
        tracing::warn!("this node starts empty, and copies its records from the others");
        for path in kept {
            tracing::warn!(
                "old files are in {}, and may have records that the cluster lacks; run `corelog \
                 cluster recover` before you delete them",
                path.display()
            );
        }
        Ok(())
    }

    fn suggest_adoption(&self, error: Error) -> Error {
        if !matches!(error, Error::MissingDrive { .. }) {
            return error;
        }
        let flags = self.dirs.iter().map(|dir| format!(" --data-dir {}", dir.display()));
        let message = format!(
            "{error}. If that drive is lost for good, list an empty directory in its place, and \
             run `corelog cluster adopt-drive{}` (see also corelog.missing.drives.enable)",
            flags.collect::<String>()
        );
        Refusal::Invalid.because(message).into()
    }
}

/// The damage that has kept the engine from opening, or any of its drives offline.
fn damage_of(opened: &Result<Engine>) -> Vec<Error> {
    let mut errors = match opened {
        Ok(engine) => {
            engine.node.volumes().iter().filter_map(|it| it.check_online().err()).collect()
        }
        Err(error) => vec![error.clone()],
    };
    errors.retain(|error| matches!(error, Error::Damaged { .. }));
    errors
}

/// Serves from the healthy drives, if the engine has opened on them.
fn serve_degraded(engine: Option<Engine>, damage: &str, reason: &str) -> Result<Engine> {
    let Some(engine) = engine else {
        let message = format!(
            "{damage}. This node cannot heal by itself, as {reason}; start the other nodes and \
             then this one, or run `corelog repair` to keep what can be read"
        );
        return Err(Refusal::Invalid.because(message).into());
    };
    tracing::warn!(
        "this node serves from its other drives, and cannot heal the damaged one by itself, as \
         {reason}; restart it once that has changed, or run `corelog repair`"
    );
    Ok(engine)
}

fn cannot_adopt(reason: &str) -> Error {
    let message = format!(
        "this node cannot take its adopted drive into use, as {reason}; start the other nodes \
         and then this one"
    );
    Refusal::Invalid.because(message).into()
}

fn report_kept(kept: Vec<PathBuf>) {
    for path in kept {
        tracing::warn!(
            "old files are in {}, which can be deleted once this node is ready",
            path.display()
        );
    }
}
