//! Claiming the data directories: identity, lock and format.
//!
//! Each directory has a `corelog.id`, written last when it is formatted. One of them, the home,
//! also holds the metadata, which lists them all. Nothing is written until every directory has been
//! read and every listed one found, so a missing drive is never taken for an empty one. A directory
//! that cannot be read or written is left offline, unless it is the home. A drained one may be left
//! out, and is then forgotten.

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use uuid::Uuid;

use super::files::{
    HOLDER, IDENTITY, Identity, PENDING_REPAIR, PENDING_REPLACEMENT, check_siblings, half_repaired,
    half_replaced,
};
use super::metadata_file::{load_metadata, save_metadata};
use super::metadata_store::random_uuid;
use super::{MEMBERSHIP, Options, QUORUM_DIRECTORY, lock};
use crate::base::types::{DriveId, Error, Result};
use crate::runtime::io::{Access, Buffer, File, file, filesystem};
use crate::storage::journal;
use crate::storage::log::StateFile;
use crate::storage::metadata::{Change, Drive, Metadata};
use crate::storage::volume;

pub struct Claimed {
    pub cluster: Uuid,
    /// The home's place in `drives`.
    pub home: usize,
    /// Whether it has joined a cluster.
    pub is_member: bool,
    pub metadata: Metadata,
    /// In the order of the metadata's drives, each with the reason if it cannot be used.
    pub drives: Vec<(PathBuf, Result<()>)>,
    pub locks: Vec<File>,
}

pub async fn claim(options: &Options) -> Result<Claimed> {
    let mut known: Vec<(PathBuf, Identity)> = Vec::new();
    let (mut blank, mut locks, mut failed) = (Vec::new(), Vec::new(), BTreeMap::new());
    for dir in absolute(&options.data_dirs)? {
        let look = async {
            if file::list(&dir).await?.is_some() {
                locks.push(lock::take(&dir).await?);
            }
            identify(&dir).await
        };
        match look.await {
            Ok(Some(identity)) => known.push((dir, identity)),
            Ok(None) => blank.push(dir),
            Err(error @ Error::Disk(_)) => drop(failed.insert(dir, error)),
            Err(error) => return Err(error),
        }
    }
    let mut metadata = load_from(&known, &failed).await?;
    let before = metadata.clone();
    for (place, drive) in before.drives().iter().enumerate().rev() {
        let is_given = known.iter().any(|(_, identity)| identity.id == drive.id)
            || failed.contains_key(Path::new(&drive.path));
        if !is_given && metadata.is_drained(place) {
            tracing::info!("{} was drained, and is no longer one of the drives", drive.path);
            metadata.remove_drive(place);
        }
    }
    for drive in metadata.drives() {
        let dir = PathBuf::from(&drive.path);
        if !known.iter().any(|(_, identity)| identity.id == drive.id) && !failed.contains_key(&dir)
        {
            if !options.allow_missing_drives {
                return Err(Error::MissingDrive { dir });
            }
            blank.retain(|other| *other != dir);
            failed.insert(dir.clone(), Error::MissingDrive { dir });
        }
    }
    // A directory that has never been used is not taken for a drive that has failed.
    let is_listed =
        |dir: &PathBuf| metadata.drives().iter().any(|drive| dir == Path::new(&drive.path));
    if let Some((_, error)) = failed.iter().find(|(dir, _)| !is_listed(dir)) {
        return Err(error.clone());
    }
    if options.replicated {
        refuse_replaced(&known, &metadata).await?;
    }

    for dir in &blank {
        if !locks.iter().any(|lock| lock.path() == dir) {
            create(dir).await?;
            locks.push(lock::take(dir).await?);
            if identify(dir).await?.is_some() {
                return Err(Error::unusable(
                    dir,
                    "was formatted by another process just now; start again",
                ));
            }
        }
    }
    for (dir, identity) in &known {
        match announce(dir, options).await {
            Err(error @ Error::Disk(_)) if identity.id != identity.home.id => {
                failed.insert(dir.clone(), error);
            }
            announced => announced?,
        }
        // A killed run may have formatted it and not synced that. It is about to be listed.
        if !metadata.drives().iter().any(|drive| drive.id == identity.id) {
            file::sync_directory(dir).await?;
        }
    }
    for dir in &blank {
        announce(dir, options).await?;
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

    known.iter().for_each(|(dir, identity)| metadata.apply(Change::Drive(drive(identity.id, dir))));
    let Identity { cluster, home, .. } = &known[0].1;
    let home = metadata.drives().iter().position(|drive| drive.id == home.id).expect("it is known");
    let path_of = |drive: &Drive| {
        let found = known.iter().find(|(_, identity)| identity.id == drive.id);
        let path = found.map_or_else(|| PathBuf::from(&drive.path), |(dir, _)| dir.clone());
        let missing = found.is_none().then(|| Error::MissingDrive { dir: path.clone() });
        let usable = failed.get(&path).cloned().or(missing).map_or(Ok(()), Err);
        (path, usable)
    };
    let drives: Vec<_> = metadata.drives().iter().map(path_of).collect();
    let is_member =
        file::read_all(&drives[home].0.join(QUORUM_DIRECTORY).join(MEMBERSHIP)).await?.is_some();
    if is_member && !options.replicated {
        let problem = "belongs to a cluster, whose replicas would then differ; start it with \
                       --cluster-listen and --peers";
        return Err(Error::unusable(&drives[home].0, problem));
    }
    for (dir, identity) in known.iter().filter(|(dir, _)| !failed.contains_key(dir)) {
        if identity.id != identity.home.id && identity.replicated != options.replicated {
            let identity = Identity { replicated: options.replicated, ..identity.clone() };
            // The mark only matters once the home is lost, so the next start may as well write it.
            if let Err(error) = file::replace(&dir.join(IDENTITY), &identity.to_bytes()).await {
                tracing::warn!("{error}");
            }
        }
    }
    metadata.plan_cores(&options.cpus).into_iter().for_each(|change| metadata.apply(change));
    if metadata != before {
        save_metadata(&drives[home].0, &metadata).await?;
    }
    Ok(Claimed { cluster: *cluster, home, is_member, metadata, drives, locks })
}

fn absolute(dirs: &[PathBuf]) -> Result<Vec<PathBuf>> {
    let mut all: Vec<PathBuf> = Vec::new();
    for dir in dirs {
        let dir = std::path::absolute(dir)
            .map_err(|_| Error::unusable(dir, "is not a path; give a directory"))?;
        if all.iter().any(|other| filesystem::is_same_path(other, &dir)) {
            return Err(Error::unusable(&dir, "is listed twice; list each data directory once"));
        }
        all.push(dir);
    }
    Ok(all)
}

/// The metadata, if the directories are all of one engine and its home is among them.
async fn load_from(
    known: &[(PathBuf, Identity)],
    failed: &BTreeMap<PathBuf, Error>,
) -> Result<Metadata> {
    let Some((_, first)) = known.first() else { return Ok(Metadata::default()) };
    check_siblings(known.iter().map(|(dir, identity)| (dir.as_path(), identity)))?;
    let Some((home, _)) = known.iter().find(|(_, identity)| identity.id == first.home.id) else {
        let missing = Error::MissingDrive { dir: first.home.path.clone().into() };
        return Err(failed.values().next().cloned().unwrap_or(missing));
    };
    // A killed run may have renamed the file and not synced that. Other drives now act on it.
    file::sync_directory(home).await?;
    load_metadata(home).await
}

/// A drive is listed before it gets a journal. One that has a journal and is not listed has been
/// replaced, and its replicas are out of date.
async fn refuse_replaced(known: &[(PathBuf, Identity)], metadata: &Metadata) -> Result<()> {
    for (dir, identity) in known {
        if !metadata.drives().iter().any(|drive| drive.id == identity.id)
            && file::list(&dir.join(journal::DIRECTORY)).await?.is_some()
        {
            let problem = "is a drive that this node has gone on without; leave it out, or empty \
                           it to add it as a new one";
            return Err(Error::unusable(dir, problem));
        }
    }
    Ok(())
}

async fn identify(dir: &Path) -> Result<Option<Identity>> {
    let names = file::list(dir).await?.unwrap_or_default();
    let has = |name: &str| names.iter().any(|found| found == name);
    if has(PENDING_REPAIR) {
        return Err(half_repaired(dir));
    }
    if has(PENDING_REPLACEMENT) {
        return Err(half_replaced(dir));
    }
    let path = dir.join(IDENTITY);
    if let Some(contents) = file::read_all(&path).await? {
        return Identity::parse(&path, &contents).map(Some);
    }
    if has("meta.properties") {
        return Err(Error::unusable(dir, "holds Apache Kafka's data; choose an empty directory"));
    }
    if has(journal::DIRECTORY) {
        return Err(Error::damaged(&path, "it is missing from a directory that holds a journal"));
    }
    Ok(None)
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

/// Writes this process's id, in a file that also shows what the file system can do.
async fn announce(dir: &Path, options: &Options) -> Result<()> {
    volume::remove_reserve(dir).await?;
    let path = dir.join(HOLDER);
    let probe = File::create(&path, Access::Direct).await?;
    match probe.check_lasting().await {
        _ if options.ephemeral => {}
        Err(error) => {
            let problem = match error.kind() {
                ErrorKind::Unsupported => {
                    "is on a file system in memory, such as tmpfs, where nothing would be durable; \
                     choose a directory on a drive"
                }
                ErrorKind::InvalidInput => {
                    "is on a drive that writes more than 4KiB at a time, so a power cut could harm \
                     earlier records; format it with sectors and blocks of at most 4KiB"
                }
                _ => return Err(error.into()),
            };
            file::remove(&path).await?;
            return Err(Error::unusable(dir, problem));
        }
        Ok(()) if probe.lacks_direct_io() => tracing::info!(
            "the file system of {} reports no direct I/O, so a sync follows each write; records \
             are durable if it honours syncs, but ext4 and XFS are faster",
            dir.display()
        ),
        Ok(()) => {}
    }
    let holder = File::open(&path, Access::Buffered).await?;
    let pid = format!("{:<10}\n", std::process::id());
    Ok(holder.write(0, vec![Buffer::copy_of(pid.as_bytes()).freeze()]).await?)
}

/// Formats a directory as one more drive beside `sibling`, or as the home if there is none.
async fn format(dir: &Path, sibling: Option<&Identity>) -> Result<Identity> {
    // Whoever made the path may not have synced it. A parent that cannot be synced
    // at all is not new.
    use ErrorKind::{InvalidInput, PermissionDenied, ReadOnlyFilesystem, Unsupported};
    for parent in dir.ancestors().skip(1) {
        match file::sync_directory(parent).await.map_err(|error| (error.kind(), error)) {
            Ok(())
            | Err((InvalidInput | PermissionDenied | ReadOnlyFilesystem | Unsupported, _)) => {}
            Err((_, error)) => return Err(error.into()),
        }
    }
    StateFile::default().save(dir).await?;
    let id = DriveId(random_uuid());
    let identity = match sibling {
        Some(sibling) => Identity { id, ..sibling.clone() },
        None => {
            save_metadata(dir, &Metadata::default()).await?;
            Identity { id, cluster: random_uuid(), home: drive(id, dir), replicated: false }
        }
    };
    file::replace(&dir.join(IDENTITY), &identity.to_bytes()).await?;
    Ok(identity)
}

fn drive(id: DriveId, dir: &Path) -> Drive {
    Drive { id, path: dir.to_string_lossy().into_owned() }
}
