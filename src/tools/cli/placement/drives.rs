//! Moves between drives. The broker carries them out, and the command waits for their end.

use std::path::Path;
use std::time::Duration;

use anyhow::{Result, bail};

use super::Partition;
use crate::base::types::printable;
use crate::base::types::units::format_size;
use crate::tools::cli::output::{print, print_json, print_table};
use crate::tools::client::AdminClient;
use crate::wire::protocol::admin::{Arrival, DriveCommand, DriveReport};

const POLL: Duration = Duration::from_millis(200);

pub fn show(drives: &[DriveReport], json: bool) -> Result<()> {
    if json {
        return print_json(&drives);
    }
    let row = |it: &DriveReport| {
        let arriving = it.arriving.iter().filter(|it| it.failure.is_none()).count();
        let state = match (it.cordoned, it.partitions) {
            (false, _) => "in use",
            (true, 0) => "drained",
            (true, _) => "cordoned",
        };
        [
            printable(&it.dir),
            state.into(),
            it.partitions.to_string(),
            arriving.to_string(),
            format_size(it.used_bytes),
            format_size(it.free_bytes),
        ]
    };
    print_table(
        ["DIRECTORY", "STATE", "PARTITIONS", "ARRIVING", "USED", "FREE"],
        drives.iter().map(row),
    )?;
    drives.iter().flat_map(|it| &it.arriving).filter_map(failure).try_for_each(print)
}

pub fn move_one(
    admin: &mut AdminClient,
    Partition { topic, partition }: Partition,
    dir: String,
    json: bool,
) -> Result<()> {
    let command = DriveCommand::Move { topic: topic.clone(), partition, to: dir.clone() };
    let drives = wait(admin, command, |it| it.topic == topic && it.partition == partition)?;
    let layout = admin.layout()?;
    let found =
        layout.partitions.iter().find(|it| *it.topic == *topic && it.partition == partition);
    let (topic, shown) = (printable(&topic), printable(&dir));
    if found.is_none_or(|it| Path::new(&layout.drives[it.drive]) != Path::new(&dir)) {
        bail!("the move of {topic}-{partition} was cancelled; see `corelog placement drives`");
    }
    if json { print_json(&drives) } else { print(format!("{topic}-{partition} is in {shown}.")) }
}

pub fn drain(admin: &mut AdminClient, dir: String, json: bool) -> Result<()> {
    let is_meant = |other: &str| Path::new(other) == Path::new(&dir);
    let drives = wait(admin, DriveCommand::Drain(dir.clone()), |it| is_meant(&it.from))?;
    let shown = printable(&dir);
    match drives.iter().find(|it| is_meant(&it.dir)).filter(|it| it.cordoned && it.partitions == 0)
    {
        None => bail!("{shown} is not drained, as its moves were cancelled; run this again"),
        Some(it) if it.has_set_aside && !it.has_metadata => bail!(
            "{shown} has no partitions, but has records that were set aside; deal with them \
             with `corelog cluster recover`, and run this again"
        ),
        Some(_) if json => print_json(&drives),
        Some(it) if it.has_metadata => print(format!(
            "{shown} has no partitions. It holds the broker's metadata, so it cannot be removed."
        )),
        Some(_) => {
            print(format!("{shown} is drained. Leave it out of --data-dir at the next start."))
        }
    }
}

/// Runs the command, and waits for the moves that are `ours`. They go on if the user interrupts.
fn wait(
    admin: &mut AdminClient,
    command: DriveCommand,
    ours: impl Fn(&Arrival) -> bool,
) -> Result<Vec<DriveReport>> {
    let (mut drives, mut shown) = (admin.drives(command)?, 0);
    loop {
        let moves = Vec::from_iter(drives.iter().flat_map(|it| &it.arriving).filter(|it| ours(it)));
        match moves.iter().filter(|it| it.failure.is_none()).count() {
            0 => match moves.into_iter().find_map(failure) {
                Some(message) => bail!(message),
                None => return Ok(drives),
            },
            left if left != std::mem::replace(&mut shown, left) => {
                eprintln!("partitions left to move: {left}")
            }
            _ => {}
        }
        std::thread::sleep(POLL);
        drives = admin.drives(DriveCommand::Show)?;
    }
}

fn failure(Arrival { topic, partition, failure, .. }: &Arrival) -> Option<String> {
    Some(printable(&format!("{topic}-{partition} has not moved: {}", failure.as_ref()?)))
}
