//! `corelog manuals`: what a package needs to describe the command line.

use std::path::PathBuf;

use anyhow::{Context, Result};
use clap_complete::Shell;

/// Write the man pages, and completions for bash, zsh and fish
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  corelog manuals ./manuals")]
pub struct Manuals {
    /// Where to write them
    dir: PathBuf,
}

impl Manuals {
    pub fn run(self, command: clap::Command) -> Result<()> {
        let write = || {
            std::fs::create_dir_all(&self.dir)?;
            for shell in [Shell::Bash, Shell::Zsh, Shell::Fish] {
                clap_complete::generate_to(shell, &mut command.clone(), "corelog", &self.dir)?;
            }
            clap_mangen::generate_to(command.clone(), &self.dir)
        };
        write().with_context(|| format!("cannot write to {}", self.dir.display()))
    }
}
