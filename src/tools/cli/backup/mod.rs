//! `corelog backup`: copies a running broker or cluster into a data directory.
//!
//! The nodes first agree on a snapshot point, and only then are records read. So the backup shows
//! one moment, however long it takes. `corelog restore` does the same from a point in a bucket.

mod coordinators;
mod copy;
mod restore;
mod running;
mod share_groups;
mod snapshot;
mod stored;

use std::path::PathBuf;

use anyhow::{Context, Result};

use super::connect::Reporting;
use super::output::{print_json_or, shown};
use crate::base::types::units::format_size;
use crate::tools::offline::Backup;
use copy::copy_all;
pub use restore::RestoreCommand;
use running::Running;
use snapshot::Snapshot;

/// Copy a running broker's or cluster's topics, group offsets and users into a new data directory
#[derive(clap::Args)]
#[command(after_help = "\
To restore, give the directory, or a copy of it, to `corelog serve --data-dir`. It shows one moment,
and transactions that were open then are aborted in it. With ACLs, back up as a super user.

Examples:
  corelog backup /mnt/backups/monday
  corelog backup /mnt/backups/tuesday --bootstrap broker.example.com:9092 --json")]
pub struct BackupCommand {
    /// A directory that is missing or empty
    dir: PathBuf,

    #[command(flatten)]
    reporting: Reporting,
}

impl BackupCommand {
    pub fn run(self) -> Result<()> {
        let mut cluster = self.reporting.connect.cluster()?;
        Backup::check_empty(&self.dir)?;
        let (snapshot, leases) = Snapshot::take(&mut cluster).context("nothing was backed up")?;
        let (mut backup, dir) = (Backup::create(&self.dir)?, shown(&self.dir));
        let copy = || -> Result<_> {
            let mut source = Running::new(cluster, leases, &snapshot)?;
            let (summary, _) = copy_all(&mut source, snapshot, &mut backup)?;
            Ok(backup.finish().map(|()| summary)?)
        };
        let summary =
            copy().with_context(|| format!("{dir} is incomplete; delete it, and back up again"))?;
        let text = format!("Backed up {}, to {dir}.", summary.describe(format_size(summary.bytes)));
        print_json_or(self.reporting.json, &summary, text)
    }
}
