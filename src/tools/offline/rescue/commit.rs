//! Changing the files of several drives as one step, which can be interrupted anywhere.
//!
//! The changes are staged under `replacement` in each directory, where nothing reads them. The file
//! `replacement.pending` in the home commits them all. From then on no engine opens the
//! directories, and a start only has renames to finish.
//!
//! | under `replacement` | holds |
//! |---|---|
//! | `drop` | an empty file for each name that is to be set aside; it goes when they all have |
//! | `old` | what has been taken away so far; it becomes `set-aside/<number>` |
//! | `new` | the files that are not in place yet |

use std::fs::{self, File, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use super::inventory::MARK;
use crate::base::types::{Document, Error, Result};
use crate::cluster::node::{keep_aside, lock_stopped};
use crate::runtime::io::filesystem::sync_directory;
use crate::storage::engine::files::PENDING_REPLACEMENT;
use crate::storage::volume::RESERVE;
use crate::tools::offline::REPLACED;
use crate::tools::offline::disk::{self, failed, unless_missing};

pub const STAGING: &str = "replacement";
/// Its body is the number of directories that take part.
const PENDING_FORMAT: Document = Document { kind: "replacement", oldest: 1, version: 1 };

/// What happens to one directory.
#[derive(Default)]
pub struct Changes {
    pub dir: PathBuf,
    /// The names that are set aside, if they exist.
    pub old: Vec<String>,
    /// The files that are then written, by their paths within the directory.
    pub new: Vec<(PathBuf, Vec<u8>)>,
}

/// Returns where the old files are. The caller has the locks, and puts the home first.
pub fn apply(all: &[Changes]) -> Result<Vec<PathBuf>> {
    for changes in all {
        stage(changes).map_err(failed("prepare new files in", &changes.dir))?;
    }
    let pending = all[0].dir.join(PENDING_REPLACEMENT);
    replace(&pending, &PENDING_FORMAT.seal_json(&all.len())).map_err(failed("write", &pending))?;
    finish(&pending, &all.iter().map(|it| it.dir.as_path()).collect::<Vec<_>>())
}

/// Finishes the changes that an earlier start has committed, if there are any.
pub fn resume(dirs: &[PathBuf]) -> Result<Vec<PathBuf>> {
    let find = || dirs.iter().map(|dir| dir.join(PENDING_REPLACEMENT)).find(|path| path.exists());
    let staged: Vec<_> =
        dirs.iter().map(PathBuf::as_path).filter(|dir| dir.join(STAGING).exists()).collect();
    let locks = find().map(|_| staged.iter().map(|dir| lock_stopped(dir)).collect());
    let _locks: Option<Vec<File>> = locks.transpose()?;
    let Some(pending) = find() else { return Ok(Vec::new()) };
    let count: usize = PENDING_FORMAT.open_json(&pending, &disk::read(&pending)?)?;
    if staged.len() != count {
        let problem = format!(
            "shows that a drive's replacement was interrupted in {count} data directories, and {} \
             are here; mount and list them all, or empty them all",
            staged.len()
        );
        return Err(Error::unusable(&pending, problem));
    }
    finish(&pending, &staged)
}

/// Writes a file durably, so that it is whole or absent.
pub fn replace(path: &Path, contents: &[u8]) -> io::Result<()> {
    let temporary = parent(path).join("replacement.new");
    write(&temporary, contents)?;
    fs::rename(&temporary, path).and_then(|()| sync_directory(parent(path)))
}

fn stage(Changes { dir, old, new }: &Changes) -> io::Result<()> {
    let staging = dir.join(STAGING);
    unless_missing(fs::remove_dir_all(&staging))?;
    // It only holds space, and the broker makes a new one when it starts.
    unless_missing(fs::remove_file(dir.join(RESERVE)))?;
    create_directory(&staging)?;
    for name in old.iter().filter(|name| *name != STAGING && dir.join(name).exists()) {
        create_directory(&staging.join("drop"))?;
        File::create(staging.join("drop").join(name))?;
    }
    if staging.join("drop").exists() {
        sync_directory(&staging.join("drop"))?;
        write(&staging.join("old").join(REPLACED), &[])?;
    }
    new.iter().try_for_each(|(name, contents)| write(&staging.join("new").join(name), contents))
}

fn finish(pending: &Path, dirs: &[&Path]) -> Result<Vec<PathBuf>> {
    let mut kept = Vec::new();
    for dir in dirs {
        kept.extend(finish_in(dir).map_err(failed("replace the files of", dir))?);
    }
    let removed = fs::remove_file(pending).and_then(|()| sync_directory(parent(pending)));
    removed.map_err(failed("remove", pending))?;
    for staging in dirs.iter().map(|dir| dir.join(STAGING)) {
        fs::remove_dir_all(&staging).map_err(failed("remove", &staging))?;
    }
    Ok(kept)
}

fn finish_in(dir: &Path) -> io::Result<Option<PathBuf>> {
    let staging = dir.join(STAGING);
    let [drop, old, new] = ["drop", "old", "new"].map(|part| staging.join(part));
    if drop.exists() {
        for entry in fs::read_dir(&drop)? {
            let name = entry?.file_name();
            unless_missing(fs::rename(dir.join(&name), old.join(&name)))?;
        }
        sync_directory(&old).and_then(|()| sync_directory(dir))?;
        fs::remove_dir_all(&drop)?;
    }
    // A new file may have an old one's name, so `drop` must be gone for good.
    sync_directory(&staging)?;
    unless_missing(fs::remove_file(dir.join(MARK)))?;
    if new.exists() {
        move_files(&new, dir)?;
    }
    old.exists().then(|| keep_aside(dir, &old)).transpose()
}

fn move_files(from: &Path, to: &Path) -> io::Result<()> {
    create_directory(to)?;
    for entry in fs::read_dir(from)?.collect::<io::Result<Vec<_>>>()? {
        match entry.file_type()?.is_dir() {
            true => move_files(&entry.path(), &to.join(entry.file_name()))?,
            false => fs::rename(entry.path(), to.join(entry.file_name()))?,
        }
    }
    sync_directory(to).and_then(|()| sync_directory(from))
}

fn write(path: &Path, contents: &[u8]) -> io::Result<()> {
    create_directory(parent(path))?;
    let mut options = OpenOptions::new();
    let mut file = options.write(true).create(true).truncate(true).mode(0o600).open(path)?;
    file.write_all(contents)?;
    file.sync_all()?;
    sync_directory(parent(path))
}

fn create_directory(path: &Path) -> io::Result<()> {
    if path.exists() {
        return Ok(());
    }
    create_directory(parent(path))?;
    fs::create_dir(path).and_then(|()| sync_directory(parent(path)))
}

fn parent(path: &Path) -> &Path {
    path.parent().expect("it is in a directory")
}
