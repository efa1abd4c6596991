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
mod mark;
mod plan;
mod surplus;

use std::path::PathBuf;

pub use self::adoption::{Adoption, Fate, LostReplica};
use self::inventory::{Inventory, read_membership};
use self::plan::Remedy;
use crate::base::types::{Error, Refusal, Result};
use crate::cluster::node::{
    Inquiry, Testimony, describe_damage, is_half_set_aside, set_aside_node,
};
use crate::storage::engine::{Engine, QUORUM_DIRECTORY};

pub struct Rescue<'a> {
    pub dirs: &'a [PathBuf],
    pub inquiry: Inquiry<'a>,
}

impl Rescue<'_> {
    /// Calls `open`, and again after each healing of damage that the cluster covers.
    pub fn open(&self, open: impl Fn() -> Result<Engine>) -> Result<Engine> {
        if self.dirs.iter().any(|dir| is_half_set_aside(dir)) {
            self.start_afresh()?;
        }
        report_kept(commit::resume(self.dirs)?);
        if self.dirs.iter().any(|dir| adoption::is_marked(dir)) {
            self.take_adopted()?;
        }
        let open = || open().map_err(|error| self.name_the_command(error));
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
            let testimony = match self.inquiry.testimony(membership.as_ref()) {
                Ok(testimony) => testimony,
                Err(reason) => return go_without(opened.ok(), &first, &reason),
            };
            let was_open = opened.map(Engine::abandon).is_ok();
            if let Err(reason) = self.heal(&damage, &testimony)? {
                return go_without(was_open.then(open).transpose()?, &first, &reason);
            }
        }
        open()
    }

    /// Heals the first damage that the cluster covers, or says why it covers none.
    fn heal(&self, damage: &[Error], testimony: &Testimony) -> Result<Result<(), String>> {
        let mut reasons = Vec::new();
        for damage in damage {
            let Error::Damaged { path, .. } = damage else { continue };
            let inventory = Inventory::take(self.dirs, Some(path))?;
            let remedy = plan::choose(&inventory, self.inquiry.node, Some(testimony));
            match remedy.map_err(|error| self.name_the_command(error))? {
                Remedy::Refuse(reason) => reasons.push(reason),
                remedy => return self.apply(remedy, inventory).map(Ok),
            }
        }
        Ok(Err(reasons.join(", and ")))
    }

    /// Formats the empty directories that `corelog cluster adopt-drive` has marked.
    fn take_adopted(&self) -> Result<()> {
        let inventory = Inventory::take(self.dirs, None)?;
        if inventory.adopted().next().is_none() {
            return Ok(());
        }
        let ask = || self.inquiry.testimony(inventory.membership.as_ref());
        let testimony = inventory.needs_testimony().then(ask).transpose();
        let testimony = testimony.map_err(|reason| cannot_adopt(&reason))?;
        let remedy = plan::choose(&inventory, self.inquiry.node, testimony.as_ref());
        self.apply(remedy.map_err(|error| self.name_the_command(error))?, inventory)
    }

    fn apply(&self, remedy: Remedy, inventory: Inventory) -> Result<()> {
        match remedy {
            Remedy::Refuse(reason) => Err(cannot_adopt(&reason)),
            Remedy::StartAfresh => {
                drop(inventory);
                self.start_afresh()
            }
            Remedy::Replace(plan) => {
                plan.notes.iter().for_each(|note| tracing::warn!("{note}"));
                commit::apply(&plan.changes).map(report_kept)
            }
        }
    }

    fn start_afresh(&self) -> Result<()> {
        let kept = set_aside_node(self.dirs)?;
        tracing::warn!("this node starts afresh, and copies its records from the others");
        for path in kept {
            tracing::warn!(
                "old files are in {}, and may have records that the cluster lacks; run `corelog \
                 cluster recover` before you delete them",
                path.display()
            );
        }
        Ok(())
    }

    fn name_the_command(&self, error: Error) -> Error {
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
fn go_without(engine: Option<Engine>, damage: &str, reason: &str) -> Result<Engine> {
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
