//! The flags that say what a recovery may change.

#[derive(clap::Args)]
pub struct Flags {
    /// Show what the cluster lacks, and change nothing
    #[arg(long)]
    pub dry_run: bool,

    /// Produce nothing: delete the records that were set aside, and the copies that are recovered
    #[arg(long)]
    pub discard: bool,

    /// Also produce records that the cluster may have deleted, where it can no longer tell
    #[arg(long, conflicts_with = "discard")]
    pub force: bool,

    /// Do not ask first
    #[arg(long, short)]
    pub yes: bool,
}

impl Flags {
    pub fn produces(&self) -> bool {
        !(self.dry_run || self.discard)
    }
}
