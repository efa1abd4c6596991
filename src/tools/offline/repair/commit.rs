//! Carrying out a plan, so that it can be interrupted anywhere and run again.
//!
//! New files are built under `repair.staging`. Renaming that to `repair.pending` commits them: from
//! then on the broker refuses to start, and a repair only has renames to finish.
//!
//! | under `repair.pending` | holds |
//! |---|---|
//! | `new` | the files that are not in place yet |
//! | `drop` | an empty file for each one that is still to be taken away |
//! | `old` | the originals so far, and the report; it ends up under `repair.originals` |

use std::collections::BTreeMap;
use std::fs::{self, DirBuilder, File, OpenOptions};
use std::io::{BufWriter, Write};
use std::os::unix::fs::{DirBuilderExt, FileExt, MetadataExt, OpenOptionsExt, chown};
use std::path::{Path, PathBuf};

use super::plan::{Changes, Plan};
use super::segment::{Part, SegmentPlan};
use crate::base::types::units::format_size;
use crate::base::types::{Error, Result};
use crate::runtime::io::{BLOCK, filesystem};
use crate::storage::engine::files::PENDING_REPAIR;
use crate::storage::log::{self, LogState};
use crate::storage::volume::RESERVE;
use crate::tools::offline::disk::{self, failed};
use crate::tools::offline::journals::Log;
use crate::tools::offline::{ORIGINALS, STAGING};

/// Space for directories and the report.
const SLACK: u64 = 1 << 20;

impl Plan {
    /// The free space that the repair takes, in all.
    pub fn needed_bytes(&self) -> u64 {
        self.drives.iter().map(Changes::needed_bytes).sum()
    }

    pub fn check_space(&self) -> Result<()> {
        let mut needed = BTreeMap::new();
        for changes @ Changes { drive, .. } in &self.drives {
            let device = fs::metadata(drive).map_err(failed("examine", drive))?.dev();
            let needed = needed.entry(device).or_insert(0);
            *needed += changes.needed_bytes();
            let mut spare = files_under(&drive.join(STAGING))?;
            spare.push(drive.join(RESERVE));
            let size = |path: &PathBuf| fs::metadata(path).map_or(0, |file| file.len());
            let free = filesystem::space(drive).map_err(failed("examine", drive))?.free
                + spare.iter().map(size).sum::<u64>();
            if free < *needed {
                let (free, needed) = (format_size(free), format_size(*needed));
                let problem = format!(
                    "has {free} free, and the repair needs {needed} as it keeps the originals; \
                     free some space on the drive"
                );
                return Err(Error::unusable(drive, problem));
            }
        }
        Ok(())
    }

    /// Returns where the originals are. `progress` is as for a check.
    pub fn apply(&self, progress: &dyn Fn(u64, u64)) -> Result<Vec<PathBuf>> {
        let report: String = (self.steps.iter())
            .map(|step| format!("{}: {}\n", step.path.display(), step.detail))
            .collect();
        let (mut done, total) = (0, self.needed_bytes());
        let mut advance = |bytes: usize| {
            done += bytes as u64;
            progress(done, total);
        };
        let apply = |changes: &Changes| {
            let writer = Writer::new(&changes.drive)?;
            writer.stage(changes, &report, &mut advance)?;
            changes.recovered.iter().try_for_each(|(dir, log)| writer.recover(dir, log))?;
            rename(&changes.drive.join(STAGING), &changes.drive.join(PENDING_REPAIR))?;
            writer.finish()
        };
        self.drives.iter().map(apply).collect()
    }
}

impl Changes {
    fn needed_bytes(&self) -> u64 {
        let files = self.files.iter().map(|(_, contents)| contents.len() as u64);
        let segments = self.segments.iter().map(|(_, planned)| planned.segment.end.0);
        let tails = self.recovered.iter().map(|(_, log)| log.journaled_bytes());
        let sizes = files.chain(segments).chain(tails);
        SLACK + sizes.map(|size| size + 4 * BLOCK as u64).sum::<u64>()
    }
}

/// Finishes a repair that was committed. Returns where the originals are.
pub fn finish_repair(drive: &Path) -> Result<PathBuf> {
    Writer::new(drive)?.finish()
}

/// Makes files with the drive's owner, so that a repair by root does not lock the broker out.
struct Writer<'a> {
    drive: &'a Path,
    owner: (u32, u32),
}

impl Writer<'_> {
    fn new(drive: &Path) -> Result<Writer<'_>> {
        let directory = fs::metadata(drive).map_err(failed("examine", drive))?;
        // The directory may be a mount point that root owns.
        let own = log::STATE_FILES.iter().find_map(|name| fs::metadata(drive.join(name)).ok());
        let model = own.unwrap_or(directory);
        Ok(Writer { drive, owner: (model.uid(), model.gid()) })
    }

    fn stage(&self, changes: &Changes, report: &str, advance: &mut dyn FnMut(usize)) -> Result<()> {
        let staging = self.drive.join(STAGING);
        remove(&staging, fs::remove_dir_all)?;
        // It only holds space, and the broker makes a new one when it starts.
        remove(&self.drive.join(RESERVE), fs::remove_file)?;
        let under = |part: &str, path: &Path| {
            staging.join(part).join(path.strip_prefix(self.drive).expect("it is on the drive"))
        };
        self.write(&staging.join("old/report.txt"), |put| put(report.as_bytes()))?;
        for (path, contents) in &changes.files {
            self.write(&under("new", path), |put| put(contents))?;
        }
        for (path, SegmentPlan { image, parts, .. }) in &changes.segments {
            let unknown = LogState::default();
            let reader = image.reader(&unknown)?;
            self.write(&under("new", path), |put| {
                parts.iter().try_for_each(|part| match part {
                    Part::Added(batch) => put(&batch.to_bytes()),
                    Part::Kept(run) => reader.each_part(run.clone(), |bytes| {
                        advance(bytes.len());
                        put(bytes)
                    }),
                })
            })?;
        }
        let mut removed = changes.removed.iter().filter(|path| path.exists());
        removed.try_for_each(|path| self.write(&under("drop", path), |_| Ok(())))
    }

    /// Does to a partition what start-up would, and nothing that the journal cannot do again.
    fn recover(&self, directory: &Path, Log { state, tail, .. }: &Log) -> Result<()> {
        let (path, temporary) =
            (log::segment_path(directory, state.active.base), log::temp_segment_path(directory));
        if let Some(tail) = tail {
            let file = self.create(&path)?;
            let write = || {
                file.write_all_at(&tail.bytes, tail.position.0)?;
                file.set_len(tail.end().0)?;
                file.sync_all()
            };
            write().map_err(failed("write", &path))?;
        }
        let garbage = state.garbage.iter();
        let garbage =
            garbage.flat_map(|b| [log::segment_path, log::index_path].map(|p| p(directory, *b)));
        if let Some(base) = state.swapping.filter(|_| temporary.exists()) {
            rename(&temporary, &log::segment_path(directory, base))?;
        }
        garbage.chain([temporary]).try_for_each(|path| remove(&path, fs::remove_file))
    }

    fn finish(&self) -> Result<PathBuf> {
        let pending = self.drive.join(PENDING_REPAIR);
        let old = pending.join("old");
        for part in ["drop", "new"] {
            for staged in files_under(&pending.join(part))? {
                let name = staged.strip_prefix(pending.join(part)).expect("it was found there");
                let path = self.drive.join(name);
                if path.exists() {
                    self.make_parent(&old.join(name))?;
                    rename(&path, &old.join(name))?;
                }
                if part == "new" {
                    self.make_parent(&path)?;
                    rename(&staged, &path)?;
                }
            }
        }
        let originals = self.drive.join(ORIGINALS);
        let number = |number: u32| originals.join(number.to_string());
        let free = (1..).find(|n| !number(*n).exists()).expect("one is free");
        let kept = number(if old.exists() { free } else { (free - 1).max(1) });
        if old.exists() {
            self.make_parent(&kept)?;
            rename(&old, &kept)?;
        }
        remove(&pending, fs::remove_dir_all)?;
        Ok(kept)
    }

    fn write(
        &self,
        path: &Path,
        fill: impl FnOnce(&mut dyn FnMut(&[u8]) -> Result<()>) -> Result<()>,
    ) -> Result<()> {
        let mut out = BufWriter::new(self.create(path)?);
        fill(&mut |bytes| out.write_all(bytes).map_err(failed("write", path)))?;
        out.flush().and_then(|()| out.get_ref().sync_all()).map_err(failed("write", path))
    }

    /// Opens a file, and makes it and its directories durably if they are missing.
    fn create(&self, path: &Path) -> Result<File> {
        self.make_parent(path)?;
        let mut options = OpenOptions::new();
        let file = options.write(true).create(true).mode(0o600).open(path);
        let file = file.map_err(failed("create", path))?;
        self.set_owner(path).map(|()| file)
    }

    fn make_parent(&self, path: &Path) -> Result<()> {
        let Some(parent) = path.parent().filter(|parent| *parent != self.drive) else {
            return Ok(());
        };
        if !parent.exists() {
            self.make_parent(parent)?;
            DirBuilder::new().mode(0o700).create(parent).map_err(failed("create", parent))?;
            self.set_owner(parent)?;
        }
        Ok(())
    }

    fn set_owner(&self, path: &Path) -> Result<()> {
        // Only root may give a file away, and only root needs to.
        let _ = chown(path, Some(self.owner.0), Some(self.owner.1));
        sync_parent(path)
    }
}

fn rename(from: &Path, to: &Path) -> Result<()> {
    fs::rename(from, to).map_err(failed("rename", from))?;
    sync_parent(to).and_then(|()| sync_parent(from))
}

fn remove(path: &Path, how: fn(PathBuf) -> std::io::Result<()>) -> Result<()> {
    if path.exists() {
        how(path.into()).map_err(failed("remove", path))?;
        sync_parent(path)?;
    }
    Ok(())
}

fn sync_parent(path: &Path) -> Result<()> {
    disk::sync_directory(path.parent().expect("it is in a data directory"))
}

fn files_under(directory: &Path) -> Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for path in disk::list(directory)?.iter().flatten().map(|name| directory.join(name)) {
        match path.is_dir() {
            true => files.extend(files_under(&path)?),
            false => files.push(path),
        }
    }
    Ok(files)
}
