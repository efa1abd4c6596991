//! Checking the files of a table's index while no broker runs.

use std::cmp::Reverse;
use std::ops::Range;
use std::path::{Path, PathBuf};

use super::block::{self, Fence, KeyHash, Summary};
use super::manifest::{self, Manifest};
use super::maps;
use super::run::{self, RunInfo};
use super::version::Place;
use crate::base::types::Result;

/// The paths of the damaged ones among a partition's files. `read` gives a range of a file, or
/// less at its end.
pub fn damaged_files(
    directory: &Path,
    names: &[String],
    read: impl Fn(&Path, Range<u64>) -> Result<Vec<u8>>,
) -> Vec<PathBuf> {
    let (path, mut damaged) = (directory.join(manifest::NAME), Vec::new());
    if names.iter().any(|name| name == manifest::NAME) {
        let parse = |contents: Vec<u8>| manifest::FORMAT.open_json::<Manifest>(&path, &contents);
        match read(&path, 0..u64::MAX).and_then(parse) {
            Ok(manifest) => damaged.extend(manifest.runs.iter().filter_map(|info| {
                let path = directory.join(run::file_name(info.id));
                check_run(&path, info, |range| read(&path, range).ok()).is_none().then_some(path)
            })),
            Err(_) => damaged.push(path),
        }
    }
    // A crash may leave a slot that was never written.
    let is_good = |slot: &[u8]| maps::parse_slot(slot).is_some() || slot.iter().all(|it| *it == 0);
    let maps =
        names.iter().filter(|name| name.ends_with(maps::SUFFIX)).map(|it| directory.join(it));
    damaged.extend(maps.filter(|path| {
        !read(path, 0..u64::MAX).is_ok_and(|all| all.chunks(maps::SLOT).all(is_good))
    }));
    damaged
}

/// Checks each checksum, the order of the entries, and that lookups would find them.
fn check_run(
    path: &Path,
    info: &RunInfo,
    read: impl Fn(Range<u64>) -> Option<Vec<u8>>,
) -> Option<()> {
    let list = read(info.sections.clone())?;
    let sections: Vec<Fence> = postcard::from_bytes(run::FORMAT.open(path, &list).ok()?).ok()?;
    let mut last = None;
    for section in sections {
        let summary: Summary = postcard::from_bytes(block::unseal(&read(section.bytes)?)?).ok()?;
        for fence in &summary.blocks {
            let bytes = read(fence.bytes.clone())?;
            let (mut rest, mut key) = (block::unseal(&bytes)?, Vec::new());
            while !rest.is_empty() {
                let offset = block::take_entry(&mut rest, &mut key)?.offset;
                let place = Some(Place(key.clone().into(), Reverse(offset)));
                let is_found = place > last && summary.may_have(KeyHash::of(&key));
                last = place.filter(|_| is_found && info.offsets.contains(&offset));
                last.as_ref()?;
            }
            last.as_ref().filter(|it| **it == fence.last)?;
        }
        last.as_ref().filter(|it| **it == section.last)?;
    }
    Some(())
}
