//! `corelog cluster recover`: gives the cluster back what one node holds and the cluster lacks.
//!
//! What must stay true:
//!
//! 1. Running it again, or on another node with the same records, stores nothing twice.
//! 2. Nothing comes back that was aborted, deleted or replaced.
//! 3. A file is deleted only when the cluster lacks nothing of it, or the operator gives it up.

mod access;
mod candidates;
mod cluster_log;
mod deletions;
mod divergence;
mod overwritten;
mod recovery;
mod report;
mod selection;
mod source;

use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::{Result, bail, ensure};

use crate::cluster::node::{is_half_set_aside, set_aside_node};
use crate::tools::cli::connect::Connect;
use crate::tools::cli::output::{counted, shown, word};
use crate::tools::cli::terminal::{agrees, ask};
use crate::tools::offline::{LockedDirs, NodeCopy, RecordsFile, Severity, recognize_drive};
use recovery::Recovery;
use report::Report;
use source::Flags;

/// Produce the records that a node has set aside, or that a diverged node holds
#[derive(clap::Args)]
#[command(after_help = "\
Run it on the node's machine, and on one node at a time. A diverged node must be stopped; any other
may be running. Recovered records get new offsets. It stores nothing twice, so if it is interrupted,
run it again.

Examples:
  corelog cluster recover --data-dir ./data --bootstrap 10.0.0.2:9092 --dry-run
  corelog cluster recover --data-dir ./data --bootstrap 10.0.0.2:9092
  corelog cluster recover --data-dir ./data --discard")]
pub struct Recover {
    /// The node's data directory; repeat it for each of them
    #[arg(long = "data-dir", required = true, value_name = "DIR")]
    dirs: Vec<PathBuf>,

    #[command(flatten)]
    flags: Flags,
}

impl Recover {
    pub fn run(self, connect: &Connect, json: bool) -> Result<()> {
        let mut report = Report { dry_run: self.flags.dry_run, ..Report::default() };
        let outcome = self.recover(connect, &mut report);
        let has_changed = !(report.set_aside.is_empty() && report.deleted.is_empty());
        // A closed pipe must not hide a failure.
        let printed = if outcome.is_ok() || has_changed { report.print(json) } else { Ok(()) };
        outcome?;
        ensure!(
            report.problems.is_empty(),
            "not all is recovered, because of {}; run this again when that is put right",
            counted(report.problems.len() as u64, "problem")
        );
        printed
    }

    fn recover(&self, connect: &Connect, report: &mut Report) -> Result<()> {
        self.dirs.iter().try_for_each(|dir| recognize_drive(dir))?;
        let node = NodeCopy { dirs: self.dirs.clone() };
        let is_diverged = node.membership().is_some_and(|it| it.diverged);
        let is_half_moved = self.dirs.iter().any(|it| is_half_set_aside(it));
        ensure!(
            !(is_diverged && self.flags.discard),
            "this node has diverged; run this without --discard first, or empty its data \
             directories to give up what it holds"
        );
        if is_diverged && !is_half_moved {
            check_whole_and_stopped(&node)?;
        }
        if let Some(home) = node.absent_home() {
            report.problem(&home, "it is this node's first drive; give it as --data-dir too");
        }
        let mut files = RecordsFile::find(&self.dirs)?;
        if self.flags.discard {
            self.discard_files(&std::mem::take(&mut files), report)?;
        }
        let mut copies = NodeCopy::find(&self.dirs)?;
        if files.is_empty() && copies.is_empty() && !is_diverged && !is_half_moved {
            return Ok(());
        }

        let mut recovery = Recovery::new(&self.flags, connect, report)?;
        recovery.check_cluster(node.cluster())?;
        if self.flags.dry_run && is_half_moved {
            bail!("setting the node's files aside was interrupted; finish it without --dry-run");
        } else if self.flags.dry_run && is_diverged {
            copies.push(node);
        } else if is_diverged || is_half_moved {
            let question = "This node has diverged. Move all its files to set-aside, so that it \
                            joins the cluster empty?";
            ask(self.flags.yes || is_half_moved, question, "set the node's files aside")?;
            recovery.report.set_aside =
                set_aside_node(&self.dirs)?.iter().map(|it| shown(it)).collect();
            copies = NodeCopy::find(&self.dirs)?;
        }
        for file in &files {
            if let Err(error) = recovery.file(file) {
                recovery.report.problem(&file.path, error);
            }
        }
        for copy in &copies {
            let finished =
                recovery.copy(copy).and_then(|it| self.finish_copy(copy, it, recovery.report));
            if let Err(error) = finished {
                recovery.report.problem(&copy.dirs[0], error);
            }
        }
        Ok(())
    }

    fn discard_files(&self, files: &[RecordsFile], report: &mut Report) -> Result<()> {
        for file in files {
            let contents = file.describe().map_or("its description cannot be read".into(), |it| {
                let (topic, index) = (word(&it.name), it.partition.index);
                format!("offsets {} to {} of {topic}-{index}", it.first, it.next + -1)
            });
            writeln!(io::stderr(), "To be given up: {} ({contents})", shown(&file.path))?;
        }
        if self.flags.dry_run || files.is_empty() {
            return Ok(());
        }
        let question = "These records may have been acknowledged. Delete them?";
        ask(self.flags.yes, question, "delete them")?;
        for file in files {
            file.delete()?;
            report.deleted.push(shown(&file.path));
        }
        Ok(())
    }

    /// A copy may hold the only records of a whole node, so one that is needed is never deleted.
    fn finish_copy(&self, copy: &NodeCopy, is_recovered: bool, report: &mut Report) -> Result<()> {
        let dirs: Vec<_> = copy.dirs.iter().map(|dir| shown(dir)).collect();
        match (is_recovered, self.flags.discard && !self.flags.dry_run) {
            // A dry run reads a diverged node's files where they are.
            _ if copy.dirs == self.dirs => {}
            (false, false) => {}
            (false, true) => bail!(
                "it is kept, as the cluster may lack some of it; run this without --discard, or \
                 delete the directory yourself"
            ),
            (true, false) => report.deletable.extend(dirs),
            (true, true) => {
                let question =
                    format!("The cluster lacks no record of {}. Delete it?", dirs.join(", "));
                ensure!(agrees(self.flags.yes, &question), "it is kept; answer y, or add --yes");
                copy.delete()?;
                report.deleted.extend(dirs);
            }
        }
        Ok(())
    }
}

/// A node that set only some of its drives aside could not start.
fn check_whole_and_stopped(node: &NodeCopy) -> Result<()> {
    let _locked = LockedDirs::to_read(&node.dirs)?;
    let mut findings = node.inventory()?.into_iter().flat_map(|inventory| inventory.findings);
    let Some(it) = findings.find(|it| it.severity == Severity::Unchecked) else { return Ok(()) };
    bail!("{}: {}; give each as --data-dir", shown(&it.path), it.detail)
}
