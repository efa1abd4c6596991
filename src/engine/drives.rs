//! Claiming the data directories: identity, lock and format.
//!
//! Each directory has a `corelog.id`, written last when it is formatted. One of them, the home,
//! also holds the metadata, which lists them all. Nothing is written until every directory has been
//! read and every listed one found, so a missing drive is never taken for an empty one.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::control::{load_metadata, random_uuid, save_metadata};
use crate::io::{self, Access, Buffer, File, file, system};
use crate::log::StateFile;
use crate::metadata::{Change, Drive, Metadata};
use crate::types::{Document, DriveId, Error, Result};

const IDENTITY: &str = "corelog.id";
/// Its version is that of the directory's layout as a whole.
const FORMAT: Document = Document { kind: "identity", version: 1 };
/// Names the process that holds the lock. The lock itself is on the directory.
const HOLDER: &str = "corelog.pid";

#[derive(Clone, Serialize, Deserialize)]
struct Identity {
    id: DriveId,
    cluster: Uuid,
    home: Drive,
}

pub struct Claimed {
    pub cluster: Uuid,
    pub home: PathBuf,
    pub metadata: Metadata,
    /// In the order of the metadata's drives.
    pub paths: Vec<PathBuf>,
    pub locks: Vec<File>,
}

pub async fn claim(dirs: &[PathBuf], cores: &[Option<usize>]) -> Result<Claimed> {
    let mut known: Vec<(PathBuf, Identity)> = Vec::new();
    let mut blank = Vec::new();
    let mut locks = Vec::new();
    for dir in dirs {
        let dir = std::path::absolute(dir)
            .map_err(|_| unusable(dir, "is not a path; give a directory"))?;
        if known
            .iter()
            .map(|(path, _)| path)
            .chain(&blank)
            .any(|other| system::is_same_path(other, &dir))
        {
            return Err(unusable(&dir, "is listed twice; list each data directory once"));
        }
        if file::list(&dir).await?.is_some() {
            locks.push(lock(&dir).await?);
        }
        match identify(&dir).await? {
            Some(identity) => known.push((dir, identity)),
            None => blank.push(dir),
        }
    }
    let mut metadata = check_set(&known).await?;

    for dir in &blank {
        if !locks.iter().any(|lock| lock.path() == dir) {
            create(dir).await?;
            locks.push(lock(dir).await?);
            if identify(dir).await?.is_some() {
                return Err(unusable(
                    dir,
                    "was formatted by another process just now; start again",
                ));
            }
        }
    }
    for dir in known.iter().map(|(path, _)| path).chain(&blank) {
        announce(dir).await?;
    }
    for dir in blank {
        let identity = format(&dir, known.first().map(|(_, identity)| identity)).await?;
        match known.is_empty() {
            true => tracing::info!("{} was empty, and is now a new data directory", dir.display()),
            false => {
                tracing::info!("{} was empty, and has joined the data directories", dir.display())
            }
        }
        known.push((dir, identity));
    }

    let before = metadata.clone();
    known.iter().for_each(|(dir, identity)| metadata.apply(Change::Drive(drive(identity.id, dir))));
    let path_of =
        |id| known.iter().find(|(_, identity)| identity.id == id).expect("all are here").0.clone();
    let Identity { cluster, home, .. } = &known[0].1;
    let home = path_of(home.id);
    metadata.plan_cores(cores).into_iter().for_each(|change| metadata.apply(change));
    if metadata != before {
        save_metadata(&home, &metadata).await?;
    }
    let paths = metadata.drives().iter().map(|drive| path_of(drive.id)).collect();
    Ok(Claimed { cluster: *cluster, home, metadata, paths, locks })
}

/// The metadata, if the directories are all of one engine and none is missing.
async fn check_set(known: &[(PathBuf, Identity)]) -> Result<Metadata> {
    let Some((first_dir, first)) = known.first() else { return Ok(Metadata::default()) };
    for (index, (dir, identity)) in known.iter().enumerate() {
        if identity.home.id != first.home.id {
            let other = first_dir.display();
            return Err(unusable(
                dir,
                format!("belongs to another broker than {other}; leave one out"),
            ));
        }
        if let Some((twin, _)) = known[..index].iter().find(|(_, other)| other.id == identity.id) {
            return Err(unusable(dir, format!("is a copy of {}; leave one out", twin.display())));
        }
    }
    let find = |drive: &Drive| match known.iter().find(|(_, identity)| identity.id == drive.id) {
        Some((dir, _)) => Ok(dir),
        None => Err(Error::MissingDrive { dir: drive.path.clone().into() }),
    };
    let metadata = load_metadata(find(&first.home)?).await?;
    metadata.drives().iter().try_for_each(|drive| find(drive).map(drop))?;
    Ok(metadata)
}

async fn identify(dir: &Path) -> Result<Option<Identity>> {
    let path = dir.join(IDENTITY);
    if let Some(contents) = file::read_all(&path).await? {
        return FORMAT.open_json(&path, &contents).map(Some);
    }
    let names = file::list(dir).await?.unwrap_or_default();
    let has = |name: &str| names.iter().any(|found| found == name);
    if has("meta.properties") {
        return Err(unusable(dir, "holds Apache Kafka's data; choose an empty directory"));
    }
    if has("journal") {
        return Err(Error::damaged(&path, "it is missing from a directory that holds a journal"));
    }
    Ok(None)
}

/// A killed process keeps its lock until its last write has ended, so a refusal is tried again.
async fn lock(dir: &Path) -> Result<File> {
    let directory = File::open(dir, Access::Directory).await?;
    let start = io::now();
    loop {
        match directory.lock().await {
            Err(error) if error.kind() == ErrorKind::WouldBlock => {}
            other => return Ok(other.map(|()| directory)?),
        }
        let holder = file::read_all(&dir.join(HOLDER)).await.ok().flatten();
        let pid = holder.and_then(|text| str::from_utf8(&text).ok()?.trim().parse::<i32>().ok());
        let patience = if pid.is_none_or(system::is_running) { 1 } else { 10 };
        if io::now() - start > Duration::from_secs(patience) {
            let holder = pid.map_or("another process".into(), |pid| format!("process {pid}"));
            return Err(Error::Locked { dir: dir.into(), holder });
        }
        io::sleep(Duration::from_millis(5)).await;
    }
}

async fn create(dir: &Path) -> Result<()> {
    let mut missing = Vec::new();
    for ancestor in dir.ancestors() {
        if file::list(ancestor).await?.is_some() {
            break;
        }
        missing.push(ancestor);
    }
    for directory in missing.into_iter().rev() {
        file::create_directory(directory).await?;
    }
    Ok(())
}

/// Writes this process's id, in a file that also shows whether the drive does direct I/O.
async fn announce(dir: &Path) -> Result<()> {
    let path = dir.join(HOLDER);
    let direct = async { File::create(&path, Access::Direct).await?.check_direct().await };
    if let Err(error) = direct.await {
        if ![ErrorKind::InvalidInput, ErrorKind::Unsupported].contains(&error.kind()) {
            return Err(error.into());
        }
        file::remove(&path).await?;
        let problem = "is on a file system without direct I/O, such as tmpfs, where nothing would \
                       be durable; choose a directory on ext4 or XFS";
        return Err(unusable(dir, problem));
    }
    let holder = File::open(&path, Access::Buffered).await?;
    let pid = format!("{:<10}\n", std::process::id());
    Ok(holder.write(0, vec![Buffer::copy_of(pid.as_bytes()).freeze()]).await?)
}

/// Formats a directory as one more drive beside `sibling`, or as the home if there is none.
async fn format(dir: &Path, sibling: Option<&Identity>) -> Result<Identity> {
    // Whoever made the path may not have synced it. A parent that cannot be opened is not new.
    for parent in dir.ancestors().skip(1) {
        match file::sync_directory(parent).await {
            Err(error) if error.kind() == ErrorKind::StorageFull => return Err(error.into()),
            Ok(()) | Err(_) => {}
        }
    }
    StateFile::default().save(dir).await?;
    let id = DriveId(random_uuid());
    let identity = match sibling {
        Some(sibling) => Identity { id, ..sibling.clone() },
        None => {
            save_metadata(dir, &Metadata::default()).await?;
            Identity { id, cluster: random_uuid(), home: drive(id, dir) }
        }
    };
    file::replace(&dir.join(IDENTITY), &FORMAT.seal_json(&identity)).await?;
    Ok(identity)
}

fn drive(id: DriveId, dir: &Path) -> Drive {
    Drive { id, path: dir.to_string_lossy().into_owned() }
}

fn unusable(dir: &Path, problem: impl Into<String>) -> Error {
    Error::UnusableDirectory { dir: dir.into(), problem: problem.into() }
}
