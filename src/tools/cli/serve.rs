//! `corelog serve`: runs the broker.

use anyhow::Result;

use super::ephemeral::EphemeralDir;
use super::output;
use crate::settings::{self, Flags, Settings};
use crate::tools::offline::Rescue;

/// Run the broker
#[derive(clap::Args)]
#[command(after_help = "\
Flags override --set, then CORELOG_* variables, then the file. CORELOG_LOG sets the log level.

Examples:
  corelog serve
  corelog serve --ephemeral --listen 127.0.0.1:0
  corelog serve --data-dir /mnt/nvme0 --data-dir /mnt/nvme1 --cores 2-7 --memory 4GiB
  corelog serve --listen 0.0.0.0:9092 --advertise broker.example.com:9092 --set num.partitions=8")]
pub struct Serve {
    #[command(flatten)]
    flags: Flags,

    /// Run for a test: keep nothing, and print the address on stdout when ready
    #[arg(long, conflicts_with_all = ["data_dirs", "peers"])]
    ephemeral: bool,

    /// Describe every setting, and exit
    #[arg(long)]
    list_settings: bool,
}

impl Serve {
    pub fn run(self) -> Result<()> {
        if self.list_settings {
            let entries = settings::reference().map(|[key, values, default, meaning]| {
                format!("{key}\n    {meaning}\n    Takes {values}. Default: {default}")
            });
            return output::print(entries.collect::<Vec<_>>().join("\n\n"));
        }
        let (settings, warnings) = Settings::load(&self.flags, std::env::vars_os())?;
        warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
        let temporary = self.ephemeral.then(EphemeralDir::create).transpose()?;
        let settings = match &temporary {
            Some(dir) => settings.into_ephemeral(&dir.path)?,
            None => settings,
        };
        tracing::debug!("{settings:?}");
        crate::broker::server::run(settings, |dirs, query, open| Rescue { dirs, query }.open(open))
    }
}
