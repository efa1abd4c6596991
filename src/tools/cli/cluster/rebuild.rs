//! `corelog cluster rebuild-quorum`: shows what a survivor knows, asks,
//! and makes it the only voter.

use std::path::PathBuf;

use anyhow::Result;
use serde_json::json;

use crate::base::types::printable;
use crate::cluster::controller::Topic;
use crate::tools::cli::output::{DRY_RUN, print, print_json, shown};
use crate::tools::cli::terminal::{ask, show_plan};
use crate::tools::offline::{LockedDirs, Rebuild, finish_repair};

const AT_RISK: &str = "\
Whatever the cluster decided after this revision is lost: topics that were created or deleted,
settings, reassignments, and changes of in-sync sets. If this node had fallen out of sync without
learning of it, the records that it lacks are lost too, also on other survivors.";

/// Make a stopped node the only voter, when most voters are lost for good
#[derive(clap::Args)]
#[command(after_help = "\
Stop every surviving node, and run this on one only: the one whose --dry-run shows the highest
revision. Start that node first, and then the others. The old files are kept in repair.originals.
If it is interrupted, run it again.

Examples:
  corelog cluster rebuild-quorum --data-dir ./data --dry-run
  corelog cluster rebuild-quorum --data-dir ./data --yes --json")]
pub struct RebuildQuorum {
    /// The node's data directory; of several, the first is enough
    #[arg(long = "data-dir", required = true, value_name = "DIR")]
    dirs: Vec<PathBuf>,

    /// Show what the node knows, and change nothing
    #[arg(long)]
    dry_run: bool,

    /// Do not ask first
    #[arg(long, short)]
    yes: bool,
}

impl RebuildQuorum {
    pub fn run(self, json: bool) -> Result<()> {
        let (locked, mut originals) = (LockedDirs::to_change(&self.dirs)?, Vec::new());
        for dir in locked.half_repaired() {
            let name = shown(dir);
            anyhow::ensure!(
                !self.dry_run,
                "a rebuild or a repair of {name} was interrupted; finish it without --dry-run"
            );
            let question = format!("Finish the change of {name} that was interrupted?");
            ask(self.yes, &question, "rebuild")?;
            originals.push(finish_repair(dir)?);
        }
        let rebuild = Rebuild::new(&locked)?;
        let is_due = !(self.dry_run || rebuild.is_done());
        show_plan(describe(&rebuild), json, is_due && !self.yes, "rebuilt")?;
        if is_due {
            ask(self.yes, "Are the other voters lost for good, and is this to go on?", "rebuild")?;
            originals.extend(rebuild.apply()?);
        }
        let originals: Vec<_> = originals.iter().map(|path| path.to_string_lossy()).collect();
        if json {
            let topics = rebuild.image.topics.values().map(|topic| {
                let (held, partitions) = (in_sync(&rebuild, topic), topic.partitions.len());
                json!({"topic": topic.name, "partitions": partitions, "in_sync_here": held})
            });
            return print_json(&json!({
                "rebuilt": !originals.is_empty(),
                "node": rebuild.node,
                "revision": rebuild.image.revision,
                "nodes": rebuild.image.members.keys().collect::<Vec<_>>(),
                "topics": topics.collect::<Vec<_>>(),
                "findings": rebuild.findings,
                "originals": originals,
            }));
        }
        print(match (originals.is_empty(), rebuild.is_done()) {
            (false, _) => printable(&format!(
                "Rebuilt. The old files are in {}. Start this node, and then the others.",
                originals.join(", ")
            )),
            (true, true) => "The quorum has been rebuilt here already; start this node.".into(),
            (true, false) => DRY_RUN.into(),
        })
    }
}

fn in_sync(rebuild: &Rebuild, topic: &Topic) -> usize {
    topic.partitions.iter().filter(|it| it.in_sync.contains(&rebuild.node)).count()
}

fn describe(rebuild: &Rebuild) -> Vec<String> {
    let Rebuild { node, image, findings, .. } = rebuild;
    let mut lines = vec![format!("Node {node} knows the cluster at revision {}:", image.revision)];
    for id in image.members.keys() {
        let address = image.registration(*id).map_or("never started", |it| &it.address);
        let voter = if image.voters.contains(id) { ", a voter" } else { "" };
        lines.push(printable(&format!("  node {id}: {address}{voter}")));
    }
    for topic in image.topics.values() {
        let (name, held, all) = (&topic.name, in_sync(rebuild, topic), topic.partitions.len());
        lines.push(printable(&format!("  topic {name}: {held} of {all} partitions in sync here")));
    }
    for finding in findings {
        lines.push(printable(&format!("  damaged {}: {}", finding.path.display(), finding.detail)));
    }
    lines.push(format!("\n{AT_RISK}"));
    lines
}
