//! The real engine on the simulated machine, opened on files that a real run left and that the
//! input has changed. It then reads everything, appends, cleans, and opens once more.
//!
//! The input is a byte of options, and then a list of [`edits`].

mod edits;
mod image;
mod seal;
#[cfg(test)]
mod tests;

use std::sync::LazyLock;
use std::time::Duration;

use futures_lite::future;

use crate::runtime::io;
use crate::runtime::io::simulated::Machine;
use crate::{Engine, Log, Offset, Record, Result, Timestamp, TopicInfo};
use image::{Image, PLAIN};

/// The run was closed, and not killed.
const CLOSED: u8 = 1;
/// Changed files get checksums that match, so that the decoders behind those are reached.
const SEAL: u8 = 2;
/// The engine opens with another number of shards.
const RESHARD: u8 = 4;

/// By the simulated clock, so waiting for it costs little.
const TIMEOUT: Duration = Duration::from_secs(120);

static IMAGES: LazyLock<[Image; 2]> = LazyLock::new(|| [false, true].map(Image::record));

pub fn run(input: &[u8]) -> bool {
    let [options, edits @ ..] = input else { return false };
    let mut image = IMAGES[usize::from(options & CLOSED)].clone();
    edits::apply(&mut image, edits, options & SEAL != 0);
    reopen(image, *options).is_ok()
}

/// Goes on after an error wherever a user could, and returns the first.
fn reopen(image: Image, options: u8) -> Result<()> {
    let machine = Machine::new(0);
    process(&machine, image.restore()).expect("the simulated disk works");
    // The simulated disk has no holes, so a write far into a file would take all memory.
    machine.leave_free(Some(128 << 20));
    let shards = if options & RESHARD != 0 { 2 } else { 1 };
    let first = process(&machine, async move {
        let engine = Engine::simulate(image::options().shards(shards)).await?;
        let mut outcome = Ok(());
        for (topic, log) in logs(&engine) {
            let is_known = options & SEAL == 0 && topic == PLAIN;
            outcome = outcome.and(read_all(&log, is_known).await).and(write(&log).await);
        }
        io::sleep(2 * image::CLEANING_INTERVAL).await;
        Result::<_>::Ok(outcome.and(engine.close().await))
    })?;
    let second = process(&machine, async {
        let engine = Engine::simulate(image::options()).await?;
        for (_, log) in logs(&engine) {
            read_all(&log, false).await?;
        }
        Ok(())
    });
    first.and(second)
}

fn process<T: 'static>(machine: &Machine, main: impl Future<Output = T> + 'static) -> T {
    let hang = async {
        io::sleep(TIMEOUT).await;
        panic!("the engine hangs");
    };
    machine.run(future::or(main, hang)).expect("nothing stops the process")
}

fn logs(engine: &Engine) -> impl Iterator<Item = (String, Log)> {
    engine.topics().into_iter().flat_map(move |TopicInfo { name, partitions }| {
        (0..partitions).map(move |index| (name.clone(), engine.log(&name, index).unwrap()))
    })
}

/// Reads around what is damaged. If the records are `known`, no checksum was forged, so any that is
/// served must be as it was written.
async fn read_all(log: &Log, is_known: bool) -> Result<()> {
    let bounds = log.bounds().await?;
    let mut outcome = log.offset_at(Timestamp(image::RECORDS / 2)).await.map(drop);
    // Forged bounds can be too wide to step through.
    for offset in (bounds.start.0..bounds.end.0).take(2 * image::RECORDS as usize).step_by(3) {
        let records = log.read(Offset(offset), 36 << 10).await;
        for record in records.iter().flatten().filter(|_| is_known) {
            assert_eq!(record.value, image::record(record.offset).value, "at {}", record.offset);
        }
        outcome = outcome.and(records.map(drop));
    }
    outcome
}

async fn write(log: &Log) -> Result<()> {
    let end = log.append(&[Record::new("after").with_key("0")]).await?.next;
    log.append(&[image::record(Offset(0))]).await?;
    log.truncate(end).await?;
    log.trim(log.bounds().await?.start + 1).await
}

/// Each state of the disk with an edit of each file, that as yet changes nothing.
pub fn seeds() -> Vec<Vec<u8>> {
    let seeds_with = |options: u8| {
        let files = IMAGES[usize::from(options & CLOSED)].files.len();
        (0..files).map(move |file| [&[options], &edits::harmless(file as u8)[..]].concat())
    };
    [0, SEAL, CLOSED | SEAL | RESHARD].into_iter().flat_map(seeds_with).collect()
}
